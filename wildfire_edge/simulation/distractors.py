"""Distractors: objects that resemble fire in the RGB or the thermal image."""

import cv2
import numpy as np

from wildfire_edge.simulation.terrain import SIDE, TEXEL_M, Terrain

_PAINT_COLORS = ((0.80, 0.16, 0.10), (0.92, 0.42, 0.12), (0.95, 0.80, 0.15), (0.95, 0.95, 0.95))
_LAMP_COLORS = ((1.0, 0.62, 0.22), (1.0, 0.92, 0.75), (0.85, 0.92, 1.0), (1.0, 0.10, 0.08))
_SOLAR_PANEL_COLOR = (0.12, 0.17, 0.36)


def add_distractors(terrain: Terrain, rng: np.random.Generator) -> None:
    """Add rocks, roofs, vehicles, people and lamps, all cooler than the coolest fire."""
    for center in _sample_positions(40, rng):  # rock
        size_m = rng.uniform(1, 7)
        rock = _sample_polygon(center, size_m, size_m, 9, rng)
        _draw_object(terrain, rock, (0.5, 0.48, 0.46), 0, rng.uniform(20, 42), rng)
    for center in _sample_positions(12, rng):
        roof = _sample_polygon(center, rng.uniform(6, 16), rng.uniform(5, 9), 4, rng)
        _draw_object(
            terrain, roof, _PAINT_COLORS[rng.choice([0, 0, 1, 3])], 3.5, rng.uniform(15, 45), rng
        )
    for center in _sample_positions(24, rng):
        vehicle = _sample_polygon(center, 5, 2.2, 4, rng)
        _draw_object(terrain, vehicle, _PAINT_COLORS[rng.integers(4)], 1.6, rng.uniform(5, 30), rng)
        cv2.circle(terrain.internal_heating_c, center.astype(int), 1, rng.uniform(10, 50), -1)
    for center in _sample_positions(30, rng):  # people
        cv2.circle(terrain.internal_heating_c, center.astype(int), 0, rng.uniform(8, 20), -1)
    for center in _sample_positions(40, rng):
        light = np.multiply(_LAMP_COLORS[rng.integers(4)], rng.uniform(1, 4)).tolist()
        cv2.circle(terrain.lamp_emission, center.astype(int), int(rng.integers(0, 3)), light, -1)
    terrain.lamp_emission[:] += 3 * cv2.blur(cv2.blur(terrain.lamp_emission, (17, 17)), (17, 17))


def add_hot_distractors(terrain: Terrain, rng: np.random.Generator) -> None:
    """Add flues, exhausts and sun glints, which no temperature threshold separates from fire."""
    for center in _sample_positions(7, rng):  # a roof's flue, or a bulldozer's exhaust
        is_roof = rng.random() < 0.5
        length_m, width_m = (rng.uniform(10, 18), rng.uniform(7, 10)) if is_roof else (7, 3.5)
        color = _PAINT_COLORS[rng.choice([0, 3]) if is_roof else 2]
        _draw_object(terrain, _sample_polygon(center, length_m, width_m, 4, rng), color, 3, 25, rng)
        radius = int(rng.integers(1, 4 if is_roof else 3))
        cv2.circle(
            terrain.internal_heating_c, center.astype(int), radius, rng.uniform(110, 260), -1
        )
    for center in _sample_positions(5, rng):  # sun glint on a solar panel or a metal roof
        length_m, width_m = rng.uniform(7, 16), rng.uniform(4, 8)
        panel = _sample_polygon(center, length_m, width_m, 4, rng)
        _draw_object(
            terrain,
            panel,
            _SOLAR_PANEL_COLOR if rng.random() < 0.5 else _PAINT_COLORS[3],
            3,
            30,
            rng,
        )
        glint = np.zeros_like(terrain.solar_heating_c)
        cv2.circle(glint, center.astype(int), int(rng.integers(2, 8)), rng.uniform(120, 300), -1)
        panel_mask = cv2.fillPoly(np.zeros_like(glint), [panel], 1)
        terrain.solar_heating_c[:] += cv2.blur(glint, (3, 3)) * panel_mask


def _sample_positions(max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample fewer than `max_count` texel positions near the origin, where the cameras point."""
    return rng.normal(0, 85 / TEXEL_M, (rng.integers(0, max_count), 2)) % SIDE


def _sample_polygon(
    center: np.ndarray, length_m: float, width_m: float, side_count: int, rng: np.random.Generator
) -> np.ndarray:
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    radius_jitter = 1.0 if side_count == 4 else rng.uniform(0.6, 1.2, side_count)
    corners = radius_jitter * (length_m * np.cos(angles) + 1j * width_m * np.sin(angles))
    corners = corners * np.exp(1j * rng.uniform(0, np.pi)) * 0.7 / TEXEL_M
    return (center + np.stack([corners.real, corners.imag], axis=1)).astype(np.int32)


def _draw_object(
    terrain: Terrain,
    corners: np.ndarray,
    color: tuple[float, float, float],
    height_m: float,
    heating_c: float,
    rng: np.random.Generator,
) -> None:
    cv2.fillPoly(terrain.color, [corners], np.multiply(color, rng.uniform(0.7, 1.05)).tolist())
    cv2.fillPoly(terrain.height_m, [corners], height_m)
    cv2.fillPoly(terrain.solar_heating_c, [corners], heating_c)
