"""Merge the tiles' fire masks with the mask on the grid.

A cell is a pixel of the extended grid, whose coordinates can be negative or exceed the grid's size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from wildfire_edge.imaging.geometry import (
    Geometry,
    GridTransform,
    find_set_pixels,
    get_pixel_centers,
    is_inside_frame,
    sample_outline,
)
from wildfire_edge.imaging.tiling.plan import ThermalView, Tile

DETAIL_PEAK_MARGIN = 1.0
"""The minimum peak logit, relative to the threshold, of a fire detected only in detail tiles.

Each tile adds to the false alarm rate, and most false alarms are just above the threshold.
"""
_MIN_DUPLICATE_OVERLAP = 0.5
_DUPLICATE_TOLERANCE_PX = 2


class TileFire(NamedTuple):
    """The fire pixels of the network's output for one tile."""

    tile: Tile
    pixels: np.ndarray
    """(N, 2) x and y."""
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class MergedFire:
    """The fire that tiles add to the mask on the grid."""

    cells: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    """(N, 2) x and y of the cells that are not in the mask."""
    probabilities: np.ndarray = field(default_factory=lambda: np.zeros(0))
    is_in_overview: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """(N,) whether the overview tile marks each cell."""
    is_continuation: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """(N,) whether each cell's component continues a fire of the mask past the grid's coverage."""
    pixels_by_tile: dict[Tile, np.ndarray] = field(default_factory=dict)
    """The same fire as (N, 2) pixels of each tile's output."""
    small_fire_tiles: frozenset[Tile] = frozenset()
    """The detail tiles with a fire that neither the grid nor the overview shows."""

    def select_cells(self, is_selected: np.ndarray) -> "MergedFire":
        """Return the per-cell fields for the cells where (N,) `is_selected` is True."""
        columns = self.cells, self.probabilities, self.is_in_overview, self.is_continuation
        cells, probabilities, is_in_overview, is_continuation = (
            column[is_selected] for column in columns
        )
        return MergedFire(cells, probabilities, is_in_overview, is_continuation)

    def extend_mask(self, grid_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `grid_mask` with this fire's cells, enlarged to hold them, and its origin cell."""
        if not len(self.cells):
            return grid_mask, np.zeros(2, int)
        before = np.maximum(-self.cells.min(axis=0), 0)
        after = np.maximum(self.cells.max(axis=0) + 1 - grid_mask.shape[::-1], 0)
        mask = np.pad(grid_mask, np.transpose([before, after])[::-1])
        mask[tuple((self.cells + before).T[::-1])] = True
        return mask, -before

    def add_to_grid(self, grid_mask: np.ndarray) -> np.ndarray:
        """Return `grid_mask` with those of this fire's cells that lie on the grid."""
        extended, (left, top) = self.extend_mask(grid_mask)
        height, width = grid_mask.shape
        return np.ascontiguousarray(extended[-top : height - top, -left : width - left])

    def draw_on_rgb(self, mask: np.ndarray) -> None:
        """Set this fire's pixels in a bool `mask` of the RGB frame's size."""
        for tile, pixels in self.pixels_by_tile.items():
            tile_mask = np.zeros(tile.transform.grid_size[::-1], bool)
            tile_mask[pixels[:, 1], pixels[:, 0]] = True
            window = mask[tile.window]
            if tile.is_overview:
                window |= tile.transform.to_camera_conservative(tile_mask)
            else:
                window |= tile_mask[: window.shape[0], : window.shape[1]]


def sample_mask(mask: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the values of a bool grid mask at (N, 2) integer cells: False outside the grid."""
    size = mask.shape[1], mask.shape[0]
    x, y = cells.clip(0, np.subtract(size, 1)).T
    return mask[y, x] & is_inside_frame(cells, size)


def remove_small_components(mask: np.ndarray, min_area: int) -> np.ndarray:
    """Return a bool mask without its 8-connected components of fewer than `min_area` pixels."""
    if min_area <= 1 or not mask.any():
        return mask
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)
    return mask & (stats[:, cv2.CC_STAT_AREA] >= min_area).take(labels)


def merge_tile_fires(
    fires: Sequence[TileFire],
    geometry: Geometry,
    view: ThermalView | None,
    grid_mask: np.ndarray,
    grid_coverage: np.ndarray,
    logit_threshold: float,
    min_area: int,
) -> MergedFire:
    """Return the fire in `fires` that thermal does not overrule and `grid_mask` does not show.

    A connected component is dropped if it is separate from `grid_mask` and has fewer than
    `min_area` cells, or if it lies within `grid_coverage` and mostly on `grid_mask`. One that only
    detail tiles show needs a peak of `logit_threshold` plus `DETAIL_PEAK_MARGIN`.
    """
    assert geometry.rgb is not None
    projections = [_project_fire(fire, geometry.rgb, view) for fire in fires]
    projections = [projection for projection in projections if len(projection.cells)]
    if not projections:
        return MergedFire()
    box = np.array(cv2.boundingRect(np.vstack([projection.cells for projection in projections])))
    origin = box[:2] - _DUPLICATE_TOLERANCE_PX
    canvas = np.zeros(box[:1:-1] + 2 * _DUPLICATE_TOLERANCE_PX, np.uint8)
    indices = [tuple((projection.cells - origin).T[::-1]) for projection in projections]
    for index in indices:
        canvas[index] = 1
    label_count, label_image = cv2.connectedComponents(canvas, connectivity=8)
    probability_image = np.zeros(canvas.shape, np.float32)
    overview_image = np.zeros(canvas.shape, bool)
    for (fire, _, pixel_indices), index in zip(projections, indices, strict=True):
        probability_image[index] = np.maximum(
            probability_image[index], fire.probabilities[pixel_indices]
        )
        overview_image[index] |= fire.tile.is_overview

    points = find_set_pixels(canvas.view(bool))
    cells, cell_index = points + origin, (points[:, 1], points[:, 0])
    labels = label_image[cell_index]
    mask_window = _crop_mask(grid_mask, origin, canvas.shape)

    def count_by_label(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(labels[is_counted], minlength=label_count)

    def count_near_mask(distance_px: int) -> np.ndarray:
        kernel = np.ones((2 * distance_px + 1,) * 2, np.uint8)
        return count_by_label(cv2.dilate(mask_window.view(np.uint8), kernel).view(bool)[cell_index])

    areas = np.bincount(labels, minlength=label_count)
    touches_mask = count_near_mask(1) > 0
    is_within_grid = count_by_label(sample_mask(grid_coverage, cells)) == areas
    is_duplicate = is_within_grid & (
        count_near_mask(_DUPLICATE_TOLERANCE_PX) >= _MIN_DUPLICATE_OVERLAP * areas
    )
    is_kept = ~is_duplicate & (touches_mask | (areas >= min_area))
    is_detail_only = ~touches_mask & (count_by_label(overview_image[cell_index]) == 0)
    min_peak = 1 / (1 + math.exp(-logit_threshold - DETAIL_PEAK_MARGIN))
    is_kept &= ~is_detail_only | (count_by_label(probability_image[cell_index] >= min_peak) > 0)
    is_small_fire = is_kept & is_detail_only

    pixels_by_tile, small_fire_tiles = {}, set()
    for (fire, _, pixel_indices), index in zip(projections, indices, strict=True):
        tile_labels = label_image[index]
        is_pixel_kept = np.zeros(len(fire.pixels), bool)
        is_pixel_kept[pixel_indices[is_kept[tile_labels]]] = True
        if is_pixel_kept.any():
            pixels_by_tile[fire.tile] = fire.pixels[is_pixel_kept]
        if is_small_fire[tile_labels].any():
            small_fire_tiles.add(fire.tile)
    is_added = is_kept[labels] & ~mask_window[cell_index]
    return MergedFire(
        cells[is_added],
        probability_image[cell_index][is_added],
        overview_image[cell_index][is_added],
        (touches_mask & ~is_within_grid)[labels][is_added],
        pixels_by_tile,
        frozenset(small_fire_tiles),
    )


def _crop_mask(mask: np.ndarray, origin: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the window of a bool grid mask whose first cell is `origin`: False off the grid."""
    window = np.zeros(shape, bool)
    (left, top), (x, y) = np.maximum(origin, 0), np.maximum(-origin, 0)
    target = window[y:, x:]
    overlap = mask[top:, left:][: target.shape[0], : target.shape[1]]
    target[: overlap.shape[0], : overlap.shape[1]] = overlap
    return window


class _Projection(NamedTuple):
    fire: TileFire
    cells: np.ndarray
    """(N, 2), with repetitions."""
    pixel_indices: np.ndarray
    """(N,) the index of each cell's pixel in `fire.pixels`."""


def _project_fire(fire: TileFire, rgb: GridTransform, view: ThermalView | None) -> _Projection:
    """Map fire pixels to the cells outside `view`. A pixel larger than a cell is supersampled."""
    tile = fire.tile
    offsets = _compute_sample_offsets(tile, rgb)
    points = (fire.pixels[:, None] + offsets).reshape(-1, 2)
    rgb_points = tile.transform.from_grid(points) + tile.origin
    cells = np.floor(rgb.to_extended_grid(rgb_points) + 0.5).astype(np.int32)
    pixel_indices = np.arange(len(cells)) // len(offsets)
    is_kept = ~view.contains(cells) if view else slice(None)
    return _Projection(fire, cells[is_kept], pixel_indices[is_kept])


@lru_cache(maxsize=128)
def _compute_sample_offsets(tile: Tile, rgb: GridTransform) -> np.ndarray:
    """Return the (N, 2) offsets from a tile pixel's center at which to sample it."""
    cells_per_pixel = tile.transform.pixels_per_cell * _get_max_magnification(tile, rgb)
    # Samples at most 1/√2 of a cell apart miss no cell, at any rotation.
    side = math.ceil(math.sqrt(2) * cells_per_pixel)
    return (get_pixel_centers((side, side)).reshape(-1, 2) + 0.5) / side - 0.5


def _get_max_magnification(tile: Tile, rgb: GridTransform) -> float:
    """Return a tile's maximum cells per RGB pixel, up to twice the value at the grid's center."""
    outline = sample_outline(tile.origin, tile.transform.size)
    rgb_steps, grid_steps = (
        np.linalg.norm(np.diff(points, axis=0), axis=1)
        for points in (outline, rgb.to_extended_grid(outline))
    )
    central = 1 / rgb.pixels_per_cell
    return float(np.clip((grid_steps / rgb_steps).max(), central, 2 * central))
