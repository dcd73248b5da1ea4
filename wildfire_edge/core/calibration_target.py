"""The geometry of a calibration target."""

from dataclasses import dataclass
from enum import Enum

import numpy as np


class TargetPattern(str, Enum):
    """The pattern printed on a calibration target."""

    CHECKERBOARD = "checkerboard"
    CIRCLES = "circles"
    STAGGERED_CIRCLES = "staggered-circles"


@dataclass(frozen=True)
class CalibrationTarget:
    """A planar calibration target."""

    columns: int
    """Number of inner corners or circles in a row."""
    rows: int
    spacing_m: float
    """Distance between adjacent points in a row. Staggered rows are half this distance apart."""
    pattern: TargetPattern = TargetPattern.CHECKERBOARD

    @property
    def points(self) -> np.ndarray:
        """(n, 2) object points in meters, in row-major order, with the origin at the center."""
        x, y = np.meshgrid(np.arange(self.columns, dtype=float), np.arange(self.rows))
        if self.pattern is TargetPattern.STAGGERED_CIRCLES:
            x, y = x + y % 2 / 2, y / 2
        points = np.c_[x.ravel(), y.ravel()] * self.spacing_m
        return points - points.max(axis=0) / 2

    @property
    def min_point_distance_m(self) -> float:
        """The minimum distance between two points."""
        return self.spacing_m * (0.5**0.5 if self.pattern is TargetPattern.STAGGERED_CIRCLES else 1)
