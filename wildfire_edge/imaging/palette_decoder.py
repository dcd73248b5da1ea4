"""Convert a stream of 8-bit thermal images to white-hot levels, with one palette decision."""

from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.core.thermal_units import Palette
from wildfire_edge.imaging.on_screen_graphics import (
    MIN_GRAPHICS_LEVEL,
    OnScreenGraphics,
    find_on_screen_graphics,
)
from wildfire_edge.imaging.palettes import (
    GRAY_PALETTES,
    PaletteMatch,
    get_curves_of_palette,
    match_declared_palette,
    match_palette,
)
from wildfire_edge.imaging.tagged_array import get_embedded_units

_THUMBNAIL_SIZE = (32, 24)
_ANALYSIS_INTERVAL_FRAMES = 60
_CUT_DIFFERENCE_TO_STD_RATIO = 0.7
# The median's position from the darkest pixel (0) to the brightest (1). Fire stretches the hot end
# of the range, so the terrain lies near 1 in black-hot and near 0 in white-hot.
_BLACK_HOT_POSITION = 0.78
_BLACK_HOT_POSITION_WITH_LONG_TAIL = 0.6
_WHITE_HOT_POSITION = 0.4
_MIN_LONG_TAIL_INTERQUARTILE_RANGES = 6.0
_MIN_DARK_TAIL_LEVELS = 48
_SPOT_SAMPLE_SIZE = (160, 128)
_SPOT_KERNEL = np.ones((15, 15), np.uint8)
_MAX_SPOT_LEVEL = 12
_MAX_DARK_LEVEL = 32
_MIN_BLACK_TO_DARK_RATIO = 0.3
_MIN_SPOT_SURROUND_LEVEL = 80
_MIN_SPOT_FRACTION = 0.001
_MIN_SKY_UPPER_HALF_FRACTION = 0.95
_MIN_LETTERBOX_BLACK_FRACTION = 0.8


@dataclass(frozen=True)
class DecodedPaletteImage:
    """An 8-bit thermal image with its palette inverted."""

    levels: np.ndarray
    """(height, width) uint8; higher is hotter. On-screen graphics hold the background level."""
    palette: Palette
    is_ambiguous: bool
    """Whether the palette or polarity is uncertain, so that `levels` may hide a fire."""
    graphics_mask: np.ndarray | None
    """Bool mask of the pixels under on-screen text and icons, or None."""


class PaletteDecoder:
    """A decoder for the 8-bit images of one thermal stream.

    The palette and the positions of on-screen graphics are analyzed on the first frame, after a
    scene cut and every 60 frames. The palette changes only if another fits clearly better.
    """

    def __init__(self) -> None:
        self._match = PaletteMatch()
        self._graphics: OnScreenGraphics | None = None
        self._source: tuple[object, ...] = ()
        self._thumbnail = np.zeros(0, np.uint8)
        self._matched_residual = 0.0
        self._frames_until_match = self._frames_until_graphics_search = 0
        self._may_be_black_hot = False

    def decode(self, image: np.ndarray, declared: Palette | None = None) -> DecodedPaletteImage:
        """Decode a (height, width) or (height, width, 3) uint8 image.

        `declared` overrides the palette in the file's metadata. Raises FrameError if `image` is a
        color photo and no palette is `declared`.
        """
        embedded_units = get_embedded_units(image)
        embedded = embedded_units.palette if embedded_units else None
        image = np.ascontiguousarray(image)
        self._update_match(image, declared, embedded)
        curve, palette_name = self._match.curve, declared or embedded
        is_black_hot = palette_name == "black-hot"
        levels = self._erase_graphics(
            self._match.convert_to_levels(image, is_black_hot=is_black_hot)
        )
        is_polarity_known = curve is not None or palette_name in GRAY_PALETTES
        self._may_be_black_hot = not is_polarity_known and _may_be_black_hot(
            levels, was_suspected=self._may_be_black_hot
        )
        return DecodedPaletteImage(
            levels,
            curve.palette if curve else "black-hot" if is_black_hot else "white-hot",
            self._may_be_black_hot or not self._match.is_certain,
            self._graphics.mask if self._graphics else None,
        )

    def _update_match(
        self, image: np.ndarray, declared: Palette | None, embedded: Palette | None
    ) -> None:
        thumbnail = _create_thumbnail(image)
        source = (image.shape, declared, embedded)
        is_cut = source != self._source or _is_scene_cut(self._thumbnail, thumbnail)
        residual = _measure_residual(thumbnail, self._match)
        has_new_colors = abs(residual - self._matched_residual) > 1 + self._matched_residual / 2
        if is_cut or has_new_colors or self._frames_until_match <= 0:
            if declared:
                self._match = match_declared_palette(image, declared)
            else:
                # Edited files keep stale metadata, so a color palette's name is only a preference.
                previous = self._match.curve if self._match.is_certain else None
                preferred = get_curves_of_palette(embedded) or ((previous,) if previous else ())
                self._match = match_palette(image, preferred)
            self._matched_residual = _measure_residual(thumbnail, self._match)
            self._frames_until_match = _ANALYSIS_INTERVAL_FRAMES
        if is_cut:
            self._frames_until_graphics_search, self._may_be_black_hot = 0, False
        self._source, self._thumbnail = source, thumbnail
        self._frames_until_match -= 1

    def _erase_graphics(self, levels: np.ndarray) -> np.ndarray:
        if self._frames_until_graphics_search <= 0:
            self._graphics = None
            if levels.max() >= MIN_GRAPHICS_LEVEL:
                self._graphics = find_on_screen_graphics(levels)
                self._frames_until_graphics_search = _ANALYSIS_INTERVAL_FRAMES
        self._frames_until_graphics_search -= 1
        if self._graphics is None:
            return levels
        return self._graphics.erase(levels, _estimate_quartiles(levels)[1])


def _create_thumbnail(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, _THUMBNAIL_SIZE, interpolation=cv2.INTER_NEAREST)


def _is_scene_cut(previous: np.ndarray, current: np.ndarray) -> bool:
    mean_difference = cv2.norm(previous, current, cv2.NORM_L1) / current.size
    std = float(cv2.meanStdDev(current)[1].max())
    return mean_difference > 1 + _CUT_DIFFERENCE_TO_STD_RATIO * std


def _measure_residual(thumbnail: np.ndarray, match: PaletteMatch) -> float:
    """Return the mean absolute difference of the colors from the matched curve, or from gray."""
    if thumbnail.ndim == 2:
        return 0.0
    if curve := match.curve:
        expected = curve.colors[curve.convert_to_levels(thumbnail)]
        return cv2.norm(thumbnail, expected, cv2.NORM_L1) / thumbnail.size
    colors = thumbnail.reshape(-1, 3)
    return cv2.norm(colors[:, :2], colors[:, 1:], cv2.NORM_L1) / (2 * len(colors))


def _estimate_quartiles(levels: np.ndarray) -> list[int]:
    sample = np.sort(_create_thumbnail(levels), axis=None, kind="stable")
    return sample[sample.size // 4 :: sample.size // 4].tolist()


def _may_be_black_hot(levels: np.ndarray, *, was_suspected: bool) -> bool:
    """Return whether the darkest pixels stand out from the terrain as a black-hot fire would."""
    lower_quartile, median, upper_quartile = _estimate_quartiles(levels)
    darkest, brightest = int(levels.min()), int(levels.max())
    tail_length = median - darkest
    position = tail_length / max(brightest - darkest, 1)
    interquartile_range = upper_quartile - lower_quartile + 1
    has_long_tail = tail_length >= _MIN_LONG_TAIL_INTERQUARTILE_RANGES * interquartile_range
    min_position = _BLACK_HOT_POSITION_WITH_LONG_TAIL if has_long_tail else _BLACK_HOT_POSITION
    return (
        (was_suspected and position > _WHITE_HOT_POSITION)
        or (tail_length >= _MIN_DARK_TAIL_LEVELS and position >= min_position)
        or (
            darkest <= _MAX_SPOT_LEVEL
            and median >= _MIN_SPOT_SURROUND_LEVEL
            and _has_black_spots(levels)
        )
    )


def _has_black_spots(levels: np.ndarray) -> bool:
    """Return whether narrow black areas lie amid brighter terrain, unlike sky or letterbox bars.

    An equalizing AGC leaves the histogram symmetric, so only this shape shows a black-hot fire.
    A fire's pixels accumulate at black, whereas those of cold objects thin out toward it.
    """
    # Analog capture leaves the first row or column partly black.
    sample = cv2.resize(levels, _SPOT_SAMPLE_SIZE, interpolation=cv2.INTER_NEAREST)[1:, 1:]
    is_black = sample <= _MAX_SPOT_LEVEL
    min_count = _MIN_SPOT_FRACTION * sample.size
    dark_count = np.count_nonzero(sample <= _MAX_DARK_LEVEL)
    if np.count_nonzero(is_black) < max(min_count, _MIN_BLACK_TO_DARK_RATIO * dark_count):
        return False
    upper_half_fraction = np.count_nonzero(is_black[: len(is_black) // 2]) / is_black.sum()
    if is_black[:2].any() and upper_half_fraction >= _MIN_SKY_UPPER_HALF_FRACTION:
        return False  # Sky, seen through clouds or foliage
    surround = cv2.morphologyEx(sample, cv2.MORPH_CLOSE, _SPOT_KERNEL)
    is_spot = is_black & (surround >= _MIN_SPOT_SURROUND_LEVEL)
    rows, columns = (is_black.mean(axis=axis) < _MIN_LETTERBOX_BLACK_FRACTION for axis in (1, 0))
    return bool(np.count_nonzero(is_spot[rows][:, columns]) >= min_count)
