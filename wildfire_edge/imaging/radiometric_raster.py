"""Decode 16-bit and floating-point TIFF, PNG and PGM, with their no-data pixels and units."""

import io
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import ExifTags

from wildfire_edge.core.errors import format_install_hint
from wildfire_edge.core.thermal_units import ABSOLUTE_ZERO_C, ThermalKind, ThermalUnits
from wildfire_edge.imaging.image_validation import ImageFile, apply_orientation
from wildfire_edge.imaging.tagged_array import attach_units

if TYPE_CHECKING:
    from tifffile import TiffPage

_LZW_COMPRESSION, _FLOAT_PREDICTOR = 5, 3
_OPENCV_COMPRESSIONS = (_LZW_COMPRESSION, 8, 32946)  # Deflate has two codes.
_OPENCV_DTYPES = ("uint16", "int16", "float32", "float64")
_MAX_CHANNEL_COUNT = 4
_AUTEL_FILENAME = re.compile(r"IRX_\d+", re.IGNORECASE)
_AUTEL_UNITS = ThermalUnits(scale=0.1, offset=ABSOLUTE_ZERO_C)
_AUTEL_MEDIAN_RANGE_C = (-90, 400)
_TLINEAR_GAIN = re.compile(rb'TlinearGain(?:="|>)\s*(\d*\.\d*[1-9]\d*)', re.IGNORECASE)
_SWAPPED_MESSAGE = (
    "expected one channel of thermal data; found 16-bit or float color. Check that `rgb` and "
    "`tir` are not swapped"
)


def decode_radiometric_raster(file: ImageFile, filename: str) -> np.ndarray:
    """Decode a high-bit-depth image to (height, width), tagged with any units that it declares.

    The dtype is the file's, unless it has transparent or no-data pixels: then it is float32, with
    NaN at those pixels. Raises ValueError, with a message that completes "Cannot read FILE: ".
    """
    if not file.is_tiff:
        return _mark_missing(*_split_alpha(_decode_png_or_pgm(file)), None)
    import tifffile

    with tifffile.TiffFile(io.BytesIO(file.content)) as tiff:
        page = tiff.pages.first
        values, is_missing = _split_alpha(_decode_tiff_page(page, file.content))
        if nodata_text := page.tags.valueof("GDAL_NODATA"):
            is_missing |= values == float(nodata_text)
        return _mark_missing(values, is_missing, _find_tiff_units(page, filename, values))


def has_equal_channels(pixels: np.ndarray) -> bool:
    """Return whether all channels of a (height, width, channels) array are identical."""
    return np.array_equal(pixels[..., 1:], pixels[..., :-1], equal_nan=pixels.dtype.kind == "f")


def _decode_with_opencv(
    content: bytes, flags: int = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise ValueError("it is truncated or corrupt")
    return pixels


def _decode_png_or_pgm(file: ImageFile) -> np.ndarray:
    if file.image is None or "A" not in file.image.getbands():
        return _decode_with_opencv(file.content)
    pixels = _decode_with_opencv(file.content, cv2.IMREAD_UNCHANGED)  # This flag ignores EXIF.
    return apply_orientation(pixels, file.image.getexif().get(ExifTags.Base.Orientation))


def _decode_tiff_page(page: "TiffPage", content: bytes) -> np.ndarray:
    """Decode to (height, width) or (height, width, channels), with the orientation applied."""
    if page.samplesperpixel > _MAX_CHANNEL_COUNT or page.imagedepth > 1:
        band_count = page.samplesperpixel * page.imagedepth
        raise ValueError(f"it has {band_count} bands. Export the thermal band alone")
    if page.samplesperpixel in (2, 4) and page.extrasamples[-1:] not in ((1,), (2,)):
        raise ValueError(
            f"it has {page.samplesperpixel} bands, and the last is not marked as alpha. Export "
            "the thermal band alone"
        )
    # tifffile needs imagecodecs for LZW and the float predictor. OpenCV does not, but it reduces
    # gray with alpha to 8 bits and misreads separate color planes.
    is_gray_or_rgb = page.samplesperpixel == 1 or (page.photometric == 2 and page.axes == "YXS")
    if (
        is_gray_or_rgb
        and not page.extrasamples
        and (page.compression == _LZW_COMPRESSION or page.predictor == _FLOAT_PREDICTOR)
        and page.compression in _OPENCV_COMPRESSIONS
        and str(page.dtype) in _OPENCV_DTYPES
        and all(page.databytecounts)
    ):
        return _decode_with_opencv(content)
    try:
        pixels = page.asarray()
    except Exception as error:  # Each codec raises its own exception type.
        raise ValueError(_explain_tiff_error(page, error)) from error
    pixels = np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels
    return apply_orientation(pixels, page.tags.valueof("Orientation"))


def _explain_tiff_error(page: "TiffPage", error: Exception) -> str:
    from tifffile import TIFF

    needs_codec = isinstance(error, ImportError) or "imagecodecs" in str(error)
    compression = getattr(page.compression, "name", page.compression)
    if needs_codec and not find_spec("imagecodecs"):
        return f"its {compression} encoding needs imagecodecs. {format_install_hint('codecs')}"
    if needs_codec or page.compression not in TIFF.DECOMPRESSORS:
        return f"its compression, {compression}, is not supported. Save it with Deflate"
    return "it is truncated or corrupt"


def _split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the single data channel and the bool mask of transparent pixels."""
    pixels = np.atleast_3d(pixels)
    has_alpha = pixels.shape[2] in (2, 4)
    data = pixels[..., :-1] if has_alpha else pixels
    if not has_equal_channels(data):
        raise ValueError(_SWAPPED_MESSAGE)
    return data[..., 0], pixels[..., -1] == 0 if has_alpha else np.zeros(pixels.shape[:2], bool)


def _mark_missing(
    values: np.ndarray, is_missing: np.ndarray, units: ThermalUnits | None
) -> np.ndarray:
    if is_missing.any():
        if units is None and values.dtype.kind != "f":  # Untagged floats would be read as °C.
            units = ThermalUnits(kind=ThermalKind.COUNTS)
        values = np.where(is_missing, np.float32(np.nan), values).astype(np.float32, copy=False)
    return attach_units(values, units)


def _find_tiff_units(page: "TiffPage", filename: str, values: np.ndarray) -> ThermalUnits | None:
    """Return the units of a FLIR TLinear or Autel TIFF, or None for any other."""
    if values.dtype != np.uint16:
        return None
    xmp = page.tags.valueof("XMP", b"")
    if gain := _TLINEAR_GAIN.search(xmp.encode() if isinstance(xmp, str) else bytes(xmp)):
        return ThermalUnits(scale=float(gain[1]), offset=ABSOLUTE_ZERO_C)
    if "autel" in str(page.tags.valueof("Make")).lower() or _AUTEL_FILENAME.match(filename):
        median_c = _AUTEL_UNITS.to_celsius(float(np.median(values[::8, ::8])))
        if _AUTEL_MEDIAN_RANGE_C[0] < median_c < _AUTEL_MEDIAN_RANGE_C[1]:
            return _AUTEL_UNITS
    return None
