"""Options for a third-party model's inputs and output. Imports no optional dependency."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator

from wildfire_edge.core.architectures import Cameras
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.schema import Schema

OutputType = Literal["logits", "probabilities", "multilabel-logits", "multilabel-probabilities"]

CHANNEL_GROUP_PATTERN = re.compile("rgb|bgr|t{1,3}")
_CLASS_NAME_KEYS = ("class_names", "classes", "names", "labels")
# The values of Image.BitmapPixelFormat and Image.NominalPixelRange in ONNX's MetadataProps.md.
_CHANNELS_BY_PIXEL_FORMAT = {"rgb8": "rgb", "bgr8": "bgr"}
_MEAN_AND_STD_BY_PIXEL_RANGE = {
    "nominalrange_0_255": ("0", "1/255"),
    "normalized_0_1": ("0", "1"),
    "normalized_1_1": ("0.5", "0.5"),
}


def _split_list(value: object) -> object:
    """Convert a scalar, an array, or text such as "1, 2" or "[1, 2]" to a list."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]() ").split(",")]
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] if isinstance(value, int | float) else value


def _parse_fraction(value: object) -> object:
    with suppress(ValueError, ZeroDivisionError):
        return float(Fraction(value)) if isinstance(value, str) and "/" in value else value
    return value


_Numbers = Annotated[
    tuple[Annotated[float, BeforeValidator(_parse_fraction)], ...],
    BeforeValidator(_split_list),
    Field(min_length=1),
]


class ImportOptions(Schema):
    """The import arguments of `export_model`, which documents them. None means unspecified."""

    cameras: Cameras | None = None
    channels: str | None = None
    mean: _Numbers | None = None
    std: _Numbers | None = None
    tir_input: str | None = None
    fire_classes: (
        Annotated[tuple[int | str, ...], BeforeValidator(_split_list), Field(min_length=1)] | None
    ) = None
    output_type: OutputType | None = None
    output_name: str | None = None

    @field_validator("channels")
    @classmethod
    def _validate_channels(cls, text: str | None) -> str | None:
        if text is None:
            return None
        text = text.lower().replace(" ", "")
        if not re.fullmatch(r"rgb|bgr|t{1,3}|(rgb|bgr),?t{1,3}|t{1,3},?(rgb|bgr)", text):
            raise ValueError(
                "expected rgb or bgr, a t for each thermal channel and a comma between two "
                "inputs, as in bgr, ttt, rgbt or rgb,t"
            )
        return text

    @field_validator("mean", "std")
    @classmethod
    def _validate_scale(
        cls, values: tuple[float, ...] | None, info: ValidationInfo
    ) -> tuple[float, ...] | None:
        if values and max(values) > 1:
            raise ValueError("it applies to values from 0 to 1, so divide 8-bit levels by 255")
        if values and info.field_name == "std" and min(values) <= 0:
            raise ValueError("it must be above 0")
        return values

    @field_validator("tir_input")
    @classmethod
    def _validate_tir_input(cls, text: str | None) -> str | None:
        if text is None:
            return None
        parse_celsius_range(text := text.lower().replace(" ", ""))
        return text

    @classmethod
    def parse(cls, values: Mapping[str, object], source: str = "") -> "ImportOptions":
        """Validate `values`. Raise WildfireError, naming the option and its `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            detail = error.errors()[0]
            name, reason = str(detail["loc"][0]), detail["msg"].removeprefix("Value error, ")
            raise WildfireError(f"Invalid `{name}` {values[name]!r}{source}: {reason}.") from error

    def list_specified_names(self) -> list[str]:
        """Return the names of the options that are set."""
        return list(self.model_dump(exclude_none=True))

    def fill_from_metadata(self, metadata: Mapping[str, str]) -> "ImportOptions":
        """Return a copy whose unset options are read from an ONNX file's `metadata`."""
        metadata = {key.lower(): value for key, value in metadata.items()}
        stored = {name: metadata[name] for name in type(self).model_fields if name in metadata}
        if stored.get("channels", "").isdecimal():  # Other exporters store a count under this key.
            del stored["channels"]
        pixel_format = metadata.get("image.bitmappixelformat", "").lower()
        if pixel_format in _CHANNELS_BY_PIXEL_FORMAT:
            stored.setdefault("channels", _CHANNELS_BY_PIXEL_FORMAT[pixel_format])
        pixel_range = metadata.get("image.nominalpixelrange", "").lower()
        if pixel_range in _MEAN_AND_STD_BY_PIXEL_RANGE and not {"mean", "std"} & set(stored):
            stored["mean"], stored["std"] = _MEAN_AND_STD_BY_PIXEL_RANGE[pixel_range]
        specified = self.model_dump(exclude_none=True)
        options = self.parse({**stored, **specified}, " in the file's metadata")
        if "bgr" in (options.channels or ""):
            for name in ("mean", "std"):
                if name not in specified and len(set((getattr(options, name) or ())[:3])) > 1:
                    raise WildfireError(
                        f"The model takes BGR, and its metadata does not give the order of its "
                        f"{name} values ({stored[name]}). Pass `{name}` in R,G,B order."
                    )
        return options


def parse_celsius_range(tir_input: str) -> tuple[float, float] | None:
    """Return the (low, high) of "celsius:LOW:HIGH", or None for "agc". Raise ValueError."""
    if tir_input == "agc":
        return None
    match = re.fullmatch(r"celsius:(-?\d{1,5}(?:\.\d+)?):(-?\d{1,5}(?:\.\d+)?)", tir_input)
    if not match or float(match[1]) >= float(match[2]):
        raise ValueError(
            "expected agc, or celsius:LOW:HIGH with LOW below HIGH. A model trained on raw counts "
            "or on a color palette cannot be imported"
        )
    return float(match[1]), float(match[2])


def read_class_names(metadata: Mapping[str, str]) -> list[str]:
    """Return the class names in `metadata`: a JSON list, a JSON object by index, or plain text."""
    text = next((metadata[key] for key in _CLASS_NAME_KEYS if key in metadata), "")
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        names = json.loads(text)
        if isinstance(names, dict):
            names = [names[str(index)] for index in range(len(names))]
        return [str(name) for name in names]
    return [name.strip() for name in text.split(",")] if re.fullmatch(r"[\w ,-]+", text) else []
