"""Write the highest temperature measured at each point of the ground as a GeoTIFF."""

import math
from pathlib import Path

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.geo.local_projection import LocalProjection
from wildfire_edge.geo.peak_raster import TILE_SIDE, PeakRaster
from wildfire_edge.geo.polygons import mask_to_polygon, simplify_inward
from wildfire_edge.imaging.geometry import GridTransform, get_pixel_centers
from wildfire_edge.imaging.thermal_frame import build_thermal_frame
from wildfire_edge.incidents.map_snapshot import MapSnapshot
from wildfire_edge.runtime.mapping.coverage import is_static_scene
from wildfire_edge.runtime.mapping.locator import GroundProjector
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.sinks.maps.base import MapFileSink

_LATTICE_STEP_PX = 8
_MIN_CELL_SIZE_M = 0.125
_MAX_FOOTPRINT_VERTICES = 400
_SAMPLE_INTERVAL_S = 0.5


class GeoTiffSink(MapFileSink):
    """Writes each ground cell's peak temperature in °C. Ground without a reading is nodata.

    It needs a thermal camera that measures temperatures. `close` raises WildfireError if no
    geolocated frame had any.

    Args:
        path: A .tif file, or a directory in which each run creates the next map-NNNN.tif.
        overwrite: Replace the file if it exists.
    """

    name = "GeoTIFF map"
    suffixes = (".tif", ".tiff")

    def __init__(self, path: str | Path, *, overwrite: bool = False) -> None:
        super().__init__(path, overwrite=overwrite)
        with require_extra("gis", "A GeoTIFF map"):
            import rasterio.io  # noqa: F401

        self._raster: PeakRaster | None = None
        self._projection: LocalProjection | None = None
        self._last_sample_s = -math.inf
        self._sampled_peak_c = -math.inf

    def write(self, observation: Observation) -> None:
        """Add the observation's temperatures, and save the file if the interval has elapsed."""
        self._fire_map.add_once(observation)
        if self._is_sample_due(observation):
            projector = self._fire_map.locator.build_projector(observation, for_hot_spots=True)
            if isinstance(projector, GroundProjector):
                self._add_temperatures(observation, projector)
        super().write(observation)

    def _is_sample_due(self, observation: Observation) -> bool:
        """Select every photo. In a video, select two frames a second and each new hottest one."""
        result, time_s = observation.result, observation.time_ns / 1e9
        has_temperatures = result.tir_units and result.tir_units.kind is ThermalKind.TEMPERATURE
        if not (has_temperatures and result.temperatures) or is_static_scene(result):
            return False
        peak_c = result.temperatures.peak_c or 0
        if abs(time_s - self._last_sample_s) >= _SAMPLE_INTERVAL_S or not observation.is_tracked:
            self._last_sample_s = time_s
        elif not (result.shows_fire and peak_c > self._sampled_peak_c):
            return False
        self._sampled_peak_c = peak_c
        return True

    def _add_temperatures(self, observation: Observation, projector: GroundProjector) -> None:
        result, tir = observation.result, observation.pair.tir
        transform, units = result.geometry.tir, result.tir_units
        assert tir is not None
        assert transform
        assert units
        frame = build_thermal_frame(tir, units)
        self._projection = projection = self._projection or projector.local_projection
        points_m = _project_pixels(projector, transform, projection)
        is_valid = np.isfinite(points_m[..., 0])
        if frame.missing is not None:
            is_valid &= ~frame.missing
        footprint = _project_footprint(projector, transform, projection, is_valid)
        if footprint.is_empty:
            return
        indices = np.flatnonzero(is_valid)
        if self._raster is None:  # A power of two, from 2 to 4 times the ground sample distance.
            sample_distance_m = math.sqrt(footprint.area / len(indices))
            cell_size_m = 2.0 ** math.ceil(math.log2(2 * sample_distance_m))
            self._raster = PeakRaster(max(cell_size_m, _MIN_CELL_SIZE_M))
        celsius = frame.values.take(indices).astype(np.float32) * units.scale + units.offset
        self._raster.add(points_m.reshape(-1, 2).take(indices, axis=0), celsius, footprint)

    def encode_map(self, snapshot: MapSnapshot) -> bytes | None:
        """Return a tiled float32 GeoTIFF in WGS 84, or None if there is no temperature yet."""
        from rasterio import Affine, MemoryFile
        from rasterio.windows import Window

        raster, projection = self._raster, self._projection
        if not (raster and projection):
            return None
        keys = np.array(list(raster.tiles))
        first_key, (height, width) = keys.min(axis=0), (np.ptp(keys, axis=0) + 1) * TILE_SIDE
        top, left = first_key * TILE_SIDE
        corners_m = np.array([[left, -top], [left + 1, -top - 1]]) * raster.cell_size_m
        (west, north), (east, south) = projection.to_degrees(corners_m)
        with MemoryFile() as file:
            with file.open(
                *("GTiff", int(width), int(height), 1, "EPSG:4326"),
                transform=Affine(east - west, 0, west, 0, south - north, north),
                dtype="float32",
                nodata=math.nan,
                tiled=True,
                blockxsize=TILE_SIDE,
                blockysize=TILE_SIDE,
                sparse_ok=True,
                compress="deflate",
                zlevel=1,
            ) as dataset:
                dataset.descriptions, dataset.units = ["peak temperature"], ["degC"]
                dataset.update_tags(WARNINGS=" ".join(snapshot.format_warnings()))
                for key, tile in raster.tiles.items():
                    row, column = (key - first_key) * TILE_SIDE
                    rounded = np.round(tile, 1)
                    dataset.write(rounded, 1, window=Window(column, row, TILE_SIDE, TILE_SIDE))
            return bytes(file.read())

    def close(self) -> None:
        """Save the final raster. Raise WildfireError if there was nothing to put in it."""
        super().close()
        if self._raster is None and self._has_observations:
            raise WildfireError(
                f"{self.path} was not written, because no frame had both temperatures and a "
                "location. 8-bit thermal and raw counts have no temperatures; see `tir_units`."
            )


def _project_pixels(
    projector: GroundProjector, transform: GridTransform, projection: LocalProjection
) -> np.ndarray:
    """Return (H, W, 2) map meters for each sensor pixel, interpolated from a lattice, or NaN."""
    width, height = transform.size
    step = max(1, min(_LATTICE_STEP_PX, width // 80))
    lattice_size = -(-width // step) + 2, -(-height // step) + 2
    # cv2.resize samples at cell centers, and the lattice has a border of one cell.
    pixels = (get_pixel_centers(lattice_size) - 0.5) * step - 0.5
    points_m = projector.project_points(transform.to_grid(pixels.reshape(-1, 2)) + 0.5)
    lattice_m = projection.reproject_points(projector.local_projection, points_m)
    lattice_m = lattice_m.reshape(pixels.shape).astype(np.float32)
    return cv2.resize(lattice_m, None, fx=step, fy=step)[step:, step:][:height, :width]


def _project_footprint(
    projector: GroundProjector,
    transform: GridTransform,
    projection: LocalProjection,
    is_valid: np.ndarray,
) -> BaseGeometry:
    """Return the ground, in map meters, under the sensor pixels that `is_valid` selects."""
    polygon = simplify_inward(mask_to_polygon(is_valid), _MAX_FOOTPRINT_VERTICES)
    polygon = shapely.segmentize(polygon, 4 * _LATTICE_STEP_PX)
    polygon = shapely.transform(polygon, lambda points: transform.to_grid(points - 0.5) + 0.5)
    shapes, _ = projector.project_shapes([polygon], is_coverage=True)
    return projection.reproject_from(projector.local_projection, shapes)[0]
