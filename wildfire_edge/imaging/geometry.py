"""Transforms between each camera's pixels and the network's input grid.

The grid is the thermal frame (the RGB frame if there is no thermal camera), letterboxed to the
input size. It keeps that camera's lens distortion, so no pixel is cropped. The RGB frame is warped
to match. Grid coordinates continue past the grid's edges, where they locate the rest of a wider RGB
frame.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import FieldsOfView
from wildfire_edge.core.lens import Lens
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Camera, Rig

# Accepts 854x480 as a rescaled 1920x1080, but not 640x514 as 640x512.
_ASPECT_TOLERANCE = 0.003
_MAX_EXTENT_MARGIN_PX = 4096  # Bounds the memory of a mask on the extended grid.
_OUTLINE_POINTS_PER_SIDE = 16
_MAX_INWARD_STEPS, _INWARD_STEP_FACTOR = 100, 0.95

Alignment = Literal["calibrated", "nominal", "assumed"]
"""The source of the transform between the cameras. Equal frame sizes count as calibrated."""


@dataclass(frozen=True, eq=False)
class _Homography:
    matrix: np.ndarray

    def forward(self, points: np.ndarray) -> np.ndarray:
        return apply_homography(self.matrix, points)

    def backward(self, points: np.ndarray) -> np.ndarray:
        return apply_homography(self._inverse, points)

    @locked_cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.matrix)


@dataclass(frozen=True)
class _LensStep:
    lens: Lens
    is_inverse: bool

    def forward(self, points: np.ndarray) -> np.ndarray:
        return self.lens.undistort(points) if self.is_inverse else self.lens.distort(points)

    def backward(self, points: np.ndarray) -> np.ndarray:
        return self.lens.distort(points) if self.is_inverse else self.lens.undistort(points)


def apply_homography(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a homography to (..., 2) points. Points behind the camera become NaN."""
    points = np.asarray(points, np.float64)
    if not points.size:
        return points
    # OpenCV is several times faster than a matrix product with two columns.
    is_affine = matrix[2].tolist() == [0, 0, 1]
    projected = cv2.transform(points.reshape(1, -1, 2), matrix[:2] if is_affine else matrix)
    if not is_affine:
        projected = projected[..., :2] / np.where(
            projected[..., 2:] > 0, projected[..., 2:], np.nan
        )
    return projected.reshape(points.shape)


def build_centered_scaling(
    source: Size, target: Size, scale_x: float, scale_y: float
) -> _Homography:
    """Return the transform that scales an image of size `source` and centers it in `target`."""
    shift_x = (target[0] - 1 - scale_x * (source[0] - 1)) / 2
    shift_y = (target[1] - 1 - scale_y * (source[1] - 1)) / 2
    return _Homography(np.array([[scale_x, 0, shift_x], [0, scale_y, shift_y], [0, 0, 1]]))


def get_pixel_centers(size: Size, rows: range | None = None) -> np.ndarray:
    """Return the x and y of each pixel center as (height, width, 2), optionally for some `rows`."""
    return np.dstack(np.meshgrid(range(size[0]), rows or range(size[1]))).astype(np.float64)


def sample_outline(origin: tuple[int, int], size: Size) -> np.ndarray:
    """Return (N, 2) points along the outermost pixel centers of a window, clockwise."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * np.subtract(size, 1) + origin
    sides = np.linspace(corners, np.roll(corners, -1, 0), _OUTLINE_POINTS_PER_SIDE, False, axis=1)
    return sides.reshape(-1, 2)


def find_set_pixels(mask: np.ndarray) -> np.ndarray:
    """Return the (N, 2) int32 x and y of a bool mask's set pixels, in row-major order."""
    # On a sparse mask, np.argwhere is several times slower, as is some builds' cv2.findNonZero.
    y, x = np.divmod(np.flatnonzero(mask).astype(np.int32), np.int32(mask.shape[1]))
    return np.column_stack([x, y])


def is_inside_frame(points: np.ndarray, size: Size, tolerance: float = 0.5) -> np.ndarray:
    """Return whether each point is within `tolerance` pixels of the frame's pixel centers."""
    x, y = points[..., 0], points[..., 1]
    return (
        (x >= -tolerance)
        & (x < size[0] - 1 + tolerance)
        & (y >= -tolerance)
        & (y < size[1] - 1 + tolerance)
    )


@dataclass(frozen=True, eq=False)
class GridTransform:
    """The transform between one camera's pixels and the grid. Points are (..., 2) x and y."""

    size: Size
    grid_size: Size
    _steps: tuple[_Homography | _LensStep, ...]

    def from_grid(self, points: np.ndarray) -> np.ndarray:
        """Map grid coordinates to camera pixel coordinates."""
        for step in self._steps:
            points = step.forward(np.asarray(points, np.float64))
        return points

    def to_grid(self, points: np.ndarray) -> np.ndarray:
        """Map camera pixel coordinates to grid coordinates."""
        for step in reversed(self._steps):
            points = step.backward(np.asarray(points, np.float64))
        return points

    def to_extended_grid(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 2) points like `to_grid`, but always to finite, bounded coordinates.

        A point that has no position on the grid's plane, as in the corner of a fisheye image, is
        moved toward the center of the grid until it has one.
        """
        mapped = self.to_grid(points)
        for step in range(1, _MAX_INWARD_STEPS):
            if not (is_invalid := np.isnan(mapped[:, 0])).any():
                break
            center = self.from_grid(np.divide(self.grid_size, 2))
            offsets = (points[is_invalid] - center) * _INWARD_STEP_FACTOR**step
            mapped[is_invalid] = self.to_grid(center + offsets)
        upper_limit = max(self.grid_size) + _MAX_EXTENT_MARGIN_PX
        return np.fmin(np.fmax(mapped, -_MAX_EXTENT_MARGIN_PX), upper_limit)

    @locked_cached_property
    def outline(self) -> np.ndarray:
        """(N, 2) vertices of the frame's border on the extended grid, in pixel-edge coordinates."""
        return self.to_extended_grid(sample_outline((0, 0), self.size)) + 0.5

    @locked_cached_property
    def pixels_per_cell(self) -> float:
        """The number of camera pixels that one grid pixel spans, at the center of the grid."""
        center = np.divide(self.grid_size, 2)
        origin, right, below = self.from_grid(center + np.array([[0, 0], [1, 0], [0, 1]]))
        return float(max(np.linalg.norm(right - origin), np.linalg.norm(below - origin)))

    def to_camera(self, mask: np.ndarray) -> np.ndarray:
        """Resample a bool grid mask to the camera's resolution. Pixels off the grid are False."""
        image = mask.view(np.uint8)
        if self._matrix is None:
            return cv2.remap(image, self._remap_table, None, cv2.INTER_NEAREST).view(bool)
        resampled = cv2.warpPerspective(image, self._matrix, self.size, flags=cv2.INTER_NEAREST)
        return resampled.view(bool)

    def to_camera_conservative(self, mask: np.ndarray) -> np.ndarray:
        """Resample like `to_camera`, but keep set pixels that nearest-neighbor sampling skips."""
        resampled = self.to_camera(mask)
        if len(cells := find_set_pixels(mask)):
            points = self.from_grid(cells)
            in_frame = points[
                is_inside_frame(points, self.size, max(1, self.pixels_per_cell) / 2 + 0.02)
            ]
            x, y = np.floor(in_frame + 0.5).clip(0, np.subtract(self.size, 1)).astype(int).T
            resampled[y, x] = True
        return resampled

    @locked_cached_property
    def _matrix(self) -> np.ndarray | None:
        matrix = np.eye(3)
        for step in self._steps:
            if not isinstance(step, _Homography):
                return None
            matrix = step.matrix @ matrix
        # Shift by 0.001 pixels so that rounding ties break the same way in every row and column.
        return matrix @ np.array([[1, 0, -1e-3], [0, 1, -1e-3], [0, 0, 1]])

    @locked_cached_property
    def _remap_table(self) -> np.ndarray:
        cells = np.empty((self.size[1], self.size[0], 2), np.int16)
        # Work in bands to limit memory use: a photo can have 48 megapixels.
        for top in range(0, self.size[1], 128):
            rows = range(top, min(top + 128, self.size[1]))
            points = self.to_grid(get_pixel_centers(self.size, rows))
            cells[top : top + 128] = np.nan_to_num(points, nan=-1).clip(-1, 32767).round()
        return cells


@dataclass(frozen=True, eq=False)
class Geometry:
    """The grid size and each camera's transform, which is None for an absent camera."""

    grid_size: Size
    rgb: GridTransform | None
    tir: GridTransform | None
    alignment: Alignment = "calibrated"

    @locked_cached_property
    def extent(self) -> tuple[int, int, int, int]:
        """(left, top, right, bottom) on the extended grid, around the grid and the RGB frame."""
        first, last = np.zeros(2), np.array(self.grid_size)
        if self.rgb and self.tir:
            margin = 1 + 1 / self.rgb.pixels_per_cell
            first = np.minimum(first, np.floor(self.rgb.outline.min(axis=0) - margin))
            last = np.maximum(last, np.ceil(self.rgb.outline.max(axis=0) + margin))
        return int(first[0]), int(first[1]), int(last[0]), int(last[1])


@lru_cache(maxsize=24)
def build_geometry(
    grid: Size,
    rgb_size: Size | None,
    tir_size: Size | None,
    rig: Rig,
    fov_deg: FieldsOfView = (None, None),
) -> Geometry:
    """Build the transforms for a grid size, two frame sizes and a rig. The result is cached.

    `fov_deg` comes from the frames' metadata, and applies to a camera that `rig` does not describe.
    Raises FrameError if a frame's aspect ratio differs from the calibrated one.
    """
    reference_size = tir_size or rgb_size
    if reference_size is None:
        return Geometry(grid, None, None)
    scale = max(reference_size[0] / grid[0], reference_size[1] / grid[1])
    letterbox = build_centered_scaling(grid, reference_size, scale, scale)
    reference_transform = GridTransform(reference_size, grid, (letterbox,))
    if tir_size is None:
        return Geometry(grid, reference_transform, None)
    if rgb_size is None:
        return Geometry(grid, None, reference_transform)
    steps, alignment = _build_tir_to_rgb_steps(tir_size, rgb_size, rig, fov_deg)
    rgb_transform = GridTransform(rgb_size, grid, (letterbox, *steps))
    return Geometry(grid, rgb_transform, reference_transform, alignment)


def build_window_transform(size: Size, grid: Size) -> GridTransform:
    """Return the transform that copies a frame of `size` to the grid's top-left corner."""
    return GridTransform(size, grid, (_Homography(np.eye(3)),))


def build_rgb_to_thermal_transform(rig: Rig, rgb_size: Size, tir_size: Size) -> GridTransform:
    """Return the RGB camera's transform, using the thermal frame's pixels as the grid."""
    steps, _ = _build_tir_to_rgb_steps(tir_size, rgb_size, rig, (None, None))
    return GridTransform(rgb_size, tir_size, tuple(steps))


def _get_focal_length_px(
    camera: Camera, size: Size, metadata_fov_deg: float | None
) -> float | None:
    if camera.lens and camera.resolution:
        return camera.lens.fx * size[0] / camera.resolution[0]
    fov_deg = camera.fov_deg or metadata_fov_deg
    return Lens.from_fov(size, fov_deg).fx if fov_deg else None


def _estimate_scale(
    tir_size: Size, rgb_size: Size, rig: Rig, fov_deg: FieldsOfView
) -> tuple[float, Alignment]:
    """Return the RGB pixels per thermal pixel of two cameras with one optical axis."""
    is_same_size = rgb_size == tir_size
    rgb_focal_px, tir_focal_px = (
        _get_focal_length_px(camera, size, metadata_fov_deg)
        for camera, size, metadata_fov_deg in zip(
            (rig.rgb, rig.tir), (rgb_size, tir_size), fov_deg, strict=True
        )
    )
    if not (rgb_focal_px and tir_focal_px):
        # Datasets, and cameras that register on board, deliver frames of equal size.
        return rgb_size[0] / tir_size[0], "calibrated" if is_same_size else "assumed"
    if is_same_size and not (rig.rgb.lens or rig.rgb.fov_deg):
        # An RGB image that was cropped to the thermal view usually keeps its original EXIF tags.
        return 1, "calibrated" if math.isclose(rgb_focal_px, tir_focal_px) else "assumed"
    return rgb_focal_px / tir_focal_px, "nominal"


def _build_tir_to_rgb_steps(
    tir_size: Size, rgb_size: Size, rig: Rig, fov_deg: FieldsOfView
) -> tuple[list[_Homography | _LensStep], Alignment]:
    if (matrix := rig.homography) is None:
        scale, alignment = _estimate_scale(tir_size, rgb_size, rig, fov_deg)
        return [build_centered_scaling(tir_size, rgb_size, scale, scale)], alignment
    steps: list[_Homography | _LensStep] = [build_calibration_scaling("tir", rig.tir, tir_size)]
    if (lens := rig.tir.distortion_model) and lens.has_distortion:
        steps.append(_LensStep(lens.extrapolate(rig.tir.resolution or tir_size), is_inverse=True))
    steps.append(_Homography(-matrix if matrix[2, 2] < 0 else matrix))
    if (lens := rig.rgb.distortion_model) and lens.has_distortion:
        steps.append(_LensStep(lens, is_inverse=False))
    rgb_scaling = build_calibration_scaling("rgb", rig.rgb, rgb_size)
    steps.append(_Homography(np.linalg.inv(rgb_scaling.matrix)))
    return steps, "calibrated" if rig.is_aligned else "nominal"


def build_calibration_scaling(name: CameraName, camera: Camera, size: Size) -> _Homography:
    """Return the transform from a frame of `size` to the camera's calibrated resolution.

    Raises FrameError if the aspect ratios differ.
    """
    calibrated = camera.resolution or size
    scale_x, scale_y = calibrated[0] / size[0], calibrated[1] / size[1]
    if abs(scale_x / scale_y - 1) > _ASPECT_TOLERANCE:
        raise FrameError(
            name,
            f"The rig file's {name} camera was calibrated at {calibrated[0]}x{calibrated[1]}, but "
            f"the frame is {size[0]}x{size[1]}, which has a different aspect ratio. Use the "
            "calibrated camera mode, or calibrate this one.",
        )
    return build_centered_scaling(size, calibrated, scale_x, scale_y)
