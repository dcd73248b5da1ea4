"""Accumulate the ground area that the cameras observed."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.core.health import Flag
from wildfire_edge.geo.polygons import (
    EMPTY_POLYGON,
    make_valid_polygon,
    mask_to_polygon,
    simplify_inward,
)
from wildfire_edge.imaging.preprocess import align_tir
from wildfire_edge.imaging.remap_tables import build_remap_tables
from wildfire_edge.imaging.thermal_frame import build_thermal_frame
from wildfire_edge.runtime.mapping.camera_rays import uses_thermal
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.result import Result

_BATCH_SIZE = 16
_MAX_LEVEL_VERTICES = 4000
_MAX_FRAME_VERTICES = 400


def is_static_scene(result: Result) -> bool:
    """Return whether the image is static, in which case the camera may be frozen."""
    return (Flag.TIR_STILL if uses_thermal(result) else Flag.RGB_STILL) in result.flags


class CoveragePolygonizer:
    """A converter from coverage masks to grid polygons that caches the last result."""

    def __init__(self) -> None:
        self._cached_mask: np.ndarray | None = None
        self._cached_polygon = EMPTY_POLYGON

    def polygonize(self, observation: Observation) -> tuple[BaseGeometry, BaseGeometry]:
        """Return the grid areas where an empty mask means "no fire": (thermal, RGB)."""
        result = observation.result
        if result.mask is None or is_static_scene(result):
            return EMPTY_POLYGON, EMPTY_POLYGON
        thermal, rgb = self._polygonize_grid(observation)
        outline = result.rgb_outline_searched
        if outline is None or result.is_rgb_overlap_assumed or Flag.RGB_STILL in result.flags:
            return thermal, rgb
        # The map subtracts the thermal coverage from this.
        tiles = make_valid_polygon(shapely.Polygon(outline))
        return thermal, tiles if rgb.is_empty else rgb | tiles

    def _polygonize_grid(self, observation: Observation) -> tuple[BaseGeometry, BaseGeometry]:
        result, tir = observation.result, observation.pair.tir
        remap_table = build_remap_tables(result.geometry).tir
        if not uses_thermal(result):
            return EMPTY_POLYGON, self._polygonize_mask(result.seen)
        if Flag.TIR_GAPS in result.flags and tir is not None and remap_table:
            missing = build_thermal_frame(tir, result.tir_units).missing
            if missing is not None:
                is_valid = align_tir((~missing).view(np.uint8), remap_table).view(bool)
                return self._polygonize_mask(result.seen & is_valid), self._polygonize_mask(
                    result.seen & ~is_valid
                )
        return self._polygonize_mask(result.seen), EMPTY_POLYGON

    def _polygonize_mask(self, coverage_mask: np.ndarray) -> BaseGeometry:
        # Results with the same geometry share one array, so most frames hit this cache.
        if coverage_mask is not self._cached_mask:
            polygon = simplify_inward(mask_to_polygon(coverage_mask), _MAX_FRAME_VERTICES)
            self._cached_mask, self._cached_polygon = coverage_mask, polygon
        return self._cached_polygon


class GroundCoverage:
    """A union of camera footprints. Simplification can shrink it, but never enlarges it."""

    def __init__(self) -> None:
        self.error_radius_m = 0.0
        self._pending: list[BaseGeometry] = []
        self._levels: list[BaseGeometry] = []

    def add(self, footprint: BaseGeometry, error_radius_m: float) -> None:
        """Add one frame's footprint, in map meters."""
        self.error_radius_m = max(self.error_radius_m, error_radius_m)
        self._pending.append(footprint)
        if len(self._pending) == _BATCH_SIZE:
            self._merge_into_levels(shapely.union_all(self._pending))
            self._pending = []

    def _merge_into_levels(self, shape: BaseGeometry) -> None:
        """Promote full levels as an LSM tree does, so that early footprints are rarely eroded."""
        for index, level in enumerate(self._levels):
            shape = shape | level
            if shapely.get_num_coordinates(shape) <= _MAX_LEVEL_VERTICES:
                self._levels[index] = shape
                return
            shape = simplify_inward(shape, _MAX_LEVEL_VERTICES // 2)
            self._levels[index] = EMPTY_POLYGON
        self._levels.append(shape)

    def compute_union(self) -> BaseGeometry:
        """Return the union of all footprints added so far."""
        return shapely.union_all([EMPTY_POLYGON, *self._levels, *self._pending])
