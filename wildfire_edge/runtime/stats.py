"""The statistics of a run, as the status line and the live page show them."""

import threading
import time
from collections import Counter, deque
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from wildfire_edge.core.health import State
from wildfire_edge.core.telemetry_sample import TelemetrySample
from wildfire_edge.runtime.observation import MAX_RESULT_AGE_S, Observation
from wildfire_edge.sources.feed import Feed

if TYPE_CHECKING:
    from wildfire_edge.runtime.sink import QueuedSink

_HISTORY_S = 30.0
_RATE_WINDOW_S = 2.0
_TELEMETRY_TIMEOUT_S = 3.0


class _LatencySample(NamedTuple):
    time_s: float
    latency_ms: float
    state: State


class PipelineStats:
    """Counters and recent latencies of a run. Any thread may read them."""

    def __init__(self, feed: Feed) -> None:
        self.latest: Observation | None = None
        self.frame_count = self.fire_frame_count = self.unreadable_frame_count = 0
        self.state_counts: Counter[State] = Counter()
        self.is_input_complete = False
        """Whether the run reached the end of the feed, rather than being stopped."""
        self.sinks: list[QueuedSink] = []
        """The queue of each open sink, with its `written_count`, `dropped_count` and `error`."""
        self._is_live = feed.is_live
        self._history: deque[_LatencySample] = deque()
        self._lock = threading.Lock()
        self._telemetry: tuple[float, TelemetrySample | None] = (0, None)

    @property
    def telemetry(self) -> TelemetrySample | None:
        """The latest power and temperature sample, or None if it is over 3 s old."""
        received_s, sample = self._telemetry
        return sample if time.monotonic() - received_s < _TELEMETRY_TIMEOUT_S else None

    def set_telemetry(self, sample: TelemetrySample | None) -> None:
        """Store a power and temperature sample for the status line and the recording."""
        self._telemetry = time.monotonic(), sample

    def add_observation(self, observation: Observation) -> None:
        """Count one observation. This is cheap enough for the inference thread."""
        now_s, result = time.monotonic(), observation.result
        with self._lock:
            self.latest = observation
            self.frame_count += 1
            self.state_counts[result.state] += 1
            self.unreadable_frame_count += bool(observation.pair.error_messages)
            self._history.append(_LatencySample(now_s, observation.latency_ms, result.state))
            while self._history[0].time_s < now_s - _HISTORY_S:
                self._history.popleft()

    def count_fire(self, observation: Observation) -> None:
        """Count the observation if it shows fire. On a stream, this waits for its tiles."""
        self.fire_frame_count += bool(observation.result.shows_fire)

    def get_snapshot(self) -> dict[str, Any]:
        """Return the current status as a JSON-ready dict. A stale live result reads as blind."""
        with self._lock:
            latest, history = self.latest, list(self._history)
        now_s = time.monotonic()
        recent = [
            sample
            for sample in history
            if sample.state is not State.BLIND and sample.time_s > now_s - _RATE_WINDOW_S
        ]
        rate_hz = (len(recent) - 1) / (recent[-1].time_s - recent[0].time_s) if recent[1:] else 0.0
        telemetry = self.telemetry
        snapshot: dict[str, Any] = {
            "name": None,
            "state": State.BLIND,
            "summary": "CANNOT SEE: waiting for the first frame",
            "flags": [],
            "fire": False,
            "fire_pixels": None,
            "skew_ms": None,
            "rate_hz": rate_hz,
            "latency_ms": median(sample.latency_ms for sample in recent) if recent else None,
            "dropped": {
                "camera": latest.dropped if latest else 0,
                **{sink.name: sink.dropped_count for sink in self.sinks},
            },
            "history": [
                (round(time_s - now_s, 2), round(latency_ms, 1), state)
                for time_s, latency_ms, state in history
            ],
            "power": telemetry and telemetry.format_summary(rate_hz),
        }
        if latest and self._is_live and (age_s := now_s - history[-1].time_s) > MAX_RESULT_AGE_S:
            snapshot["summary"] = f"CANNOT SEE: no result for {age_s:.0f} s"
        elif latest:
            result = latest.result
            snapshot.update(
                name=latest.pair.name,
                state=result.state,
                summary=result.summary(),
                flags=result.flags,
                fire=bool(result.shows_fire),
                fire_pixels=result.fire_area,
                skew_ms=latest.pair.skew_ms,
            )
        return snapshot

    def __str__(self) -> str:
        states = ", ".join(f"{self.state_counts[state]} {state}" for state in State)
        noun = "frame" if self.frame_count == 1 else "frames"
        return f"{self.frame_count} {noun} ({states}), {self.fire_frame_count} with fire"
