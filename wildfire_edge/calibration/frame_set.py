"""The RGB-thermal frame pairs that a calibration is computed from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from wildfire_edge.calibration.edges import compute_edge_field, resize_image, scale_size
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.sampling import sample_evenly

_SAME_VIEW_CORRELATION = 0.85
_MIN_VIEWS_FOR_STATIC_MASK = 4
_MIN_STATIC_EDGE_STRENGTH = 0.45


@dataclass(frozen=True, eq=False)
class StereoSample:
    """An RGB frame and the thermal frame that is paired with it."""

    rgb: np.ndarray
    """(height, width, 3) uint8, possibly downscaled."""
    tir: np.ndarray
    """(height, width) float32 from 0 to 255."""
    skew_s: float = 0.0
    """RGB timestamp minus thermal timestamp."""
    homography_rate: np.ndarray | None = None
    """3x3 time derivative of the RGB frame's homography, per second. None if unknown."""

    def compute_velocity(self, points: np.ndarray) -> np.ndarray:
        """Return the image velocity at (..., 2) RGB points, in pixels per second."""
        if self.homography_rate is None:
            return np.zeros_like(points)
        rates = points @ self.homography_rate[:, :2].T + self.homography_rate[:, 2]
        return rates[..., :2] - points * rates[..., 2:]

    def compensate_motion(self, points: np.ndarray, offset_s: float) -> np.ndarray:
        """Move RGB `points` from the thermal frame's capture time to the RGB frame's."""
        return points - self.compute_velocity(points) * (offset_s - self.skew_s)


@dataclass(frozen=True, eq=False)
class FrameSet:
    """Samples from one pair of cameras, with the cameras' full frame sizes."""

    samples: Sequence[StereoSample]
    rgb_size: Size
    tir_size: Size

    def subsample(self, max_count: int) -> "FrameSet":
        """Return up to `max_count` evenly spaced samples."""
        return replace(self, samples=sample_evenly(self.samples, max_count))

    @cached_property
    def distinct_samples(self) -> list[StereoSample]:
        """The samples whose thermal edges do not correlate with those of an earlier sample."""
        size = scale_size(self.tir_size, 80 / max(self.tir_size))
        fields: dict[StereoSample, np.ndarray] = {}
        for sample in self.samples:
            field = compute_edge_field(resize_image(sample.tir, size))
            correlations = (
                cv2.matchTemplate(field, other, cv2.TM_CCOEFF_NORMED) for other in fields.values()
            )
            if all(score.item() < _SAME_VIEW_CORRELATION for score in correlations):
                fields[sample] = field
        return list(fields)

    def iter_thermal_edge_fields(self, size: Size) -> Iterator[np.ndarray]:
        """Yield each sample's thermal edge field at `size`, with static edges masked out."""
        is_scene = resize_image(self._static_edge_mask, size) < 0.25
        return (
            compute_edge_field(resize_image(sample.tir, size)) * is_scene[..., None]
            for sample in self.samples
        )

    @cached_property
    def _static_edge_mask(self) -> np.ndarray:
        """1 on edges that persist across views, such as burned-in text."""
        size = scale_size(self.tir_size, 320 / max(self.tir_size))
        if len(self.distinct_samples) < _MIN_VIEWS_FOR_STATIC_MASK:
            return np.zeros(size[::-1], np.float32)
        mean = np.mean(
            [
                compute_edge_field(resize_image(sample.tir, size))
                for sample in self.distinct_samples
            ],
            axis=0,
        )
        is_static = cv2.blur((mean**2).sum(axis=2), (5, 5)) > _MIN_STATIC_EDGE_STRENGTH
        return cv2.dilate(is_static.astype(np.float32), np.ones((7, 7), np.uint8))
