"""Procedural terrain: ground textures, roads and trees."""

from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.simulation.textures import apply_ramp, blend, generate_fractal_noise

SIDE = 1024
TEXEL_M = 0.4

_GROUND_PALETTES = (
    ((0.80, 0.70, 0.52), (0.62, 0.50, 0.38), (0.45, 0.46, 0.30)),  # dry grass
    ((0.90, 0.82, 0.70), (0.66, 0.52, 0.46), (0.72, 0.68, 0.50)),  # stubble
    ((0.64, 0.54, 0.48), (0.48, 0.42, 0.34), (0.40, 0.38, 0.18)),  # sagebrush
    ((0.38, 0.50, 0.24), (0.52, 0.55, 0.30), (0.25, 0.36, 0.18)),  # meadow
    ((0.70, 0.42, 0.26), (0.55, 0.36, 0.26), (0.62, 0.54, 0.36)),  # red earth
    ((0.93, 0.93, 0.97), (0.85, 0.86, 0.92), (0.50, 0.44, 0.42)),  # snow
)
_GROUND_PROBABILITIES = (0.3, 0.17, 0.2, 0.15, 0.1, 0.08)
_LEAF_COLORS = ((0.24, 0.31, 0.16), (0.30, 0.35, 0.17), (0.20, 0.28, 0.21), (0.36, 0.44, 0.30))
_AUTUMN_LEAF_COLORS = ((0.85, 0.45, 0.12), (0.75, 0.25, 0.12), (0.85, 0.70, 0.20))


@dataclass(frozen=True)
class Terrain:
    """Tileable (SIDE, SIDE) float32 textures with the world origin at texel (0, 0)."""

    color: np.ndarray
    height_m: np.ndarray
    solar_heating_c: np.ndarray
    """Temperature above ambient in full sunlight."""
    internal_heating_c: np.ndarray
    """Temperature above ambient that does not depend on sunlight: engines, people, chimneys."""
    lamp_emission: np.ndarray
    grain: np.ndarray
    """High-frequency detail texture, sampled at a finer scale than the others."""


def generate_terrain(rng: np.random.Generator, photo: np.ndarray | None = None) -> Terrain:
    """Generate terrain. A (height, width, 3) uint8 `photo` replaces the ground, roads and trees."""
    color = _generate_ground_texture(rng) if photo is None else _make_texture_from_photo(photo)
    brightness = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
    greenness = color[..., 1] - (color[..., 0] + color[..., 2]) / 2
    heating_c = 10 + 2 * generate_fractal_noise(rng, SIDE) - 40 * greenness
    heating_c += rng.uniform(-8, 20) * (brightness - brightness.mean())
    terrain = Terrain(
        color=color,
        height_m=np.zeros_like(heating_c),
        solar_heating_c=heating_c,
        internal_heating_c=np.zeros_like(heating_c),
        lamp_emission=np.zeros_like(color),
        grain=generate_fractal_noise(rng, 256, 32, 0.85) * (0.06 if photo is None else 0.02),
    )
    if photo is None:
        _add_roads(terrain, rng)
        _add_trees(terrain, rng)
    return terrain


def _generate_ground_texture(rng: np.random.Generator) -> np.ndarray:
    palette = np.array(
        _GROUND_PALETTES[rng.choice(len(_GROUND_PALETTES), p=_GROUND_PROBABILITIES)], np.float32
    )
    palette += rng.normal(0, 0.015, (3, 3)).astype(np.float32)
    color = np.broadcast_to(palette[0], (SIDE, SIDE, 3))
    for layer_color, start in zip(palette[1:], (-0.5, 0.4), strict=True):
        color = blend(
            color,
            layer_color,
            apply_ramp(generate_fractal_noise(rng, SIDE, 4, 0.68), start, start + 1.5),
        )
    scrub = apply_ramp(
        generate_fractal_noise(rng, SIDE, 256, 0.9) + generate_fractal_noise(rng, SIDE, 4, 0.4),
        1.2,
        2.2,
    )
    return blend(color, (0.26, 0.27, 0.19), scrub * rng.uniform(0.1, 0.9))


def _make_texture_from_photo(photo: np.ndarray) -> np.ndarray:
    resized = cv2.resize(photo, (SIDE * 3 // 4,) * 2, interpolation=cv2.INTER_AREA)
    mirrored = np.pad(resized, ((SIDE // 8,) * 2, (SIDE // 8,) * 2, (0, 0)), "reflect")
    return np.roll(mirrored, SIDE // 2, axis=(0, 1)).astype(np.float32) / 255


def _add_roads(terrain: Terrain, rng: np.random.Generator) -> None:
    x = np.linspace(0, SIDE, 64)
    for _ in range(rng.integers(0, 4)):
        lateral_offsets = rng.uniform(10, 70) * np.sin(x / SIDE * 2 * np.pi + rng.uniform(0, 6))
        points = np.stack([x, rng.uniform(0, SIDE) + lateral_offsets], axis=1)[
            :, :: rng.choice([1, -1])
        ]
        line, width = [points.astype(np.int32)], int(rng.integers(4, 14))
        color = (0.78, 0.70, 0.60) if rng.random() < 0.7 else (0.38, 0.38, 0.40)
        cv2.polylines(terrain.color, line, False, color, width)
        cv2.polylines(terrain.solar_heating_c, line, False, rng.uniform(12, 28), width)


def _add_trees(terrain: Terrain, rng: np.random.Generator) -> None:
    tree_density = apply_ramp(
        generate_fractal_noise(rng, SIDE, 4, 0.45),
        (threshold := rng.uniform(-0.6, 1.6)),
        threshold + 0.4,
    )
    if rng.random() < 0.7:  # most fires are in or beside a clearing
        from_origin_m = np.abs(np.fft.fftfreq(SIDE)) * SIDE * TEXEL_M
        tree_density *= apply_ramp(np.hypot.outer(from_origin_m, from_origin_m), 25, 60)
    autumn_fraction = 0.5 if rng.random() < 0.15 else 0.01
    max_height_m, leaf_color = rng.uniform(7, 18), _LEAF_COLORS[rng.integers(len(_LEAF_COLORS))]
    radius = 10
    offsets = np.arange(-radius, radius + 1)
    dx, dy = np.meshgrid(offsets, offsets)
    distance = np.hypot(dx, dy)
    positions = rng.integers(0, SIDE, (9000, 2))
    has_tree = rng.random(len(positions)) < tree_density[tuple(positions.T)] + 0.015
    for row, column in positions[has_tree].tolist():
        size = rng.uniform(0.45, 1)
        crown = 1 - distance / (radius * size) + rng.normal(0, 0.09, distance.shape)
        texels: tuple = np.s_[
            row - radius : row + radius + 1, column - radius : column + radius + 1
        ]
        if not radius <= min(row, column) <= max(row, column) < SIDE - radius:  # It wraps around.
            texels = np.ix_((row + offsets) % SIDE, (column + offsets) % SIDE)
        height = max_height_m * size * crown.clip(0, 1) ** 0.8
        is_highest = height > terrain.height_m[texels]
        color = (
            _AUTUMN_LEAF_COLORS[rng.integers(3)] if rng.random() < autumn_fraction else leaf_color
        )
        shading = rng.uniform(0.85, 1.35) + 0.5 * dx / radius / size
        shading = shading + rng.normal(0, 0.15, distance.shape)
        patch = terrain.color[texels]
        patch[is_highest] = np.multiply.outer(shading[is_highest], color)
        terrain.color[texels] = patch
        terrain.solar_heating_c[texels] = np.where(
            is_highest, 3 * shading, terrain.solar_heating_c[texels]
        )
        terrain.height_m[texels] = np.maximum(height, terrain.height_m[texels])

    shadow = np.zeros_like(tree_density)
    for step in range(1, 16, 2):
        shadow += np.roll(terrain.height_m, -step, axis=1) > terrain.height_m + 0.5 * step
    shadow = cv2.blur(shadow.clip(0, 1), (2, 2))
    terrain.color[:] *= 1 - 0.5 * shadow[..., None]
    terrain.solar_heating_c[:] *= 1 - 0.7 * shadow
