"""Estimate the camera's frame-to-frame homography with sparse optical flow."""

from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.core.frames import RgbPixels
from wildfire_edge.imaging.geometry import GridTransform

_THUMBNAIL_SIDE_PX = 160
_POINTS_PER_SIDE = 8
_MIN_INLIERS = 16
_RANSAC_THRESHOLD_PX = 0.5  # in thumbnail pixels
_MAX_SCALE_CHANGE = 1.5


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A downsampled uint8 grayscale frame for optical flow."""

    gray: np.ndarray
    stride: int
    """The subsampling step. A 2x area downscale follows it."""
    transform: GridTransform

    @classmethod
    def from_frame(cls, pixels: RgbPixels, transform: GridTransform) -> "Thumbnail":
        """Downsample an RGB or thermal frame of any dtype.

        Contrast is normalized by the interquartile range, so that fire does not affect it.
        """
        size = transform.size
        stride = max(1, min(round(max(size) / (2 * _THUMBNAIL_SIDE_PX)), min(size) // 2))
        sample = pixels[::stride][:, ::stride]
        sample = (sample if sample.ndim == 2 else sample[..., sample.shape[2] // 2]).astype("f4")
        even_sized = sample[: len(sample) & ~1, : sample.shape[1] & ~1]
        resized = cv2.resize(even_sized, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        resized[~np.isfinite(resized)] = 0
        values = np.sort(resized[::4, ::4], axis=None)
        q1, median, q3 = (float(values[len(values) * quartile // 4]) for quartile in (1, 2, 3))
        gray = (resized - median) * (48 / max(q3 - q1, 1e-3)) + 128
        return cls(gray.clip(0, 255).astype(np.uint8), stride, transform)

    def to_grid(self, points: np.ndarray) -> np.ndarray:
        """Convert (N, 2) thumbnail coordinates to network grid coordinates."""
        return self.transform.to_grid((2 * points + 0.5) * self.stride)


def estimate_homography(previous: Thumbnail, current: Thumbnail) -> np.ndarray | None:
    """Return the (3, 3) homography between two frames on the grid, or None if it is unreliable."""
    shape = previous.gray.shape
    if shape != current.gray.shape or min(shape) < 2 * _POINTS_PER_SIDE:
        return None
    homography = _fit_optical_flow(previous, current, (0, 0))
    if homography is None:
        # Abrupt motion or dropped frames can exceed the search range of optical flow.
        initial_shift = _estimate_translation(previous.gray, current.gray)
        homography = _fit_optical_flow(previous, current, initial_shift)
    return homography


def _estimate_translation(previous: np.ndarray, current: np.ndarray) -> tuple[float, float]:
    """Estimate a shift of up to a third of the image by template matching its center."""
    top, left = (side // 3 for side in previous.shape)
    correlation = cv2.matchTemplate(current, previous[top:-top, left:-left], cv2.TM_CCOEFF_NORMED)
    x, y = cv2.minMaxLoc(correlation)[3]
    return x - left, y - top


def _fit_optical_flow(
    previous: Thumbnail, current: Thumbnail, initial_shift: tuple[float, float]
) -> np.ndarray | None:
    xs, ys = (np.linspace(6, side - 7, _POINTS_PER_SIDE) for side in previous.gray.shape[::-1])
    starts = np.dstack(np.meshgrid(xs, ys)).reshape(-1, 2).astype("f4")
    ends, status, _ = cv2.calcOpticalFlowPyrLK(
        previous.gray,
        current.gray,
        starts,
        (starts + initial_shift).astype("f4"),
        winSize=(13, 13),
        maxLevel=2,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    starts, ends = previous.to_grid(starts), current.to_grid(ends.reshape(-1, 2))
    is_valid = (status.ravel() == 1) & np.isfinite(starts + ends).all(axis=1)
    if is_valid.sum() < _MIN_INLIERS:
        return None
    threshold_px = _RANSAC_THRESHOLD_PX * 2 * current.stride / current.transform.pixels_per_cell
    homography, inliers = cv2.findHomography(
        starts[is_valid], ends[is_valid], cv2.RANSAC, threshold_px, maxIters=200
    )
    if homography is None or inliers.sum() < _MIN_INLIERS:
        return None
    # The Jacobian determinant at the grid's corners is near 1 between consecutive frames.
    width, height = current.transform.grid_size
    corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]])
    area_scales = np.linalg.det(homography) / (corners @ homography[2]) ** 3
    is_plausible = (area_scales > _MAX_SCALE_CHANGE**-2) & (area_scales < _MAX_SCALE_CHANGE**2)
    return homography if is_plausible.all() else None
