"""Simulated survey flights with ground truth, and helpers that inspect their maps."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from pymap3d import geodetic2enu
from shapely import transform
from shapely.geometry import shape

from wildfire_edge import Observation, Rig, Segmenter, Tracker, observe
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.core.pose import Ground, PoseErrors
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.runtime.network_output import NetworkOutput
from wildfire_edge.simulation import SimulatedCamera, SimulatedPose
from wildfire_edge.simulation.flight import NARROW_TIR
from wildfire_edge.simulation.navigation import Site
from wildfire_edge.simulation.survey_flight import SurveyFlight
from wildfire_edge.sources.feed import Pairing, create_sequence_pair_feed
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence

SITE = Site()
SMALL_TIR = replace(NARROW_TIR, size=(320, 256))
RATE_HZ, DURATION_S = 2.0, 6.0
PINHOLE_CAMERA = SimulatedCamera((640, 512), 45)
PINHOLE_RIG = Rig().with_camera("tir", fov_deg=45).with_camera("rgb", fov_deg=45)
NADIR_POSE = SimulatedPose(0, 0, 100, 0, -90)


class Survey:
    """A flight that is segmented once, and can be mapped with many samples of pose error."""

    def __init__(self, seed, pitch_deg, camera=SMALL_TIR):
        self.flight = SurveyFlight(seed, pitch_deg, DURATION_S, replace(camera, rate_hz=RATE_HZ))
        rig, frames = (
            self.flight.rig,
            FrameSequence(self.flight.iter_tir_frames(DURATION_S), RATE_HZ),
        )
        with Segmenter(backend="cpu", rig=rig) as segmenter:
            self.observations = list(
                observe(segmenter, create_sequence_pair_feed(None, frames, rig, Pairing()))
            )

    def attach_poses(self, rng=None, site=SITE, start_index=0):
        """Yield the observations with exact poses or, given `rng`, with the default errors."""
        errors = sample_pose_errors(rng)
        for observation in self.observations[start_index:]:
            time_s = observation.pair.captured_ns / NS_PER_S
            pose = self.flight.get_pose(time_s)
            if rng:
                pose = perturb_pose(pose, next(errors))
            yield observation.with_pose(site.to_geodetic_pose(pose, time_s))

    def build_map(self, rng=None, site=SITE):
        return build_map(self.attach_poses(rng, site), self.flight.rig)


@cache
def get_survey(pitch_deg):
    return Survey(2, pitch_deg)


def sample_pose_errors(rng):
    """Yield one flight's errors for `perturb_pose`, with the default standard deviations.

    80% of each variance is a constant bias, and the rest is per-frame noise. The height error is
    all bias.
    """
    errors = PoseErrors()
    position_sigmas = [errors.position_m, errors.position_m, Ground().error_m]
    sigmas = np.array([*position_sigmas, errors.heading_deg, errors.tilt_deg, errors.tilt_deg])
    bias_fraction = np.array([0.8, 0.8, 1, 0.8, 0.8, 0.8])
    bias = rng.normal(0, sigmas * bias_fraction**0.5)
    while True:
        yield bias + rng.normal(0, sigmas * (1 - bias_fraction) ** 0.5)


def perturb_pose(pose, errors):
    """Add position errors, a heading error, and tilt errors about both horizontal axes."""
    east, north, up, heading, *tilts = errors
    rotation = (
        SimulatedPose(0, 0, 0, heading, *tilts).rotation @ SimulatedPose(0, 0, 0, 0, 0).rotation.T
    )
    right, down, forward = (rotation @ pose.rotation).T
    angles = np.arctan2(*forward[:2]), np.arcsin(forward[2]), np.arctan2(-right[2], -down[2])
    position = pose.east_m + east, pose.north_m + north, pose.height_m + up
    return SimulatedPose(*position, *np.degrees(angles).tolist())


@cache
def get_noise_frames():
    """Return 640x512 RGB and °C frames without fire. Callers must not modify them."""
    rng = np.random.default_rng(0)
    return rng.integers(0, 255, (512, 640, 3), np.uint8), rng.normal(20, 3, (512, 640)).astype("f4")


def segment_frames(rgb, tir, rig=None, **options):
    with Segmenter(backend="cpu", rig=rig) as segmenter:
        return Observation(FramePair("frame", rgb, tir), segmenter(rgb, tir, **options), 0)


@cache
def get_thermal_observation():
    return segment_frames(None, get_noise_frames()[1])


def replace_mask(observation, mask):
    """Return a copy with `mask` as the network output, and without temperatures or tracks."""
    output = NetworkOutput(mask, np.full(mask.shape, 99, np.uint8))
    result = replace(observation.result, network_output=output, temperatures=None)
    return replace(observation, result=result).with_tracks(None)


def render_observation(pose, is_burning=None, *, base=None, camera=PINHOLE_CAMERA):
    """Return `base` with `pose`, and with the mask of `is_burning(east_m, north_m)`."""
    mask = np.zeros((512, 640), bool)
    if is_burning:
        east, north, up = cv2.split(camera.compute_rays(pose))
        range_m = pose.height_m / np.maximum(-up, 1e-6)
        mask = is_burning(pose.east_m + east * range_m, pose.north_m + north * range_m)
    return replace_mask(base or get_thermal_observation(), mask).with_pose(
        SITE.to_geodetic_pose(pose, 0)
    )


def make_disc(east_m, north_m, radius_m, inner_radius_m=0):
    """Return an `is_burning` predicate for a disc or a ring."""

    def is_burning(east, north):
        distance_m = np.hypot(east - east_m, north - north_m)
        return (inner_radius_m <= distance_m) & (distance_m < radius_m)

    return is_burning


def build_map(observations, rig=PINHOLE_RIG):
    fire_map = FireMap(Locator(rig, Ground(is_stated=True)))
    for observation in observations:
        fire_map.add(observation)
    return fire_map.geojson()


def get_features(collection, kind):
    features = collection["features"]
    return [feature for feature in features if feature["properties"]["kind"] == kind]


def get_properties(collection, kind):
    return [feature["properties"] for feature in get_features(collection, kind)]


def to_local_meters(latitude, longitude, site=SITE):
    """Convert to meters east and north of `site`, independently of LocalProjection."""
    origin = site.latitude_deg, site.longitude_deg, 0
    return np.transpose(geodetic2enu(latitude, longitude, 0, *origin)[:2])


def location_to_meters(location):
    return to_local_meters(location.latitude_deg, location.longitude_deg)


def feature_to_shape_m(feature, site=SITE):
    return transform(
        shape(feature["geometry"]), lambda points: to_local_meters(*points.T[::-1], site)
    )


def compute_location_errors(collection, survey, kind, site=SITE):
    """Return (centroid error, reported error radius) in meters for each true fire.

    Features are matched to fires by relative position. Nearest-neighbor matching would
    underestimate the error.
    """
    features = sorted(
        get_properties(collection, kind), key=lambda properties: -properties["area_m2"]
    )[:3]
    assert len(features) == 3
    centroids = np.array(
        [
            to_local_meters(properties["latitude"], properties["longitude"], site)
            for properties in features
        ]
    )
    fires = survey.flight.spots_m
    offsets = (fires - fires.mean(0))[:, None] - (centroids - centroids.mean(0))
    matches = np.linalg.norm(offsets, axis=2).argmin(axis=1)
    return [
        (float(np.linalg.norm(fire - centroids[index])), features[index]["error_radius_m"])
        for fire, index in zip(fires, matches, strict=True)
    ]


def generate_dense_flight(survey, frame_count, region_count=300):
    """Fly east at 15 m/s and 10 Hz, with `region_count` random one-pixel regions per frame."""
    rng, tracker = np.random.default_rng(0), Tracker()
    for index in range(frame_count):
        mask = np.zeros((512, 640), bool)
        mask[rng.integers(0, 256, region_count) * 2, rng.integers(0, 320, region_count) * 2] = True
        observation = replace_mask(survey.observations[0], mask)
        tracks = tracker.update(observation.result, index / 10)
        pair = replace(observation.pair, captured_ns=index * NS_PER_S // 10)
        pose = SimulatedPose(1.5 * index, 0, 100, 90 + rng.normal(), -90 + rng.normal())
        observation = replace(observation, pair=pair).with_tracks(tracks)
        yield observation.with_pose(SITE.to_geodetic_pose(pose, index / 10))
