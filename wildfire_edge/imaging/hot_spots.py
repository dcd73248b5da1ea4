"""Detect hot spots by temperature, saturation or distance from the terrain, without the network."""

from dataclasses import dataclass, replace

import numpy as np

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.core.thermal_units import ThermalKind, ThermalUnits
from wildfire_edge.imaging.thermal_agc import SATURATED_LEVEL, AgcEvidence, assess_agc_image
from wildfire_edge.imaging.thermal_frame import NO_READING_C, ThermalFrame
from wildfire_edge.imaging.thermal_terrain import TerrainStatistics

HOT_SPOT_THRESHOLD_C = 150.0
_EPSILON_C = 1e-4
# Without a declared ceiling, several pixels at the same high maximum indicate saturation.
_MIN_CEILING_C = 130.0
_MIN_PLATEAU_PIXELS = 4
# A lower maximum, or one in counts, needs more pixels than the band of values just below it.
_MIN_LOW_CEILING_C = 100.0
_MIN_CEILING_SPREADS = 6.0
_MIN_DISTINCT_PLATEAU_PIXELS = 16
_PLATEAU_BAND_FRACTION = 0.02
_FULL_SCALE_VALUES = frozenset(2**bit_depth - 1 for bit_depth in range(10, 17))
# A peak more than this above the declared ceiling comes from a different gain mode.
_CEILING_TOLERANCE_C = 15.0


@dataclass(frozen=True, eq=False)
class TemperatureMap:
    """A thermal frame's peak, saturation and hot-spot threshold, computed without the network."""

    values: np.ndarray | None
    """The frame's pixel values, or None if there is no region or hot spot."""
    shape: tuple[int, ...]
    missing: np.ndarray | None
    """Bool mask of pixels without a reading, or None."""
    units: ThermalUnits
    max_value: float
    is_clipped: bool
    """Whether the sensor is saturated at `max_value`."""
    hot_threshold: float | None
    """The hot-spot threshold in pixel values. None if no pixel reaches it."""

    @property
    def peak_c(self) -> float | None:
        """The maximum temperature. None without temperatures."""
        has_temperatures = self.units.kind is ThermalKind.TEMPERATURE
        return self.units.to_celsius(self.max_value) if has_temperatures else None

    @property
    def ceiling_c(self) -> float | None:
        """The saturation temperature if the frame is clipped, otherwise None."""
        return self.peak_c if self.is_clipped else None

    @property
    def hot_mask(self) -> np.ndarray:
        """(height, width) bool mask of hot pixels, at the sensor's resolution."""
        if self.hot_threshold is None or self.values is None:
            return np.zeros(self.shape, bool)
        is_integer = self.values.dtype.kind == "u"
        threshold = np.ceil(self.hot_threshold) if is_integer else self.hot_threshold
        return self.values >= self.values.dtype.type(threshold)

    @locked_cached_property
    def hot_indices(self) -> np.ndarray:
        """Flat indices of the hot pixels."""
        return np.flatnonzero(self.hot_mask)

    def has_reading(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return whether each sensor pixel (x, y) has a valid reading."""
        return np.ones(np.shape(x), bool) if self.missing is None else ~self.missing[y, x]

    def detach(self) -> "TemperatureMap":
        """Return a map that does not refer to the frame's buffer, which the caller may reuse."""
        return self if self.values is None else replace(self, values=self.values.copy())

    def convert_peak(self, value: float) -> tuple[float | None, bool]:
        """Return the temperature of a region's maximum `value`, and whether it is saturated."""
        if self.units.kind is not ThermalKind.TEMPERATURE:
            is_agc_image = self.units.kind is ThermalKind.PICTURE
            return None, self.is_clipped and value >= (
                SATURATED_LEVEL if is_agc_image else self.max_value
            )
        celsius, ceiling_c = self.units.to_celsius(value), self.ceiling_c
        if celsius <= NO_READING_C + 1:
            return None, False
        return round(celsius, 1), ceiling_c is not None and celsius >= ceiling_c - 0.01

    def format_peak(self) -> str:
        """Describe the hottest pixel, as in "412 °C" or "at least 140 °C"."""
        if self.peak_c is None:
            return "saturated" if self.is_clipped else "far above the terrain"
        return f"{'at least ' if self.is_clipped else ''}{np.floor(self.peak_c + 0.01):.0f} °C"


def has_hot_background(frame: ThermalFrame) -> bool:
    """Return whether a frame's median is hot, so that uniform values may be fire."""
    units = frame.units
    min_ceiling_c = min(_MIN_CEILING_C, units.ceiling or np.inf)
    return units.kind is ThermalKind.TEMPERATURE and (
        units.to_celsius(frame.background) >= min_ceiling_c - _EPSILON_C
    )


def build_temperature_map(
    frame: ThermalFrame | None, hot_spot_c: float = HOT_SPOT_THRESHOLD_C
) -> TemperatureMap | None:
    """Find a frame's peak, saturation and hot-spot threshold."""
    if frame is None:
        return None
    units = frame.units
    if units.kind is ThermalKind.PICTURE:
        is_clipped = frame.max_value >= SATURATED_LEVEL and (
            assess_agc_image(frame) is AgcEvidence.SATURATED
        )
        threshold = SATURATED_LEVEL if is_clipped else np.inf
    elif frame.terrain:
        is_clipped = _are_counts_clipped(frame, frame.terrain)
        threshold = min(frame.terrain.hot_threshold, frame.max_value if is_clipped else np.inf)
    else:
        is_clipped = _are_temperatures_clipped(frame)
        ceiling_c = units.to_celsius(frame.max_value) if is_clipped else np.inf
        threshold = units.from_celsius(
            min(hot_spot_c, ceiling_c, units.ceiling or np.inf) - _EPSILON_C
        )
    hot_threshold = threshold if frame.max_value >= threshold else None
    values = frame.values
    return TemperatureMap(
        values, values.shape, frame.missing, units, frame.max_value, is_clipped, hot_threshold
    )


def _are_temperatures_clipped(frame: ThermalFrame) -> bool:
    units, is_integer = frame.units, frame.values.dtype.kind == "u"
    peak_c = units.to_celsius(frame.max_value)
    # Allow half a quantization step, because the ceiling is rarely an integer pixel value.
    tolerance_c = units.scale / 2 if is_integer else _EPSILON_C
    if units.ceiling is not None and -tolerance_c <= peak_c - units.ceiling <= _CEILING_TOLERANCE_C:
        return True
    if is_integer and frame.max_value == max(_FULL_SCALE_VALUES):
        return True
    if peak_c >= _MIN_CEILING_C:
        return _count_pixels_at_least(frame, frame.max_value) >= _MIN_PLATEAU_PIXELS
    return peak_c >= _MIN_LOW_CEILING_C - tolerance_c and _has_distinct_plateau(
        frame, frame.background
    )


def _are_counts_clipped(frame: ThermalFrame, terrain: TerrainStatistics) -> bool:
    # A scene's maximum can equal a full-scale value by chance, but seldom in several pixels.
    if frame.max_value in _FULL_SCALE_VALUES:
        plateau_count = _count_pixels_at_least(frame, frame.max_value)
        if plateau_count >= _MIN_PLATEAU_PIXELS and (
            2 * plateau_count > _count_pixels_at_least(frame, frame.max_value - 1)
        ):
            return True
    is_high = frame.max_value >= terrain.level + _MIN_CEILING_SPREADS * terrain.spread
    is_common = frame.get_quantile(0.99) == frame.max_value
    return (is_high or is_common) and _has_distinct_plateau(frame, terrain.level)


def _has_distinct_plateau(frame: ThermalFrame, level: float) -> bool:
    """Return whether more pixels equal the maximum than lie in the band of values below it."""
    plateau_count = _count_pixels_at_least(frame, frame.max_value)
    if plateau_count < _MIN_DISTINCT_PLATEAU_PIXELS:
        return False
    min_band = 2 if frame.values.dtype.kind == "u" else 0
    band = max(_PLATEAU_BAND_FRACTION * (frame.max_value - level), min_band)
    return 2 * plateau_count > _count_pixels_at_least(frame, max(frame.max_value - band, 0))


def _count_pixels_at_least(frame: ThermalFrame, value: float) -> int:
    """Return the number of pixels at `value` or above."""
    return int(np.count_nonzero(frame.values >= frame.values.dtype.type(value)))
