"""Convert between local east-north meters and WGS 84 longitude and latitude."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from pymap3d import rcurve
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from wildfire_edge.geo.polygons import make_valid_polygon

COORDINATE_DECIMALS = 8  # About 1 mm, so that rounding does not collapse small regions.


def compute_meters_per_degree(latitude_deg: float) -> np.ndarray:
    """Return the meters per degree of (longitude, latitude) on the WGS 84 ellipsoid."""
    return np.radians([rcurve.parallel(latitude_deg), rcurve.meridian(latitude_deg)])


def wrap_degrees(angle_deg: Any) -> Any:
    """Wrap an angle, or an array of angles, to [-180, 180)."""
    return (angle_deg + 180) % 360 - 180


def get_geojson_polygons(geometry: dict[str, Any] | None) -> list[list[list[list[float]]]]:
    """Return the rings of each polygon in a GeoJSON Polygon, MultiPolygon or null geometry."""
    if geometry is None:
        return []
    return [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]


class GeoJsonGeometry(NamedTuple):
    """A GeoJSON geometry object with its centroid and area."""

    geometry: dict[str, Any] | None
    """None if the shape is narrower than the coordinate precision."""
    latitude_deg: float
    longitude_deg: float
    area_m2: float


class LocalProjection:
    """An equirectangular projection in meters east and north of an origin.

    Any two are related by an exact scale and translation. Each frame is therefore measured around
    its own position and reprojected to the map without loss, however long the flight.
    """

    def __init__(self, longitude_deg: float, latitude_deg: float) -> None:
        self._origin_deg = np.array([longitude_deg, latitude_deg])
        self._meters_per_degree = compute_meters_per_degree(latitude_deg)

    def to_degrees(self, points_m: np.ndarray) -> np.ndarray:
        """Convert (..., 2) east and north to longitude and latitude, without wrapping at 180."""
        return self._origin_deg + points_m / self._meters_per_degree

    def locate_centroid(self, shape: BaseGeometry) -> tuple[float, float]:
        """Return the (latitude, longitude) of the centroid of a shape in meters."""
        longitude, latitude = self.to_degrees(shapely.get_coordinates(shape.centroid))[0].tolist()
        longitude = wrap_degrees(longitude)
        return round(latitude, COORDINATE_DECIMALS), round(longitude, COORDINATE_DECIMALS)

    def reproject_from(self, source: "LocalProjection", shapes: Any) -> Any:
        """Convert a shape, or an array of shapes, from `source` to this projection."""
        return shapely.transform(shapes, lambda points: self.reproject_points(source, points))

    def reproject_points(self, source: "LocalProjection", points_m: np.ndarray) -> np.ndarray:
        """Convert (..., 2) east and north from `source` to this projection."""
        east_deg, north_deg = source._origin_deg - self._origin_deg
        offset_m = self._meters_per_degree * (wrap_degrees(east_deg), north_deg)
        return points_m * (self._meters_per_degree / source._meters_per_degree) + offset_m

    def to_geojson(self, shape: BaseGeometry) -> GeoJsonGeometry:
        """Convert a shape in meters to GeoJSON, correcting its area for its latitude."""
        latitude, longitude = self.locate_centroid(shape)
        area_scale = float((compute_meters_per_degree(latitude) / self._meters_per_degree).prod())
        geometry = self._build_geometry(shape)
        return GeoJsonGeometry(geometry, latitude, longitude, shape.area * area_scale)

    def _build_geometry(self, shape: BaseGeometry) -> dict[str, Any] | None:
        """Follow RFC 7946: counterclockwise exterior rings, split at the antimeridian."""
        shape = shapely.transform(shape, self.to_degrees)
        west, _, east, _ = shape.bounds
        if west < -180 or east > 180:
            world = shapely.box(-180, -90, 180, 90)
            copies = (translate(shape, offset_deg) for offset_deg in (-360, 0, 360))
            shape = shapely.union_all([make_valid_polygon(copy) & world for copy in copies])
        rounded = shapely.set_precision(make_valid_polygon(shape), 10.0**-COORDINATE_DECIMALS)
        # normalize() orients exterior rings clockwise.
        oriented = make_valid_polygon(rounded).normalize().reverse()
        polygons = [
            [shapely.get_coordinates(ring).round(COORDINATE_DECIMALS).tolist() for ring in rings]
            for rings in map(shapely.get_rings, shapely.get_parts(oriented))
            if len(rings)
        ]
        if len(polygons) == 1:
            return {"type": "Polygon", "coordinates": polygons[0]}
        return {"type": "MultiPolygon", "coordinates": polygons} if polygons else None
