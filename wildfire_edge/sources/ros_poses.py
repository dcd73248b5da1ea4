"""Combine ROS position, height and orientation messages into poses."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.pose import Attitude, NoPose, Pose, is_valid_position
from wildfire_edge.sources.pose_buffer import PoseBuffer
from wildfire_edge.sources.ros_images import get_stamp_ns

POSITION_TYPES = ("sensor_msgs/msg/NavSatFix",)
HEIGHT_TYPES = ("std_msgs/msg/Float64", "std_msgs/msg/Float32")
ATTITUDE_TYPES = (
    "sensor_msgs/msg/Imu",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/QuaternionStamped",
)
_MAX_HEIGHT_AGE_NS = NS_PER_S
_MAX_PENDING_ATTITUDES = 1024


class PoseAssembler:
    """Emits a pose for each orientation message, at its interpolated position. Not thread-safe.

    Args:
        emit_pose: Receives each pose and its timestamp in nanoseconds.
        attitude_of: The body whose orientation the messages describe.
        takeoff_altitude_m: The NavSatFix altitude of the take-off point. Without it, the height
            above take-off comes from `add_height`.
    """

    def __init__(
        self,
        emit_pose: Callable[[Pose | NoPose, int], None],
        attitude_of: Literal["airframe", "gimbal"] = "airframe",
        takeoff_altitude_m: float | None = None,
    ) -> None:
        self._emit_pose, self._attitude_of = emit_pose, attitude_of
        self._takeoff_altitude_m = takeoff_altitude_m
        self._positions = PoseBuffer()
        self._last_position_ns = -math.inf
        self._height_m, self._height_received_ns = math.nan, -math.inf
        self._pending: deque[tuple[int, Attitude | None]] = deque(maxlen=_MAX_PENDING_ATTITUDES)

    def add_height(self, message: Any, received_ns: int) -> None:
        """Add a Float64 or Float32 height above take-off, in meters. It has no header."""
        self._height_m, self._height_received_ns = message.data, received_ns

    def add_position(self, message: Any, received_ns: int) -> None:
        """Add a NavSatFix. `received_ns` is on the same clock as for `add_height`."""
        stamp_ns = get_stamp_ns(message)
        if stamp_ns < self._last_position_ns:  # The clock was reset, as by a bag played in a loop.
            self._positions = PoseBuffer()
            self._pending.clear()
        self._last_position_ns = stamp_ns
        self._positions.add_pose(self._convert_position(message, received_ns), stamp_ns)
        self._emit_pending_poses()

    def add_attitude(self, message: Any) -> None:
        """Add an Imu, a PoseStamped or a QuaternionStamped, in the frames of REP 103."""
        if hasattr(message, "orientation"):
            quaternion = None if message.orientation_covariance[0] == -1 else message.orientation
        else:
            quaternion = (
                message.pose.orientation if hasattr(message, "pose") else message.quaternion
            )
        attitude = quaternion and convert_orientation(quaternion, self._attitude_of)
        self._pending.append((get_stamp_ns(message), attitude))
        self._emit_pending_poses()

    def _convert_position(self, message: Any, received_ns: int) -> Pose | NoPose:
        if message.status.status < 0 or not is_valid_position(message.latitude, message.longitude):
            return NoPose("the GNSS receiver has no fix")
        # NavSatFix.altitude is ellipsoidal, up to 100 m from sea level, so it is not above_sea_m.
        if self._takeoff_altitude_m is not None:
            height_m = message.altitude - self._takeoff_altitude_m
        elif received_ns - self._height_received_ns <= _MAX_HEIGHT_AGE_NS:
            height_m = self._height_m
        else:
            height_m = math.nan
        variance = max(message.position_covariance[0], message.position_covariance[4])
        has_variance = message.position_covariance_type != 0 and 0 < variance < math.inf
        return Pose(
            "external",
            message.latitude,
            message.longitude,
            above_takeoff_m=height_m if math.isfinite(height_m) else None,
            position_error_m=math.sqrt(variance) if has_variance else None,
        )

    def _emit_pending_poses(self) -> None:
        while self._pending and self._pending[0][0] <= self._last_position_ns:
            stamp_ns, attitude = self._pending.popleft()
            pose = self._positions.get_pose(stamp_ns, 0)
            self._emit_pose(
                replace(pose, attitude=attitude) if isinstance(pose, Pose) else pose, stamp_ns
            )


def convert_orientation(quaternion: Any, of: Literal["airframe", "gimbal"]) -> Attitude | None:
    """Convert a rotation from forward-left-up to east-north-up. None if its norm is far from 1."""
    w, x, y, z = quaternion.w, quaternion.x, quaternion.y, quaternion.z
    if not 0.5 < math.hypot(w, x, y, z) < 2:
        return None
    # The half-angle form is exact in gimbal lock, the normal attitude of a nadir camera.
    half_sum, half_difference = math.atan2(z + x, w - y), math.atan2(z - x, w + y)
    pitch_down = 2 * math.atan2(math.hypot(w + y, z - x), math.hypot(w - y, z + x)) - math.pi / 2
    return Attitude(
        (90 - math.degrees(half_sum + half_difference)) % 360,
        -math.degrees(pitch_down),
        math.remainder(math.degrees(half_sum - half_difference), 360),
        of,
    )
