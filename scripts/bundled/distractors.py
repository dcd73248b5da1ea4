"""Hard negatives drawn on images, so that being drawn is no evidence of fire."""

import string

import cv2
import numpy as np

from scripts.bundled.canvas import (
    Canvas,
    LabelledImage,
    Rng,
    choose_item,
    sample_crop,
    sample_log_uniform,
    warp_sprite,
)
from wildfire_edge.simulation.textures import apply_ramp

_PAINT_COLORS = np.array(
    [(0.8, 0.1, 0.1), (0.95, 0.42, 0.1), (0.95, 0.8, 0.15), (0.7, 0.33, 0.2), (0.9, 0.55, 0.45)],
    np.float32,
)
# A pedestrian in a unit square: each limb's two joints (x, y), and its thickness.
_LIMBS = np.array(
    [
        (0.5, 0.30, 0.5, 0.50, 0.17),
        (0.47, 0.52, 0.44, 0.90, 0.075),
        (0.53, 0.52, 0.56, 0.90, 0.075),
        (0.42, 0.27, 0.38, 0.54, 0.05),
        (0.58, 0.27, 0.62, 0.54, 0.05),
        (0.5, 0.12, 0.5, 0.15, 0.095),
    ]
)


def add_painted_object(canvas: Canvas, rng: Rng) -> None:
    """Draw a roof, car, tent or sign: straight edges and a uniform warm color."""
    area = canvas.sample_square(sample_log_uniform(14, 130, rng), rng)
    if area.fire.any():
        return
    side, brightness = len(area.fire), min(1.0, 0.25 + 2 * float(area.pixels.mean()))
    color = (choose_item(_PAINT_COLORS, rng) + rng.normal(0, 0.04, 3)) * brightness
    extent, angle_deg = rng.uniform(0.2, 0.65, 2) * side, rng.uniform(0, 180)
    for index in range(rng.integers(1, 4)):  # Later polygons are shaded faces and windows.
        center = side / 2 + rng.uniform(-0.2, 0.2, 2) * extent * index
        corners = cv2.boxPoints((center, extent * rng.uniform(0.3, 0.8, 2) ** index, angle_deg))
        corners = (corners + rng.normal(0, side / 60, (4, 2))).astype(np.int32)
        shape = cv2.fillPoly(np.zeros((side, side), np.uint8), [corners], 255, cv2.LINE_AA) / 255
        shade = rng.uniform(0.15 if index else 0.75, 1.1) + 0.05 * area.sample_noise(4, rng)
        area.blend((color * shade[..., None]).clip(0, 1), shape)
        area.excess_c += shape * rng.uniform(-3, 8)


def add_sprite(canvas: Canvas, sprite: np.ndarray, side: float, rng: Rng) -> None:
    """Paste a (height, width, 4) uint8 cutout of something that is not fire."""
    area = canvas.sample_square(side, rng)
    if not area.fire.any():
        warped = warp_sprite(sprite, area, 60, rng) * np.float32(1 / 255)
        area.blend(warped[..., :3], warped[..., 3])


def add_distant_object(canvas: Canvas, photo: LabelledImage, rng: Rng) -> None:
    """Paste part of a street photo, as small as a person or a vehicle seen from the air."""
    area = canvas.sample_square(sample_log_uniform(8, 44, rng), rng)
    side = len(area.fire)
    pixels = sample_crop(photo, side * rng.uniform(1.2, 4), rng, side).pixels
    exposure = min(1.0, rng.uniform(0.3, 0.8) + 2 * float(area.pixels.mean()))
    radius = area.sample_radius(rng, 2.5) * (1 + 0.2 * area.sample_noise(4, rng))
    area.blend(pixels * exposure, apply_ramp(radius, 0.85, 0.65))


def sample_text(rng: Rng) -> str:
    """Draw a random string of up to 11 characters."""
    alphabet = list(string.ascii_letters + 2 * string.digits + ":.+ ")
    return "".join(rng.choice(alphabet, rng.integers(1, 12)))


def add_caption(canvas: Canvas, rng: Rng) -> None:
    """Draw on-screen text, and sometimes a crosshair or a scale bar."""
    height, width = canvas.fire.shape
    ink, origin = np.zeros((height, width), np.uint8), rng.integers(0, (width, height)).tolist()
    text = sample_text(rng)
    scale, thickness = sample_log_uniform(0.4, 1.8, rng), int(rng.integers(1, 5))
    cv2.putText(ink, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, 255, thickness, cv2.LINE_AA)
    x, y = rng.integers(0, (width, height)).tolist()
    if rng.random() < 0.3:
        cv2.drawMarker(ink, (x, y), 255, int(rng.integers(0, 5)), int(30 * scale), 2)
    elif rng.random() < 0.3:
        bar = ink[y // 4 : height - y // 4, x : x + int(14 * scale)]
        bar[:] = np.linspace(255, 0, len(bar))[:, None]
    elif rng.random() < 0.3:
        cv2.rectangle(ink, (x, y, *rng.integers(6, 44, 2).tolist()), 255, 2)
    is_rgb = canvas.pixels.shape[2] == 3
    color = choose_item(_PAINT_COLORS, rng) if is_rgb else min(1, rng.uniform(0.5, 1.4))
    canvas.blend(color, ink / np.float32(255) * ~canvas.fire)


def add_pedestrian(canvas: Canvas, rng: Rng, *, is_aerial: bool) -> None:
    """Draw a person in both cameras: clothing in RGB, and body heat with a warmer head."""
    area = canvas.sample_square(sample_log_uniform(9, 45 if is_aerial else 260, rng), rng)
    if area.fire.any():
        return
    side, excess_c = len(area.fire), rng.uniform(8, 30)
    limbs = _LIMBS * (1, 1, 1, 1, rng.uniform(0.8, 1.4))
    limbs[1:5, 2] += rng.normal(0, 0.06, 4)
    angle_deg = rng.uniform(-180, 180) if is_aerial and rng.random() < 0.5 else rng.normal(0, 4)
    matrix = cv2.getRotationMatrix2D((0.5, 0.5), angle_deg, 1) * side
    heat = np.zeros((side, side), np.uint8)
    for index, (*joints, thickness) in enumerate(limbs):
        start, end = (np.c_[np.reshape(joints, (2, 2)), (1, 1)] @ matrix.T).round().astype(int)
        level = 255 if index == len(limbs) - 1 else int(rng.integers(120, 256))
        cv2.line(heat, start, end, level, max(1, round(thickness * side)), cv2.LINE_AA)
    heat = cv2.GaussianBlur(heat / np.float32(255), (0, 0), 0.4 + side / 150)
    clothing = 1 + rng.uniform(0, 0.3) * area.sample_fractal_noise(8, 0.6, rng).clip(-2.5, 1)
    area.excess_c += heat * excess_c * clothing
    if area.pixels.shape[2] == 3:
        brightness = min(1.0, 2.5 * float(area.pixels.mean()))
        color = brightness * (rng.uniform(0, 1) ** 2 + rng.normal(0, 0.12, 3)).clip(0, 1)
        area.blend(color * (0.4 + 0.6 * heat[..., None]), apply_ramp(heat, 0.1, 0.4))


def add_distant_crowd(canvas: Canvas, rng: Rng) -> None:
    """Draw a group of people who are too small and close together to show their outlines."""
    area = canvas.sample_square(rng.uniform(40, 160), rng)
    for _ in range(rng.integers(2, 10)):
        add_pedestrian(area, rng, is_aerial=True)


def add_warm_object(canvas: Canvas, rng: Rng) -> None:
    """Add the heat of an animal, engine, tire, window or pole. RGB is unchanged."""
    area = canvas.sample_square(sample_log_uniform(10, 130, rng), rng)
    side = len(area.fire)
    shape = np.zeros((side, side), np.uint8)
    start = np.array([0.5, 0.2]) * side
    thickness = max(1, int(side * sample_log_uniform(0.04, 0.25, rng)))
    if rng.random() < 0.4:
        angle_deg = 0.0 if rng.random() < 0.5 else rng.uniform(0, 180)
        box = (side / 2, side / 2), rng.uniform(0.1, 0.6, 2) * side, angle_deg
        cv2.fillPoly(shape, [cv2.boxPoints(box).astype(np.int32)], 255, cv2.LINE_AA)
    else:
        for _ in range(rng.integers(1, 5)):
            end = (start + rng.normal((0, 0.2), (0.13, 0.15)) * side).clip(0.15 * side, 0.85 * side)
            cv2.line(shape, start.astype(int), end.astype(int), 255, thickness, cv2.LINE_AA)
            start = end if rng.random() < 0.6 else start
    body = cv2.GaussianBlur(shape / np.float32(255), (0, 0), rng.uniform(0.5, 2))
    texture = 1 + 0.15 * area.sample_noise(8, rng)
    area.excess_c += body * rng.uniform(6, 35) * texture * ~area.fire


def add_warm_edge(canvas: Canvas, rng: Rng) -> None:
    """Add the heat of a curb or a sunlit ridge, which resembles a distant fire front."""
    area = canvas.sample_square(sample_log_uniform(20, 260, rng), rng)
    side = len(area.fire)
    ends = (np.c_[(0.05, 0.95), 0.5 + rng.normal(0, 0.05, 2)] * side).astype(int)
    line = cv2.line(np.zeros((side, side), np.uint8), *ends, 255, int(rng.integers(1, 4)))
    excess_c = rng.uniform(5, 25) * (1 + 0.4 * area.sample_noise(10, rng)).clip(0)
    area.excess_c += line / np.float32(255) * excess_c * ~area.fire


def add_warm_surfaces(canvas: Canvas, rng: Rng) -> None:
    """Add heat to the surfaces of one color, so that the warm shapes are real objects' own."""
    area = canvas.sample_square(rng.uniform(60, 320), rng)
    smooth = cv2.blur(area.pixels, (5, 5))
    seed_color = smooth[len(smooth) // 2, len(smooth) // 2]
    difference = abs(smooth - seed_color).reshape(*area.fire.shape, -1)
    distance = difference @ np.ones(difference.shape[2], np.float32)
    tolerance = float(np.quantile(distance[::4, ::4], rng.uniform(0.03, 0.2))) + 0.02
    surface = apply_ramp(distance, tolerance, 0.6 * tolerance) * apply_ramp(
        area.sample_radius(rng, 2), 1, 0.7
    )
    area.excess_c += surface * rng.uniform(6, 28) * ~area.fire
