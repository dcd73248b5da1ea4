"""Read and write image files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.thermal_units import ThermalKind, ThermalUnits
from wildfire_edge.imaging.dji_rjpeg import (
    convert_dji_plane,
    extract_dji_plane,
    get_dji_palette,
    has_dji_thermal_metadata,
)
from wildfire_edge.imaging.flir_rjpeg import FFF_SIGNATURE, decode_flir_celsius, extract_flir_data
from wildfire_edge.imaging.image_validation import (
    DECODE_ERRORS,
    SIGNATURE_BYTES,
    ImageFile,
    apply_orientation,
    get_exif_text,
    get_jpeg_segments,
    has_image_signature,
    read_image_bytes,
)
from wildfire_edge.imaging.radiometric_raster import decode_radiometric_raster, has_equal_channels
from wildfire_edge.imaging.tagged_array import attach_units
from wildfire_edge.imaging.temperature_table import (
    NPY_SIGNATURE,
    is_numeric_text,
    map_npy_frame,
    read_csv_frame,
)


@contextmanager
def _wrap_decode_errors(path: str | Path, camera: CameraName) -> Iterator[None]:
    try:
        yield
    except DECODE_ERRORS as error:
        raise FrameError(camera, f"Cannot read {path}: {str(error).strip()}.") from error


def read_rgb(path: str | Path) -> np.ndarray:
    """Read an RGB image as (height, width, 3) uint8, with its EXIF orientation applied.

    Raises WildfireError if the file is unreadable or holds thermal data.
    """

    def build_swapped_error(description: str) -> FrameError:
        return FrameError(
            "rgb",
            f"Expected a color image; {path} is {description}, as from a thermal camera. "
            "Check that `rgb` and `tir` are not swapped.",
        )

    with _wrap_decode_errors(path, "rgb"):
        content = read_image_bytes(Path(path))
        if content.startswith(NPY_SIGNATURE) or _is_csv_matrix(content):
            raise build_swapped_error("a table of numbers")
        file = ImageFile.parse(content)
        if file.image is None:
            raise build_swapped_error("a TIFF of other than 8-bit or 16-bit color")
        if (
            extract_flir_data(get_jpeg_segments(file.image))
            or extract_dji_plane(file.image) is not None
            or has_dji_thermal_metadata(file.image)
        ):
            raise build_swapped_error("a JPEG with thermal metadata")
        image = file.decode_oriented()
        keeps_mode = image.mode.startswith(("I", "F")) or image.mode == "RGB"
        pixels = np.asarray(image if keeps_mode else image.convert("RGB"))
        if file.is_high_bit_depth and (pixels.ndim == 2 or has_equal_channels(pixels)):
            raise build_swapped_error("one channel of 16-bit or float data")
    return pixels


def read_tir(path: str | Path) -> np.ndarray:
    """Read a thermal image as (height, width) in the file's dtype, or (height, width, 3) uint8.

    The format is detected from the content: an image, a FLIR or DJI radiometric JPEG, a CSV matrix
    or a .npy file. A radiometric JPEG gives float32 °C, or uint16 counts if its scale is unknown.
    Transparent pixels of a 16-bit or float image are NaN. Units in the file's metadata stay
    attached to the array, and a Segmenter uses them unless it has `tir_units`.

    Raises WildfireError if the file is unreadable.
    """
    path = Path(path)
    with _wrap_decode_errors(path, "tir"):
        content = read_image_bytes(path)
        if content.startswith(NPY_SIGNATURE):
            return np.array(map_npy_frame(path))
        if content.startswith(FFF_SIGNATURE):
            raise ValueError("it is a FLIR recording. Read it with open_feed")
        if _is_csv_matrix(content):
            return read_csv_frame(path)
        file = ImageFile.parse(content)
        if file.is_high_bit_depth or file.image is None:
            return decode_radiometric_raster(file, path.name)
        if (values := _decode_radiometric_jpeg(file.image)) is not None:
            return apply_orientation(values, file.image.getexif().get(ExifTags.Base.Orientation))
        image = file.decode_oriented()
        is_lossless_gray = image.mode == "L" and image.format != "JPEG"
        palette = get_dji_palette(image)
        return attach_units(
            np.array(image if is_lossless_gray else image.convert("RGB")),
            ThermalUnits(kind=ThermalKind.PICTURE, palette=palette) if palette else None,
        )


def _is_csv_matrix(content: bytes) -> bool:
    return not has_image_signature(content) and is_numeric_text(content[:SIGNATURE_BYTES])


def _decode_radiometric_jpeg(image: Image.Image) -> np.ndarray | None:
    """Return the sensor data in a FLIR or DJI radiometric JPEG, or None for any other image."""
    if fff := extract_flir_data(get_jpeg_segments(image)):
        return decode_flir_celsius(fff)
    if (plane := extract_dji_plane(image)) is not None:
        return convert_dji_plane(plane, get_exif_text(image, ExifTags.Base.Model))
    return None


def encode_image(pixels: np.ndarray, suffix: str, jpeg_quality: int = 90) -> bytes:
    """Encode an image in the format of `suffix`. Color is RGB; bool becomes 0 and 255."""
    if pixels.dtype == bool:
        pixels = pixels.view(np.uint8) * np.uint8(255)
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    options = [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def write_image(path: Path, pixels: np.ndarray, jpeg_quality: int = 90) -> None:
    """Write an image atomically, in the format of the path's suffix."""
    write_atomically(path, encode_image(pixels, path.suffix, jpeg_quality))
