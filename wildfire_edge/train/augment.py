"""Sample an augmented random crop from a cached frame."""

from typing import NamedTuple

import cv2
import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.manifest import Normalization, Size
from wildfire_edge.imaging.preprocess import InputTensors
from wildfire_edge.imaging.thermal_frame import build_thermal_frame
from wildfire_edge.train.cache import IN_VIEW, CachedFrame
from wildfire_edge.train.sensor_augmentation import (
    augment_rgb,
    augment_thermal,
)
from wildfire_edge.train.settings import AugmentationSettings

# The probability that a crop may extend past the frame, to mimic letterbox padding.
_BORDER_CROP_PROBABILITY = 0.3


class TrainingCrop(NamedTuple):
    """The two network inputs and two uint8 CachedFrame maps, each (channels, height, width)."""

    rgb: np.ndarray
    tir: np.ndarray
    marks: np.ndarray
    teacher: np.ndarray


def sample_augmented_crop(
    frame: CachedFrame,
    size: Size,
    augmentation: AugmentationSettings,
    normalization: Normalization,
    rng: np.random.Generator,
) -> TrainingCrop:
    """Sample a crop of `size`, with one geometric transform for both cameras and the label.

    The unlabelled camera may be shifted, and either camera may be dropped.
    """
    rgb, tir = frame.rgb, frame.tir
    shared_transform = _sample_crop_transform(frame, size, augmentation, rng)
    transforms = {"rgb": shared_transform, "tir": shared_transform}
    if rgb is not None and tir is not None:
        random_value = rng.random()
        if random_value < augmentation.drop_rgb:
            rgb = None
        elif random_value > 1 - augmentation.drop_tir:
            tir = None
        elif rng.random() < 0.5:
            shift = np.c_[np.zeros((2, 2)), rng.uniform(-1, 1, 2) * augmentation.misalign_px]
            transforms["tir" if frame.label_camera == "rgb" else "rgb"] = shared_transform + shift

    def warp(
        image: np.ndarray, transform: np.ndarray, interpolation: int = cv2.INTER_NEAREST
    ) -> np.ndarray:
        return cv2.warpAffine(image, transform, size, flags=interpolation | cv2.WARP_INVERSE_MAP)

    def get_coverage(camera: CameraName) -> np.ndarray:
        return (
            marks
            if transforms[camera] is shared_transform
            else warp(frame.marks, transforms[camera])
        ) >= IN_VIEW

    tensors, marks = InputTensors.empty(size, normalization), warp(frame.marks, shared_transform)
    if rgb is not None:
        pixels = warp(rgb, transforms["rgb"], cv2.INTER_LINEAR)
        pixels = augment_rgb(pixels, augmentation, rng)
        tensors.set_aligned_rgb(cv2.copyTo(pixels, get_coverage("rgb").view(np.uint8)))
    if tir is not None:
        # Do not interpolate: averaging would lower the temperature of small labelled fires.
        thermal, values = build_thermal_frame(tir, frame.units), warp(tir, transforms["tir"])
        tensors.set_aligned_tir(
            *augment_thermal(thermal, values, augmentation, rng), get_coverage("tir")
        )
    teacher = (
        np.zeros_like(marks) if frame.teacher is None else warp(frame.teacher, shared_transform)
    )
    return TrainingCrop(tensors.rgb[0], tensors.tir[0], marks[None], teacher[None])


def _sample_crop_transform(
    frame: CachedFrame, size: Size, augmentation: AugmentationSettings, rng: np.random.Generator
) -> np.ndarray:
    """Return a random 2x3 affine matrix from crop pixels to frame pixels."""
    zoom = np.exp(rng.uniform(*np.log(sorted(augmentation.zoom))))
    zoom = zoom if frame.tir is None else max(zoom, 1.0)
    window, frame_size = np.divide(size, zoom), np.array(frame.marks.shape[::-1])
    corner_range = np.sort([np.zeros(2), frame_size - window], axis=0)
    if (frame_size > size).all() and rng.random() < _BORDER_CROP_PROBABILITY:
        corner_range += np.outer([-1, 1], window / 4)
    corner = rng.uniform(*corner_range)
    for probability, centers in (
        (augmentation.crops_on_mistakes, frame.mistakes),
        (augmentation.crops_on_fire, frame.fires),
    ):
        if probability and rng.random() < probability and centers is not None:
            corner = (rng.choice(centers) - rng.uniform(0, window - 1)).clip(*corner_range)
            break
    angle = np.radians(rng.uniform(-1, 1) * augmentation.rotate_deg)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * [rng.choice([1, -1]), 1] / zoom
    center = np.round(corner) + (window - 1) / 2
    return np.c_[linear, center - linear @ (np.subtract(size, 1) / 2)]
