"""Convert this package's `rgb` and `tir` tensors to a third-party model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from wildfire_edge.core.architectures import DEFAULT_INPUT_SIZES, IMPORTED, Cameras
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import (
    Normalization,
    Size,
    check_input_size,
    get_camera_combination,
)
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.export.importing.graph_builder import GraphBuilder, Shape
from wildfire_edge.export.importing.options import (
    CHANNEL_GROUP_PATTERN,
    ImportOptions,
    parse_celsius_range,
)
from wildfire_edge.runtime.backends.base import INPUT_NAMES

_CHANNELS_BY_COUNTS: dict[Cameras, dict[tuple[int, ...], str]] = {
    "rgb": {(3,): "rgb"},
    "tir": {(1,): "t", (3,): "ttt"},
    "both": {(4,): "rgbt", (6,): "rgbttt", (3, 1): "rgb,t", (1, 3): "t,rgb"},
}
"""The default channel order for each value of `cameras`, keyed by the inputs' channel counts."""


@dataclass(frozen=True)
class SourceInput:
    """An image input of a third-party model. None is a dynamic dimension."""

    name: str
    channel_count: int | None
    width: int | None = None
    height: int | None = None
    is_channels_last: bool = False
    is_uint8: bool = False


@dataclass(frozen=True)
class InputAdapter:
    """A complete description of a third-party model's inputs."""

    inputs: Sequence[SourceInput]
    size: Size
    channels: str
    mean: tuple[float, ...]
    """R, G, B if the model takes them, then one value for each thermal channel."""
    std: tuple[float, ...]
    tir_input: str | None

    @classmethod
    def resolve(
        cls, inputs: Sequence[SourceInput], options: ImportOptions, size: Size | None
    ) -> "InputAdapter":
        """Combine `inputs` and `options`. Raise WildfireError if inconsistent or incomplete."""
        if all(item.is_uint8 for item in inputs) and not (options.mean or options.std):
            options = options.model_copy(update={"mean": (0.0,), "std": (1 / 255,)})
        _require_options(options)
        channels = _resolve_channels(inputs, options)
        if options.tir_input and "t" not in channels:
            raise WildfireError(f"`tir_input` needs a thermal channel, got channels {channels}.")
        assert options.mean
        assert options.std
        return cls(
            inputs,
            _resolve_size(inputs, size),
            channels,
            _expand_per_channel("mean", options.mean, channels),
            _expand_per_channel("std", options.std, channels),
            options.tir_input,
        )

    @property
    def cameras(self) -> Cameras:
        """The cameras that the model needs."""
        return _get_cameras(self.channels)

    @property
    def thermal_kinds(self) -> tuple[ThermalKind, ...]:
        """The one thermal kind that the model takes, or none."""
        if self.tir_input is None:
            return ()
        return (ThermalKind.PICTURE if self.tir_input == "agc" else ThermalKind.TEMPERATURE,)

    @property
    def normalization(self) -> Normalization:
        """Constants with which a thermal plane is the square root of the model's 0..1 value."""
        if self.tir_input and (celsius_range := parse_celsius_range(self.tir_input)):
            return Normalization(coldest_c=celsius_range[0], hottest_c=celsius_range[1])
        return Normalization(picture_floor=0, picture_backdrop=0, thermal_encoding="median")

    @property
    def shapes(self) -> dict[str, Shape]:
        """The static shape of each of the model's inputs, by name."""
        height_width = self.size[::-1]
        return {
            item.name: (1, *height_width, len(channels))
            if item.is_channels_last
            else (1, len(channels), *height_width)
            for item, channels in zip(self.inputs, self.channels.split(","), strict=True)
        }

    def build_graph(self, prefix: str) -> onnx.ModelProto:
        """Return the graph from `rgb` and `tir` to the inputs, with `prefix` on their names."""
        builder = GraphBuilder("input/")
        for item, channels in zip(self.inputs, self.channels.split(","), strict=True):
            groups = CHANNEL_GROUP_PATTERN.findall(channels)
            tensor, *others = (self._add_channel_group(builder, group) for group in groups)
            if others:
                tensor = builder.add_node("Concat", tensor, *others, axis=1)
            if item.is_channels_last:
                tensor = builder.add_node("Transpose", tensor, perm=[0, 2, 3, 1])
            builder.set_output_name(tensor, prefix + item.name)
        return builder.build(
            dict.fromkeys(INPUT_NAMES, (1, 3, *self.size[::-1])),
            {prefix + name: shape for name, shape in self.shapes.items()},
        )

    def _add_channel_group(self, builder: GraphBuilder, group: str) -> str:
        if "t" in group:
            indices = list(range(-len(group), 0))
            plane_indices = [self.thermal_kinds[0].channel_index] * len(group)
            planes = builder.select_channels("tir", plane_indices)
            tensor = builder.add_node("Mul", planes, planes)
        else:
            indices = ["rgb".index(channel) for channel in group]
            tensor = "rgb" if group == "rgb" else builder.select_channels("rgb", indices)
        mean, std = (
            np.array(values, np.float32)[indices].reshape(1, -1, 1, 1)
            for values in (self.mean, self.std)
        )
        if mean.any():
            tensor = builder.add_node("Sub", tensor, mean)
        return builder.add_node("Mul", tensor, 1 / std) if (std != 1).any() else tensor


def _get_cameras(channels: str) -> Cameras:
    return get_camera_combination("g" in channels, "t" in channels)


def _require_options(options: ImportOptions) -> None:
    """Raise one WildfireError that lists every missing option."""
    missing = []
    if not (options.cameras or options.channels):
        missing.append("`cameras` (rgb, tir or both) or `channels` (such as bgr or rgbt)")
    if not (options.mean and options.std):
        missing.append(
            "`mean` and `std` as in training, for values from 0 to 1 (ImageNet's are "
            "0.485,0.456,0.406 and 0.229,0.224,0.225; without normalization, 0 and 1)"
        )
    cameras = _get_cameras(options.channels) if options.channels else options.cameras
    if cameras in ("tir", "both") and not options.tir_input:
        missing.append(
            "`tir_input`, the thermal data it was trained on: agc for 8-bit white-hot images, or "
            "celsius:LOW:HIGH for temperatures scaled from that range to 0..1"
        )
    if missing:
        raise WildfireError(
            f"To import this model, pass {'; and '.join(missing)}. See docs/importing.md."
        )


def _resolve_channels(inputs: Sequence[SourceInput], options: ImportOptions) -> str:
    counts = tuple(item.channel_count for item in inputs)
    description = " and ".join(
        f"{item.name!r} with {item.channel_count or 'unknown'} channels" for item in inputs
    )
    if channels := options.channels:
        if options.cameras not in (None, _get_cameras(channels)):
            raise WildfireError(f"`cameras='{options.cameras}'` contradicts channels {channels}.")
        specified_counts = [len(part) for part in channels.split(",")]
        if len(specified_counts) != len(counts) or any(
            count not in (None, specified)
            for count, specified in zip(counts, specified_counts, strict=True)
        ):
            raise WildfireError(f"`channels='{channels}'` does not fit the input {description}.")
        return channels
    assert options.cameras
    for expected_counts, channels in _CHANNELS_BY_COUNTS[options.cameras].items():
        if counts == expected_counts or (counts == (None,) and len(expected_counts) == 1):
            return channels
    raise WildfireError(
        f"`cameras='{options.cameras}'` does not determine the channels of the input "
        f"{description}. Correct it, or pass `channels`, such as rgbt or rgb,ttt."
    )


def _resolve_size(inputs: Sequence[SourceInput], requested: Size | None) -> Size:
    default = requested or DEFAULT_INPUT_SIZES["bfcnet-nano"]
    widths, heights = {item.width for item in inputs}, {item.height for item in inputs}
    if len(widths - {None}) > 1 or len(heights - {None}) > 1:
        sizes = " and ".join(f"{item.width}x{item.height}" for item in inputs)
        raise WildfireError(f"The model's two inputs must have the same size, got {sizes}.")
    size = next(filter(None, widths), default[0]), next(filter(None, heights), default[1])
    if requested and tuple(requested) != size:
        raise WildfireError(
            f"The model's input size is fixed at {size[0]}x{size[1]}. Omit `size`, or export the "
            "model with a dynamic height and width."
        )
    check_input_size(size, IMPORTED)
    return size


def _expand_per_channel(name: str, values: tuple[float, ...], channels: str) -> tuple[float, ...]:
    """Return one value per channel. A single or last value is repeated for thermal channels."""
    rgb_count, tir_count = 3 * ("g" in channels), channels.count("t")
    channel_count = rgb_count + tir_count
    if len(values) not in (1, channel_count, rgb_count + min(tir_count, 1)):
        expected = ",".join("RGB"[:rgb_count] + "T" * tir_count)
        raise WildfireError(
            f"`{name}` needs the values {expected}, or one for all channels; got {len(values)}."
        )
    return values + values[-1:] * (channel_count - len(values))
