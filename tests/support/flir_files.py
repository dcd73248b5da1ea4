"""Write synthetic FLIR radiometric JPEGs and recordings."""

import struct

import numpy as np
from PIL import ExifTags, Image


def encode_fff(celsius, unix_s=0.0, encode_counts=np.ndarray.tobytes):
    """Encode `celsius` as one FFF file, whose raw image is `encode_counts(counts)`."""
    planck_r1, planck_b, planck_f, planck_o, planck_r2 = 17096.0, 1428.0, 1.0, -342, 0.046
    signal = planck_r1 / (planck_r2 * (np.exp(planck_b / (celsius + 273.15)) - planck_f))
    counts = (signal - planck_o).round().astype("<u2")
    camera_info = bytearray(0x390)
    for offset, struct_format, values in [
        (0, "H", [2]),
        (0x20, "6f", [1, 0, 293, 293, 293, 1]),
        (0x58, "3f", [planck_r1, planck_b, planck_f]),
        (0x308, "if", [planck_o, planck_r2]),
        (0x384, "II", [int(unix_s), round(unix_s % 1 * 1000)]),
    ]:
        struct.pack_into(f"<{struct_format}", camera_info, offset, *values)
    raw_data = struct.pack("<3H26x", 2, *counts.shape[::-1]) + encode_counts(counts)
    record_index = struct.pack(">H10xII12x", 0x20, 96, len(camera_info))
    record_index += struct.pack(">H10xII12x", 1, 96 + len(camera_info), len(raw_data))
    return struct.pack(">4s16xIII", b"FFF", 100, 32, 2) + record_index + camera_info + raw_data


def write_flir_rjpeg(path, celsius, orientation=1, truncate_at=None):
    """Encode `celsius` as raw counts. `truncate_at` limits the FFF data to that many bytes."""
    payload = b"FLIR\0\1\0\0" + encode_fff(celsius)[:truncate_at]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    app1_segment = b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload
    Image.new("RGB", (8, 8)).save(path, exif=exif, extra=app1_segment)
    return path
