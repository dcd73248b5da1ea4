"""A simulated scene (terrain, fire and lighting) and ray casting into it."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from wildfire_edge.simulation.camera import SimulatedCamera, SimulatedPose
from wildfire_edge.simulation.distractors import add_distractors, add_hot_distractors
from wildfire_edge.simulation.fire import AREA_M, FireModel, FireState
from wildfire_edge.simulation.terrain import TEXEL_M, generate_terrain
from wildfire_edge.simulation.textures import generate_fractal_noise, sample_bounded, sample_tiled

Light = Literal["day", "sunset", "night"]
_LIGHTS: tuple[Light, ...] = ("day", "sunset", "night")
_CANOPY_STEP_M = 1.1
_FLAME_LAYER_COUNT = 5
_MIN_FLAME_INTENSITY = 0.04


@dataclass(frozen=True)
class RayHits:
    """Per-pixel results of ray casting. Each array has the leading shape (height, width)."""

    pose: SimulatedPose
    rays: np.ndarray
    slope: np.ndarray
    """East and north displacement of the ray per meter of descent."""
    sky: np.ndarray
    distance_m: np.ndarray
    surface_m: np.ndarray
    """Height of the surface that the ray hits: a tree, a roof or the ground."""
    texels: np.ndarray
    state: FireState
    scar: np.ndarray
    flame: np.ndarray
    """Intensity of unoccluded fire, ignoring smoke. `flame > 0` is the ground-truth mask."""


def intersect_plane(
    pose: SimulatedPose, slope: np.ndarray, height_m: float | np.ndarray
) -> np.ndarray:
    """Return the east and north coordinates at which the rays cross the plane at `height_m`."""
    descent = np.asarray(pose.height_m - height_m, np.float32)
    east, north = cv2.split(slope)
    return cv2.merge([east * descent + float(pose.east_m), north * descent + float(pose.north_m)])


class Scene:
    """Randomly generated terrain, fire, weather and lighting."""

    def __init__(
        self,
        rng: np.random.Generator,
        light: Light | None,
        photo: np.ndarray | None,
        *,
        burning: bool,
        hot_decoys: bool,
    ) -> None:
        sampled_light = _LIGHTS[rng.choice(3, p=[0.7, 0.12, 0.18])]
        self.light = light or sampled_light
        self.air_c = rng.uniform(-8, 34)
        self.exposure = rng.uniform(0.85, 1.15)
        self.visibility_m = rng.uniform(1500, 6000)
        self.smoke_brightness = rng.uniform(0.55, 1.0)
        self.flame_opacity = rng.uniform(2, 7)
        self.sun_azimuth = rng.uniform(-np.pi, np.pi)
        self.terrain = generate_terrain(rng, photo)
        add_distractors(self.terrain, rng)
        self.fire = FireModel(rng, burning=burning)
        self._skyline = 0.012 * generate_fractal_noise(rng, 512, 16, 0.5)[0].clip(-1)
        self._detail_noise = generate_fractal_noise(rng, 256, 64, 0.7)
        if hot_decoys:
            add_hot_distractors(self.terrain, rng)

    def cast_rays(self, camera: SimulatedCamera, pose: SimulatedPose, time_s: float) -> RayHits:
        """Intersect the ray of each pixel of `camera` with the scene at `time_s`."""
        time_s = float(time_s)  # np.float64 would promote the float32 maps that OpenCV requires.
        rays = camera.compute_rays(pose)
        east, north, up = cv2.split(rays)
        descent = np.maximum(-up, 0.012)
        slope = cv2.merge([east / descent, north / descent])
        sky = up > -0.012
        if sky.any():
            bearing = (np.arctan2(east, north) / (2 * np.pi) + 0.5) * (len(self._skyline) - 1)
            sky = up > np.interp(bearing, np.arange(len(self._skyline)), self._skyline)

        # Test horizontal slices bottom-up: the last hit is the nearest to the camera.
        ground_positions_m = intersect_plane(pose, slope, 0.0)
        surface_m = np.zeros_like(up)
        # Jitter the slice heights by up to half a step to hide banding in the canopy.
        jitter_m = sample_tiled(self._detail_noise, ground_positions_m * 9).clip(-1, 1) * (
            _CANOPY_STEP_M / 2
        )
        jitter_texels = slope * (-jitter_m / TEXEL_M)[..., None]
        max_height_m = min(float(self.terrain.height_m.max()), pose.height_m)
        for height_m in np.arange(_CANOPY_STEP_M, max_height_m, _CANOPY_STEP_M).tolist():
            texels = cv2.addWeighted(ground_positions_m, 1 / TEXEL_M, slope, -height_m / TEXEL_M, 0)
            texels += jitter_texels
            surface_m[sample_tiled(self.terrain.height_m, texels) >= height_m] = height_m

        surface_m += jitter_m * (surface_m > 0)

        state = self.fire.compute_state(time_s)
        hit_positions_m = intersect_plane(pose, slope, surface_m)
        return RayHits(
            pose=pose,
            rays=rays,
            slope=slope,
            sky=sky,
            distance_m=pose.height_m / descent,
            surface_m=surface_m,
            texels=hit_positions_m / TEXEL_M,
            state=state,
            scar=sample_bounded(state.scar, hit_positions_m, AREA_M) * (surface_m == 0),
            flame=self._compute_flame_intensity(state, ground_positions_m, slope, surface_m, time_s)
            * ~sky,
        )

    def _compute_flame_intensity(
        self,
        state: FireState,
        ground_positions_m: np.ndarray,
        slope: np.ndarray,
        surface_m: np.ndarray,
        time_s: float,
    ) -> np.ndarray:
        flame = np.zeros_like(surface_m)
        for layer in range(_FLAME_LAYER_COUNT):
            height_fraction = layer / _FLAME_LAYER_COUNT
            height_m = height_fraction * self.fire.flame_height_m
            positions_m = cv2.scaleAdd(slope, -height_m, ground_positions_m)
            intensity = sample_bounded(state.intensity, positions_m, AREA_M)
            # Most of a frame does not burn, and needs no noise.
            left, top, width, height = cv2.boundingRect((intensity > 0).view(np.uint8))
            if not width:
                continue
            box = np.s_[top : top + height, left : left + width]
            texels = positions_m[box] * 7 + (11 * layer + 40 * time_s)
            noise = sample_tiled(self._detail_noise, texels)
            layer_intensity = intensity[box] * (1 + 0.28 * noise) - height_fraction
            np.maximum(flame[box], layer_intensity * (surface_m[box] <= height_m), out=flame[box])
        return np.where(flame > _MIN_FLAME_INTENSITY, flame.clip(0, 1), np.float32(0))
