"""Build Cursor-on-Target 2.0 events. No I/O."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

import shapely

from wildfire_edge.core.xml_builder import add_element
from wildfire_edge.geo.local_projection import wrap_degrees
from wildfire_edge.geo.polygons import simplify_preserving_parts
from wildfire_edge.incidents.incident import FireMarker, Incident

MARKER_TYPE, POLYGON_TYPE = "b-m-p-s-m", "u-d-f"
PING_REPLY_TYPE = b"t-x-c-t-r"
FIRE_LIFETIME_S = 12 * 3600.0
"""How long a client shows a fire after its last update. It must outlast the flight."""
MAX_SPOT_FIRES = 20
# Colors are signed 32-bit ARGB.
RED, ORANGE, GRAY = (color - 2**32 for color in (0xFFFF0000, 0xFFFF7700, 0xFF777777))
_TRANSLUCENT_RED = 0x40FF0000
_UNKNOWN_M = 9999999.0
_MAX_PERIMETER_VERTICES = 200
_ALL_CHAT_ROOMS = "All Chat Rooms"
_CALLSIGN = "Fire watch"


class CotPoint(NamedTuple):
    """An event's position and circular error. The default is CoT's "unknown"."""

    latitude_deg: float = 0.0
    longitude_deg: float = 0.0
    error_radius_m: float = _UNKNOWN_M


@dataclass(frozen=True)
class MapItem:
    """A marker or, with `ring_deg`, a polygon. A client replaces the item that has the same uid."""

    uid: str
    callsign: str
    point: CotPoint | FireMarker
    remarks: str
    color: int
    lifetime_s: float = FIRE_LIFETIME_S
    ring_deg: tuple[tuple[float, float], ...] = ()
    """A closed ring of (latitude, longitude)."""

    @property
    def event_type(self) -> str:
        """The CoT type."""
        return POLYGON_TYPE if self.ring_deg else MARKER_TYPE

    def encode(self, now: datetime) -> bytes:
        """Return the event as XML."""
        event, detail = _build_event(self.uid, self.event_type, self.point, now, self.lifetime_s)
        add_element(detail, "contact", callsign=self.callsign)
        add_element(detail, "remarks", self.remarks)
        for latitude, longitude in self.ring_deg:
            add_element(detail, "link", point=f"{latitude:.7f},{longitude:.7f}")
        if self.ring_deg:
            add_element(detail, "strokeColor", value=self.color)
            add_element(detail, "strokeWeight", value=3.0)
            add_element(detail, "fillColor", value=_TRANSLUCENT_RED)
            add_element(detail, "labels_on", value="false")
        else:
            add_element(detail, "color", argb=self.color)
            add_element(
                detail, "usericon", iconsetpath=f"COT_MAPPING_SPOTMAP/b-m-p-s-m/{self.color}"
            )
        return _serialize(event)

    def encode_deletion(self, now: datetime) -> bytes:
        """Return the event that removes this item from the clients' maps."""
        event, detail = _build_event(f"{self.uid}.delete", "t-x-d-d", CotPoint(), now, 60)
        add_element(detail, "link", uid=self.uid, type=self.event_type, relation="none")
        add_element(detail, "__forcedelete")
        return _serialize(event)


def build_incident_items(incident: Incident, uid_prefix: str, label_prefix: str) -> list[MapItem]:
    """Return an incident's marker, perimeter and spot fire markers. Empty without a location."""
    if incident.main_outline is None:
        return []
    uid, label = f"{uid_prefix}.{incident.number}", label_prefix + incident.label
    main, lines = incident.bodies[0], incident.describe()
    if (omitted_count := len(incident.spot_fires) - MAX_SPOT_FIRES) > 0:
        lines.append(f"The {omitted_count} smallest spot fires have no marker")
    perimeter = simplify_preserving_parts(main.perimeter, _MAX_PERIMETER_VERTICES)
    perimeter = perimeter if isinstance(perimeter, shapely.Polygon) else perimeter.convex_hull
    ring_m = shapely.get_coordinates(shapely.get_exterior_ring(perimeter))
    ring_deg = incident.main_outline.projection.to_degrees(ring_m).tolist()
    ring = tuple((latitude, wrap_degrees(longitude)) for longitude, latitude in ring_deg)
    remarks = "\n".join(lines)
    items = [
        MapItem(uid, label, main.marker, remarks, RED),
        MapItem(f"{uid}.perimeter", f"{label} perimeter", main.marker, remarks, RED, ring_deg=ring),
    ]
    for number, spot in enumerate(incident.spot_fires[:MAX_SPOT_FIRES], 1):
        spot_uid, remarks = f"{uid}.spot.{number}", "\n".join(spot.describe())
        items.append(MapItem(spot_uid, f"{label} spot {number}", spot.marker, remarks, ORANGE))
    return items


def encode_chat_message(sender_uid: str, text: str, now: datetime) -> bytes:
    """Return a GeoChat message to all users. Unlike a marker, it needs no position."""
    message_id, room = uuid.uuid4(), _ALL_CHAT_ROOMS
    uid = f"GeoChat.{sender_uid}.{room}.{message_id}"
    event, detail = _build_event(uid, "b-t-f", CotPoint(), now, FIRE_LIFETIME_S)
    chat = add_element(
        detail,
        "__chat",
        parent="RootContactGroup",
        groupOwner="false",
        messageId=message_id,
        chatroom=room,
        id=room,
        senderCallsign=_CALLSIGN,
    )
    add_element(chat, "chatgrp", uid0=sender_uid, uid1=room, id=room)
    add_element(detail, "link", uid=sender_uid, type="a-f-A", relation="p-p")
    source = f"BAO.F.ATAK.{sender_uid}"
    add_element(detail, "remarks", text, source=source, to=room, time=_format_time(now))
    return _serialize(event)


def encode_ping(now: datetime) -> bytes:
    """Return an event that a server answers with one of type PING_REPLY_TYPE."""
    return _serialize(_build_event("wildfire-edge-ping", "t-x-c-t", CotPoint(), now, 10)[0])


def _build_event(
    uid: str, event_type: str, point: Sequence[float], now: datetime, lifetime_s: float
) -> tuple[Element, Element]:
    """Return an event and its empty detail element."""
    time, stale = _format_time(now), _format_time(now + timedelta(seconds=lifetime_s))
    event = Element(
        "event",
        version="2.0",
        uid=uid,
        type=event_type,
        how="m-g",
        time=time,
        start=time,
        stale=stale,
    )
    latitude, longitude, error_radius_m = point
    position = {"lat": f"{latitude:.7f}", "lon": f"{longitude:.7f}", "ce": f"{error_radius_m:.1f}"}
    add_element(event, "point", **position, hae=_UNKNOWN_M, le=_UNKNOWN_M)
    return event, add_element(event, "detail")


def _format_time(time_utc: datetime) -> str:
    return time_utc.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _serialize(event: Element) -> bytes:
    return tostring(event, "utf-8", xml_declaration=True)
