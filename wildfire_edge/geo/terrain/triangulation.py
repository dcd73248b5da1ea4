"""Triangulate a point from several viewing rays, with the uncertainty of its height."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wildfire_edge.geo.terrain.surface import RayErrors

_MAX_ITERATIONS = 12
_CONVERGED_STEP_FRACTION = 0.01
_MAX_RELATIVE_ERROR = 0.25
_MIN_DISTANCE_M = 5.0
_MIN_PARALLAX_RAD = np.radians(3)
# The fraction of a pose's variance that changes between views. All of it is also applied as
# a constant bias, because the true split is unknown.
_INDEPENDENT_VARIANCE_FRACTION = 0.5
_CENTER_ERROR_FRACTION = 0.2  # A fire's apparent center moves by this fraction of its size.
_EAST, _NORTH, _UP = np.eye(3)


class View(NamedTuple):
    """One camera's ray to a fire, in meters east, north and up from a common origin."""

    origin_m: np.ndarray
    ray: np.ndarray
    size_rad: float
    """The fire's angular size."""
    right_axis: np.ndarray
    errors: RayErrors


class Triangulation(NamedTuple):
    """The point that best fits several views."""

    point_m: np.ndarray
    height_error_m: float
    """The standard deviation of the point's height relative to the cameras."""
    is_accurate: bool
    """Whether the parallax is large enough for `height_error_m` to be valid."""
    max_residual: float
    """The largest distance from a ray to the point, in standard deviations."""


def triangulate_views(views: Sequence[View]) -> Triangulation | None:
    """Minimize the angular residuals by Gauss-Newton. Return None if the rays do not converge."""
    origins_m, rays, sizes_rad, right_axes = map(np.array, list(zip(*views, strict=True))[:4])
    if (rays @ rays.T).min() > np.cos(_MIN_PARALLAX_RAD):
        return None
    errors = views[-1].errors
    # Start at the point nearest to all rays. It is biased toward the cameras.
    projections = np.eye(3) - _compute_outer_products(rays)
    point_m = np.linalg.solve(projections.sum(0), np.einsum("nij,nj->i", projections, origins_m))
    for _ in range(_MAX_ITERATIONS):
        offsets_m = point_m - origins_m
        if (np.einsum("ni,ni->n", offsets_m, rays) < _MIN_DISTANCE_M).any():
            return None
        distances_m = np.linalg.norm(offsets_m, axis=1)
        projections = np.eye(3) - _compute_outer_products(offsets_m / distances_m[:, None])
        angular_variances = errors.tilt_rad**2 + errors.pixel_rad**2
        angular_variances += (_CENTER_ERROR_FRACTION * sizes_rad) ** 2
        covariances = np.multiply.outer(
            errors.position_m**2 + angular_variances * distances_m**2, np.eye(3)
        )
        heading_shifts_m = offsets_m[:, [1, 0, 2]] * (-1, 1, 0)
        covariances += _compute_outer_products(errors.heading_rad * heading_shifts_m)
        weights = projections @ np.linalg.inv(_INDEPENDENT_VARIANCE_FRACTION * covariances)
        weights = weights @ projections
        residuals_m = rays * distances_m[:, None] - offsets_m
        covariance = np.linalg.pinv(weights.sum(0), hermitian=True)
        step_m = covariance @ np.einsum("nij,nj->i", weights, residuals_m)
        point_m = point_m + step_m
        if np.linalg.norm(step_m) < _CONVERGED_STEP_FRACTION * distances_m.min():
            break
    else:
        return None

    height_gains = covariance[2] @ weights

    def compute_rotation_variance(axes: np.ndarray) -> float:
        return float((height_gains * np.cross(axes, offsets_m)).sum() ** 2)

    # A tilt bias is fixed either to the camera or to the horizon.
    tilt_variance = max(
        compute_rotation_variance(right_axes)
        + compute_rotation_variance(np.cross(_UP, right_axes)),
        compute_rotation_variance(_EAST) + compute_rotation_variance(_NORTH),
    )
    optical_axes = np.array([view.errors.optical_axis for view in views])
    axial_offsets_m = optical_axes * np.einsum("ni,ni->n", offsets_m, optical_axes)[:, None]
    variance = (
        covariance[2, 2]
        + errors.tilt_rad**2 * tilt_variance
        + (errors.heading_rad * (height_gains * heading_shifts_m).sum()) ** 2
        + (errors.focal_length_ratio * (height_gains * axial_offsets_m).sum()) ** 2
    )
    # The error is Gaussian in inverse depth, so it is larger on the far side.
    relative_error = variance**0.5 / np.abs(offsets_m[:, 2]).max()
    variance /= (1 - 2 * min(relative_error, _MAX_RELATIVE_ERROR)) ** 2
    squared_residuals = np.einsum("ni,nij,nj->n", residuals_m, weights, residuals_m)
    return Triangulation(
        point_m,
        float(variance**0.5),
        relative_error < _MAX_RELATIVE_ERROR,
        float(np.abs(squared_residuals).max() ** 0.5),
    )


def _compute_outer_products(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]
