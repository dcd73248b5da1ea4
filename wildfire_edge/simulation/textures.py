"""Generate, blend and sample tileable square textures."""

import cv2
import numpy as np


def generate_fractal_noise(
    rng: np.random.Generator, side: int, base_side: int = 4, persistence: float = 0.6
) -> np.ndarray:
    """Generate (side, side) float32 noise with mean 0 and standard deviation 1.

    `side` and `base_side`, the size of the first octave, must be powers of two. `persistence` is
    the amplitude ratio of successive octaves.
    """
    noise = rng.standard_normal((base_side, base_side), np.float32)
    amplitude = 1.0
    while len(noise) < side:
        noise = cv2.pyrUp(np.pad(noise, 2, "wrap"))[4:-4, 4:-4]
        amplitude *= persistence
        if amplitude > 0.02:
            noise = noise + amplitude * rng.standard_normal(noise.shape, np.float32)
    return (noise - noise.mean()) / noise.std()


def apply_ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """Map `start` to 0 and `end` to 1 linearly, and clip to [0, 1]."""
    return ((values - float(start)) / float(end - start)).clip(0, 1)


def blend(background: np.ndarray, foreground: object, alpha: np.ndarray) -> np.ndarray:
    """Alpha-blend (height, width, 3) colors with a (height, width) `alpha`."""
    return background + (np.asarray(foreground, np.float32) - background) * alpha[..., None]


def sample_tiled(texture: np.ndarray, texels: np.ndarray, *, smooth: bool = True) -> np.ndarray:
    """Sample `texture` at (..., 2) texel coordinates, wrapping at its edges."""
    side = len(texture)
    wrapped = texels - np.floor(texels * (1 / side)) * side
    interpolation = cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST
    return cv2.remap(texture, wrapped, None, interpolation, borderMode=cv2.BORDER_WRAP)


def sample_bounded(texture: np.ndarray, positions_m: np.ndarray, side_m: float) -> np.ndarray:
    """Sample a texture that spans `side_m` meters around the origin. Return zero outside it."""
    side = len(texture)
    return cv2.remap(texture, positions_m * (side / side_m) + side / 2, None, cv2.INTER_LINEAR)
