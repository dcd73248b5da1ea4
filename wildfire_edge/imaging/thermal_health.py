"""Detect thermal frames that show no scene, have missing pixels, or contradict their units."""

import cv2
import numpy as np

from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.imaging.hot_spots import has_hot_background
from wildfire_edge.imaging.thermal_frame import MAX_DEAD_PIXELS, ThermalFrame

# Ranges from the 5th to the 95th percentile, in °C, counts or levels. Noise spans 3.3 sigma.
_MAX_UNIFORM_RANGE = {ThermalKind.TEMPERATURE: 0.3, ThermalKind.COUNTS: 3, ThermalKind.PICTURE: 3}
_MAX_NOISE_RANGE = {ThermalKind.TEMPERATURE: 0.6, ThermalKind.COUNTS: 27, ThermalKind.PICTURE: 255}
_MIN_OBJECT_PIXELS = 4
_MIN_CAPTION_CHARACTERS = 5
_MAX_CAPTION_CHARACTERS = 200
_MIN_CHARACTER_HEIGHT = 5
_MIN_WARM_SPREADS = 12.0
_MIN_HISTOGRAM_GAP = 0.35
_MAX_SMOOTH_DIFFERENCE = 0.2  # Uncorrelated noise gives 0.34.
_MAX_COLDEST_C = 60.0
_MIN_WARMEST_C = -40.0
_MAX_ABOVE_CEILING_C = 50.0


def is_blank(frame: ThermalFrame) -> bool:
    """Return whether a frame shows no scene: only noise, stuck pixels or a caption."""
    if frame.min_value == frame.max_value:
        return not has_hot_background(frame)
    kind, scale = frame.units.kind, frame.units.scale
    low, high = frame.get_quantile(0.05), frame.get_quantile(0.95)
    uniform_range = _MAX_UNIFORM_RANGE[kind] / scale
    if high - low > _MAX_NOISE_RANGE[kind] / scale or has_hot_background(frame):
        return False
    if high - low > uniform_range and (
        _is_smooth(frame.values, high - low) or _has_uneven_blocks(frame)
    ):
        return False
    # Gaussian noise stays within twice its percentile range, which is 6.6 sigma.
    tolerance = max(2 * (high - low), uniform_range)
    limits = frame.background - tolerance, frame.background + tolerance
    outliers = (frame.values < limits[0]) | (frame.values > limits[1])
    if frame.missing is not None:
        outliers &= ~frame.missing
    if not _has_object(outliers):
        return True
    peak_distance = max(frame.max_value - frame.background, frame.background - frame.min_value)
    return _is_caption(np.abs(frame.values - np.float32(frame.background)) > peak_distance / 2)


def has_gaps(frame: ThermalFrame) -> bool:
    """Return whether pixels are missing other than a few isolated dead ones."""
    if frame.missing is None:
        return False
    return int(np.count_nonzero(frame.missing)) > MAX_DEAD_PIXELS or _has_object(frame.missing)


def contradicts_units(frame: ThermalFrame) -> bool:
    """Return whether the temperatures are unlike any terrain, or beyond the sensor's range."""
    units = frame.units
    if units.kind is not ThermalKind.TEMPERATURE:
        return False
    coldest_c, warmest_c = (units.to_celsius(frame.get_quantile(rank)) for rank in (0.02, 0.9))
    is_saturated = frame.get_quantile(0.02) == frame.max_value == np.iinfo(np.uint16).max
    return (
        (coldest_c > _MAX_COLDEST_C and not is_saturated)
        or warmest_c < _MIN_WARMEST_C
        or units.to_celsius(frame.max_value) > (units.ceiling or np.inf) + _MAX_ABOVE_CEILING_C
    )


def is_terrain_uncertain(frame: ThermalFrame) -> bool:
    """Return whether the terrain level in raw counts is ambiguous, so a fire may be missed."""
    terrain = frame.terrain
    if terrain is None:
        return False
    if not terrain.is_certain:
        return True
    if frame.max_value >= terrain.hot_threshold:
        return False
    # A large area that is far above the terrain, or apart from it in the histogram, may be a fire
    # over ground that varies too much for it to be a hot spot.
    if frame.get_quantile(0.9) > terrain.level + _MIN_WARM_SPREADS * terrain.spread:
        return True
    quantiles = frame.sorted_sample[:: max(1, frame.sorted_sample.size // 100)][2:-8]
    if terrain.has_sky or quantiles.size < 50:
        return False
    gap = float((quantiles[1:] - quantiles[:-1]).max())
    return gap > max(
        _MIN_HISTOGRAM_GAP * float(quantiles[-1] - quantiles[0]),
        _MAX_NOISE_RANGE[ThermalKind.COUNTS],
    )


def _is_smooth(values: np.ndarray, value_range: float) -> bool:
    """Return whether adjacent pixels differ far less than noise with this 5 to 95% range would."""
    rows = values[:: max(1, len(values) // 8)]
    mean_difference = cv2.norm(rows[:, 1:], rows[:, :-1], cv2.NORM_L1) / rows[:, 1:].size
    return mean_difference < _MAX_SMOOTH_DIFFERENCE * value_range


def _has_uneven_blocks(frame: ThermalFrame) -> bool:
    """Return whether the means of 4 x 4 blocks differ by more than noise explains."""
    sample = cv2.resize(frame.values, (48, 48), interpolation=cv2.INTER_NEAREST).astype(np.float32)
    low, high = frame.get_quantile(0.01), frame.get_quantile(0.99)
    means = cv2.resize(sample.clip(low, high), (4, 4), interpolation=cv2.INTER_AREA)
    # Each mean averages 144 samples, so noise alone gives about a tenth of the sample range.
    return bool(np.ptp(means) > (frame.get_quantile(0.95) - frame.get_quantile(0.05)) / 5)


def _measure_components(mask: np.ndarray) -> np.ndarray:
    """Return the left, top, width, height and area of each connected component of a bool mask."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return np.zeros((0, 5), int)
    crop = mask[top : top + height, left : left + width].view(np.uint8)
    return cv2.connectedComponentsWithStats(crop, connectivity=8)[2][1:]


def _has_object(mask: np.ndarray) -> bool:
    """Return whether a bool mask has a cluster of pixels, other than a dead row or column."""
    _, _, widths, heights, areas = _measure_components(mask).T
    is_cluster = (areas >= _MIN_OBJECT_PIXELS) & (np.minimum(widths, heights) > 1)
    return bool(is_cluster.any())


def _is_caption(mask: np.ndarray) -> bool:
    """Return whether a bool mask holds only text: rows of characters that share a baseline."""
    components = _measure_components(mask)
    _, tops, _, heights, areas = components[components[:, 3] >= _MIN_CHARACTER_HEIGHT].T
    if not _MIN_CAPTION_CHARACTERS <= areas.size <= _MAX_CAPTION_CHARACTERS:
        return False
    baselines = tops + heights
    is_aligned = np.abs(baselines[:, None] - baselines) <= np.maximum(1, heights // 3)
    is_similar = (heights[:, None] <= 2 * heights) & (heights <= 2 * heights[:, None])
    row_lengths = (is_aligned & is_similar).sum(axis=1)
    return bool(row_lengths.max() >= _MIN_CAPTION_CHARACTERS and row_lengths.min() > 1)
