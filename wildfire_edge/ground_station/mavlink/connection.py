"""A reconnecting MAVLink connection whose allowlist excludes all flight commands."""

import logging
import select
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from wildfire_edge.ground_station.endpoints import NetworkEndpoint, SerialEndpoint
from wildfire_edge.ground_station.mavlink.transports import Transport, open_transport

log = logging.getLogger(__name__)

Message = Any
"""A pymavlink message object."""

ONBOARD_COMPONENT = mavlink.MAV_COMP_ID_ONBOARD_COMPUTER
_ALLOWED_MESSAGE_TYPES = frozenset(
    {
        "HEARTBEAT",
        "TIMESYNC",
        "PARAM_REQUEST_READ",
        "STATUSTEXT",
        "COMMAND_ACK",
        "CAMERA_INFORMATION",
        "CAMERA_TRACKING_GEO_STATUS",
        "VIDEO_STREAM_INFORMATION",
        "VIDEO_STREAM_STATUS",
    }
)
_RETRY_INTERVAL_S = 1.0
_IDLE_TIMEOUT_S = 10.0  # A peer that loses power causes no socket error, so reconnect when idle.


def is_allowed_message(message: Message) -> bool:
    """Return whether `message` is a status message or a request for telemetry."""
    if message.get_type() == "COMMAND_LONG":
        return message.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL
    return message.get_type() in _ALLOWED_MESSAGE_TYPES


def build_heartbeat(mav_type: int, mav_state: int) -> Message:
    """Build a HEARTBEAT for a component that is not an autopilot."""
    return mavlink.MAVLink_heartbeat_message(
        mav_type, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, mav_state, 3
    )


class MavlinkConnection:
    """A MAVLink 2 connection that logs I/O errors and reconnects. Not thread-safe."""

    def __init__(self, endpoint: NetworkEndpoint | SerialEndpoint) -> None:
        self._endpoint = endpoint
        self._transport: Transport | None = None
        # Each component has its own packet sequence numbers.
        self._senders: dict[int, Any] = defaultdict(lambda: mavlink.MAVLink(None))
        self._next_retry_s = self._last_received_s = 0.0
        self._last_error: str | None = None

    def receive(self, timeout_s: float) -> list[Message]:
        """Connect if necessary, wait up to `timeout_s` for data and return the parsed messages."""
        try:
            if self._transport is None:
                if time.monotonic() < self._next_retry_s:
                    time.sleep(timeout_s)
                    return []
                self._transport = open_transport(self._endpoint)
                self._last_received_s = time.monotonic()
                self._parser = mavlink.MAVLink(None)
                self._parser.robust_parsing = True
            if not select.select([self._transport], [], [], timeout_s)[0]:
                if time.monotonic() - self._last_received_s > _IDLE_TIMEOUT_S:
                    self.close()
                return []
            data = self._transport.read()
        except OSError as error:
            self._handle_error(error)
            return []
        if self._last_error:
            log.info("MAVLink on %s reconnected.", self._endpoint)
        self._last_received_s, self._last_error = time.monotonic(), None
        return self._parser.parse_buffer(data) or []

    def send(self, message: Message, system_id: int, component_id: int = ONBOARD_COMPONENT) -> bool:
        """Send `message` and return whether the write succeeded.

        This is the only writer to the transport. Raise ValueError if the message is not allowed.
        """
        if not is_allowed_message(message):
            raise ValueError(f"{message} is not on the allowlist: it could affect the flight.")
        if self._transport is None:
            return False
        sender = self._senders[component_id]
        sender.file = self._transport
        sender.srcSystem, sender.srcComponent = system_id, component_id
        try:
            sender.send(message)
        except OSError as error:
            self._handle_error(error)
        return self._transport is not None

    def _handle_error(self, error: OSError) -> None:
        self.close()
        self._next_retry_s = time.monotonic() + _RETRY_INTERVAL_S
        if (reason := error.strerror or str(error)) != self._last_error:
            log.warning("MAVLink on %s: %s. Retrying.", self._endpoint, reason)
        self._last_error = reason

    def close(self) -> None:
        """Close the transport. The next `receive` reopens it."""
        transport, self._transport = self._transport, None
        if transport:
            with suppress(OSError):
                transport.close()
