"""Detect the palette of a false-color thermal image and convert it to white-hot grayscale."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import cv2
import numpy as np

from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.thermal_units import Palette
from wildfire_edge.imaging.palette_curves import (
    COLOR_BIN_COUNT,
    PaletteCurve,
    get_bin_colors,
    get_palette_curves,
    quantize_colors,
)

GRAY_PALETTES: tuple[Palette, ...] = ("white-hot", "black-hot")

_SAMPLE_SIZE = (160, 128)
_MAX_SAMPLED_BIN_COUNT = 600
# Mean RGB distances, in 8-bit levels. Binning adds about 4, and JPEG compression about 3.
_MAX_GRAY_DISTANCE = 4.5
_NOISE_DISTANCE = 7.0
_MAX_CERTAIN_DISTANCE = 20.0
_MAX_PALETTE_DISTANCE = 28.0
_MAX_TINT_DISTANCE = 5.0
_MAX_COLOR_DISTANCE = 60.0  # On-screen graphics can be any color, so their distance is clipped.
_PREFERRED_DISTANCE_MARGIN = 2.0
_AMBIGUOUS_DISTANCE_RATIO = 1.1
_MAX_EQUIVALENT_LEVEL_DIFFERENCE = 64
_ISOTHERM_MIN_RED_MINUS_LUMA = 40
_RGB_SAMPLE_SIZE = (32, 16)
_MIN_CHROMA = 16
_MAX_COLD_LEVEL = 96
_MIN_ON_CURVE_FRACTION = 0.9
_MIN_COLD_FRACTION = 0.15


@dataclass(frozen=True)
class PaletteMatch:
    """The mapping from an image's colors to levels."""

    curve: PaletteCurve | None = None
    """None for a gray or tinted image, whose level is its luma and whose polarity is unknown."""
    is_tinted: bool = False
    """Whether a gray image's color is a tint. Otherwise, red marks an isotherm."""
    is_certain: bool = True

    def convert_to_levels(self, image: np.ndarray, *, is_black_hot: bool = False) -> np.ndarray:
        """Convert a one- or three-channel uint8 image to (height, width) uint8 white-hot levels."""
        if image.ndim == 2:
            return ~image if is_black_hot else image
        if self.curve:
            return self.curve.convert_to_levels(image)
        red, green, _ = cv2.split(image)
        if not self.is_tinted and cv2.norm(red, green, cv2.NORM_INF) <= _MAX_GRAY_DISTANCE:
            return ~green if is_black_hot else green
        luma = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        levels = ~luma if is_black_hot else luma
        isotherm = None if self.is_tinted else _find_isotherm(image, luma)
        return levels if isotherm is None else cv2.max(levels, isotherm)


class _ColorSample:
    """An image's distinct colors, weighted so that a small fire counts beside uniform terrain."""

    def __init__(self, image: np.ndarray) -> None:
        self.pixels = cv2.resize(image, _SAMPLE_SIZE, interpolation=cv2.INTER_NEAREST)
        bins, counts = np.unique(quantize_colors(self.pixels), return_counts=True)
        most_frequent = np.argsort(-counts, kind="stable")[:_MAX_SAMPLED_BIN_COUNT]
        self.colors = get_bin_colors(bins[most_frequent])
        self._weights = np.sqrt(counts[most_frequent])
        self.gray_distance = self.measure_distance(self.colors.mean(axis=1, keepdims=True))

    def measure_distance(self, expected: np.ndarray) -> float:
        distances = np.linalg.norm(self.colors - expected, axis=1)
        return self.average(distances.clip(max=_MAX_COLOR_DISTANCE))

    def measure_curve_distance(self, curve: PaletteCurve) -> float:
        return self.measure_distance(curve.colors[curve.find_nearest_levels(self.colors)])

    def average(self, values: np.ndarray) -> float:
        return float(values @ self._weights / self._weights.sum())


@cache
def get_palette_colors(palette: Palette) -> np.ndarray:
    """Return a palette's (256, 3) uint8 RGB lookup table, from cold to hot."""
    if curve := _get_canonical_curve(palette):
        return curve.colors
    levels = np.arange(256, dtype=np.uint8)
    return np.repeat((levels if palette == "white-hot" else ~levels)[:, None], 3, axis=1)


def convert_to_gray(image: np.ndarray, palette: Palette) -> np.ndarray:
    """Convert a one- or three-channel uint8 image to (height, width) uint8 white-hot levels."""
    match = PaletteMatch(_get_canonical_curve(palette))
    return match.convert_to_levels(image, is_black_hot=palette == "black-hot")


def detect_palette(image: np.ndarray) -> Palette:
    """Detect an image's palette, with white-hot for any gray. Raises FrameError for a photo."""
    curve = match_palette(image).curve
    return curve.palette if curve else "white-hot"


def match_palette(image: np.ndarray, preferred: tuple[PaletteCurve, ...] = ()) -> PaletteMatch:
    """Find the mapping that explains an image's colors. Raises FrameError if none does.

    One of the `preferred` curves is selected unless another fits clearly better.
    """
    if image.ndim == 2 or (sample := _ColorSample(image)).gray_distance <= _MAX_GRAY_DISTANCE:
        return PaletteMatch()
    distances = {curve: sample.measure_curve_distance(curve) for curve in get_palette_curves()}
    nearest = min(distances, key=distances.__getitem__)
    best_preferred = min(preferred, key=distances.__getitem__, default=None)
    max_preferred_distance = max(distances[nearest] + _PREFERRED_DISTANCE_MARGIN, _NOISE_DISTANCE)
    if best_preferred and distances[best_preferred] <= max_preferred_distance:
        nearest = best_preferred
    is_better_than_gray = distances[nearest] <= 0.6 * sample.gray_distance
    if is_better_than_gray and distances[nearest] <= _MAX_CERTAIN_DISTANCE:
        is_certain = nearest is best_preferred or not _has_ambiguous_match(
            sample, nearest, distances
        )
        return PaletteMatch(nearest, is_certain=is_certain)
    if _is_gray_with_isotherm(sample.pixels):
        return PaletteMatch()
    if is_better_than_gray and distances[nearest] <= _MAX_PALETTE_DISTANCE:
        return PaletteMatch(nearest, is_certain=False)
    if tint := _match_tint(sample.pixels):
        return tint
    raise FrameError(
        "tir",
        "Expected a thermal image in gray or a known palette; found other colors, as in a "
        "photo. Check that `rgb` and `tir` are not swapped, or name the palette with `tir_units`.",
    )


def match_declared_palette(image: np.ndarray, palette: Palette) -> PaletteMatch:
    """Return the best mapping for `palette`, as uncertain if the image's colors contradict it."""
    if curves := get_curves_of_palette(palette):
        if image.ndim == 2:
            return PaletteMatch(is_certain=False)
        sample = _ColorSample(image)
        nearest = min(curves, key=sample.measure_curve_distance)
        limit = min(_MAX_PALETTE_DISTANCE, sample.gray_distance + _MAX_GRAY_DISTANCE)
        return PaletteMatch(nearest, is_certain=sample.measure_curve_distance(nearest) <= limit)
    try:
        detected = match_palette(image)
    except FrameError:
        return PaletteMatch()
    return PaletteMatch(is_tinted=detected.is_tinted, is_certain=detected.curve is None)


def get_curves_of_palette(palette: Palette | None) -> tuple[PaletteCurve, ...]:
    """Return the color curves of `palette`, or () if it is gray or None."""
    return tuple(curve for curve in get_palette_curves() if curve.palette == palette)


def is_palette_image(image: np.ndarray) -> bool:
    """Return whether a (height, width, 3) uint8 image is false-color thermal, not a photo.

    Flames have the colors of most palettes' hot end, so the cold end must be present too.
    """
    bins = quantize_colors(cv2.resize(image, _RGB_SAMPLE_SIZE, interpolation=cv2.INTER_NEAREST))
    if np.count_nonzero(_build_any_curve_table().take(bins)) < _MIN_ON_CURVE_FRACTION * bins.size:
        return False  # Nearly every photo ends here.
    flags = _build_membership_table().take(bins.ravel(), axis=0)
    totals = cv2.reduce(flags, 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
    on_curve, on_cold_end = totals.reshape(2, -1)
    return bool(((on_curve >= _MIN_ON_CURVE_FRACTION) & (on_cold_end >= _MIN_COLD_FRACTION)).any())


@cache
def _build_membership_table() -> np.ndarray:
    """Build uint8 flags per color bin: near each curve, then near each curve's cold end."""
    # A photo of a fire at night has all of glowbow's colors.
    curves = [curve for curve in get_palette_curves() if curve.palette != "glowbow"]
    table = np.zeros((COLOR_BIN_COUNT, 2, len(curves)), np.uint8)
    offsets = np.array(list(product((-16, -8, 0, 8, 16), repeat=3)))
    for index, curve in enumerate(curves):
        neighbors = (curve.colors[:, None] + offsets).clip(0, 255).astype(np.uint8)
        bins = quantize_colors(neighbors)
        table[bins, 0, index] = 1
        is_cold = (np.arange(256) <= _MAX_COLD_LEVEL)[:, None]
        table[bins[is_cold & (np.ptp(neighbors >> 3, axis=2) * 8 > _MIN_CHROMA)], 1, index] = 1
    return table.reshape(COLOR_BIN_COUNT, -1)


@cache
def _build_any_curve_table() -> np.ndarray:
    """Build a uint8 flag for each color bin: whether it is near any curve."""
    return _build_membership_table().max(axis=1)


def _get_canonical_curve(palette: Palette) -> PaletteCurve | None:
    return next(iter(get_curves_of_palette(palette)), None)


def _has_ambiguous_match(
    sample: _ColorSample, nearest: PaletteCurve, distances: dict[PaletteCurve, float]
) -> bool:
    """Return whether another curve fits equally well and gives very different levels."""
    levels = nearest.find_nearest_levels(sample.colors)
    return any(
        sample.average(np.abs(curve.find_nearest_levels(sample.colors) - levels))
        > _MAX_EQUIVALENT_LEVEL_DIFFERENCE
        for curve, distance in distances.items()
        if distance <= _AMBIGUOUS_DISTANCE_RATIO * distances[nearest]
    )


def _find_isotherm(image: np.ndarray, luma: np.ndarray) -> np.ndarray | None:
    """Return 255 on red, orange or magenta overlays, which luma would darken; None if absent."""
    excess = cv2.subtract(cv2.extractChannel(image, 0), luma)
    if excess.max() <= _ISOTHERM_MIN_RED_MINUS_LUMA:
        return None
    return cv2.threshold(excess, _ISOTHERM_MIN_RED_MINUS_LUMA, 255, cv2.THRESH_BINARY)[1]


def _is_gray_with_isotherm(pixels: np.ndarray) -> bool:
    isotherm = _find_isotherm(pixels, cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    others = pixels.reshape(-1, 3) if isotherm is None else pixels[isotherm == 0]
    return bool(others.size and np.ptp(others, axis=1).mean() <= _MAX_TINT_DISTANCE)


def _match_tint(pixels: np.ndarray) -> PaletteMatch | None:
    """Match an image whose color depends on its luma alone. It is certain if it has one hue."""
    luma = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).ravel()
    colors = pixels.reshape(-1, 3).astype(np.float32)
    sums = np.stack([np.bincount(luma, channel, 256) for channel in colors.T], axis=1)
    tint = (sums / np.bincount(luma, minlength=256).clip(1)[:, None])[luma]
    if np.linalg.norm(tint - colors, axis=1).mean() > _MAX_TINT_DISTANCE:
        return None
    chroma = tint - tint.mean(axis=1, keepdims=True)
    hue = chroma.mean(axis=0) / max(float(np.linalg.norm(chroma.mean(axis=0))), 1e-6)
    hue_error = np.linalg.norm(chroma - np.outer((chroma @ hue).clip(0), hue), axis=1)
    return PaletteMatch(is_tinted=True, is_certain=bool(hue_error.mean() <= _MAX_TINT_DISTANCE))
