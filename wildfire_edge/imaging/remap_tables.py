"""Remap tables that resample frames onto the grid, for both OpenCV and the CUDA kernel."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.rig import MAX_FRAME_SIDE
from wildfire_edge.imaging.geometry import (
    Geometry,
    GridTransform,
    get_pixel_centers,
    is_inside_frame,
)

OUTSIDE_COORDINATE = -8
"""The coordinate of uncovered grid pixels: beyond any interpolation kernel's radius."""
_BAND_ROWS = 32
_MAX_CENTER_STEP = 1.5  # Above this, bilinear sampling gives some pixels almost no weight.
_MAX_STEP = 1.8  # At 2, it skips some pixels entirely.


@dataclass(frozen=True, eq=False)
class RgbTable:
    """RGB resampling: average blocks of 2**halvings pixels per side, then interpolate."""

    halvings: int
    rows: slice
    columns: slice
    """The crop of the frame that maps onto the grid. Block coordinates are relative to it."""
    grid_rows: slice
    """The grid rows that the frame covers."""
    corners: np.ndarray
    """(height, width, 2) int16: x and y of the top-left block of the four to interpolate."""
    fractions: np.ndarray
    """(height, width) uint16: 32 * y + x, in units of 1/32 block (OpenCV's fixed-point format)."""
    covered: np.ndarray
    """(height, width) bool coverage mask."""
    is_identity: bool


@dataclass(frozen=True, eq=False)
class TirTable:
    """Thermal resampling: max pooling over a square window, which preserves peak temperatures."""

    window: int
    corners: np.ndarray
    """(height, width, 2) int16: x and y of the window's top-left pixel."""
    covered: np.ndarray
    is_identity: bool


@dataclass(frozen=True, eq=False)
class RemapTables:
    """Each camera's remap table, which is None for an absent camera."""

    rgb: RgbTable | None
    tir: TirTable | None
    rgb_beyond_tir: bool
    """Whether part of the RGB frame is outside the thermal field of view."""


@lru_cache(maxsize=24)
def build_remap_tables(geometry: Geometry) -> RemapTables:
    """Build the remap tables for `geometry`. The result is cached.

    Raises FrameError if a frame does not overlap the grid.
    """
    tir = _build_tir_table(geometry.tir) if geometry.tir else None
    rgb = _build_rgb_table(geometry.rgb, tir.covered if tir else True) if geometry.rgb else None
    rgb_beyond_tir = False
    if geometry.rgb and geometry.tir:
        right, bottom = np.subtract(geometry.rgb.size, 1)
        corners = np.array([[0, 0], [right, 0], [0, bottom], [right, bottom]])
        tir_corners = geometry.tir.from_grid(geometry.rgb.to_grid(corners))
        rgb_beyond_tir = not is_inside_frame(tir_corners, geometry.tir.size).all()
    return RemapTables(rgb, tir, rgb_beyond_tir)


def _compute_positions(
    camera: CameraName, transform: GridTransform, valid_mask: np.ndarray | bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each grid pixel's camera coordinates, and its coverage within `valid_mask`."""
    width, height = transform.grid_size
    positions = np.empty((height, width, 2))
    # Work in bands: full-size temporaries would use more memory than the network.
    for top in range(0, height, _BAND_ROWS):
        rows = range(top, min(top + _BAND_ROWS, height))
        positions[top : top + _BAND_ROWS] = transform.from_grid(
            get_pixel_centers(transform.grid_size, rows)
        )
    # A grid pixel at the border is covered if it overlaps at least one row of the frame.
    covered = (
        is_inside_frame(positions, transform.size, max(1, transform.pixels_per_cell) / 2 + 1e-2)
        & valid_mask
    )
    if not covered.any() or not 0 < transform.pixels_per_cell <= MAX_FRAME_SIDE:
        raise FrameError(
            camera,
            f"No part of the {transform.size[0]}x{transform.size[1]} {camera} frame falls on the "
            "network's grid. Check the frame's size, and tir_to_rgb in the rig file.",
        )
    covered.flags.writeable = False  # Every Result shares this array.
    return positions, covered


def _is_identity(transform: GridTransform, positions: np.ndarray) -> bool:
    if transform.size != transform.grid_size:
        return False
    x, y = (np.arange(side) for side in transform.size)
    return np.allclose(positions[..., 0], x) and np.allclose(positions[..., 1], y[:, None])


def _compute_max_step(positions: np.ndarray, covered: np.ndarray) -> float:
    """Return the maximum distance between adjacent grid pixels, in camera pixels."""
    sample = np.where(covered[::4, ::4, None], positions[::4, ::4], np.nan)
    steps = (np.abs(np.diff(sample, axis=axis)) for axis in (0, 1))
    return max(float(np.fmax.reduce(step, axis=None, initial=0)) for step in steps) / 4


def _build_rgb_table(transform: GridTransform, valid_mask: np.ndarray | bool) -> RgbTable:
    positions, covered = _compute_positions("rgb", transform, valid_mask)
    halvings = max(0, math.ceil(math.log2(transform.pixels_per_cell / _MAX_CENTER_STEP) - 1e-6))
    # Distortion and perspective space the samples further apart at the edges than at the center.
    max_step = _compute_max_step(positions, covered)
    while max_step > _MAX_STEP * 2**halvings:
        halvings += 1
    block = 2**halvings
    last_block = np.ceil(np.divide(transform.size, block)) - 1
    is_identity = bool(covered.all()) and _is_identity(transform, positions)
    positions -= (block - 1) / 2
    positions /= block
    block_positions = positions.clip(0, last_block, out=positions)
    block_positions[~covered] = OUTSIDE_COORDINATE
    corners, fractions = cv2.convertMaps(block_positions.astype(np.float32), None, cv2.CV_16SC2)
    covered_corners = corners[covered]
    first, last = (
        covered_corners.min(axis=0),
        np.minimum(covered_corners.max(axis=0) + 1, last_block),
    )
    np.subtract(corners, first, out=corners, where=covered[..., None])
    columns, rows = (
        slice(int(start) * block, min(int(end + 1) * block, side))
        for start, end, side in zip(first, last, transform.size, strict=True)
    )
    covered_rows = np.flatnonzero(covered.any(axis=1))
    grid_rows = slice(int(covered_rows[0]), int(covered_rows[-1]) + 1)
    return RgbTable(halvings, rows, columns, grid_rows, corners, fractions, covered, is_identity)


def _build_tir_table(transform: GridTransform) -> TirTable:
    positions, covered = _compute_positions("tir", transform, True)
    window = min(math.ceil(transform.pixels_per_cell - 1e-6), *transform.size)
    is_identity = _is_identity(transform, positions)
    positions += 1 - window / 2 + 1e-6
    corners = np.floor(positions, out=positions).clip(
        0, np.subtract(transform.size, window), positions
    )
    corners[~covered] = OUTSIDE_COORDINATE
    return TirTable(window, corners.astype(np.int16), covered, is_identity)
