"""Send heartbeats, fire alerts and health alerts as an onboard MAVLink component."""

import logging
import math
import re
import threading
import time
from collections import deque
from typing import Literal

from pymavlink.dialects.v20 import common as mavlink

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.health import State
from wildfire_edge.core.pose import GeolocationFailure, NoPose
from wildfire_edge.ground_station.endpoints import parse_mavlink_endpoint
from wildfire_edge.ground_station.fire_alerts import (
    MAX_STATUSTEXT_BYTES,
    AlertScheduler,
    FireAlert,
)
from wildfire_edge.ground_station.health_alerts import HealthAlerter, LatestObservation, StatusAlert
from wildfire_edge.ground_station.mavlink.autopilot import AutopilotMonitor
from wildfire_edge.ground_station.mavlink.camera_protocol import (
    CAMERA_COMPONENT,
    CameraProtocolServer,
)
from wildfire_edge.ground_station.mavlink.connection import (
    ONBOARD_COMPONENT,
    MavlinkConnection,
    Message,
    build_heartbeat,
)
from wildfire_edge.ground_station.mavlink.outage_detector import OutageDetector
from wildfire_edge.ground_station.mavlink.pose_provider import MavlinkPoseProvider
from wildfire_edge.ground_station.rtp_sink import RtpVideoSink
from wildfire_edge.incidents.incident import FireMarker
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.05
_CLOSE_TIMEOUT_S = 5.0  # Longer than the transports' connect and write timeouts.
_HEARTBEATS_PER_STREAM_ANNOUNCEMENT = 10
_MAX_ALERTS_AT_CLOSE = 10
_GEOLOCATION_CHECK_INTERVAL_S = 10.0
_STOPPED_ALERT = StatusAlert("critical", "CANNOT SEE fire: stopped")
_FIXED_MOUNT_PITCH_DEG = 20  # A steeper mount is a fixed camera, not a correction to a gimbal.
_MIN_ALERT_INTERVAL_S, _MAX_ALERT_INTERVAL_S = 0.5, 600


class MavlinkSink:
    """A sink that sends fire and health alerts over MAVLink and provides the autopilot's poses.

    Its own thread sends heartbeats and "CANNOT SEE" alerts even when no observation arrives. Unless
    the feed is a real-time capture, every alert is marked REPLAY and has no location.

    >>> mavlink = MavlinkSink("/dev/ttyTHS1:921600")
    >>> Pipeline(feed, segmenter, [mavlink], pose_provider=mavlink.pose_provider).run()

    Args:
        endpoint: "/dev/PORT[:BAUD]", "udpin:HOST:PORT", "udpout:HOST:PORT" or "tcp:HOST:PORT".
        system_id: This aircraft's MAVLink id. Default: that of the only autopilot on the link.
        gimbal: The id of the gimbal that carries the cameras, or "none". "auto" uses the gimbal
            that reports, unless the rig's mount is pitched by more than 20 degrees.
        alert_interval_s: The minimum time between fire alerts.
    """

    name = "MAVLink alerts"
    queue_size = 32  # A live pose may arrive 0.6 s after its frame.

    def __init__(
        self,
        endpoint: str,
        *,
        system_id: int | None = None,
        gimbal: int | str = "auto",
        alert_interval_s: float = 5.0,
    ) -> None:
        self._endpoint, self._gimbal = parse_mavlink_endpoint(endpoint), _parse_gimbal(gimbal)
        if system_id is not None and system_id not in range(1, 256):
            raise WildfireError(f"Expected `system_id` from 1 to 255, got {system_id!r}.")
        if not _MIN_ALERT_INTERVAL_S <= alert_interval_s <= _MAX_ALERT_INTERVAL_S:
            raise WildfireError(
                f"Expected `alert_interval_s` from {_MIN_ALERT_INTERVAL_S} to "
                f"{_MAX_ALERT_INTERVAL_S}, got {alert_interval_s}."
            )
        self._system_id, self._alert_interval_s = system_id, alert_interval_s
        self.pose_provider = MavlinkPoseProvider(self._gimbal)
        """The autopilot's poses, for `Pipeline`'s argument of the same name."""

    def open(self, context: RunContext) -> None:
        """Start the MAVLink thread. Raise WildfireError if the feed is photos."""
        if not context.feed.is_frame_sequence:
            raise WildfireError(
                "MAVLink alerts require a frame sequence, because a fire is confirmed over several "
                "frames; got still images. Use `paced=True` to play them as a sequence."
            )
        self._locator, self._is_replay = context.get_locator(), not context.feed.is_realtime_capture
        self._configure_poses()
        video = context.find_sink(RtpVideoSink)
        self._connection = MavlinkConnection(self._endpoint)
        self._pipeline_stopping = context.stopping
        pose_provider = None if self._is_replay else self.pose_provider
        self._autopilot = AutopilotMonitor(self._system_id, pose_provider, time.monotonic())
        self._camera_server = CameraProtocolServer(video.config) if video else None
        self._outage_detector, self._has_sent_stopped = OutageDetector(), False
        self._latest_observation, self._health_alerter = LatestObservation(), HealthAlerter()
        self._fire_map = context.get_fire_map()
        self._scheduler = AlertScheduler(include_locations=not self._is_replay)
        self._scheduler_lock = threading.Lock()
        self._heartbeat_count = 0
        self._next_heartbeat_s = self._next_fire_alert_s = 0.0
        self._next_geolocation_check_s = time.monotonic() + _GEOLOCATION_CHECK_INTERVAL_S
        self._geolocation_checks: deque[GeolocationFailure | None] = deque(maxlen=1)
        self._geolocation_failure: GeolocationFailure | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="mavlink", daemon=True)
        self._thread.start()

    def _configure_poses(self) -> None:
        mount = self._locator.rig.mount
        if self._gimbal == "auto" and mount and abs(mount.pitch_deg) > _FIXED_MOUNT_PITCH_DEG:
            self.pose_provider.gimbal = None
        if self._is_replay:
            self.pose_provider.failure = NoPose("the autopilot's pose applies only to live cameras")
            log.info(
                "MAVLink: %s. The source is not a camera, so alerts are marked REPLAY and have no "
                "location.",
                self._endpoint,
            )
            return
        mount_note = "" if self.pose_provider.gimbal else ", with cameras fixed to the airframe"
        log.info(
            "MAVLink: %s. Assumed ground: %s%s.",
            self._endpoint,
            self._locator.describe_ground(),
            mount_note,
        )

    def write(self, observation: Observation) -> None:
        """Add the observation to the run's map, and queue an alert for each new incident."""
        self._fire_map.add_once(observation)
        incidents, now_s = self._fire_map.get_incidents(), time.monotonic()
        with self._scheduler_lock:
            self._scheduler.update(incidents, now_s)
        is_blind = observation.result.state is State.BLIND
        if now_s >= self._next_geolocation_check_s and not is_blind and not self._is_replay:
            # Report geolocation failures early, before any fire is detected.
            self._next_geolocation_check_s = now_s + _GEOLOCATION_CHECK_INTERVAL_S
            view = self._locator.build_projector(observation)
            self._geolocation_checks.append(view if isinstance(view, GeolocationFailure) else None)
        # Update last, so that an exception above leaves it stale and triggers a BLIND alert.
        self._latest_observation.update(observation, now_s)

    def close(self) -> None:
        """Send the pending fire alerts and "CANNOT SEE fire: stopped", and close the link."""
        self._stop.set()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _run_loop(self) -> None:
        last_error = None
        while not self._stop.is_set():
            try:
                self._poll_once()
            except Exception as error:  # No error may stop the alert loop.
                if repr(error) != last_error:
                    log.error("MAVLink: %r. Continuing.", error, exc_info=True)
                last_error = repr(error)
                self._stop.wait(_POLL_INTERVAL_S)
        self._send_shutdown_messages()

    def _poll_once(self) -> None:
        was_connected = self._autopilot.is_connected(time.monotonic())
        messages, now_s = self._connection.receive(_POLL_INTERVAL_S), time.monotonic()
        for message in messages:
            self._autopilot.handle_message(message, now_s)
            if (outage_start_s := self._outage_detector.detect_outage(message, now_s)) is not None:
                self._health_alerter.force_resend()
                with self._scheduler_lock:
                    self._scheduler.requeue_since(outage_start_s)
            if self._camera_server:
                system_id = self._autopilot.system_id
                for response in self._camera_server.build_responses(message, system_id):
                    self._send_message(response, CAMERA_COMPONENT)
        if self._autopilot.is_connected(now_s) and not was_connected:
            self._health_alerter.force_resend()
        health = self._latest_observation.get_health(now_s)
        if self._pipeline_stopping.is_set():
            # close() runs only after the queue drains, and the process may be killed before that.
            self._send_stopped_alert()
        elif alert := self._health_alerter.update(health, now_s):
            self._send_statustext(alert)
        if now_s >= self._next_heartbeat_s:
            self._next_heartbeat_s = now_s + 1
            self._send_heartbeat(now_s)
        if self._geolocation_checks:
            self._report_geolocation_status(self._geolocation_checks.pop())
        if now_s >= self._next_fire_alert_s:
            self._send_next_fire_alert(now_s)

    def _send_heartbeat(self, now_s: float) -> None:
        status = {None: mavlink.MAV_STATE_BOOT, State.BLIND: mavlink.MAV_STATE_CRITICAL}.get(
            self._health_alerter.state, mavlink.MAV_STATE_ACTIVE
        )
        status = mavlink.MAV_STATE_STANDBY if self._is_replay else status
        for request in self._autopilot.poll_requests(now_s):
            self._send_message(request)
        self._send_message(build_heartbeat(mavlink.MAV_TYPE_ONBOARD_CONTROLLER, status))
        if self._camera_server:
            self._send_message(
                build_heartbeat(mavlink.MAV_TYPE_CAMERA, mavlink.MAV_STATE_ACTIVE), CAMERA_COMPONENT
            )
            if self._heartbeat_count % _HEARTBEATS_PER_STREAM_ANNOUNCEMENT == 0:
                self._send_message(self._camera_server.stream_information, CAMERA_COMPONENT)
        self._heartbeat_count += 1

    def _send_next_fire_alert(self, now_s: float) -> None:
        with self._scheduler_lock:
            fire = self._scheduler.get_next_alert(now_s)
            self._next_fire_alert_s = now_s + (self._alert_interval_s if fire else _POLL_INTERVAL_S)
            if fire:
                is_sent = self._send_fire_alert(fire, now_s)
                is_delivered = is_sent and self._autopilot.is_connected(now_s)
                self._scheduler.mark_sent(fire, now_s, was_connected=is_delivered)

    def _send_fire_alert(self, fire: FireAlert, now_s: float) -> bool:
        text = fire.format_text(now_s)
        if math.isinf(fire.last_attempt_s):
            log.info("Alert: %s", text)
        if fire.marker:
            self._send_message(_build_geo_status(fire.marker))
        elif not self._is_replay:
            self._report_geolocation_status(GeolocationFailure(str(fire.incident.failure_reason)))
        return self._send_statustext(StatusAlert("critical", text))

    def _report_geolocation_status(self, failure: GeolocationFailure | None) -> None:
        """Send a status message when geolocation fails, changes its reason or recovers."""
        if failure and failure != self._geolocation_failure:
            log.warning("Fire alerts have no location: %s.", failure.reason)
            self._send_statustext(
                StatusAlert("notice", f"No location: {failure.reason.removeprefix('the ')}")
            )
        elif self._geolocation_failure and not failure:
            self._send_statustext(StatusAlert("info", "Fire watch has a location again"))
        self._geolocation_failure = failure

    def _send_stopped_alert(self) -> None:
        """Make "stopped" the latest text on the link, unless it already is."""
        if not self._has_sent_stopped:
            self._has_sent_stopped = self._send_statustext(_STOPPED_ALERT)

    def _send_shutdown_messages(self) -> None:
        status = mavlink.MAV_STATE_STANDBY if self._is_replay else mavlink.MAV_STATE_CRITICAL
        if not self._send_message(build_heartbeat(mavlink.MAV_TYPE_ONBOARD_CONTROLLER, status)):
            # The link is between retries. There will be no later attempt, so connect now.
            self._connection = MavlinkConnection(self._endpoint)
            self._connection.receive(_POLL_INTERVAL_S)
        with self._scheduler_lock:
            pending, now_s = self._scheduler.get_unsent_alerts(), time.monotonic()
            for fire in pending[:_MAX_ALERTS_AT_CLOSE]:
                self._send_fire_alert(fire, now_s)
            if overflow := pending[_MAX_ALERTS_AT_CLOSE:]:
                text = f"FIRE at {len(overflow)} more places, in the onboard log"
                self._send_statustext(StatusAlert("critical", text))
        self._send_stopped_alert()
        if not self._has_sent_stopped:
            log.warning("Not sent, because the MAVLink link is down: %s", _STOPPED_ALERT.text)
        self._send_message(
            build_heartbeat(mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_STATE_POWEROFF)
        )
        self._connection.close()
        for fire in overflow:
            log.warning("Not sent: %s", fire.format_text(now_s))

    def _send_statustext(self, alert: StatusAlert) -> bool:
        self._has_sent_stopped = False
        if self._is_replay:
            alert = StatusAlert("notice", f"REPLAY, not live: {alert.text.lower()}")
        severity = getattr(mavlink, f"MAV_SEVERITY_{alert.severity.upper()}")
        text = alert.text.encode("ascii", "replace")[:MAX_STATUSTEXT_BYTES]
        return self._send_message(mavlink.MAVLink_statustext_message(severity, text))

    def _send_message(self, message: Message, component_id: int = ONBOARD_COMPONENT) -> bool:
        return self._connection.send(message, self._autopilot.system_id, component_id)


def _parse_gimbal(gimbal: int | str) -> int | Literal["auto", "none"]:
    text = str(gimbal).strip().lower()
    if text in ("auto", "none"):
        return "auto" if text == "auto" else "none"
    if re.fullmatch(r"[0-9]{1,3}", text) and 0 < int(text) < 256:
        return int(text)
    raise WildfireError(f"Expected `gimbal` as auto, none or an id from 1 to 255, got {gimbal!r}.")


def _build_geo_status(location: FireMarker) -> Message:
    """Build a machine-readable fire location. Altitude, velocity and heading are NaN."""
    coordinates_e7 = round(location.latitude_deg * 1e7), round(location.longitude_deg * 1e7)
    return mavlink.MAVLink_camera_tracking_geo_status_message(
        mavlink.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE,
        *(*coordinates_e7, math.nan, location.error_radius_m),
        *[math.nan] * 8,
    )
