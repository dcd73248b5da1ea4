"""Coverage, fire merging and GeoJSON output. Surveys use hot spots, which need no trained model."""

import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from shapely.geometry import shape

from tests.support.mapping import (
    NADIR_POSE,
    SITE,
    build_map,
    compute_location_errors,
    feature_to_shape_m,
    generate_dense_flight,
    get_features,
    get_noise_frames,
    get_properties,
    get_survey,
    location_to_meters,
    make_disc,
    render_observation,
    segment_frames,
)
from wildfire_edge import Flag, Tracker
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.incidents import fire_merging
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.simulation import SimulatedPose
from wildfire_edge.simulation.navigation import Site

NADIR_FOOTPRINT_M2 = (200 * np.tan(np.radians(22.5))) ** 2 * 512 / 640
DISTANT_POSE = SimulatedPose(0, -250, 100, 0, -22)


def attach_tracks(observations):
    tracker = Tracker()
    for index, observation in enumerate(observations):
        tracks = tracker.update(observation.result, index)
        yield replace(observation, pair=FramePair("", captured_ns=index * NS_PER_S)).with_tracks(
            tracks
        )


@pytest.mark.parametrize("site", [SITE, Site(-67.0, 179.99995)])
def test_nadir_survey_maps_each_fire_once_within_one_meter(site):
    survey = get_survey(-90)
    collection = survey.build_map(site=site)
    errors = compute_location_errors(collection, survey, "hot_spot", site)
    assert max(error_m for error_m, _ in errors) < 1
    spots = get_properties(collection, "hot_spot")
    assert len(spots) == 3
    for spot in spots:
        assert spot["area_m2"] == pytest.approx(np.pi * 2**2, rel=0.35)
        assert spot["confirmed"]
        assert spot["frames"] == round((spot["last_s"] - spot["first_s"]) * 2) + 1
        assert spot["first_time"] < spot["last_time"]
    results = [observation.result for observation in survey.observations]
    expected_peak_c = max(spot.peak_c for result in results for spot in result.hot_spots)
    assert max(spot["peak_c"] for spot in spots) == expected_peak_c


def test_noisy_poses_keep_fires_within_their_radius_and_do_not_enlarge_them():
    rng, is_within_radius, areas_m2 = np.random.default_rng(0), [], []
    for survey in map(get_survey, (-90, -45, -25)):
        for collection in (survey.build_map(rng) for _ in range(20)):
            errors = compute_location_errors(collection, survey, "hot_spot")
            is_within_radius += [error_m <= radius_m for error_m, radius_m in errors]
            areas_m2 += [spot["area_m2"] for spot in get_properties(collection, "hot_spot")]
    assert np.mean(is_within_radius) >= 0.95
    assert len(areas_m2) == len(is_within_radius)
    assert np.median(areas_m2) < 1.5 * np.pi * 2**2


def test_fire_and_coverage_are_clipped_ten_degrees_below_the_horizon():
    observation = render_observation(
        SimulatedPose(0, 0, 100, 0, -12), lambda east, north: abs(east) < 20
    )
    collection = build_map([observation])
    for kind in ("fire", "seen_thermal"):
        (feature,) = get_features(collection, kind)
        max_range_m = np.hypot(*shapely.get_coordinates(feature_to_shape_m(feature)).T).max()
        assert 520 < max_range_m <= 100 / np.tan(np.radians(10)) + 0.1
    assert get_features(collection, "unplaced_fire")


@pytest.mark.parametrize("site", [SITE, Site(-17.0, 180.0)])
def test_ring_of_fire_keeps_its_hole_and_conforms_to_rfc_7946(site):
    observation = render_observation(NADIR_POSE, make_disc(5, 0, 20, 17))
    observation = observation.with_pose(site.to_geodetic_pose(NADIR_POSE, 0))
    collection = json.loads(json.dumps(build_map([observation]), allow_nan=False))
    (fire,) = get_features(collection, "fire")
    expected_m2 = np.pi * (20**2 - 17**2)
    assert fire["properties"]["area_m2"] == pytest.approx(expected_m2, rel=0.02)
    assert feature_to_shape_m(fire, site).area == pytest.approx(expected_m2, rel=0.02)
    for feature in collection["features"]:
        assert feature["properties"]["ground_source"] == "stated, above take-off"
        polygons = shapely.get_parts(shape(feature["geometry"]))
        assert len(polygons) == (1 if site is SITE else 2)
        for polygon in polygons:
            west, _, east, _ = polygon.bounds
            assert -180 <= west < east < min(west + 0.01, 180.00000001)
            assert polygon.is_valid
            assert polygon.exterior.is_ccw
            assert not any(hole.is_ccw for hole in polygon.interiors)


def test_coverage_excludes_missing_pixels_and_static_and_blind_frames():
    rgb, tir = get_noise_frames()
    partial_tir = np.where(np.arange(640) < 160, np.float32("nan"), tir)
    bases = [
        segment_frames(rgb, tir),
        segment_frames(rgb, None),
        segment_frames(None, partial_tir),
        segment_frames(rgb, partial_tir),
        segment_frames(None, tir, flags=[Flag.TIR_STILL]),
    ]
    poses = [replace(NADIR_POSE, east_m=200 * index) for index in range(6)]
    observations = [render_observation(poses[i], base=base) for i, base in enumerate(bases)]
    blind = segment_frames(0 * rgb, None).with_pose(SITE.to_geodetic_pose(poses[5], 0))
    collection = build_map([*observations, blind])
    for kind, expected_fractions in (
        ("seen_thermal", [1, 0, 0.75, 0.75, 0, 0]),
        ("seen_rgb_only", [0, 1, 0, 0.25, 0, 0]),
    ):
        covered = feature_to_shape_m(*get_features(collection, kind))
        areas_m2 = [(covered & shapely.Point(pose.east_m, 0).buffer(90)).area for pose in poses]
        fractions = np.divide(areas_m2, NADIR_FOOTPRINT_M2)
        assert fractions == pytest.approx(expected_fractions, abs=0.01)
    thermal_coverage = feature_to_shape_m(*get_features(collection, "seen_thermal"))
    assert not thermal_coverage.contains(shapely.Point(370, 0))
    assert [entry["frames"] for entry in get_properties(collection, "unmapped_frames")] == [1, 1]


def test_front_longer_than_the_footprint_is_one_fire():
    def is_burning(east_m, north_m):
        return (abs(east_m) < 2) & (north_m > 0) & (north_m < 300)

    poses = (SimulatedPose(0, north_m, 100, 0, -90) for north_m in range(-30, 330, 30))
    untracked = [render_observation(pose, is_burning) for pose in poses]
    for observations in (untracked, attach_tracks(untracked)):
        (front,) = get_features(build_map(observations), "fire")
        assert front["id"] == 1
        assert feature_to_shape_m(front).bounds == pytest.approx((-2, 0, 2, 300), abs=0.3)


def test_close_detection_overrides_a_distant_one_in_either_order():
    biased_pose = SITE.to_geodetic_pose(replace(DISTANT_POSE, pitch_deg=-21), 0)
    distant = render_observation(DISTANT_POSE, make_disc(0, 0, 4)).with_pose(biased_pose)
    close = render_observation(SimulatedPose(0, -5, 100, 0, -90), make_disc(0, 0, 4))
    assert feature_to_shape_m(*get_features(build_map([distant]), "fire")).centroid.y > 10
    for observations in ([distant, close], [close, distant]):
        (fire,) = get_features(build_map(observations), "fire")
        assert fire["id"] == 1
        assert fire["properties"]["frames"] == 2
        assert feature_to_shape_m(fire).centroid.distance(shapely.Point(0, 0)) < 0.1
        assert fire["properties"]["error_radius_m"] < 10


def test_distant_detection_of_a_grown_fire_is_not_attributed_to_pose_error():
    small = render_observation(NADIR_POSE, make_disc(0, 0, 2))
    grown = render_observation(DISTANT_POSE, make_disc(0, 0, 20))
    areas_m2 = [
        fire["area_m2"] for fire in get_properties(build_map([small, grown, grown]), "fire")
    ]
    assert areas_m2 == pytest.approx([np.pi * 2**2, np.pi * 20**2], rel=0.05)


def test_adjacent_fires_merge_only_when_they_touch_and_keep_the_older_id():
    def make_two_discs(radius_m):
        first, second = make_disc(0, 0, radius_m), make_disc(7, 0, radius_m)
        return lambda east, north: first(east, north) | second(east, north)

    scenes = make_disc(0, 0, 2), make_two_discs(2), None, make_two_discs(4)
    observations = [render_observation(NADIR_POSE, scene) for scene in scenes]
    collections = [build_map(observations[:count]) for count in (1, 2, 3, 4)]
    ids = [[fire["id"] for fire in get_features(collection, "fire")] for collection in collections]
    assert ids == [[1], [1, 2], [1, 2], [1]]


def test_dense_flight_respects_the_limits_without_dropping_regions(monkeypatch):
    monkeypatch.setattr(fire_merging, "MAX_FIRES", 100)
    monkeypatch.setattr(fire_merging, "MAX_TOTAL_VERTICES", 8000)
    survey = get_survey(-90)
    observations = list(generate_dense_flight(survey, 21, 260))
    fires = get_features(build_map(observations, survey.flight.rig), "fire")
    shapes = [feature_to_shape_m(fire) for fire in fires]
    assert len(fires) <= 100
    assert shapely.get_num_coordinates(shapes).sum() <= 8000
    assert sum(fire["properties"]["area_m2"] for fire in fires) < 21 * 260 * 0.02
    locator = Locator(survey.flight.rig)
    for observation in observations[::10]:
        for region in observation.result.regions[::9]:
            location = locator.place(observation, region)
            point = shapely.Point(location_to_meters(location))
            assert shapely.distance(point, shapes).min() < location.error_radius_m
