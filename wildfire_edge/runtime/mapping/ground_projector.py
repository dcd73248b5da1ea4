"""Project one frame's grid coordinates onto the ground."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.core.pose import Pose
from wildfire_edge.geo.local_projection import LocalProjection
from wildfire_edge.geo.polygons import EMPTY_POLYGON, make_valid_polygon, mask_to_polygon
from wildfire_edge.geo.terrain.sight_line import SightLine
from wildfire_edge.geo.terrain.surface import RayErrors, Surface
from wildfire_edge.runtime.mapping.camera_rays import RayProjector

_MAX_EDGE_LATTICE_STEPS = 2  # Longer edges are subdivided, because lenses and terrain curve them.


@dataclass(frozen=True, eq=False)
class CameraView:
    """One frame's camera position and viewing rays."""

    pose: Pose
    local_projection: LocalProjection
    """The local projection whose origin is the camera's position."""
    ray_projector: RayProjector
    rotation: np.ndarray
    """(3, 3) from the mount's (right, down, forward) to (east, north, up)."""
    errors: RayErrors

    def compute_rays(self, points: np.ndarray) -> np.ndarray:
        """Convert (..., 2) pixel-edge grid coordinates to unit (east, north, up) rays."""
        return self.ray_projector.unproject_grid_points(points) @ self.rotation.T


class GroundProjector:
    """One frame's mapping from the grid to meters east and north of the camera's nadir."""

    def __init__(self, camera: CameraView, surface: Surface) -> None:
        self._camera, self._surface = camera, surface
        self.local_projection = camera.local_projection
        self.height_m = surface.height_m
        """The camera's height above the ground directly below it."""
        self.ground_source = surface.source
        """A description of the source of the ground's height."""

    # No lock is needed: each caller of Locator gets a new instance, and the computation is pure.
    @cached_property
    def _projectable_area(self) -> BaseGeometry | None:
        """The grid area that is far enough below the horizon. None if all of it is."""
        if self._surface.min_depression_deg is None:
            return None
        ray_projector = self._camera.ray_projector
        up_components = ray_projector.lattice_rays @ self._camera.rotation[2]
        is_valid = up_components <= -math.sin(math.radians(self._surface.min_depression_deg))
        if is_valid.all():
            return None
        cells = is_valid[1:, 1:] & is_valid[1:, :-1] & is_valid[:-1, 1:] & is_valid[:-1, :-1]
        step_px, origin = ray_projector.lattice_step_px, ray_projector.extent[:2]
        area = shapely.transform(mask_to_polygon(cells), lambda points: points * step_px + origin)
        shapely.prepare(area)
        return area

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Convert (N, 2) grid points to meters, or to NaN where a ray misses the ground."""
        ends_m, is_hit = self._surface.intersect_rays(self._camera.compute_rays(points))
        return np.where(is_hit[:, None], ends_m[:, :2], np.nan)

    def project_shapes(
        self, shapes: Any, *, is_coverage: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Project a sequence of grid shapes onto the visible ground.

        Return the shapes in meters, with the height relative to the camera as z, and a bool array
        that marks those clipped near the horizon. With `is_coverage`, exclude ground whose
        visibility is marginal.
        """
        shapes, valid_area = np.array(shapes, object), self._projectable_area
        is_clipped = np.zeros(len(shapes), bool)
        if valid_area is not None:
            is_clipped = ~shapely.covers(valid_area, shapes)
            shapes[is_clipped] = [
                make_valid_polygon(shape & valid_area) for shape in shapes[is_clipped]
            ]
        max_edge_px = _MAX_EDGE_LATTICE_STEPS * self._camera.ray_projector.lattice_step_px
        is_long = shapely.length(shapes) > 2 * max_edge_px
        shapes[is_long] = shapely.segmentize(shapes[is_long], max_edge_px)
        points, shape_indices = shapely.get_coordinates(shapes, return_index=True)
        if not len(points):
            return shapes, is_clipped
        ends_m, is_hit = self._surface.intersect_rays(self._camera.compute_rays(points))
        shapes = shapely.set_coordinates(shapely.force_3d(shapes), ends_m)
        is_clipped[shape_indices[~is_hit]] = True
        is_invalid = ~shapely.is_valid(shapes)
        shapes[is_invalid] = [make_valid_polygon(shape) for shape in shapes[is_invalid]]
        shapes[np.bincount(shape_indices, is_hit, len(shapes)) == 0] = EMPTY_POLYGON
        return self._surface.remove_occluded(shapes, is_coverage=is_coverage), is_clipped

    def build_sight_lines(self, shapes: np.ndarray) -> list[SightLine | None]:
        """Return the viewing geometry of each shape of `project_shapes`.

        It is None for an empty shape, and where the ground's height is known.
        """
        points, shape_indices = shapely.get_coordinates(shapes, include_z=True, return_index=True)
        sums = np.zeros((len(shapes), 3))
        np.add.at(sums, shape_indices, np.nan_to_num(points, nan=-self.height_m))
        norms = np.linalg.norm(sums, axis=1, keepdims=True)
        has_points = norms[:, 0] > 0
        rays = sums[has_points] / norms[has_points]
        lines = iter(self._surface.build_sight_lines(rays, self._camera.errors))
        return [next(lines) if is_present else None for is_present in has_points]

    def compute_error_radii_m(self, shapes: np.ndarray) -> np.ndarray:
        """Return the largest error radius among the vertices of each shape of `project_shapes`."""
        points, shape_indices = shapely.get_coordinates(shapes, include_z=True, return_index=True)
        radii_m = np.zeros(len(shapes))
        if len(points):
            vertex_radii_m = self._surface.compute_error_radii_m(points, self._camera.errors)
            np.maximum.at(radii_m, shape_indices, vertex_radii_m)
        return radii_m
