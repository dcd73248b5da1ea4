"""Measure the ground's height from several views of the same fires."""

import math

import numpy as np
import shapely

from wildfire_edge.core.pose import GeolocationFailure, Pose
from wildfire_edge.geo.local_projection import LocalProjection
from wildfire_edge.geo.terrain.ground_model import GroundPoint, get_altitude_m
from wildfire_edge.geo.terrain.landmarks import MAX_NEW_VIEWS, LandmarkSet
from wildfire_edge.geo.terrain.triangulation import View
from wildfire_edge.runtime.mapping.camera_rays import is_clear_of_border
from wildfire_edge.runtime.mapping.coverage import is_static_scene
from wildfire_edge.runtime.mapping.ground_projector import CameraView
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.runtime.observation import Observation

_MIN_BASELINE_M = 5.0
_MAX_ORIGIN_DISTANCE_M = 20_000.0  # Beyond it, the projection's scale error distorts the rays.
_MAX_DATUM_DRIFT_M = 3.0
_MAX_TIME_GAP_S = 180.0


class FireTriangulator:
    """Refines a locator with the heights of the fires seen so far. Not thread-safe.

    >>> triangulator = FireTriangulator(Locator(rig))
    >>> for observation in observe(segmenter, feed):
    ...     locator = triangulator.update(observation)
    ...     locations = [locator.place(observation, r) for r in observation.result.regions or ()]
    """

    def __init__(self, locator: Locator) -> None:
        self._locator = self._refined_locator = locator
        self._landmarks = LandmarkSet()
        self._projection: LocalProjection | None = None
        self._last_pose: Pose | None = None
        self._last_origin_m = np.full(3, np.inf)

    def update(self, observation: Observation) -> Locator:
        """Add the next observation, and return the locator to use for it."""
        result, pose, ground = observation.result, observation.pose, self._locator.ground
        if ground.is_stated or not isinstance(pose, Pose):
            return self._refined_locator
        if self._last_pose and _is_another_flight(self._last_pose, pose):
            self._reset()
        self._last_pose = pose
        altitude_m = get_altitude_m(pose, ground)
        if not result.shows_fire or is_static_scene(result):
            return self._refined_locator
        camera = self._locator.build_camera_view(observation, for_hot_spots=bool(result.hot_spots))
        if isinstance(camera, GeolocationFailure) or isinstance(altitude_m, GeolocationFailure):
            return self._refined_locator

        projection = self._projection = self._projection or camera.local_projection
        position_m = shapely.get_coordinates(
            projection.reproject_from(camera.local_projection, shapely.Point(0, 0))
        )[0]
        origin_m = np.append(position_m, altitude_m - ground.height_m)
        if math.hypot(*position_m) > _MAX_ORIGIN_DISTANCE_M:
            self._reset()
        elif np.linalg.norm(origin_m - self._last_origin_m) >= _MIN_BASELINE_M:
            self._last_origin_m = origin_m
            self._add_views(observation, camera, origin_m)
            points = []
            for point_m, error_m, *_ in self._landmarks.get_triangulations():
                longitude_deg, latitude_deg = projection.to_degrees(point_m[:2])
                height_m = point_m[2] + ground.height_m
                points.append(GroundPoint(longitude_deg, latitude_deg, height_m, error_m))
            self._refined_locator = self._locator.with_ground_points(points)
        return self._refined_locator

    def _reset(self) -> None:
        self._refined_locator, self._landmarks = self._locator, LandmarkSet()
        self._projection, self._last_origin_m = None, np.full(3, np.inf)

    def _add_views(
        self, observation: Observation, camera: CameraView, origin_m: np.ndarray
    ) -> None:
        result = observation.result
        regions = [
            region
            for region in result.hot_spots or result.regions or ()
            if is_clear_of_border(region, result)
        ]
        track_ids = []
        if observation.is_tracked:
            tracks = observation.get_tracks_by_region()
            regions = [region for region in regions if region in tracks][:MAX_NEW_VIEWS]
            track_ids = [tracks[region].id for region in regions]
        if not regions:
            return
        corners = np.reshape([region.box for region in regions], (-1, 2, 2))
        first, last, rays = camera.compute_rays(
            np.array([corners[:, 0], corners[:, 1], corners.mean(axis=1)])
        )
        sizes_rad = np.linalg.norm(last - first, axis=1).tolist()
        views = [
            View(origin_m, ray, size_rad, camera.rotation[:, 0], camera.errors)
            for ray, size_rad in zip(rays, sizes_rad, strict=True)
        ]
        if observation.is_tracked:
            self._landmarks.add_tracked_views(dict(zip(track_ids, views, strict=True)))
        else:
            self._landmarks.add_untracked_views(views, MAX_NEW_VIEWS)


def _is_another_flight(previous: Pose, pose: Pose) -> bool:
    """Return whether the altitudes of two poses may refer to different take-off points."""
    if previous.time and pose.time:
        gap = pose.time.replace(tzinfo=None) - previous.time.replace(tzinfo=None)
        if abs(gap.total_seconds()) > _MAX_TIME_GAP_S:
            return True
    takeoff_elevations_m = [
        item.above_sea_m - item.above_takeoff_m
        for item in (previous, pose)
        if item.above_sea_m is not None and item.above_takeoff_m is not None
    ]
    return bool(takeoff_elevations_m) and np.ptp(takeoff_elevations_m) > _MAX_DATUM_DRIFT_M
