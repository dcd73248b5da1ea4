"""A temperature map as a thermal camera delivers it, encoded as the network's input plane."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from scripts.bundled import distractors
from scripts.bundled.canvas import Canvas, Rng, choose_item, dilate_mask, sample_log_uniform
from wildfire_edge.core.manifest import get_default_normalization
from wildfire_edge.core.thermal_units import ABSOLUTE_ZERO_C, ThermalKind, ThermalUnits
from wildfire_edge.imaging.thermal_frame import NO_READING_C, ThermalFrame
from wildfire_edge.imaging.thermal_terrain import TerrainStatistics
from wildfire_edge.simulation.textures import apply_ramp

RgbView = Literal["none", "street", "terrain"]
"""What the RGB camera shows beside the thermal frame."""

_AGC_MODES = ("linear", "dark", "equalized", "plateau")
# By whether there is fire, and by RGB view. Scenes with and without fire get every mode, but two
# cases that only RGB can settle are rare without it: an equalized fire, and a dark scene whose
# bright spots are not fire.
_AGC_MODE_WEIGHTS: dict[tuple[bool, RgbView], tuple[int, ...]] = {
    (True, "none"): (45, 35, 8, 12),
    (True, "terrain"): (25, 20, 37, 18),
    (False, "none"): (40, 5, 30, 25),
    (False, "terrain"): (40, 8, 28, 24),
    (False, "street"): (22, 38, 20, 20),
}
_MAX_WARM_C = 70.0
_MIN_CLEAR_SPREADS = 24
_MIN_FLAME_FIELD_FRACTION = 0.12
_MAD_TO_SIGMA = 1.4826
_NORMALIZATION = get_default_normalization("bfcnet-tiny")
_UNITS = {name: ThermalUnits.parse(name) for name in ("celsius", "counts", "grey")}


class ThermalPlane(NamedTuple):
    """The one non-zero plane of the network's thermal input."""

    values: np.ndarray
    kind: ThermalKind


def encode_plane(
    values: np.ndarray, units_name: str, terrain: TerrainStatistics | None = None
) -> ThermalPlane:
    """Encode "celsius", "counts" or "grey" values as the runtime does."""
    frame = ThermalFrame(values, _UNITS[units_name], 0, 0, 0, None, terrain)
    encoding = frame.get_input_encoding(_NORMALIZATION)
    return ThermalPlane(
        encoding.encode_values(values, np.empty(values.shape, np.float32)), frame.units.kind
    )


def simulate_sensor(
    canvas: Canvas,
    celsius: np.ndarray,
    terrain_c: np.ndarray,
    rgb_view: RgbView,
    rng: Rng,
    kind: ThermalKind | None = None,
) -> ThermalPlane:
    """Convert `celsius` with a camera of `kind`, by default a random one.

    `terrain_c` samples the unburnt ground. The canvas ignores what the camera confuses with fire.
    """
    ceiling_c = rng.uniform(135, 400) if rng.random() < 0.35 else 1500
    celsius = np.minimum(celsius, ceiling_c)
    kind = kind or choose_item(list(ThermalKind), rng, [0.16, 0.2, 0.64])
    if kind is ThermalKind.TEMPERATURE:
        return encode_plane(_add_gap(canvas, celsius, NO_READING_C, rng), "celsius")
    # The response lies between linear in temperature and linear in radiance.
    exponent = 1.0 if rng.random() < 0.45 else rng.uniform(1, 3.6)
    signal, terrain = (((c - ABSOLUTE_ZERO_C) / 293.15) ** exponent for c in (celsius, terrain_c))
    if kind is ThermalKind.COUNTS:
        level = np.median(terrain)
        spread = _MAD_TO_SIGMA * np.median(abs(terrain - level)) + 5e-4
        # Counts 30 spreads above the terrain are a hot spot, so nothing else may reach that.
        warmest = signal[celsius <= _MAX_WARM_C].max(initial=level)
        spread = max(spread, (warmest - level) / (rng.uniform(13, 26) * (1 + canvas.fire.any())))
        level, spread = level + rng.normal(0, 0.4) * spread, spread * np.exp(rng.normal(0, 0.25))
        if canvas.fire.any():
            canvas.ignore |= canvas.fire | (celsius > _MAX_WARM_C)
            # A small, faint fire far from any clear one looks like a warm speck.
            is_clear = signal > level + _MIN_CLEAR_SPREADS * spread
            is_clear |= ~dilate_mask(~canvas.fire, 2)
            canvas.fire &= dilate_mask(is_clear, 12)
        if rng.random() < 0.3:  # Over water or at night, the spread is mostly sensor noise.
            signal = signal + rng.normal(0, spread * rng.uniform(0.4, 1.2), signal.shape)
        signal = _add_gap(canvas, signal, 0, rng)
        return encode_plane(signal, "counts", TerrainStatistics(level, spread))
    mode_weights = _AGC_MODE_WEIGHTS[bool(canvas.fire.any()), rgb_view]
    brightness = simulate_agc(signal, canvas.fire, choose_item(_AGC_MODES, rng, mode_weights), rng)
    if canvas.fire.any():
        fire_level = np.quantile(brightness[canvas.fire], 0.2)
        canvas.ignore |= (brightness >= max(fire_level - 0.04, 0.9)) & (celsius > 45)
    if canvas.fire.mean() > _MIN_FLAME_FIELD_FRACTION:  # Its mid-grays look like a warm field.
        canvas.ignore |= canvas.fire
        canvas.fire &= brightness > 0.45
    return degrade_gray(canvas, brightness, rng)


def _add_gap(canvas: Canvas, values: np.ndarray, marker: float, rng: Rng) -> np.ndarray:
    """Occasionally return `values` with a band that has no readings, as after a lost packet."""
    if rng.random() > 0.15:
        return values
    start, end = np.sort(rng.integers(-60, len(values), 2)).clip(0)
    band = np.s_[start:end] if rng.random() < 0.7 else np.s_[:, start:end]
    values = values.copy()
    values[band], canvas.fire[band], canvas.ignore[band] = marker, False, False
    return values


def simulate_agc(signal: np.ndarray, fire: np.ndarray, mode: str, rng: Rng) -> np.ndarray:
    """Map a signal to brightness from 0 to 1 with an automatic gain control of _AGC_MODES."""
    sample = np.sort(signal[::3, ::3], axis=None)
    low = sample[int(sample.size * rng.uniform(0, 0.02))]
    high = signal.max()
    if rng.random() < 0.45:
        high = sample[int(sample.size * (1 - sample_log_uniform(2e-4, 0.02, rng)))]
        if fire.any():  # A gain that clips a fire at ambient level leaves nothing to recognize.
            high = max(high, 0.6 * np.quantile(signal[fire], 0.1) + 0.4 * np.median(sample))
    linear = apply_ramp(signal, low, max(high, low + 1e-3))
    if mode == "linear":
        return linear ** rng.uniform(0.5, 1.2)
    if mode == "dark":
        median = max(float(np.median(linear[::4, ::4])), 1e-3)
        gamma = np.log(rng.uniform(0.02, 0.2)) / np.log(min(median, 0.8))
        return linear ** float(np.clip(gamma, 0.5, 5))
    bins = (apply_ramp(signal, sample[0], signal.max() + 1e-6) * 65535).astype(np.uint16)
    histogram = np.bincount(bins[::2, ::2].ravel(), minlength=65536).astype(np.float32)
    if mode == "plateau":
        histogram = cv2.blur(histogram, (1, 33)).ravel()
        histogram = np.minimum(histogram, histogram.max() * sample_log_uniform(0.01, 0.6, rng))
    equalized = (np.cumsum(histogram) / histogram.sum()).take(bins)
    linear_fraction = 0.0 if rng.random() < 0.55 else rng.uniform(0, 0.6)
    return equalized + linear_fraction * (linear - equalized)


def degrade_gray(canvas: Canvas, brightness: np.ndarray, rng: Rng) -> ThermalPlane:
    """Apply sharpening, a video range, on-screen text, palette error, bars and JPEG; encode."""
    if rng.random() < 0.35:
        brightness = brightness + rng.uniform(0, 1.2) * (brightness - cv2.blur(brightness, (7, 7)))
    if rng.random() < 0.35:
        black, white = rng.uniform(-0.03, 0.1), rng.uniform(0.85 if canvas.fire.any() else 0.6, 1.1)
        brightness = black + brightness * (white - black)
    layer = Canvas(brightness[..., None].copy(), canvas.fire, canvas.ignore, canvas.excess_c)
    while rng.random() < 0.2:
        distractors.add_caption(layer, rng)
    gray = layer.image
    if rng.random() < 0.2:  # Inverting a compressed palette image shifts each level a little.
        error = np.interp(np.arange(256), np.linspace(0, 255, 12), rng.normal(0, 4, 12))
        gray = cv2.LUT(gray, (np.arange(256) + error).clip(0, 255).astype(np.uint8))
    for _ in range(2):  # A video link pads the image with black bars.
        if rng.random() < 0.12:
            bar = slice(rng.integers(10, 120))
            axes, step = rng.permutation(2), rng.choice([1, -1])
            for plane in (gray, canvas.fire, canvas.ignore):
                plane.transpose(axes)[::step][bar] = 0
    if rng.random() < 0.5:
        gray = compress_jpeg(gray, rng)
    if rng.random() < 0.15:  # Some cameras put telemetry in the last rows.
        end = len(gray) - rng.integers(0, 8)
        rows = np.s_[end - rng.integers(1, 4) : end]
        gray[rows], canvas.fire[rows] = rng.integers(0, 256, gray[rows].shape), False
    return encode_plane(gray, "grey")


def compress_jpeg(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Return a uint8 image after a JPEG round trip at a random quality."""
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 96))])
    return cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
