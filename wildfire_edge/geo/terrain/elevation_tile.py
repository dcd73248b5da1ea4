"""Validate one elevation raster, and resample a window of it to a longitude and latitude grid."""

import math
import warnings
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio import warp
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window
from scipy import ndimage

from wildfire_edge.core.errors import WildfireError

_TILE_SUFFIXES = (".tif", ".tiff", ".hgt", ".hgt.zip")
_WGS84 = "EPSG:4326"
_LATTICE_SIDE = 33  # Map projections are linear to millimeters between these points.
_MIN_ELEVATION_M, _MAX_ELEVATION_M = -500, 9000  # Values outside are undeclared no-data markers.
_METERS_PER_FOOT = 0.3048
_SPLINE_MARGIN = 3  # Pixels this near a void or the tile's edge are interpolated bilinearly.
_SPLINE_ZOOM = 3


class ElevationTile:
    """The georeferencing of one raster file. The file is open only during a read."""

    def __init__(self, path: Path, dataset: rasterio.DatasetReader) -> None:
        if dataset.crs is None or not (dataset.crs.is_geographic or dataset.crs.is_projected):
            raise WildfireError(
                f"The elevation file {path} has no coordinate system. Export it with one, or "
                "assign it: gdal_edit -a_srs EPSG:CODE FILE"
            )
        self.path, self._crs, self._transform = path, dataset.crs, dataset.transform
        self._size = np.array([dataset.width, dataset.height])
        self.bounds_deg = warp.transform_bounds(dataset.crs, _WGS84, *_compute_bounds(dataset))
        """The bounds: west, south, east and north."""
        meters_per_unit = _get_meters_per_elevation_unit(path, dataset)
        self._scale = dataset.scales[0] * meters_per_unit
        self._offset_m = dataset.offsets[0] * meters_per_unit
        self.is_ellipsoidal = "ellipsoidal height" in dataset.crs.to_wkt(version="WKT2_2019")
        _, south, _, north = self.bounds_deg
        if dataset.crs.is_geographic:
            self.resolution_m = 111_320 * (north - south) / dataset.height
        else:
            self.resolution_m = dataset.res[1] * dataset.crs.linear_units_factor[1]

    def resample(
        self, origin_deg: np.ndarray, cell_deg: np.ndarray, side: int, cell_m: float
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Interpolate a (side, side) grid. Return None if it is outside the tile.

        Return the weighted elevations in meters and the weights, which are 0 without data.
        """
        lattice = self._transform_lattice(origin_deg, origin_deg + (side - 1) * cell_deg)
        if lattice is None:
            return None
        # Average pixels that are finer than a cell. GDAL then reads an overview, if there is one.
        decimation = max(1, int(cell_m / self.resolution_m))
        margin = decimation * (_SPLINE_MARGIN + 2)
        first = np.floor(lattice.min(axis=(1, 2)) - margin).clip(0, self._size).astype(int)
        last = np.ceil(lattice.max(axis=(1, 2)) + margin).clip(0, self._size).astype(int)
        if (first >= last).any():
            return None
        size = np.maximum((last - first) // decimation, 1)
        elevations_m = self._read_window(Window(*first, *(last - first)), size)
        is_valid = (elevations_m > _MIN_ELEVATION_M) & (elevations_m < _MAX_ELEVATION_M)

        nodes, cells = np.linspace(0, side - 1, _LATTICE_SIDE), np.arange(side)
        upsampling = np.transpose([np.interp(cells, nodes, row) for row in np.eye(_LATTICE_SIDE)])
        pixels = (lattice.T - first) * size / (last - first) - 0.5
        map_x, map_y = ((upsampling @ axis @ upsampling.T).astype(np.float32) for axis in pixels.T)
        weighted_m, weights = (
            cv2.remap(layer.astype(np.float32), map_x, map_y, cv2.INTER_LINEAR)
            for layer in (np.where(is_valid, elevations_m, 0), is_valid)
        )
        if self.resolution_m > 2 * cell_m and is_valid.any():
            # Bilinear interpolation flattens hilltops, which displaces shallow rays by meters.
            interior = ndimage.minimum_filter(is_valid, 2 * _SPLINE_MARGIN + 1, mode="constant")
            is_interior = cv2.remap(interior.view(np.uint8), map_x, map_y, cv2.INTER_NEAREST) > 0
            cubic_m = _interpolate_cubic(elevations_m, is_valid, map_x, map_y)
            weighted_m = np.where(is_interior, cubic_m, weighted_m)
        return weighted_m, weights

    def _transform_lattice(self, first_deg: np.ndarray, last_deg: np.ndarray) -> np.ndarray | None:
        """Return the (2, rows, columns) pixel coordinates of a lattice between two corners."""
        west, south, east, north = self.bounds_deg
        east += 360 * (east < west)
        # Shift by whole revolutions to the tile's side of the antimeridian.
        shift_deg = 360 * round(((west + east) / 2 - first_deg[0]) / 360)
        margin_deg = 0.01
        if not (
            west - margin_deg < last_deg[0] + shift_deg
            and first_deg[0] + shift_deg < east + margin_deg
            and south - margin_deg < last_deg[1]
            and first_deg[1] < north + margin_deg
        ):
            return None
        longitudes, latitudes = np.meshgrid(*np.linspace(first_deg, last_deg, _LATTICE_SIDE).T)
        x, y = warp.transform(_WGS84, self._crs, longitudes.ravel() + shift_deg, latitudes.ravel())
        to_pixels = np.reshape(tuple(~self._transform), (3, 3))[:2]
        return (to_pixels @ [x, y, np.ones(len(x))]).reshape(2, _LATTICE_SIDE, _LATTICE_SIDE)

    def _read_window(self, window: Window, size: np.ndarray) -> np.ndarray:
        try:
            with rasterio.open(self.path) as dataset:
                values = dataset.read(
                    1,
                    window=window,
                    out_shape=tuple(size[::-1]),
                    out_dtype="float32",
                    masked=True,
                    resampling=Resampling.average,
                )
        except RasterioError as error:
            raise WildfireError(
                f"Cannot read the elevation file {self.path}: {error.__cause__ or error}"
            ) from error
        return values.filled(np.nan) * self._scale + self._offset_m


def _interpolate_cubic(
    elevations_m: np.ndarray, is_valid: np.ndarray, map_x: np.ndarray, map_y: np.ndarray
) -> np.ndarray:
    """Upsample with a cubic spline and then remap, which is faster than a spline at every cell."""
    nearest = ndimage.distance_transform_edt(~is_valid, return_distances=False, return_indices=True)
    filled_m = elevations_m[tuple(nearest)].astype(np.float32)
    zoomed_m = ndimage.zoom(filled_m, _SPLINE_ZOOM, mode="nearest", grid_mode=True)
    map_x, map_y = ((axis + 0.5) * _SPLINE_ZOOM - 0.5 for axis in (map_x, map_y))
    return cv2.remap(zoomed_m, map_x, map_y, cv2.INTER_LINEAR)


def open_tiles(path: Path) -> list[ElevationTile]:
    """Open the file at `path`, or every elevation raster under the directory at `path`."""
    paths = [path] if path.is_file() else sorted(filter(_is_tile_path, path.rglob("*")))
    tiles_by_footprint: dict[tuple[float, ...], ElevationTile] = {}
    for tile in filter(None, map(_open_tile, paths)):
        footprint = *tile.bounds_deg, tile.resolution_m
        if (other := tiles_by_footprint.setdefault(footprint, tile)) is not tile:
            raise WildfireError(
                f"{other.path} and {tile.path} cover the same area, so one may be a mask or an "
                "error layer. Keep only the elevations in `dem`."
            )
    if not tiles_by_footprint:
        raise WildfireError(
            f"{path} has no elevations. Expected `dem` as GeoTIFF or SRTM .hgt files with one band "
            "of 16 or more bits, not a hillshade or a photo."
        )
    return list(tiles_by_footprint.values())


def _is_tile_path(path: Path) -> bool:
    is_hidden = path.name.startswith(".")  # Such as the ._ files that macOS writes.
    return path.name.lower().endswith(_TILE_SUFFIXES) and not is_hidden and path.is_file()


def _open_tile(path: Path) -> ElevationTile | None:
    """Return None for a raster that cannot hold elevations, such as a mask or a hillshade."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with rasterio.open(path) as dataset:
                # A second band is alpha.
                is_elevation = dataset.count in (1, 2) and dataset.dtypes[0] != "uint8"
                if not is_elevation:
                    return None
                # Detect a truncated download at startup, by reading the last pixel.
                dataset.read(1, window=Window(dataset.width - 1, dataset.height - 1, 1, 1))
                return ElevationTile(path, dataset)
    except RasterioError as error:
        raise WildfireError(
            f"Cannot open the elevation file {path} ({error.__cause__ or error}). Expected a "
            "complete GeoTIFF, or an SRTM tile with its original name, such as N44W122.hgt."
        ) from error


def _compute_bounds(dataset: rasterio.DatasetReader) -> tuple[float, ...]:
    """Return ordered bounds. `dataset.bounds` is not ordered if rows run from south to north."""
    left, bottom, right, top = dataset.bounds
    return min(left, right), min(bottom, top), max(left, right), max(bottom, top)


def _get_meters_per_elevation_unit(path: Path, dataset: rasterio.DatasetReader) -> float:
    # GDAL also reports the unit of a vertical coordinate system as the band's unit.
    unit = (dataset.units[0] or "").lower()
    if any(name in unit for name in ("ft", "foot", "feet")):
        return _METERS_PER_FOOT
    if unit == "m" or unit.startswith(("meter", "metre")):
        return 1.0
    has_metric_axes = dataset.crs.is_geographic or math.isclose(
        dataset.crs.linear_units_factor[1], 1
    )
    if not unit and has_metric_axes:
        return 1.0
    cause = f"has the unit '{unit}'" if unit else "has coordinates in feet and no elevation unit"
    raise WildfireError(
        f"The elevation file {path} {cause}. Declare meters or feet: gdal_edit -units m FILE, "
        "or gdal_edit -units ft FILE"
    )
