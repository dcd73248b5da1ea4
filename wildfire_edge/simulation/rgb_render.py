"""Render a scene as an RGB image."""

import cv2
import numpy as np

from wildfire_edge.simulation.fire import SMOKE_AREA_M, SMOKE_HEIGHTS_M
from wildfire_edge.simulation.scene import RayHits, Scene, intersect_plane
from wildfire_edge.simulation.textures import apply_ramp, blend, sample_bounded, sample_tiled

_SUNLIGHT = {"day": (1.0, 1.0, 1.0), "sunset": (0.85, 0.55, 0.38), "night": (0.03, 0.035, 0.05)}
_HORIZON = {"day": (0.78, 0.85, 0.92), "sunset": (1.0, 0.50, 0.16), "night": (0.03, 0.03, 0.06)}
_ZENITH = {"day": (0.50, 0.68, 0.92), "sunset": (0.70, 0.30, 0.28), "night": (0.0, 0.0, 0.02)}
_FLAME_GAIN = {"day": 1.0, "sunset": 1.25, "night": 1.7}
_FLAME_COLORS = np.array(
    [[[0.78, 0.24, 0.10], [0.98, 0.42, 0.14], [1.05, 0.62, 0.22], [1.1, 0.86, 0.48]]], np.float32
)
_MIN_VISIBLE_OPACITY = 0.3


def render_rgb(
    scene: Scene, hits: RayHits, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 RGB image and the bool mask of flame that is visible through the smoke."""
    sunlight = np.array(_SUNLIGHT[scene.light], np.float32) * np.float32(scene.exposure)
    grain = sample_tiled(scene.terrain.grain, hits.texels * 4)
    color = sample_tiled(scene.terrain.color, hits.texels)
    color = blend(color, (0.15, 0.15, 0.18), hits.scar * (0.85 - 2 * grain).clip(0, 1))
    height_shading = np.where(hits.surface_m > 0, 0.7 + 0.035 * hits.surface_m, np.float32(1))
    color *= ((1 + grain) * height_shading)[..., None] * sunlight
    if scene.light != "day":
        color += sample_tiled(scene.terrain.lamp_emission, hits.texels)
    haze = 1 - np.exp(-hits.distance_m / scene.visibility_m)
    color = blend(color, np.multiply(_HORIZON[scene.light], 0.8), haze * 0.8)
    hill_color = np.multiply(_HORIZON[scene.light], (0.42, 0.5, 0.58))
    color = blend(color, hill_color, apply_ramp(hits.rays[..., 2], -0.06, -0.012))
    if hits.sky.any():
        color[hits.sky] = _render_sky(scene, hits.rays[hits.sky])

    opacity = (hits.flame * scene.flame_opacity * _FLAME_GAIN[scene.light] ** 2).clip(0, 1)
    colormap_coordinates = cv2.merge([hits.flame * 3, np.zeros_like(hits.flame)])
    flames = cv2.remap(_FLAME_COLORS, colormap_coordinates, None, cv2.INTER_LINEAR)
    color = blend(color, flames * _FLAME_GAIN[scene.light], opacity)

    transmission = _compute_smoke_transmission(hits)
    smoke = np.array((0.92, 0.95, 1.02), np.float32) * np.float32(scene.smoke_brightness) * sunlight
    color = blend(color, smoke, 1 - transmission)
    if scene.light != "day":
        glow = cv2.blur(cv2.blur(hits.flame, (31, 31)), (31, 31)) * _FLAME_GAIN[scene.light]
        color += np.sqrt(glow.clip(0))[..., None] * np.array((0.5, 0.2, 0.06), np.float32)

    noise = rng.standard_normal(opacity.shape, np.float32) * (3 if scene.light == "night" else 1.2)
    pixels = cv2.GaussianBlur(color, (3, 3), 0.5) * 255 + noise[..., None]
    return pixels.clip(0, 255).astype(np.uint8), opacity * transmission > _MIN_VISIBLE_OPACITY


def _render_sky(scene: Scene, rays: np.ndarray) -> np.ndarray:
    horizon = np.array(_HORIZON[scene.light], np.float32)
    color = blend(horizon, _ZENITH[scene.light], apply_ramp(rays[:, 2], 0, 0.3))
    if scene.light == "sunset":
        sun = np.array([np.sin(scene.sun_azimuth), np.cos(scene.sun_azimuth), 0.04])
        sun_distance = np.linalg.norm(
            rays / np.linalg.norm(rays, axis=1, keepdims=True) - sun, axis=1
        )
        color = blend(color, (1.0, 0.9, 0.45), np.exp(-sun_distance * 9) + (sun_distance < 0.018))
    return color


def _compute_smoke_transmission(hits: RayHits) -> np.ndarray:
    optical_depth = np.zeros_like(hits.flame)
    for height_m, layer in zip(SMOKE_HEIGHTS_M, hits.state.smoke, strict=True):
        if height_m < hits.pose.height_m:
            positions_m = intersect_plane(hits.pose, hits.slope, height_m)
            layer_visibility = apply_ramp(hits.surface_m, height_m + 3, height_m - 2)
            optical_depth += sample_bounded(layer, positions_m, SMOKE_AREA_M) * layer_visibility
    return np.exp(-optical_depth * ~hits.sky)
