"""Render a scene as a thermal image, and convert it to the output formats of thermal cameras."""

from collections.abc import Callable

import cv2
import numpy as np

from wildfire_edge.core.thermal_units import ABSOLUTE_ZERO_C
from wildfire_edge.simulation.fire import AREA_M
from wildfire_edge.simulation.scene import RayHits, Scene
from wildfire_edge.simulation.terrain import TEXEL_M
from wildfire_edge.simulation.textures import apply_ramp, sample_bounded, sample_tiled

ThermalConversion = Callable[[np.ndarray], np.ndarray]
"""A function from °C to a camera's output values."""
MIN_FIRE_C = 130.0
_SUN_STRENGTH = {"day": 0.9, "sunset": 0.5, "night": 0.2}


def render_celsius(scene: Scene, hits: RayHits, rng: np.random.Generator) -> np.ndarray:
    """Render (height, width) float32 °C. Smoke is transparent in long-wave infrared."""
    terrain = scene.terrain
    grain = sample_tiled(terrain.grain, hits.texels * 4)
    solar_heating = sample_tiled(terrain.solar_heating_c, hits.texels) + 8 * hits.scar
    residual_heat = sample_bounded(hits.state.residual_heat_c, hits.texels * TEXEL_M, AREA_M)
    heating = solar_heating * _SUN_STRENGTH[scene.light] + residual_heat * hits.scar
    heating = heating * (1 + grain) + sample_tiled(terrain.internal_heating_c, hits.texels)
    celsius = scene.air_c + heating * np.exp(-hits.distance_m / 2500)
    celsius = np.where(
        hits.sky, scene.air_c - 15 - 35 * apply_ramp(hits.rays[..., 2], 0, 0.1), celsius
    )

    burning_c = MIN_FIRE_C + (scene.fire.max_temperature_c - MIN_FIRE_C) * hits.flame
    return apply_thermal_optics(np.where(hits.flame > 0, burning_c, celsius), rng)


def apply_thermal_optics(celsius: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply lens blur of about 1 px, veiling glare, temporal noise and column noise."""
    halo = cv2.blur(cv2.blur(celsius, (9, 9)), (9, 9))
    celsius = 0.88 * cv2.GaussianBlur(celsius, (5, 5), 0.7) + 0.12 * halo
    column_noise = rng.standard_normal(celsius.shape[1], np.float32)
    return celsius + 0.15 * rng.standard_normal(celsius.shape, np.float32) + 0.08 * column_noise


def to_centikelvin(celsius: np.ndarray) -> np.ndarray:
    """Convert to the uint16 centikelvin of a radiometric Lepton or Boson. Saturates at 382 °C."""
    return ((celsius - ABSOLUTE_ZERO_C) * 100).round().clip(0, 65535).astype(np.uint16)


def _sample_sensor_response(rng: np.random.Generator) -> ThermalConversion:
    """Sample a response that is 1 at 20 °C, between linear in temperature and in radiance."""
    power = 1.0 if rng.random() < 0.5 else rng.uniform(1, 2.6)
    return lambda celsius: ((celsius - ABSOLUTE_ZERO_C).clip(1) / 293.15) ** power


def sample_counts_conversion(rng: np.random.Generator) -> ThermalConversion:
    """Sample a conversion to uint16 raw counts, for a 14- or 16-bit sensor with random gain."""
    full_scale = 16383 if rng.random() < 0.3 else 65535
    background, response = full_scale * rng.uniform(0.04, 0.5), _sample_sensor_response(rng)
    return lambda celsius: (background * response(celsius)).clip(0, full_scale).astype(np.uint16)


def sample_agc_conversion(
    sample_c: np.ndarray,
    max_temperature_c: float,
    rng: np.random.Generator,
    unclipped_c: float = -np.inf,
) -> ThermalConversion:
    """Sample an automatic gain control (AGC) conversion to uint8 for a scene like `sample_c`.

    Temperatures below both `unclipped_c` and `max_temperature_c` never saturate.
    """
    response = _sample_sensor_response(rng)
    sample = np.sort(response(sample_c), axis=None)
    low, high = float(sample[0]), float(response(np.array(max_temperature_c)))
    if rng.random() < 0.4:
        low, high = np.percentile(sample, [0.5, 100 - rng.uniform(0.02, 0.5)]).tolist()
        high = max(high, float(response(np.array(min(unclipped_c, max_temperature_c)))))
    equalization = rng.uniform(0.1, 0.5) if rng.random() < 0.3 else 0.0
    ranks, gamma = np.linspace(0, 1, 33), rng.uniform(0.7, 1.1)
    quantiles = sample[(ranks * (sample.size - 1)).astype(int)]

    def convert(celsius: np.ndarray) -> np.ndarray:
        signal = response(celsius)
        agc_image = apply_ramp(signal, low, max(high, low + 0.02))
        if equalization:
            agc_image = agc_image + equalization * (np.interp(signal, quantiles, ranks) - agc_image)
        return (255 * agc_image**gamma).astype(np.uint8)

    return convert


def apply_random_agc(celsius: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Convert °C to a uint8 image with randomly sampled automatic gain control."""
    return sample_agc_conversion(celsius[::4, ::4], float(celsius.max()), rng)(celsius)
