"""Timing of the blind, degraded and running alerts, on a simulated clock."""

import math

from wildfire_edge.core.health import State
from wildfire_edge.ground_station.health_alerts import HealthAlerter, HealthSnapshot


def collect_alerts(state, reason, is_faulty, duration_s):
    """Return (second, text) for each alert. The health is `state` while `is_faulty(time_s)`."""
    alerter, alerts = HealthAlerter(), []
    for time_s in (tick / 20 for tick in range(duration_s * 20)):
        health = (
            HealthSnapshot(state, reason) if is_faulty(time_s) else HealthSnapshot(State.OK, "")
        )
        if alert := alerter.update(health, time_s):
            alerts.append((math.floor(time_s + 0.25), alert.text))
    return alerts


def test_blind_alert_repeats_until_recovery():
    assert collect_alerts(State.BLIND, "tir_lost", lambda time_s: 5 <= time_s < 28, 95) == [
        (1, "Fire watch running"),
        *[(time_s, "CANNOT SEE fire: tir_lost") for time_s in (6, 16, 26)],
        (30, "Fire watch can see again"),
        (90, "Fire watch running"),
    ]


def test_lost_camera_sends_a_degraded_alert_although_there_is_a_mask():
    alerts = collect_alerts(State.DEGRADED, "tir_lost", lambda time_s: time_s >= 5, 70)
    assert alerts[1:] == [(time_s, "Fire watch degraded: tir_lost") for time_s in (6, 66)]


def test_flat_field_correction_pause_sends_no_blind_alert():
    alerts = collect_alerts(State.BLIND, "tir_frozen", lambda time_s: time_s % 10 > 9.3, 50)
    assert len(alerts) == 1


def test_intermittent_blindness_sends_blind_alerts():
    alerts = collect_alerts(State.BLIND, "tir_stalled", lambda time_s: time_s % 0.8 > 0.2, 25)
    texts = [text for _, text in alerts if text != "Fire watch running"]
    assert texts == ["CANNOT SEE fire: tir_stalled"] * 3
