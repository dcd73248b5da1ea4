"""Classify an image file by its content, with as little decoding as possible."""

from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from wildfire_edge.imaging.dji_rjpeg import extract_dji_plane, has_dji_thermal_metadata
from wildfire_edge.imaging.flir_rjpeg import extract_flir_data
from wildfire_edge.imaging.image_validation import (
    DECODE_ERRORS,
    SIGNATURE_BYTES,
    TIFF_SIGNATURES,
    check_image_size,
    get_conversion_hint,
    get_jpeg_segments,
    get_png_bit_depth,
    has_image_signature,
    open_for_metadata,
)
from wildfire_edge.imaging.palettes import is_palette_image
from wildfire_edge.imaging.temperature_table import (
    NPY_SIGNATURE,
    is_numeric_text,
    map_npy_frame,
    read_csv_frame,
)

ImageContent = Literal["radiometric", "palette", "photo", "unknown"]
"""Temperatures or counts; 8-bit thermal; a color photo; or 8-bit gray from either camera."""

TABLE_SUFFIXES = frozenset({".csv", ".npy"})
"""Suffixes of files that may hold a thermal frame. Flight logs are CSV too, so probe each file."""

_SAMPLE_SIZE = (64, 48)
_MAX_GRAY_MEAN_CHROMA = 3
_MIN_FALSE_COLOR_CHROMA, _MAX_CURVE_BIN_RATIO, _MIN_COOL_FRACTION = 60, 8, 0.15
_PNG_COLOR_TYPE_OFFSET, _PNG_COLOR_BIT = 25, 2


def probe_image_file(path: Path) -> ImageContent | None:
    """Return what a still image holds, or None if the file is not one or its header is unreadable.

    Metadata decides wherever it can. Otherwise the image is decoded, a JPEG at reduced size.
    """
    if get_conversion_hint(path) or not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            prefix = file.read(SIGNATURE_BYTES)
        if prefix.startswith(NPY_SIGNATURE):
            return "unknown" if map_npy_frame(path).dtype == np.uint8 else "radiometric"
        if not has_image_signature(prefix):
            return "radiometric" if is_numeric_text(prefix) and read_csv_frame(path).size else None
        if _is_high_bit_depth_gray(path, prefix):
            return "radiometric"
        with open_for_metadata(path) as image:
            return _classify_image(image)
    except DECODE_ERRORS:
        return None


def _is_high_bit_depth_gray(path: Path, prefix: bytes) -> bool:
    if not prefix.startswith(TIFF_SIGNATURES):
        return get_png_bit_depth(prefix) > 8 and not prefix[_PNG_COLOR_TYPE_OFFSET] & _PNG_COLOR_BIT
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        return bool(np.max(page.bitspersample) > 8) and page.samplesperpixel <= 2


def _classify_image(image: Image.Image) -> ImageContent:
    if (
        image.mode.startswith(("I", "F"))
        or extract_flir_data(get_jpeg_segments(image))
        or extract_dji_plane(image) is not None
    ):
        return "radiometric"
    if has_dji_thermal_metadata(image):
        return "palette"
    check_image_size(*image.size)
    image.draft("RGB", (5 * _SAMPLE_SIZE[0], 5 * _SAMPLE_SIZE[1]))
    sample = np.asarray(image.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST).convert("RGB"))
    if is_palette_image(sample) or _has_false_colors(sample):
        return "palette"
    return "photo" if np.ptp(sample, axis=2).mean() > _MAX_GRAY_MEAN_CHROMA else "unknown"


def _has_false_colors(sample: np.ndarray) -> bool:
    """Return whether an image's colors are vivid and lie on one curve, as any palette's do.

    Bins a quarter as wide cover a curve with about 4 times as many, and a photo's colors with 16
    or more. Flames lie on a curve too, so some pixels must not have red >= green >= blue.
    """
    colors = sample.reshape(-1, 3)
    fine_count, coarse_count = (
        np.count_nonzero(np.unique(colors // width, axis=0, return_counts=True)[1] > 1)
        for width in (16, 64)
    )
    return bool(
        fine_count < _MAX_CURVE_BIN_RATIO * coarse_count
        and np.percentile(np.ptp(colors, axis=1), 25) > _MIN_FALSE_COLOR_CHROMA
        and np.mean((np.diff(colors.astype(int)) > 8).any(axis=1)) >= _MIN_COOL_FRACTION
    )
