"""The aircraft's position and attitude at a frame's capture time, and their uncertainty."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np

from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.rig import Mount


@dataclass(frozen=True)
class Attitude:
    """Intrinsic yaw, pitch and roll rotations, in that order, from level and facing north."""

    yaw_deg: float
    """Clockwise from true north."""
    pitch_deg: float
    """Positive up; -90 is nadir."""
    roll_deg: float
    """Positive when the right side is down."""
    of: Literal["airframe", "gimbal"]
    """The body that the angles describe. The rig's `mount` rotates from it to the camera."""


@dataclass(frozen=True)
class Pose:
    """A WGS 84 position, with altitudes and attitude where the source provides them."""

    source: Literal["mavlink", "srt", "xmp", "simulator", "external"]
    latitude_deg: float
    longitude_deg: float
    above_takeoff_m: float | None = None
    above_sea_m: float | None = None
    attitude: Attitude | None = None
    time: datetime | None = None
    """Capture time. Naive if the source has no time zone."""
    position_error_m: float | None = None
    """Horizontal standard deviation, if the source provides it."""
    fov_deg: float | None = None
    """Horizontal field of view of the camera that defines the grid, if the source provides it."""
    laser_range_m: float | None = None
    """The slant range along the optical axis, if a laser rangefinder measured a valid one."""
    takeoff_latitude_deg: float | None = None
    """The point that `above_takeoff_m` refers to. It ties the altitude to an elevation model."""
    takeoff_longitude_deg: float | None = None


@dataclass(frozen=True)
class NoPose:
    """The reason why a frame has no pose."""

    reason: str
    """User-facing text. It contains no numbers, so that equal reasons can be grouped and counted.
    """


PoseProvider = Callable[[FramePair], Pose | NoPose]
"""Returns a frame pair's pose. Runs on sink threads, and may block briefly for the next sample."""


@dataclass(frozen=True)
class GeolocationFailure:
    """The reason why a detection cannot be geolocated."""

    reason: str
    """A user-facing clause without numbers or option names, for maps, reports and alerts."""
    hint: str | None = None
    """A sentence that names the setting to change, if one would help. The Locator logs it once."""


@dataclass(frozen=True)
class PoseErrors:
    """Standard deviations of a pose. The defaults assume non-RTK GPS and a magnetic compass."""

    position_m: float = 2.5
    """The standard deviation of the position along each horizontal axis."""
    tilt_deg: float = 1.0
    heading_deg: float = 3.0


@dataclass(frozen=True)
class Ground:
    """The level plane onto which detections are projected where nothing measures the ground."""

    height_m: float = 0.0
    above: Literal["take-off", "sea level"] = "take-off"
    error_m: float = 10.0
    """Standard deviation of the camera's height above a stated plane or an elevation model."""
    is_stated: bool = False
    relief_m: float = 60.0
    """Standard deviation of the terrain's height about a plane that is not stated."""

    def compute_error_m(self, camera_height_m: float) -> float:
        """Return the standard deviation of the ground's height at a camera height above it."""
        if self.is_stated or not self.relief_m:
            return self.error_m
        # An aircraft that is far above its take-off point has probably followed rising ground.
        return math.hypot(self.error_m, max(self.relief_m, camera_height_m / 3))

    @property
    def source(self) -> str:
        """A description of where the ground height came from, and of its datum."""
        return f"{'stated' if self.is_stated else 'assumed'}, above {self.above}"

    def __str__(self) -> str:
        plane = f"level, {self.height_m:g} ± {self.compute_error_m(0):.3g} m above {self.above}"
        return plane if self.is_stated else f"{plane}, except where its height is measured"


def is_valid_position(latitude_deg: float, longitude_deg: float) -> bool:
    """Return whether coordinates are in range and not (0, 0), which means no GPS fix."""
    is_in_range = abs(latitude_deg) <= 90 and abs(longitude_deg) <= 180
    return is_in_range and bool(latitude_deg or longitude_deg)


def compute_rotation_matrix(orientation: Attitude | Mount) -> np.ndarray:
    """Return the 3x3 rotation from the body frame (forward, right, down) to its parent frame.

    The parent frame of an Attitude is north, east, down. This runs on every frame, where scipy's
    Rotation is slower per call and slow to import.
    """
    angles = np.radians([orientation.yaw_deg, orientation.pitch_deg, orientation.roll_deg])
    (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
    yaw = np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]])
    pitch = np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
    return yaw @ pitch @ np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
