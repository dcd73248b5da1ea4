"""Geolocation in hills: elevation models, laser ranges, triangulation and occlusion."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely

from tests.support.elevation_files import write_terrain
from tests.support.hills import HillSurvey
from tests.support.mapping import (
    PINHOLE_CAMERA,
    PINHOLE_RIG,
    SITE,
    feature_to_shape_m,
    get_features,
    get_properties,
    get_thermal_observation,
    location_to_meters,
    make_disc,
    render_observation,
    replace_mask,
)
from wildfire_edge import WildfireError
from wildfire_edge.core.pose import Ground
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.runtime.mapping.triangulator import FireTriangulator
from wildfire_edge.simulation import SimulatedPose

TAKEOFF_ELEVATION_M, PLATEAU_HEIGHT_M = 1000, 70
OBLIQUE_POSE = SimulatedPose(0, -100, 170, 0, -45)  # Centered on the plateau at the origin.


@pytest.fixture(scope="module")
def plateau_dem(tmp_path_factory):
    """A plateau 70 m above the take-off point, which is 600 m to the south."""
    return write_terrain(
        tmp_path_factory.mktemp("dem") / "plateau.tif",
        lambda _, north_m: TAKEOFF_ELEVATION_M + np.interp(north_m, [-500, -300], [0, 70]),
    )


def render_plateau(pose=OBLIQUE_POSE, is_burning=None, **pose_fields):
    above_plateau = replace(pose, height_m=pose.height_m - PLATEAU_HEIGHT_M)
    observation = render_observation(above_plateau, is_burning or make_disc(0, 0, 3))
    geodetic_pose = replace(SITE.to_geodetic_pose(pose, 0), source="xmp", above_sea_m=None)
    return observation.with_pose(replace(geodetic_pose, **pose_fields))


def locate_fire(locator, observation):
    """Return the distance of the largest region from the origin, and its error radius."""
    location = locator.place(observation, observation.result.regions[0])
    return np.linalg.norm(location_to_meters(location)), location.error_radius_m


def build_map(locator, observations):
    fire_map = FireMap(locator)
    for observation in observations:
        fire_map.add(observation)
    return fire_map.geojson()


@pytest.fixture(scope="module")
def surveys(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hills")
    return [HillSurvey(seed, (-90, -45)[seed % 2], directory, 1) for seed in range(100, 110)]


def test_elevation_model_maps_fires_in_hills_within_2_m_with_exact_poses(surveys):
    for survey in surveys:
        ((error_m, _),) = survey.compute_map_errors(survey.dem_locator, survey.attach_poses())
        assert error_m < 2


@pytest.mark.parametrize("has_dem", [True, False])
def test_error_radius_of_one_view_covers_95_percent_in_hills(has_dem, surveys):
    rng, errors = np.random.default_rng(0), []
    for survey in surveys:
        locator = survey.dem_locator if has_dem else survey.locator
        for index in range(20):
            errors += survey.compute_detection_errors(locator, [survey.attach_poses(rng)[index]])
    errors_m, radii_m = np.transpose(errors)
    assert np.isfinite(errors_m).sum() > 100
    assert 0.4 < np.nanpercentile(errors_m / radii_m, 95) <= 1


@pytest.mark.parametrize("as_photos", [False, True])
def test_triangulation_in_hills_shrinks_the_mapped_radius_and_keeps_its_coverage(
    as_photos, surveys
):
    rng, errors, single_view_errors = np.random.default_rng(0), [], []
    for survey in surveys * 3:
        observations = survey.attach_poses(rng, as_photos=as_photos)
        errors += survey.compute_map_errors(survey.locator, observations)
        single_view_errors += survey.compute_detection_errors(survey.locator, observations[::3])
    errors_m, radii_m = np.transpose(errors)
    assert 25 <= len(errors) <= 30  # Never two features for the one fire.
    assert np.mean(errors_m <= radii_m) >= 0.95
    assert np.median(radii_m) < np.nanmedian(single_view_errors, axis=0)[1] / 2


def test_default_radius_of_one_view_contains_a_fire_70_m_above_takeoff():
    error_m, radius_m = locate_fire(Locator(PINHOLE_RIG), render_plateau())
    assert error_m == pytest.approx(70, abs=1)
    assert error_m < radius_m


@pytest.mark.parametrize(
    ("takeoff_elevation_m", "pose_fields"),
    [
        (TAKEOFF_ELEVATION_M, {"above_sea_m": 1130}),
        (
            None,
            {"takeoff_latitude_deg": 44.1946, "takeoff_longitude_deg": -121.9, "above_sea_m": 9},
        ),
        (None, {"source": "mavlink", "above_sea_m": 1170}),
        (None, {"laser_range_m": 100 * 2**0.5, "above_sea_m": 1130}),
    ],
)
def test_elevation_model_is_tied_to_the_best_height_reference(
    takeoff_elevation_m, pose_fields, plateau_dem, caplog
):
    locator = Locator(PINHOLE_RIG, dem=plateau_dem, takeoff_elevation_m=takeoff_elevation_m)
    error_m, radius_m = locate_fire(locator, render_plateau(**pose_fields))
    assert error_m < 0.5
    assert radius_m < 45
    assert not caplog.text


@pytest.mark.parametrize(
    ("pose_fields", "expected_warning"),
    [
        ({"above_sea_m": 1130}, "take-off point is unknown"),
        ({}, "no altitude above sea level"),
        ({"source": "mavlink", "above_sea_m": 900}, "below the ground"),
    ],
)
def test_unreliable_height_reference_widens_the_radius_and_warns_once(
    pose_fields, expected_warning, plateau_dem, caplog
):
    locator = Locator(PINHOLE_RIG, dem=plateau_dem)
    for _ in range(2):
        error_m, radius_m = locate_fire(locator, render_plateau(**pose_fields))
        assert 30 < error_m < radius_m
    assert caplog.text.count(expected_warning) == 1


@pytest.mark.parametrize("north_m", [-700, -30_000])
def test_fire_outside_the_elevation_model_is_within_its_radius(north_m, tmp_path):
    site = replace(SITE, latitude_deg=SITE.latitude_deg + north_m / 111_000)
    dem = write_terrain(tmp_path / "a.tif", lambda east_m, _: 0 * east_m + 1000, side=40, site=site)
    locator = Locator(PINHOLE_RIG, dem=dem, takeoff_elevation_m=1000)
    error_m, radius_m = locate_fire(locator, render_plateau())
    assert 60 < error_m < radius_m


@pytest.mark.parametrize("above_takeoff_m", [170, -40, None])
def test_laser_range_gives_the_height_without_an_elevation_model(above_takeoff_m):
    observation = render_plateau(laser_range_m=100 * 2**0.5, above_takeoff_m=above_takeoff_m)
    error_m, radius_m = locate_fire(Locator(PINHOLE_RIG), observation)
    assert error_m < 0.5
    assert radius_m < 25
    (fire,) = get_properties(build_map(Locator(PINHOLE_RIG), [observation]), "fire")
    assert fire["ground_source"] == "laser range"


def test_laser_range_does_not_shrink_the_radius_far_from_its_target():
    observation = render_plateau(is_burning=make_disc(0, 70, 3), laser_range_m=100 * 2**0.5)
    assert locate_fire(Locator(PINHOLE_RIG), observation)[1] > 80


def build_photo_pass(is_burning=None):
    poses = (SimulatedPose(0, north_m, 170, 0, -75) for north_m in (-60, -40, -20, 0))
    return [render_plateau(pose, is_burning, above_sea_m=1170) for pose in poses]


def test_triangulator_estimates_the_plateau_height_and_resets_after_another_takeoff():
    triangulator, observations = FireTriangulator(Locator(PINHOLE_RIG)), build_photo_pass()
    *_, locator = map(triangulator.update, observations)
    assert locate_fire(locator, observations[0])[0] < 0.5
    pose = replace(observations[0].pose, above_takeoff_m=100)  # Launched from the plateau.
    relaunched = observations[0].with_pose(pose)
    assert locate_fire(triangulator.update(relaunched), relaunched)[0] < 0.5


def test_photos_of_one_fire_far_below_the_assumed_ground_make_one_feature():
    photos = [
        photo.with_pose(replace(photo.pose, above_takeoff_m=30)) for photo in build_photo_pass()
    ]
    (fire,) = get_features(build_map(Locator(PINHOLE_RIG), photos), "fire")
    assert feature_to_shape_m(fire).bounds == pytest.approx((-3, -3, 3, 3), abs=0.5)


def test_wide_error_radius_does_not_merge_fires_on_different_lines_of_sight():
    photos = [
        render_plateau(replace(OBLIQUE_POSE, east_m=east_m), make_disc(east_m, 0, 3))
        for east_m in (0, 110)
    ]
    fires = get_properties(build_map(Locator(PINHOLE_RIG), photos), "fire")
    assert [fire["error_radius_m"] > 110 for fire in fires] == [True, True]


def test_wide_error_radius_does_not_shorten_a_front():
    def is_burning(east_m, north_m):
        return (abs(east_m) < 2) & (north_m > 0) & (north_m < 300)

    poses = (SimulatedPose(0, north_m, 100, 0, -90) for north_m in range(-30, 330, 30))
    photos = [render_observation(pose, is_burning) for pose in poses]
    (front,) = get_features(build_map(Locator(PINHOLE_RIG), photos), "fire")
    assert feature_to_shape_m(front).area == pytest.approx(4 * 300, rel=0.03)


def test_triangulator_ignores_a_defect_that_stays_at_one_pixel():
    triangulator, mask = FireTriangulator(Locator(PINHOLE_RIG)), np.zeros((512, 640), bool)
    mask[100:104, 300:304] = True
    for observation in build_photo_pass():
        locator = triangulator.update(replace_mask(observation, mask))
    assert locator.build_projector(observation).ground_source == "assumed, above take-off"


def test_stated_ground_is_not_overridden_by_triangulation():
    locator = Locator(PINHOLE_RIG, Ground(is_stated=True))
    triangulator = FireTriangulator(locator)
    assert all(triangulator.update(observation) is locator for observation in build_photo_pass())


@pytest.fixture(scope="module")
def ridge_locator(tmp_path_factory):
    """A 60 m ridge 200 m north of the origin. From 100 m up there, its shadow ends at 500 m."""
    dem = write_terrain(
        tmp_path_factory.mktemp("dem") / "ridge.tif",
        lambda _, north_m: 1000 + np.interp(north_m, [130, 180, 200, 230], [0, 60, 60, 0]),
        pixel_size=5,
        side=400,
    )
    return Locator(PINHOLE_RIG, dem=dem, takeoff_elevation_m=1000)


def test_coverage_excludes_ground_occluded_by_a_ridge(ridge_locator):
    observation = render_observation(SimulatedPose(0, 0, 100, 0, -20))
    (feature,) = get_features(build_map(ridge_locator, [observation]), "seen_thermal")
    seen = feature_to_shape_m(feature)
    assert seen.contains(shapely.box(-30, 135, 30, 175))
    assert seen.contains(shapely.box(-100, 560, 100, 900))
    assert not seen.intersects(shapely.box(-300, 210, 300, 480))


def test_error_radius_of_a_fire_on_a_crest_includes_the_ground_behind_it(ridge_locator):
    pose = SimulatedPose(0, 0, 100, 0, -20)
    above_crest = render_observation(replace(pose, height_m=40), make_disc(0, 191, 4))
    observation = above_crest.with_pose(SITE.to_geodetic_pose(pose, 0))
    distance_m, radius_m = locate_fire(ridge_locator, observation)
    assert distance_m == pytest.approx(191, abs=3)
    assert radius_m > 300


def test_fire_across_a_crest_excludes_the_hidden_ground(ridge_locator):
    pose = SimulatedPose(0, 0, 100, 0, -20)
    _, north, up = cv2.split(PINHOLE_CAMERA.compute_rays(pose))
    mask = (up / north > -0.3) & (up / north < -0.17)
    mask[:, :300] = mask[:, 340:] = False
    observation = replace_mask(render_observation(pose), mask)
    fires = get_features(build_map(ridge_locator, [observation]), "fire")
    burning = shapely.union_all([feature_to_shape_m(fire) for fire in fires])
    assert burning.contains(shapely.MultiPoint([(0, 190), (0, 550)]))
    assert not burning.intersects(shapely.box(-100, 215, 100, 470))


@pytest.mark.parametrize("pitch_deg", [30, 90])
def test_sky_adds_no_coverage_and_its_fire_is_reported_without_a_location(pitch_deg, ridge_locator):
    mask = np.zeros((512, 640), bool)
    mask[200:210, 300:310] = True
    pose = SITE.to_geodetic_pose(SimulatedPose(0, 0, 100, 0, pitch_deg), 0)
    observation = replace_mask(get_thermal_observation(), mask).with_pose(pose)
    collection = build_map(ridge_locator, [observation])
    assert not any(feature["geometry"] for feature in collection["features"])
    assert "horizon" in get_properties(collection, "unplaced_fire")[0]["reason"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"takeoff_elevation_m": 5}, "Set `dem`"),
        ({"dem": ".", "takeoff_elevation_m": np.nan}, "got nan"),
        ({"dem": ".", "ground": Ground(5, is_stated=True)}, "got both"),
    ],
)
def test_locator_rejects_conflicting_arguments(arguments, expected_message):
    with pytest.raises(WildfireError, match=expected_message):
        Locator(PINHOLE_RIG, **arguments)
