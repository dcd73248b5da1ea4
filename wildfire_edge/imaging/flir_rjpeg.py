"""Read temperatures from FLIR's FFF format, as in a radiometric JPEG's APP1 segments.

The offsets are those in ExifTool's documentation of FLIR's tags.
"""

import mmap
import struct
from collections.abc import Sequence

import cv2
import numpy as np

from wildfire_edge.core.thermal_units import ABSOLUTE_ZERO_C
from wildfire_edge.imaging.image_validation import check_image_size

FFF_SIGNATURE = b"FFF\0"
RAW_DATA, CAMERA_INFO = 0x01, 0x20
"""The type codes of FFF records."""

_DAMAGED_MESSAGE = "its FLIR temperature data is damaged"
_DIRECTORY_ENTRY_BYTES = 32
_VERSIONS = range(100, 200)
_MAX_RECORD_COUNT = 1024
_CAPTURE_TIME_OFFSET = 0x384
_JPEG_LS_SIGNATURE, _JPEG_LS_FRAME_MARKER = b"\xff\xd8\xff", b"\xff\xf7"
_RECORD_HEADER_BYTES = 32
_PNG_SIZE_OFFSET = 16


def extract_flir_data(segments: Sequence[tuple[str, bytes]]) -> bytes:
    """Return the FFF data from a JPEG's metadata segments, or b"" for a non-radiometric JPEG."""
    return b"".join(
        payload[8:] for name, payload in segments if name == "APP1" and payload[:5] == b"FLIR\0"
    )


def decode_flir_celsius(fff: bytes) -> np.ndarray:
    """Decode FFF data to (height, width) float32 °C. Raises ValueError if the data is corrupt."""
    try:
        spans = parse_record_directory(fff)
        raw_data, camera_info = fff[spans[RAW_DATA]], fff[spans[CAMERA_INFO]]
    except (struct.error, KeyError, ValueError) as error:
        raise ValueError(_DAMAGED_MESSAGE) from error
    return decode_flir_records(raw_data, camera_info)


def decode_flir_records(raw_data: bytes, camera_info: bytes) -> np.ndarray:
    """Decode one frame's records to float32 °C. Raises ValueError if they are corrupt."""
    try:
        counts = _decode_counts(raw_data)
        # A frame has far fewer distinct counts than pixels, so convert through a lookup table.
        min_count, max_count = int(counts.min()), int(counts.max())
        table = _convert_to_celsius(np.arange(min_count, max_count + 1), camera_info)
    except (struct.error, ValueError, ArithmeticError, cv2.error) as error:
        raise ValueError(_DAMAGED_MESSAGE) from error
    return table.take(counts - min_count)


def parse_record_directory(content: bytes | mmap.mmap, start: int = 0) -> dict[int, slice]:
    """Return the byte range of each record, by type, for the FFF header at offset `start`.

    Raises struct.error or ValueError if the header is corrupt.
    """
    version_field = content[start + 0x14 : start + 0x18]
    order = ">" if struct.unpack(">I", version_field)[0] in _VERSIONS else "<"
    if struct.unpack(f"{order}I", version_field)[0] not in _VERSIONS:
        raise ValueError(f"the version field is {version_field.hex()}, outside {_VERSIONS}")
    directory_offset, record_count = struct.unpack_from(f"{order}II", content, start + 0x18)
    if record_count > _MAX_RECORD_COUNT:
        raise ValueError(f"record_count is {record_count}, over {_MAX_RECORD_COUNT}")
    directory_start = start + directory_offset
    directory = content[directory_start : directory_start + _DIRECTORY_ENTRY_BYTES * record_count]
    return {
        kind: slice(start + offset, start + offset + length)
        for kind, offset, length in struct.iter_unpack(f"{order}H10xII12x", directory)
        if kind and length
    }


def parse_capture_time_s(camera_info: bytes) -> float | None:
    """Return the Unix capture time in a camera-info record, or None if it has none."""
    if len(camera_info) < _CAPTURE_TIME_OFFSET + 8:
        return None
    layout = _detect_byte_order(camera_info) + "II"
    seconds, milliseconds = struct.unpack_from(layout, camera_info, _CAPTURE_TIME_OFFSET)
    return seconds + (milliseconds & 0xFFFF) / 1000 or None


def _detect_byte_order(record: bytes) -> str:
    """Detect the byte order from the 16-bit value 2 that starts each record."""
    return "<" if record[:1] == b"\x02" else ">"


def _decode_counts(record: bytes) -> np.ndarray:
    order = _detect_byte_order(record)
    width, height = struct.unpack_from(f"{order}HH", record, 2)
    data = record[_RECORD_HEADER_BYTES:]
    if not width * height:
        raise ValueError("the raw image is empty")
    if data.startswith(_JPEG_LS_SIGNATURE) and len(data) != 2 * width * height:
        return _decode_jpeg_ls(data)
    if not data.startswith(b"\x89PNG"):
        return np.frombuffer(data, f"{order}u2", width * height).reshape(height, width)
    check_image_size(*struct.unpack_from(">II", data, _PNG_SIZE_OFFSET))
    counts = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH)
    if counts is None:
        raise ValueError("the embedded PNG cannot be decoded")
    # Most cameras write the PNG byte-swapped. The correct byte order gives the smoother image.
    return min(
        counts, counts.byteswap(), key=lambda image: np.abs(np.diff(image.astype(np.int32))).sum()
    )


def _decode_jpeg_ls(data: bytes) -> np.ndarray:
    """Decode the JPEG-LS image of a CSQ frame to (height, width) uint16."""
    import av  # PyAV imports slowly.

    header_offset = data.index(_JPEG_LS_FRAME_MARKER) + 4
    bit_depth, height, width = struct.unpack_from(">BHH", data, header_offset)
    check_image_size(width, height)
    if b"\xff\xd9" not in data:
        raise ValueError("the JPEG-LS image has no end marker")
    decoder = av.VideoCodecContext.create("jpegls", "r")
    decoder.options = {"err_detect": "explode"}
    try:
        (frame,) = decoder.decode(av.Packet(data))
    except av.FFmpegError as error:
        raise ValueError("the JPEG-LS image cannot be decoded") from error
    if not frame.format.name.startswith("gray16"):
        raise ValueError(f"expected 16-bit gray JPEG-LS; found {frame.format.name}")
    return frame.to_ndarray() >> (16 - bit_depth)  # FFmpeg left-aligns samples of fewer bits.


def _convert_to_celsius(counts: np.ndarray, info: bytes) -> np.ndarray:
    def unpack(offset: int, layout: str) -> tuple:
        return struct.unpack_from(_detect_byte_order(info) + layout, info, offset)

    emissivity, distance_m, reflected_k, air_k, window_k, window_transmission = unpack(0x20, "6f")
    (humidity,) = unpack(0x3C, "f")
    r1, b, f = unpack(0x58, "3f")
    offset, r2 = unpack(0x308, "if")
    alpha1, alpha2, beta1, beta2, mixing_ratio = unpack(0x70, "5f")

    def compute_planck_signal(kelvin: float) -> float:
        return r1 / (r2 * (np.exp(b / kelvin) - f))

    with np.errstate(all="ignore"):
        air_c = air_k + ABSOLUTE_ZERO_C
        humidity = humidity / 100 if humidity > 2 else humidity
        water_vapor = humidity * np.exp(
            np.polyval((6.8455e-7, -2.7816e-4, 6.939e-2, 1.5587), air_c)
        )
        attenuations = np.exp(
            -np.sqrt(distance_m)
            * (np.array([alpha1, alpha2]) + np.array([beta1, beta2]) * np.sqrt(water_vapor))
        )
        air_transmission = mixing_ratio * attenuations[0] + (1 - mixing_ratio) * attenuations[1]
        # Subtract the radiation from the window, the atmosphere and reflection off the surface.
        signal = (
            counts + float(offset) - (1 - window_transmission) * compute_planck_signal(window_k)
        ) / window_transmission
        signal = (signal - (1 - air_transmission) * compute_planck_signal(air_k)) / air_transmission
        signal = (signal - (1 - emissivity) * compute_planck_signal(reflected_k)) / emissivity
        return (b / np.log(r1 / (r2 * signal) + f) + ABSOLUTE_ZERO_C).astype(np.float32)
