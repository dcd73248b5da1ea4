"""Interpolate the aircraft's pose at a frame's capture time from MAVLink telemetry."""

import math
import threading
import time
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Literal, NamedTuple

from pymavlink.dialects.v20 import common as mavlink

from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.core.pose import Attitude, NoPose, Pose, is_valid_position
from wildfire_edge.ground_station.mavlink import quaternion
from wildfire_edge.ground_station.mavlink.connection import Message
from wildfire_edge.ground_station.mavlink.gimbal import GIMBAL_MESSAGE_TYPES, GimbalTracker
from wildfire_edge.ground_station.mavlink.timesync import MAX_SAMPLE_GAP_S, BootClock, TimeSeries

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

_TIMESTAMPED_TYPES = ("GLOBAL_POSITION_INT", "ATTITUDE", "ATTITUDE_QUATERNION", "SYSTEM_TIME")
_GPS_STATUS_TIMEOUT_S = 5.0
_LASER_COMPONENTS = frozenset(
    {
        *range(mavlink.MAV_COMP_ID_CAMERA, mavlink.MAV_COMP_ID_CAMERA6 + 1),
        mavlink.MAV_COMP_ID_GIMBAL,
        *range(mavlink.MAV_COMP_ID_GIMBAL2, mavlink.MAV_COMP_ID_GIMBAL6 + 1),
    }
)
_MAX_LASER_STEP_RATIO = 1.1  # A larger step is an edge, across which interpolation is wrong.
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MIN_UNIX_TIME_S, _MAX_UNIX_TIME_S = 1e9, 1e10


class _PositionSample(NamedTuple):
    latitude_deg: float
    longitude_deg: float
    above_takeoff_m: float
    above_sea_m: float
    error_m: float | None


class MavlinkPoseProvider:
    """A thread-safe pose provider fed with MAVLink messages. Host times use `time.monotonic`."""

    def __init__(self, gimbal_id: int | Literal["auto", "none"] = "none") -> None:
        quaternion.load_scipy_transform()  # Import now, not while the receive thread has the lock.
        self.gimbal = (
            None
            if gimbal_id == "none"
            else GimbalTracker(None if gimbal_id == "auto" else gimbal_id)
        )
        self.failure: NoPose | None = None
        """If not None, every pose query returns this NoPose."""
        self._condition = threading.Condition()
        self._clock = BootClock()
        self._gps_statuses: dict[str, tuple[float, Message]] = {}
        self._reset_history()

    def _reset_history(self) -> None:
        self._positions: TimeSeries[_PositionSample | None] = TimeSeries()
        self._quaternion_attitudes: TimeSeries[Rotation] = TimeSeries()
        self._euler_attitudes: TimeSeries[Rotation] = TimeSeries()
        self._laser_ranges_m: TimeSeries[float | None] = TimeSeries()  # By arrival time.
        self._latest_attitude: Rotation | None = None
        self._takeoff_position_deg: tuple[float, float] | tuple[None, None] = None, None
        self._boot_time: datetime | None = None
        self._first_arrival_s = math.inf

    @property
    def _attitudes(self) -> "TimeSeries[Rotation]":
        # Prefer ATTITUDE_QUATERNION. ArduPlane's ATTITUDE is for display: it includes trim, and is
        # rotated by 90 degrees while a tailsitter hovers.
        return self._quaternion_attitudes or self._euler_attitudes

    def handle_message(self, message: Message, arrived_s: float) -> None:
        """Record a message from any component of this aircraft."""
        message_type = message.get_type()
        with self._condition:
            if message_type in GIMBAL_MESSAGE_TYPES and self.gimbal:
                self.gimbal.handle_message(message, arrived_s, self._latest_attitude)
            elif message_type == "DISTANCE_SENSOR" and _is_camera_laser(message):
                self._laser_ranges_m.add(arrived_s, _parse_laser_range_m(message))
            elif message.get_srcComponent() != mavlink.MAV_COMP_ID_AUTOPILOT1:
                return
            elif message_type in ("GPS_RAW_INT", "GPS2_RAW"):
                self._gps_statuses[message_type] = arrived_s, message
            elif message_type in ("HEARTBEAT", "PARAM_VALUE") and self.gimbal:
                self.gimbal.mount_parameters.handle_message(message)
            elif message_type == "HOME_POSITION":
                position_deg = message.latitude / 1e7, message.longitude / 1e7
                is_valid = is_valid_position(*position_deg)
                self._takeoff_position_deg = position_deg if is_valid else (None, None)
            elif message_type in _TIMESTAMPED_TYPES:
                self._add_sample(message_type, message, arrived_s)
            else:
                return
            self._condition.notify_all()

    def add_timesync(self, requested_s: float, timestamp_s: float, arrived_s: float) -> None:
        """Record a TIMESYNC round trip. `timestamp_s` is on the autopilot's clock."""
        with self._condition:
            self._clock.add_timesync(requested_s, timestamp_s, arrived_s)

    def _add_sample(self, message_type: str, message: Message, arrived_s: float) -> None:
        timestamp_s = message.time_boot_ms / 1e3
        if self._clock.add_timestamp(timestamp_s, arrived_s):
            self._reset_history()
        self._first_arrival_s = min(self._first_arrival_s, arrived_s)
        if message_type == "GLOBAL_POSITION_INT":
            self._positions.add(timestamp_s, self._parse_position(message, arrived_s))
        elif message_type == "ATTITUDE":
            rotation = quaternion.parse_euler(message.yaw, message.pitch, message.roll)
            if rotation is not None:
                self._euler_attitudes.add(timestamp_s, rotation)
                if not self._quaternion_attitudes:
                    self._latest_attitude = rotation
        elif message_type == "ATTITUDE_QUATERNION":
            rotation = quaternion.parse_quaternion((message.q1, message.q2, message.q3, message.q4))
            if rotation is not None:
                self._quaternion_attitudes.add(timestamp_s, rotation)
                self._latest_attitude = rotation
        elif _MIN_UNIX_TIME_S < (unix_s := message.time_unix_usec / 1e6) < _MAX_UNIX_TIME_S:
            self._boot_time = _UNIX_EPOCH + timedelta(seconds=unix_s - timestamp_s)

    def _parse_position(self, message: Message, arrived_s: float) -> _PositionSample | None:
        """Return None without a 3D fix, when the autopilot sends zeros or dead reckoning."""
        statuses = [
            status
            for received_s, status in self._gps_statuses.values()
            if arrived_s - received_s < _GPS_STATUS_TIMEOUT_S
        ]
        fixes = [status for status in statuses if status.fix_type >= mavlink.GPS_FIX_TYPE_3D_FIX]
        latitude_deg, longitude_deg = message.lat / 1e7, message.lon / 1e7
        if (statuses and not fixes) or not is_valid_position(latitude_deg, longitude_deg):
            return None
        error_m = max((fix.h_acc for fix in fixes), default=0) / 1e3 or None
        altitudes_m = message.relative_alt / 1e3, message.alt / 1e3
        return _PositionSample(latitude_deg, longitude_deg, *altitudes_m, error_m)

    def __call__(self, pair: FramePair) -> Pose | NoPose:
        """Return the pose at the pair's capture time.

        Block until later samples arrive, for at most MAX_SAMPLE_GAP_S after the capture.
        """
        captured_s = (pair.captured_ns or 0) / NS_PER_S
        with self._condition:
            timeout_s = min(captured_s - time.monotonic(), 0) + MAX_SAMPLE_GAP_S
            self._condition.wait_for(lambda: not self._is_sample_pending(captured_s), timeout_s)
            return self.interpolate_pose(captured_s)

    def _is_sample_pending(self, host_s: float) -> bool:
        timestamp_s = self._clock.convert_to_device(host_s)
        return (
            self._positions.is_sample_pending(timestamp_s)
            or self._attitudes.is_sample_pending(timestamp_s)
            or self._laser_ranges_m.is_sample_pending(host_s + self._clock.latency_s)
            or bool(self.gimbal and self.gimbal.is_sample_pending(host_s + self._clock.latency_s))
        )

    def interpolate_pose(self, host_s: float) -> Pose | NoPose:
        """Return the pose at host time `host_s` from the samples received so far."""
        with self._condition:
            if self.failure:
                return self.failure
            if not self._positions:
                return NoPose("the autopilot has sent no position")
            timestamp_s = self._clock.convert_to_device(host_s)
            if not (bracket := self._positions.find_bracket(timestamp_s)):
                return NoPose("the autopilot's position is stale")
            before, after, fraction = bracket
            if before is None or after is None:
                return NoPose("the autopilot has no GPS fix")
            attitude = self._interpolate_attitude(host_s, timestamp_s)
            if isinstance(attitude, NoPose):
                return attitude
            eastward_deg = math.remainder(after.longitude_deg - before.longitude_deg, 360)
            return Pose(
                "mavlink",
                _lerp(before.latitude_deg, after.latitude_deg, fraction),
                math.remainder(before.longitude_deg + fraction * eastward_deg, 360),
                _lerp(before.above_takeoff_m, after.above_takeoff_m, fraction),
                _lerp(before.above_sea_m, after.above_sea_m, fraction),
                attitude,
                self._boot_time + timedelta(seconds=timestamp_s) if self._boot_time else None,
                after.error_m,
                laser_range_m=self._interpolate_laser_range_m(host_s + self._clock.latency_s),
                takeoff_latitude_deg=self._takeoff_position_deg[0],
                takeoff_longitude_deg=self._takeoff_position_deg[1],
            )

    def _interpolate_laser_range_m(self, arrival_s: float) -> float | None:
        # Without a gimbal's attitude, the laser's direction is unknown.
        if not (self.gimbal and (bracket := self._laser_ranges_m.find_bracket(arrival_s))):
            return None
        before_m, after_m, fraction = bracket
        if not (before_m and after_m):
            return None
        is_continuous = max(before_m, after_m) < _MAX_LASER_STEP_RATIO * min(before_m, after_m)
        return _lerp(before_m, after_m, fraction) if is_continuous else None

    def _interpolate_attitude(self, host_s: float, timestamp_s: float) -> Attitude | NoPose:
        if not (bracket := self._attitudes.find_bracket(timestamp_s)):
            return NoPose("the autopilot's attitude is stale or missing")
        rotation: Rotation | NoPose = quaternion.slerp(*bracket)
        body: Literal["airframe", "gimbal"] = "airframe"
        if self.gimbal and self.gimbal.is_expected(host_s - self._first_arrival_s):
            arrival_s = host_s + self._clock.latency_s
            rotation = self.gimbal.interpolate_rotation(arrival_s, rotation)
            if isinstance(rotation, NoPose):
                return rotation
            body = "gimbal"
        yaw_deg, pitch_deg, roll_deg = map(math.degrees, quaternion.convert_to_euler(rotation))
        return Attitude(yaw_deg, pitch_deg, roll_deg, body)


def _is_camera_laser(message: Message) -> bool:
    """Return whether a DISTANCE_SENSOR measures along the optical axis, unlike an altimeter."""
    return (
        message.get_srcComponent() in _LASER_COMPONENTS
        and message.type == mavlink.MAV_DISTANCE_SENSOR_LASER
        and message.orientation == mavlink.MAV_SENSOR_ROTATION_NONE
    )


def _parse_laser_range_m(message: Message) -> float | None:
    is_in_range = message.min_distance < message.current_distance < message.max_distance
    # A signal quality of 1 means an invalid signal, and 0 means unknown.
    return message.current_distance / 100 if is_in_range and message.signal_quality != 1 else None


def _lerp(start: float, end: float, fraction: float) -> float:
    return start + fraction * (end - start)
