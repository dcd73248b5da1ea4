"""Detect radio outages from the gaps between a ground station's heartbeats."""

import logging
import math

from pymavlink.dialects.v20 import common as mavlink

from wildfire_edge.ground_station.mavlink.connection import Message

log = logging.getLogger(__name__)

_MIN_OUTAGE_S = 3.0  # Ground stations send a heartbeat every second.
_LINK_LATENCY_S = 1.0


class OutageDetector:
    """The last heartbeat of each ground station. No I/O: callers pass in messages and the time.

    The autopilot is wired to the board, so its own heartbeats continue while the radio is down.
    Stations are tracked separately, because an onboard program may also identify itself as one.
    """

    def __init__(self) -> None:
        self._last_heartbeat_s: dict[tuple[int, int], float] = {}

    def detect_outage(self, message: Message, now_s: float) -> float | None:
        """If `message` ends an outage, return the time since which messages may have been lost.

        That time is minus infinity for a station's first heartbeat.
        """
        if message.get_type() != "HEARTBEAT" or message.type != mavlink.MAV_TYPE_GCS:
            return None
        station_id = message.get_srcSystem(), message.get_srcComponent()
        previous_s = self._last_heartbeat_s.get(station_id, -math.inf)
        self._last_heartbeat_s[station_id] = now_s
        if now_s - previous_s < _MIN_OUTAGE_S:
            return None
        outage = f" after {now_s - previous_s:.0f} s" if math.isfinite(previous_s) else ""
        log.info("Ground station: system %d connected%s.", station_id[0], outage)
        return previous_s - _LINK_LATENCY_S
