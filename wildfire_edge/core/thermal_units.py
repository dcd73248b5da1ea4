"""The units of a thermal camera's pixel values."""

from enum import Enum
from typing import Literal, get_args

from pydantic import PositiveFloat, ValidationError, model_validator

from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.schema import Schema

ABSOLUTE_ZERO_C = -273.15

Palette = Literal[
    "white-hot",
    "black-hot",
    "ironbow",
    "inferno",
    "rainbow",
    "rainbow-hc",
    "hot-iron",
    "lava",
    "arctic",
    "glowbow",
    "medical",
]


class ThermalKind(str, Enum):
    """The type of thermal data. Members are in the channel order of the network's thermal input."""

    TEMPERATURE = "temperature"
    COUNTS = "counts"
    PICTURE = "picture"
    """An 8-bit image after automatic gain control (AGC), in grayscale or a color palette."""

    @property
    def channel_index(self) -> int:
        """The index of this kind's channel in the thermal input tensor."""
        return list(ThermalKind).index(self)


class ThermalUnits(Schema):
    """The interpretation of thermal pixel values. For temperatures, °C = value * scale + offset."""

    kind: ThermalKind = ThermalKind.TEMPERATURE
    scale: PositiveFloat = 1.0
    offset: float = 0.0
    ceiling: float | None = None
    """The sensor's saturation temperature, in °C."""
    palette: Palette | None = None
    """The palette of an AGC image. None detects it from the image."""

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, data: object) -> object:
        if not isinstance(data, str):
            return data
        fields: dict[str, object] = {}
        for part in data.lower().split(","):
            key, has_value, value = (text.strip() for text in part.partition("="))
            if has_value:
                fields[key] = value
            elif key in NAMED_UNITS:
                fields.update(NAMED_UNITS[key])
            else:
                raise ValueError(
                    f"expected {', '.join(NAMED_UNITS)} or scale=S,offset=O,ceiling=C; "
                    f"found {part!r}"
                )
        return fields

    @model_validator(mode="after")
    def _validate_fields_for_kind(self) -> "ThermalUnits":
        has_temperature_fields = (self.scale, self.offset, self.ceiling) != (1.0, 0.0, None)
        if has_temperature_fields and self.kind is not ThermalKind.TEMPERATURE:
            raise ValueError("scale, offset and ceiling apply to temperatures only")
        if self.palette and self.kind is not ThermalKind.PICTURE:
            raise ValueError("a palette applies to kind 'picture' only")
        return self

    @classmethod
    def parse(cls, text: str) -> "ThermalUnits":
        """Parse text such as `celsius`, `ironbow` or `scale=0.04,offset=-273.15,ceiling=135`."""
        try:
            return cls.model_validate(text)
        except ValidationError as error:
            raise WildfireError(
                f"Thermal units '{text}': {format_validation_error(error)}."
            ) from error

    def to_celsius(self, value: float) -> float:
        """Convert a pixel value to °C."""
        return value * self.scale + self.offset

    def from_celsius(self, celsius: float) -> float:
        """Convert °C to a pixel value."""
        return (celsius - self.offset) / self.scale

    def __str__(self) -> str:
        if self.kind is ThermalKind.COUNTS:
            return "raw counts"
        if self.kind is ThermalKind.PICTURE:
            return f"8-bit picture ({self.palette})" if self.palette else "8-bit picture"
        needs_conversion = (self.scale, self.offset) != (1.0, 0.0)
        formula = f" = value * {self.scale:g} {self.offset:+g}" if needs_conversion else ""
        ceiling = "" if self.ceiling is None else f", up to {self.ceiling:g} °C"
        return f"°C{formula}{ceiling}"


NAMED_UNITS: dict[str, dict[str, object]] = {
    "celsius": {},
    "fahrenheit": {"scale": 5 / 9, "offset": -160 / 9},
    "kelvin": {"offset": ABSOLUTE_ZERO_C},
    "decikelvin": {"scale": 0.1, "offset": ABSOLUTE_ZERO_C},
    "centikelvin": {"scale": 0.01, "offset": ABSOLUTE_ZERO_C},
    "counts": {"kind": "counts"},
    "palette": {"kind": "picture"},
    "grey": {"kind": "picture", "palette": "white-hot"},
    **{name: {"kind": "picture", "palette": name} for name in get_args(Palette)},
}
