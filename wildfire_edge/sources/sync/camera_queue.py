"""Buffer one live camera's recent frames and track its frame rate and health."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from statistics import median

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.frames import NS_PER_MS, NS_PER_S, Frame
from wildfire_edge.core.health import Flag, get_camera_flag
from wildfire_edge.sources.sync.clock_offset import ClockOffsetEstimator
from wildfire_edge.sources.sync.freeze_detection import FrozenFrameDetector, StaticSceneDetector

_MIN_STALL_TIMEOUT_NS = 300 * NS_PER_MS
_STALL_TIMEOUT_PERIODS = 3
_INITIAL_STALL_TIMEOUT_NS = 1500 * NS_PER_MS  # Applies until the frame period is known.
_MAX_LATENCY_NS = NS_PER_S
_HISTORY_LENGTH = 32


class CameraQueue:
    """A queue of one camera's frames, with timing statistics. Not thread-safe.

    `offset_ms` is added to each capture time. `log_warning` receives clock anomalies.
    """

    def __init__(
        self, camera: CameraName, offset_ms: float, log_warning: Callable[[str], None]
    ) -> None:
        self.camera = camera
        self.frames: deque[Frame] = deque()
        """The queued frames, oldest first, with timestamps on the host clock."""
        self.arrivals_ns: dict[Frame, int] = {}
        self.counts: Counter[str] = Counter()
        """Each `received` frame is later counted as `used`, `repeated`, `unpaired` or `dropped`."""
        self.is_starting = True
        self._offset_ns, self._log_warning = round(offset_ms * NS_PER_MS), log_warning
        self._used_frames: set[Frame] = set()
        self._clock: ClockOffsetEstimator | None = None
        self._freeze_detector = FrozenFrameDetector()
        self._static_detector = StaticSceneDetector()
        self._late_since_ns: int | None = None
        self._last_arrival_ns: int | None = None
        self._last_capture_ns: int | None = None
        self._intervals_ns: deque[int] = deque(maxlen=_HISTORY_LENGTH)
        self._latencies_ns: deque[int] = deque(maxlen=_HISTORY_LENGTH)

    def add(self, frame: Frame, arrived_ns: int, reports_host_time: bool) -> None:
        """Enqueue `frame` with a host-clock timestamp, unless it is a duplicate or 1 s late."""
        self.is_starting = False
        self.counts["received"] += 1 + frame.dropped_before
        self.counts["dropped"] += frame.dropped_before
        self._clock = self._clock or ClockOffsetEstimator(reports_host_time, self._log_warning)
        captured_ns = self._clock.convert_to_host(frame.captured_ns, arrived_ns)
        if arrived_ns - captured_ns > _MAX_LATENCY_NS:  # Never report a stale frame as current.
            self.counts["dropped"] += 1
            self._late_since_ns = self._late_since_ns or arrived_ns
            return
        self._last_arrival_ns, self._late_since_ns = arrived_ns, None
        if frame.content is None:
            self._freeze_detector = FrozenFrameDetector()
        elif not self._freeze_detector.update(frame.content, arrived_ns):
            self.counts["repeated"] += 1
            return

        captured_ns += self._offset_ns
        if self._last_capture_ns is not None and captured_ns > self._last_capture_ns:
            self._intervals_ns.append(captured_ns - self._last_capture_ns)
        self._last_capture_ns = captured_ns
        self._latencies_ns.append(arrived_ns - captured_ns)
        self.frames.append(replace(frame, captured_ns=captured_ns))
        self.arrivals_ns[self.frames[-1]] = arrived_ns

    def disconnect(self) -> None:
        """Mark the camera as lost and reset the per-connection state."""
        self.is_starting = False
        self._clock = self._last_arrival_ns = self._last_capture_ns = self._late_since_ns = None
        self._freeze_detector, self._static_detector = FrozenFrameDetector(), StaticSceneDetector()

    def mark_used(self, frame: Frame) -> None:
        """Record that `frame` was part of a match."""
        self.counts["used"] += frame not in self._used_frames
        self._used_frames.add(frame)
        if frame.is_lossy and frame.content is not None:
            self._static_detector.update(frame.content, frame.captured_ns)

    def is_falling_behind(self, now_ns: int) -> bool:
        """Return whether frames have been late for over 1 s, so the source should reconnect."""
        return self._late_since_ns is not None and now_ns - self._late_since_ns > _MAX_LATENCY_NS

    @property
    def is_static(self) -> bool:
        """Whether a lossy stream's image has stopped changing."""
        return self._static_detector.is_static

    def discard_oldest(self, counted_as: str) -> None:
        """Remove the oldest frame, and increment `counts[counted_as]` if it was never used."""
        frame = self.frames.popleft()
        self.counts[counted_as] += frame not in self._used_frames
        self._used_frames.discard(frame)
        del self.arrivals_ns[frame]

    @property
    def pending_frames(self) -> list[Frame]:
        """The frames newer than the last used frame, newest first."""
        return list(takewhile(lambda frame: frame not in self._used_frames, reversed(self.frames)))

    @property
    def clock_is_estimated(self) -> bool:
        """Whether capture times are derived from arrival times."""
        return self._clock is not None and self._clock.is_estimated

    @property
    def period_ns(self) -> float | None:
        """The median interval between distinct frames, or None with fewer than five intervals."""
        return median(self._intervals_ns) if len(self._intervals_ns) >= 5 else None

    @property
    def min_interval_ns(self) -> int:
        """The minimum recent frame interval, or 0 with fewer than three intervals."""
        return min(self._intervals_ns) if len(self._intervals_ns) > 2 else 0

    @property
    def max_latency_ns(self) -> int:
        """The maximum recent capture-to-arrival latency."""
        return max(self._latencies_ns, default=0)

    @property
    def stall_deadline_ns(self) -> float | None:
        """The time at which the camera counts as stalled, or None if it is disconnected."""
        if self._last_arrival_ns is None:
            return None
        if len(self._intervals_ns) < 3:
            return self._last_arrival_ns + _INITIAL_STALL_TIMEOUT_NS
        timeout_ns = max(_MIN_STALL_TIMEOUT_NS, _STALL_TIMEOUT_PERIODS * median(self._intervals_ns))
        return self._last_arrival_ns + timeout_ns

    def get_failure_flag(self, now_ns: int) -> Flag | None:
        """Return the camera's lost, stalled or frozen flag, or None if it is healthy."""
        deadline_ns = self.stall_deadline_ns
        if deadline_ns is None:
            return get_camera_flag(self.camera, "lost")
        if now_ns >= deadline_ns:
            return get_camera_flag(self.camera, "stalled")
        return get_camera_flag(self.camera, "frozen") if self._freeze_detector.is_frozen else None
