"""Estimate each camera's image motion, and the time offset between the cameras from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from wildfire_edge.core.frames import get_image_size
from wildfire_edge.core.manifest import Size
from wildfire_edge.imaging.geometry import build_centered_scaling

MAX_OFFSET_S = 3.0
_MIN_CORNERS = 12
_SPAN_S = 0.2  # Compare displacements over this interval, which is long relative to tracking noise.
_OFFSET_STEP_S = 0.005
_OFFSETS_S = np.arange(-MAX_OFFSET_S, MAX_OFFSET_S, _OFFSET_STEP_S)
_OUT_OF_RANGE_OFFSETS_S = np.outer((-1, 1), np.arange(MAX_OFFSET_S + _SPAN_S, 20, 0.04)).ravel()
_MIN_SPANS = 12
_JACKKNIFE_FOLDS = 4
_MIN_VELOCITY_STD = 0.003  # Frame widths per second.
_MAX_UNEXPLAINED_FOR_OFFSET = 0.3
_MAX_UNEXPLAINED_FOR_SHARED_MOTION = 0.5
_MIN_RUNNER_UP_RATIO = 2.0


@dataclass(frozen=True, eq=False)
class ImageMotion:
    """One camera's frame-to-frame motion."""

    times_s: np.ndarray
    homographies: np.ndarray
    """(frame_count - 1, 3, 3) homographies from each frame to the next.

    NaN where tracking failed.
    """
    size: Size

    @classmethod
    def from_frames(
        cls, times_s: Sequence[float], gray_frames: Sequence[np.ndarray], size: Size
    ) -> "ImageMotion":
        """Track features through `gray_frames`, which are uint8 thumbnails of frames of `size`."""
        thumbnail_size = get_image_size(gray_frames[0])
        to_full_size = build_centered_scaling(
            thumbnail_size, size, *np.divide(size, thumbnail_size)
        ).matrix
        homographies = np.reshape(
            [_estimate_homography(*pair) for pair in pairwise(gray_frames)], (-1, 3, 3)
        )
        homographies = to_full_size @ homographies @ np.linalg.inv(to_full_size)
        return cls(np.array(times_s), homographies, size)

    def compute_homography_rate(self, frame_index: int) -> np.ndarray | None:
        """Return the 3x3 change of the homography per second at a frame, or None if unknown."""
        adjacent = slice(max(0, frame_index - 1), frame_index + 1)
        changes = self.homographies[adjacent] - np.eye(3)
        intervals_s = np.diff(self.times_s)[adjacent]
        rate = changes.sum(axis=0) / max(intervals_s.sum(), 1e-6)
        return rate if len(changes) and np.isfinite(rate).all() else None

    def compute_displacement(self, start_s: np.ndarray, end_s: np.ndarray) -> np.ndarray:
        """Return the image center's displacement as x + iy in frame widths. NaN where unknown."""
        center = np.r_[np.divide(self.size, 2), 1]
        moved = self.homographies @ center
        shifts = (moved[:, :2] / moved[:, 2:] - center[:2]) @ (1, 1j) / self.size[0]
        path, failure_count = (
            np.r_[0, np.cumsum(values)] for values in (np.nan_to_num(shifts), np.isnan(shifts))
        )

        def compute_increase(cumulative: np.ndarray) -> np.ndarray:
            start, end = (
                np.interp(time_s, self.times_s, cumulative, np.nan, np.nan)
                for time_s in (start_s, end_s)
            )
            return end - start

        return np.where(compute_increase(failure_count) == 0, compute_increase(path), np.nan)


def _estimate_homography(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    corners = cv2.goodFeaturesToTrack(before, 120, 0.01, max(before.shape) / 24)
    if corners is not None:
        tracked, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
            before, after, corners, None, winSize=(15, 15)
        )
        if (is_tracked := is_tracked.ravel() > 0).sum() >= _MIN_CORNERS:
            matrix, inliers = cv2.findHomography(
                corners[is_tracked], tracked[is_tracked], cv2.RANSAC, 1.0
            )
            if matrix is not None and inliers.sum() >= max(_MIN_CORNERS, len(corners) / 3):
                return matrix
    return np.full((3, 3), np.nan)


def _compute_displacements(
    rgb: ImageMotion, tir: ImageMotion, offsets_s: np.ndarray = _OFFSETS_S
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return thermal displacements over short spans, and RGB ones for each of `offsets_s`.

    Return None if there are too few spans or the velocity is nearly constant.
    """
    ends = np.searchsorted(tir.times_s, tir.times_s + _SPAN_S)
    has_end = ends < len(tir.times_s)
    start_s, end_s = tir.times_s[has_end], tir.times_s[ends[has_end]]
    tir_shifts = tir.compute_displacement(start_s, end_s)
    start_s, end_s, tir_shifts = (
        values[np.isfinite(tir_shifts)] for values in (start_s, end_s, tir_shifts)
    )
    if len(tir_shifts) < _MIN_SPANS or np.std(tir_shifts / (end_s - start_s)) < _MIN_VELOCITY_STD:
        return None
    rgb_shifts = rgb.compute_displacement(start_s + offsets_s[:, None], end_s + offsets_s[:, None])
    return tir_shifts, rgb_shifts


def has_varying_speed(rgb: ImageMotion, tir: ImageMotion) -> bool:
    """Return whether both cameras observe the same changes in velocity.

    At constant velocity, a time offset is indistinguishable from a translation.
    """
    displacements = _compute_displacements(rgb, tir)
    return (
        displacements is not None
        and _compute_unexplained_variance(*displacements).min() < _MAX_UNEXPLAINED_FOR_SHARED_MOTION
    )


def estimate_offset_from_motion(rgb: ImageMotion, tir: ImageMotion) -> tuple[float, float] | None:
    """Return the offset to add to thermal timestamps and its standard error, both in seconds.

    Return None if the motion is ambiguous. No spatial alignment is needed, because the cameras'
    displacements differ only by a scale, a rotation and possibly a reflection.
    """
    if (displacements := _compute_displacements(rgb, tir)) is None:
        return None
    (tir_shifts, rgb_shifts), offsets_s = displacements, _OFFSETS_S
    unexplained = _compute_unexplained_variance(tir_shifts, rgb_shifts)
    best = int(unexplained.argmin())
    # Periodic motion fits equally well half a period later.
    is_local_minimum = np.r_[False, np.diff(np.sign(np.diff(unexplained))) > 0, False]
    other_minima = unexplained[
        is_local_minimum & (np.abs(offsets_s - offsets_s[best]) > _SPAN_S / 2)
    ]
    max_unexplained = min([_MAX_UNEXPLAINED_FOR_OFFSET, *other_minima / _MIN_RUNNER_UP_RATIO])
    if not is_local_minimum[best] or unexplained[best] > max_unexplained:
        return None
    # The best minimum is spurious if an offset outside the search range has a lower residual.
    out_of_range = _compute_displacements(rgb, tir, _OUT_OF_RANGE_OFFSETS_S)
    if out_of_range and _compute_unexplained_variance(*out_of_range).min() < unexplained[best]:
        return None
    is_near = np.abs(offsets_s - offsets_s[best]) < _SPAN_S
    folds = np.arange(len(tir_shifts)) * _JACKKNIFE_FOLDS // len(tir_shifts)
    fold_offsets_s = [
        _interpolate_minimum(
            offsets_s[is_near],
            _compute_unexplained_variance(
                tir_shifts[folds != fold], rgb_shifts[is_near][:, folds != fold]
            ),
        )
        for fold in range(_JACKKNIFE_FOLDS)
    ]
    error_s = float(np.std(fold_offsets_s) * np.sqrt(_JACKKNIFE_FOLDS - 1))
    return _interpolate_minimum(offsets_s, unexplained), error_s


def _compute_unexplained_variance(tir_shifts: np.ndarray, rgb_shifts: np.ndarray) -> np.ndarray:
    """For each row of `rgb_shifts`, return 1 - R² of its fit to `tir_shifts`."""
    is_valid = np.isfinite(rgb_shifts)
    count = is_valid.sum(axis=1, keepdims=True)
    tir, rgb = (np.where(is_valid, values, 0) for values in (tir_shifts, rgb_shifts))
    tir, rgb = (
        is_valid * (values - values.sum(1, keepdims=True) / count.clip(1)) for values in (tir, rgb)
    )
    upright, mirrored = (np.abs((tir * values).sum(axis=1)) for values in (rgb.conj(), rgb))
    variances = (np.abs(tir) ** 2).sum(axis=1) * (np.abs(rgb) ** 2).sum(axis=1)
    explained = np.maximum(upright, mirrored) ** 2 / (variances + 1e-30)
    return np.where(count[:, 0] >= max(_MIN_SPANS, len(tir_shifts) / 2) * 0.75, 1 - explained, 1)


def _interpolate_minimum(offsets_s: np.ndarray, costs: np.ndarray) -> float:
    """Locate the minimum of `costs` between samples by parabolic interpolation."""
    index = int(np.clip(costs.argmin(), 1, len(costs) - 2))
    before, center, after = costs[index - 1 : index + 2]
    fraction = (before - after) / (2 * max(before - 2 * center + after, 1e-12))
    return float(offsets_s[index] + _OFFSET_STEP_S * np.clip(fraction, -1, 1))
