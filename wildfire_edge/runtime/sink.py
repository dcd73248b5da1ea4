"""The Sink protocol, and the bounded queue and thread behind which each sink runs."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeVar

from wildfire_edge.core.errors import require_extra
from wildfire_edge.core.pose import PoseProvider
from wildfire_edge.core.rig import Rig
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.segmenter import Segmenter
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.sources.feed import Feed

if TYPE_CHECKING:
    from wildfire_edge.runtime.mapping.fire_map import FireMap
    from wildfire_edge.runtime.mapping.locator import Locator

log = logging.getLogger(__name__)

SinkT = TypeVar("SinkT")

STALL_TIMEOUT_S = 10.0
RECOVERY_PERIOD_S = 2.0
_WATCHDOG_INTERVAL_S = 0.5


class Sink(Protocol):
    """An output of a `Pipeline`. Any object with these members is one."""

    name: str
    """A noun for messages, such as "map"."""
    queue_size: int
    """The maximum number of observations that wait for `write`. Read after `open`.

    With 0, `write` runs on the inference thread and must return at once.
    """

    def open(self, context: "RunContext") -> None:
        """Validate the run and acquire resources. Called once, before the first frame."""

    def write(self, observation: Observation) -> None:
        """Consume one observation. Called in frame order, on the sink's own thread."""

    def close(self) -> None:
        """Flush and release resources. Called once, after the last `write`."""


@dataclass
class RunContext:
    """The pipeline components that `Sink.open` may use."""

    feed: Feed
    segmenter: Segmenter
    stats: PipelineStats
    sinks: Sequence[Sink] = ()
    pose_provider: PoseProvider | None = None
    locator: "Locator | None" = None
    """The caller's locator, if any. Sinks use `get_locator`."""
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set when the pipeline stops processing frames, before it drains the queues."""
    _fire_map: "FireMap | None" = field(default=None, init=False, repr=False)

    def get_locator(self) -> "Locator":
        """Return the caller's locator, or else the default one for the rig and the feed."""
        return self.locator or create_default_locator(self.segmenter.rig, self.feed)

    def get_fire_map(self) -> "FireMap":
        """Return the map that all sinks share. Pass it every observation with `add_once`."""
        if self._fire_map is None:
            locator = self.get_locator()  # This reports a missing extra.
            from wildfire_edge.runtime.mapping.fire_map import FireMap

            self._fire_map = FireMap(locator)
        return self._fire_map

    def find_sink(self, sink_type: type[SinkT]) -> SinkT | None:
        """Return the run's first sink of `sink_type`, or None. It may not be open yet."""
        return next((sink for sink in self.sinks if isinstance(sink, sink_type)), None)


def create_default_locator(rig: Rig, feed: Feed) -> "Locator":
    """Create a locator with the feed's geolocation settings: for a replay, the recorded ones."""
    with require_extra("flight", "Geolocation"):
        from wildfire_edge.runtime.mapping.locator import Locator

    settings = feed.geolocation
    return Locator(rig, settings.ground, settings.pose_errors, settings.heading_deg)


class QueuedSink:
    """An open sink behind a bounded queue, so that it cannot delay inference.

    With `lossless`, for files, `write` blocks while the queue is full and raises the sink's errors.
    Without, for live feeds, `write` drops the oldest observation instead. The sink then keeps
    receiving observations after an error, and each failure, stall and recovery is logged.
    """

    def __init__(self, sink: Sink, *, lossless: bool) -> None:
        self.name = sink.name
        self.written_count = self.dropped_count = 0
        self.error: Exception | None = None
        self._sink, self._queue_size, self._lossless = sink, sink.queue_size, lossless
        self._queue: deque[Observation] = deque()
        self._condition = threading.Condition()
        self._is_closing = False
        self._busy_since_s: float | None = None
        self._last_failure_s: float | None = None
        self._thread = threading.Thread(
            target=self._drain_queue, name=f"sink {self.name}", daemon=True
        )
        self._thread.start()
        # A blocked thread cannot report its own stall, and logging could block inference.
        threading.Thread(
            target=self._run_watchdog, name=f"sink {self.name} watchdog", daemon=True
        ).start()

    @property
    def is_stalled(self) -> bool:
        """Whether to stop waiting for the sink. Always False for a lossless one."""
        return not self._lossless and self._has_timed_out()

    @property
    def is_closed(self) -> bool:
        """Whether the sink's `close` has returned."""
        return not self._thread.is_alive()

    def write(self, observation: Observation) -> None:
        """Enqueue `observation`, or write it directly if the sink's `queue_size` is 0."""
        with self._condition:
            if self._lossless:
                self._condition.wait_for(lambda: len(self._queue) < max(self._queue_size, 1))
                if self.error:
                    raise self.error
            if self._is_closing:
                return
            if self._queue_size:
                if len(self._queue) == self._queue_size:
                    self._queue.popleft()
                    self.dropped_count += 1
                self._queue.append(observation)
                self._condition.notify_all()
                return
        self._write_to_sink(observation)

    def request_close(self) -> None:
        """Accept no more observations, and close the sink when the queue is empty."""
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()

    def join(self, timeout_s: float) -> bool:
        """Wait up to `timeout_s` for the sink to close, and return whether it has."""
        self._thread.join(timeout_s)
        return self.is_closed

    def discard_queue(self) -> None:
        """Drop every waiting observation."""
        with self._condition:
            self.dropped_count += len(self._queue)
            self._queue.clear()
            self._condition.notify_all()

    def _drain_queue(self) -> None:
        while (observation := self._dequeue()) is not None:
            self._write_to_sink(observation)
        try:
            self._sink.close()
        except Exception as error:
            self.error = self.error or error
        self._busy_since_s = None

    def _dequeue(self) -> Observation | None:
        with self._condition:
            self._busy_since_s = None
            self._condition.wait_for(lambda: self._queue or self._is_closing)
            self._busy_since_s = time.monotonic()
            self._condition.notify_all()
            return self._queue.popleft() if self._queue else None

    def _write_to_sink(self, observation: Observation) -> None:
        try:
            self._sink.write(observation)
        except Exception as error:  # No sink error may stop a live run.
            self._record_failure(error)
        else:
            self._record_success()

    def _record_failure(self, error: Exception) -> None:
        with self._condition:
            self.error = error
            self.dropped_count += 1
        if self._last_failure_s is None and not self._lossless:
            log.error("Cannot write the %s: %s. Retrying.", self.name, error, exc_info=error)
        self._last_failure_s = time.monotonic()

    def _record_success(self) -> None:
        self.written_count += 1
        # Require a period without failures, or an intermittent error would flood the log.
        failure_s = self._last_failure_s
        if failure_s is not None and time.monotonic() - failure_s > RECOVERY_PERIOD_S:
            self._last_failure_s = None
            if not self._lossless:
                log.info("Writing the %s again.", self.name)

    def _has_timed_out(self) -> bool:
        busy_since_s = self._busy_since_s
        return busy_since_s is not None and time.monotonic() - busy_since_s > STALL_TIMEOUT_S

    def _run_watchdog(self) -> None:
        was_stalled = False
        while not self.join(_WATCHDOG_INTERVAL_S):
            is_stalled = self._has_timed_out()
            if is_stalled and not was_stalled:
                log.error(
                    "Writing the %s has been stalled for %g s. %s.",
                    self.name,
                    STALL_TIMEOUT_S,
                    "Waiting for it" if self._lossless else "Continuing without it",
                )
            elif was_stalled and not is_stalled:
                log.info("Writing the %s is no longer stalled.", self.name)
            was_stalled = is_stalled
