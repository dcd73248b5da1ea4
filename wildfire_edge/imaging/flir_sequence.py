"""Index FLIR SEQ and CSQ recordings, which are concatenated FFF files, one per frame."""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wildfire_edge.imaging.flir_rjpeg import (
    CAMERA_INFO,
    FFF_SIGNATURE,
    RAW_DATA,
    decode_flir_records,
    parse_capture_time_s,
    parse_record_directory,
)

_MAX_PADDING_BYTES = 1024


@dataclass(frozen=True)
class FlirFrameEntry:
    """The byte ranges of one frame's records in a recording."""

    raw_data: slice
    camera_info: slice
    unix_s: float | None
    """The capture time, or None if the camera did not record it."""

    def read_celsius(self, path: Path) -> np.ndarray:
        """Read the frame as (height, width) float32 °C. Raises OSError or ValueError."""
        with path.open("rb") as file:
            records = []
            for span in (self.raw_data, self.camera_info):
                file.seek(span.start)
                records.append(file.read(span.stop - span.start))
        return decode_flir_records(*records)


def is_flir_sequence(path: Path) -> bool:
    """Return whether `path` is a readable file that starts with an FFF header."""
    try:
        if not path.is_file():  # Reading from a pipe would consume the start of its video.
            return False
        with path.open("rb") as file:
            return file.read(len(FFF_SIGNATURE)) == FFF_SIGNATURE
    except OSError:
        return False


def index_flir_sequence(path: Path) -> list[FlirFrameEntry | None]:
    """Return an entry for each frame, with None for each corrupt or truncated part of the file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        content.madvise(mmap.MADV_RANDOM)  # Read the headers, not the pixels between them.
        return list(_iterate_entries(content))


def _parse_frame_header(content: mmap.mmap, start: int) -> dict[int, slice]:
    """Return the record ranges of the frame at offset `start`, or {} if its header is corrupt."""
    try:
        return parse_record_directory(content, start)
    except (struct.error, ValueError):
        return {}


def _find_frame_header(content: mmap.mmap, start: int) -> int:
    """Return the offset of the next frame header at or after `start`, or the file's length."""
    offset = content.find(FFF_SIGNATURE, start)
    # Pixel data can contain the signature too, so it counts only at `start` or with a directory.
    while offset > start and not _parse_frame_header(content, offset):
        offset = content.find(FFF_SIGNATURE, offset + 1)
    return len(content) if offset < 0 else offset


def _iterate_entries(content: mmap.mmap) -> Iterator[FlirFrameEntry | None]:
    start, camera_info = 0, None
    while start < len(content):
        spans = _parse_frame_header(content, start)
        end = max((span.stop for span in spans.values()), default=len(content) + 1)
        is_intact = end <= len(content)
        next_start = _find_frame_header(content, end if is_intact else start + 1)
        if is_intact and next_start != end:
            # A truncated frame's declared end lies inside the frame that follows it.
            next_start = _find_frame_header(content, start + 1)
            is_intact = next_start >= end
        if is_intact:
            # Some recorders write the calibration only when it changes.
            camera_info = spans.get(CAMERA_INFO, camera_info)
            if RAW_DATA in spans and camera_info:
                unix_s = (
                    parse_capture_time_s(content[camera_info]) if CAMERA_INFO in spans else None
                )
                yield FlirFrameEntry(spans[RAW_DATA], camera_info, unix_s)
            elif RAW_DATA in spans:
                yield None
        if not is_intact or next_start - end > _MAX_PADDING_BYTES:
            yield None
        start = next_start
