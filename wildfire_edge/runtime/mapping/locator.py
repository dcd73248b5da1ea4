"""Geolocate regions by intersecting their viewing rays with the ground."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.pose import (
    Attitude,
    GeolocationFailure,
    Ground,
    NoPose,
    Pose,
    PoseErrors,
    compute_rotation_matrix,
)
from wildfire_edge.core.rig import Mount, Rig
from wildfire_edge.geo.local_projection import LocalProjection
from wildfire_edge.geo.terrain.ground_model import GroundModel, GroundPoint
from wildfire_edge.geo.terrain.surface import RayErrors
from wildfire_edge.runtime.mapping.camera_rays import (
    build_fov_failure,
    get_ray_projector,
    uses_thermal,
)
from wildfire_edge.runtime.mapping.ground_projector import CameraView, GroundProjector
from wildfire_edge.runtime.mapping.polygons import region_to_polygon
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.regions import Region

NEAR_HORIZON = GeolocationFailure("the line of sight is too near the horizon, or above it")
_MAX_LATITUDE_DEG = 88.0
_FIXED_HEADING_ERROR_DEG = 10.0  # Assumed for Locator.heading_deg.


@dataclass(frozen=True)
class GeoLocation:
    """A WGS 84 position on the ground, with its uncertainty."""

    latitude_deg: float
    longitude_deg: float
    error_radius_m: float
    """Contains the true position with at least 95% probability, given correct `PoseErrors`."""


@dataclass(frozen=True)
class Locator:
    """A thread-safe geolocator whose results do not depend on earlier frames.

    >>> location = Locator(rig, dem="tiles").place(observation, observation.result.regions[0])

    Args:
        rig: The cameras' intrinsics and mount.
        ground: The height of the ground where nothing measures it.
        errors: The standard deviations of the pose.
        heading_deg: The heading to assume, with a level airframe, for poses without an attitude.
        dem: An elevation model: a GeoTIFF or SRTM .hgt file, or a directory of them.
        takeoff_elevation_m: The take-off point's elevation in the vertical datum of `dem`.
            Default: the model's elevation at the pose's take-off position.
    """

    rig: Rig
    ground: Ground = Ground()  # noqa: RUF009
    errors: PoseErrors = PoseErrors()  # noqa: RUF009
    heading_deg: float | None = None
    dem: str | Path | None = None
    takeoff_elevation_m: float | None = None
    _ground_model: GroundModel = field(init=False, repr=False, compare=False)
    _ground_points: Sequence[GroundPoint] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        elevation_m, elevation_model = self.takeoff_elevation_m, None
        if elevation_m is not None and not -500 < elevation_m < 9000:
            raise WildfireError(
                f"Expected `takeoff_elevation_m` between -500 and 9000 m; got {elevation_m}."
            )
        if elevation_m is not None and self.dem is None:
            raise WildfireError("`takeoff_elevation_m` applies to an elevation model. Set `dem`.")
        if self.dem is not None:
            if self.ground.is_stated:
                raise WildfireError("Expected `dem` or a stated height of the ground; got both.")
            with require_extra("gis", "`dem`"):
                from wildfire_edge.geo.terrain.elevation_model import ElevationModel
            elevation_model = ElevationModel(self.dem)
        ground_model = GroundModel(self.ground, elevation_model, elevation_m)
        object.__setattr__(self, "_ground_model", ground_model)

    def with_ground_points(self, points: Sequence[GroundPoint]) -> "Locator":
        """Return a copy that uses `points` for the ground's height wherever `dem` has none."""
        locator = copy(self)  # Unlike replace(), this shares the elevation model and its cache.
        object.__setattr__(locator, "_ground_points", tuple(points))
        return locator

    def describe_ground(self) -> str:
        """Return a phrase that completes "The ground is taken as ..."."""
        if self.dem is None:
            return str(self.ground)
        return f"the elevation model {Path(self.dem).name}, ± {self.ground.error_m:g} m"

    def place(self, observation: Observation, region: Region) -> GeoLocation | GeolocationFailure:
        """Geolocate the centroid of a region or hot spot, or return the reason for failure."""
        projector = self.build_projector(observation, for_hot_spots=region.confidence is None)
        if isinstance(projector, GeolocationFailure):
            return projector
        if failure := self.check_region(observation, region):
            return failure
        shapes, _ = projector.project_shapes([region_to_polygon(region)])
        if shapes[0].is_empty:
            return NEAR_HORIZON
        latitude_deg, longitude_deg = projector.local_projection.locate_centroid(shapes[0])
        return GeoLocation(
            latitude_deg, longitude_deg, float(projector.compute_error_radii_m(shapes)[0])
        )

    def check_region(self, observation: Observation, region: Region) -> GeolocationFailure | None:
        """Return why `region` cannot be geolocated even where its frame can, or None."""
        # Without both fields of view, an RGB tile's position on the thermal grid is arbitrary.
        if observation.result.is_rgb_overlap_assumed and "tir" not in region.cameras:
            return self._log_hint(build_fov_failure("rgb"))
        return None

    def build_projector(
        self, observation: Observation, *, for_hot_spots: bool = False
    ) -> GroundProjector | GeolocationFailure:
        """Build the ground projector for an observation's mask, or return the reason for failure.

        With `for_hot_spots`, use the thermal camera even if the mask was made from RGB alone.
        """
        # Check the height last, so that configuration errors are reported before takeoff.
        camera = self.build_camera_view(observation, for_hot_spots=for_hot_spots)
        if isinstance(camera, GeolocationFailure):
            return self._log_hint(camera)
        surface = self._ground_model.build_surface(
            camera.pose, camera.errors.optical_axis, self._ground_points
        )
        if isinstance(surface, GeolocationFailure):
            return self._log_hint(surface)
        return GroundProjector(camera, surface)

    def _log_hint(self, failure: GeolocationFailure) -> GeolocationFailure:
        if failure.hint:
            self._ground_model.warn_once(f"Cannot geolocate: {failure.reason}. {failure.hint}")
        return failure

    def build_camera_view(
        self, observation: Observation, *, for_hot_spots: bool = False
    ) -> CameraView | GeolocationFailure:
        """Return the camera's position and viewing rays, which do not depend on the ground."""
        pose = observation.pose
        if isinstance(pose, NoPose):
            return GeolocationFailure(pose.reason)
        if not (abs(pose.latitude_deg) <= _MAX_LATITUDE_DEG and abs(pose.longitude_deg) <= 180):
            return GeolocationFailure("the position is invalid, or at a pole")
        rotation = self._compute_rotation(pose)
        if isinstance(rotation, GeolocationFailure):
            return rotation
        result = observation.result
        is_thermal = for_hot_spots or uses_thermal(result)
        ray_projector = get_ray_projector(result, self.rig, pose.fov_deg, is_thermal=is_thermal)
        if isinstance(ray_projector, GeolocationFailure):
            return ray_projector
        # The GNSS receiver's accuracy excludes frame timing error, so it can only raise the value.
        position_m = max(self.errors.position_m, pose.position_error_m or 0)
        heading_deg = max(self.errors.heading_deg, 0 if pose.attitude else _FIXED_HEADING_ERROR_DEG)
        errors = RayErrors(
            position_m,
            math.radians(self.errors.tilt_deg),
            math.radians(heading_deg),
            1 / ray_projector.lens.fx,
            ray_projector.scale_error,
            rotation[:, 2],
        )
        projection = LocalProjection(pose.longitude_deg, pose.latitude_deg)
        return CameraView(pose, projection, ray_projector, rotation, errors)

    def _compute_rotation(self, pose: Pose) -> np.ndarray | GeolocationFailure:
        """Return the rotation from camera (right, down, forward) to (east, north, up)."""
        attitude, mount = pose.attitude, self.rig.mount
        if attitude is None and self.heading_deg is not None:
            attitude = Attitude(self.heading_deg, 0, 0, "airframe")
        if attitude is None or not np.isfinite(compute_rotation_matrix(attitude)).all():
            return GeolocationFailure(
                "the pose has no camera direction",
                "If the direction is constant, set `heading_deg` and the rig's `mount`.",
            )
        if mount is None and attitude.of == "airframe":
            return GeolocationFailure(
                "the camera's direction on the airframe is unknown", "Set the rig's `mount`."
            )
        # The product maps FRD to NED. Permute its columns to (right, down, forward).
        north, east, down = (
            compute_rotation_matrix(attitude) @ compute_rotation_matrix(mount or Mount())
        )[:, [1, 2, 0]]
        return np.array([east, north, -down])
