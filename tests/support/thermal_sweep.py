"""Convert temperatures to frames with random sensor models and a random fraction of fire."""

import cv2
import numpy as np

from wildfire_edge.imaging.palettes import get_palette_colors

PALETTES = ("white-hot", "white-hot", "black-hot", "ironbow", "inferno", "rainbow")


def spread_fire(celsius, fraction, rng):
    """Cover `fraction` of a frame, from a random edge or point, with its own fire temperatures."""
    height, width = celsius.shape
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    distance = [y, -y, x, np.hypot(x - rng.random(), y - rng.random())][rng.integers(4)]
    cell_side = int(rng.choice([1, 4, 16]))
    flames = rng.choice(celsius[celsius >= 150], (height // cell_side, width // cell_side))
    flames = cv2.resize(flames, (width, height))
    return np.where(distance < np.quantile(distance[::4, ::4], fraction), flames, celsius)


def convert_to_counts(celsius, rng):
    """Return uint16 counts with a random gain, offset, response and bit depth."""
    full_scale = 2 ** int(rng.choice([12, 14, 16])) - 1
    signal = 293 * ((celsius + 273.15) / 293) ** rng.choice([1, 2.5]) - 293
    gain = full_scale / np.exp(rng.uniform(np.log(300), np.log(3000)))
    counts = full_scale * rng.uniform(0.3, 0.8) + gain * signal
    return counts.round().clip(1, full_scale).astype(np.uint16)


def convert_to_levels(celsius, rng):
    """Return uint8 levels from a linear, percentile, plateau or equalizing AGC, and its name."""
    agc = str(rng.choice(["linear", "percentile", "plateau", "equalize"]))
    if agc in ("linear", "percentile"):
        tail = 0 if agc == "linear" else rng.uniform(0.1, 2)
        low, high = np.percentile(celsius, [tail, 100 - tail])
        return (255 * (celsius - low) / (high - low)).clip(0, 255).astype(np.uint8), agc
    bins = (25 * (celsius - celsius.min())).astype(int)
    plateau = 1 if agc == "equalize" else 10 ** rng.uniform(-4, -2)
    cumulative = np.minimum(np.bincount(bins.ravel()), plateau * bins.size).cumsum()
    return (255 * cumulative / cumulative[-1]).astype(np.uint8)[bins], agc


def sample_fire_frame(celsius, rng):
    """Return a camera's frame of a scene with fire, and a description of the camera."""
    fraction = 0 if rng.random() < 0.35 else rng.uniform(0, 0.95)
    ceiling_c = rng.choice([np.inf, rng.uniform(120, 400)])
    celsius = np.minimum(spread_fire(celsius, fraction, rng), ceiling_c).astype(np.float32)
    description = f"fire fraction {fraction:.2f}, ceiling {ceiling_c:.0f} °C"
    kind = rng.choice(["temperature", "counts", "agc"], p=[0.1, 0.35, 0.55])
    if kind == "temperature":
        return celsius, f"temperature, {description}"
    if kind == "counts":
        return convert_to_counts(celsius, rng), f"counts, {description}"
    levels, agc = convert_to_levels(celsius, rng)
    palette = str(rng.choice(PALETTES))
    return get_palette_colors(palette)[levels], f"{agc} {palette}, {description}"
