"""Fire model: spreading fronts, spot fires, embers, burn scar and smoke."""

from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.simulation.textures import apply_ramp, generate_fractal_noise

SIDE = 512
AREA_M = 150.0
SMOKE_AREA_M = 450.0
SMOKE_HEIGHTS_M = (1.5, 4.0, 8.0, 13.0, 20.0, 29.0)
_SMOKE_SIDE = 192
_SPREAD_M_PER_S = 0.25


@dataclass(frozen=True)
class FireState:
    """Textures that cover the fire area at one point in time."""

    intensity: np.ndarray
    """The flame intensity in [0, 1]. Texels above zero are burning."""
    scar: np.ndarray
    residual_heat_c: np.ndarray
    """Temperature rise of burned ground that is no longer burning."""
    smoke: tuple[np.ndarray, ...]
    """Optical depth at each of SMOKE_HEIGHTS_M, over SMOKE_AREA_M."""


class FireModel:
    """A randomly generated fire that spreads over time."""

    def __init__(self, rng: np.random.Generator, *, burning: bool) -> None:
        """Sample a fire. With `burning=False`, only the burn scar and the smoke are rendered."""
        east, north = _compute_texel_positions_m()
        self.flame_height_m = rng.uniform(0.3, 1.5) if rng.random() < 0.6 else rng.uniform(2, 6)
        self.max_temperature_c = rng.uniform(380, 800)
        self._burning = burning
        self._wind = np.exp(1j * rng.uniform(0, 2 * np.pi))
        self._smoke_density = float(np.exp(rng.uniform(np.log(0.25), np.log(9))))
        self._smoke_noise = generate_fractal_noise(rng, 256, 32, 0.7)[:_SMOKE_SIDE, :_SMOKE_SIDE]
        self._flicker = generate_fractal_noise(rng, SIDE, 128, 0.8)
        self._residual_heat_c = rng.uniform(15, 75)

        # Signed distance to the fire perimeter at time zero; positive inside.
        self._depth_m = np.full_like(east, -1e3)
        for _ in range(rng.choice([0, 1, 2, 3], p=[0.18, 0.42, 0.25, 0.15])):
            self._depth_m = np.maximum(self._depth_m, _sample_burned_area(rng, east, north))
        self._depth_m += rng.uniform(1.5, 5) * generate_fractal_noise(rng, SIDE, 8, 0.6)
        front_activity = generate_fractal_noise(rng, SIDE, 4, 0.6) + rng.uniform(-0.3, 1.2)
        self._front_width_m = (rng.uniform(0.5, 2.2) * front_activity).clip(1e-3)

        embers = generate_fractal_noise(rng, SIDE, 256, 0.5) + 0.5 * generate_fractal_noise(
            rng, SIDE, 8, 0.5
        )
        self._embers = 0.4 * apply_ramp(
            embers, (ember_threshold := rng.uniform(1.8, 3.6)), ember_threshold + 1.5
        )
        self._spots = np.zeros_like(east)
        edge_noise = np.exp(0.35 * generate_fractal_noise(rng, SIDE, 64, 0.7))
        for index in range(rng.integers(1, 9)):
            spot_east, spot_north = rng.normal(0, 22 if index else 6, 2).tolist()
            radius_m = float(np.exp(rng.uniform(np.log(0.35), np.log(3.5))))
            distance_m = np.hypot(east - spot_east, north - spot_north) * edge_noise
            spot = apply_ramp(distance_m, radius_m, 0.2 * radius_m)
            self._spots = np.maximum(self._spots, spot * rng.uniform(0.3, 1))

    def replace_with_spot_fires(self, centers_m: np.ndarray, radius_m: float) -> None:
        """Replace all fires with circular spot fires at `centers_m`, (count, 2) east and north."""
        east, north = _compute_texel_positions_m()
        distances_m = np.min([np.hypot(east - e, north - n) for e, n in centers_m.tolist()], axis=0)
        self._depth_m = np.full_like(east, -1e3)
        self._spots = apply_ramp(distances_m, radius_m, 0.7 * radius_m)

    def compute_state(self, time_s: float) -> FireState:
        """Compute the fire textures at `time_s`."""
        depth_m = self._depth_m + _SPREAD_M_PER_S * time_s
        scar = np.maximum(
            apply_ramp(depth_m, 0, 0.6), apply_ramp(cv2.blur(self._spots, (5, 5)), 0, 0.15)
        )
        behind_front_m = depth_m.clip(0)
        front_fraction = (behind_front_m / self._front_width_m).clip(0, 1)
        front = (
            4
            * front_fraction
            * (1 - front_fraction)
            * apply_ramp(self._front_width_m, 0, 2.5) ** 0.5
        )
        smolder = self._embers * apply_ramp(depth_m, 0, 1) * apply_ramp(depth_m, 40, 10)
        flicker = np.roll(self._flicker, round(time_s * 23), axis=0)
        fuel = np.maximum(np.maximum(front, smolder), self._spots)
        intensity = (fuel * (0.7 + 0.3 * flicker) - 0.02).clip(0, 1)
        smoke = self._compute_smoke(intensity, time_s)
        if not self._burning:
            return FireState(np.zeros_like(scar), scar, np.zeros_like(scar), smoke)
        return FireState(
            intensity, scar, self._residual_heat_c * scar * np.exp(-behind_front_m / 6), smoke
        )

    def _compute_smoke(self, intensity: np.ndarray, time_s: float) -> tuple[np.ndarray, ...]:
        texel_m, fire_side = SMOKE_AREA_M / _SMOKE_SIDE, round(_SMOKE_SIDE * AREA_M / SMOKE_AREA_M)
        source = cv2.resize(intensity, (fire_side, fire_side), interpolation=cv2.INTER_AREA)
        source = np.pad(np.sqrt(source), (_SMOKE_SIDE - fire_side) // 2)
        layers = []
        for level, height_m in enumerate(SMOKE_HEIGHTS_M):
            plume = np.zeros_like(source)
            for drift_ratio in np.linspace(0, 2.6, 8):
                drift = self._wind * height_m * drift_ratio / texel_m
                plume += np.roll(source, (round(drift.imag), round(drift.real)), (0, 1))
            plume = cv2.GaussianBlur(plume, (0, 0), 0.6 + height_m / 9)
            noise = np.roll(self._smoke_noise, 37 * level + round(2 * time_s), axis=0)
            layers.append(
                plume * (self._smoke_density * (0.15 + 0.1 * level)) * np.exp(0.9 * noise)
            )
        return tuple(layers)


def _compute_texel_positions_m() -> tuple[np.ndarray, ...]:
    positions_m = (np.arange(SIDE, dtype=np.float32) - SIDE / 2) * (AREA_M / SIDE)
    return tuple(np.meshgrid(positions_m, positions_m))


def _sample_burned_area(
    rng: np.random.Generator, east: np.ndarray, north: np.ndarray
) -> np.ndarray:
    center = complex(*rng.normal(0, 12, 2))
    rotation = np.complex64(np.exp(1j * rng.uniform(0, np.pi)))
    local = (east + 1j * north - center) * rotation
    return rng.uniform(5, 46) - np.hypot(local.real, local.imag * rng.uniform(1, 3))
