"""Choose the RGB-only tiles that a frame needs in addition to the fused pass on the grid.

The overview tile is the whole RGB frame, letterboxed. Detail tiles are overlapping windows at full
resolution. Neither is needed where a healthy thermal camera overrules RGB.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product

import numpy as np

from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.geometry import (
    Geometry,
    GridTransform,
    build_geometry,
    build_window_transform,
    is_inside_frame,
    sample_outline,
)
from wildfire_edge.imaging.remap_tables import RemapTables, build_remap_tables

MIN_OVERLAP_PX = 32
"""The minimum overlap of detail tiles. A flame up to this size fits entirely in one tile."""
MAX_SCALE_WITHOUT_DETAIL = 1.5
"""The number of RGB pixels per network pixel above which a frame gets detail tiles."""
# Nominal fields of view are off by several percent, and the optical axes are not quite parallel.
_NOMINAL_MARGIN_FRACTION = 0.05


@dataclass(frozen=True, eq=False)
class Tile:
    """A window of the RGB frame, and its resampling to the network's input."""

    origin: tuple[int, int]
    """The window's left and top, in RGB pixels."""
    transform: GridTransform = field(repr=False)
    """The transform between window pixels and the network's input. `size` is the window size."""
    tables: RemapTables = field(repr=False)
    is_overview: bool

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of the RGB frame."""
        (left, top), (width, height) = self.origin, self.transform.size
        return slice(top, top + height), slice(left, left + width)

    def contains(self, rgb_points: np.ndarray) -> np.ndarray:
        """Return whether each of (N, 2) RGB pixel coordinates is in the window."""
        return is_inside_frame(rgb_points - self.origin, self.transform.size)


@dataclass(frozen=True, eq=False)
class TilePlan:
    """All the tiles that a frame needs."""

    overview: Tile | None = None
    details: tuple[Tile, ...] = ()

    @property
    def tiles(self) -> tuple[Tile, ...]:
        """The overview, if there is one, and then the detail tiles."""
        return (self.overview, *self.details) if self.overview else self.details

    def get_covering(self, searched: tuple[Tile, ...]) -> tuple[Tile, ...]:
        """Return the minimal subset of `searched` that gives the same added coverage."""
        if self.overview is None:
            return ()
        return (self.overview,) if self.overview in searched else searched


@dataclass(frozen=True)
class ThermalView:
    """The part of the grid in which the fused mask overrules what RGB alone shows."""

    transform: GridTransform
    margin_px: float
    """The width of the thermal frame's border that is excluded, for alignment error."""
    missing: np.ndarray | None = field(default=None, compare=False)
    """The thermal pixels that have no reading."""

    @classmethod
    def from_geometry(cls, geometry: Geometry, missing: np.ndarray | None) -> "ThermalView | None":
        """Return the view of a healthy thermal camera, or None if its position is unknown."""
        if geometry.tir is None or geometry.alignment == "assumed":
            return None
        fraction = _NOMINAL_MARGIN_FRACTION if geometry.alignment == "nominal" else 0
        return cls(geometry.tir, fraction * max(geometry.tir.size), missing)

    def contains(self, grid_points: np.ndarray) -> np.ndarray:
        """Return whether each of (N, 2) points on the extended grid is in the view."""
        points, size = self.transform.from_grid(grid_points), self.transform.size
        is_inside = is_inside_frame(points, size, 0.51 - self.margin_px)
        if self.missing is None:
            return is_inside
        x, y = points.round().clip(0, np.subtract(size, 1)).astype(int).T
        return is_inside & ~self.missing[y, x]


def plan_tiles(geometry: Geometry, view: ThermalView | None, *, is_fused: bool) -> TilePlan:
    """Return the tiles for a frame. Equal arguments give the same object.

    Args:
        view: The area in which thermal overrules RGB, or None if there is none.
        is_fused: Whether the pass on the grid includes a thermal frame.
    """
    has_gaps = view is not None and view.missing is not None
    return _build_plan(geometry, None if has_gaps else view, is_fused)


@lru_cache(maxsize=24)
def _build_plan(geometry: Geometry, view: ThermalView | None, is_fused: bool) -> TilePlan:
    rgb = geometry.rgb
    if rgb is None:
        return TilePlan()

    def is_overruled(tile: Tile) -> bool:
        outline = sample_outline(tile.origin, tile.transform.size)
        return view is not None and bool(view.contains(rgb.to_extended_grid(outline)).all())

    if view and view.contains(rgb.outline - 0.5).all():
        return TilePlan()
    overview = _build_overview(rgb.size, geometry.grid_size)
    has_detail = overview.transform.pixels_per_cell > MAX_SCALE_WITHOUT_DETAIL
    details = _build_detail_tiles(rgb.size, geometry.grid_size) if has_detail else ()
    needs_overview = is_fused or build_remap_tables(geometry).rgb_beyond_tir
    return TilePlan(
        overview if needs_overview else None,
        tuple(tile for tile in details if not is_overruled(tile)),
    )


def _build_overview(rgb_size: Size, grid: Size) -> Tile:
    geometry = build_geometry(grid, rgb_size, None, Rig())
    assert geometry.rgb is not None
    return Tile((0, 0), geometry.rgb, build_remap_tables(geometry), is_overview=True)


def _build_detail_tiles(rgb_size: Size, grid: Size) -> list[Tile]:
    """Build the tiles row by row. They share one set of remap arrays, and differ in their crop."""
    size = min(rgb_size[0], grid[0]), min(rgb_size[1], grid[1])
    transform, tables = _build_window_tables(size, grid)
    assert tables.rgb is not None
    tiles = []
    lefts, tops = map(_compute_window_offsets, rgb_size, size)
    for top, left in product(tops, lefts):
        rows, columns = slice(top, top + size[1]), slice(left, left + size[0])
        table = replace(tables.rgb, rows=rows, columns=columns)
        tiles.append(Tile((left, top), transform, replace(tables, rgb=table), is_overview=False))
    return tiles


@lru_cache(maxsize=4)
def _build_window_tables(size: Size, grid: Size) -> tuple[GridTransform, RemapTables]:
    transform = build_window_transform(size, grid)
    return transform, build_remap_tables(Geometry(grid, transform, None))


def _compute_window_offsets(length: int, window: int) -> list[int]:
    """Return the offsets of the fewest evenly spaced, overlapping windows that cover `length`."""
    stride = max(window - MIN_OVERLAP_PX, window // 2)
    count = math.ceil((length - window) / stride) + 1
    return np.linspace(0, length - window, count).round().astype(int).tolist()
