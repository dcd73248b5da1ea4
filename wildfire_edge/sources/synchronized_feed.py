"""The base class of the feeds that synchronize frames as they arrive."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import NS_PER_S, Frame, FramePair
from wildfire_edge.core.manifest import get_camera_combination
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.base import CONNECT_TIMEOUT_S, SourceError
from wildfire_edge.sources.feed import Feed, Pairing
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.sync.camera_queue import CameraQueue
from wildfire_edge.sources.sync.live_synchronizer import FrameMatch, LiveSynchronizer
from wildfire_edge.sources.sync.pair_builder import build_timed_pair

log = logging.getLogger(__name__)

NOMINAL_RATE_HZ = 30.0
_FRAME_COUNTER_NAMES = ("received", "used", "repeated", "unpaired", "dropped")
_MAX_UNPAIRED_FRAMES = 32

FrameConsumer = Callable[[CameraName, Frame, int, bool], None]
"""Takes the camera, the frame, its arrival time in ns, and whether it uses the host's clock."""


class SynchronizedFeed(Feed):
    """Pairs live frames by time, and detects lost, stalled and frozen cameras.

    Iteration never blocks for long: while no camera works, it yields pairs without frames. A
    subclass delivers frames with `_add_frame`, from any thread.

    Args:
        source_names: The name of each camera's source, for log messages.
        source_count: The feed ends after this many `_disconnect` calls with `is_final`.
    """

    is_live = True

    def __init__(
        self,
        source_names: Mapping[CameraName, str],
        source_count: int,
        rig: Rig,
        pairing: Pairing,
        rate_hz: float = NOMINAL_RATE_HZ,
    ) -> None:
        self._pairing, self._active_source_count = pairing, source_count
        self._queues = {
            camera: CameraQueue(
                camera,
                select_camera(rig, camera).time_offset_ms,
                partial(log.warning, "%s: %s.", source_name),
            )
            for camera, source_name in source_names.items()
        }
        self._condition, self._stop_event = threading.Condition(), threading.Event()
        # Until iteration starts, this synchronizer only discards frames that are superseded.
        self._consume_frame: FrameConsumer = self._create_synchronizer().add
        cameras = get_camera_combination(self._queues.get("rgb"), self._queues.get("tir"))
        super().__init__(self._generate_pairs(), cameras, None, rate_hz, self._generate_unpaired())

    def get_frame_counts(self) -> dict[str, dict[str, int]]:
        """Return each camera's frame counts. "received" is the sum of the others after `close`."""
        with self._condition:
            return {
                camera: {name: queue.counts[name] for name in _FRAME_COUNTER_NAMES}
                for camera, queue in self._queues.items()
            }

    def close(self) -> bool:
        """End the feed, from any thread. Return whether all of its sources have stopped."""
        self.is_closed = True
        self._stop_event.set()
        with self._condition:
            self._condition.notify_all()
        have_sources_stopped = self._stop_sources()
        with self._condition:
            for queue in self._queues.values():
                while queue.frames:
                    queue.discard_oldest("unpaired")
        return have_sources_stopped

    def _start_sources(self) -> None:
        """Start delivering frames. Called when iteration starts."""

    def _stop_sources(self) -> bool:
        """Wait briefly for the sources to stop, and return whether they have."""
        return True

    def _add_frame(
        self, frame: Frame, layouts: Sequence[FrameLayout], reports_host_time: bool
    ) -> None:
        """Queue `frame` for each layout's camera. Raise SourceError if the source lags by 1 s."""
        arrival_ns = time.monotonic_ns()
        frames = {layout.camera: _ensure_content(layout.apply(frame)) for layout in layouts}
        with self._condition:
            for camera, camera_frame in frames.items():
                self._consume_frame(camera, camera_frame, arrival_ns, reports_host_time)
            self._condition.notify_all()
            if any(self._queues[camera].is_falling_behind(arrival_ns) for camera in frames):
                raise SourceError("its frames arrive over 1 s late")

    def _disconnect(self, layouts: Sequence[FrameLayout], *, is_final: bool) -> None:
        """Mark the layouts' cameras as lost, and reset their clock estimates."""
        with self._condition:
            for layout in layouts:
                self._queues[layout.camera].disconnect()
            if is_final:
                self._active_source_count -= 1
            self._condition.notify_all()

    def _wait_for_last_match(self) -> None:
        """Wait `max_wait_ms`, so that a source's last frame can be paired before it ends."""
        self._stop_event.wait(self._pairing.max_wait_ms / 1e3)

    def _build_pair(self, name: str, match: FrameMatch) -> FramePair:
        pair = build_timed_pair(name, match.rgb, match.tir, self._pairing.max_skew_ms)
        captured_ns = pair.captured_ns or time.monotonic_ns()
        return replace(pair, captured_ns=captured_ns, flags=pair.flags | match.flags)

    @property
    def _is_active(self) -> bool:
        return self._active_source_count > 0 and not self._stop_event.is_set()

    def _create_synchronizer(self) -> LiveSynchronizer:
        limits_ms = self._pairing.max_skew_ms, self._pairing.max_wait_ms
        return LiveSynchronizer(list(self._queues.values()), *limits_ms, time.monotonic_ns())

    def _generate_pairs(self) -> Iterator[FramePair]:
        synchronizer = self._create_synchronizer()
        self._consume_frame = synchronizer.add
        self._start_sources()
        for index in count():
            if (match := self._wait_for_match(synchronizer)) is None:
                return
            yield self._build_pair(f"{index:06d}", match)

    def _wait_for_match(self, synchronizer: LiveSynchronizer) -> FrameMatch | None:
        with self._condition:
            while self._is_active:
                now_ns = time.monotonic_ns()
                if match := synchronizer.poll(now_ns):
                    return match
                self._condition.wait(
                    (synchronizer.compute_next_poll_ns(now_ns) - now_ns) / NS_PER_S
                )
        return None

    def _generate_unpaired(self) -> Iterator[tuple[CameraName, Frame]]:
        """Yield each frame with its camera, until none arrives within the connect timeout."""
        pending: deque[tuple[CameraName, Frame]] = deque(maxlen=_MAX_UNPAIRED_FRAMES)

        def enqueue_frame(
            camera: CameraName, frame: Frame, arrival_ns: int, reports_host_time: bool
        ) -> None:
            queue = self._queues[camera]
            queue.add(frame, arrival_ns, reports_host_time)
            if queue.frames:
                pending.append((camera, queue.frames[0]))
                queue.discard_oldest("unpaired")

        self._consume_frame = enqueue_frame
        self._start_sources()
        while True:
            with self._condition:
                self._condition.wait_for(lambda: pending or not self._is_active, CONNECT_TIMEOUT_S)
                if not pending or self._stop_event.is_set():
                    return
                camera_and_frame = pending.popleft()
            yield camera_and_frame


def _ensure_content(frame: Frame) -> Frame:
    """Set `content` for freeze detection, without telemetry rows, which change even when frozen."""
    if frame.content is not None:
        return frame
    try:
        pixels = frame.decode()
    except FrameError:
        return frame  # If this frame is paired, decoding raises again and the error is reported.
    return replace(frame, decode=lambda: pixels, content=pixels)
