"""Name the segment files of a recording, and write them so that they survive power loss."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from mcap.writer import Writer

from wildfire_edge.core.atomic_write import sync_directory
from wildfire_edge.recording.foxglove_messages import SCHEMA_BY_TOPIC, MessagesByTopic

MCAP_SUFFIX = ".mcap"
FSYNC_INTERVAL_S = 0.25
_SEGMENT_PATTERN = r"\.part-\d+"


def is_mcap(path: Path) -> bool:
    """Return whether `path` has the MCAP suffix, in any letter case."""
    return path.suffix.lower() == MCAP_SUFFIX


def get_output_directory(path: Path) -> Path:
    """Return the directory for a recording whose path is an .mcap file or a directory."""
    return path.parent if is_mcap(path) and not path.is_dir() else path


def choose_recording_path(path: Path) -> Path:
    """Return an unused path for a new recording's first segment.

    Names use a sequence number and not a date, because a drone's clock may be unset.
    """
    directory = get_output_directory(path)
    if directory != path and not any(find_segments(path)):
        return path
    stem = "flight" if directory == path else path.stem
    pattern = re.compile(
        rf"{re.escape(stem)}(?:-(\d+))?(?:{_SEGMENT_PATTERN})?\{MCAP_SUFFIX}", re.IGNORECASE
    )
    matches = (pattern.fullmatch(child.name) for child in directory.iterdir())
    last_number = max((int(match[1] or 1) for match in matches if match), default=0)
    return directory / f"{stem}-{last_number + 1:04d}{MCAP_SUFFIX}"


def get_segment_path(first_path: Path, number: int) -> Path:
    """Return the path of segment `number`, counting from 1."""
    if number == 1:
        return first_path
    return first_path.with_name(f"{first_path.stem}.part-{number:04d}{MCAP_SUFFIX}")


def find_segments(first_path: Path) -> Iterator[Path]:
    """Yield the existing segments of the recording that starts at `first_path`, in any order."""
    pattern = re.compile(rf"{re.escape(first_path.stem)}(?:{_SEGMENT_PATTERN})?(?i:\{MCAP_SUFFIX})")
    return (path for path in first_path.parent.iterdir() if pattern.fullmatch(path.name))


class McapChunkWriter:
    """An MCAP writer for the recording topics that puts each frame in a chunk of its own."""

    def __init__(self, file: IO[bytes]) -> None:
        self._writer = writer = Writer(file, chunk_size=2**62)
        writer.start()
        self._channel_ids = {
            topic: writer.register_channel(
                topic, encoding.removesuffix("schema"), writer.register_schema(name, encoding, data)
            )
            for topic, (name, encoding, data) in SCHEMA_BY_TOPIC.items()
        }

    def write_chunk(self, messages: MessagesByTopic, time_ns: int) -> None:
        """Write `messages` as one checksummed chunk, so that a reader gets all of them or none."""
        for topic, data in messages.items():
            self._writer.add_message(self._channel_ids[topic], time_ns, data, time_ns)
        self._writer.flush()

    def finish(self) -> None:
        """Write the summary section and the footer."""
        self._writer.finish()
        self._writer.flush()


class SegmentWriter:
    """One new segment file. Chunks are flushed at once, and synced within FSYNC_INTERVAL_S."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("xb")
        self._chunk_writer = McapChunkWriter(self._file)
        self.chunk_count = 0
        # The lock is held during fsync for backpressure: a slow disk then causes marked gaps.
        # Otherwise frames would accumulate in the page cache, and a power cut would lose them all.
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sync_error: OSError | None = None
        threading.Thread(target=self._sync_periodically, name="mcap-fsync", daemon=True).start()

    @property
    def size_bytes(self) -> int:
        """The number of bytes written so far."""
        return self._file.tell()

    def write_chunk(self, messages: MessagesByTopic, time_ns: int) -> None:
        """Append one chunk. Raise OSError if the write or an earlier fsync failed."""
        with self._lock:
            if self._sync_error:
                raise self._sync_error
            self._chunk_writer.write_chunk(messages, time_ns)
            self.chunk_count += 1

    def close(self) -> None:
        """Write the index, sync and close the file."""
        self._closed.set()
        with self._lock, self._file:
            if self._sync_error:
                raise self._sync_error
            self._chunk_writer.finish()
            os.fsync(self._file.fileno())

    def abort(self) -> None:
        """Close after a write error, without an index that might list unwritten chunks."""
        self._closed.set()
        with self._lock, suppress(OSError):
            self._file.close()
        if not self.chunk_count:  # Otherwise each retry on a failing disk leaves an empty file.
            with suppress(OSError):
                self._path.unlink()

    def _sync_periodically(self) -> None:
        synced_chunk_count = 0
        try:
            sync_directory(self._path.parent)
            while not self._closed.wait(FSYNC_INTERVAL_S):
                with self._lock:
                    if self.chunk_count > synced_chunk_count and not self._file.closed:
                        synced_chunk_count = self.chunk_count
                        os.fsync(self._file.fileno())
        except OSError as error:
            self._sync_error = error
