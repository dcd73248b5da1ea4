"""Read the XMP properties of an image by local name."""

import re

from PIL import Image
from PIL.ExifTags import Base

# Matches XML attributes, which cameras write, and elements, which photo editors convert them to.
# An XML parser would reject the undeclared prefixes and truncated packets that cameras write.
_PROPERTY = re.compile(rb"""[<\s][\w-]{1,30}:(\w{1,40})(?:\s*=\s*["']|>)([^"'<]{1,60})""")
_MAX_STRUCT_BYTES = 1000


class XmpPacket:
    """The XMP metadata of an open image."""

    def __init__(self, image: Image.Image) -> None:
        segments = [data for _, data in getattr(image, "applist", []) if data[:4] == b"http"]
        packets = [*segments, image.info.get("xmp"), image.getexif().get(Base.XMLPacket)]
        self._xml = b" ".join(packet for packet in packets if isinstance(packet, bytes))
        self._properties = _parse_properties(self._xml)

    def get(self, name: str) -> str | None:
        """Return the value of a simple property, or None."""
        return self._properties.get(name)

    def get_struct(self, name: str) -> dict[str, str]:
        """Return the fields of a structured property, whose names other structures may reuse."""
        tag = re.escape(name.encode())
        pattern = rb":%s\b(.{0,%d}?)(?:/>|:%s>)" % (tag, _MAX_STRUCT_BYTES, tag)
        match = re.search(pattern, self._xml, re.DOTALL)
        return _parse_properties(match[1]) if match else {}


def _parse_properties(xml: bytes) -> dict[str, str]:
    return {
        name.decode(): value.decode(errors="replace").strip()
        for name, value in _PROPERTY.findall(xml)
    }
