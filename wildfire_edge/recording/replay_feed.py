"""Replay a recorded flight as a feed."""

import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.core.health import Flag
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.pose import NoPose, Pose
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.sensitivity import SENSITIVITY_NAMES
from wildfire_edge.recording.foxglove_messages import IMAGE_TOPICS, MessagesByTopic, decode_frame
from wildfire_edge.recording.reader import RecordedFlight
from wildfire_edge.recording.schemas import HealthEntry, ReplayedPair
from wildfire_edge.sources.feed import Feed, GeolocationSettings, Pairing

log = logging.getLogger(__name__)


def open_replay(
    path: str | Path, rig: Rig | str | Path | None = None, pairing: Pairing | None = None
) -> "ReplayFeed":
    """Open a recording, given as a file or as one flight's directory, as a feed.

    >>> with open_replay("flights") as feed:
    ...     segmenter = Segmenter(rig=feed.rig, tir_units=feed.tir_units, **feed.sensitivity)

    Args:
        rig: A Rig or a rig file to use instead of the recorded one.
        pairing: Only `paced` and `stills_hz` apply, because the frames are already paired.
    """
    recorded = RecordedFlight(Path(path))
    paths = recorded.segment_paths
    suffix = f" ({len(paths)} segments)" if len(paths) > 1 else ""
    log.info("Source: the recording %s%s.", paths[0], suffix)
    rig = Rig.load(rig) if isinstance(rig, str | Path) else rig
    return ReplayFeed(recorded, pairing or Pairing(), rig)


class ReplayFeed(Feed):
    """A feed of recorded frame pairs. Each frame in a gap is yielded as an empty, blind pair."""

    is_replay = True
    rig: Rig

    def __init__(self, recorded: RecordedFlight, pairing: Pairing, rig: Rig | None = None) -> None:
        self.recorded, self.is_live, self.pose_provider = (
            recorded,
            pairing.paced,
            _get_recorded_pose,
        )
        self._stills_hz, self._dropped_count = pairing.stills_hz, 0
        self._stop_event = threading.Event()
        header = recorded.header
        self.rig = rig or recorded.rig
        self.tir_units = (rig and rig.tir.units) or header.tir_units
        """The recorded thermal units, unless `rig` declares others."""
        stored = header.sensitivity
        self.sensitivity = {name: stored[name] for name in SENSITIVITY_NAMES if name in stored}
        self.geolocation = GeolocationSettings(
            header.ground, header.pose_errors, header.heading_deg
        )
        self.description = f"the recording {recorded.segment_paths[0].name}"
        if pairing.paced:
            rate_hz = header.rate_hz or self._stills_hz
            super().__init__(self._generate_paced_pairs(), header.cameras, None, rate_hz)
        else:
            pairs = (self._decode_pair(*frame) for frame in recorded.read_frames())
            super().__init__(pairs, header.cameras, None, header.rate_hz)

    @property
    def is_frame_sequence(self) -> bool:
        """Whether the recording is of video or live cameras, and not of still images."""
        return self.recorded.header.is_footage

    def get_frame_counts(self) -> dict[str, dict[str, int]]:
        """Return the number of frames that paced playback has dropped."""
        return {"Replayed": {"dropped": self._dropped_count}} if self.is_live else {}

    def describe_model_change(self, manifest: Manifest) -> str | None:
        """Return a warning if the recorded model or precision differs from `manifest`'s."""
        header = self.recorded.header
        if (header.model_id, header.model_sha256) != (manifest.model_id, manifest.source_sha256):
            return (
                f"The model differs: recorded with {header.model_id}, replayed with "
                f"{manifest.model_id}."
            )
        if header.precision != manifest.precision:
            return (
                f"The precision differs: recorded in {header.precision}, replayed in "
                f"{manifest.precision}."
            )
        return None

    def close(self) -> bool:
        """Stop playback. Always return True, because there is no device to release."""
        super().close()
        self._stop_event.set()
        return True

    def _generate_paced_pairs(self) -> Iterator[FramePair]:
        """Yield pairs in real time. As with a camera, drop a frame if the next is already due."""
        offset_ns = None
        for frame, next_frame in pairwise(chain(self.recorded.read_frames(), [None])):
            assert frame
            if offset_ns is None:
                offset_ns = time.monotonic_ns() - self._get_time_ns(frame[0])
            elif next_frame and self._get_time_ns(next_frame[0]) + offset_ns < time.monotonic_ns():
                self._dropped_count += 1
                continue
            pair, due_ns = self._decode_pair(*frame), self._get_time_ns(frame[0]) + offset_ns
            if self._stop_event.wait(max(0, due_ns - time.monotonic_ns()) / NS_PER_S):
                return
            yield replace(pair, captured_ns=due_ns)

    def _get_time_ns(self, entry: HealthEntry) -> int:
        if entry.captured_ns is None:
            return round(entry.index * NS_PER_S / self._stills_hz)
        return entry.captured_ns

    def _decode_pair(self, entry: HealthEntry, messages: MessagesByTopic) -> FramePair:
        if not entry.is_frame:
            # An unrecorded image's name is unknown. The prefix avoids collisions with real names.
            name = f"{'' if self.rate_hz else 'not_recorded_'}{entry.index:06d}"
            entry = entry.model_copy(update={"name": name, "source_flags": (Flag.NOT_RECORDED,)})
        pair: FramePair = ReplayedPair(
            entry.name,
            captured_ns=entry.captured_ns,
            skew_ms=entry.skew_ms,
            tir_units=entry.source_units,
            flags=frozenset(entry.source_flags),
            unix_ns=entry.unix_ns,
            fov_deg=(entry.rgb_fov_deg, entry.tir_fov_deg),
            recorded_entry=entry,
        )
        for camera in entry.pictures:
            topic = IMAGE_TOPICS[camera]
            try:
                pair = pair.with_frame(camera, decode_frame(camera, messages[topic]))
            except Exception:  # The CRC was valid, so another tool has modified the file.
                message = f"{entry.name}: the recording's {topic} message is missing or invalid."
                pair = pair.mark_unreadable(FrameError(camera, message))
        return pair


def _get_recorded_pose(pair: FramePair) -> Pose | NoPose:
    assert isinstance(pair, ReplayedPair)
    entry = pair.recorded_entry
    return entry.pose or NoPose(entry.no_pose or "the frame was not recorded")
