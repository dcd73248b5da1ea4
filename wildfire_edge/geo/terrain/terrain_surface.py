"""Intersect viewing rays with an elevation model, and find the ground that ridges occlude."""

import math

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.geo.polygons import EMPTY_POLYGON, make_valid_polygon, mask_to_polygon
from wildfire_edge.geo.terrain.elevation_model import CELL_M, MAX_RANGE_M, ElevationPatch
from wildfire_edge.geo.terrain.sight_line import SightLine
from wildfire_edge.geo.terrain.surface import SLOPE_SIGMA, RayErrors

_EARTH_RADIUS_M = 6_371_000.0
_MAX_VOID_ERROR_M = 100.0
_SAMPLES_PER_BATCH = 8192
_MAX_REMAP_WIDTH = 1024
_STEP_FRACTION = 0.01  # Of the distance, where that is longer than a cell. Pose error is larger.
_REFINEMENT_STEPS = 2
_CONE_SIGMAS = 2.7  # A 2D Gaussian has 97% of its mass within this ellipse.
_CONE_ANGLES = np.linspace(0, 2 * np.pi, 8, endpoint=False)
# Rays share one error cone if their east, north and up components and log distance are this close.
_CONE_BIN_SIZES = (0.1, 0.1, 0.02, 0.2)
_OCCLUSION_TOLERANCE_M = 0.5
_MIN_COVERAGE_GRAZING_RAD = math.radians(5)
_MIN_OCCLUDABLE_SIZE_M = 4 * CELL_M  # A smaller polygon cannot span a resolved shadow.
_MAX_VIEWSHED_SIDE = 200


class TerrainSurface:
    """A `Surface` that follows an elevation model, up to MAX_RANGE_M from the camera.

    Args:
        patch: The elevations around the camera.
        position_deg: The camera's longitude and latitude.
        meters_per_degree: The scale of both at the camera.
        camera_elevation_m: The camera's height in the model's vertical datum.
        error_m: The standard deviation of the camera's height relative to the model.
    """

    source = "elevation model"
    min_depression_deg: float | None = None

    def __init__(
        self,
        patch: ElevationPatch,
        position_deg: tuple[float, float],
        meters_per_degree: np.ndarray,
        camera_elevation_m: float,
        error_m: float,
    ) -> None:
        self._patch, self._camera_elevation_m, self._error_m = patch, camera_elevation_m, error_m
        self._camera_cell = (position_deg - patch.origin_deg) / patch.cell_deg
        self._cells_per_meter = 1 / (patch.cell_deg * meters_per_degree)
        self.height_m = -float(self.sample_heights_m(np.zeros(1), np.zeros(1))[0])

    def _sample_layer(
        self, layer: np.ndarray, east_m: np.ndarray, north_m: np.ndarray
    ) -> np.ndarray:
        # cv2.remap is several times faster than SciPy, but limits each side of its maps to 32,766.
        width = min(east_m.size, _MAX_REMAP_WIDTH) or 1
        maps = np.zeros((2, (east_m.size // width + 1) * width), np.float32)
        for axis, offsets_m in enumerate((east_m, north_m)):
            cells = offsets_m.ravel() * self._cells_per_meter[axis] + self._camera_cell[axis]
            maps[axis, : east_m.size] = cells
        values = cv2.remap(
            layer, *maps.reshape(2, -1, width), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        return values.ravel()[: east_m.size].reshape(east_m.shape).astype(float)

    def sample_heights_m(self, east_m: np.ndarray, north_m: np.ndarray) -> np.ndarray:
        """Return the ground's height relative to the camera, including the Earth's curvature."""
        elevations_m = self._sample_layer(self._patch.elevations_m, east_m, north_m)
        curvature_m = (east_m**2 + north_m**2) / (2 * _EARTH_RADIUS_M)
        return elevations_m - curvature_m - self._camera_elevation_m

    def sample_void_distances_m(self, east_m: np.ndarray, north_m: np.ndarray) -> np.ndarray:
        """Return the distance from each point to the nearest data in the model."""
        if self._patch.void_distances_m is None:
            return np.zeros_like(east_m)
        return self._sample_layer(self._patch.void_distances_m, east_m, north_m)

    def _compute_clearances_m(self, rays: np.ndarray, distances_m: np.ndarray) -> np.ndarray:
        """Return the height above ground at (N, K) distances along (N, 3) rays."""
        east_m, north_m, up_m = rays.T[:, :, None] * distances_m
        return up_m - self.sample_heights_m(east_m, north_m)

    def intersect_rays(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first intersections of (N, 3) rays, and whether each has one.

        A ray without one ends at MAX_RANGE_M.
        """
        horizontal = np.maximum(np.hypot(rays[:, 0], rays[:, 1]), 1e-6)
        max_distances_m = MAX_RANGE_M / horizontal
        # A step covers at most one cell, or more if even the steepest slope could not be reached.
        min_steps_m = CELL_M / np.maximum(horizontal, 0.2)
        closing_rates = np.maximum(self._patch.max_slope * horizontal - rays[:, 2], 1e-3)
        summit_m = self._patch.max_elevation_m - self._camera_elevation_m
        near_m, near_clearances_m = np.zeros(len(rays)), np.full(len(rays), self.height_m)
        far_m, far_clearances_m = max_distances_m.copy(), np.full(len(rays), np.inf)
        active = np.arange(len(rays))
        while len(active):
            step_count = min(max(_SAMPLES_PER_BATCH // len(active), 4), 48)
            safe_m = near_m[active] + near_clearances_m[active] / closing_rates[active]
            steps_m = np.maximum(min_steps_m[active], _STEP_FRACTION * safe_m)
            distances_m = safe_m[:, None] + steps_m[:, None] * np.arange(step_count)
            clearances_m = self._compute_clearances_m(rays[active], distances_m)
            distances_m = np.column_stack([near_m[active], distances_m])
            clearances_m = np.column_stack([near_clearances_m[active], clearances_m])
            is_below = clearances_m <= 0
            has_crossed, rows = is_below.any(axis=1), np.arange(len(active))
            last_above = np.where(has_crossed, is_below.argmax(axis=1) - 1, step_count)
            near_m[active] = distances_m[rows, last_above]
            near_clearances_m[active] = clearances_m[rows, last_above]
            first_below = rows[has_crossed], last_above[has_crossed] + 1
            far_m[active[has_crossed]] = distances_m[first_below]
            far_clearances_m[active[has_crossed]] = clearances_m[first_below]
            up = rays[active, 2]
            is_in_sky = (up >= 0) & (up * near_m[active] > summit_m)
            active = active[~has_crossed & ~is_in_sky & (near_m[active] < max_distances_m[active])]

        is_hit = np.isfinite(far_clearances_m)
        far_m[is_hit] = self._refine_crossings(
            rays[is_hit],
            np.array([near_m, near_clearances_m])[:, is_hit],
            np.array([far_m, far_clearances_m])[:, is_hit],
        )
        is_hit &= far_m < max_distances_m
        return rays * np.minimum(far_m, max_distances_m)[:, None], is_hit

    def _refine_crossings(self, rays: np.ndarray, near: np.ndarray, far: np.ndarray) -> np.ndarray:
        """Find distances by regula falsi, from (2, N) distances and clearances on either side."""

        def interpolate_root() -> np.ndarray:
            return near[0] + (far[0] - near[0]) * near[1] / (near[1] - far[1])

        for _ in range(_REFINEMENT_STEPS):
            roots_m = interpolate_root()
            middle = np.array([roots_m, self._compute_clearances_m(rays, roots_m[:, None])[:, 0]])
            near, far = np.where(middle[1] > 0, middle, near), np.where(middle[1] > 0, far, middle)
        return interpolate_root()

    def compute_error_radii_m(self, points: np.ndarray, errors: RayErrors) -> np.ndarray:
        """Return the error radius of each of (N, 3) points on the ground.

        Each ray's error cone is intersected with the terrain. Unlike a local slope, this includes
        the distant ground behind a ridge that the ray narrowly hits.
        """
        points = np.column_stack([points[:, :2], self.sample_heights_m(*points.T[:2])])
        distances_m = np.linalg.norm(points, axis=1)
        rays = points / distances_m[:, None]
        keys = np.floor(np.column_stack([rays, np.log(distances_m)]) / _CONE_BIN_SIZES)
        keys = keys @ (1, 1e3, 1e6, 1e9)
        _, representatives, bin_indices = np.unique(keys, return_index=True, return_inverse=True)
        points, rays = points[representatives], rays[representatives]
        distances_m = distances_m[representatives]

        azimuths = np.arctan2(rays[:, 0], rays[:, 1])
        rightward = np.column_stack([np.cos(azimuths), -np.sin(azimuths), np.zeros(len(rays))])
        upward = np.cross(rightward, rays)
        descent, horizontal = -rays[:, 2], upward[:, 2]
        void_errors_m = SLOPE_SIGMA * self.sample_void_distances_m(*points.T[:2])
        height_errors_m = np.hypot(self._error_m, void_errors_m.clip(0, _MAX_VOID_ERROR_M))
        lens_variance = errors.compute_lens_errors_rad(rays) ** 2
        # A displacement of the camera across the ray acts like a rotation of the ray.
        vertical_rad = np.sqrt(
            errors.tilt_rad**2
            + lens_variance
            + ((height_errors_m * horizontal) ** 2 + (errors.position_m * descent) ** 2)
            / distances_m**2
        )
        lateral_rad = np.sqrt(
            (errors.tilt_rad * descent) ** 2
            + (errors.heading_rad * horizontal) ** 2
            + lens_variance
            + (errors.position_m / distances_m) ** 2
        )
        vertical_offsets = np.multiply.outer(np.cos(_CONE_ANGLES), upward * vertical_rad[:, None])
        lateral_offsets = np.multiply.outer(np.sin(_CONE_ANGLES), rightward * lateral_rad[:, None])
        cones = (rays + _CONE_SIGMAS * (vertical_offsets + lateral_offsets)).reshape(-1, 3)
        ends, _ = self.intersect_rays(cones / np.linalg.norm(cones, axis=1, keepdims=True))
        displacements_m = ends.reshape(len(_CONE_ANGLES), -1, 3)[..., :2] - points[:, :2]
        return np.linalg.norm(displacements_m, axis=2).max(axis=0)[bin_indices]

    def build_sight_lines(self, rays: np.ndarray, errors: RayErrors) -> list[SightLine | None]:
        """Return None for each ray, because the ground's height is known."""
        return [None] * len(rays)

    def remove_occluded(self, shapes: np.ndarray, *, is_coverage: bool) -> np.ndarray:
        """Return projected polygons without the ground that is behind a ridge or out of range.

        With `is_coverage`, also remove ground at a grazing angle, and a margin of one cell.
        """
        bounds = shapely.bounds(shapes)
        sizes_m = np.hypot(*(bounds[:, 2:] - bounds[:, :2]).T)
        is_large = sizes_m > (0 if is_coverage else _MIN_OCCLUDABLE_SIZE_M)
        if not is_large.any():
            return shapes
        west, south, east, north = shapely.total_bounds(shapes[is_large])
        occluded = self._compute_occluded_area(west, south, east, north, is_coverage=is_coverage)
        visible = shapes.copy()
        visible[is_large] = [make_valid_polygon(shape - occluded) for shape in shapes[is_large]]
        # A fire was seen, so it is kept even if it falls between the cells of the viewshed.
        return visible if is_coverage else np.where(shapely.is_empty(visible), shapes, visible)

    def _compute_occluded_area(
        self, west: float, south: float, east: float, north: float, *, is_coverage: bool
    ) -> BaseGeometry:
        """Compute the viewshed on a polar grid, and trace its shadows within the given bounds."""
        cell_m = max(CELL_M, max(east - west, north - south) / _MAX_VIEWSHED_SIDE)
        west, south = west - 2 * cell_m, south - 2 * cell_m
        east_m, north_m = np.meshgrid(
            np.arange(west, east + 2 * cell_m, cell_m), np.arange(south, north + 2 * cell_m, cell_m)
        )
        cell_ranges_m = np.hypot(east_m, north_m)
        center_azimuth = math.atan2(west + east, south + north)
        cell_azimuths = (np.arctan2(east_m, north_m) - center_azimuth + np.pi) % (2 * np.pi)
        max_range_m = min(cell_ranges_m.max(), MAX_RANGE_M)
        azimuth_step, first_azimuth = cell_m / max_range_m, cell_azimuths.min()
        rows = np.rint((cell_azimuths - first_azimuth) / azimuth_step).astype(int)
        azimuths = center_azimuth - np.pi + first_azimuth + azimuth_step * np.arange(rows.max() + 1)
        ranges_m = CELL_M * (np.arange(int(max_range_m / CELL_M) + 2) + 0.5)

        heights_m = self.sample_heights_m(
            np.outer(np.sin(azimuths), ranges_m), np.outer(np.cos(azimuths), ranges_m)
        )
        horizon_slopes = np.maximum.accumulate(heights_m / ranges_m, axis=1)
        is_occluded = heights_m < horizon_slopes * ranges_m - _OCCLUSION_TOLERANCE_M
        if is_coverage:
            ground_angles = np.arctan(np.gradient(heights_m, CELL_M, axis=1))
            grazing_angles = ground_angles - np.arctan2(heights_m, ranges_m)
            is_occluded |= grazing_angles < _MIN_COVERAGE_GRAZING_RAD
        columns = np.minimum(cell_ranges_m / CELL_M, len(ranges_m) - 1).astype(int)
        # The margin removes the chords between rays that ended at MAX_RANGE_M.
        mask = (is_occluded[rows, columns] | (cell_ranges_m > 0.98 * MAX_RANGE_M)).view(np.uint8)
        if not mask.any():
            return EMPTY_POLYGON
        if is_coverage:
            mask = cv2.dilate(mask, np.ones((3, 3), np.uint8))
        origin_m = np.array([west, south]) - cell_m / 2
        outline = mask_to_polygon(mask.view(bool)).simplify(0.75)
        return shapely.transform(outline, lambda cells: origin_m + cells * cell_m)
