"""Formatting and scheduling of fire alerts, on a simulated clock."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.incidents.scenes import (
    HIGH_POSE,
    LOCATOR,
    NO_POSE,
    build_fire_map,
    observe_mask,
    play_video,
)
from tests.support.mapping import location_to_meters
from wildfire_edge.geo.local_projection import LocalProjection
from wildfire_edge.ground_station.fire_alerts import AlertScheduler, FireAlert
from wildfire_edge.incidents.detection_stats import DetectionStats, FrameTimestamp
from wildfire_edge.incidents.incident import FireMarker, Incident, MappedOutline

PROJECTION = LocalProjection(-121.9, 44.2)


def make_incident(number, north_m, error_radius_m=10, *, frame_index=0, is_flame=True):
    """Return an incident, which has no location if `north_m` is None."""
    timestamp = FrameTimestamp(frame_index, "", None, None)
    stats = DetectionStats(timestamp, timestamp, peak=(612, False))
    if north_m is None:
        return Incident(number, (), is_flame, stats, failure_reason="stale")
    shape = shapely.box(-1, north_m - 1, 1, north_m + 1)
    outline = MappedOutline(number, "fire", shape, 1, error_radius_m, "", stats, PROJECTION)
    return Incident(number, (), is_flame, stats, (outline,))


class AlertSimulation:
    """Updates the scheduler every second, and sends at most one alert every 5 s."""

    def __init__(self):
        self.scheduler, self.now_s, self.incidents = AlertScheduler(), 0, ()
        self.texts, self.markers = [], []

    def run(self, duration_s, incidents=None, *, is_connected=True):
        """`incidents` replaces the map's. It is a sequence, or a function of the time."""
        for _ in range(duration_s):
            if incidents is not None:
                self.incidents = incidents(self.now_s) if callable(incidents) else incidents
            self.scheduler.update(self.incidents, self.now_s)
            if self.now_s % 5 == 0 and (alert := self.scheduler.get_next_alert(self.now_s)):
                self.texts.append(alert.format_text(self.now_s))
                self.markers.append(alert.marker)
                self.scheduler.mark_sent(alert, self.now_s, was_connected=is_connected)
            self.now_s += 1
        return self

    @property
    def alert_numbers(self):
        return [int(text.split()[1]) for text in self.texts]


@pytest.mark.parametrize("north_m", [0, None])
def test_alert_repeats_while_the_fire_is_detected(north_m):
    simulation = AlertSimulation()
    simulation.run(70, lambda now_s: [make_incident(1, north_m, frame_index=now_s)])
    assert simulation.alert_numbers == [1, 1, 1]
    assert simulation.run(100).alert_numbers == [1, 1, 1, 1]


def test_hot_spot_alert_is_sent_twice():
    assert AlertSimulation().run(100, [make_incident(1, 0, is_flame=False)]).texts == [
        "HOT 1 44.20000,-121.90000 +-10m 612C",
        "HOT 1 44.20000,-121.90000 +-10m 30s ago 612C",
    ]


def test_isolated_incident_is_sent_before_those_near_a_reported_one():
    chain = [make_incident(index + 1, 60 * index) for index in range(20)]
    simulation = AlertSimulation().run(1, chain).run(5, [*chain, make_incident(21, -2000)])
    assert simulation.alert_numbers == [1, 21]


@pytest.mark.parametrize("front_region_count", [210, 1000])
def test_small_spot_fire_beside_a_front_of_many_regions_is_the_second_incident(front_region_count):
    mask = np.zeros((512, 640), bool)
    for index in range(front_region_count):
        row, column = divmod(index, 20)
        mask[5 * row : 5 * row + 3, 5 * column : 5 * column + 3] = True
    mask[480, 600] = True
    observation = observe_mask(mask, HIGH_POSE)
    incidents = build_fire_map(play_video([observation] * 3)).get_incidents()
    simulation = AlertSimulation().run(20, incidents)
    assert simulation.alert_numbers == [1, 2]
    expected_m = location_to_meters(LOCATOR.place(observation, observation.result.regions[-1]))
    assert location_to_meters(simulation.markers[1]) == pytest.approx(expected_m, abs=0.01)
    without_pose = build_fire_map(play_video([observation.with_pose(NO_POSE)] * 3))
    assert len(without_pose.get_incidents()) == 2


def test_backlog_of_incidents_without_a_location_is_one_alert_and_delays_no_other():
    unlocated = [make_incident(number, None) for number in range(1, 50)]
    simulation = AlertSimulation().run(20, [*unlocated, make_incident(50, 0)])
    assert sorted(simulation.alert_numbers) == [49, 50]
    assert simulation.run(5, [*unlocated, make_incident(51, None)]).alert_numbers[-1] == 51


def test_corrected_location_is_sent_immediately_and_a_small_change_is_not():
    simulation = AlertSimulation()
    for location in ((None,), (400, 500), (0, 8), (5, 3)):
        simulation.run(5, [make_incident(1, *location)])
    assert [marker and marker.error_radius_m for marker in simulation.markers] == [None, 500, 8]


def test_alerts_created_while_disconnected_are_sent_after_reconnecting():
    incidents = [make_incident(number, 500 * number) for number in (1, 2)]
    simulation = AlertSimulation().run(300, incidents, is_connected=False)
    simulation.texts.clear()
    assert sorted(simulation.run(10).alert_numbers) == [1, 2]
    assert all("5min ago" in text for text in simulation.texts)


def test_alert_sent_during_a_radio_outage_is_sent_again_when_it_ends():
    simulation = AlertSimulation().run(4).run(37, [make_incident(1, 0)])
    assert simulation.alert_numbers == [1, 1]  # At 5 s and 35 s, in an outage from 3 s to 41 s.
    simulation.scheduler.requeue_since(3)
    assert simulation.run(5).alert_numbers == [1, 1, 1]
    simulation.run(100).texts.clear()
    simulation.scheduler.requeue_since(100)
    assert not simulation.run(50).texts


@given(
    st.integers(1, 9999),
    st.floats(-88, 88),
    st.floats(-180, 180),
    st.floats(0, 9e4),
    st.floats(0, 5e4),
)
def test_alert_text_fits_one_message_and_never_understates_the_radius(
    number, latitude_deg, longitude_deg, error_radius_m, age_s
):
    marker = FireMarker(latitude_deg, longitude_deg, error_radius_m)
    text = FireAlert(make_incident(number, 0), marker, 0).format_text(age_s)
    radius_m = text.split()[3].removeprefix("+-").replace("km", "000").rstrip("m")
    assert len(text) <= 50
    assert int(radius_m) >= error_radius_m
