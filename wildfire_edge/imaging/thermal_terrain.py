"""Estimate the level and spread of unburnt terrain in raw counts, for any gain and offset.

The terrain is the coldest mode of the histogram, unless that mode is sky or water. Every test
compares one difference of counts with another, so the camera's gain and offset cancel.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

HOT_SPOT_SPREADS = 30.0
"""The distance above the terrain's level, in spreads, from which raw counts are a hot spot."""
_SAMPLES_PER_SIDE = 48
_MAD_TO_SIGMA = 1.4826
_IQR_TO_SIGMA = 1 / 1.349
_SEED_FRACTION = 0.035  # Terrain must cover more than this fraction of the frame.
_MODE_RADIUS_SPREADS = 6.0
_MERGE_DISTANCE_SPREADS = 12.0
_MIN_SECOND_MODE_FRACTION = 0.1
_MIN_DISTINCT_VALUES = 16
_MIN_SKY_FRACTION = 0.15
_MIN_SKY_LAYOUT_AGREEMENT = 0.85
# A clear sky is up to 80 K colder than the ground, whose spread is at least 0.5 K.
_MAX_SKY_DISTANCE_SPREADS = 160.0
_MAX_GROUND_TO_SKY_SPREAD = 6.0
_MAX_FIRE_DISTANCE_SPREADS = 15.0  # In spreads of the fire's mode, which is wide.
_MIN_SKY_DISTANCE_SPREADS = 3.0
_MIN_SKY_GRADIENT_FRACTION = 0.25
_MAX_SKY_ROW_VARIATION = 0.15
_MIN_STRUCTURE_RATIO = 1.5


class TerrainStatistics(NamedTuple):
    """The statistics of unburnt terrain, in counts."""

    level: float
    """The median pixel value of the terrain."""
    spread: float
    """1.4826 times the median absolute deviation."""
    is_certain: bool = True
    """False if the frame has several modes that could each be the terrain."""
    has_sky: bool = False
    """Whether a colder part of the frame was excluded as sky or water."""

    @property
    def hot_threshold(self) -> float:
        """The lowest value of a hot spot."""
        return self.level + HOT_SPOT_SPREADS * self.spread


class _Mode(NamedTuple):
    """A slice of the sorted sample, with its median and its spread by interquartile range."""

    start: int
    stop: int
    level: float
    spread: float


def get_sample_step(values: np.ndarray) -> int:
    """Return the stride, in both axes, of the subsample that frame statistics use."""
    return max(1, max(values.shape) // _SAMPLES_PER_SIDE)


def estimate_terrain(
    values: np.ndarray, sorted_sample: np.ndarray, previous: TerrainStatistics | None = None
) -> TerrainStatistics:
    """Estimate the terrain of a (height, width) frame of counts.

    `sorted_sample` is a sorted subsample of the valid readings. `previous`, the estimate for the
    stream's previous frame, selects between two modes if it matches one of them.
    """
    sample = sorted_sample.astype(np.float32)
    min_spread = _estimate_quantization_step(sample) / 2
    ground_sample = _remove_clear_sky(values, sample, min_spread)
    has_sky = ground_sample is not None
    sample = sample if ground_sample is None else ground_sample
    cold = _find_mode(sample, 0, min_spread)
    while sample.size - cold.stop >= _MIN_SECOND_MODE_FRACTION * sample.size:
        warm = _find_mode(sample, cold.stop, min_spread)
        if warm.level - cold.level > _MERGE_DISTANCE_SPREADS * cold.spread:
            is_sky, is_certain = _classify_cold_mode(values, sample, cold, warm, previous)
            if is_sky:
                return TerrainStatistics(*_measure_mode(sample, warm, min_spread), is_certain, True)
            return TerrainStatistics(*_measure_mode(sample, cold, min_spread), is_certain, has_sky)
        cold = _grow_mode(sample, cold.start, warm.stop, min_spread)
    return TerrainStatistics(*_measure_mode(sample, cold, min_spread), True, has_sky)


def _has_structure(values: np.ndarray, selection: np.ndarray) -> bool:
    """Return whether distant pixels differ more than adjacent ones, unlike sensor noise.

    `selection` is a bool mask of the subsample, which restricts the test to part of the frame.
    """
    step = get_sample_step(values)
    grid = values[::step, ::step].astype(np.float32)
    distant = np.abs(np.diff(grid, axis=1))
    adjacent = np.abs(values[::step, 1::step][:, : distant.shape[1]] - grid[:, :-1])
    pairs = selection[:, 1:] & selection[:, :-1]
    return bool(distant[pairs].sum() > _MIN_STRUCTURE_RATIO * adjacent[pairs].sum())


def _estimate_quantization_step(sample: np.ndarray) -> float:
    """Return the distance between the closest distinct values of a sorted sample."""
    steps = sample[1:] - sample[:-1]
    steps = steps[steps > 0]
    if steps.size < _MIN_DISTINCT_VALUES:
        return min(1.0, 1e-3 * sample.item(-1))
    steps.partition(steps.size // 8)
    return float(steps[steps.size // 8])


def _remove_clear_sky(
    values: np.ndarray, sample: np.ndarray, min_spread: float
) -> np.ndarray | None:
    """Return the sorted sample without a clear sky, or None if there is none.

    A clear sky warms steadily towards the horizon, so it has no mode of its own.
    """
    step = get_sample_step(values)
    top_row = np.sort(values[0, ::step])
    lower, middle, upper = (top_row.item(top_row.size * index // 4) for index in (1, 2, 3))
    depth = sample.item(sample.size * 9 // 10) - middle
    # The top row of a sky is among the coldest, and varies less than the vertical gradient.
    rise = sample.item(sample.size // 4) - upper
    if upper - lower >= min(rise, _MAX_SKY_ROW_VARIATION * depth):
        return None
    grid = values[::step, ::step].astype(np.float32)
    bottom = np.sort(grid[-max(1, len(grid) // 6) :], axis=None)
    ground = _grow_mode(bottom, 0, max(1, bottom.size // 2), min_spread)
    limit = ground.level - _MIN_SKY_DISTANCE_SPREADS * ground.spread
    is_sky = np.logical_and.accumulate((grid <= limit) & (grid >= sample[0]), axis=0)
    pairs = is_sky[:, 1:] & is_sky[:, :-1]
    if not pairs.any() or is_sky.mean() < _MIN_SKY_FRACTION:
        return None
    sky = np.sort(grid[is_sky])
    gradient = sky.item(sky.size * 9 // 10) - sky.item(sky.size // 10)
    row_variation = np.sort(np.abs(np.diff(grid, axis=1)[pairs]))
    is_stratified = (
        gradient >= _MIN_SKY_GRADIENT_FRACTION * (ground.level - sky.item(sky.size // 2))
        and row_variation.item(row_variation.size // 2) <= _MAX_SKY_ROW_VARIATION / 3 * gradient
    )
    ground_sample = grid[~is_sky & (grid >= sample[0])]
    return np.sort(ground_sample) if is_stratified and ground_sample.size else None


def _find_mode(sample: np.ndarray, start: int, min_spread: float) -> _Mode:
    """Return the coldest mode of `sample[start:]`."""
    seed_count = max(4, int(_SEED_FRACTION * sample.size))
    return _grow_mode(sample, start, min(start + seed_count, sample.size), min_spread)


def _grow_mode(sample: np.ndarray, start: int, stop: int, min_spread: float) -> _Mode:
    """Extend `sample[start:stop]` upwards until the next value is an outlier."""
    values = sample.data  # A memoryview gives Python floats, several times faster than NumPy.
    while True:
        count = stop - start
        level = values[start + count // 2]
        quartile_range = values[start + 3 * count // 4] - values[start + count // 4]
        spread = max(_IQR_TO_SIGMA * quartile_range, min_spread)
        next_stop = bisect_right(values, level + _MODE_RADIUS_SPREADS * spread, stop)
        if next_stop <= stop:
            return _Mode(start, stop, level, spread)
        stop = next_stop


def _measure_mode(sample: np.ndarray, mode: _Mode, min_spread: float) -> tuple[float, float]:
    deviations = np.abs(sample[mode.start : mode.stop] - np.float32(mode.level))
    deviations.partition(deviations.size // 2)
    return mode.level, max(_MAD_TO_SIGMA * deviations.item(deviations.size // 2), min_spread)


def _classify_cold_mode(
    values: np.ndarray,
    sample: np.ndarray,
    cold: _Mode,
    warm: _Mode,
    previous: TerrainStatistics | None,
) -> tuple[bool, bool]:
    """Return whether `cold` is sky or water rather than terrain, and whether that is certain."""
    if previous and previous.is_certain:
        for mode in (cold, warm):
            if abs(mode.level - previous.level) <= 2 * min(previous.spread, mode.spread):
                return mode is warm, True
    is_saturated = warm.level == sample[-1]
    if is_saturated or warm.level - cold.level > _MAX_SKY_DISTANCE_SPREADS * warm.spread:
        return False, True
    step = get_sample_step(values)
    grid = values[::step, ::step]
    is_cold = (grid >= sample[0]) & (grid <= sample[cold.stop - 1])
    is_warm = (grid >= sample[warm.start]) & (grid <= sample[warm.stop - 1])
    # Water and overcast sky vary no more than the sensor's noise, unlike land.
    if not _has_structure(values, is_cold) and _has_structure(values, is_warm):
        return True, False
    # Sky extends down from the top edge, in most columns.
    is_above_horizon = np.logical_and.accumulate(grid < (cold.level + warm.level) / 2, axis=0)
    if not is_cold.any() or (
        min(is_above_horizon[0].mean(), is_above_horizon[is_cold].mean(), 1 - is_cold[-1].mean())
        < _MIN_SKY_LAYOUT_AGREEMENT
    ):
        return False, True
    is_fire = (
        warm.spread > _MAX_GROUND_TO_SKY_SPREAD * cold.spread
        and warm.level - cold.level <= _MAX_FIRE_DISTANCE_SPREADS * warm.spread
    )
    return not is_fire, False
