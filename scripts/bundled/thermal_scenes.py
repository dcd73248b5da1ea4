"""Synthetic temperature maps for RGB photos, and labels and sprites from real thermal images."""

from collections.abc import Iterator

import cv2
import numpy as np

from scripts.bundled import flames
from scripts.bundled.canvas import (
    Canvas,
    Rng,
    dilate_mask,
    encode_label,
    sample_log_uniform,
    warp_sprite,
)
from wildfire_edge.data.example import Box
from wildfire_edge.evaluation.metrics import convert_boxes_to_slices
from wildfire_edge.simulation.textures import apply_ramp
from wildfire_edge.simulation.tir_render import MIN_FIRE_C

_CORE_FRACTION = 0.6  # Of the range from the image's background to a fire's peak.
_MIN_AMBIGUOUS_C = 95.0


def label_boxes(gray: np.ndarray, boxes: list[Box]) -> np.ndarray:
    """Label each box's bright core as fire. Ignore its halo, and bright pixels with no box."""
    background = min(float(np.median(gray)), 120)  # Fire may fill most of the image.
    fire, ignore = np.zeros(gray.shape, bool), (gray > 180) & (background < 90)
    for box in convert_boxes_to_slices(boxes, gray.shape):
        fire[box] |= gray[box] >= background + _CORE_FRACTION * (int(gray[box].max()) - background)
        ignore[box] |= gray[box] >= background + 0.25 * (255 - background)
    return encode_label(fire, dilate_mask(ignore, 3))


def extract_thermal_sprites(gray: np.ndarray, boxes: list[Box]) -> Iterator[np.ndarray]:
    """Yield each whole boxed fire with its halo, as (height, width) float32 from 0 to 1."""
    for rows, columns in convert_boxes_to_slices(boxes, gray.shape):
        margin = (columns.stop - columns.start) // 3
        top, left = rows.start - margin, columns.start - margin
        crop = gray[max(top, 0) : rows.stop + margin, max(left, 0) : columns.stop + margin]
        border = np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]])
        if min(top, left) >= 0 and border.max() < 130 < 200 < crop.max():
            yield apply_ramp(crop.astype(np.float32), np.percentile(border, 90), crop.max())


def synthesize_terrain(canvas: Canvas, rng: Rng) -> np.ndarray:
    """Return fire-free °C: a random mix of the canvas's channels, so both cameras share edges."""
    if canvas.pixels.shape[2] == 1:
        texture = canvas.pixels[..., 0]
    else:
        weights = rng.normal(0, 0.6, 3) + rng.choice([-0.4, 0.4]) + (0.3, 0, -0.3)
        texture = cv2.GaussianBlur(
            canvas.pixels @ weights.astype("f4"), (5, 5), rng.uniform(0.5, 1.2)
        )
    sample = texture[::6, ::6]
    texture = ((texture - np.median(sample)) / (sample.std() + 1e-3)).clip(-4, 6)
    if canvas.pixels.shape[2] == 3:
        texture = np.minimum(texture, 2.5) + 0.4 * canvas.sample_fractal_noise(3, 0.5, rng)
    return rng.uniform(-8, 35) + texture * sample_log_uniform(0.8, 9, rng)


def add_cold_sky(canvas: Canvas, celsius: np.ndarray, rng: Rng) -> None:
    """Cool the pixels above a random skyline by 15 to 60 K."""
    rows = np.linspace(0, 1, len(celsius), dtype=np.float32)[:, None]
    skyline = rng.uniform(0.1, 0.7) + rng.uniform(0, 0.05) * canvas.sample_fractal_noise(
        4, 0.6, rng
    )
    celsius -= apply_ramp(skyline - rows, 0, 0.01) * (rng.uniform(15, 45) + 25 * (skyline - rows))


def heat_visible_flames(canvas: Canvas, celsius: np.ndarray, rng: Rng) -> np.ndarray:
    """Return `celsius` with the canvas's labelled flames hot, and the ground near them warm."""
    brightness = canvas.pixels[..., 1] + 0.15 * canvas.sample_noise(60, rng)
    flame_c = MIN_FIRE_C + apply_ramp(brightness, 0.1, 1.1) * sample_log_uniform(120, 600, rng)
    vicinity = cv2.GaussianBlur(canvas.fire.astype(np.float32), (0, 0), rng.uniform(1, 5))
    return np.where(canvas.fire, flame_c, celsius + vicinity * rng.uniform(0, 80))


def add_burn(canvas: Canvas, celsius: np.ndarray, rng: Rng) -> np.ndarray:
    """Add a surface fire to `celsius`: fronts, a cooling scar and embers, under a canopy.

    Returns the scar's opacity. Its area ranges from one smoldering pile to nearly the whole canvas.
    """
    depth = canvas.sample_fractal_noise(rng.uniform(2, 7), rng.uniform(0.35, 0.6), rng)
    depth -= np.quantile(depth[::4, ::4], 1 - sample_log_uniform(0.003, 0.95, rng))
    scar = apply_ramp(depth, -0.02, 0.05)
    fine_noise = canvas.sample_fractal_noise(rng.uniform(12, 70), 0.7, rng)
    fuel = canvas.sample_fractal_noise(rng.uniform(3, 9), 0.6, rng)
    front_width = sample_log_uniform(0.03, 0.5 if rng.random() < 0.9 else 5, rng)
    front = np.exp(-abs(depth) / np.where(depth > 0, np.float32(front_width), np.float32(0.02)))
    front *= apply_ramp(fuel, start := rng.uniform(-2, 0.6), start + 1.2) * (rng.random() < 0.8)
    front *= np.exp(rng.uniform(0.15, 0.5) * fine_noise)
    embers = np.exp(rng.uniform(0.7, 1.4) * (fine_noise + 0.3 * fuel - rng.uniform(2.2, 4)))
    cooling = np.exp(-np.maximum(depth, 0) / sample_log_uniform(0.3, 5, rng))
    excess_c = (front + np.minimum(embers, 1.5) * scar * cooling) * sample_log_uniform(
        160, 550, rng
    )
    excess_c += scar * cooling * rng.uniform(3, 45) * (1 + 0.25 * fine_noise).clip(0)
    if rng.random() < 0.5:
        canopy = canvas.sample_fractal_noise(rng.uniform(6, 25), 0.75, rng)
        excess_c *= 1 - 0.95 * apply_ramp(canopy, start := rng.uniform(-0.2, 1.2), start + 0.4)
    if rng.random() < 0.35:  # An oblique view foreshortens the ground.
        height = int(len(scar) / rng.uniform(1.5, 5))
        top = rng.integers(len(scar) - height)
        fade = apply_ramp(np.hanning(height).astype(np.float32), 0, 0.3)[:, None]
        for layer in (excess_c, scar):
            reduced = cv2.resize(layer, (layer.shape[1], height), interpolation=cv2.INTER_AREA)
            layer[:] = 0
            layer[top : top + height] = reduced * fade
    # Only a thermometer can tell a scar with nothing burning from a fire, so some of it burns.
    excess_c *= max(1, rng.uniform(180, 300) / (float(excess_c.max()) + 1))
    # Radiation and hot gas warm the surroundings.
    celsius += np.minimum(excess_c, 800) + cv2.blur(excess_c, (21, 21)) * rng.uniform(0, 0.15)
    return scar


def add_flame_field(canvas: Canvas, celsius: np.ndarray, rng: Rng) -> np.ndarray:
    """Add turbulent flames that fill up to all of the view, as on a low pass. Return their mask."""
    depth = canvas.sample_fractal_noise(2, rng.uniform(0, 0.6), rng)
    depth -= np.quantile(depth[::4, ::4], rng.uniform(0, 0.92))
    is_burning = apply_ramp(depth, 0, sample_log_uniform(0.003, 0.2, rng))
    turbulence = canvas.sample_noise(sample_log_uniform(12, len(celsius), rng), rng)
    flame_c = MIN_FIRE_C + sample_log_uniform(30, 250, rng) * np.exp(
        rng.uniform(0.3, 1) * turbulence
    )
    celsius += is_burning * (np.minimum(flame_c, 900) - celsius)
    return is_burning


def add_hot_spots(canvas: Canvas, celsius: np.ndarray, sprite: np.ndarray, rng: Rng) -> None:
    """Add a real fire's thermal image to `celsius`, at up to three random positions."""
    layer = Canvas(canvas.pixels, canvas.fire, canvas.ignore, celsius)
    for _ in range(rng.integers(1, 4)):
        area = layer.sample_square(2 * sample_log_uniform(6, 140, rng), rng)
        heat = warp_sprite(sprite, area, 180, rng)
        if rng.random() < 0.5:
            heat *= apply_ramp(area.sample_noise(rng.uniform(5, 16), rng), -1.5, 0.5)
        area.excess_c += heat * (sample_log_uniform(170, 600, rng) / (float(heat.max()) + 1e-3))


def add_veiling_glare(celsius: np.ndarray, rng: Rng) -> None:
    """Add the wide halo of a few kelvin that scattering and warm smoke put around a fire.

    An equalizing AGC turns it into a smooth white area, with the fire in its top gray levels.
    """
    heat = cv2.resize(
        np.maximum(celsius - _MIN_AMBIGUOUS_C, 0), (40, 40), None, 0, 0, cv2.INTER_AREA
    )
    for sigma in (rng.uniform(0.8, 2), rng.uniform(2, 7)):
        halo = cv2.GaussianBlur(heat, (0, 0), sigma, sigmaY=sigma * rng.uniform(0.6, 1.5))
        halo *= min(0.5, sample_log_uniform(1.5, 20, rng) / (float(halo.max()) + 1e-3))
        celsius += cv2.resize(halo, celsius.shape[::-1], interpolation=cv2.INTER_CUBIC)


def add_sparks(canvas: Canvas, celsius: np.ndarray, rng: Rng, max_side: int = 2) -> None:
    """Add rectangular fires of up to `max_side` pixels, as a sensor's smallest reach the grid."""
    # In counts, a spark any closer to the terrain is indistinguishable from a warm speck.
    low_c, median_c, high_c = np.percentile(celsius[::8, ::8], (16, 50, 84))
    min_c = np.clip(median_c + 18 * (high_c - low_c) * (max_side <= 2), 200, 550)
    for _ in range(rng.integers(1, 10)):
        spark = _sample_speck(celsius, max_side, rng)
        celsius[spark], canvas.fire[spark] = sample_log_uniform(min_c, 600, rng), True


def add_warm_specks(celsius: np.ndarray, rng: Rng) -> None:
    """Add a few pixels as warm as an exhaust or a sunlit fitting."""
    for _ in range(rng.integers(0, 12)):
        speck = _sample_speck(celsius, 4, rng)
        celsius[speck] = np.minimum(celsius[speck] + rng.uniform(10, 60), 70)


def _sample_speck(image: np.ndarray, max_side: int, rng: Rng) -> tuple[slice, slice]:
    (top, left), (height, width) = rng.integers(0, image.shape), rng.integers(1, max_side + 1, 2)
    return np.s_[top : top + height, left : left + width]


def draw_scar_and_smoke(canvas: Canvas, scar: np.ndarray, rng: Rng) -> None:
    """Darken the burnt ground in RGB, and usually cover it with drifting smoke."""
    color = flames.sample_smoke_color(canvas, rng)
    ash = cv2.cvtColor(canvas.pixels, cv2.COLOR_RGB2GRAY)[..., None] * rng.uniform(0.3, 0.9)
    canvas.blend(ash, scar * rng.uniform(0, 0.9))
    if rng.random() < 0.85:
        source = cv2.resize(scar, (40, 40), interpolation=cv2.INTER_AREA)
        wind = rng.normal(0, 1.6, 2)
        plume = sum(np.roll(source, (wind * step).astype(int), (0, 1)) for step in range(8))
        plume = cv2.GaussianBlur(plume, (0, 0), rng.uniform(0.8, 3))
        plume = cv2.resize(np.sqrt(plume / (plume.max() + 1e-6)), scar.shape[::-1])
        billows = np.exp(rng.uniform(0.3, 0.9) * canvas.sample_fractal_noise(4, 0.55, rng))
        density = (plume + rng.uniform(0, 0.5) ** 2) * billows * sample_log_uniform(0.3, 3.5, rng)
        canvas.blend(color, 1 - np.exp(-density))


def label_by_temperature(canvas: Canvas, celsius: np.ndarray) -> None:
    """Replace the canvas's label by one from the temperatures before lens blur."""
    canvas.fire = celsius >= MIN_FIRE_C
    canvas.ignore = celsius >= _MIN_AMBIGUOUS_C
