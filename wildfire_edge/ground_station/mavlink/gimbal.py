"""Track the attitude of the gimbal that carries the cameras."""

import logging
import math
from typing import TYPE_CHECKING, NamedTuple

from pymavlink.dialects.v20 import common as mavlink

from wildfire_edge.core.pose import NoPose
from wildfire_edge.ground_station.mavlink import quaternion
from wildfire_edge.ground_station.mavlink.connection import Message
from wildfire_edge.ground_station.mavlink.mount_parameters import MountParameters
from wildfire_edge.ground_station.mavlink.timesync import BootClock, TimeSeries

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

log = logging.getLogger(__name__)

GIMBAL_MESSAGE_TYPES = ("GIMBAL_DEVICE_ATTITUDE_STATUS", "MOUNT_ORIENTATION")
# The failure flags that invalidate the attitude. The at-limit flags do not.
_INVALID_ATTITUDE_FLAGS = (
    mavlink.GIMBAL_DEVICE_ERROR_FLAGS_ENCODER_ERROR
    | mavlink.GIMBAL_DEVICE_ERROR_FLAGS_SOFTWARE_ERROR
    | mavlink.GIMBAL_DEVICE_ERROR_FLAGS_COMMS_ERROR
    | mavlink.GIMBAL_DEVICE_ERROR_FLAGS_CALIBRATION_RUNNING
)
_SOURCE_TIMEOUT_S = 2.0
_DISCOVERY_TIMEOUT_S = 4.0  # A gimbal may start reporting only after a message-rate request.
# An airframe rotation this large disturbs the measured attitude of any working gimbal.
_MAX_UNNOTICED_ROTATION_RAD = math.radians(10)
_MAX_LEVEL_LEAN_RAD = math.radians(2)
_AUTOPILOT_COMPONENT = mavlink.MAV_COMP_ID_AUTOPILOT1


class _GimbalSample(NamedTuple):
    rotation: "Rotation"
    is_earth_frame: bool
    """Whether yaw is relative to north instead of the vehicle's heading."""
    is_frozen: bool = False
    """Whether the value has stayed identical while the airframe rotated."""


class GimbalTracker:
    """The attitude history of one gimbal.

    `gimbal_id` is a device ID or a component ID; None selects the only gimbal. The tracker has its
    own clock estimate, because an autopilot may forward the gimbal's timestamps unchanged.
    """

    def __init__(self, gimbal_id: int | None) -> None:
        self._requested_id = gimbal_id
        self._source: tuple[str, int, int] | None = None  # (message type, component, device)
        self._last_received_s = -math.inf
        # Keyed by whether the autopilot is the sender. The gimbal and the autopilot may report the
        # same gimbal under different IDs.
        self._device_ids: dict[bool, set[int]] = {True: set(), False: set()}
        self._clock = BootClock()
        self._samples: TimeSeries[_GimbalSample] = TimeSeries()
        self.mount_parameters = MountParameters()
        self._is_detected = False
        self._last_sample: _GimbalSample | None = None
        self._airframe_at_last_change: Rotation | None = None

    def is_expected(self, elapsed_s: float) -> bool:
        """Return whether a gimbal is configured, detected or still within the discovery timeout."""
        return bool(self._requested_id or self._is_detected) or elapsed_s < _DISCOVERY_TIMEOUT_S

    def get_missing_parameter(self) -> str | None:
        """Return the name of the autopilot parameter that is needed to interpret the attitude."""
        device_id = self._get_autopilot_device_id()
        return None if device_id is None else self.mount_parameters.get_missing_name(device_id)

    def _get_autopilot_device_id(self) -> int | None:
        """Return the gimbal's device ID if the autopilot reports for it, and otherwise None."""
        return self._source[2] if self._source and self._source[1] == _AUTOPILOT_COMPONENT else None

    def handle_message(
        self, message: Message, arrived_s: float, airframe: "Rotation | None"
    ) -> None:
        """Record a message of one of GIMBAL_MESSAGE_TYPES, if it is from the selected source.

        `airframe` is the airframe's latest attitude.
        """
        component_id = message.get_srcComponent()
        device_id = getattr(message, "gimbal_device_id", 0) or component_id
        if self._requested_id not in (None, device_id):
            return
        self._is_detected, is_autopilot = True, component_id == _AUTOPILOT_COMPONENT
        # The frame of PX4's own GIMBAL_DEVICE_ATTITUDE_STATUS differs between releases that set
        # the same flags. Its MOUNT_ORIENTATION always has output angles, with yaw from the nose.
        is_px4 = is_autopilot and self.mount_parameters.is_px4
        if is_px4 and message.get_type() != "MOUNT_ORIENTATION":
            self._discard_px4_status()
            return
        device_ids = self._device_ids[is_autopilot]
        if len(device_ids) == 1 and device_id not in device_ids:
            log.warning("Several gimbals report, so poses are disabled. Select one with `gimbal`.")
        device_ids.add(device_id)
        if (source := (message.get_type(), component_id, device_id)) != self._source:
            # A gimbal's own measurement takes precedence over the autopilot's report of it.
            is_preferred = not is_autopilot and self._get_autopilot_device_id() is not None
            if arrived_s - self._last_received_s < _SOURCE_TIMEOUT_S and not is_preferred:
                return
            log.info(
                "Using gimbal %d for the camera attitude. Set `gimbal` to override.", device_id
            )
            self._source, self._clock, self._samples = source, BootClock(), TimeSeries()
        self._last_received_s = arrived_s
        timestamp_s = message.time_boot_ms / 1e3 or arrived_s
        if self._clock.add_timestamp(timestamp_s, arrived_s):
            self._samples = TimeSeries()
        if sample := _parse_sample(message):
            self._samples.add(timestamp_s, self._mark_if_frozen(sample, airframe))

    def _discard_px4_status(self) -> None:
        """Discard samples that were accepted before a heartbeat identified the autopilot."""
        if self._source and self._source[:2] == (GIMBAL_MESSAGE_TYPES[0], _AUTOPILOT_COMPONENT):
            self._source, self._samples, self._last_received_s = None, TimeSeries(), -math.inf
            self._device_ids[True].clear()

    def _mark_if_frozen(self, sample: _GimbalSample, airframe: "Rotation | None") -> _GimbalSample:
        last, reference = self._last_sample, self._airframe_at_last_change
        is_repeated = last and (last.rotation.as_quat() == sample.rotation.as_quat()).all()
        if last and is_repeated and airframe is not None and reference is not None:
            has_rotated = (reference.inv() * airframe).magnitude() > _MAX_UNNOTICED_ROTATION_RAD
            sample = sample._replace(is_frozen=last.is_frozen or has_rotated)
        else:
            self._airframe_at_last_change = airframe
        self._last_sample = sample
        return sample

    def is_sample_pending(self, arrival_s: float) -> bool:
        """Return whether the next sample could still allow interpolation at `arrival_s`."""
        return self._samples.is_sample_pending(self._clock.convert_to_device(arrival_s))

    def interpolate_rotation(self, arrival_s: float, airframe: "Rotation") -> "Rotation | NoPose":
        """Return the gimbal's attitude in the north-east-down frame, given the airframe's."""
        if any(len(device_ids) > 1 for device_ids in self._device_ids.values()):
            return NoPose("several gimbals report their attitude, and none is selected")
        if not (bracket := self._samples.find_bracket(self._clock.convert_to_device(arrival_s))):
            return NoPose("the gimbal's attitude is stale or missing")
        before, after, fraction = bracket
        heading_rad, pitch_rad, roll_rad = quaternion.convert_to_euler(airframe)
        device_id = self._get_autopilot_device_id()
        kind = None if device_id is None else self.mount_parameters.get_mount_kind(device_id)
        if kind == "servo":
            return airframe * quaternion.slerp(before.rotation, after.rotation, fraction)
        if kind == "unknown" and math.hypot(pitch_rad, roll_rad) > _MAX_LEVEL_LEAN_RAD:
            return NoPose("the autopilot has not reported its type of gimbal")
        # ArduPilot relays a dead gimbal's last attitude with new timestamps and no failure flags.
        if kind in ("relayed", "unknown") and after.is_frozen:
            return NoPose("the gimbal's attitude did not change while the aircraft turned")
        # Roll and pitch are relative to the horizon, so only the vehicle's heading is applied.
        start, end = (
            sample.rotation
            if sample.is_earth_frame
            else quaternion.apply_yaw(sample.rotation, heading_rad)
            for sample in (before, after)
        )
        return quaternion.slerp(start, end, fraction)


def _parse_sample(message: Message) -> _GimbalSample | None:
    if message.get_type() == "MOUNT_ORIENTATION":
        angles_rad = map(math.radians, (message.yaw, message.pitch, message.roll))
        rotation, is_earth_frame = quaternion.parse_euler(*angles_rad), False
    elif message.failure_flags & _INVALID_ATTITUDE_FLAGS:
        return None
    else:
        rotation = quaternion.parse_quaternion(message.q)
        earth_frame_flags = (
            mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME | mavlink.GIMBAL_DEVICE_FLAGS_YAW_LOCK
        )
        is_vehicle_frame = message.flags & mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
        is_earth_frame = not is_vehicle_frame and bool(message.flags & earth_frame_flags)
    return None if rotation is None else _GimbalSample(rotation, is_earth_frame)
