"""The interface between a camera and the ground below it.

Coordinates are meters east, north and up from the camera. Rays are unit vectors on the same axes.
"""

from typing import NamedTuple, Protocol

import numpy as np

from wildfire_edge.geo.terrain.sight_line import SightLine

SLOPE_SIGMA = 0.25
"""The standard deviation of the slope of unknown terrain in any one direction."""


class RayErrors(NamedTuple):
    """The standard deviations of viewing rays."""

    position_m: float
    tilt_rad: float
    heading_rad: float
    pixel_rad: float
    focal_length_ratio: float
    optical_axis: np.ndarray

    def compute_lens_errors_rad(self, rays: np.ndarray) -> np.ndarray:
        """Return the angular error that the camera model adds to each of (N, 3) rays."""
        cos_off_axis = rays @ self.optical_axis
        scale_sensitivity = cos_off_axis * np.sqrt((1 - cos_off_axis**2).clip(0))
        return np.hypot(self.focal_length_ratio * scale_sensitivity, self.pixel_rad / 2)


class Surface(Protocol):
    """The ground as seen from one camera position."""

    height_m: float
    """The camera's height above the ground directly below it."""
    source: str
    """A description of the source of the ground's height."""
    min_depression_deg: float | None
    """Rays nearer to the horizon must not be intersected. None if any ray may be."""

    def intersect_rays(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 3) end points of (N, 3) rays, and whether each is on the ground."""

    def compute_error_radii_m(self, points: np.ndarray, errors: RayErrors) -> np.ndarray:
        """Return the error radius of each of (N, 3) points on the ground."""

    def build_sight_lines(self, rays: np.ndarray, errors: RayErrors) -> list[SightLine | None]:
        """Return the geometry of each of (N, 3) rays, or None if the ground's height is known."""

    def remove_occluded(self, shapes: np.ndarray, *, is_coverage: bool) -> np.ndarray:
        """Return projected polygons without the ground that the camera cannot see.

        With `is_coverage`, also remove ground whose visibility is marginal.
        """
