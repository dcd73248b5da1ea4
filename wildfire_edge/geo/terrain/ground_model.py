"""Choose the best available description of the ground below a camera."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wildfire_edge.core.pose import GeolocationFailure, Ground, Pose
from wildfire_edge.geo.local_projection import compute_meters_per_degree, wrap_degrees
from wildfire_edge.geo.terrain.estimated_surface import EstimatedSurface, MeasuredPoint
from wildfire_edge.geo.terrain.surface import SLOPE_SIGMA, Surface

if TYPE_CHECKING:
    from wildfire_edge.geo.terrain.elevation_model import ElevationModel

log = logging.getLogger(__name__)

_MIN_HEIGHT_M = 2.0
_MIN_LASER_RANGE_M = 5.0  # A shorter range is a reflection from the airframe, or "no return".
_LASER_ERROR_M = 3.0  # The beam may hit a tree or a rock instead of the ground beside it.
_LASER_BEARING_ERROR_RAD = math.radians(3)
_MAX_POINT_DISTANCE_M = 1000.0
_MAX_POINT_COUNT = 12
# Standard deviations of Pose.above_sea_m. An autopilot reports GNSS height above the geoid. A
# camera's file has a barometric or an ellipsoidal height, and does not specify which.
_GNSS_ALTITUDE_ERROR_M, _UNKNOWN_DATUM_ERROR_M = 5.0, 50.0
_SEA_LEVEL_SOURCES = ("mavlink", "simulator")


class GroundPoint(NamedTuple):
    """A point on the ground whose height was triangulated."""

    longitude_deg: float
    latitude_deg: float
    height_m: float
    """The ground's height, in the vertical datum of `get_altitude_m`."""
    error_m: float
    """The standard deviation of `height_m`."""


def get_altitude_m(pose: Pose, ground: Ground) -> float | GeolocationFailure:
    """Return the camera's altitude above the datum of `ground`."""
    altitude_m = pose.above_sea_m if ground.above == "sea level" else pose.above_takeoff_m
    if altitude_m is not None and math.isfinite(altitude_m):
        return altitude_m
    if altitude_m is None and pose.above_sea_m is not None:
        return GeolocationFailure(
            "the altitude is above sea level, and the ground's elevation is unknown",
            "Set `dem`, or the ground's elevation (`ground_elevation`).",
        )
    if altitude_m is None and pose.above_takeoff_m is not None:
        return GeolocationFailure(
            "the altitude is above take-off, but the ground's elevation is above sea level",
            "Set the ground's height above take-off (`ground_height`) instead.",
        )
    return GeolocationFailure("the pose has no height")


@dataclass(frozen=True)
class GroundModel:
    """Builds each frame's `Surface`. Thread-safe."""

    ground: Ground
    elevation_model: "ElevationModel | None"
    takeoff_elevation_m: float | None
    _logged_warnings: set[str] = field(default_factory=set, compare=False, repr=False)

    def warn_once(self, message: str) -> None:
        """Log `message`, unless an earlier frame logged it."""
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            log.warning("%s", message)

    def build_surface(
        self, pose: Pose, optical_axis: np.ndarray, ground_points: Sequence[GroundPoint]
    ) -> Surface | GeolocationFailure:
        """Return the elevation model's surface where it applies, and otherwise an estimate."""
        laser_point = None
        if pose.laser_range_m and _MIN_LASER_RANGE_M <= pose.laser_range_m < math.inf:
            east_m, north_m, up_m = (pose.laser_range_m * optical_axis).tolist()
            laser_point = MeasuredPoint(east_m, north_m, -up_m, _LASER_ERROR_M, "laser range")
        if self.elevation_model:
            surface = self._build_terrain_surface(self.elevation_model, pose, laser_point)
            if surface:
                return surface
        return self._estimate_surface(pose, laser_point, ground_points)

    def _estimate_surface(
        self, pose: Pose, laser_point: MeasuredPoint | None, ground_points: Sequence[GroundPoint]
    ) -> EstimatedSurface | GeolocationFailure:
        ground, altitude_m = self.ground, get_altitude_m(pose, self.ground)
        points = [laser_point] if laser_point else []
        if not isinstance(altitude_m, GeolocationFailure):
            points += _select_recent_points(ground_points, pose, altitude_m)
        points = [point for point in points if point.depth_m >= _MIN_HEIGHT_M]
        if isinstance(altitude_m, GeolocationFailure):
            failure = altitude_m
        elif (depth_m := altitude_m - ground.height_m) >= _MIN_HEIGHT_M:
            error_m = ground.compute_error_m(depth_m)
            is_assumed = error_m > ground.error_m
            return EstimatedSurface(
                depth_m, error_m, ground.source, points, altitude_m if is_assumed else None
            )
        else:
            # On the ground before take-off, there is nothing for the user to change.
            is_airborne = abs(pose.above_takeoff_m or 0) > 5 or pose.above_takeoff_m is None
            failure = GeolocationFailure(
                "the aircraft is not above the ground's assumed height",
                "Set `dem`, or the ground's height (`ground_height`)." if is_airborne else None,
            )
        if not points:
            return failure
        depth_m = points[0].depth_m
        error_m = Ground().compute_error_m(depth_m)
        known_altitude_m = None if isinstance(altitude_m, GeolocationFailure) else altitude_m
        return EstimatedSurface(depth_m, error_m, points[0].source, points, known_altitude_m)

    def _build_terrain_surface(
        self, model: "ElevationModel", pose: Pose, laser_point: MeasuredPoint | None
    ) -> Surface | None:
        # Imported here, because it needs rasterio.
        from wildfire_edge.geo.terrain.terrain_surface import TerrainSurface

        fallback = "Those frames are mapped without it, with larger error radii."
        position_deg = pose.longitude_deg, pose.latitude_deg
        patch = model.get_patch(*position_deg)
        if patch is None:
            self.warn_once(f"`dem` has no elevations near some of the flight. {fallback}")
            return None
        estimates = self._estimate_camera_elevations(model, pose, laser_point)
        if not estimates:
            self.warn_once(
                "Some poses have no altitude above sea level and no take-off point inside `dem`. "
                f"{fallback} Set `takeoff_elevation_m`."
            )
            return None
        datum_error_m, elevation_m = min(estimates)
        if datum_error_m >= _UNKNOWN_DATUM_ERROR_M:
            self.warn_once(
                "The take-off point is unknown, so the aircraft's height in `dem` may be wrong by "
                f"{2 * datum_error_m:g} m. Set `takeoff_elevation_m` for smaller error radii."
            )
        error_m = math.hypot(self.ground.error_m, datum_error_m)
        meters_per_degree = compute_meters_per_degree(pose.latitude_deg)
        surface = TerrainSurface(patch, position_deg, meters_per_degree, elevation_m, error_m)
        if surface.height_m >= _MIN_HEIGHT_M:
            return surface
        if abs(pose.above_takeoff_m or 0) > 3 * self.ground.error_m:
            self.warn_once(
                f"Some poses are below the ground in `dem`. {fallback} Check `takeoff_elevation_m`."
            )
        return None

    def _estimate_camera_elevations(
        self, model: "ElevationModel", pose: Pose, laser_point: MeasuredPoint | None
    ) -> list[tuple[float, float]]:
        """Return each available (standard deviation, camera elevation in the model's datum)."""
        estimates, takeoff_m = [], self.takeoff_elevation_m
        takeoff_deg = pose.takeoff_longitude_deg, pose.takeoff_latitude_deg
        if takeoff_m is None and takeoff_deg[0] is not None and takeoff_deg[1] is not None:
            takeoff_m = model.get_elevation_m(takeoff_deg[0], takeoff_deg[1])
        above_takeoff_m = pose.above_takeoff_m
        if takeoff_m is not None and above_takeoff_m is not None and math.isfinite(above_takeoff_m):
            return [(0.0, takeoff_m + above_takeoff_m)]
        if pose.above_sea_m is not None and math.isfinite(pose.above_sea_m):
            is_same_datum = pose.source in _SEA_LEVEL_SOURCES and not model.is_ellipsoidal
            error_m = _GNSS_ALTITUDE_ERROR_M if is_same_datum else _UNKNOWN_DATUM_ERROR_M
            estimates.append((error_m, pose.above_sea_m))
        if laser_point:
            offset_deg = laser_point[:2] / compute_meters_per_degree(pose.latitude_deg)
            target_deg = np.add(offset_deg, (pose.longitude_deg, pose.latitude_deg)).tolist()
            if (target_m := model.get_elevation_m(*target_deg)) is not None:
                shift_m = _LASER_BEARING_ERROR_RAD * math.hypot(*laser_point[:2])
                error_m = math.hypot(laser_point.error_m, SLOPE_SIGMA * shift_m)
                estimates.append((error_m, target_m + laser_point.depth_m))
        return estimates


def _select_recent_points(
    ground_points: Sequence[GroundPoint], pose: Pose, altitude_m: float
) -> list[MeasuredPoint]:
    """Return the most recently measured points within range, relative to the camera."""
    if not ground_points:
        return []
    points = np.array(ground_points)
    offsets_deg = wrap_degrees(points[:, :2] - (pose.longitude_deg, pose.latitude_deg))
    offsets_m = offsets_deg * compute_meters_per_degree(pose.latitude_deg)
    rows = np.column_stack([offsets_m, altitude_m - points[:, 2], points[:, 3]])
    rows = rows[np.hypot(*offsets_m.T) < _MAX_POINT_DISTANCE_M][::-1][:_MAX_POINT_COUNT]
    return [
        MeasuredPoint(east_m, north_m, depth_m, error_m, "triangulated")
        for east_m, north_m, depth_m, error_m in rows.tolist()
    ]
