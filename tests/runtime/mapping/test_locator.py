"""Geolocation of single regions, and its failure reasons."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.mapping import (
    NADIR_POSE,
    PINHOLE_CAMERA,
    PINHOLE_RIG,
    SITE,
    SMALL_TIR,
    build_map,
    feature_to_shape_m,
    get_features,
    get_noise_frames,
    get_survey,
    get_thermal_observation,
    location_to_meters,
    make_disc,
    render_observation,
    replace_mask,
    segment_frames,
)
from wildfire_edge import Flag, Rig
from wildfire_edge.core.pose import Attitude, GeolocationFailure, Ground, NoPose
from wildfire_edge.core.rig import Mount
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.runtime.regions import Region
from wildfire_edge.runtime.tile_search import NO_TILES
from wildfire_edge.simulation import Flight, SimulatedPose


@pytest.mark.parametrize("pitch_deg", [-90, -45, -25])
def test_error_radius_is_a_tight_95_percent_bound_for_noisy_poses(pitch_deg):
    survey, rng = get_survey(pitch_deg), np.random.default_rng(0)
    locator, error_ratios = Locator(survey.flight.rig, Ground(is_stated=True)), []
    index = len(survey.observations) // 2
    spot = survey.observations[index].result.hot_spots[0]
    exact_m = location_to_meters(locator.place(list(survey.attach_poses())[index], spot))
    fires_m = survey.flight.spots_m
    expected_m = fires_m[np.linalg.norm(fires_m - exact_m, axis=1).argmin()]
    for _ in range(300):
        location = locator.place(next(survey.attach_poses(rng, start_index=index)), spot)
        error_m = np.linalg.norm(location_to_meters(location) - expected_m)
        error_ratios.append(error_m / location.error_radius_m)
    assert 0.6 < np.percentile(error_ratios, 95) <= 1


@given(
    *(st.floats(-180, 180), st.floats(-90, -50), st.floats(-180, 180)),
    st.tuples(*[st.floats(-8, 8)] * 3),
    st.floats(-0.2, 0.1),
)
def test_locator_matches_the_simulators_ray_intersection(yaw, pitch, roll, mount_deg, k1):
    camera = replace(SMALL_TIR, mount_deg=mount_deg, k1=k1)
    pose = SimulatedPose(9, -4, 80, yaw, pitch, roll)
    rig = Rig(mount=camera.rig_mount).with_camera("tir", resolution=camera.size, lens=camera.lens)
    mask = np.zeros((512, 640), bool)
    mask[100:102, 500:502] = True
    observation = replace_mask(get_thermal_observation(), mask).with_pose(
        SITE.to_geodetic_pose(pose, 0)
    )
    location = Locator(rig).place(observation, observation.result.regions[0])
    undistorted = camera.lens.undistort(np.array([250.0, 50.0]))
    ray = pose.rotation @ camera.mount @ np.linalg.solve(camera.lens.matrix, [*undistorted, 1])
    expected_m = (9, -4) + ray[:2] * 80 / -ray[2]
    assert location_to_meters(location) == pytest.approx(expected_m, abs=0.03)


@pytest.mark.parametrize(
    ("ground", "height_m"), [(Ground(), 100), (Ground(40), 60), (Ground(-20, "sea level"), 120)]
)
def test_locator_maps_the_top_of_a_fixed_nadir_image_to_the_heading(ground, height_m):
    mask = np.zeros((512, 640), bool)
    mask[:2, 319:321] = True
    heading_east = replace(
        SITE.to_geodetic_pose(NADIR_POSE, 0), attitude=Attitude(90, 0, 0, "airframe")
    )
    observation = replace_mask(get_thermal_observation(), mask).with_pose(heading_east)
    rig = PINHOLE_RIG.replace_fields(mount=Mount(pitch_deg=-90))
    location = Locator(rig, ground).place(observation, observation.result.regions[0])
    expected_east_m = height_m * np.tan(np.radians(22.5)) * 255 / 320
    assert location_to_meters(location) == pytest.approx((expected_east_m, 0), abs=0.01)


def test_locator_applies_the_thermal_mount_to_rgb_only_frames():
    flight = Flight.__new__(Flight)  # Skip scene generation: only the rig is needed.
    flight.rgb, flight.tir = replace(PINHOLE_CAMERA, horizontal_fov_deg=70), SMALL_TIR
    base = segment_frames(get_noise_frames()[0], None, flight.rig)
    pose = SimulatedPose(0, -60, 100, 10, -60)
    observation = render_observation(pose, make_disc(15, 5, 3), base=base, camera=flight.rgb)
    location = Locator(flight.rig).place(observation, observation.result.regions[0])
    assert location_to_meters(location) == pytest.approx((15, 5), abs=0.1)


@pytest.mark.parametrize(
    ("pose_fields", "rig", "expected_reason"),
    [
        (None, PINHOLE_RIG, "stale"),
        ({}, Rig().with_camera("rgb", fov_deg=80), "thermal camera's field of view"),
        (
            {"fov_deg": 45},
            Rig().with_camera("tir", crop=(0, 0, 640, 512)),
            "thermal camera's field of view",
        ),
        ({"attitude": None}, PINHOLE_RIG, "no camera direction"),
        ({"attitude": Attitude(np.nan, -90, 0, "gimbal")}, PINHOLE_RIG, "no camera direction"),
        ({"attitude": Attitude(0, 0, 0, "airframe")}, PINHOLE_RIG, "direction on the airframe"),
        ({"attitude": Attitude(0, -6, 0, "gimbal")}, PINHOLE_RIG, "horizon"),
        ({"attitude": Attitude(0, 90, 0, "gimbal")}, PINHOLE_RIG, "horizon"),
        ({"above_takeoff_m": None}, PINHOLE_RIG, "elevation is unknown"),
        ({"above_takeoff_m": None, "above_sea_m": None}, PINHOLE_RIG, "no height"),
        ({"above_takeoff_m": -2.4}, PINHOLE_RIG, "not above the ground"),
        ({"latitude_deg": np.nan}, PINHOLE_RIG, "invalid"),
    ],
)
def test_geolocation_failure_gives_a_reason_and_no_polygon(pose_fields, rig, expected_reason):
    observation = render_observation(NADIR_POSE, make_disc(0, 0, 3))
    pose = NoPose("stale") if pose_fields is None else replace(observation.pose, **pose_fields)
    observation = observation.with_pose(pose)
    failure = Locator(rig).place(observation, observation.result.regions[0])
    assert isinstance(failure, GeolocationFailure)
    assert expected_reason in failure.reason
    assert not set("`_") & set(failure.reason)
    assert "--" not in failure.reason
    collection = build_map([observation, observation], rig)
    (feature,) = get_features(collection, "unplaced_fire")
    assert not get_features(collection, "fire")
    assert feature["geometry"] is None
    assert feature["properties"]["reason"] == failure.reason
    assert feature["properties"]["frames"] == 2
    assert "NOT PLACED" in collection["wildfire_edge"]["warnings"][0]


def test_rgb_only_model_locates_regions_with_rgb_and_hot_spots_with_thermal():
    rgb, celsius = get_noise_frames()
    rig, celsius = PINHOLE_RIG.with_camera("rgb", fov_deg=90), celsius.copy()
    celsius[252:260, 476:484] = 400
    observation = segment_frames(rgb, celsius, flags=[Flag.RGB_ONLY])
    output = replace_mask(observation, celsius > 150).result.network_output
    result = replace(observation.result, network_output=output, tile_search=NO_TILES)
    observation = replace(observation, result=result).with_pose(
        SITE.to_geodetic_pose(NADIR_POSE, 0)
    )
    collection = build_map([observation], rig)
    for kind, fov_deg, (region,) in (
        ("fire", 90, result.regions),
        ("hot_spot", 45, result.hot_spots),
    ):
        # Pass an equal copy: another thread may have computed its own Region objects.
        location = Locator(rig).place(observation, replace(region))
        (feature,) = get_features(collection, kind)
        expected_east_m = pytest.approx(50 * np.tan(np.radians(fov_deg / 2)), abs=0.3)
        assert location_to_meters(location)[0] == expected_east_m
        assert feature_to_shape_m(feature).centroid.x == expected_east_m


def build_tile_observation(rig):
    """Return a 1080p observation with one RGB tile region, centered on RGB pixel (1800, 540)."""
    rgb = np.random.default_rng(0).integers(0, 120, (1080, 1920, 3), np.uint8)
    observation = segment_frames(rgb, get_noise_frames()[1], rig)
    x, y = observation.result.geometry.rgb.to_grid(np.array([1799.5, 539.5])) + 0.5
    box, pixels = (x - 1, y - 1, x + 1, y + 1), np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    region = Region(4, box, None, None, 0.9, None, False, pixels, None, ("rgb",))
    return observation.with_pose(SITE.to_geodetic_pose(SimulatedPose(0, 0, 100, 0, -90), 0)), region


def test_rgb_outside_the_thermal_view_is_geolocated_and_covered():
    rig = PINHOLE_RIG.with_camera("rgb", fov_deg=90)
    observation, region = build_tile_observation(rig)
    location = Locator(rig).place(observation, region)
    assert location_to_meters(location) == pytest.approx((100 * 840 / 960, 0), abs=0.1)
    collection = build_map([observation], rig)
    thermal, rgb = (
        feature_to_shape_m(*get_features(collection, kind))
        for kind in ("seen_thermal", "seen_rgb_only")
    )
    assert rgb.bounds == pytest.approx((-100, -56.25, 100, 56.25), abs=0.2)
    assert rgb.area == pytest.approx(200 * 112.5 - thermal.area, rel=0.01)


def test_rgb_tile_without_a_field_of_view_is_neither_geolocated_nor_covered():
    rig = Rig().with_camera("tir", fov_deg=45)
    observation, region = build_tile_observation(rig)
    failure = Locator(rig).place(observation, region)
    assert failure.reason == "the RGB camera's field of view is unknown"
    assert not get_features(build_map([observation], rig), "seen_rgb_only")
