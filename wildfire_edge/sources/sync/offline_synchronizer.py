"""Match two recorded frame sequences by timestamp, keeping every frame of the slower one."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName, select_camera
from wildfire_edge.core.frames import NS_PER_MS, NS_PER_S, Frame, FramePair
from wildfire_edge.core.health import get_camera_flag
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.parallel_decode import decode_in_order
from wildfire_edge.sources.sync.freeze_detection import FrozenFrameDetector
from wildfire_edge.sources.sync.pair_builder import build_timed_pair, find_nearest_frame

FrameMatch = tuple[Frame | None, Frame | None]
_MAX_MATCH_DISTANCE_NS = 500 * NS_PER_MS
_GAP_THRESHOLD_PERIODS = 2.5


@dataclass(frozen=True)
class FrameSequence:
    """One camera's recorded frames in time order, with their nominal rate and count."""

    frames: Iterator[Frame]
    rate_hz: float
    length: int | None = None


def match_sequences(
    rgb: FrameSequence | None, tir: FrameSequence | None, rig: Rig
) -> Iterator[FrameMatch]:
    """Yield undecoded (rgb, tir) frames: each slower-camera frame with the other's nearest.

    The faster camera's frames are yielded unpaired before the slower sequence starts, during its
    gaps and after it ends.
    """
    is_rgb_leader = _is_rgb_leader(rgb, tir)
    sequences = [
        _shift_timestamps(rgb, rig.rgb.time_offset_ms),
        _shift_timestamps(tir, rig.tir.time_offset_ms),
    ]
    leader, follower = sequences if is_rgb_leader else sequences[::-1]
    min_rate_hz = min(sequence.rate_hz for sequence in (rgb, tir) if sequence)
    for leader_frame, follower_frame in _match_frames(leader, follower, NS_PER_S / min_rate_hz):
        yield (leader_frame, follower_frame) if is_rgb_leader else (follower_frame, leader_frame)


def pair_sequences(
    rgb: FrameSequence | None,
    tir: FrameSequence | None,
    rig: Rig,
    max_skew_ms: float,
    *,
    in_parallel: bool = False,
) -> Iterator[FramePair]:
    """Yield decoded pairs, named after the slower camera's frame, with frozen cameras flagged."""
    is_rgb_leader = _is_rgb_leader(rgb, tir)
    detectors = {camera: FrozenFrameDetector() for camera in CAMERA_NAMES}

    def decode_match(index: int, frames: FrameMatch) -> tuple[FrameMatch, FramePair]:
        primary = (frames[0] or frames[1]) if is_rgb_leader else (frames[1] or frames[0])
        name = (primary and primary.name) or f"{index:06d}"
        return frames, build_timed_pair(name, *frames, max_skew_ms)

    jobs = (partial(decode_match, *item) for item in enumerate(match_sequences(rgb, tir, rig)))
    for frames, pair in decode_in_order(jobs) if in_parallel else (job() for job in jobs):
        for camera, frame in zip(CAMERA_NAMES, frames, strict=True):
            if not (frame and pair.has_frame(camera)):
                continue
            detector = detectors[camera]
            pixels = frame.content if frame.raw else select_camera(pair, camera)
            is_repeat = pixels is not None and not detector.update(pixels, pair.captured_ns or 0)
            # A sequence that has never changed is a still image, not a frozen camera.
            if is_repeat and detector.is_frozen and detector.change_count:
                pair = pair.without_frame(camera, get_camera_flag(camera, "frozen"))
        yield pair


def interleave_sequences(
    rgb: FrameSequence | None, tir: FrameSequence | None, rig: Rig
) -> Iterator[tuple[CameraName, Frame]]:
    """Yield (camera, frame) for every frame of both sequences, in time order."""

    def label_frames(
        camera: CameraName, sequence: FrameSequence | None, offset_ms: float
    ) -> Iterator[tuple[CameraName, Frame]]:
        return ((camera, frame) for frame in _shift_timestamps(sequence, offset_ms))

    return heapq.merge(
        label_frames("rgb", rgb, rig.rgb.time_offset_ms),
        label_frames("tir", tir, rig.tir.time_offset_ms),
        key=lambda entry: entry[1].captured_ns,
    )


def _is_rgb_leader(rgb: FrameSequence | None, tir: FrameSequence | None) -> bool:
    return tir is None or (rgb is not None and rgb.rate_hz < tir.rate_hz)


def _shift_timestamps(sequence: FrameSequence | None, offset_ms: float) -> Iterator[Frame]:
    for frame in sequence.frames if sequence else ():
        yield replace(frame, captured_ns=frame.captured_ns + round(offset_ms * NS_PER_MS))


def _match_frames(
    leader: Iterator[Frame], follower: Iterator[Frame], period_ns: float
) -> Iterator[FrameMatch]:
    # `before` and `after` are the follower frames that bracket the current leader frame.
    before, after = None, next(follower, None)
    previous_ns = -float("inf")
    for frame in leader:
        is_after_gap = frame.captured_ns - previous_ns > _GAP_THRESHOLD_PERIODS * period_ns
        margin_ns: float = _MAX_MATCH_DISTANCE_NS
        if is_after_gap:
            margin_ns = min(period_ns / 2, margin_ns)
        while after and after.captured_ns <= frame.captured_ns:
            if previous_ns + margin_ns <= after.captured_ns <= frame.captured_ns - margin_ns:
                yield None, after
            before, after = after, next(follower, None)
        nearest = find_nearest_frame(frame, filter(None, (before, after)))
        is_match = nearest and abs(nearest.captured_ns - frame.captured_ns) < _MAX_MATCH_DISTANCE_NS
        yield frame, nearest if is_match else None
        previous_ns = frame.captured_ns
    while after:
        if after.captured_ns >= previous_ns + min(period_ns, _MAX_MATCH_DISTANCE_NS):
            yield None, after
        after = next(follower, None)
