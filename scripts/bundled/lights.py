"""Artificial lights drawn on images: the hard negatives of a town at night."""

import cv2
import numpy as np

from scripts.bundled.canvas import (
    Canvas,
    LabelledImage,
    Rng,
    choose_item,
    sample_crop,
    sample_log_uniform,
)
from scripts.bundled.distractors import sample_text
from wildfire_edge.simulation.textures import apply_ramp

_LIGHT_COLORS = np.array(
    [(1, 0.6, 0.15), (1, 0.85, 0.5), (1, 0.08, 0.05), (1, 0.3, 0.1), (0.8, 0.9, 1), (1, 0.9, 0.3)],
    np.float32,
)


def add_lamp(canvas: Canvas, rng: Rng, max_side: float = 220) -> None:
    """Draw a street lamp, a tail light or the sun: a smooth disc in a radial glow."""
    area = canvas.sample_square(sample_log_uniform(10, max_side, rng), rng)
    if area.fire.any():
        return
    radius, core = (
        area.sample_radius(rng, 1.15 if rng.random() < 0.7 else 3),
        rng.uniform(0.07, 0.25),
    )
    glow = (
        np.exp(-radius / rng.uniform(0.1, 0.35)) * rng.uniform(0.3, 2) * apply_ramp(radius, 1, 0.5)
    )
    if rng.random() < 0.3:
        for _ in range(rng.integers(1, 6)):
            glow += 0.4 * apply_ramp(area.sample_radius(rng, 60), 1, 0) ** 2
    disc = apply_ramp(radius, core * rng.uniform(1.1, 1.6), core)
    intensity = glow + disc * sample_log_uniform(0.7, 5, rng)
    # Part of the glow is reflected by the scene, and so keeps its texture.
    reflectance = 1 + area.pixels * rng.uniform(0, 5)
    light = intensity[..., None] * choose_item(_LIGHT_COLORS, rng) * reflectance
    area.pixels[:] = np.minimum(area.pixels + light, 1)
    area.excess_c += disc * rng.uniform(0, 25) * (rng.random() < 0.5)


def add_lit_structure(canvas: Canvas, rng: Rng) -> None:
    """Draw lit windows, a row of lamps, lettering, or the glowing outline of a building."""
    area = canvas.sample_square(sample_log_uniform(16, 200, rng), rng)
    side, ink = len(area.fire), np.zeros(area.fire.shape, np.uint8)
    box = (side / 2, side / 2), rng.uniform(0.05, 0.65, 2) * side, rng.uniform(0, 180)
    corners = cv2.boxPoints(box)
    if (draw := rng.random()) < 0.25:
        origin, scale = (side // 10, side * 2 // 3), side / rng.uniform(60, 250)
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(ink, sample_text(rng), origin, font, scale, 255, 1 + side // 90, cv2.LINE_AA)
        ink = cv2.warpAffine(ink, cv2.getRotationMatrix2D(box[0], box[2], 1), ink.shape)
    elif draw < 0.55:
        outline = corners[: rng.integers(2, 5)].astype(np.int32)
        cv2.polylines(ink, [outline], True, 255, int(rng.integers(1, 4)), cv2.LINE_AA)
    else:
        counts, edges = rng.integers(1, 9, 2), corners[[1, 3]] - corners[0]
        unit_square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * rng.uniform(0.2, 0.9, 2)
        for cell in np.ndindex(*counts):
            window = (corners[0] + (cell + unit_square) / counts @ edges).astype(np.int32)
            cv2.fillPoly(ink, [window], int(rng.integers(256)), cv2.LINE_AA)
    light = ink / np.float32(255) * np.exp(rng.uniform(0.1, 0.6) * area.sample_noise(side / 4, rng))
    _add_light(area, light[..., None] * choose_item(_LIGHT_COLORS, rng), rng)


def add_lit_object(canvas: Canvas, photo: LabelledImage, rng: Rng) -> None:
    """Add the highlights of part of a street photo, as a lit storefront, sign or vehicle."""
    area = canvas.sample_square(sample_log_uniform(12, 130, rng), rng)
    if area.fire.any():
        return
    side = len(area.fire)
    pixels = sample_crop(photo, side * rng.uniform(1.2, 6), rng, side).pixels
    light = (pixels / (pixels.max() + 1e-3)) ** rng.uniform(1, 4)
    light *= apply_ramp(area.sample_radius(rng, 3), 1, rng.uniform(0.5, 0.95))[..., None]
    _add_light(area, light * choose_item(_LIGHT_COLORS, rng) ** rng.random(), rng)


def _add_light(area: Canvas, light: np.ndarray, rng: Rng) -> None:
    """Add (height, width, 3) `light` through a lens, at an exposure that may clip it."""
    light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.4, 1.3))
    light += cv2.blur(light, (13, 13)) * rng.uniform(0, 1.5)
    area.pixels[:] = np.minimum(area.pixels + light * sample_log_uniform(0.6, 3, rng), 1)
