"""Send incidents and the cameras' state to a TAK server as Cursor-on-Target events."""

import logging
import math
import threading
import time
import uuid
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.health import State
from wildfire_edge.core.pose import Pose, is_valid_position
from wildfire_edge.ground_station.health_alerts import HealthAlerter, LatestObservation
from wildfire_edge.ground_station.tak import cot
from wildfire_edge.ground_station.tak.connection import TakConnection, parse_tak_endpoint
from wildfire_edge.incidents.incident import Incident
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.1
_RETRY_INTERVAL_S = 2.0
_UPDATE_INTERVAL_S = 5.0
_REFRESH_INTERVAL_S = 60.0  # UDP loses events, and a client may join at any time.
_STATUS_LIFETIME_S = 30.0
_CLOSE_TIMEOUT_S = 10.0
_STOPPED_TEXT = "CANNOT SEE fire: stopped"
_COLOR_BY_STATE = {State.OK: cot.GRAY, State.DEGRADED: cot.ORANGE, State.BLIND: cot.RED}


class TakSink:
    """A sink that puts each incident's marker, perimeter and spot fires on TAK clients' maps.

    The cameras' state is a marker at the aircraft. Changes of that state, and incidents without a
    location, are also sent as chat messages. Unless the feed is a real-time capture, every name
    and message starts with REPLAY.

    >>> Pipeline(feed, segmenter, [TakSink("192.168.1.30:8087")]).run()

    Args:
        address: "HOST[:PORT]" for TCP, "tls://HOST[:PORT]" or "udp://HOST[:PORT]".
        tak_cert: A PEM file with the client's certificate and unencrypted key, for TLS.
        tak_ca: A PEM file with the server's certificate authority. Default: the system's.
    """

    name = "TAK output"
    queue_size = 32  # A live pose may arrive 0.6 s after its frame.

    def __init__(
        self, address: str, *, tak_cert: str | Path | None = None, tak_ca: str | Path | None = None
    ) -> None:
        self._endpoint = parse_tak_endpoint(address, tak_cert, tak_ca)

    def open(self, context: RunContext) -> None:
        """Start the sending thread. With files, raise WildfireError if it cannot connect."""
        self._is_live, self._stats = context.feed.is_live, context.stats
        self._fire_map, self._pipeline_stopping = context.get_fire_map(), context.stopping
        self._uid = f"wildfire-edge.{uuid.uuid4().hex[:12]}"
        self._prefix = "" if context.feed.is_realtime_capture else "REPLAY "
        self._latest_observation, self._health_alerter = LatestObservation(), HealthAlerter()
        self._aircraft_position: cot.CotPoint | None = None
        self._status_text = self._sent_status_text = ""
        self._items_by_number: dict[int, tuple[Incident, list[cot.MapItem]]] = {}
        self._sent_items: dict[str, cot.MapItem] = {}
        self._announced_numbers: set[int] = set()
        self._next_update_s = self._next_refresh_s = self._next_retry_s = -math.inf
        self._connection: TakConnection | None = None
        self._error: Exception | None = None
        if not self._is_live:
            try:
                self._connection = TakConnection(self._endpoint)
            except OSError as error:
                raise WildfireError(
                    f"Cannot connect to TAK at {self._endpoint}: {error}"
                ) from error
        log.info("TAK: %s.", self._endpoint)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="tak", daemon=True)
        self._thread.start()

    def write(self, observation: Observation) -> None:
        """Add the observation to the run's map, and record the aircraft's position."""
        self._fire_map.add_once(observation)
        pose = observation.pose
        if isinstance(pose, Pose) and is_valid_position(pose.latitude_deg, pose.longitude_deg):
            self._aircraft_position = cot.CotPoint(pose.latitude_deg, pose.longitude_deg)
        self._latest_observation.update(observation, time.monotonic())

    def close(self) -> None:
        """Send the final incidents and state. Raise WildfireError if they could not be sent."""
        self._stop.set()
        self._thread.join(_CLOSE_TIMEOUT_S)
        if error := self._error or ("timed out" if self._thread.is_alive() else None):
            raise WildfireError(f"the last events did not reach {self._endpoint}: {error}")

    def _run_loop(self) -> None:
        while not self._stop.wait(_POLL_INTERVAL_S):
            now_s = time.monotonic()
            if self._is_live:
                health = self._latest_observation.get_health(now_s)
                if self._pipeline_stopping.is_set():
                    self._status_text = _STOPPED_TEXT
                elif alert := self._health_alerter.update(health, now_s):
                    self._status_text = alert.text
            if now_s >= self._next_retry_s:
                self._try_send_updates(now_s)
        self._status_text = _STOPPED_TEXT if self._is_live else self._summarize_run()
        for _ in range(2):  # The first attempt may only discover that the connection is dead.
            self._next_update_s = -math.inf
            if self._try_send_updates(time.monotonic(), is_final=True):
                return

    def _summarize_run(self) -> str:
        stats, summary = self._stats, self._fire_map.take_snapshot().format_summary()
        blind_count = stats.state_counts[State.BLIND]
        ending = "ended" if stats.is_input_complete else "was stopped early"
        return f"{ending}: {summary}. Could not see in {blind_count} of {stats.frame_count} frames."

    def _try_send_updates(self, now_s: float, *, is_final: bool = False) -> bool:
        """Connect if necessary and send what is due. Return whether that succeeded."""
        try:
            self._connection = connection = self._connection or TakConnection(self._endpoint)
            connection.receive()
            self._send_updates(connection, now_s)
            if is_final:
                connection.flush()
                connection.close()
        except Exception as error:  # No error may stop the loop.
            if str(error) != str(self._error):
                log.warning("TAK at %s: %s. Retrying.", self._endpoint, error, exc_info=True)
            if self._connection:
                self._connection.close()
            self._connection, self._error = None, error
            self._next_retry_s = time.monotonic() + _RETRY_INTERVAL_S
            # It is unknown which events arrived, so send everything again.
            self._next_refresh_s, self._sent_status_text = -math.inf, ""
            self._announced_numbers.clear()
            return False
        if self._error:
            log.info("TAK at %s reconnected.", self._endpoint)
        self._error = None
        return True

    def _send_updates(self, connection: TakConnection, now_s: float) -> None:
        incidents, now = self._fire_map.get_incidents(), datetime.now(timezone.utc)
        messages = []
        if is_status_new := self._status_text != self._sent_status_text:
            messages.append(self._status_text)
        unlocated = [item for item in incidents if not item.outlines]
        unannounced = [item for item in unlocated if item.number not in self._announced_numbers]
        is_refresh_due = now_s >= self._next_refresh_s
        is_update_due = is_refresh_due or now_s >= self._next_update_s
        if unannounced and (is_update_due or not self._announced_numbers):
            labels = ", ".join(incident.label for incident in unannounced)
            messages.insert(0, f"{labels} seen, no location: {unannounced[-1].failure_reason}")
            self._announced_numbers.update(incident.number for incident in unannounced)
        has_new_incident = any(
            item.outlines and item.number not in self._items_by_number for item in incidents
        )
        if is_update_due or has_new_incident or is_status_new:
            self._send_items(connection, self._build_items(incidents), now, is_refresh_due)
            self._next_update_s = now_s + _UPDATE_INTERVAL_S
        if is_refresh_due:
            self._next_refresh_s = now_s + _REFRESH_INTERVAL_S
        for text in messages:
            connection.send(cot.encode_chat_message(self._uid, self._prefix + text, now))
        self._sent_status_text = self._status_text

    def _build_items(self, incidents: tuple[Incident, ...]) -> list[cot.MapItem]:
        previous, self._items_by_number = self._items_by_number, {}
        for incident in filter(lambda incident: incident.outlines, incidents):
            cached, items = previous.get(incident.number, (None, []))
            if cached is not incident:
                items = cot.build_incident_items(incident, self._uid, self._prefix)
            self._items_by_number[incident.number] = incident, items
        items = [item for _, items in self._items_by_number.values() for item in items]
        if self._is_live and self._status_text and (position := self._aircraft_position):
            state = self._health_alerter.state
            state = State.BLIND if state is None or self._status_text == _STOPPED_TEXT else state
            text = "Fire watch running" if state is State.OK else self._status_text
            # The OK marker expires if updates stop. A failure marker stays on the map.
            lifetime_s = _STATUS_LIFETIME_S if state is State.OK else cot.FIRE_LIFETIME_S
            uid, remarks = f"{self._uid}.status", "The cameras' state, at the aircraft's position."
            color = _COLOR_BY_STATE[state]
            items.append(
                cot.MapItem(uid, self._prefix + text, position, remarks, color, lifetime_s)
            )
        return items

    def _send_items(
        self, connection: TakConnection, items: list[cot.MapItem], now: datetime, send_all: bool
    ) -> None:
        for item in items:
            expires_soon = item.lifetime_s < _REFRESH_INTERVAL_S
            if send_all or expires_soon or self._sent_items.get(item.uid) != item:
                connection.send(item.encode(now))
                self._sent_items[item.uid] = item
        for uid in self._sent_items.keys() - {item.uid for item in items}:
            # A server's stored copy ignores deletions, so first make it expire.
            connection.send(replace(self._sent_items[uid], lifetime_s=2).encode(now))
            connection.send(self._sent_items[uid].encode_deletion(now))
            del self._sent_items[uid]
