"""Write the map as KMZ, for Google Earth, ATAK and Avenza."""

import html
import io
import zipfile
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, tostring

import cv2
import numpy as np

from wildfire_edge.core.xml_builder import add_element
from wildfire_edge.geo.local_projection import get_geojson_polygons
from wildfire_edge.incidents.incident import FireMarker, Incident, MappedOutline, format_area
from wildfire_edge.incidents.map_snapshot import COVERAGE_LABELS, MapSnapshot
from wildfire_edge.sinks.maps.base import MapFileSink

_ICON_PATH = "files/marker.png"
# The line and fill colors as aabbggrr, the line width and the icon scale.
_STYLES = {
    "incident": ("ff0a16c4", "300a16c4", 3, 1.0),
    "spot_fire": ("ff0078ff", "300078ff", 2, 0.6),
    "burning": ("ff9f00d6", "c09f00d6", 1, 0),
    "unconfirmed": ("ff00c4f5", "6000c4f5", 1, 0.5),
    "seen_thermal": ("ffb0a090", "40b0a090", 1, 0),
    "seen_rgb_only": ("ffb0a090", "18b0a090", 1, 0),
}


class KmzSink(MapFileSink):
    """Writes each incident's marker, perimeter and spot fires, and the ground coverage, as KMZ.

    Args:
        path: A .kmz file, or a directory in which each run creates the next map-NNNN.kmz.
        overwrite: Replace the file if it exists.
    """

    name = "KMZ map"
    suffixes = (".kmz",)

    def encode_map(self, snapshot: MapSnapshot) -> bytes:
        """Return a ZIP archive of a KML 2.2 document and its icon, so that it works offline."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(
                "doc.kml", tostring(_build_kml(snapshot), "utf-8", xml_declaration=True)
            )
            archive.writestr(_ICON_PATH, _draw_icon())
        return buffer.getvalue()


def _draw_icon() -> bytes:
    """Return a PNG of a white disc with a dark rim. The viewer tints it with the style's color."""
    pixels = np.zeros((32, 32, 4), np.uint8)
    cv2.circle(pixels, (16, 16), 12, (30, 30, 30, 255), cv2.FILLED, cv2.LINE_AA)
    cv2.circle(pixels, (16, 16), 10, (255, 255, 255, 255), cv2.FILLED, cv2.LINE_AA)
    return cv2.imencode(".png", pixels)[1].tobytes()


def _build_kml(snapshot: MapSnapshot) -> Element:
    root = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = _add_container(root, "Document", "Fire map", [snapshot.format_summary()])
    for style_id, (line_color, fill_color, line_width, icon_scale) in _STYLES.items():
        style = add_element(document, "Style", id=style_id)
        icon_style = add_element(style, "IconStyle")
        add_element(icon_style, "color", line_color)
        add_element(icon_style, "scale", icon_scale)
        add_element(add_element(icon_style, "Icon"), "href", _ICON_PATH)
        line_style = add_element(style, "LineStyle")
        add_element(line_style, "color", line_color)
        add_element(line_style, "width", line_width)
        add_element(add_element(style, "PolyStyle"), "color", fill_color)
    # These have no geometry, so their names must carry the message in the viewer's list.
    if warnings := snapshot.format_warnings():
        folder = _add_container(document, "Folder", "Warnings")
        for warning in warnings:
            _add_container(folder, "Placemark", warning)
    folder = _add_container(document, "Folder", "Incidents")
    for incident in snapshot.incidents:
        _add_incident(folder, incident)
    outlines = [outline for incident in snapshot.incidents for outline in incident.outlines]
    _add_outlines(document, "Burning ground", "burning", outlines)
    _add_outlines(document, "Unconfirmed detections", "unconfirmed", snapshot.unconfirmed_outlines)
    folder = _add_container(document, "Folder", "Ground seen")
    for area in snapshot.coverage:
        assert snapshot.projection
        geometry = snapshot.projection.to_geojson(area.shape).geometry
        _add_placemark(folder, COVERAGE_LABELS[area.kind], area.kind, [], geometry=geometry)
    return root


def _add_incident(folder: Element, incident: Incident) -> None:
    label, lines = incident.label, incident.describe()
    if not incident.bodies:
        _add_container(folder, "Placemark", f"{label}, no location", lines)
        return
    main = incident.bodies[0]
    _add_placemark(folder, label, "incident", lines, marker=main.marker)
    _add_placemark(folder, f"{label} perimeter", "incident", lines, geometry=main.geojson.geometry)
    for number, spot in enumerate(incident.spot_fires, 1):
        name = f"{label} spot {number}"
        _add_placemark(
            folder, name, "spot_fire", spot.describe(), spot.marker, spot.geojson.geometry
        )


def _add_outlines(
    document: Element, folder_name: str, style_id: str, outlines: Iterable[MappedOutline]
) -> None:
    folder = _add_container(document, "Folder", folder_name)
    for outline in outlines:
        lines = [format_area(outline.geojson.area_m2), *outline.stats.describe()]
        name = outline.kind.replace("_", " ")
        marker = outline.marker if style_id == "unconfirmed" else None
        name = f"unconfirmed {name}" if marker else name
        _add_placemark(folder, name, style_id, lines, marker, outline.geojson.geometry)


def _add_container(parent: Element, tag: str, name: str, lines: Iterable[str] = ()) -> Element:
    """Add a named feature. Viewers render its description as HTML, so that is escaped twice."""
    element = add_element(parent, tag)
    add_element(element, "name", html.escape(name, quote=False))
    if description := "<br>".join(map(html.escape, lines)):
        add_element(element, "description", description)
    return element


def _add_placemark(
    folder: Element,
    name: str,
    style_id: str,
    lines: Iterable[str],
    marker: FireMarker | None = None,
    geometry: dict[str, Any] | None = None,
) -> None:
    placemark, polygons = (
        _add_container(folder, "Placemark", name, lines),
        get_geojson_polygons(geometry),
    )
    add_element(placemark, "styleUrl", f"#{style_id}")
    is_multiple = len(polygons) + bool(marker) > 1
    parent = add_element(placemark, "MultiGeometry") if is_multiple else placemark
    if marker:
        _add_coordinates(
            add_element(parent, "Point"), [(marker.longitude_deg, marker.latitude_deg)]
        )
    for rings in polygons:
        polygon = add_element(parent, "Polygon")
        for index, ring in enumerate(rings):
            boundary = add_element(polygon, "innerBoundaryIs" if index else "outerBoundaryIs")
            _add_coordinates(add_element(boundary, "LinearRing"), ring)


def _add_coordinates(parent: Element, points_deg: Iterable[Iterable[float]]) -> None:
    text = " ".join(f"{longitude:.8f},{latitude:.8f}" for longitude, latitude in points_deg)
    add_element(parent, "coordinates").text = text
