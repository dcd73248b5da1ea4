"""Validate a thermal array and resolve its units, range and missing pixels."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

import cv2
import numpy as np

from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.manifest import Normalization
from wildfire_edge.core.thermal_units import ABSOLUTE_ZERO_C, Palette, ThermalKind, ThermalUnits
from wildfire_edge.imaging.palette_decoder import PaletteDecoder
from wildfire_edge.imaging.tagged_array import get_embedded_units
from wildfire_edge.imaging.thermal_terrain import (
    TerrainStatistics,
    estimate_terrain,
    get_sample_step,
)

NO_READING_C = -200.0
"""Values below this are dead pixels, or no-data markers such as -9999."""
MAX_DEAD_PIXELS = 16
"""The number of isolated pixels without a reading that a healthy sensor may have."""
_MIN_BACKGROUND_C = -90.0
_MAX_BACKGROUND_C = 3000.0
_KELVIN_BACKGROUND_RANGE = (200.0, 400.0)
_MIN_BACKGROUND_COUNTS = 1000
_MIN_ZERO_HOLE_CONTRAST_C = 3.0
_GRAY_LEVELS = np.arange(256, dtype=np.uint8)
_CELSIUS = ThermalUnits()
_COUNTS = ThermalUnits(kind=ThermalKind.COUNTS)


class InputEncoding(NamedTuple):
    """The mapping of a pixel value v to its plane of the network's thermal input.

    value = clip(offset + scale * curve(gain * v + bias), minimum, 1), where "sqrt" of a negative
    number is 0.
    """

    curve: Literal["sqrt", "asinh"]
    gain: float
    bias: float
    scale: float = 1.0
    offset: float = 0.0
    minimum: float = 0.0
    backdrop: float = 0.0
    """If not 0, the value of the counts plane wherever the frame covers the grid."""

    def encode_values(self, values: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write the mapping of `values` to the float32 array `out`, and return `out`."""
        if values.dtype == np.uint8 and values.size > _GRAY_LEVELS.size:
            table = self.encode_values(_GRAY_LEVELS, np.empty(_GRAY_LEVELS.shape, np.float32))
            return cv2.LUT(values, table, out)
        np.multiply(values, np.float32(self.gain), out=out)
        out += np.float32(self.bias)
        if self.curve == "sqrt":
            np.sqrt(out.clip(0, np.inf, out=out), out=out)
        else:
            # np.arcsinh is vectorized only with AVX-512, and is otherwise five times slower.
            magnitude = np.abs(out)
            magnitude += np.sqrt(magnitude * magnitude + 1)
            np.copysign(np.log(magnitude, out=magnitude), out, out=out)
        if (self.scale, self.offset) != (1, 0):
            out *= np.float32(self.scale)
            out += np.float32(self.offset)
        np.clip(out, self.minimum, 1, out=out)
        return out


_AGC_ENCODING = InputEncoding("asinh", -1 / 32, 255 / 32, -0.96 / math.asinh(255 / 32), 1.0)


@dataclass(frozen=True)
class ThermalFrame:
    """A single-channel thermal frame with its units and statistics."""

    values: np.ndarray
    """(height, width) uint8, uint16 or float32; higher is hotter."""
    units: ThermalUnits
    min_value: float
    max_value: float
    background: float
    """The median value. For counts whose median is sky, the terrain's level."""
    missing: np.ndarray | None
    """Bool mask of pixels without a reading, or None. `values` holds a very cold value there."""
    terrain: TerrainStatistics | None = None
    """The statistics of unburnt terrain. Only for counts."""
    sorted_sample: np.ndarray = field(default_factory=lambda: np.zeros(1), repr=False)
    """A sorted subsample of the valid readings."""
    is_palette_ambiguous: bool = False
    """Whether the palette or polarity of an AGC image is uncertain."""

    def get_quantile(self, rank: float) -> float:
        """Return the subsample's value at `rank`, from 0 (inclusive) to 1 (exclusive)."""
        return float(self.sorted_sample.item(int(rank * self.sorted_sample.size)))

    def get_celsius_scaling(self, normalization: Normalization) -> tuple[float, float]:
        """Return the scale and offset to °C. Approximate for counts; invalid for AGC images."""
        if self.units.kind is not ThermalKind.COUNTS:
            return self.units.scale, self.units.offset
        # Counts are roughly proportional to kelvin, so dividing by the background cancels the gain.
        background_k = normalization.counts_background_c - ABSOLUTE_ZERO_C
        return background_k / max(self.background, 1.0), ABSOLUTE_ZERO_C

    def get_input_encoding(self, normalization: Normalization) -> InputEncoding:
        """Return the mapping of `values` to the network's input."""
        kind = self.units.kind
        uses_terrain = normalization.thermal_encoding == "terrain"
        if kind is ThermalKind.PICTURE:
            return _AGC_ENCODING if uses_terrain else self._get_median_agc_encoding(normalization)
        if kind is ThermalKind.TEMPERATURE or not uses_terrain:
            scale, offset = self.get_celsius_scaling(normalization)
            span = normalization.hottest_c - normalization.coldest_c
            # The square root gives half of the range to ambient ground and warm distractors.
            return InputEncoding("sqrt", scale / span, (offset - normalization.coldest_c) / span)
        terrain = self.terrain or TerrainStatistics(self.background, 1.0)
        gain = 1 / (2 * terrain.spread)
        return InputEncoding("asinh", gain, -gain * terrain.level, 0.1, 0.25, 0.02)

    def _get_median_agc_encoding(self, normalization: Normalization) -> InputEncoding:
        """Return the "median" encoding of an AGC image, whose backdrop is its brightness.

        AGC maps the warmest object to white, whether it is a fire or a person. A fire also darkens
        the rest of the image, which a network with a small receptive field cannot observe.
        """
        floor = normalization.picture_floor
        backdrop = normalization.picture_backdrop * (self.background / 255) ** 0.5
        return InputEncoding("sqrt", (1 - floor) / 255, floor, backdrop=backdrop)


def build_thermal_frame(
    pixels: np.ndarray,
    declared: ThermalUnits | None,
    palette_decoder: PaletteDecoder | None = None,
    previous_terrain: TerrainStatistics | None = None,
) -> ThermalFrame:
    """Convert an array to a ThermalFrame. Raises FrameError if it is invalid or implausible.

    Without `declared` units or units from the file's metadata, float is °C, 16-bit is raw counts
    and 8-bit is an AGC image. `palette_decoder` and `previous_terrain` hold a stream's state.
    """
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    _check_format(pixels, declared)
    is_ambiguous = False
    if pixels.dtype == np.uint8:
        decoder = palette_decoder or PaletteDecoder()
        decoded = decoder.decode(pixels, declared.palette if declared else None)
        values, units = decoded.levels, _get_agc_units(decoded.palette)
        is_ambiguous = decoded.is_ambiguous
    else:
        declared = declared or get_embedded_units(pixels)
        values, units = _convert_readings(np.asarray(pixels), declared)
    values = np.ascontiguousarray(values)
    # OpenCV takes one pass, but only NumPy propagates NaN.
    is_integer = values.dtype.kind == "u"
    min_value, max_value = (
        cv2.minMaxLoc(values)[:2] if is_integer else (float(values.min()), float(values.max()))
    )
    step = get_sample_step(values)
    sample = values[::step, ::step]
    no_reading_value = {
        ThermalKind.TEMPERATURE: units.from_celsius(NO_READING_C),
        ThermalKind.COUNTS: 0,  # A working pixel never reads zero.
        ThermalKind.PICTURE: -1,
    }[units.kind]
    missing = None
    if not (min_value > no_reading_value and max_value < np.inf):
        missing = ~((values > no_reading_value) & (values < np.inf))
    if units.kind is ThermalKind.TEMPERATURE and no_reading_value < 0 and not min_value > 0:
        holes = _find_zero_holes(values, sample, units) if max_value != 0 else None
        missing = missing if holes is None else holes if missing is None else missing | holes
    if missing is not None:
        if missing.all():
            if max_value > 0 and np.isfinite(max_value):
                raise _make_implausible_error(
                    units, f"nothing above {units.to_celsius(max_value):.0f} °C"
                )
            return ThermalFrame(np.zeros_like(values), units, 0, 0, 0, missing)
        readings = values[~missing]
        min_value, max_value = float(readings.min()), float(readings.max())
        sample = readings[:: max(1, readings.size // sample.size) | 1]
        marker = max(no_reading_value, 0) if is_integer else no_reading_value
        values = np.where(missing, values.dtype.type(marker), values)
    sample = np.sort(sample, axis=None, kind="stable" if values.dtype == np.uint8 else None)
    background, terrain = float(sample[sample.size // 2]), None
    if units.kind is ThermalKind.COUNTS:
        terrain = estimate_terrain(values, sample, previous_terrain)
        if terrain.has_sky and background < terrain.level - 3 * terrain.spread:
            background = terrain.level
    frame = ThermalFrame(
        values, units, min_value, max_value, background, missing, terrain, sample, is_ambiguous
    )
    _check_plausible(frame, units_are_inferred=declared is None)
    return frame


@cache
def _get_agc_units(palette: Palette) -> ThermalUnits:
    return ThermalUnits(kind=ThermalKind.PICTURE, palette=palette)


def _check_format(pixels: np.ndarray, declared: ThermalUnits | None) -> None:
    is_agc_image = pixels.dtype == np.uint8
    has_color = is_agc_image and pixels.ndim == 3 and pixels.shape[2] == 3
    if not (pixels.ndim == 2 or has_color) or pixels.dtype.kind not in "uif":
        raise FrameError(
            "tir",
            "Expected a thermal frame of numbers with shape (height, width), or a uint8 image "
            f"(height, width, 3); found {pixels.dtype} {pixels.shape}.",
        )
    if declared and is_agc_image != (declared.kind is ThermalKind.PICTURE):
        raise FrameError(
            "tir",
            f"The thermal units are set to {declared}, but the frame is "
            f"{'an 8-bit picture' if is_agc_image else pixels.dtype.name}. Correct `tir_units` or "
            "the rig file. Temperatures and counts need 16-bit or float data.",
        )


def _convert_readings(
    pixels: np.ndarray, declared: ThermalUnits | None
) -> tuple[np.ndarray, ThermalUnits]:
    """Return temperatures or counts as uint16 or float32, with their units."""
    units = declared or (_CELSIUS if pixels.dtype.kind == "f" else _COUNTS)
    if pixels.dtype.kind == "i" and units.kind is ThermalKind.COUNTS and pixels.min() < 0:
        raise FrameError(
            "tir",
            f"Expected raw counts, which are never negative; found {pixels.min()}. If these are "
            "temperatures, set their scale, as in `tir_units='scale=0.1'`.",
        )
    is_uint16 = pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2
    return pixels.astype(np.uint16 if is_uint16 else np.float32, copy=False), units


def _find_zero_holes(
    values: np.ndarray, sample: np.ndarray, units: ThermalUnits
) -> np.ndarray | None:
    """Return a mask of the zeros that mark missing data, or None if zero may be a temperature."""
    is_near_zero = np.abs(sample) < _MIN_ZERO_HOLE_CONTRAST_C / units.scale
    if np.count_nonzero(is_near_zero & (sample != 0)) > sample.size // 500:
        return None
    zeros = values == 0
    if not zeros.any():
        return None
    # A true reading of zero has neighbors that are close to it, but not equal.
    neighbors = values[
        cv2.dilate(zeros.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool) & ~zeros
    ]
    is_abrupt = ~(np.abs(neighbors) < _MIN_ZERO_HOLE_CONTRAST_C / units.scale)
    return zeros if is_abrupt.size and is_abrupt.mean() > 0.9 else None


def _check_plausible(frame: ThermalFrame, *, units_are_inferred: bool) -> None:
    """Raise FrameError if the units look wrong, which would mark everything or nothing as fire."""
    # A dead sensor is not rejected here, but reported as blank.
    if (
        frame.units is _COUNTS
        and frame.background < _MIN_BACKGROUND_COUNTS
        and frame.get_quantile(0.95) > frame.get_quantile(0.05)
    ):
        raise FrameError(
            "tir",
            f"The thermal frame's background is {frame.background:.0f}, too low for raw "
            "counts. If these are temperatures, set their scale, as in `tir_units='celsius'` "
            "or `tir_units='scale=0.1'`; otherwise set `tir_units='counts'`.",
        )
    if frame.units.kind is not ThermalKind.TEMPERATURE:
        return
    min_c, background, max_c = map(
        frame.units.to_celsius, (frame.min_value, frame.background, frame.max_value)
    )
    if max_c <= 1 and max_c - min_c <= 0.5:
        return
    is_implausible = background < _MIN_BACKGROUND_C or background > _MAX_BACKGROUND_C
    if units_are_inferred:
        is_implausible |= _KELVIN_BACKGROUND_RANGE[0] < background < _KELVIN_BACKGROUND_RANGE[
            1
        ] and _has_no_cool_pixels(frame)
        is_implausible |= min_c > _KELVIN_BACKGROUND_RANGE[1] or (min_c >= 0 and max_c <= 1)
    if is_implausible:
        raise _make_implausible_error(frame.units, f"{min_c:.4g} to {max_c:.4g} °C")


def _has_no_cool_pixels(frame: ThermalFrame) -> bool:
    """Return whether all pixel values exceed 150, ignoring dead pixels and zero padding."""
    is_cool = (frame.values > NO_READING_C) & (frame.values <= 150) & (frame.values != 0)
    return int(is_cool.sum()) <= MAX_DEAD_PIXELS


def _make_implausible_error(units: ThermalUnits, description: str) -> FrameError:
    return FrameError(
        "tir",
        f"Read as {units}, the thermal frame holds {description}, which is not a plausible scene. "
        "Set `tir_units` (celsius, kelvin, centikelvin, counts, ...).",
    )
