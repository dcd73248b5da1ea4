"""Grouping of detections into incidents: numbers, perimeters, areas, spot fires and markers."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy.sparse.csgraph import connected_components

from tests.incidents.scenes import (
    HIGH_POSE,
    LOCATOR,
    NO_POSE,
    build_fire_map,
    draw_discs,
    observe_mask,
    observe_two_incidents,
    play_video,
)
from tests.support.mapping import SITE, get_features, get_properties, location_to_meters
from wildfire_edge.incidents import grouping
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.mapping.locator import Locator


def observe_discs(*discs, pose=HIGH_POSE):
    return observe_mask(draw_discs(discs, pose), pose)


def get_labels(observations):
    return [incident.label for incident in build_fire_map(observations).get_incidents()]


def test_mask_and_hot_spot_on_the_same_ground_count_once():
    fire_map = build_fire_map([observe_two_incidents()])
    fire, hot = fire_map.get_incidents()
    assert (fire.label, hot.label) == ("FIRE 1", "HOT 2")
    assert fire.burning_area_m2 == pytest.approx(np.pi * (10**2 + 2**2), rel=0.03)
    assert fire.bodies[0].perimeter.length == pytest.approx(2 * np.pi * 10, rel=0.05)
    assert fire.stats.peak == (450, False)
    assert location_to_meters(fire.marker) == pytest.approx((-60, 20), abs=0.3)
    (spot,) = fire.spot_fires
    assert location_to_meters(spot.marker) == pytest.approx((-30, 20), abs=0.3)
    collection = fire_map.geojson()
    assert [item["spot_fires"] for item in get_properties(collection, "incident")] == [1, 0]
    assert [item["incident"] for item in get_properties(collection, "hot_spot")] == [1, 2, 1]


def test_area_is_not_doubled_when_pose_noise_offsets_the_hot_spot_from_the_mask():
    empty = draw_discs([])
    hot = observe_mask(empty, hot_mask=draw_discs([(2.5, 0, 2)]))
    (incident,) = build_fire_map([observe_discs((0, 0, 2)), hot]).get_incidents()
    areas_m2 = [outline.shape.area for outline in incident.outlines]
    assert len(areas_m2) == 2
    assert incident.burning_area_m2 == pytest.approx(max(areas_m2), rel=0.01)


def test_grass_fire_of_83_fragments_is_one_incident_with_one_perimeter():
    angles = np.linspace(0, 1.5 * np.pi, 83)
    radii_m = np.where(np.arange(83) < 18, 1.0, 0.5)
    mask = draw_discs(np.c_[50 * np.cos(angles), 50 * np.sin(angles), radii_m])
    observation = observe_mask(mask, hot_mask=mask)
    assert len(observation.result.regions) == 83
    (incident,) = build_fire_map([observation]).get_incidents()
    (body,) = incident.bodies
    assert body.burning_area_m2 == pytest.approx(np.pi * (radii_m**2).sum(), rel=0.15)
    assert shapely.contains_xy(body.perimeter, 50 * np.cos(angles), 50 * np.sin(angles)).all()
    assert not shapely.contains_xy(body.perimeter, 0, 0)


@pytest.mark.parametrize("is_closed", [True, False])
def test_marker_of_a_curved_front_lies_on_it(is_closed):
    mask = draw_discs([(0, 0, 40)]) & ~draw_discs([(0 if is_closed else 12, 0, 36)])
    fire_map = build_fire_map([observe_mask(mask)])
    (incident,) = fire_map.get_incidents()
    assert (mask & draw_discs([(*location_to_meters(incident.marker), 0.4)])).any()
    for kind in ("incident", "fire"):
        feature = get_features(fire_map.geojson(), kind)[0]
        point = feature["properties"]["longitude"], feature["properties"]["latitude"]
        assert shapely.contains_xy(shapely.geometry.shape(feature["geometry"]), *point)
    if is_closed:  # The perimeter encloses the burned interior, which the burning area excludes.
        assert incident.bodies[0].geojson.area_m2 == pytest.approx(np.pi * 40**2, rel=0.02)
        assert incident.burning_area_m2 == pytest.approx(np.pi * (40**2 - 36**2), rel=0.03)


@pytest.mark.parametrize("seed", range(6))
def test_incidents_are_the_connected_components_at_50_meters_and_keep_every_number(seed):
    rng = np.random.default_rng(seed)
    cells = rng.permutation(np.mgrid[-3:4, -2:3].reshape(2, -1).T)[:9]
    centers_m = cells * 33.0  # Gaps are 29 m, 43 m, or 62 m and more.
    discs = np.c_[centers_m, np.full(9, 2.0)]
    fire_map, numbers = FireMap(LOCATOR), set()
    for count in range(1, 10):
        fire_map.add(observe_discs(*discs[:count]))
        numbers |= {incident.number for incident in fire_map.get_incidents()}
    incidents = fire_map.get_incidents()
    is_linked = np.linalg.norm(centers_m[:, None] - centers_m, axis=2) < 54
    _, labels = connected_components(is_linked)
    assert sorted(len(incident.bodies) for incident in incidents) == sorted(np.bincount(labels))
    listed = [number for item in incidents for number in (item.number, *item.merged_numbers)]
    assert sorted(listed) == sorted(numbers) == list(range(1, len(numbers) + 1))
    assert all(item.number < min(item.merged_numbers, default=99) for item in incidents)


def test_unconfirmed_detections_get_no_number_and_do_not_link_two_fires():
    first, second = (-100, 0, 3), (100, 0, 3)
    flickers = [observe_discs(first, (east_m, 0, 1)) for east_m in range(-70, 100, 35)]
    fire_map = build_fire_map(play_video([*flickers, *[observe_discs(first, second)] * 3]))
    assert [incident.number for incident in fire_map.get_incidents()] == [1, 2]
    assert len(fire_map.take_snapshot().unconfirmed_outlines) == 3
    assert not get_labels(play_video([observe_discs(first)] * 2))


def test_fire_without_a_pose_is_numbered_at_confirmation_and_keeps_its_number_when_located():
    located = observe_discs((-100, 0, 5), (100, 0, 3))
    frames = [located.with_pose(NO_POSE)] * 3 + [located] + [located.with_pose(NO_POSE)] * 2
    fire_map, history = FireMap(LOCATOR), []
    for observation in play_video(frames):
        fire_map.add(observation)
        history.append([(item.number, item.failure_reason) for item in fire_map.get_incidents()])
    assert history[1:3] == [[], [(1, NO_POSE.reason), (2, NO_POSE.reason)]]
    assert history[3:] == [[(1, None), (2, None)]] * 3
    first, _ = fire_map.get_incidents()
    assert location_to_meters(first.marker) == pytest.approx((-100, 0), abs=0.3)
    assert first.stats.last.frame_index == 5


def test_flickering_front_without_a_pose_is_one_incident():
    rng = np.random.default_rng(0)
    scenes = [observe_discs(*np.c_[rng.uniform(-15, 15, (8, 2)), np.ones(8)]) for _ in range(6)]
    frames = [scene.with_pose(NO_POSE) for scene in scenes for _ in range(4)]
    assert get_labels(play_video(frames)) == ["FIRE 1"]


def test_consecutive_photos_without_a_pose_are_one_incident_up_to_a_limit(monkeypatch):
    fire, no_fire = observe_discs((0, 0, 5)).with_pose(NO_POSE), observe_discs().with_pose(NO_POSE)
    assert get_labels([fire, fire, no_fire, fire]) == ["FIRE 1", "FIRE 2"]
    monkeypatch.setattr(grouping, "MAX_UNLOCATED_INCIDENTS", 3)
    assert len(get_labels([fire, no_fire] * 9)) == 3


@pytest.mark.parametrize("received_indices", [[4], [0, 4]])
def test_track_that_was_confirmed_in_dropped_frames_gets_an_incident(received_indices):
    frames = list(play_video([observe_discs((0, 0, 5))] * 4 + [observe_discs()]))
    assert get_labels(frames[index] for index in received_indices) == ["FIRE 1"]


def test_accurate_view_moves_a_tracked_fire_that_was_misplaced_outside_that_view():
    close = observe_discs((0, 0, 4))
    wrong_pose = SITE.to_geodetic_pose(replace(HIGH_POSE, east_m=400), 0)
    misplaced = close.with_pose(replace(wrong_pose, position_error_m=200))
    (incident,) = build_fire_map(play_video([misplaced] * 3 + [close], 1)).get_incidents()
    assert len(incident.outlines) == 1
    assert location_to_meters(incident.marker) == pytest.approx((0, 0), abs=0.3)


def test_fire_gets_an_incident_when_geolocation_raises(monkeypatch, caplog):
    original = Locator.build_projector

    def build_projector(self, observation, **options):
        if hasattr(observation.pose, "latitude_deg"):
            raise ZeroDivisionError
        return original(self, observation, **options)

    monkeypatch.setattr(Locator, "build_projector", build_projector)
    (incident,) = build_fire_map(play_video([observe_discs((0, 0, 4))] * 3)).get_incidents()
    assert incident.failure_reason == "geolocation raised ZeroDivisionError"
    assert len(caplog.records) == 1


def test_shared_map_takes_each_observation_once_from_whichever_sink_is_first():
    frames, fire_map = list(play_video([observe_discs((0, 0, 4))] * 4)), FireMap(LOCATOR)
    for index in (0, 1, 0, 2, 1, 2, 3, 3):
        fire_map.add_once(frames[index])
    assert fire_map.geojson() == build_fire_map(frames).geojson()
