"""Schedule one alert for each incident. The caller supplies the time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from wildfire_edge.geo.local_projection import compute_meters_per_degree
from wildfire_edge.incidents.grouping import INCIDENT_GAP_M
from wildfire_edge.incidents.incident import FireMarker, Incident

MAX_STATUSTEXT_BYTES = 50
"""The capacity of a MAVLink STATUSTEXT message."""
REPEAT_INTERVAL_S = 30.0
_MIN_SEND_COUNT = 2  # STATUSTEXT is not acknowledged, and radio links lose packets.
_MIN_REPORTED_AGE_S = 5.0


@dataclass(eq=False)
class FireAlert:
    """The alert for one incident."""

    incident: Incident
    marker: FireMarker | None
    last_detected_s: float
    send_count: int = 0
    """The number of times that it was sent while the link was connected."""
    last_attempt_s: float = -math.inf
    """The time of the last attempt to send it."""
    sent_marker: FireMarker | None = None
    distance_to_sent_m: float = math.inf
    """The distance to the nearest alert that has been sent."""

    def format_text(self, now_s: float) -> str:
        """Format the alert to fit one STATUSTEXT, because chunks of a longer text can be lost."""
        fields = [self.incident.label, "no location"]
        if marker := self.marker:
            radius_m = math.ceil(marker.error_radius_m)
            radius = f"{radius_m}m" if radius_m < 1000 else f"{math.ceil(radius_m / 1000)}km"
            fields[1] = f"{marker.latitude_deg:.5f},{marker.longitude_deg:.5f} +-{radius}"
        if (age_s := now_s - self.last_detected_s) >= _MIN_REPORTED_AGE_S:
            fields.append(f"{age_s:.0f}s ago" if age_s < 99 else f"{age_s / 60:.0f}min ago")
        text = " ".join(fields)
        if self.incident.stats.peak:
            peak_c, clipped = self.incident.stats.peak
            peak = f" {'>' * clipped}{math.floor(peak_c)}C"
            text += peak * (len(text + peak) <= MAX_STATUSTEXT_BYTES)
        return text

    @property
    def has_corrected_location(self) -> bool:
        """Whether the location last sent was missing, or far from a much more accurate one."""
        marker, sent = self.marker, self.sent_marker
        if marker is None or sent is None:
            return marker is not None
        tolerance_m = max(INCIDENT_GAP_M, marker.error_radius_m)
        is_more_accurate = sent.error_radius_m > 2 * marker.error_radius_m
        return is_more_accurate and _compute_distance_m(marker, sent) > tolerance_m


class AlertScheduler:
    """The fire alerts of one run, and the order in which to send them. Not thread-safe."""

    def __init__(self, *, include_locations: bool = True) -> None:
        self._include_locations = include_locations
        self._alerts: dict[int, FireAlert] = {}

    def update(self, incidents: Sequence[Incident], now_s: float) -> None:
        """Create an alert for each new incident, and drop those of incidents that were merged."""
        previous, self._alerts = self._alerts, {}
        for incident in incidents:
            marker = incident.marker if self._include_locations else None
            if (alert := previous.get(incident.number)) is None:
                alert = FireAlert(incident, marker, now_s)
                sent = (other.sent_marker for other in previous.values() if other.send_count)
                distances_m = (_compute_distance_m(marker, other) for other in sent)
                alert.distance_to_sent_m = min(distances_m, default=math.inf)
            elif alert.incident is not incident:
                if incident.stats.last.frame_index > alert.incident.stats.last.frame_index:
                    alert.last_detected_s = now_s
                alert.incident, alert.marker = incident, marker
                if alert.has_corrected_location:
                    alert.send_count = 0
            self._alerts[incident.number] = alert

    def get_unsent_alerts(self) -> list[FireAlert]:
        """Return the unsent alerts, most isolated first.

        Only the newest alert without a location is included, because the others are redundant.
        """
        unsent = [alert for alert in self._alerts.values() if not alert.send_count]
        located = [alert for alert in unsent if alert.marker]
        unlocated = [alert for alert in unsent if not alert.marker]
        return sorted(located + unlocated[-1:], key=lambda alert: -alert.distance_to_sent_m)

    def get_next_alert(self, now_s: float) -> FireAlert | None:
        """Return the next alert to send, or None.

        Unsent alerts come first. An alert is repeated after REPEAT_INTERVAL_S if it has been sent
        only once, or if the fire has been detected since it was last sent.
        """
        repeats = [
            alert
            for alert in self._alerts.values()
            if now_s - alert.last_attempt_s >= REPEAT_INTERVAL_S
            and (alert.send_count < _MIN_SEND_COUNT or alert.last_detected_s > alert.last_attempt_s)
        ]
        # Ordering by the last attempt cycles through the unsent alerts while the link is down.
        return min(
            self.get_unsent_alerts() or repeats,
            key=lambda alert: alert.last_attempt_s,
            default=None,
        )

    def requeue_since(self, start_s: float) -> None:
        """Mark the alerts last sent at or after `start_s` as unsent, after a radio outage."""
        for alert in self._alerts.values():
            if alert.last_attempt_s >= start_s:
                alert.send_count = 0

    def mark_sent(self, alert: FireAlert, now_s: float, *, was_connected: bool) -> None:
        """Record an attempt to send `alert`. It counts as sent only if `was_connected`."""
        alert.last_attempt_s = now_s
        if not was_connected:
            return
        alert.send_count, alert.sent_marker = alert.send_count + 1, alert.marker
        for other in self._alerts.values():
            if not (alert.marker or other.marker or other.send_count):
                other.send_count, other.last_attempt_s = _MIN_SEND_COUNT, now_s
            distance_m = _compute_distance_m(alert.marker, other.marker)
            other.distance_to_sent_m = min(other.distance_to_sent_m, distance_m)


def _compute_distance_m(origin: FireMarker | None, target: FireMarker | None) -> float:
    """Return the equirectangular distance, or infinity if either location is unknown."""
    if origin is None or target is None:
        return math.inf
    east_scale, north_scale = _get_meters_per_degree(origin.latitude_deg)
    east_m = math.remainder(target.longitude_deg - origin.longitude_deg, 360) * east_scale
    return math.hypot(east_m, (target.latitude_deg - origin.latitude_deg) * north_scale)


# Consecutive calls have the same `latitude_deg`: one alert is compared with all the others.
@lru_cache(maxsize=1)
def _get_meters_per_degree(latitude_deg: float) -> tuple[float, ...]:
    return tuple(compute_meters_per_degree(latitude_deg).tolist())
