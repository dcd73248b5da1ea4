"""Photometric augmentation that simulates other cameras, lighting and video compression."""

import io
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from wildfire_edge.core.thermal_units import Palette, ThermalKind, ThermalUnits
from wildfire_edge.imaging.hot_spots import HOT_SPOT_THRESHOLD_C
from wildfire_edge.imaging.palettes import convert_to_gray, get_palette_colors
from wildfire_edge.imaging.thermal_frame import ThermalFrame
from wildfire_edge.imaging.thermal_terrain import estimate_terrain
from wildfire_edge.simulation.tir_render import (
    MIN_FIRE_C,
    ThermalConversion,
    sample_agc_conversion,
    sample_counts_conversion,
)
from wildfire_edge.train.settings import AugmentationSettings

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_LEVELS = np.linspace(0, 1, 256)
_PALETTES: tuple[Palette, ...] = ("white-hot", "ironbow", "inferno", "rainbow")
_CELSIUS, _COUNTS, _GRAY = map(ThermalUnits.parse, ("celsius", "counts", "grey"))


def augment_rgb(
    rgb: np.ndarray, augmentation: AugmentationSettings, rng: np.random.Generator
) -> np.ndarray:
    """Apply random color jitter, haze, blur and JPEG to a (height, width, 3) uint8 image."""
    brightness, contrast, saturation = rng.uniform(
        1 - augmentation.colour, 1 + augmentation.colour, 3
    )
    tint = rng.uniform(1 - augmentation.colour / 4, 1 + augmentation.colour / 4, (3, 1))
    color_matrix = brightness * tint * (saturation * np.eye(3) + (1 - saturation) * _LUMA_WEIGHTS)
    haze = rng.uniform(0, 0.4) if rng.random() < augmentation.degrade else 0.0
    tone_curve = 255 * (_LEVELS**contrast * (1 - haze) + haze * 0.7)
    return _blur_and_compress(
        cv2.transform(cv2.LUT(rgb, tone_curve.round().astype(np.uint8)), color_matrix),
        augmentation,
        rng,
    )


def augment_thermal(
    frame: ThermalFrame,
    crop: np.ndarray,
    augmentation: AugmentationSettings,
    rng: np.random.Generator,
) -> tuple[ThermalFrame, np.ndarray]:
    """Return (frame, crop) as a randomly chosen thermal camera would output them.

    The returned frame has the new units and statistics. Gain is computed from the whole frame.
    """
    if augmentation.thermal_kinds and frame.units.kind is ThermalKind.TEMPERATURE:
        frame, crop = _randomize_thermal_kind(frame, crop, rng)
    if frame.units.kind is not ThermalKind.PICTURE or not augmentation.degrade:
        return frame, crop
    if rng.random() < 2 * augmentation.degrade:
        black, white = rng.uniform(-0.08, 0.08), rng.uniform(0.85, 1.15)
        tone_curve = 255 * (black + (white - black) * _LEVELS ** rng.uniform(0.75, 1.3)).clip(0, 1)
        lookup_table = tone_curve.astype(np.uint8)
        frame, crop = _apply_conversion(
            frame, crop, lambda gray: lookup_table[gray.astype(int)], _GRAY
        )
    palette = (
        _PALETTES[rng.integers(len(_PALETTES))] if rng.random() < augmentation.degrade else None
    )
    if palette is None:
        return frame, _blur_and_compress(crop, augmentation, rng)
    return frame, convert_to_gray(_compress_jpeg(get_palette_colors(palette)[crop], rng), palette)


def _randomize_thermal_kind(
    frame: ThermalFrame, crop: np.ndarray, rng: np.random.Generator
) -> tuple[ThermalFrame, np.ndarray]:
    """Randomly clip temperatures, and convert them to raw counts or an AGC image."""
    units, ceiling_c = frame.units, rng.uniform(135, 260) if rng.random() < 0.3 else np.inf

    def clip_celsius(values: np.ndarray) -> np.ndarray:
        return np.minimum(values * np.float32(units.scale) + units.offset, ceiling_c)

    sample = clip_celsius(frame.values[::8, ::8])
    has_reading = np.ones(sample.shape, bool) if frame.missing is None else ~frame.missing[::8, ::8]
    frame, crop = _apply_conversion(frame, crop, clip_celsius, _CELSIUS)
    random_value = rng.random()
    if random_value < 0.2:
        convert = sample_counts_conversion(rng)
        frame, crop = _apply_conversion(frame, crop, convert, _COUNTS)
        counts = convert(sample)
        terrain = (
            estimate_terrain(counts, np.sort(counts[has_reading])) if has_reading.any() else None
        )
        return replace(frame, terrain=terrain), crop
    if random_value < 0.6:
        # An AGC that ignores a small fire saturates it, which makes it indistinguishable from a
        # person, so keep headroom in frames with fire.
        headroom_c = HOT_SPOT_THRESHOLD_C if frame.max_value >= MIN_FIRE_C else -np.inf
        return _apply_conversion(
            frame, crop, sample_agc_conversion(sample, frame.max_value, rng, headroom_c), _GRAY
        )
    return frame, crop


def _apply_conversion(
    frame: ThermalFrame, crop: np.ndarray, convert: ThermalConversion, units: ThermalUnits
) -> tuple[ThermalFrame, np.ndarray]:
    """Convert the crop and the frame statistics. `convert` must be monotonic."""
    min_value, max_value, background = convert(
        np.array([frame.min_value, frame.max_value, frame.background])
    )
    crop = convert(crop)
    converted = ThermalFrame(
        crop, units, float(min_value), float(max_value), float(background), None
    )
    return converted, crop


def _blur_and_compress(
    image: np.ndarray, augmentation: AugmentationSettings, rng: np.random.Generator
) -> np.ndarray:
    if rng.random() < augmentation.degrade:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.3))
    return _compress_jpeg(image, rng) if rng.random() < augmentation.degrade else image


def _compress_jpeg(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=int(rng.integers(35, 95)))
    return np.array(Image.open(encoded))
