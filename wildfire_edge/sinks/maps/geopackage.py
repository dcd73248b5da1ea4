"""Write the map as a GeoPackage, for QGIS and ArcGIS."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from wildfire_edge.core.errors import require_extra
from wildfire_edge.core.xml_builder import make_printable
from wildfire_edge.incidents.map_snapshot import Feature, MapSnapshot
from wildfire_edge.sinks.maps.base import MapFileSink

# The geometry type of each layer, and the kinds of GeoJSON features in it.
_LAYERS = {
    "incidents": ("Point", {"incident"}),
    "spot_fires": ("Point", {"spot_fire"}),
    "perimeters": ("MultiPolygon", {"incident", "spot_fire"}),
    "outlines": ("MultiPolygon", {"fire", "hot_spot"}),
    "coverage": ("MultiPolygon", {"seen_thermal", "seen_rgb_only"}),
    "not_mapped": (None, {"unplaced_fire", "unmapped_frames"}),
}
# The types of properties that may be null in every row. Other such properties are text.
_TYPE_BY_PROPERTY = {
    "incident": int,
    "peak_c": float,
    "first_s": float,
    "last_s": float,
    "confirmed": bool,
    "ground_height_m": float,
}


class GeoPackageSink(MapFileSink):
    """Writes the GeoJSON map's features and properties as the layers of a GeoPackage.

    Args:
        path: A .gpkg file, or a directory in which each run creates the next map-NNNN.gpkg.
        overwrite: Replace the file if it exists.
    """

    name = "GeoPackage map"
    suffixes = (".gpkg",)

    def __init__(self, path: str | Path, *, overwrite: bool = False) -> None:
        super().__init__(path, overwrite=overwrite)
        with require_extra("gis", "A GeoPackage map"):
            from pyogrio.raw import write

        self._write_layer = write

    def encode_map(self, snapshot: MapSnapshot) -> bytes:
        """Return the database. It has every layer, even if that is empty."""
        all_features = list(snapshot.generate_features())
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "map.gpkg")
            for layer, (geometry_type, kinds) in _LAYERS.items():
                features = [item for item in all_features if item["properties"]["kind"] in kinds]
                if geometry_type == "MultiPolygon":
                    features = [feature for feature in features if feature["geometry"]]
                rows = [feature["properties"] for feature in features]
                names = list(dict.fromkeys(name for row in rows for name in row)) or ["kind"]
                columns = [[row.get(name) for row in rows] for name in names]
                self._write_layer(
                    str(path),
                    _encode_geometries(features, geometry_type) if geometry_type else None,
                    list(map(_build_column, names, columns)),
                    names,
                    [np.array([value is None for value in column], bool) for column in columns],
                    layer=layer,
                    driver="GPKG",
                    geometry_type=geometry_type,
                    crs="EPSG:4326" if geometry_type else None,
                    promote_to_multi=geometry_type == "MultiPolygon",
                    dataset_options={"VERSION": "1.2"},  # GDAL before 3.7 warns about 1.4.
                )
            return path.read_bytes()


def _encode_geometries(features: Sequence[Feature], geometry_type: str) -> np.ndarray:
    """Return the features' polygons or markers as WKB. An incident without a location has None."""
    geometries = np.full(len(features), None)
    for index, feature in enumerate(features):
        if geometry_type != "Point":
            geometries[index] = shape(feature["geometry"])
        elif "latitude" in (properties := feature["properties"]):
            geometries[index] = shapely.Point(properties["longitude"], properties["latitude"])
    return shapely.to_wkb(geometries)


def _build_column(name: str, values: Sequence[Any]) -> np.ndarray:
    """Return a typed array. Nulls become placeholders, which the field mask then excludes."""
    first_value = next((value for value in values if value is not None), "")
    value_type = _TYPE_BY_PROPERTY.get(name, type(first_value))
    if value_type is list:
        return np.array([", ".join(map(str, value or ())) for value in values], object)
    if value_type is str:
        return np.array([make_printable(value or "") for value in values], object)
    return np.array([value or 0 for value in values], value_type)
