"""The ground without an elevation model: a level plane, corrected near measured points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wildfire_edge.geo.terrain.sight_line import SightLine
from wildfire_edge.geo.terrain.surface import SLOPE_SIGMA, RayErrors

MIN_DEPRESSION_DEG = 10.0
"""The minimum ray angle below the horizon. There, at 100 m altitude, 1° of pitch error is 58 m."""


class MeasuredPoint(NamedTuple):
    """A point on the ground, relative to the camera."""

    east_m: float
    north_m: float
    depth_m: float
    """The distance below the camera."""
    error_m: float
    """The standard deviation of `depth_m`."""
    source: str


class EstimatedSurface:
    """A `Surface` whose depth below the camera is estimated separately for each ray.

    A measured point predicts the depth with an error that grows with its distance from the ray.
    Far from all points, the level plane is the better estimate. `altitude_m` is the camera's
    altitude, and is set only if the plane's height is assumed.
    """

    min_depression_deg: float | None = MIN_DEPRESSION_DEG

    def __init__(
        self,
        depth_m: float,
        error_m: float,
        source: str,
        points: Sequence[MeasuredPoint],
        altitude_m: float | None = None,
    ) -> None:
        self._plane_depth_m, self._plane_error_m = depth_m, error_m
        self._altitude_m = altitude_m
        self._points = np.reshape([point[:4] for point in points], (-1, 4))
        best_point = min(points, key=lambda point: point.error_m, default=None)
        self.source = best_point.source if best_point and best_point.error_m < error_m else source
        self.height_m = float(self._estimate_depths_m(np.zeros((1, 2)))[0][0])

    def _estimate_depths_m(self, tangents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return depths and their errors, for rays given as (N, 2) meters per meter of descent."""
        plane_depths_m = np.full(len(tangents), self._plane_depth_m, float)
        plane_errors_m = np.full(len(tangents), self._plane_error_m, float)
        if not len(self._points):
            return plane_depths_m, plane_errors_m
        east_m, north_m, depths_m, errors_m = self._points.T
        squared_distances = (tangents[:, :1] * depths_m - east_m) ** 2
        squared_distances += (tangents[:, 1:] * depths_m - north_m) ** 2
        # A shallow ray travels farther over a downhill slope, which amplifies the slope's effect.
        slopes = SLOPE_SIGMA * (1 + 0.4 * np.hypot(*tangents.T))
        variances = errors_m**2 + slopes[:, None] ** 2 * squared_distances
        variances = np.column_stack([variances, plane_errors_m**2 + 1e-6])
        # The most accurate estimate dominates, and transitions are continuous.
        weights = 1 / (variances * variances * variances)
        weights /= weights.sum(axis=1, keepdims=True)
        candidates_m = np.append(depths_m, self._plane_depth_m)
        means_m = weights @ candidates_m
        # The variance of the mixture, so that estimates which disagree widen the radius.
        variances += (candidates_m - means_m[:, None]) ** 2
        return means_m, np.sqrt((weights * variances).sum(axis=1))

    def intersect_rays(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 3) end points of (N, 3) rays, and whether each is on the ground."""
        # Allow for polygons that were clipped at the limit by linear interpolation.
        min_descent = np.sin(np.radians(0.9 * MIN_DEPRESSION_DEG))
        scaled_rays = rays / np.maximum(-rays[:, 2:], min_descent)
        depths_m, _ = self._estimate_depths_m(scaled_rays[:, :2])
        return scaled_rays * depths_m[:, None], -rays[:, 2] >= min_descent

    def compute_error_radii_m(self, points: np.ndarray, errors: RayErrors) -> np.ndarray:
        """Return the error radius of each of (N, 3) points on the ground."""
        # Polygon repair can create vertices without a height.
        depths_m = np.nan_to_num(-points[:, 2], nan=self.height_m)
        tangents = points[:, :2] / depths_m[:, None]
        _, depth_errors_m = self._estimate_depths_m(tangents)
        tangent = np.hypot(*tangents.T)
        secant = np.hypot(tangent, 1)
        rays = np.column_stack([tangents, -np.ones(len(points))]) / secant[:, None]
        lens_error = errors.compute_lens_errors_rad(rays)
        # Angular errors scale with the true depth, which may exceed the estimate.
        rms_depths_m = np.hypot(depths_m, depth_errors_m)

        # Range error is asymmetric in the ray angle. Use its larger side, evaluated at 2 sigma.
        depression = np.arctan2(1, tangent)
        min_depression = depression - 2 * np.hypot(errors.tilt_rad, lens_error)
        max_tangent = 1 / np.tan(np.maximum(min_depression, depression / 10))
        radial_variance = (rms_depths_m * (max_tangent - tangent) / 2) ** 2
        radial_variance += (depth_errors_m * tangent) ** 2
        tangential_variance = rms_depths_m**2 * (
            errors.tilt_rad**2 + (errors.heading_rad * tangent) ** 2 + (lens_error * secant) ** 2
        )
        variances = np.sort([radial_variance, tangential_variance], axis=0) + errors.position_m**2
        minor_m, major_m = np.sqrt(variances)
        # The 98% radius of a Gaussian is 2.33 sigma in 1D and 2.80 sigma in 2D. Using 98% keeps
        # coverage above 95% although the radius is computed from a noisy pose, and the map prefers
        # detections with small radii.
        return major_m * (2.33 + 0.47 * (minor_m / major_m) ** 2)

    def build_sight_lines(self, rays: np.ndarray, errors: RayErrors) -> list[SightLine | None]:
        """Return the geometry of each of (N, 3) rays, or None if the ground's height is known."""
        if self._altitude_m is None:
            return [None] * len(rays)
        tangents = rays[:, :2] / -rays[:, 2:]
        # On level ground, a tilt error grows by the secant of the angle from nadir.
        angular_errors = np.hypot(
            np.hypot(errors.tilt_rad, errors.compute_lens_errors_rad(rays)) / rays[:, 2],
            errors.heading_rad * np.hypot(rays[:, 0], rays[:, 1]),
        )
        columns = zip(tangents, *self._estimate_depths_m(tangents), angular_errors, strict=True)
        return [
            SightLine(tangent, self._altitude_m, depth_m, error_m, errors.position_m, error_rad)
            for tangent, depth_m, error_m, error_rad in columns
        ]

    def remove_occluded(self, shapes: np.ndarray, *, is_coverage: bool) -> np.ndarray:
        """Return `shapes` unchanged, because occlusion is unknown without an elevation model."""
        return shapes
