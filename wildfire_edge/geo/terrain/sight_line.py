"""Decide whether two detections on ground of uncertain height can be the same fire.

A height error moves a detection only along its line of sight, and scales it with the distance. An
error radius alone would therefore match unrelated fires, and reject one fire's two different areas.
"""

import math
from typing import NamedTuple

import numpy as np
from shapely.geometry.base import BaseGeometry

_MAX_CHI_SQUARED = 16.0
_MAX_AREA_RATIO = 4.0
_HEIGHT_STEPS = np.linspace(-4, 4, 161)  # In standard deviations.


class SightLine(NamedTuple):
    """The viewing geometry of one detection."""

    tangent: np.ndarray
    """Meters east and north per meter of descent."""
    altitude_m: float
    """The camera's altitude above a datum that the whole flight shares."""
    depth_m: float
    """The estimated distance of the ground below the camera."""
    depth_error_m: float
    position_error_m: float
    angular_error_rad: float

    def compute_pose_radius_m(self) -> float:
        """Return the distance by which pose error alone can separate two such detections."""
        slant_range_m = self.depth_m * math.hypot(1, *self.tangent)
        error_m = math.hypot(self.position_error_m, self.angular_error_rad * slant_range_m)
        return math.sqrt(_MAX_CHI_SQUARED) * error_m


def is_same_fire(
    first_shape: BaseGeometry, first: SightLine, second_shape: BaseGeometry, second: SightLine
) -> bool:
    """Return whether some plausible ground height gives both shapes a similar position and area."""
    best = min(first, second, key=lambda line: line.depth_error_m)
    heights_m = best.altitude_m - best.depth_m + best.depth_error_m * _HEIGHT_STEPS
    heights_m = heights_m[heights_m < min(first.altitude_m, second.altitude_m)]
    positions_m, areas_m2 = [], []
    variances, chi_squared = np.zeros((2, len(heights_m)))
    for shape, line in (first_shape, first), (second_shape, second):
        depths_m = line.altitude_m - heights_m
        shifts_m = np.outer(depths_m - line.depth_m, line.tangent)
        positions_m.append(np.array(shape.centroid.coords[0]) + shifts_m)
        areas_m2.append(shape.area * (depths_m / line.depth_m) ** 2)
        slant_ranges_m = depths_m * math.hypot(1, *line.tangent)
        variances += line.position_error_m**2 + (line.angular_error_rad * slant_ranges_m) ** 2
        variances += areas_m2[-1]  # The centroid moves if another part of the fire is visible.
        chi_squared += ((depths_m - line.depth_m) / line.depth_error_m) ** 2
    chi_squared += ((positions_m[0] - positions_m[1]) ** 2).sum(axis=1) / variances
    is_similar = np.max(areas_m2, axis=0) < _MAX_AREA_RATIO * np.min(areas_m2, axis=0)
    return bool((is_similar & (chi_squared < _MAX_CHI_SQUARED)).any())
