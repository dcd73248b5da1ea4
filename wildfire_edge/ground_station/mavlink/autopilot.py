"""Detect the autopilot on the link and request the telemetry needed for poses."""

import logging
import math
from collections import Counter, deque

from pymavlink.dialects.v20 import common as mavlink

from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.pose import NoPose
from wildfire_edge.ground_station.mavlink.connection import Message
from wildfire_edge.ground_station.mavlink.gimbal import GimbalTracker
from wildfire_edge.ground_station.mavlink.pose_provider import MavlinkPoseProvider

log = logging.getLogger(__name__)

_AUTOPILOT_COMPONENT = mavlink.MAV_COMP_ID_AUTOPILOT1
_REQUESTED_RATES_HZ = {
    mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT: 10,
    mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION: 20,
    mavlink.MAVLINK_MSG_ID_ATTITUDE: 10,
    mavlink.MAVLINK_MSG_ID_GPS_RAW_INT: 1,
    mavlink.MAVLINK_MSG_ID_SYSTEM_TIME: 1,
    mavlink.MAVLINK_MSG_ID_HOME_POSITION: 0.2,
    mavlink.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS: 10,
    mavlink.MAVLINK_MSG_ID_MOUNT_ORIENTATION: 10,
}
_MIN_RATE_FRACTION = 0.7
_NON_AIRCRAFT_TYPES = (mavlink.MAV_TYPE_GCS, mavlink.MAV_TYPE_ANTENNA_TRACKER)
_HEARTBEAT_TIMEOUT_S = 3.0
_FIRST_RATE_WINDOW_S, _RATE_WINDOW_S = 1.0, 5.0
# A message below its requested rate is re-requested in the first 3 windows, then in every 12th.
_INITIAL_ATTEMPTS, _WINDOWS_PER_RETRY = 3, 12


class AutopilotMonitor:
    """The autopilot's connection state. No I/O: callers pass in messages and the current time.

    If `system_id` is None, the first autopilot to send a heartbeat is used.
    """

    def __init__(
        self, system_id: int | None, pose_provider: MavlinkPoseProvider | None, now_s: float
    ) -> None:
        self.system_id, self._pose_provider = system_id or 1, pose_provider
        self._is_id_explicit = self._is_id_known = system_id is not None
        self._last_heartbeat_s, self._started_s = -math.inf, now_s
        self._has_logged_timeout = False
        self._message_counts: Counter[int] = Counter()
        self._slow_window_counts: Counter[int] = Counter()
        self._window_start_s = self._window_end_s = 0.0
        self._timesync_requests_ns: deque[int] = deque(maxlen=4)

    def is_connected(self, now_s: float) -> bool:
        """Return whether a heartbeat arrived within the timeout."""
        return now_s - self._last_heartbeat_s < _HEARTBEAT_TIMEOUT_S

    def handle_message(self, message: Message, now_s: float) -> None:
        """Process a received message, and forward this aircraft's to the pose provider."""
        message_type, system_id = message.get_type(), message.get_srcSystem()
        is_autopilot = message.get_srcComponent() == _AUTOPILOT_COMPONENT
        if (
            message_type == "HEARTBEAT"
            and is_autopilot
            and message.autopilot != mavlink.MAV_AUTOPILOT_INVALID
            and message.type not in _NON_AIRCRAFT_TYPES
        ):
            self._handle_heartbeat(system_id, now_s)
        if not (self._pose_provider and self._is_id_known and system_id == self.system_id):
            return
        self._message_counts[message.get_msgId()] += 1
        if (
            message_type == "TIMESYNC"
            and is_autopilot
            and message.tc1
            and message.ts1 in self._timesync_requests_ns
        ):
            self._pose_provider.add_timesync(message.ts1 / NS_PER_S, message.tc1 / NS_PER_S, now_s)
        self._pose_provider.handle_message(message, now_s)

    def _handle_heartbeat(self, system_id: int, now_s: float) -> None:
        if not self._is_id_known:
            self.system_id, self._is_id_known = system_id, True
        provider = self._pose_provider
        if system_id == self.system_id:
            if not self.is_connected(now_s):
                log.info("Autopilot: system %d.", system_id)
                self._slow_window_counts.clear()
                self._start_rate_window(now_s, _FIRST_RATE_WINDOW_S)
            self._last_heartbeat_s, self._has_logged_timeout = now_s, False
        elif provider and not (self._is_id_explicit or provider.failure):
            provider.failure = NoPose("several aircraft are on the MAVLink connection")
            log.warning(
                "Systems %d and %d are both on the MAVLink connection, so poses are disabled. "
                "Select one with `system_id`.",
                self.system_id,
                system_id,
            )

    def poll_requests(self, now_s: float) -> list[Message]:
        """Return the TIMESYNC, parameter and message-rate requests. Call this once per second."""
        if not self.is_connected(now_s):
            if not self._has_logged_timeout and now_s - self._started_s > 2 * _HEARTBEAT_TIMEOUT_S:
                self._has_logged_timeout = True
                log.warning(
                    "No heartbeat from the autopilot. Check `mavlink`, the baud rate and the "
                    "wiring."
                )
            return []
        if not self._pose_provider:
            return []
        self._timesync_requests_ns.append(round(now_s * NS_PER_S))
        requests = [mavlink.MAVLink_timesync_message(0, self._timesync_requests_ns[-1])]
        gimbal = self._pose_provider.gimbal
        if gimbal and (name := gimbal.get_missing_parameter()):
            requests.append(
                mavlink.MAVLink_param_request_read_message(
                    self.system_id, _AUTOPILOT_COMPONENT, name.encode(), -1
                )
            )
        if now_s >= self._window_end_s:
            requests += [
                self._build_interval_request(message_id)
                for message_id in _REQUESTED_RATES_HZ
                if _is_message_needed(message_id, gimbal)
                and self._should_request(message_id, now_s)
            ]
            self._start_rate_window(now_s, _RATE_WINDOW_S)
        return requests

    def _should_request(self, message_id: int, now_s: float) -> bool:
        """Request `message_id` only if its rate is too low, to keep other clients' higher rates."""
        rate_hz = self._message_counts[message_id] / (now_s - self._window_start_s)
        is_slow = rate_hz < _MIN_RATE_FRACTION * _REQUESTED_RATES_HZ[message_id]
        window_count = self._slow_window_counts[message_id] + 1 if is_slow else 0
        self._slow_window_counts[message_id] = window_count
        return is_slow and (
            window_count <= _INITIAL_ATTEMPTS or window_count % _WINDOWS_PER_RETRY == 0
        )

    def _build_interval_request(self, message_id: int) -> Message:
        command = mavlink.MAV_CMD_SET_MESSAGE_INTERVAL
        interval_us = 1e6 / _REQUESTED_RATES_HZ[message_id]
        return mavlink.MAVLink_command_long_message(
            self.system_id, _AUTOPILOT_COMPONENT, command, 0, message_id, interval_us, 0, 0, 0, 0, 0
        )

    def _start_rate_window(self, now_s: float, duration_s: float) -> None:
        self._message_counts.clear()
        self._window_start_s, self._window_end_s = now_s, now_s + duration_s


def _is_message_needed(message_id: int, gimbal: GimbalTracker | None) -> bool:
    if message_id == mavlink.MAVLINK_MSG_ID_MOUNT_ORIENTATION:
        return bool(gimbal and gimbal.mount_parameters.is_px4)
    return bool(gimbal) or message_id != mavlink.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS
