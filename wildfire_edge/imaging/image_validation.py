"""Identify and validate an image file from its content, before decoding any pixels."""

import io
import logging
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.rig import MAX_FRAME_SIDE
from wildfire_edge.core.text_io import MIB, read_bounded

MAX_IMAGE_BYTES = 1024 * MIB
MAX_PIXELS = 160_000_000
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".pgm"})
SIGNATURE_BYTES = 4096
"""The length of the prefix that identifies a file's format."""
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DECODE_ERRORS = (
    *(OSError, ValueError, SyntaxError, TypeError, LookupError, ArithmeticError, EOFError),
    *(struct.error, Image.DecompressionBombError, cv2.error),
)
"""The exception types that decoders raise for a corrupt file."""

# Unsupported formats. FFmpeg would decode a thumbnail or one tile instead of the full image.
_CONVERSION_TARGETS = {
    **dict.fromkeys((".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2"), "JPEG"),
    **dict.fromkeys((".dng", ".arw", ".cr2", ".cr3", ".nef", ".raf", ".rw2", ".iiq"), "JPEG"),
    **dict.fromkeys((".irg", ".tmc"), "float TIFF in °C"),
}
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP")
_PNG_BIT_DEPTH_OFFSET = 24
_MAX_TIFF_PAGES_CHECKED = 8
_OTHER_SIGNATURES = re.compile(rb"\xff\xd8\xff|\x89PNG|BM|P[1-6f]\s|RIFF....WEBP", re.DOTALL)
# EXIF orientation -> (flip left to right first, counterclockwise quarter turns)
_ORIENTATIONS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xfe]")
_HUFFMAN_TABLES, _START_OF_SCAN, _END_OF_IMAGE = b"\xff\xc4", b"\xff\xda", b"\xff\xd9"
_STANDARD_HUFFMAN_TABLE = bytes.fromhex("0002010303020403050504040000017d")  # ITU-T T.81, table K.5

# Callers report a corrupt TIFF themselves. Keep tifffile's log off the last-resort stderr handler.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class ImageFile:
    """An image file's bytes and parsed header."""

    content: bytes
    image: Image.Image | None
    """The lazily decoded image. None for a TIFF that Pillow cannot decode, such as float64."""
    is_high_bit_depth: bool
    """Whether the file has more than 8 bits per sample."""

    @classmethod
    def read(cls, path: Path) -> "ImageFile":
        """Read a file and validate its header.

        Raises one of DECODE_ERRORS, with a message that completes "Cannot read FILE: ".
        """
        return cls.parse(read_image_bytes(path))

    @classmethod
    def parse(cls, content: bytes) -> "ImageFile":
        """Validate the header of a file's `content`. Raises the same errors as `read`."""
        if not has_image_signature(content):
            reason = "its format is not JPEG, PNG, TIFF, BMP, WebP or PGM"
            raise ValueError(reason if content else "it is empty")
        is_tiff = content.startswith(TIFF_SIGNATURES)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns about vendor tags and large images.
            bit_depth = _validate_tiff(content) if is_tiff else 8
            try:
                image = Image.open(io.BytesIO(content), formats=_FORMATS)
            except Image.DecompressionBombError as error:
                raise ValueError(f"it has over {MAX_PIXELS / 1e6:g} megapixels") from error
            except UnidentifiedImageError as error:
                if is_tiff:
                    return cls(content, None, True)
                raise ValueError("its header is truncated or corrupt") from error
        check_image_size(*image.size)
        if image.format in ("PNG", "WEBP") and getattr(image, "is_animated", False):
            raise ValueError("it is an animation. Save each frame as a file")
        bit_depth = max(bit_depth, get_png_bit_depth(content))
        return cls(content, image, bit_depth > 8 or image.mode.startswith(("I", "F")))

    @property
    def is_tiff(self) -> bool:
        """Whether the file is TIFF or BigTIFF."""
        return self.content.startswith(TIFF_SIGNATURES)

    def decode_oriented(self) -> Image.Image:
        """Decode the image and apply its EXIF orientation.

        This uses Pillow, which rejects a truncated file that OpenCV would pad with gray.
        """
        if self.image is None:
            raise ValueError("its TIFF sample format is not 8-bit or 16-bit color")
        if self.image.format in ("JPEG", "MPO"):
            _validate_jpeg(self.content)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.image.load()
            ImageOps.exif_transpose(self.image, in_place=True)
        return self.image


def read_image_bytes(path: Path) -> bytes:
    """Read a file. Raises ValueError if it is unreadable or exceeds MAX_IMAGE_BYTES."""
    try:
        return read_bounded(path, "image", MAX_IMAGE_BYTES)
    except WildfireError as error:
        too_large = f"it is over {MAX_IMAGE_BYTES // MIB} MiB"
        raise ValueError(getattr(error.__cause__, "strerror", too_large)) from error


def has_image_signature(content: bytes) -> bool:
    """Return whether `content` starts like a JPEG, PNG, TIFF, BMP, WebP or PGM file."""
    return content.startswith(TIFF_SIGNATURES) or _OTHER_SIGNATURES.match(content) is not None


def get_png_bit_depth(content: bytes) -> int:
    """Return the bits per sample of a PNG, or 0 for any other format."""
    return content[_PNG_BIT_DEPTH_OFFSET] if content.startswith(b"\x89PNG") else 0


def get_jpeg_segments(image: Image.Image) -> list[tuple[str, bytes]]:
    """Return a JPEG's metadata segments, such as ("APP1", payload); [] for other formats."""
    return getattr(image, "applist", [])


def get_exif_text(image: Image.Image, tag: int) -> str:
    """Return an EXIF string without its padding, or "" if the tag is absent."""
    return str(image.getexif().get(tag, "")).strip("\0 ")


def apply_orientation(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Return an upright view of `pixels`, given the value of its EXIF orientation tag."""
    is_mirrored, rotation_count = _ORIENTATIONS.get(orientation or 1, (0, 0))
    return np.rot90(pixels[:, ::-1] if is_mirrored else pixels, rotation_count)


@contextmanager
def open_for_metadata(path: Path) -> Iterator[Image.Image]:
    """Open an image lazily, to read its metadata without reading the whole file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with Image.open(path, formats=_FORMATS) as image:
            yield image


def get_conversion_hint(path: Path) -> str | None:
    """Return a conversion hint if the suffix is an unsupported camera format, otherwise None."""
    target = _CONVERSION_TARGETS.get(path.suffix.lower())
    return target and f"{path.suffix[1:].upper()} is not read: convert it to {target}."


def check_image_size(width: int, height: int) -> None:
    """Raise ValueError if an image exceeds the limit on side length or pixel count."""
    if max(width, height) > MAX_FRAME_SIDE or width * height > MAX_PIXELS:
        raise ValueError(
            f"it is {width}x{height}, over the limit of {MAX_FRAME_SIDE} per side or "
            f"{MAX_PIXELS / 1e6:g} megapixels. Split it into tiles"
        )


def _validate_jpeg(content: bytes) -> None:
    """Raise ValueError if a JPEG is truncated or has zeroed sectors.

    A power loss leaves such sectors on a memory card, and decoders do not report them.
    """
    offset, has_standard_tables = 2, False
    while (marker := _JPEG_MARKER.search(content, offset)) and marker[0] != _START_OF_SCAN:
        offset = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2], "big")
        has_standard_tables |= (
            marker[0] == _HUFFMAN_TABLES
            and _STANDARD_HUFFMAN_TABLE in content[marker.end() : offset]
        )
    if (end := content.find(_END_OF_IMAGE, offset)) < 0:
        raise ValueError("it is truncated")
    # Optimized Huffman tables can encode a flat area as zeros. The standard tables cannot.
    if has_standard_tables and bytes(512) in content[offset:end].rstrip(b"\0"):
        raise ValueError("part of it is lost")


def _validate_tiff(content: bytes) -> int:
    """Validate a TIFF's size and page count, and return its bits per sample.

    Later pages are allowed only if they are masks or smaller previews.
    """
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            checked = (page.aspage() for page in islice(tiff.pages, _MAX_TIFF_PAGES_CHECKED))
            first, *others = (page for page in checked if page.imagewidth and not page.is_mask)
    except Exception as error:  # tifffile raises many unrelated types for corrupt tags.
        raise ValueError("it is truncated or corrupt") from error
    check_image_size(first.imagewidth, first.imagelength)
    if any(page.imagewidth >= first.imagewidth for page in others):
        raise ValueError("it has several pages. Save each frame as a file")
    return int(np.max(first.bitspersample))
