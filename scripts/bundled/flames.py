"""Real flames, cut out of labelled images and pasted into other scenes."""

from collections.abc import Iterator

import cv2
import numpy as np

from scripts.bundled.canvas import (
    FIRE_LABEL,
    IGNORE_LABEL,
    Canvas,
    Rng,
    dilate_mask,
    sample_log_uniform,
    warp_sprite,
)
from wildfire_edge.simulation.textures import apply_ramp

_MIN_SPRITE_PIXELS = 150
_WARMTH_WEIGHTS = np.array([1, -0.3, -0.7], np.float32)
_MAX_NIGHT_BRIGHTNESS = 0.27
_MIN_CORE_COLOR = (220, 130, 0)
_MAX_SPECK_PIXELS = 600


def extract_sprites(rgb: np.ndarray, mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each bright, textured component of `mask` as a (height, width, 4) uint8 sprite."""
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    border_distance = cv2.distanceTransform(np.pad(np.ones(mask.shape, "u1"), 1), cv2.DIST_L2, 3)
    for index in np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= _MIN_SPRITE_PIXELS) + 1:
        left, top, width, height, _ = stats[index]
        box = np.s_[max(top - 3, 0) : top + height + 3, max(left - 3, 0) : left + width + 3]
        opacity = cv2.GaussianBlur((components[box] == index).astype(np.float32), (0, 0), 1)
        # Fade out at the image border, which would otherwise leave a straight edge.
        opacity *= apply_ramp(rgb[box][..., 0], 70, 170) * apply_ramp(
            border_distance[1:-1, 1:-1][box], 0, 15
        )
        red, green, _ = rgb[box][opacity > 0.5].T
        if len(red) >= _MIN_SPRITE_PIXELS / 2 and red.max() > 225 and green.std() > 18:
            yield np.dstack([rgb[box], (255 * opacity).astype(np.uint8)])


def add_flame(canvas: Canvas, sprite: np.ndarray, width: float, rng: Rng) -> None:
    """Paste a flame about `width` pixels wide, and label it if it is visible."""
    width = min(width, 2 * max(sprite.shape))
    area = canvas.sample_square(2 * width, rng)
    background = area.pixels.copy()
    warped = warp_sprite(sprite, area, 180 if rng.random() < 0.3 else 35, rng) * np.float32(1 / 255)
    color, opacity = _jitter_flame_color(warped[..., :3], rng), warped[..., 3]
    if rng.random() < 0.25:  # Occlusion by branches.
        opacity = opacity * apply_ramp(
            area.sample_noise(width / rng.uniform(1.5, 4), rng), -0.9, -0.3
        )
    embers = np.zeros_like(area.fire)
    is_night = is_night_scene(canvas.pixels)
    if is_night:  # The exposure suits the dark scene, so flame clips.
        color = np.minimum(color * rng.uniform(1.1, 1.9), 1)
    if width < 60 and not is_night and rng.random() < 0.5:
        embers = add_wood_pile(area, rng, is_burning=True)
        opacity = np.roll(opacity, rng.integers(-1, 2, 2) * int(width / 4), (0, 1))
        opacity = opacity * (1 - embers * np.float32(rng.uniform(0.3, 0.9)))
    elif rng.random() < 0.4:  # A burn scar.
        area.pixels *= 1 - (rng.uniform(0.2, 0.8) * _sample_blob(area, rng))[..., None]
    if area.pixels.mean() < 0.25:
        glow = cv2.GaussianBlur(opacity, (0, 0), min(width / 6, 8)) * rng.uniform(0, 0.7)
        area.pixels += glow[..., None] * np.array([0.8, 0.3, 0.08], np.float32)
    # An optically thin flame emits light and absorbs little, so it is pale on bright ground.
    is_thin = width < 80 and rng.random() < area.pixels.mean()
    absorption, emission = (rng.uniform(0.3, 0.8), rng.uniform(0.7, 1)) if is_thin else (1, 1)
    emitted = color * min(emission, absorption + 0.25)
    area.pixels += opacity[..., None] * (emitted - area.pixels * absorption)
    area.pixels.clip(0, 1, out=area.pixels)

    burning = (opacity > 0.35) | embers
    if rng.random() < 0.4:
        add_smoke(area, rng, 0.45)
    has_contrast = (area.pixels @ _WARMTH_WEIGHTS > 0.14) & (area.pixels[..., 0] > 0.7)
    has_contrast &= abs(area.pixels - background) @ np.ones(3, np.float32) > 0.3
    is_visible = (has_contrast & burning).sum() >= max(3, burning.sum() / 10)
    area.fire |= dilate_mask(burning, 1) & is_visible
    area.ignore |= dilate_mask(burning, 2)


def add_night_reflector(canvas: Canvas, sprite: np.ndarray, rng: Rng) -> None:
    """Paste a small shape that is too dim or too red to be a flame at night, and label nothing.

    `sprite` may be a flame, so that only the exposure tells the two classes apart.
    """
    area = canvas.sample_square(2 * sample_log_uniform(4, 45, rng), rng)
    if area.ignore.any() or area.fire.any():
        return
    warped = warp_sprite(sprite, area, 180, rng) * np.float32(1 / 255)
    color, opacity = _jitter_flame_color(warped[..., :3], rng), warped[..., 3]
    if rng.random() < 0.35:  # A tail light or a neon sign has no yellow.
        red, green, _ = cv2.split(color)
        green *= rng.uniform(0.1, 0.5)
        color = cv2.merge([red * rng.uniform(0.7, 1.5), green, green * rng.uniform(0.8, 1.6)])
    else:
        color *= rng.uniform(0.25, 0.66)
    if rng.random() < 0.2:
        add_wood_pile(area, rng, is_burning=False)
    area.blend(color.clip(0, 1), opacity)


def ignore_dim_night_fires(rgb: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Return `label` with each small fire that has no overexposed core ignored, if `rgb` is dark.

    Such a fire looks like any red object under a street lamp.
    """
    fire = label == FIRE_LABEL
    if not fire.any() or not is_night_scene(rgb[::2, ::2] / 255):
        return label
    _, components, stats, _ = cv2.connectedComponentsWithStats(fire.view(np.uint8))
    is_dim = stats[:, cv2.CC_STAT_AREA] <= _MAX_SPECK_PIXELS
    is_dim[components[cv2.inRange(rgb, _MIN_CORE_COLOR, (255, 255, 255)) > 0]] = False
    return np.where(fire & is_dim[components], np.uint8(IGNORE_LABEL), label)


def add_wood_pile(area: Canvas, rng: Rng, *, is_burning: bool) -> np.ndarray:
    """Draw a pile of wood, with glowing embers if `is_burning`. Return the burning pixels."""
    side = len(area.fire)
    sticks, gaps = (area.sample_noise(side / rng.uniform(1.2, 2.5), rng) for _ in range(2))
    radius = rng.uniform(0.25, 0.45)
    pile = apply_ramp(
        area.sample_radius(rng, 1.7) * (1 + 0.13 * sticks), radius * 1.1, radius * 0.9
    )
    color = rng.uniform(0.12, 0.42) * (1 + rng.normal(0, 0.07, 3)) * (1 + 0.3 * sticks[..., None])
    if is_burning:
        red_glow = np.array([0.4, 0.06, 0.04]) * rng.uniform(0.3, 1)
        embers = apply_ramp(gaps, start := rng.uniform(-0.3, 0.9), start + 1.6)[..., None]
        color = color + red_glow + embers * (0.8, rng.uniform(0.25, 0.6), rng.uniform(0.05, 0.3))
    area.blend(color.clip(0, 1), pile)
    return (pile > 0.5) & is_burning


def sample_smoke_color(canvas: Canvas, rng: Rng) -> np.ndarray:
    """Draw a gray to bluish color that suits the canvas's illumination."""
    brightness, tint = (
        min(1.0, 2.2 * float(canvas.pixels[::4, ::4].mean())),
        rng.uniform(-0.05, 0.14),
    )
    return (brightness * rng.uniform(0.35, 0.95) * np.array([1 - tint, 1, 1 + tint])).clip(0, 1)


def add_smoke(area: Canvas, rng: Rng, max_opacity: float) -> None:
    """Draw one puff of smoke at the center of `area`."""
    opacity = _sample_blob(area, rng) * rng.uniform(0.3, 1) * max_opacity
    area.blend(sample_smoke_color(area, rng), opacity)


def recolor_flames(canvas: Canvas, rng: Rng) -> None:
    """Change the color of the flames that the image already has."""
    burning = cv2.blur(dilate_mask(canvas.fire | canvas.ignore, 4).astype(np.float32), (9, 9))
    warmth = apply_ramp(canvas.pixels @ _WARMTH_WEIGHTS, 0, 0.15)
    canvas.blend(_jitter_flame_color(canvas.pixels, rng), burning * warmth)


def darken_surroundings(canvas: Canvas, rng: Rng) -> None:
    """Darken all but the flames and their vicinity, as an exposure for flames at night does."""
    vicinity = dilate_mask(canvas.fire | canvas.ignore, int(rng.integers(1, 9))).astype(np.float32)
    vicinity = cv2.blur(vicinity, (int(rng.integers(1, 12)),) * 2)
    canvas.pixels *= np.maximum(vicinity, rng.uniform(-0.15, 0.15)).clip(0)[..., None]


def sample_flame_width(rng: Rng) -> float:
    """Draw a flame's width in pixels. From an aircraft, most flames are small."""
    return sample_log_uniform(8, 60 if rng.random() < 0.8 else 200, rng)


def is_night_scene(pixels: np.ndarray) -> bool:
    """Return whether most of an image from 0 to 1 is dark."""
    return bool(np.quantile(pixels[::8, ::8], 0.8) < _MAX_NIGHT_BRIGHTNESS)


def _sample_blob(area: Canvas, rng: Rng) -> np.ndarray:
    radius = area.sample_radius(rng, 1.8)
    return apply_ramp(radius * (1 + 0.25 * area.sample_noise(6, rng)), 0.9, 0.3) * apply_ramp(
        radius, 1, 0.8
    )


def _jitter_flame_color(rgb: np.ndarray, rng: Rng) -> np.ndarray:
    """Exposure shifts a flame between red and yellow, and infrared leakage makes it pink."""
    red, green, blue = cv2.split(np.ascontiguousarray(rgb))
    green = green ** rng.uniform(0.6, 1.8) * rng.uniform(0.7, 1.1) ** (rng.random() < 0.4)
    blue = np.maximum(blue, green * rng.uniform(0, 1) ** 2 * 0.95)
    return cv2.merge([red ** rng.uniform(0.5, 1), np.minimum(green, red), blue])
