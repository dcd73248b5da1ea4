"""Seeded thermal scenes in °C, and their conversion to counts."""

import cv2
import numpy as np

HEIGHT, WIDTH = 512, 640


def make_terrain(level_c=20.0, spread_c=2.0, seed=0):
    """Return float32 terrain with structure at several scales, and sensor noise."""
    rng = np.random.default_rng(seed)
    texture = sum(
        cv2.resize(rng.standard_normal((HEIGHT // side, WIDTH // side)), (WIDTH, HEIGHT))
        for side in (4, 16, 64)
    )
    noise = rng.normal(0, 0.05, texture.shape)
    return (level_c + spread_c * texture / texture.std() + noise).astype(np.float32)


def make_fire_scene(seed):
    """Return terrain with a fire of about 1% of the frame, inside a warm burn scar."""
    rng = np.random.default_rng(seed)
    celsius = make_terrain(rng.uniform(5, 35), rng.uniform(1, 3), seed)
    front = np.zeros_like(celsius)
    center = rng.integers(150, 350, 2).tolist()
    cv2.ellipse(front, center, (110, 50), rng.uniform(0, 180), 0, 200, 1, 10)
    flames = cv2.GaussianBlur(front, (0, 0), 2) * make_terrain(380, 90, seed + 1).clip(150)
    return celsius + flames + 80 * cv2.GaussianBlur(front, (0, 0), 12)


def add_clear_sky(celsius, fraction):
    """Replace the top rows with a sky that warms from -40 °C to 0 °C at the horizon."""
    row_count = int(fraction * HEIGHT)
    noise = np.random.default_rng(0).normal(0, 0.05, (row_count, WIDTH))
    celsius[:row_count] = -40 + 40 * np.linspace(0, 1, row_count)[:, None] ** 2 + noise
    return celsius


def to_counts(celsius, gain=25, offset=8000, full_scale=65535):
    """Return uint16 counts that are linear in temperature."""
    return (offset + gain * celsius).round().clip(0, full_scale).astype(np.uint16)
