"""Simulated camera model and aircraft pose."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.lens import Lens
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Mount
from wildfire_edge.imaging.geometry import get_pixel_centers


@dataclass(frozen=True)
class SimulatedPose:
    """Aircraft position, in meters from the center of the fire area, and gimbal attitude."""

    east_m: float
    north_m: float
    height_m: float
    yaw_deg: float
    """The heading, clockwise from north."""
    pitch_deg: float
    """The angle above the horizon; -90 is nadir."""
    roll_deg: float = 0.0

    @property
    def rotation(self) -> np.ndarray:
        """The 3x3 rotation from the gimbal frame (right, down, forward) to east-north-up."""
        level_to_enu = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
        yaw, pitch = (
            _build_rotation_matrix(0, 0, -self.yaw_deg),
            _build_rotation_matrix(self.pitch_deg, 0, 0),
        )
        return yaw @ pitch @ level_to_enu @ _build_rotation_matrix(0, 0, self.roll_deg)


def _build_rotation_matrix(*degrees: float) -> np.ndarray:
    return cv2.Rodrigues(np.radians(degrees))[0]


@dataclass(frozen=True)
class SimulatedCamera:
    """A pinhole camera with radial distortion, a mounting error and its own clock."""

    size: Size
    horizontal_fov_deg: float
    rate_hz: float = 30.0
    k1: float = 0.0
    """Radial distortion coefficient k1."""
    mount_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Rotation vector from the camera frame (right, down, forward) to the gimbal frame."""
    clock_offset_s: float = 0.0
    clock_drift_ppm: float = 0.0

    @property
    def lens(self) -> Lens:
        """The intrinsics and distortion coefficients."""
        pinhole = Lens.from_fov(self.size, self.horizontal_fov_deg)
        distortion = (self.k1, 0, 0, 0) if self.k1 else ()
        return Lens.from_matrix(pinhole.matrix, distortion, "pinhole")

    @property
    def mount(self) -> np.ndarray:
        """`mount_deg` as a 3x3 rotation matrix."""
        return _build_rotation_matrix(*self.mount_deg)

    @property
    def rig_mount(self) -> Mount:
        """`mount_deg` as the yaw, pitch and roll that a rig file stores."""
        (_, _, r02), (r10, r11, r12), (_, _, r22) = self.mount
        angles = np.arctan2(r02, r22), -np.arcsin(r12), np.arctan2(r10, r11)
        yaw_deg, pitch_deg, roll_deg = np.degrees(angles).tolist()
        return Mount(yaw_deg=yaw_deg, pitch_deg=pitch_deg, roll_deg=roll_deg)

    def to_timestamp_ns(self, time_s: float) -> int:
        """Convert true time to a timestamp on this camera's clock."""
        return round((time_s * (1 + self.clock_drift_ppm * 1e-6) + self.clock_offset_s) * NS_PER_S)

    @property
    def camera_frame_rays(self) -> np.ndarray:
        """(height, width, 3) float32 ray direction per pixel, as right, down and forward."""
        return _compute_camera_frame_rays(self.lens, self.size)

    def compute_rays(self, pose: SimulatedPose) -> np.ndarray:
        """Compute the (height, width, 3) float32 east-north-up ray direction of each pixel."""
        return cv2.transform(self.camera_frame_rays, pose.rotation @ self.mount)


@lru_cache(maxsize=4)
def _compute_camera_frame_rays(lens: Lens, size: Size) -> np.ndarray:
    points = get_pixel_centers(size)
    undistorted = lens.undistort(points) if lens.has_distortion else points
    normalized = ((undistorted - (lens.cx, lens.cy)) / (lens.fx, lens.fy)).astype(np.float32)
    return np.dstack([normalized, np.ones(normalized.shape[:2], np.float32)])
