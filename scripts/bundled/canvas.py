"""A training image under composition, with its label, and random geometry for drawing on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

Rng = np.random.Generator
ItemT = TypeVar("ItemT")
FIRE_LABEL, IGNORE_LABEL = 255, 128
CROP_SIDE = 320
"""In pixels of the network's 640x512 grid, as are all sizes in this package."""


class LabelledImage(NamedTuple):
    """A uint8 image, and a uint8 label of 0, IGNORE_LABEL and FIRE_LABEL."""

    pixels: np.ndarray
    label: np.ndarray
    focus_points: np.ndarray
    """(count, 2) of x and y: fire, or else flame-colored pixels. Crops are centered on these."""


@dataclass
class Canvas:
    """The layers of one sample. Each has the same height and width."""

    pixels: np.ndarray
    """(height, width, channels) float32 from 0 to 1."""
    fire: np.ndarray
    ignore: np.ndarray
    """Pixels that the loss excludes, unless they are fire."""
    excess_c: np.ndarray
    """The temperature of drawn objects above the background's."""

    @classmethod
    def from_image(cls, image: np.ndarray, label: np.ndarray | None = None) -> "Canvas":
        """Build a canvas from a uint8 image and its label."""
        label = np.zeros(image.shape[:2], np.uint8) if label is None else label
        pixels = np.atleast_3d(image) * np.float32(1 / 255)
        return cls(pixels, label == FIRE_LABEL, label == IGNORE_LABEL, np.zeros(label.shape, "f4"))

    @property
    def image(self) -> np.ndarray:
        """The pixels as uint8."""
        return cv2.convertScaleAbs(np.maximum(self.pixels, 0), alpha=255)

    @property
    def label(self) -> np.ndarray:
        """`fire` and `ignore` as one uint8 label."""
        return encode_label(self.fire, self.ignore)

    def sample_square(self, side: float, rng: Rng) -> "Canvas":
        """Return a view of a random square, so that drawing costs only that square's area."""
        side = int(np.clip(side, 8, min(self.fire.shape)))
        top, left = rng.integers(0, np.subtract(self.fire.shape, side - 1))
        area = np.s_[top : top + side, left : left + side]
        return Canvas(self.pixels[area], self.fire[area], self.ignore[area], self.excess_c[area])

    def blend(self, color: object, opacity: np.ndarray) -> None:
        """Alpha-blend a color or an image over the pixels, by a (height, width) opacity."""
        opacity = opacity.astype(np.float32, copy=False)[..., None]
        self.pixels += (np.asarray(color, np.float32) - self.pixels) * opacity

    def sample_noise(self, cell_count: float, rng: Rng) -> np.ndarray:
        """Return smooth noise with a deviation near 1 and `cell_count` cells across."""
        coarse = rng.standard_normal((max(2, int(cell_count)),) * 2, np.float32)
        return cv2.resize(coarse, self.fire.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def sample_fractal_noise(self, cell_count: float, roughness: float, rng: Rng) -> np.ndarray:
        """Return octaves of noise from `cell_count` cells across, with a deviation of 1."""
        side = max(self.fire.shape)
        noise, amplitude = rng.standard_normal((max(2, int(cell_count)),) * 2, np.float32), 1.0
        while len(noise) < side / 3:
            noise, amplitude = cv2.pyrUp(noise), amplitude * roughness
            noise += amplitude * rng.standard_normal(noise.shape, np.float32)
        noise /= noise.std()
        return cv2.resize(noise, self.fire.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def sample_radius(self, rng: Rng, max_aspect: float = 1.0) -> np.ndarray:
        """Return each pixel's radius in a random centered ellipse: 1 at the major axis's ends."""
        y, x = (np.linspace(-1, 1, side, dtype=np.float32) for side in self.fire.shape)
        points = (x + 1j * y[:, None]) * np.complex64(np.exp(1j * rng.uniform(0, np.pi)))
        return np.hypot(points.real, points.imag * np.float32(rng.uniform(1, max_aspect)))


def encode_label(fire: np.ndarray, ignore: np.ndarray) -> np.ndarray:
    """Merge two bool masks into a uint8 label. Fire takes precedence."""
    return np.maximum(fire * np.uint8(FIRE_LABEL), ignore * np.uint8(IGNORE_LABEL))


def sample_log_uniform(low: float, high: float, rng: Rng) -> float:
    """Draw a value whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def choose_item(items: Sequence[ItemT], rng: Rng, weights: Sequence[float] | None = None) -> ItemT:
    """Draw one item, uniformly or in proportion to `weights`."""
    if weights is None:
        return items[rng.integers(len(items))]
    return items[rng.choice(len(items), p=np.divide(weights, sum(weights)))]


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Dilate a bool mask with a square of this radius."""
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2)).view(bool)


def warp_sprite(sprite: np.ndarray, canvas: Canvas, max_angle_deg: float, rng: Rng) -> np.ndarray:
    """Scale a sprite to about half of a square canvas; flip, stretch, rotate and center it."""
    side = len(canvas.fire)
    scale = side / 2 / max(sprite.shape[:2]) * rng.uniform(0.65, 1.25, 2)
    size = np.maximum(np.round(scale * sprite.shape[1::-1]), 2).astype(int)
    interpolation = cv2.INTER_AREA if scale.mean() < 1 else cv2.INTER_LINEAR
    flipped = np.ascontiguousarray(sprite[:, :: rng.choice([1, -1])])
    resized = cv2.resize(flipped, size, interpolation=interpolation)
    matrix = cv2.getRotationMatrix2D(size / 2, rng.uniform(-1, 1) * max_angle_deg, 1)
    matrix[:, 2] += (side - size) / 2
    return cv2.warpAffine(resized, matrix, (side, side))


def sample_window(
    image: LabelledImage, long_side: float, rng: Rng, side: int = CROP_SIDE
) -> tuple[slice, slice]:
    """Choose the window that fills a square of `side` when the image is scaled to `long_side`.

    The window never exceeds the image. Most windows contain one of its focus points.
    """
    size = np.array(image.label.shape[::-1])
    window = side * max(size) / long_side * np.exp(rng.uniform(-0.13, 0.13, 2))
    window = np.maximum(window * min(1, *(size / window)), 4).astype(int)
    corner = rng.integers(0, size - window + 1)
    if len(image.focus_points) and rng.random() < 0.75:
        corner = choose_item(image.focus_points, rng) - window * rng.uniform(0.1, 0.9, 2)
    left, top = np.clip(corner, 0, size - window).astype(int)
    return np.s_[top : top + window[1], left : left + window[0]]


def resize_square(pixels: np.ndarray, side: int = CROP_SIDE) -> np.ndarray:
    """Resize to a square: by area for a large reduction, else bilinearly."""
    interpolation = cv2.INTER_AREA if len(pixels) > 1.3 * side else cv2.INTER_LINEAR
    return cv2.resize(pixels, (side, side), interpolation=interpolation)


def sample_crop(image: LabelledImage, long_side: float, rng: Rng, side: int = CROP_SIDE) -> Canvas:
    """Return a random square crop of the image scaled to `long_side`."""
    window = sample_window(image, long_side, rng, side)
    pixels, label = resize_square(image.pixels[window], side), image.label[window]
    canvas = Canvas.from_image(pixels)
    if label.any():
        canvas.fire = resize_square(cv2.compare(label, FIRE_LABEL, cv2.CMP_EQ), side) >= 128
        canvas.ignore = resize_square(cv2.compare(label, IGNORE_LABEL, cv2.CMP_EQ), side) >= 96
    return canvas
