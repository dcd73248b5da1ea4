"""Select a map format by the file's suffix."""

from pathlib import Path

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.sinks.maps.base import MapFileSink, is_map_directory
from wildfire_edge.sinks.maps.geojson import GeoJsonSink
from wildfire_edge.sinks.maps.geopackage import GeoPackageSink
from wildfire_edge.sinks.maps.geotiff import GeoTiffSink
from wildfire_edge.sinks.maps.kmz import KmzSink

_SINK_TYPES = GeoJsonSink, KmzSink, GeoPackageSink, GeoTiffSink


def create_map_sink(path: str | Path, *, overwrite: bool = False) -> MapFileSink:
    """Return the sink for a .geojson, .kmz, .gpkg or .tif file. A directory gets GeoJSON."""
    path = Path(path)
    for sink_type in _SINK_TYPES:
        if is_map_directory(path) or path.suffix.lower() in sink_type.suffixes:
            return sink_type(path, overwrite=overwrite)
    suffixes = ", ".join(sink_type.suffixes[0] for sink_type in _SINK_TYPES)
    raise WildfireError(f"Expected the map to be a directory or to end in {suffixes}; got {path}.")
