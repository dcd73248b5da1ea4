"""Accumulate the maximum of scattered ground samples in a sparse raster of bounded size."""

from itertools import product

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

TILE_SIDE = 256
MAX_TILE_COUNT = 128
MAX_SPAN_TILES = 512  # A file indexes every tile of its bounding box, even the empty ones.
_MAX_WINDOW_CELLS = 2048**2
_FIXED_POINT_BITS = 4


class PeakRaster:
    """A north-up float32 raster in map meters. Cells without a sample are NaN.

    Cell (row, column) has its north-west corner at (column, -row) * `cell_size_m`. The cell size
    doubles whenever the raster would exceed MAX_TILE_COUNT tiles, or span more than MAX_SPAN_TILES.
    """

    def __init__(self, cell_size_m: float) -> None:
        self.cell_size_m = cell_size_m
        self.tiles: dict[tuple[int, int], np.ndarray] = {}
        """(TILE_SIDE, TILE_SIDE) arrays by tile row and tile column."""

    def add(self, points_m: np.ndarray, values: np.ndarray, footprint: BaseGeometry) -> None:
        """Add one image's (N,) finite values at (N, 2) meters east and north.

        Each cell keeps its maximum, so that a single hot pixel is preserved. Cells of `footprint`
        that lie between samples take the value of the nearest one.
        """
        east, south = points_m[:, 0], -points_m[:, 1]
        while np.ptp(east) * np.ptp(south) > _MAX_WINDOW_CELLS * self.cell_size_m**2:
            self._double_cell_size()
        columns, rows = (
            np.floor(axis / self.cell_size_m).astype(np.intp) for axis in (east, south)
        )
        top, left = int(rows.min()), int(columns.min())
        window = np.full((rows.max() - top + 1, columns.max() - left + 1), -np.inf, np.float32)
        np.maximum.at(window.ravel(), (rows - top) * window.shape[1] + columns - left, values)
        is_empty = np.isinf(window)
        is_gap = is_empty & self._rasterize(footprint, top, left, window.shape)
        if is_gap.any():
            _, labels = cv2.distanceTransformWithLabels(
                is_empty.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
            )
            window[is_gap] = window[~is_empty][labels[is_gap] - 1]  # Labels are in scan order.
        window[is_empty & ~is_gap] = np.nan
        self._merge_window(window, top, left)
        while (
            len(self.tiles) > MAX_TILE_COUNT or np.ptp(list(self.tiles), 0).max() > MAX_SPAN_TILES
        ):
            self._double_cell_size()

    def _rasterize(
        self, footprint: BaseGeometry, top: int, left: int, shape: tuple[int, ...]
    ) -> np.ndarray:
        mask = np.zeros(shape, np.uint8)
        # fillPoly also fills the cells on the boundary, so erode the footprint first.
        rings = shapely.get_rings(shapely.get_parts(footprint.buffer(-self.cell_size_m / 2, 1)))
        origin, scale = (left + 0.5, top + 0.5), np.array([1, -1]) / self.cell_size_m
        contours = [
            np.int32((shapely.get_coordinates(ring) * scale - origin) * 2**_FIXED_POINT_BITS)
            for ring in rings
        ]
        if contours:
            cv2.fillPoly(mask, contours, 1, shift=_FIXED_POINT_BITS)
        return mask.view(bool)

    def _merge_window(self, window: np.ndarray, top: int, left: int) -> None:
        bottom, right = top + window.shape[0], left + window.shape[1]
        tile_rows = range(top // TILE_SIDE, (bottom - 1) // TILE_SIDE + 1)
        tile_columns = range(left // TILE_SIDE, (right - 1) // TILE_SIDE + 1)
        for key in product(tile_rows, tile_columns):
            y, x = top - key[0] * TILE_SIDE, left - key[1] * TILE_SIDE
            source = window[max(-y, 0) : TILE_SIDE - y, max(-x, 0) : TILE_SIDE - x]
            if key not in self.tiles:
                if np.isnan(source).all():
                    continue
                self.tiles[key] = np.full((TILE_SIDE, TILE_SIDE), np.nan, np.float32)
            target = self.tiles[key][max(y, 0) :, max(x, 0) :][: len(source), : source.shape[1]]
            np.fmax(target, source, out=target)

    def _double_cell_size(self) -> None:
        tiles, self.tiles, half_side = self.tiles, {}, TILE_SIDE // 2
        self.cell_size_m *= 2
        for (row, column), tile in tiles.items():
            pooled = np.fmax(tile[::2], tile[1::2])
            pooled = np.fmax(pooled[:, ::2], pooled[:, 1::2])
            self._merge_window(pooled, row * half_side, column * half_side)
