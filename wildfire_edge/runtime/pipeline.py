"""Run a feed through a Segmenter to a list of sinks."""

import ctypes
import gc
import logging
import math
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.pose import PoseProvider
from wildfire_edge.runtime.observation import observe
from wildfire_edge.runtime.rig_consistency import check_feed_rig, check_locator_rig
from wildfire_edge.runtime.segmenter import Segmenter
from wildfire_edge.runtime.sink import STALL_TIMEOUT_S, QueuedSink, RunContext, Sink
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.runtime.tracking.tracker import CONFIRM_FRAMES
from wildfire_edge.sources.feed import Feed

if TYPE_CHECKING:
    from wildfire_edge.runtime.mapping.locator import Locator

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.05
_HEAP_TRIM_INTERVAL_S = 10.0
_GIL_SWITCH_INTERVAL_S = 2e-4
# The fractions of stop()'s timeout after which the current frame and the queues are abandoned.
_INFERENCE_TIMEOUT_FRACTION = 1 / 3
_DRAIN_TIMEOUT_FRACTION = 0.6
_SINK_MEMBERS = ("name", "queue_size", "open", "write", "close")


class IncompleteRunError(WildfireError):
    """The run reached its end, but a sink failed or an input file was unreadable."""


class Pipeline:
    """Segments and tracks each frame pair of a feed, and delivers the observations to sinks.

    Each sink runs on its own thread behind a bounded queue. With a live feed, a slow or failing
    sink loses observations and delays nothing else. With files, the pipeline waits for it.

    >>> with Segmenter(rig=rig) as segmenter, open_feed("cam0", "cam1", rig) as feed:
    ...     stats = Pipeline(feed, segmenter, [MaskDirectorySink("out")]).run()

    Args:
        pose_provider: Returns the aircraft's pose for a frame pair. Default: the feed's provider.
        locator: Geolocates fire for all sinks. Default: no elevation model; for a
            replay, the recorded settings.
        confirm_frames: The confirmation threshold to pass to `Tracker`. None disables tracking.
        max_frames: Stop after this many observations.
    """

    def __init__(
        self,
        feed: Feed,
        segmenter: Segmenter,
        sinks: Iterable[Sink] = (),
        *,
        pose_provider: PoseProvider | None = None,
        locator: "Locator | None" = None,
        confirm_frames: int | None = CONFIRM_FRAMES,
        max_frames: int | None = None,
    ) -> None:
        sinks = tuple(sinks)
        _validate_arguments(feed, sinks, max_frames)
        check_feed_rig(feed.rig, segmenter.rig)
        check_locator_rig(locator.rig if locator else None, feed.rig, segmenter.rig)
        self.stats = PipelineStats(feed)
        """Updated during the run, and readable from any thread."""
        self.has_running_threads = False
        """Whether `run` returned before a hung source, model or sink did."""
        self._context = RunContext(
            feed, segmenter, self.stats, sinks, pose_provider or feed.pose_provider, locator
        )
        self._confirm_frames, self._max_frames = confirm_frames, max_frames
        self._has_started = False
        self._worker_done = threading.Event()
        self._stop_time_s = self._stop_timeout_s = math.inf
        self._error: BaseException | None = None

    @property
    def stopping(self) -> threading.Event:
        """The event that is set when the pipeline stops processing frames."""
        return self._context.stopping

    def run(self) -> PipelineStats:
        """Process the feed until it ends or `stop` is called, then close it and the sinks.

        KeyboardInterrupt stops the run in the same way and then propagates, as does any error
        from the feed or the segmenter.

        Raises:
            IncompleteRunError: A sink failed, or a file was unreadable. `stats` is still valid.
        """
        if self._has_started:
            raise WildfireError("This Pipeline has already run. Create a new one, with a new feed.")
        self._has_started = True
        worker = threading.Thread(target=self._process_frames, name="inference", daemon=True)
        try:
            self._open_sinks()
            worker.start()
            self._wait_for_end()
        except BaseException:
            self.stop()
            raise
        finally:
            self._shut_down(worker)
        if self._error:
            raise self._error
        self._raise_if_incomplete()
        return self.stats

    def stop(self, timeout_s: float | None = None) -> None:
        """Make `run` return after the current frame. Safe in any thread or signal handler.

        By default `run` first drains every queue. With `timeout_s` it drops what cannot be
        written in time, and returns within that time even if the model or a sink hangs.
        """
        if timeout_s is not None and not timeout_s >= 0:
            raise WildfireError(f"timeout_s must be >= 0 or None, got {timeout_s}.")
        # No lock or Event here: a signal handler may interrupt the thread that holds it.
        now_s = time.monotonic()
        if timeout_s is not None and now_s + timeout_s < self._get_deadline_s():
            self._stop_time_s, self._stop_timeout_s = now_s, timeout_s
        self._stop_time_s = min(self._stop_time_s, now_s)

    @property
    def _is_stop_requested(self) -> bool:
        return math.isfinite(self._stop_time_s)

    def _get_deadline_s(self, timeout_fraction: float = 1.0) -> float:
        return self._stop_time_s + timeout_fraction * self._stop_timeout_s

    def _open_sinks(self) -> None:
        context = self._context
        if model_change := context.feed.describe_model_change(context.segmenter.manifest):
            log.warning("%s", model_change)
        for sink in context.sinks:
            sink.open(context)
            self.stats.sinks.append(QueuedSink(sink, lossless=not context.feed.is_live))

    def _process_frames(self) -> None:
        """Run on a separate thread, so that a slow model or hung source cannot block `stop`."""
        context = self._context
        observations = observe(
            context.segmenter,
            context.feed,
            confirm_frames=self._confirm_frames,
            pose_provider=context.pose_provider,
        )
        try:
            with closing(observations):
                for observation in observations:
                    if self._is_stop_requested:
                        return
                    self.stats.add_observation(observation)
                    for sink in self.stats.sinks:
                        sink.write(observation)
                    self.stats.count_fire(observation)
                    if self.stats.frame_count == self._max_frames:
                        self.stats.is_input_complete = self._max_frames == context.feed.length
                        return
            self.stats.is_input_complete = not (self._is_stop_requested or context.feed.is_closed)
        except BaseException as error:
            self._error = error
        finally:
            self._worker_done.set()

    def _wait_for_end(self) -> None:
        last_trim_s = time.monotonic()
        while not (self._is_stop_requested or self._worker_done.wait(_POLL_INTERVAL_S)):
            if time.monotonic() - last_trim_s > _HEAP_TRIM_INTERVAL_S:
                # Otherwise glibc keeps each thread's arena at its peak size.
                ctypes.CDLL(None).malloc_trim(0)
                last_trim_s = time.monotonic()

    def _shut_down(self, worker: threading.Thread) -> None:
        # Set this first, so that the ground station's "stopped" alert is not delayed by shutdown.
        self.stopping.set()
        have_sources_stopped = self._context.feed.close()
        stall_deadline_s = time.monotonic() + STALL_TIMEOUT_S
        while worker.is_alive() and time.monotonic() < min(
            stall_deadline_s, self._get_deadline_s(_INFERENCE_TIMEOUT_FRACTION)
        ):
            worker.join(_POLL_INTERVAL_S)
        sinks = self.stats.sinks
        for sink in sinks:
            sink.request_close()
        self._wait_for_sinks(_DRAIN_TIMEOUT_FRACTION)
        for sink in sinks:
            sink.discard_queue()
        self._wait_for_sinks(1.0)
        have_sinks_closed = all(sink.is_closed for sink in sinks)
        self.has_running_threads = worker.is_alive() or not (
            have_sinks_closed and have_sources_stopped
        )

    def _wait_for_sinks(self, timeout_fraction: float) -> None:
        for sink in self.stats.sinks:
            while not (sink.is_closed or sink.is_stalled):
                remaining_s = self._get_deadline_s(timeout_fraction) - time.monotonic()
                if remaining_s <= 0:
                    return
                sink.join(min(remaining_s, _POLL_INTERVAL_S))

    def _raise_if_incomplete(self) -> None:
        for sink in self.stats.sinks:
            if sink.error or sink.is_stalled:
                reason = sink.error or "it is stalled."
                raise IncompleteRunError(
                    f"Could not write all of the {sink.name}: {reason}"
                ) from sink.error
        if (count := self.stats.unreadable_frame_count) and not self._context.feed.is_live:
            raise IncompleteRunError(f"Frames that could not be read completely: {count}.")


def _validate_arguments(feed: Feed, sinks: tuple[Sink, ...], max_frames: int | None) -> None:
    if not isinstance(feed, Feed):
        raise WildfireError(f"feed must be a Feed, as from open_feed(), got {type(feed).__name__}.")
    if max_frames is not None and not (max_frames >= 1 and max_frames % 1 == 0):
        raise WildfireError(f"`max_frames` must be an integer >= 1 or None, got {max_frames}.")
    for index, sink in enumerate(sinks):
        if missing := [member for member in _SINK_MEMBERS if not hasattr(sink, member)]:
            raise WildfireError(
                f"sinks[{index}] is not a Sink: {type(sink).__name__} lacks {', '.join(missing)}."
            )
        if not (isinstance(sink.queue_size, int) and sink.queue_size >= 0):
            raise WildfireError(
                f"sinks[{index}].queue_size must be an integer >= 0, got {sink.queue_size!r}."
            )


@contextmanager
def reduce_interpreter_pauses() -> Iterator[None]:
    """Shorten the GIL switch interval and freeze the garbage collector's existing objects.

    By default a thread waits up to 5 ms for the GIL, and a full collection traverses every object
    created at start-up. Each pause is several times a GPU's frame latency. Both settings apply to
    the whole process, so `Pipeline` leaves them to the application.
    """
    previous_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_S)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(previous_interval_s)
