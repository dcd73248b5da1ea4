"""Back-project points on the network grid to viewing rays."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.health import Flag
from wildfire_edge.core.lens import Lens
from wildfire_edge.core.pose import GeolocationFailure
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.geometry import (
    Geometry,
    GridTransform,
    build_calibration_scaling,
    build_rgb_to_thermal_transform,
    get_pixel_centers,
)
from wildfire_edge.runtime.regions import Region
from wildfire_edge.runtime.result import Result

_LATTICE_STEP_PX = 8  # For a grid without RGB tiles around it.
# Relative standard deviations of the focal length. A nominal field of view ignores lens distortion
# and video cropping, so it is less accurate than calibrated intrinsics.
_CALIBRATED_SCALE_ERROR, _NOMINAL_SCALE_ERROR = 0.005, 0.05


@dataclass(frozen=True, eq=False)
class RayProjector:
    """A camera model that maps grid points to unit rays in the mount frame."""

    transform: GridTransform
    lens: Lens
    to_calibration_pixels: np.ndarray
    """(3, 3) affine transform from frame pixels to the pixels of the lens calibration."""
    scale_error: float
    """The relative standard deviation of the focal length."""
    mount_axes: np.ndarray
    """(3, 3): the mount's right, down and forward axes, as rows, in camera coordinates."""
    extent: tuple[int, int, int, int]
    """(left, top, right, bottom): the part of the extended grid that can contain regions."""

    def unproject_grid_points(self, points: np.ndarray) -> np.ndarray:
        """Convert (..., 2) pixel-edge grid coordinates to unit (right, down, forward) rays."""
        return self.unproject_pixels(self.transform.from_grid(points - 0.5))

    def unproject_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (..., 2) frame pixel coordinates to unit (right, down, forward) rays."""
        lens, affine = self.lens, self.to_calibration_pixels
        pixels = pixels @ affine[:2, :2].T + affine[:2, 2]
        undistorted = lens.undistort(pixels) if lens.has_distortion else pixels
        normalized = (undistorted - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
        homogeneous = np.concatenate([normalized, np.ones_like(normalized[..., :1])], axis=-1)
        rays = homogeneous @ self.mount_axes.T
        return rays / np.linalg.norm(rays, axis=-1, keepdims=True)

    @property
    def lattice_step_px(self) -> int:
        """The distance between lattice points, in grid pixels."""
        scale = np.subtract(self.extent[2:], self.extent[:2]).max() / max(self.transform.grid_size)
        return max(round(_LATTICE_STEP_PX * scale), _LATTICE_STEP_PX)

    @locked_cached_property  # Sink threads share instances through _build_ray_projector's cache.
    def lattice_rays(self) -> np.ndarray:
        """(rows, columns, 3) rays at every `lattice_step_px` grid pixels, covering `extent`."""
        left, top, right, bottom = self.extent
        step_px = self.lattice_step_px
        columns, rows = (-(-side // step_px) + 1 for side in (right - left, bottom - top))
        return self.unproject_grid_points(
            get_pixel_centers((columns, rows)) * step_px + (left, top)
        )


def uses_thermal(result: Result) -> bool:
    """Return whether the network input for `result` included a thermal frame."""
    return result.tir_units is not None and Flag.RGB_ONLY not in result.flags


def is_clear_of_border(region: Region, result: Result) -> bool:
    """Return whether `region` is clear of the border of the camera that defines the grid."""
    geometry = result.geometry
    box, transform = (
        region.tir_box if geometry.tir else region.rgb_box,
        geometry.tir or geometry.rgb,
    )
    if box is None or transform is None:
        return False
    width, height = transform.size
    return min(box[0], box[1], width - box[2], height - box[3]) >= 1


def get_ray_projector(
    result: Result, rig: Rig, fov_deg: float | None, *, is_thermal: bool
) -> RayProjector | GeolocationFailure:
    """Return the camera model for `result`, or a failure if the field of view is unknown.

    `fov_deg` comes from the pose metadata, and describes the camera that defines the grid.
    """
    if result.geometry.tir is None and Flag.RGB_ONLY not in result.flags:
        fov_deg = None  # It describes the thermal camera, which has not delivered a frame yet.
    return _build_ray_projector(result.geometry, rig, fov_deg, is_thermal=is_thermal)


@lru_cache(maxsize=8)
def _build_ray_projector(
    geometry: Geometry, rig: Rig, pose_fov_deg: float | None, *, is_thermal: bool
) -> RayProjector | GeolocationFailure:
    source_name: CameraName = "tir" if is_thermal else "rgb"
    grid_name: CameraName = "tir" if geometry.tir else "rgb"
    # One camera's intrinsics apply to the other's pixels only if the rig is aligned.
    names: list[CameraName] = ["tir", "rgb"] if rig.is_aligned else [source_name]
    for name in names:
        transform, camera = select_camera(geometry, name), select_camera(rig, name)
        pose_fov_applies = name == grid_name and not camera.crop
        fov_deg = camera.fov_deg or (pose_fov_deg if pose_fov_applies else None)
        if transform and camera.lens:
            lens, scale_error = camera.lens, _CALIBRATED_SCALE_ERROR
            if name == "tir":  # The grid is extended past the thermal frame with this model.
                lens = lens.extrapolate(camera.resolution or transform.size)
            affine = build_calibration_scaling(name, camera, transform.size).matrix
        elif transform and fov_deg:
            lens, scale_error = Lens.from_fov(transform.size, fov_deg), _NOMINAL_SCALE_ERROR
            affine = np.eye(3)
        else:
            continue
        projector = RayProjector(transform, lens, affine, scale_error, np.eye(3), geometry.extent)
        if name == "rgb" and rig.is_aligned:
            return _rotate_to_thermal_axes(projector, rig)
        return projector
    return build_fov_failure(source_name)


def build_fov_failure(name: CameraName) -> GeolocationFailure:
    """Return the failure for a camera whose field of view is unknown."""
    return GeolocationFailure(
        f"the {'thermal' if name == 'tir' else 'RGB'} camera's field of view is unknown",
        f"Set it (`{name}_fov`), or use a rig with {name}.fov_deg or a calibration.",
    )


def _rotate_to_thermal_axes(rgb: RayProjector, rig: Rig) -> RayProjector:
    """Express the RGB camera's rays in the thermal camera's frame, which `rig.mount` describes."""
    size, lens = rig.tir.resolution or rgb.transform.grid_size, rig.tir.lens
    principal_point = (lens.cx, lens.cy) if lens else np.subtract(size, 1) / 2
    thermal_pixels = np.add(principal_point, [[0, 0], [1, 0]])
    rgb_pixels = build_rgb_to_thermal_transform(rig, rgb.transform.size, size).from_grid(
        thermal_pixels
    )
    forward, right_neighbor = rgb.unproject_pixels(rgb_pixels)
    down = np.cross(forward, right_neighbor)
    down /= np.linalg.norm(down)
    return replace(rgb, mount_axes=np.array([np.cross(down, forward), down, forward]))
