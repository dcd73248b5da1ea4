"""Run a Segmenter on each frame pair of a feed and yield Observations."""

import logging
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName
from wildfire_edge.core.errors import BackendError, FrameError, WildfireError
from wildfire_edge.core.frames import NS_PER_MS, NS_PER_S, FramePair, MediaStream
from wildfire_edge.core.health import Flag, sort_flags
from wildfire_edge.core.pose import NoPose, Pose, PoseProvider
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.core.threads import DaemonExecutor, prefetch_items
from wildfire_edge.runtime.regions import Region
from wildfire_edge.runtime.result import Result
from wildfire_edge.runtime.rig_consistency import check_feed_rig
from wildfire_edge.runtime.segmenter import Segmenter
from wildfire_edge.runtime.tracking.tracker import CONFIRM_FRAMES, Tracker
from wildfire_edge.runtime.tracking.tracks import FireTrack
from wildfire_edge.sources.feed import Feed

log = logging.getLogger(__name__)

MAX_RESULT_AGE_S = 2.0
"""The age beyond which a live result no longer describes the current scene."""
LIVE_SWEEP_FRAMES = 60
"""The maximum number of frames that a live stream takes to search all of its detail tiles."""


class PoseLookup:
    """The pose of one frame pair, requested from the provider once, on first use."""

    def __init__(self, provider: PoseProvider, pair: FramePair) -> None:
        self._provider, self._pair = provider, pair
        self._pose: Pose | NoPose | None = None
        self._lock = threading.Lock()

    def get_pose(self) -> Pose | NoPose:
        """Return the pose. A live provider may block until its next telemetry sample arrives."""
        with self._lock:
            if self._pose is None:
                self._pose = self._provider(self._pair)
            return self._pose


@dataclass(frozen=True)
class Observation:
    """One frame pair with its segmentation result, tracks and pose. Any thread may read it."""

    pair: FramePair
    result: Result
    latency_ms: float
    """Time to the mask: from capture for a live feed, otherwise from the Segmenter call."""
    dropped: int = 0
    """The number of live frames dropped so far."""
    index: int = 0
    """The position in the run, from which a sink can detect observations that it missed."""
    unix_ns: int | None = None
    """Wall-clock capture time, for live and replayed feeds. It may be wrong or discontinuous."""
    source_pair: FramePair | None = field(default=None, repr=False)
    """The pair as the feed yielded it, including any frame that the segmenter rejected."""
    is_tracked: bool = False
    """Whether `tracks` follow fires across frames. False for photos and with tracking off."""
    tracks_future: Future[tuple[FireTrack, ...]] | None = field(default=None, repr=False)
    start_tracking: threading.Event | None = field(default=None, repr=False)
    """The tracker waits for this, so that it does not compete with the delivery of the mask."""
    pose_lookup: PoseLookup | None = field(default=None, repr=False)

    @property
    def time_ns(self) -> int:
        """The capture time, or `index` seconds for images that have no timestamps."""
        captured_ns = self.pair.captured_ns
        return self.index * NS_PER_S if captured_ns is None else captured_ns

    @property
    def pose(self) -> Pose | NoPose:
        """The aircraft's pose at capture. With live telemetry, reading it may block for 0.6 s."""
        if self.pose_lookup is None:
            return NoPose("there is no source of pose")
        return self.pose_lookup.get_pose()

    @property
    def tracks(self) -> tuple[FireTrack, ...]:
        """The fire tracks as of this frame. Reading them waits for the tracker's thread.

        On a photo, each region and hot spot is a new, confirmed track. Empty with tracking off.
        """
        if self.start_tracking:
            self.start_tracking.set()
        return self.tracks_future.result() if self.tracks_future else ()

    def get_tracks_by_region(self) -> dict[Region, FireTrack]:
        """Return the track of each region and hot spot that is followed across frames.

        The keys compare by value: two threads may each compute their own `Result.regions`.
        """
        tracks = self.tracks if self.is_tracked else ()
        return {track.region: track for track in tracks if track.region is not None}

    def with_tracks(self, tracks: tuple[FireTrack, ...] | None) -> "Observation":
        """Return a copy that has `tracks` from the caller's own Tracker, or none."""
        future: Future[tuple[FireTrack, ...]] = Future()
        future.set_result(tracks or ())
        return replace(self, is_tracked=tracks is not None, tracks_future=future)

    def with_pose(self, pose: Pose | NoPose) -> "Observation":
        """Return a copy that has `pose`."""
        return replace(self, pose_lookup=PoseLookup(lambda _: pose, self.pair))


def observe(
    segmenter: Segmenter,
    feed: Feed,
    *,
    confirm_frames: int | None = CONFIRM_FRAMES,
    pose_provider: PoseProvider | None = None,
) -> Generator[Observation, None, None]:
    """Yield one observation for each frame pair of `feed`.

    >>> with Segmenter() as segmenter, open_feed("cam0", "cam1") as feed:
    ...     for observation in observe(segmenter, feed):
    ...         print(observation.result.state, observation.result.fire_area)

    On a stream, an observation is yielded as soon as its mask is ready. Its RGB-only tiles run
    afterwards, before the next frame is taken from the feed.

    Args:
        confirm_frames: The confirmation threshold to pass to `Tracker`. None disables tracking.
        pose_provider: Returns the aircraft's pose for a frame pair. Default: the feed's provider.

    Raises:
        BackendError: Inference failed. A final blind observation is yielded first.
        WildfireError: The feed's rig conflicts with the segmenter's, or the input is unusable.
    """
    check_feed_rig(feed.rig, segmenter.rig)
    observations = _segment_feed(segmenter, feed, pose_provider or feed.pose_provider)
    if confirm_frames is None:
        yield from observations
    else:
        yield from _attach_tracks(observations, confirm_frames, is_sequence=feed.is_frame_sequence)


def _attach_tracks(
    observations: Iterator[Observation], confirm_frames: int, *, is_sequence: bool
) -> Iterator[Observation]:
    """Run the tracker on its own thread, at most one frame behind, so that it delays no mask."""
    sequence_tracker, photo_tracker = Tracker(confirm_frames), Tracker(1)
    executor = DaemonExecutor("tracker")
    tracked_stream: MediaStream | None = None

    def is_tracked(pair: FramePair) -> bool:
        return pair.stream.rate_hz is not None if pair.stream else is_sequence

    def update_tracks(
        pair: FramePair, result: Result, start: threading.Event
    ) -> tuple[FireTrack, ...]:
        nonlocal tracked_stream
        start.wait()
        time_s = (pair.captured_ns or 0) / NS_PER_S
        if not is_tracked(pair):
            photo_tracker.reset()
            return photo_tracker.update(result, time_s)
        if pair.stream is not tracked_stream:
            tracked_stream = pair.stream
            sequence_tracker.reset()
        return sequence_tracker.update(result, time_s, pair.raw_rgb, pair.tir)

    future: Future[tuple[FireTrack, ...]] | None = None
    try:
        for observation in observations:
            if future:
                future.result()
            pair, start = observation.pair, threading.Event()
            future = executor.submit(partial(update_tracks, pair, observation.result, start))
            try:
                yield replace(
                    observation,
                    is_tracked=is_tracked(pair),
                    tracks_future=future,
                    start_tracking=start,
                )
            finally:
                start.set()
        if future:
            future.result()
    finally:
        if future:  # The process aborts if it exits while a daemon thread is inside OpenCV.
            wait([future], MAX_RESULT_AGE_S)


def _segment_feed(
    segmenter: Segmenter, feed: Feed, pose_provider: PoseProvider | None
) -> Iterator[Observation]:
    segmenter.expect(feed.cameras)
    # An invalid first frame in a file is a configuration error. A camera may only be starting up.
    tolerates_invalid_frames = feed.is_live or feed.is_replay
    working_cameras = set(CAMERA_NAMES) if tolerates_invalid_frames else set()
    logged_thermal_kinds: set[ThermalKind] = set()
    previous_errors: tuple[str, ...] = ()
    stream: MediaStream | None = None
    for index, source_pair in enumerate(feed if feed.is_live else _require_readable_frame(feed)):
        if source_pair.stream is not stream and (stream := source_pair.stream):
            _start_stream(segmenter, stream)
            working_cameras.update(CAMERA_NAMES)  # One invalid file must not abort the run.
        build_observation = partial(_build_observation, feed, pose_provider, index, source_pair)
        sweep_frames = _get_sweep_frames(feed, source_pair)
        try:
            pair, result = _segment_pair(segmenter, source_pair, working_cameras, sweep_frames)
        except BackendError:
            yield build_observation(source_pair, segmenter(flags=[Flag.BACKEND_FAULT]))
            raise
        observation = build_observation(pair, result)
        if result.tir_units and result.tir_units.kind not in logged_thermal_kinds:
            logged_thermal_kinds.add(result.tir_units.kind)
            is_declared = segmenter.tir_units or pair.tir_units
            hint = "" if is_declared else " (inferred from the data; see `tir_units`)"
            log.info("Thermal units: %s%s.", result.tir_units, hint)
        is_repeated = previous_errors and (
            tolerates_invalid_frames or pair.error_messages == previous_errors
        )
        if not is_repeated:
            for message in pair.error_messages:
                log.error("%s", message)
        previous_errors = pair.error_messages
        yield observation
        if error := result.tiles.error:  # Reading `tiles` runs them, unless a consumer has.
            blind = segmenter(flags=[Flag.BACKEND_FAULT])
            yield replace(build_observation(source_pair, blind), index=index + 1)
            raise error


def _get_sweep_frames(feed: Feed, pair: FramePair) -> int | None:
    """Return the number of frames over which to spread the tiles, or None for a photo."""
    if not (pair.stream.rate_hz if pair.stream else feed.is_live or feed.is_frame_sequence):
        return None
    if feed.is_live or feed.is_replay:
        return LIVE_SWEEP_FRAMES
    # A file has no deadline: search each second of it completely.
    rate_hz = (pair.stream.rate_hz if pair.stream else feed.rate_hz) or 1
    return max(1, int(min(rate_hz, feed.length or rate_hz)))


def _start_stream(segmenter: Segmenter, stream: MediaStream) -> None:
    """Discard the segmenter's state from the previous photo or video of a card."""
    try:
        segmenter.expect(stream.cameras)
    except WildfireError:  # The model needs the other camera, so the results are blind.
        segmenter.expect("both")


def _require_readable_frame(feed: Feed) -> Iterator[FramePair]:
    """Raise if no frame is readable, before blind results can overwrite an earlier run's output."""
    pairs, buffered = prefetch_items(iter(feed)), []
    for pair in pairs:
        buffered.append(pair)
        if not pair.error_messages or pair.has_frame("rgb") or pair.has_frame("tir"):
            return chain(buffered, pairs)
    if buffered:
        raise WildfireError(" ".join(buffered[0].error_messages))
    return pairs


def _segment_pair(
    segmenter: Segmenter,
    pair: FramePair,
    working_cameras: set[CameraName],
    sweep_frames: int | None,
) -> tuple[FramePair, Result]:
    """Segment `pair`. If a camera in `working_cameras` has an invalid frame, retry without it."""
    try:
        result = segmenter(
            pair.raw_rgb,
            pair.tir,
            flags=pair.flags,
            source_units=pair.tir_units,
            fov_deg=pair.fov_deg,
            sweep_frames=sweep_frames,
        )
    except FrameError as error:
        message = f"{pair.name}: {error}"
        if error.camera not in working_cameras or not pair.has_frame(error.camera):
            raise WildfireError(" ".join([*pair.error_messages, message])) from error
        remaining = pair.mark_unreadable(FrameError(error.camera, message))
        return _segment_pair(segmenter, remaining, working_cameras, sweep_frames)
    working_cameras.update(filter(pair.has_frame, CAMERA_NAMES))
    return pair, result


def _build_observation(
    feed: Feed,
    pose_provider: PoseProvider | None,
    index: int,
    source_pair: FramePair,
    pair: FramePair,
    result: Result,
) -> Observation:
    latency_ms, unix_ns = result.latency_ms, pair.unix_ns
    if feed.is_live and pair.captured_ns:
        age_ns = time.monotonic_ns() - pair.captured_ns
        latency_ms = max(latency_ms, age_ns / NS_PER_MS)
        if age_ns > MAX_RESULT_AGE_S * NS_PER_S:
            result = replace(result, flags=sort_flags({*result.flags, Flag.LATE}))
        unix_ns = unix_ns if feed.is_replay else time.time_ns() - age_ns
    dropped_count = sum(counts["dropped"] for counts in feed.get_frame_counts().values())
    pose_lookup = PoseLookup(pose_provider, pair) if pose_provider else None
    return Observation(
        pair,
        result,
        latency_ms,
        dropped_count,
        index,
        unix_ns,
        source_pair,
        pose_lookup=pose_lookup,
    )
