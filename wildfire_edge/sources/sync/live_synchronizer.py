"""Match the frames of two live cameras by timestamp."""

from collections.abc import Sequence
from dataclasses import dataclass

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.frames import NS_PER_MS, NS_PER_S, Frame
from wildfire_edge.core.health import Flag, get_camera_flag
from wildfire_edge.sources.sync.camera_queue import CameraQueue
from wildfire_edge.sources.sync.pair_builder import find_nearest_frame

DEFAULT_MAX_WAIT_MS = 300.0
EMPTY_MATCH_INTERVAL_NS = 200 * NS_PER_MS
STARTUP_TIMEOUT_NS = 3 * NS_PER_S
_MAX_QUEUE_LENGTH = 40
_LEADER_SWITCH_RATIO = 1.2  # Hysteresis, so that cameras of equal rate do not alternate as leader.
_LATENCY_MARGIN_NS = 3 * NS_PER_MS


@dataclass(frozen=True)
class FrameMatch:
    """The undecoded frames selected for one inference, with the cameras' health flags."""

    rgb: Frame | None
    tir: Frame | None
    flags: frozenset[Flag]


class LiveSynchronizer:
    """A nearest-timestamp synchronizer for live cameras. Not thread-safe.

    The slower camera is the leader. Each leader frame waits only while a closer frame can still
    arrive from the follower, and for at most `max_wait_ms`.
    """

    def __init__(
        self, queues: Sequence[CameraQueue], max_skew_ms: float, max_wait_ms: float, now_ns: int
    ) -> None:
        self._queues = {queue.camera: queue for queue in queues}
        self._max_skew_ns, self._max_wait_ns = max_skew_ms * NS_PER_MS, max_wait_ms * NS_PER_MS
        self._slower_queue = self._queues.get("tir") or self._queues["rgb"]
        self._startup_deadline_ns = now_ns + STARTUP_TIMEOUT_NS
        self._next_empty_match_ns = now_ns

    def add(
        self, camera: CameraName, frame: Frame, now_ns: int, reports_host_time: bool = True
    ) -> None:
        """Enqueue a frame that arrived at `now_ns`."""
        self._queues[camera].add(frame, now_ns, reports_host_time)
        self._discard_stale_frames(now_ns)

    def poll(self, now_ns: int) -> FrameMatch | None:
        """Return the newest ready match, or None.

        Older matches are dropped, so a slow consumer gets a lower rate instead of growing latency.
        While no camera is healthy, return a match with no frames every EMPTY_MATCH_INTERVAL_NS.
        """
        leader, follower = self._discard_stale_frames(now_ns)
        if self._is_starting(now_ns):
            return None
        frames: dict[CameraName, Frame] = {}
        if leader is None:
            if now_ns < self._next_empty_match_ns:
                return None
        elif (leader_frame := self._find_newest_ready(leader, follower, now_ns)) is None:
            return None
        else:
            frames[leader.camera] = leader_frame
            if follower and follower.frames:
                frames[follower.camera] = self._select_follower_frame(leader_frame, follower)
        self._next_empty_match_ns = now_ns + (0 if frames else EMPTY_MATCH_INTERVAL_NS)

        for camera, frame in frames.items():
            self._queues[camera].mark_used(frame)
        queues = self._queues.values()
        flags = {flag for queue in queues if (flag := queue.get_failure_flag(now_ns))}
        flags |= {
            get_camera_flag(camera, "still") for camera in frames if self._queues[camera].is_static
        }
        if len(frames) == 2 and any(queue.clock_is_estimated for queue in queues):
            flags.add(Flag.CLOCK_ESTIMATED)
        return FrameMatch(frames.get("rgb"), frames.get("tir"), frozenset(flags))

    def compute_next_poll_ns(self, now_ns: int) -> float:
        """Return the earliest time at which `poll` can return a match if no frame arrives."""
        if self._is_starting(now_ns):
            return self._startup_deadline_ns
        leader, follower = self._select_roles(now_ns)
        if leader is None:
            return self._next_empty_match_ns
        ready_times_ns = [
            self._compute_ready_time_ns(frame, leader, follower) for frame in leader.pending_frames
        ]
        stall_times_ns = [
            queue.stall_deadline_ns or now_ns for queue in (leader, follower) if queue
        ]
        return min(*ready_times_ns, *stall_times_ns, now_ns + NS_PER_S)

    def _is_starting(self, now_ns: int) -> bool:
        is_any_starting = any(queue.is_starting for queue in self._queues.values())
        return is_any_starting and now_ns < self._startup_deadline_ns

    def _select_roles(self, now_ns: int) -> tuple[CameraQueue | None, CameraQueue | None]:
        """Return the leader and the follower among the healthy cameras."""
        for queue in self._queues.values():
            period_ns, leader_period_ns = queue.period_ns, self._slower_queue.period_ns
            if (
                period_ns
                and leader_period_ns
                and period_ns > _LEADER_SWITCH_RATIO * leader_period_ns
            ):
                self._slower_queue = queue
        healthy = [queue for queue in self._queues.values() if not queue.get_failure_flag(now_ns)]
        healthy.sort(key=lambda queue: queue is not self._slower_queue)
        leader, follower, *_ = *healthy, None, None
        return leader, follower

    def _compute_ready_time_ns(
        self, frame: Frame, leader: CameraQueue, follower: CameraQueue | None
    ) -> float:
        arrived_ns = leader.arrivals_ns[frame]
        if follower is None or not follower.frames:
            return arrived_ns
        gap_ns = frame.captured_ns - follower.frames[-1].captured_ns
        if gap_ns <= follower.min_interval_ns / 2:  # The follower's next frame cannot be closer.
            return arrived_ns
        last_candidate_ns = frame.captured_ns + min(gap_ns, self._max_skew_ns)
        deadline_ns = last_candidate_ns + follower.max_latency_ns + _LATENCY_MARGIN_NS
        return min(deadline_ns, arrived_ns + self._max_wait_ns)

    def _find_newest_ready(
        self, leader: CameraQueue, follower: CameraQueue | None, now_ns: int
    ) -> Frame | None:
        for frame in leader.pending_frames:
            if self._compute_ready_time_ns(frame, leader, follower) <= now_ns:
                return frame
        return None

    def _select_follower_frame(self, leader_frame: Frame, follower: CameraQueue) -> Frame:
        nearest = find_nearest_frame(leader_frame, follower.frames) or follower.frames[-1]
        is_in_sync = abs(nearest.captured_ns - leader_frame.captured_ns) <= self._max_skew_ns
        # An out-of-sync pair runs on thermal only, so use the newest thermal frame.
        return nearest if is_in_sync or follower.camera == "rgb" else follower.frames[-1]

    def _discard_stale_frames(self, now_ns: int) -> tuple[CameraQueue | None, CameraQueue | None]:
        """Discard the frames that can no longer be matched. Return the leader and the follower."""
        leader, follower = self._select_roles(now_ns)
        for queue in self._queues.values():
            max_length = _MAX_QUEUE_LENGTH if queue in (leader, follower) else 0
            while len(queue.frames) > max_length:
                queue.discard_oldest("unpaired" if queue is follower else "dropped")
        if leader and leader.frames:
            candidates = leader.pending_frames or [leader.frames[-1]]
            oldest_kept = self._find_newest_ready(leader, follower, now_ns) or candidates[-1]
            while leader.frames[0] is not oldest_kept:
                leader.discard_oldest("unpaired" if self._is_starting(now_ns) else "dropped")
            while (
                follower
                and len(follower.frames) > 1
                and follower.frames[1].captured_ns <= oldest_kept.captured_ns
            ):
                follower.discard_oldest("unpaired")
        return leader, follower
