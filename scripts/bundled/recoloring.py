"""Recolor photos to the seasons and times of day that the public data sets lack."""

import cv2
import numpy as np

from scripts.bundled.canvas import Canvas, Rng, sample_log_uniform
from wildfire_edge.simulation.textures import apply_ramp


def apply_autumn(canvas: Canvas, rng: Rng) -> None:
    """Turn some green foliage yellow to red, keeping its own texture and brightness."""
    hue, saturation, value = cv2.split(cv2.cvtColor(canvas.pixels, cv2.COLOR_RGB2HSV))
    trees, start = canvas.sample_noise(rng.uniform(4, 30), rng), rng.uniform(-2, 1.3)
    opacity = apply_ramp(abs(hue - 85), 80, 60) * apply_ramp(trees, start, start + 0.5)
    hue = rng.uniform(0, 45) + 8 * canvas.sample_noise(12, rng) + rng.uniform(0, 0.5) * (hue - 85)
    hue = (hue + rng.uniform(0, 20) * (value - 0.5)).clip(0, 58)
    saturation = (saturation * rng.uniform(0.8, 1.6)).clip(0, 1)
    # A larger gain would saturate the red channel, and teach that flames are foliage.
    value = np.minimum(value * rng.uniform(1, 1.35), np.maximum(value, 0.9))
    canvas.blend(cv2.cvtColor(cv2.merge([hue, saturation, value]), cv2.COLOR_HSV2RGB), opacity)


def apply_sunset(canvas: Canvas, rng: Rng) -> None:
    """Replace the sky, or the top of the image, with clouds that glow around a low sun."""
    (height, width), (red, green, blue) = canvas.fire.shape, cv2.split(canvas.pixels)
    rows, columns = np.indices((height, width), np.float32) / height
    sky = (
        apply_ramp(blue, 0.45, 0.65) * apply_ramp(blue - red, -0.08, 0) * apply_ramp(rows, 0.8, 0.6)
    )
    if sky.mean() < 0.12:
        skyline = rng.uniform(0.3, 0.8) + 0.04 * canvas.sample_noise(5, rng)[0]
        sky = apply_ramp(rows - skyline - rng.uniform(0, 0.15) * (green - 0.4), 0.004, -0.004)
        red = np.zeros_like(red)
    sun_column = int(rng.integers(width))
    sun_row = float(sky[:, sun_column].mean()) - rng.uniform(-0.02, 0.12)
    sun_distance = np.hypot(rows - sun_row, columns - sun_column / height)
    streaks = rng.standard_normal((rng.integers(8, 50), rng.integers(2, 8)), np.float32)
    streaks = cv2.resize(streaks, (width, height), interpolation=cv2.INTER_CUBIC)
    clouds = rng.uniform(0, 0.2) * (streaks + 0.3 * canvas.sample_noise(30, rng))
    clouds += rng.uniform(-0.5, 1) * (red - np.average(red, weights=sky + 1e-3))
    glow = rng.uniform(0.15, 0.5) + rng.uniform(0.1, 0.6) * np.exp(-abs(rows - sun_row) * 4)
    halo = np.exp(-sun_distance / rng.uniform(0.04, 0.3)) * rng.uniform(0, 0.7)
    glow = glow + clouds + halo + (sun_distance < rng.uniform(-0.02, 0.07))
    shadow = rng.uniform((0.15, 0.1, 0.05), (0.5, 0.3, 0.45))
    midtone = rng.uniform((0.75, 0.2, 0.03), (1, 0.55, 0.35))
    stops = np.array([shadow, midtone, (1, rng.uniform(0.6, 0.8), midtone[2] + 0.1), (1, 1, 0.8)])
    levels = np.linspace(0, 1.4, 256)
    colormap = np.stack([np.interp(levels, (0, 0.5, 0.95, 1.4), stop) for stop in stops.T], 1)
    canvas.pixels *= rng.uniform(0.08, 0.6) * np.array([1.1, 0.8, 0.7], np.float32)
    canvas.pixels += (halo**2 * rng.uniform(0, 2.5))[..., None] * midtone.astype(np.float32)
    canvas.blend(colormap.astype("f4").take((apply_ramp(glow, 0, 1.4) * 255).astype("u1"), 0), sky)
    canvas.pixels.clip(0, 1, out=canvas.pixels)


def apply_hue_shift(canvas: Canvas, rng: Rng) -> None:
    """Rotate all hues and raise the saturation, which turns other objects flame-colored."""
    hue, saturation, value = cv2.split(cv2.cvtColor(canvas.pixels, cv2.COLOR_RGB2HSV))
    hue += rng.uniform(-30, 40) % 360 if rng.random() < 0.6 else rng.uniform(0, 360)
    hue -= 360 * (hue >= 360).astype(np.float32)
    saturation = np.minimum(saturation * rng.uniform(1, 1.5), 1)
    value = np.minimum(value * rng.uniform(1, 1.3), 1)
    canvas.pixels[:] = cv2.cvtColor(cv2.merge([hue, saturation, value]), cv2.COLOR_HSV2RGB)


def apply_random_colors(canvas: Canvas, rng: Rng) -> None:
    """Turn a gray canvas into RGB, with hues that follow its gray levels and so its outlines."""
    gray = canvas.image
    levels = np.linspace(0, 1, 256, dtype=np.float32)
    tones = (levels if rng.random() < 0.7 else levels[::-1]) ** rng.uniform(0.7, 2.5)
    stops = rng.normal(0, rng.uniform(0, 0.4), (rng.integers(2, 7), 3)).astype(np.float32)
    colormap = (tones[:, None] * np.exp(cv2.resize(stops, (3, 256)))).clip(0, 1)
    canvas.pixels = colormap.take(gray, 0)


def apply_snow(canvas: Canvas, rng: Rng) -> None:
    """Desaturate the image, and cover its brighter ground with snow and bare soil."""
    luma = cv2.cvtColor(canvas.pixels, cv2.COLOR_RGB2GRAY)
    canvas.blend(luma[..., None], np.full_like(luma, rng.uniform(0.3, 0.8)))
    canvas.pixels *= rng.uniform(1, 1.3)
    openness = (luma - luma.mean()) / (luma.std() + 0.01) + 0.5 * canvas.sample_noise(70, rng)
    openness += canvas.sample_noise(rng.uniform(3, 12), rng)
    threshold = rng.uniform(-0.8, 0.8)
    soil = rng.uniform(0.8, 1.3) * np.array([rng.uniform(0.36, 0.5), 0.33, 0.32], np.float32)
    is_bare = apply_ramp(openness, threshold - 0.9, threshold - 0.4)
    is_bare *= apply_ramp(canvas.sample_noise(10, rng), 0.3, 0.8)
    canvas.blend(soil * (0.7 + luma[..., None]), is_bare)
    snow = rng.uniform(0.85, 1.05) + 0.025 * canvas.sample_noise(8, rng)[..., None]
    canvas.blend(snow, apply_ramp(openness, threshold, threshold + 0.3))
    canvas.pixels.clip(0, 1, out=canvas.pixels)


def apply_night(canvas: Canvas, rng: Rng) -> None:
    """Darken the image, and light parts of it with street lamps of one color."""
    lamp = np.array([1, (green := rng.uniform(0.45, 1)), green * rng.uniform(0.2, 1)], np.float32)
    illumination = apply_ramp(canvas.sample_noise(rng.uniform(3, 9), rng), 0, 2.5) * rng.uniform(
        0, 2
    )
    if rng.random() < 0.4:  # Only the highlights remain, as lit windows and signs.
        canvas.pixels[:] = (canvas.pixels.clip(0, 1) * np.sqrt(np.sqrt(lamp))) ** rng.uniform(2, 5)
        canvas.pixels *= rng.uniform(0.1, 0.7) + illumination[..., None]
    else:
        canvas.pixels *= rng.uniform(0.05, 0.35) + illumination[..., None] * lamp
    canvas.pixels.clip(0, 1, out=canvas.pixels)


def apply_street_lighting(canvas: Canvas, rng: Rng) -> None:
    """Darken the image, except for pools of lamp light that are bright enough to clip."""
    lamp = np.array([1, (green := rng.uniform(0.35, 0.8)), green * rng.uniform(0, 0.6)], "f4")
    if rng.random() < 0.4:  # LED lighting is white, or any color.
        lamp = 1 - rng.permutation([0, *rng.random(2)]).astype("f4") * np.float32(rng.random())
    start, cell_count = rng.uniform(-1.7, 0.5), sample_log_uniform(2, 9, rng)
    pools = apply_ramp(canvas.sample_noise(cell_count, rng), start, start + 2.5) ** 2
    reflectance = canvas.pixels.clip(0, 1) ** rng.uniform(1, 3)
    light = pools[..., None] * lamp * rng.uniform(0.3, 1.3) / (float(reflectance.mean()) + 0.05)
    canvas.pixels[:] = (reflectance * (rng.uniform(0.03, 0.3) + light)).clip(0, 1)
