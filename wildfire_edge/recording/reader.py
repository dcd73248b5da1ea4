"""Read a recording sequentially. The MCAP index is ignored, because power loss leaves none."""

import json
import logging
import struct
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import TypeVar

from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, McapRecord, Message
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC
from natsort import natsorted
from pydantic import ValidationError

from wildfire_edge.core.atomic_write import open_atomic
from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.schema import check_format_version
from wildfire_edge.core.yaml_io import parse_yaml
from wildfire_edge.recording.foxglove_messages import (
    FLIGHT_TOPIC,
    HEALTH_TOPIC,
    SCHEMA_BY_TOPIC,
    MessagesByTopic,
)
from wildfire_edge.recording.schemas import RECORDING_VERSION, FlightEntry, HealthEntry, JsonEntry
from wildfire_edge.recording.segment_writer import McapChunkWriter, find_segments, is_mcap

log = logging.getLogger(__name__)

EntryT = TypeVar("EntryT", bound=JsonEntry)

_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
_MAX_CHUNK_BYTES = 2**31
_MAX_LISTED_FLIGHTS = 12
CORRUPT_SEGMENT_REASON = "a segment is missing, truncated or corrupt"


class RecordedFlight:
    """A reader for the segments of one recorded flight.

    Args:
        path: The first segment (to read all of them), a later segment (to read only that one), or
            a directory that contains one flight.

    Raises:
        WildfireError: If `path` does not identify exactly one readable flight.
    """

    def __init__(self, path: Path) -> None:
        segments = sorted(_find_flight_segments(path), key=lambda segment: segment[0].part)
        self.header = segments[0][0]
        self.segment_paths = [segment_path for _, segment_path in segments]
        self.rig = Rig.model_validate(parse_yaml(self.header.rig_yaml, f"the rig in {path}"))
        self.warnings: list[str] = []
        """Warnings about a missing start or end, appended while `read_frames` runs."""

    def read_frames(self) -> Iterator[tuple[HealthEntry, MessagesByTopic]]:
        """Yield each frame's metadata and messages, in order.

        A frame in a gap has the state `not_recorded`, an interpolated time and no messages.
        """
        next_index, last_ns, gap_reason, has_ended = None, None, CORRUPT_SEGMENT_REASON, False
        for entry, messages in self._read_health_entries():
            if next_index is None:
                next_index, last_ns = entry.index, entry.captured_ns
                if next_index:
                    self._warn_incomplete(f"It starts at frame {next_index}.")
            if entry.index < next_index:  # A duplicate segment, or a gap's second marker.
                continue
            if entry.state == "not_recorded" and entry.index == next_index:
                gap_reason = entry.reason or CORRUPT_SEGMENT_REASON
                continue
            step_count = entry.index - next_index + entry.is_frame
            for step, index in enumerate(range(next_index, entry.index), 1):
                time_ns = last_ns
                if last_ns is not None and entry.captured_ns is not None:
                    time_ns = last_ns + (entry.captured_ns - last_ns) * step // step_count
                placeholder = HealthEntry(
                    state="not_recorded", index=index, captured_ns=time_ns, reason=gap_reason
                )
                yield placeholder, {}
            if entry.is_frame:
                yield entry, messages
            next_index = entry.index + entry.is_frame
            gap_reason = entry.reason or CORRUPT_SEGMENT_REASON
            last_ns = last_ns if entry.captured_ns is None else entry.captured_ns
            has_ended = entry.state == "ended"
        if not next_index:
            raise WildfireError(f"{self.segment_paths[0]} is truncated before its first frame.")
        if not has_ended:
            if gap_reason == CORRUPT_SEGMENT_REASON:
                gap_reason = "it is truncated, or a later segment is missing"
            self._warn_incomplete(
                f"It stops at frame {next_index - 1}, and the run may have continued: {gap_reason}."
            )

    def write_indexed_copy(self, path: Path) -> int:
        """Copy all readable messages into one indexed MCAP file, and return the frame count."""
        frame_count, last_ns = 0, -1
        with open_atomic(path) as file:
            writer = McapChunkWriter(file)
            for segment_path in self.segment_paths:
                for time_ns, messages in _read_message_groups(segment_path):
                    if time_ns <= last_ns:  # A duplicate segment.
                        continue
                    writer.write_chunk(messages, time_ns)
                    last_ns = time_ns
                    if HEALTH_TOPIC in messages:
                        entry = _parse_entry(HealthEntry, messages[HEALTH_TOPIC], segment_path)
                        frame_count += entry.is_frame
            writer.finish()
        return frame_count

    def _warn_incomplete(self, detail: str) -> None:
        self.warnings.append(f"The recording is not the whole flight. {detail}")
        log.warning("%s", self.warnings[-1])

    def _read_health_entries(self) -> Iterator[tuple[HealthEntry, MessagesByTopic]]:
        for segment_path in self.segment_paths:
            for _, messages in _read_message_groups(segment_path):
                if HEALTH_TOPIC in messages:
                    yield _parse_entry(HealthEntry, messages[HEALTH_TOPIC], segment_path), messages


def _find_flight_segments(path: Path) -> list[tuple[FlightEntry, Path]]:
    if not path.exists():
        raise WildfireError(f"There is no recording at {path}. Check the path.")
    if path.is_dir():
        candidates = set(filter(is_mcap, path.glob("[!.]*")))
    else:
        candidates = {path, *find_segments(path)}
    segments_by_flight_id, unrecognized_paths = defaultdict(list), []
    for candidate in natsorted(candidates):
        if header := _read_header(candidate):
            segments_by_flight_id[header.id].append((header, candidate))
        else:
            unrecognized_paths.append(candidate)
    if not segments_by_flight_id:
        detail = f"there is none in {path}"
        if unrecognized_paths:
            detail = f"{unrecognized_paths[0]} is not one, or its header is truncated"
        raise WildfireError(f"Expected an MCAP recording written by wildfire-edge; {detail}.")
    if (flight_count := len(segments_by_flight_id)) > 1:
        first_paths = [str(segments[0][1]) for segments in segments_by_flight_id.values()]
        unlisted_count = flight_count - _MAX_LISTED_FLIGHTS
        raise WildfireError(
            f"Expected one flight in {path}; found {flight_count}. Pass one of these files: "
            + ", ".join(first_paths[-_MAX_LISTED_FLIGHTS:])
            + (f" ({unlisted_count} more not listed)" if unlisted_count > 0 else "")
        )
    for skipped in unrecognized_paths:
        log.warning("Skipped %s: not a wildfire-edge recording, or its header is corrupt.", skipped)
    return segments_by_flight_id.popitem()[1]


def _read_header(path: Path) -> FlightEntry | None:
    with closing(_read_message_groups(path)) as groups:
        _, messages = next(groups, (0, {}))
    if FLIGHT_TOPIC not in messages:
        return None
    return _parse_entry(FlightEntry, messages[FLIGHT_TOPIC], path)


def _parse_entry(entry_type: type[EntryT], message: bytes, path: Path) -> EntryT:
    try:
        document = json.loads(message)
        check_format_version(document, RECORDING_VERSION, path)
        return entry_type.model_validate(document)
    except ValueError as error:
        reason = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise WildfireError(
            f"{path} has a message that this release cannot read ({reason}). If it is from a "
            "newer wildfire-edge, upgrade."
        ) from error


def _read_message_groups(path: Path) -> Generator[tuple[int, MessagesByTopic], None, None]:
    """Yield (log time, messages) for each group that ends with a /flight or /health message."""
    topic_by_channel_id: dict[int, str] = {}
    messages: MessagesByTopic = {}
    time_ns = -1
    for record in _read_records(path):
        if isinstance(record, Channel) and record.topic in SCHEMA_BY_TOPIC:
            topic_by_channel_id[record.id] = record.topic
        elif isinstance(record, Message) and (topic := topic_by_channel_id.get(record.channel_id)):
            if record.log_time != time_ns:
                time_ns, messages = record.log_time, {}
            messages[topic] = record.data
            if topic in (FLIGHT_TOPIC, HEALTH_TOPIC):
                yield time_ns, messages
                time_ns = -1


def _read_records(path: Path) -> Iterator[McapRecord]:
    """Yield the records of each chunk with a valid CRC, until truncation or trailing garbage.

    The mcap library's reader trusts record lengths, and stops at the first corrupt chunk.
    """
    with path.open("rb") as file:
        if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
            return
        file_size = path.stat().st_size
        while len(header := file.read(_RECORD_HEADER.size)) == _RECORD_HEADER.size:
            opcode, length = _RECORD_HEADER.unpack(header)
            is_valid_length = length <= min(file_size - file.tell(), _MAX_CHUNK_BYTES)
            if opcode in (0, Opcode.DATA_END) or not is_valid_length:
                return
            if opcode != Opcode.CHUNK:
                file.seek(length, 1)
                continue
            content = file.read(length)
            try:
                chunk = Chunk.read(ReadDataStream(BytesIO(content)))
                records = breakup_chunk(chunk, validate_crc=True)
            except Exception:  # Corruption can raise anything. The frame becomes `not_recorded`.
                continue
            yield from records
