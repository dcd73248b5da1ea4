"""Classify whether the automatic gain control (AGC) of an 8-bit image could conceal a fire.

An AGC image can rule out fire only if it has headroom, where a fire would stand out. Saturated or
equalized highlights have none: a fire and sunlit ground are equally white.
"""

from enum import Enum, auto
from itertools import pairwise

import cv2
import numpy as np

from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.imaging.thermal_frame import ThermalFrame

SATURATED_LEVEL = 252
"""The lowest level that counts as white after palette inversion and compression."""
_THUMBNAIL_SIZE = (160, 128)
_MAX_BLACK_LEVEL = 14
_MIN_BLACK_FRACTION = 0.04
_MIN_BRIGHT_MEDIAN = 60
_HIGHLIGHT_LEVEL = 244
_MAX_HIGHLIGHT_FRACTION = 0.2
_MIN_BRIGHT_QUINTILE = 120
_MIN_ISOLATED_PEAK_SPREADS = 2.7
_MIN_HIGHLIGHT_SPREADS = 5.5
_MIN_HIGHLIGHT_GAP = 45
_MIN_HOT_AREA_LEVEL, _MIN_DETACHED_LEVEL = 100, 180
_MAX_ROUGHNESS = 20
_TURBULENCE_WINDOW, _MIN_TURBULENT_LEVEL, _MAX_WINDOW_ROUGHNESS = (40, 40), 110, 15
_MAX_EQUALIZED_DEVIATION = 10
_MAX_BORDER_ASYMMETRY = 0.06
_MAX_CLIPPED_TAIL_FRACTION = 0.025  # An AGC clips up to about 2% of any scene by design.
_MIN_SATURATION_SPREADS = 15.0


class AgcEvidence(Enum):
    """The classification of an AGC image from its levels, without inference."""

    HAS_HEADROOM = auto()
    SATURATED = auto()
    """An area is white that is too large, or too far above the terrain, for routine clipping."""
    AMBIGUOUS = auto()
    """A fire would look like the rest of the scene."""


def assess_agc_image(frame: ThermalFrame) -> AgcEvidence:
    """Classify the levels of an AGC image."""
    # On a dark image, a fire stands out even beside other white objects.
    is_bright = (
        frame.background >= _MIN_BRIGHT_MEDIAN or frame.get_quantile(0.8) >= _MIN_BRIGHT_QUINTILE
    )
    if frame.max_value >= _HIGHLIGHT_LEVEL:
        thumbnail = _create_thumbnail(frame)
        peak = _find_solid_peak(thumbnail, 2)
        is_saturated = peak >= SATURATED_LEVEL and _find_solid_peak(thumbnail, 3) >= SATURATED_LEVEL
        spread = max(1, frame.get_quantile(0.75) - frame.get_quantile(0.25)) / 1.349
        peak_spreads = (peak - frame.background) / spread
        is_abnormal = (
            frame.get_quantile(1 - _MAX_CLIPPED_TAIL_FRACTION) >= SATURATED_LEVEL
            or peak_spreads >= _MIN_SATURATION_SPREADS
        )
        if is_saturated and is_abnormal and not frame.is_palette_ambiguous:
            return AgcEvidence.SATURATED
        # The nearer a peak is to white, the more of its distance from the terrain the AGC hides.
        has_compressed_peak = (
            peak >= SATURATED_LEVEL and peak_spreads >= _MIN_ISOLATED_PEAK_SPREADS
        ) or (peak >= _HIGHLIGHT_LEVEL and peak_spreads >= _MIN_HIGHLIGHT_SPREADS)
        has_excess_highlights = frame.get_quantile(1 - _MAX_HIGHLIGHT_FRACTION) >= _HIGHLIGHT_LEVEL
        if has_excess_highlights or (is_bright and (is_saturated or has_compressed_peak)):
            return AgcEvidence.AMBIGUOUS
        if _is_equalized(frame) or _is_turbulent(thumbnail):
            return AgcEvidence.AMBIGUOUS
    if frame.background >= _MIN_BRIGHT_MEDIAN and (
        _has_black_terrain(frame) or _has_detached_highlight(frame)
    ):
        return AgcEvidence.AMBIGUOUS
    return AgcEvidence.HAS_HEADROOM


def has_large_hot_area(frame: ThermalFrame | None) -> bool:
    """Return whether `frame` is an AGC image with a large bright area that is unlike terrain.

    Such an area is turbulent, or is a tenth or more of the image and far above the rest.

    It may be a fire, or the terrain beside a large fire in black-hot. Unless a fire is reported,
    such an image cannot rule one out.
    """
    if frame is None or frame.units.kind is not ThermalKind.PICTURE:
        return False
    if _has_turbulent_highlight(frame):
        return True
    if frame.background < _MIN_BRIGHT_MEDIAN:
        return frame.get_quantile(0.9) >= _MIN_HOT_AREA_LEVEL
    return _has_level_gap(frame, range(51, 92, 5), _MIN_DETACHED_LEVEL)


def _has_level_gap(frame: ThermalFrame, percentiles: range, min_upper_level: int = 0) -> bool:
    """Return whether two consecutive `percentiles` are _MIN_HIGHLIGHT_GAP levels apart or more."""
    levels = [frame.get_quantile(percentile / 100) for percentile in percentiles]
    return any(
        upper - lower >= _MIN_HIGHLIGHT_GAP and upper >= min_upper_level
        for lower, upper in pairwise(levels)
    )


def _create_thumbnail(frame: ThermalFrame) -> np.ndarray:
    return cv2.resize(frame.values, _THUMBNAIL_SIZE, interpolation=cv2.INTER_NEAREST)


def _find_solid_peak(thumbnail: np.ndarray, side: int) -> int:
    """Return the highest level that fills a square, unlike the overshoot of sharpening."""
    return int(cv2.erode(thumbnail, np.ones((side, side), np.uint8), borderValue=[0]).max())


def _is_equalized(frame: ThermalFrame) -> bool:
    """Return whether the histogram is flat, so that the levels give only temperature rank."""
    return all(
        abs(frame.get_quantile(rank) - 255 * rank) <= _MAX_EQUALIZED_DEVIATION
        for rank in (0.1, 0.25, 0.5, 0.75, 0.9)
    )


def _is_turbulent(thumbnail: np.ndarray) -> bool:
    """Return whether nearby pixels differ more than on terrain, as in a frame full of flames."""
    return (
        cv2.norm(thumbnail[:, 1:], thumbnail[:, :-1], cv2.NORM_L1) > _MAX_ROUGHNESS * thumbnail.size
    )


def _has_turbulent_highlight(frame: ThermalFrame) -> bool:
    """Return whether some window is bright throughout, and rough in both directions, as flames are.

    Sunlit surfaces are smooth or striped, and rough terrain has dark gaps.
    """
    thumbnail = _create_thumbnail(frame)
    levels, window = thumbnail[1:, 1:], np.ones(_TURBULENCE_WINDOW, np.uint8)
    is_turbulent = cv2.erode(levels, window, borderValue=[0]) >= _MIN_TURBULENT_LEVEL
    for neighbors in (thumbnail[1:, :-1], thumbnail[:-1, 1:]):
        roughness = cv2.blur(cv2.absdiff(levels, neighbors), window.shape)
        is_turbulent &= roughness > _MAX_WINDOW_ROUGHNESS
    return bool(is_turbulent.any())


def _has_detached_highlight(frame: ThermalFrame) -> bool:
    """Return whether a nearly white area is far brighter than the rest of the image.

    It may be a fire, or the terrain beside a large fire in black-hot.
    """
    if frame.get_quantile(0.96) < _HIGHLIGHT_LEVEL - _MAX_BLACK_LEVEL:
        return False
    return _has_level_gap(frame, range(71, 97, 5))


def _has_black_terrain(frame: ThermalFrame) -> bool:
    """Return whether part of a bright image is black, other than letterbox bars.

    Equalization gives this, and so does a fire that fills the rest of the frame.
    """
    if frame.get_quantile(_MIN_BLACK_FRACTION / 2) > _MAX_BLACK_LEVEL:
        return False
    is_black = _create_thumbnail(frame) <= _MAX_BLACK_LEVEL
    spans = [_find_content(is_black.mean(axis=axis)) for axis in (1, 0)]
    has_bars = any(
        min(span.start, size - span.stop) > 0
        and abs(span.start - (size - span.stop)) <= _MAX_BORDER_ASYMMETRY * size
        for span, size in zip(spans, is_black.shape, strict=True)
    )
    content = is_black[spans[0], spans[1]] if has_bars else is_black
    return bool(content.mean() >= _MIN_BLACK_FRACTION)


def _find_content(black_fractions: np.ndarray) -> slice:
    """Return the longest run of rows or columns that are not black."""
    content = np.flatnonzero(black_fractions < 0.9)
    if not content.size:
        return slice(0, black_fractions.size)
    longest_run = max(np.split(content, np.flatnonzero(np.diff(content) > 1) + 1), key=len)
    return slice(int(longest_run[0]), int(longest_run[-1]) + 1)
