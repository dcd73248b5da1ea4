"""Label types that need no annotation file: mask image, "no fire" and temperature threshold."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.data.example import GroundTruth
from wildfire_edge.data.options import ClassMap, build_class_map_error
from wildfire_edge.imaging.hot_spots import build_temperature_map
from wildfire_edge.imaging.image_validation import DECODE_ERRORS, ImageFile
from wildfire_edge.imaging.thermal_frame import ThermalFrame

_RGB_FLAG = 1 << 24  # distinguishes 0xRRGGBB values from gray levels and palette indices
_MAX_CLASS_COUNT = 16
_JPEG_TOLERANCE = 40


@dataclass(frozen=True)
class NoFireLabel:
    """The label of a frame that contains no fire."""

    kind = "no fire"

    def load_truth(self, size: Size, thermal: ThermalFrame | None) -> GroundTruth:
        """Return an empty fire mask."""
        return GroundTruth(np.zeros(size[::-1], bool))


@dataclass(frozen=True)
class ThresholdLabel:
    """A label that marks every pixel at or above `celsius` as fire.

    A thermal model can compute it from its input, so scores measure agreement, not accuracy.
    """

    celsius: float
    kind = "threshold"

    def load_truth(self, size: Size, thermal: ThermalFrame | None) -> GroundTruth:
        """Threshold the thermal frame. Raise WildfireError if it has no temperatures."""
        if thermal is None or thermal.units.kind is not ThermalKind.TEMPERATURE:
            raise WildfireError(
                "`label_above` requires thermal frames with temperatures. Set `tir_units`, or "
                "omit `label_above`."
            )
        return GroundTruth(
            threshold_temperature(thermal, self.celsius), thermal.missing, camera="tir"
        )


def threshold_temperature(thermal: ThermalFrame, celsius: float) -> np.ndarray:
    """Return the mask of pixels that are at or above `celsius`, or saturated."""
    temperatures = build_temperature_map(thermal)
    ceiling_c = temperatures.ceiling_c if temperatures and temperatures.ceiling_c else np.inf
    return thermal.values >= thermal.units.from_celsius(min(celsius, ceiling_c - 0.01))


@dataclass(frozen=True)
class MaskFileLabel:
    """A label stored as a mask image."""

    path: Path
    classes: ClassMap = field(default_factory=dict)
    kind = "mask"

    def load_truth(self, size: Size, thermal: ThermalFrame | None) -> GroundTruth:
        """Read the mask file."""
        return read_mask(self.path, self.classes)


def open_mask_image(path: Path) -> Image.Image:
    """Decode a mask file with its EXIF orientation applied. Raise WildfireError if unreadable."""
    try:
        return ImageFile.read(path).decode_oriented()
    except DECODE_ERRORS as error:
        raise WildfireError(f"Cannot read the mask {path}: {error}.") from error


def pack_rgb(rgb: np.ndarray) -> np.ndarray:
    """Convert (..., 3) 8-bit colors to (...) int32 values 0xRRGGBB."""
    return rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def read_mask(path: Path, classes: ClassMap | None = None) -> GroundTruth:
    """Read a mask saved as 0/1, 0/255, a palette image or JPEG.

    Raise WildfireError if it is unreadable, or has several classes that `classes` does not map.
    """
    image = open_mask_image(path)
    values = _decode_class_values(image, by_index=bool(classes))
    # Exclude the background first: np.unique sorts, which is slow on a 4K frame.
    levels = np.unique(values[values != 0]).tolist()
    if image.format == "JPEG" or len(levels) > _MAX_CLASS_COUNT:
        values = _quantize_to_classes(image, values, classes or {}, path)
        levels = np.unique(values[values != 0]).tolist()
    names = {
        level: f"#{level - _RGB_FLAG:06x}" if level >= _RGB_FLAG else f"{level:g}"
        for level in levels
    }
    class_names = tuple(names.values())
    if not classes:
        if len(levels) > 1:
            raise build_class_map_error(f"the mask {path}", class_names)
        return GroundTruth(values != 0, values=class_names)
    if not set(class_names) <= set(classes):
        raise build_class_map_error(f"the mask {path}", class_names)
    fire, ignored = (
        np.isin(
            values,
            [level for level, name in {0: "0", **names}.items() if classes.get(name) == role],
        )
        for role in ("fire", "ignore")
    )
    return GroundTruth(fire, ignored if ignored.any() else None, class_names)


def _decode_class_values(image: Image.Image, *, by_index: bool) -> np.ndarray:
    """Return (height, width) class values, with 0 for the background."""
    if image.mode == "P" and by_index:
        return np.asarray(image)
    values = np.asarray(image if image.mode[0] in "LIF" else image.convert("RGB"))
    if values.ndim == 3 and (values.shape[2] < 3 or (values == values[..., :1]).all()):
        values = values[..., 0]
    elif values.ndim == 3:
        packed = pack_rgb(values)
        is_gray = (values == values[..., :1]).all(axis=2)
        values = np.where(is_gray, values[..., 0], packed + _RGB_FLAG)
    if image.has_transparency_data:  # Transparent pixels are background, whatever their color.
        opacity = np.asarray(image.convert("RGBA"))[..., 3]
        if opacity.min() == 0:
            opaque = opacity >= max((int(opacity.max()) + 1) // 2, 1)
            return values * opaque if values[opaque].any() else opaque.view(np.uint8)
    if image.mode == "P" and (values.min() > 0 or _has_black_palette(image, values)):
        return np.asarray(image)
    return values


def _has_black_palette(image: Image.Image, values: np.ndarray) -> bool:
    """Return whether a palette image has class indices 0 and 1 but an all-black palette."""
    return not values.any() and image.getextrema() == (0, 1)


def _quantize_to_classes(
    image: Image.Image, values: np.ndarray, classes: ClassMap, path: Path
) -> np.ndarray:
    """Round levels blurred by compression or antialiasing to the nearest class value."""
    intensity = values if values.max() < _RGB_FLAG else np.asarray(image.convert("RGB")).max(axis=2)
    peak = intensity.max()
    if peak == 0:
        return values
    levels = sorted({0, *(int(name) for name in classes if name.isdigit())})
    levels = levels if levels[-1] > _JPEG_TOLERANCE else [0, 255]
    nearest = np.digitize(intensity, np.convolve(levels, [0.5, 0.5], "valid"))
    quantized = np.array(levels, np.int32)[nearest]
    # Blur affects only thin edges. A wide area between levels is another class, or a photo.
    off_level = (np.abs(intensity - quantized) > _JPEG_TOLERANCE).view(np.uint8)
    if not quantized.any() or cv2.erode(off_level, np.ones((7, 7), np.uint8)).any():
        raise WildfireError(
            f"Expected a mask of 0 and 255; {path} has other levels, up to {peak}, blurred by "
            "compression or resizing. Save it as PNG, or list its gray levels in `classes`."
        )
    return quantized
