"""Record a run as MCAP segments."""

import logging
import math
import shutil
import time
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_MS
from wildfire_edge.core.pose import Pose
from wildfire_edge.core.sensitivity import SENSITIVITY_NAMES
from wildfire_edge.core.telemetry_sample import TelemetrySample
from wildfire_edge.recording.foxglove_messages import (
    FLIGHT_TOPIC,
    HEALTH_TOPIC,
    IMAGE_TOPICS,
    MASK_TOPIC,
    POSE_TOPIC,
    MessagesByTopic,
    encode_mask,
    encode_pose,
    encode_rgb,
    encode_tir,
)
from wildfire_edge.recording.schemas import FlightEntry, HealthEntry, serialize_rig_without_sources
from wildfire_edge.recording.segment_writer import (
    SegmentWriter,
    choose_recording_path,
    get_output_directory,
    get_segment_path,
    is_mcap,
)
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext

log = logging.getLogger(__name__)

# A live pose may arrive 0.6 s after its frame. File feeds block on a full queue and drop nothing.
LIVE_QUEUE_SIZE, FILE_QUEUE_SIZE = 24, 2
RETRY_INTERVAL_S = 0.5
BACKLOG_REASON = "the recorder fell behind"
LOW_SPACE_REASON = "free disk space was below the minimum"
WRITE_ERROR_REASON = "the disk could not be written"
_MAX_SEGMENT_CHUNKS = 9000  # A segment's index stays in memory until the segment is closed.
_RESUME_MARGIN_BYTES = 64 * 10**6  # Hysteresis above the minimum free space.
_MAX_RETAINED_GAPS = 1000
# Together with FSYNC_INTERVAL_S, this limits what a power cut loses to under 1 s.
_MAX_QUEUE_DELAY_MS = 650


@dataclass(frozen=True)
class RecordingGap:
    """A range of unrecorded frames, on the clock of `Observation.time_ns`."""

    reason: str
    start_ns: int
    end_ns: int | None = None
    """None while the gap is open."""


class McapSink:
    """A sink that records frames, masks, poses and health as MCAP. It never overwrites a file.

    Args:
        path: A directory, in which each run creates the next flight-NNNN.mcap, or a .mcap file.
        segment_mb: The file size at which a new segment starts.
        min_free_gb: Recording pauses while the disk has less free space than this.
    """

    name = "recording"
    queue_size = LIVE_QUEUE_SIZE

    def __init__(
        self, path: str | Path, *, segment_mb: float = 500, min_free_gb: float = 1
    ) -> None:
        if not 0 < segment_mb < math.inf:
            raise WildfireError(f"`segment_mb` must be finite and > 0, got {segment_mb}.")
        if not 0 <= min_free_gb < math.inf:
            raise WildfireError(f"`min_free_gb` must be finite and >= 0, got {min_free_gb}.")
        self._path = Path(path)
        if self._path.is_file() and not is_mcap(self._path):
            raise WildfireError(
                f"Expected the recording to be a directory or a .mcap file; {path} is another file."
            )
        self._segment_bytes = round(segment_mb * 1e6)
        self._min_free_bytes = round(min_free_gb * 1e9)
        self._first_path: Path | None = None
        self._segment: SegmentWriter | None = None
        self._segment_count = 0
        self._write_error: OSError | None = None
        self._retry_at_s = 0.0
        self._is_low_on_space = self._was_ever_low_on_space = False
        self._closed_gaps: deque[RecordingGap] = deque(maxlen=_MAX_RETAINED_GAPS)
        self._current_gap: RecordingGap | None = None
        self.discarded_gap_count = 0
        """The number of early gaps that `get_gaps` no longer returns. The file has them all."""
        self._next_index = self._last_frame_ns = self._last_log_time_ns = 0
        self._log_time_offset_ns: int | None = None

    def open(self, context: RunContext) -> None:
        """Prepare the recording's header. No file is created before the first observation."""
        if context.feed.is_card:
            raise WildfireError(
                "A recording holds one flight of one rig, and a card holds several. Omit `record`: "
                "running the card again gives the same results."
            )
        self._header, self._is_live = _build_header(context), context.feed.is_live
        self._stats = context.stats  # Has the newest observation, which the queue may have dropped.
        self.queue_size = LIVE_QUEUE_SIZE if self._is_live else FILE_QUEUE_SIZE

    def get_gaps(self) -> list[RecordingGap]:
        """Return the most recent gaps, including one that is still open. Thread-safe."""
        return list(filter(None, [*self._closed_gaps.copy(), self._current_gap]))

    def write(self, observation: Observation) -> None:
        """Record an observation. After an OSError, retry later in a new segment."""
        if self._write_error and time.monotonic() < self._retry_at_s:
            raise self._write_error.with_traceback(None)
        if self._log_time_offset_ns is None:
            self._last_frame_ns = observation.time_ns
            self._log_time_offset_ns = time.time_ns() - observation.time_ns
        try:
            if self._check_free_space(observation) and not self._is_stale(observation):
                self._write_frame(observation)
        except OSError as error:
            self._write_error, self._retry_at_s = error, time.monotonic() + RETRY_INTERVAL_S
            self._open_gap(observation, WRITE_ERROR_REASON)
            if self._segment:
                self._segment.abort()
            self._segment = None
            raise

    def close(self) -> None:
        """Mark the end of the flight. Raise WildfireError if low disk space ever paused it."""
        if self._segment and (latest := self._stats.latest):
            if latest.index >= self._next_index:
                self._close_gap(self._segment, latest)
            end_marker = HealthEntry(
                state="ended", index=latest.index + 1, captured_ns=latest.pair.captured_ns
            )
            log_time_ns = self._advance_log_time(latest.time_ns)
            self._segment.write_chunk({HEALTH_TOPIC: end_marker.serialize()}, log_time_ns)
            self._segment.close()
        if self._first_path:
            suffix = "" if self._segment_count == 1 else f" ({self._segment_count} segments)"
            log.info("The recording is in %s%s.", self._first_path, suffix)
        if self._was_ever_low_on_space:
            raise WildfireError(f"{LOW_SPACE_REASON}. Free some space, or lower `min_free_gb`.")

    def _check_free_space(self, observation: Observation) -> bool:
        """Pause or resume recording according to the free space. Return whether to record."""
        directory = get_output_directory(self._path)
        if not self._segment:
            directory.mkdir(parents=True, exist_ok=True)
        free_bytes, was_low = shutil.disk_usage(directory).free, self._is_low_on_space
        self._is_low_on_space = free_bytes < self._min_free_bytes + was_low * _RESUME_MARGIN_BYTES
        if was_low and not self._is_low_on_space:
            log.info("Recording resumed: %s has enough free space again.", directory)
        elif self._is_low_on_space and not was_low:
            log.warning(
                "NOT RECORDING: %s has %.2f GB free, below the minimum of %g GB. Detection "
                "continues, and recording resumes when there is enough free space.",
                directory,
                free_bytes / 1e9,
                self._min_free_bytes / 1e9,
            )
            self._was_ever_low_on_space = True
            gap = self._open_gap(observation, LOW_SPACE_REASON)
            if self._segment:
                self._write_gap_marker(self._segment, gap, observation)
                self._close_segment()
        return not self._is_low_on_space

    def _is_stale(self, observation: Observation) -> bool:
        """Return whether a live frame was queued for longer than _MAX_QUEUE_DELAY_MS.

        Such a frame is dropped, because a power cut would lose the backlog without a gap marker.
        """
        latest = self._stats.latest
        if not self._is_live or (latest and latest.index == observation.index):
            return False
        age_ms = (time.monotonic_ns() - observation.time_ns) / NS_PER_MS
        return age_ms - observation.latency_ms > _MAX_QUEUE_DELAY_MS

    def _write_frame(self, observation: Observation) -> None:
        if self._segment and (
            self._segment.size_bytes >= self._segment_bytes
            or self._segment.chunk_count >= _MAX_SEGMENT_CHUNKS
        ):
            self._close_segment()
        segment = self._segment or self._open_segment()
        if observation.index > self._next_index:
            self._close_gap(segment, observation)
        time_ns = self._advance_log_time(observation.time_ns)
        segment.write_chunk(_encode_frame(observation, self._stats.telemetry, time_ns), time_ns)
        self._next_index, self._last_frame_ns = observation.index + 1, observation.time_ns

    def _open_segment(self) -> SegmentWriter:
        first_path = self._first_path or choose_recording_path(self._path)
        number = self._segment_count + 1
        self._segment = segment = SegmentWriter(get_segment_path(first_path, number))
        header = self._header.model_copy(update={"part": number})
        log_time_ns = self._advance_log_time(self._last_frame_ns)
        segment.write_chunk({FLIGHT_TOPIC: header.serialize()}, log_time_ns)
        if number == 1:
            log.info("Recording to %s.", first_path)
        self._first_path, self._segment_count = first_path, number
        return segment

    def _close_segment(self) -> None:
        segment, self._segment = self._segment, None
        assert segment
        segment.close()

    def _open_gap(self, observation: Observation, reason: str) -> RecordingGap:
        """Open a gap at the first unrecorded frame's interpolated time, or update its reason."""
        period_count = max(1, observation.index - self._next_index + 1)
        start_ns = self._last_frame_ns + (observation.time_ns - self._last_frame_ns) // period_count
        if self._current_gap:
            start_ns = self._current_gap.start_ns
        self._current_gap = RecordingGap(reason, start_ns)
        return self._current_gap

    def _close_gap(self, segment: SegmentWriter, observation: Observation) -> None:
        gap = self._current_gap or self._open_gap(observation, BACKLOG_REASON)
        self._write_gap_marker(segment, gap, observation)
        self._current_gap = None
        self.discarded_gap_count += len(self._closed_gaps) == self._closed_gaps.maxlen
        self._closed_gaps.append(replace(gap, end_ns=observation.time_ns))

    def _write_gap_marker(
        self, segment: SegmentWriter, gap: RecordingGap, observation: Observation
    ) -> None:
        """Write `not_recorded` with a gray mask, so that viewers stop showing the last result."""
        time_ns = self._advance_log_time(gap.start_ns)
        entry = HealthEntry(
            state="not_recorded",
            index=self._next_index,
            captured_ns=None if observation.pair.captured_ns is None else gap.start_ns,
            reason=gap.reason,
        )
        gray_mask = encode_mask(None, np.zeros_like(observation.result.seen), time_ns)
        segment.write_chunk({MASK_TOPIC: gray_mask, HEALTH_TOPIC: entry.serialize()}, time_ns)

    def _advance_log_time(self, time_ns: int) -> int:
        """Map a capture time to a strictly increasing log time, anchored to the wall clock."""
        log_time_ns = time_ns + (self._log_time_offset_ns or 0)
        self._last_log_time_ns = max(self._last_log_time_ns + 1, log_time_ns)
        return self._last_log_time_ns


def _build_header(context: RunContext) -> FlightEntry:
    feed, segmenter, locator = context.feed, context.segmenter, context.get_locator()
    return FlightEntry(
        id=uuid4().hex,
        cameras=feed.cameras,
        rate_hz=feed.rate_hz,
        is_footage=feed.is_frame_sequence,
        rig_yaml=serialize_rig_without_sources(segmenter.rig),
        tir_units=segmenter.tir_units,
        model_id=segmenter.manifest.model_id,
        model_sha256=segmenter.manifest.source_sha256,
        precision=segmenter.manifest.precision,
        backend=segmenter.backend,
        ground=locator.ground,
        pose_errors=locator.errors,
        heading_deg=locator.heading_deg,
        sensitivity={name: getattr(segmenter, name) for name in SENSITIVITY_NAMES},
    )


def _encode_frame(
    observation: Observation, telemetry: TelemetrySample | None, time_ns: int
) -> MessagesByTopic:
    pair, result = observation.source_pair or observation.pair, observation.result
    mask = None if result.mask is None else result.tiles.fire.add_to_grid(result.mask)
    messages = {MASK_TOPIC: encode_mask(mask, result.seen, time_ns)}
    if (rgb := pair.rgb) is not None:
        messages[IMAGE_TOPICS["rgb"]] = encode_rgb(rgb, time_ns)
    if pair.tir is not None:
        messages[IMAGE_TOPICS["tir"]] = encode_tir(pair.tir, time_ns)
    pose = observation.pose  # Read it after encoding the images, because it may block.
    if isinstance(pose, Pose):
        messages[POSE_TOPIC] = encode_pose(pose, time_ns)
    messages[HEALTH_TOPIC] = HealthEntry.model_validate(
        {
            "state": result.state.value,
            "index": observation.index,
            "captured_ns": pair.captured_ns,
            "unix_ns": observation.unix_ns,
            "name": pair.name,
            "flags": result.flags,
            "fire_pixels": result.fire_area,
            "shows_fire": result.shows_fire,
            "latency_ms": round(observation.latency_ms, 3),
            "skew_ms": pair.skew_ms,
            "dropped": observation.dropped,
            "pictures": list(filter(pair.has_frame, IMAGE_TOPICS)),
            "source_flags": sorted(pair.flags),
            "source_units": pair.tir_units,
            "rgb_fov_deg": pair.fov_deg[0],
            "tir_fov_deg": pair.fov_deg[1],
            "tir_units": result.tir_units,
            "board": telemetry,
            **({"pose": pose} if isinstance(pose, Pose) else {"no_pose": pose.reason}),
        }
    ).serialize()
    return messages
