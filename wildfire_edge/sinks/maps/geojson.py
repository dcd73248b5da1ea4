"""Write the map as a GeoJSON file. docs/map.md describes the format."""

import json

from wildfire_edge.incidents.map_snapshot import MapSnapshot
from wildfire_edge.sinks.maps.base import MapFileSink


class GeoJsonSink(MapFileSink):
    """Writes the incidents, fire outlines and ground coverage as GeoJSON, every 3 s.

    Args:
        path: A .geojson file, or a directory in which each run creates the next map-NNNN.geojson.
        overwrite: Replace the file if it exists.
    """

    suffixes = (".geojson", ".json")

    def encode_map(self, snapshot: MapSnapshot) -> bytes:
        """Return an RFC 7946 FeatureCollection, with one feature per line."""
        # A single json.dumps call would hold the GIL, and so delay inference, throughout.
        features = ",\n".join(map(json.dumps, snapshot.generate_features()))
        header = json.dumps(snapshot.build_header()).removesuffix("}")
        return f'{header}, "features": [\n{features}\n]}}\n'.encode()
