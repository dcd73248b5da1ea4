"""Read a digital elevation model (DEM) by window, from one file or a directory of tiles."""

import math
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.geo.terrain.elevation_tile import ElevationTile, open_tiles

CELL_M = 5.0
MAX_RANGE_M = 2500.0
"""The horizontal distance from the camera up to which a patch has elevations."""
_METERS_PER_DEGREE = 111_320.0  # Sets only the cell size; positions are kept in degrees.
_PATCH_SPACING_CELLS = 200
_PATCH_RADIUS_CELLS = round(1.02 * MAX_RANGE_M / CELL_M) + _PATCH_SPACING_CELLS // 2
_CACHED_PATCH_COUNT = 4  # An aircraft that orbits a corner alternates among four patches.


@dataclass(frozen=True, eq=False)
class ElevationPatch:
    """A square of elevations on a longitude and latitude grid. Rows run from south to north."""

    origin_deg: np.ndarray
    """The longitude and latitude of cell (0, 0)."""
    cell_deg: np.ndarray
    elevations_m: np.ndarray
    """float32. A cell without data has the elevation of the nearest cell with data."""
    void_distances_m: np.ndarray | None
    """The distance from each cell to the nearest cell with data. None if all cells have data."""
    max_slope: float
    max_elevation_m: float


class ElevationModel:
    """A thread-safe elevation model in GeoTIFF or SRTM .hgt files, in any coordinate system.

    Args:
        path: A file, or a directory that is searched recursively for tiles.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise WildfireError(f"Expected `dem` to be a file or a directory; {path} is neither.")
        self._tiles = open_tiles(self.path)
        self.is_ellipsoidal = any(tile.is_ellipsoidal for tile in self._tiles)
        """Whether the files declare heights above the ellipsoid instead of sea level."""
        self._lock = threading.Lock()  # Sink threads request the same patch at the same time.
        self._get_cached_patch = lru_cache(_CACHED_PATCH_COUNT)(self._read_patch)
        self._get_cached_elevation_m = lru_cache(16)(self._read_elevation_m)

    def get_elevation_m(self, longitude_deg: float, latitude_deg: float) -> float | None:
        """Return the elevation of one point, or None if the model has no data there."""
        return self._get_cached_elevation_m(longitude_deg, latitude_deg)

    def get_patch(self, longitude_deg: float, latitude_deg: float) -> ElevationPatch | None:
        """Return a patch that extends MAX_RANGE_M around a point, or None if it has no data."""
        spacing_deg = _PATCH_SPACING_CELLS * CELL_M / _METERS_PER_DEGREE
        latitude_deg = round(latitude_deg / spacing_deg) * spacing_deg
        spacing_deg /= math.cos(math.radians(latitude_deg))
        longitude_deg = round(longitude_deg / spacing_deg) * spacing_deg
        with self._lock:
            return self._get_cached_patch(longitude_deg, latitude_deg)

    def _read_elevation_m(self, longitude_deg: float, latitude_deg: float) -> float | None:
        origin_deg, cell_deg = _compute_grid(longitude_deg, latitude_deg, 1)
        elevation_m = float(_mosaic_tiles(self._tiles, origin_deg, cell_deg, 3)[1, 1])
        return None if math.isnan(elevation_m) else elevation_m

    def _read_patch(self, longitude_deg: float, latitude_deg: float) -> ElevationPatch | None:
        origin_deg, cell_deg = _compute_grid(longitude_deg, latitude_deg, _PATCH_RADIUS_CELLS)
        elevations_m = _mosaic_tiles(self._tiles, origin_deg, cell_deg, 2 * _PATCH_RADIUS_CELLS + 1)
        is_void, void_distances_m = np.isnan(elevations_m), None
        if is_void.all():
            return None
        if is_void.any():
            distances, nearest = ndimage.distance_transform_edt(is_void, return_indices=True)
            elevations_m = elevations_m[tuple(nearest)]
            void_distances_m = (distances * CELL_M).astype(np.float32)
        max_steps_m = [np.abs(np.diff(elevations_m, axis=axis)).max() for axis in (0, 1)]
        max_slope = 1.01 * math.hypot(*max_steps_m) / CELL_M
        return ElevationPatch(
            origin_deg, cell_deg, elevations_m, void_distances_m, max_slope, elevations_m.max()
        )


def _compute_grid(
    longitude_deg: float, latitude_deg: float, radius_cells: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first cell's position and the cell size, in degrees, of a grid around a point."""
    cell_deg = CELL_M / _METERS_PER_DEGREE / np.array([math.cos(math.radians(latitude_deg)), 1])
    return np.array([longitude_deg, latitude_deg]) - radius_cells * cell_deg, cell_deg


def _mosaic_tiles(
    tiles: list[ElevationTile], origin_deg: np.ndarray, cell_deg: np.ndarray, side: int
) -> np.ndarray:
    """Resample the tiles to a (side, side) grid, with NaN where none has data.

    Interpolation weights are summed over the tiles, so adjacent tiles join without a seam. Where
    tiles overlap, the one with the finest resolution dominates.
    """
    weighted_sum, weight_sum = np.zeros((2, side, side), np.float32)
    for tile in tiles:
        if resampled := tile.resample(origin_deg, cell_deg, side, CELL_M):
            weighted_elevations_m, weights = resampled
            weighted_sum += weighted_elevations_m / tile.resolution_m**4
            weight_sum += weights / tile.resolution_m**4
    return np.divide(
        weighted_sum, weight_sum, out=np.full_like(weight_sum, np.nan), where=weight_sum > 0
    )
