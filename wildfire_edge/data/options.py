"""Dataset options that cannot be inferred from the files."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field, field_validator

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.schema import Schema
from wildfire_edge.core.thermal_units import ThermalUnits

ClassRole = Literal["fire", "background", "ignore"]
ClassMap = dict[str, ClassRole]
"""The role of each class, by mask value (`255`, `#ff0000`), class index or class name."""
FIRE_CLASS_NAMES = frozenset({"fire", "fires", "flame", "flames", "wildfire"})


class DataOptions(Schema):
    """Options that control how frames and labels are interpreted."""

    tir_units: ThermalUnits | None = None
    classes: ClassMap = Field(default_factory=dict)
    label_above_c: float | None = None
    """The threshold, in °C, that labels frames with temperatures and no mask."""
    stretch: bool = False
    """Resize frames to the network input without preserving the aspect ratio, as the papers do."""

    @field_validator("classes", mode="before")
    @classmethod
    def _parse_class_map(cls, value: object) -> object:
        if isinstance(value, str):
            pairs = [part.partition("=") for part in value.split(",") if part.strip()]
            value = {name: role for name, _, role in pairs}
        if not isinstance(value, dict):
            return value
        return {
            str(name).strip().casefold(): str(role).strip().casefold()
            for name, role in value.items()
        }


def build_class_map_error(location: object, class_names: Iterable[object]) -> WildfireError:
    """Return the error for labels whose classes need an explicit class map."""
    names = [str(name).removeprefix("class ") for name in class_names]
    example = ",".join(f"{name}=?" for name in names[:8] if name != "0" or len(names) < 3)
    return WildfireError(
        f"Expected one class, fire; {location} contains {', '.join(names[:8])}. Set `classes` to "
        f"'{example}', where each ? is fire, background or ignore."
    )
