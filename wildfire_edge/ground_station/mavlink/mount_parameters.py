"""Determine from the autopilot's parameters what its gimbal attitude messages mean."""

import struct
from typing import Literal

from pymavlink.dialects.v20 import common as mavlink

from wildfire_edge.ground_station.mavlink.connection import Message

MountKind = Literal["servo", "commanded", "relayed", "unknown"]
"""What an autopilot reports as the attitude of its gimbal:

- "servo": servo angles relative to the airframe.
- "commanded": the target of a self-stabilizing gimbal, relative to the horizon.
- "relayed": the gimbal's own measurement, relative to the horizon.
- "unknown": the autopilot has not sent the parameter yet.
"""

_PX4_PARAMETER = "MNT_DO_STAB"
_PX4_SERVO_VALUES = (1, 3)  # PX4 compensates for the airframe's attitude on all axes, or in pitch.
_ARDUPILOT_PARAMETERS = ("MNT1_TYPE", "MNT2_TYPE")
# Servo, SToRM32 MAVLink, BrushlessPWM and CADDX report no measurement.
_ARDUPILOT_KINDS: dict[float, MountKind] = {
    1: "servo",
    4: "commanded",
    7: "commanded",
    13: "commanded",
}


class MountParameters:
    """The autopilot's type and its mount parameters."""

    def __init__(self) -> None:
        self._autopilot_type: int | None = None
        self._values: dict[str, float] = {}

    @property
    def is_px4(self) -> bool:
        """Whether the autopilot's heartbeat identifies it as PX4."""
        return self._autopilot_type == mavlink.MAV_AUTOPILOT_PX4

    def handle_message(self, message: Message) -> None:
        """Record a HEARTBEAT or PARAM_VALUE from the autopilot."""
        if message.get_type() == "HEARTBEAT":
            self._autopilot_type = message.autopilot
        elif message.param_id == _PX4_PARAMETER:
            # PX4 copies an integer's bytes into the float field. ArduPilot converts its value.
            (self._values[_PX4_PARAMETER],) = struct.unpack(
                "i", struct.pack("f", message.param_value)
            )
        elif message.param_id in _ARDUPILOT_PARAMETERS:
            self._values[message.param_id] = message.param_value

    def _get_name(self, device_id: int) -> str | None:
        if self._autopilot_type == mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA:
            return _ARDUPILOT_PARAMETERS[device_id == 2]
        return _PX4_PARAMETER if self.is_px4 else None

    def get_missing_name(self, device_id: int) -> str | None:
        """Return the parameter that describes gimbal `device_id`, unless it has been received."""
        name = self._get_name(device_id)
        return None if name in self._values else name

    def get_mount_kind(self, device_id: int) -> MountKind:
        """Return the meaning of the attitude that the autopilot reports for gimbal `device_id`."""
        name = self._get_name(device_id)
        if name is None:
            return "relayed"  # Other autopilots are assumed to follow the MAVLink specification.
        if name not in self._values:
            return "unknown"
        if self.is_px4:
            return "servo" if self._values[name] in _PX4_SERVO_VALUES else "commanded"
        return _ARDUPILOT_KINDS.get(self._values[name], "relayed")
