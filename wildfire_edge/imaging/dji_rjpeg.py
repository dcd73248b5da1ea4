"""Read the sensor plane and the palette name of a DJI thermal JPEG.

The APP3 segments of an R-JPEG, concatenated, hold one little-endian uint16 per sensor pixel.
"""

import numpy as np
from PIL import ExifTags, Image

from wildfire_edge.core.thermal_units import ABSOLUTE_ZERO_C, Palette, ThermalKind, ThermalUnits
from wildfire_edge.imaging.image_validation import get_exif_text, get_jpeg_segments
from wildfire_edge.imaging.tagged_array import attach_units

# The preview may be upscaled, so its size does not give the plane's.
_PLANE_SHAPES_BY_BYTE_COUNT = {2 * 512 * 640: (512, 640), 2 * 1024 * 1280: (1024, 1280)}
_KELVIN_MODELS = frozenset({"M30T", "M3T", "M4T", "H30T", "ZH20N", "MAVIC2-ENTERPRISE-ADVANCED"})
_STEPS_PER_KELVIN = 64
_KELVIN_QUANTIZATION_STEP = 4
_MIN_MEDIAN_C = -90.0
_PALETTES_BY_DESCRIPTION: dict[str, Palette] = {
    "WhiteHot": "white-hot",
    "BlackHot": "black-hot",
    "Tint": "white-hot",
    "IronRed": "ironbow",
    "HotIron": "hot-iron",
    "Fulgurite": "glowbow",
    "Rainbow1": "rainbow",
    "Rainbow2": "rainbow",
    "Arctic": "arctic",
    "Medical": "medical",
}


def extract_dji_plane(image: Image.Image) -> np.ndarray | None:
    """Return the (height, width) uint16 sensor plane, or None if `image` is not a DJI R-JPEG."""
    content = b"".join(payload for name, payload in get_jpeg_segments(image) if name == "APP3")
    shape = _PLANE_SHAPES_BY_BYTE_COUNT.get(len(content))
    if shape is None or not _is_dji(image):
        return None
    return np.frombuffer(content, "<u2").reshape(shape)


def convert_dji_plane(plane: np.ndarray, model: str) -> np.ndarray:
    """Return float32 °C if the plane is in 1/64 K, otherwise uint16 tagged as raw counts.

    The EXIF `model` is not sufficient: an M30T writes counts in some files. Only planes in kelvin
    are quantized to 1/16 K.
    """
    celsius = plane.astype(np.float32) / _STEPS_PER_KELVIN + np.float32(ABSOLUTE_ZERO_C)
    if (
        model in _KELVIN_MODELS
        and not (plane % _KELVIN_QUANTIZATION_STEP).any()
        and np.median(celsius[::8, ::8]) > _MIN_MEDIAN_C
    ):
        return celsius
    return attach_units(plane.astype(np.uint16), ThermalUnits(kind=ThermalKind.COUNTS))


def get_dji_palette(image: Image.Image) -> Palette | None:
    """Return the palette that a DJI image's EXIF description names, or None."""
    description = get_exif_text(image, ExifTags.Base.ImageDescription)
    return _PALETTES_BY_DESCRIPTION.get(description) if _is_dji(image) else None


def has_dji_thermal_metadata(image: Image.Image) -> bool:
    """Return whether EXIF or XMP identifies `image` as from a DJI thermal camera."""
    return get_dji_palette(image) is not None or any(
        b'ImageSource="InfraredCamera"' in payload for _, payload in get_jpeg_segments(image)
    )


def _is_dji(image: Image.Image) -> bool:
    return get_exif_text(image, ExifTags.Base.Make).startswith("DJI")
