"""Run a Pipeline as a process: signals, systemd, power telemetry and non-blocking logging."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import typer

from wildfire_edge.cli.queue_logging import log_through_queue
from wildfire_edge.cli.terminal_sink import format_status_line
from wildfire_edge.jetson.systemd import SystemdNotifier
from wildfire_edge.jetson.telemetry import monitor_telemetry, select_telemetry_source
from wildfire_edge.runtime.pipeline import Pipeline, reduce_interpreter_pauses
from wildfire_edge.sources.feed import Feed

_POLL_INTERVAL_S = 0.05
_TELEMETRY_INTERVAL_S = 1.0
# Measured from the signal, so that the process exits within 2 s.
_STOP_TIMEOUT_S = 1.5
_EXIT_TIMEOUT_S = 1.85
_MIN_SUMMARY_TIME_S = 0.3


class PipelineRunner:
    """Runs a pipeline on the main thread, and stops it on SIGINT or SIGTERM."""

    def __init__(self, pipeline: Pipeline, feed: Feed, backend: str) -> None:
        self.signal_number: int | None = None
        self._pipeline, self._feed, self._backend = pipeline, feed, backend
        self._signal_time_s = self._run_end_s = math.inf

    def run(self) -> None:
        """Call `Pipeline.run`, and raise what it raises."""
        try:
            with (
                self._handle_signals(),
                reduce_interpreter_pauses(),
                self._decouple_logging(),
                self._monitor_power(),
                self._notify_systemd(),
            ):
                self._pipeline.run()
        finally:
            self._run_end_s = time.monotonic()

    @contextmanager
    def enforce_shutdown_deadline(self) -> Iterator[None]:
        """Exit within 2 s of a signal, even if a thread hangs. Enclose `run` and the summary."""
        finished = threading.Event()

        def force_exit_after_deadline() -> None:
            """Call os._exit() in case printing the summary blocks on a full stdout pipe."""
            while not finished.wait(_POLL_INTERVAL_S):
                deadline_s = max(
                    self._signal_time_s + _EXIT_TIMEOUT_S, self._run_end_s + _MIN_SUMMARY_TIME_S
                )
                if time.monotonic() > deadline_s:
                    os._exit(128 + (self.signal_number or 0))

        threading.Thread(target=force_exit_after_deadline, name="exit timer", daemon=True).start()
        try:
            yield
        except typer.Exit as exit_request:
            if self._pipeline.has_running_threads:  # A normal exit would wait for them, or abort.
                os._exit(exit_request.exit_code)
            raise
        finally:
            finished.set()

    @contextmanager
    def _handle_signals(self) -> Iterator[None]:
        def handle_signal(signal_number: int, _frame: object) -> None:
            if self.signal_number is None:
                self._signal_time_s, self.signal_number = time.monotonic(), signal_number
                self._pipeline.stop(_STOP_TIMEOUT_S)

        previous_handlers = {
            number: signal.signal(number, handle_signal)
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def _decouple_logging(self) -> AbstractContextManager[None]:
        """Keep a blocked terminal from delaying a live run's masks and alerts."""
        if not self._feed.is_live:
            return nullcontext()
        return log_through_queue(
            logging.getLogger("wildfire_edge"), lambda: self._signal_time_s + _STOP_TIMEOUT_S
        )

    def _monitor_power(self) -> AbstractContextManager[None]:
        # A run on still images has no status line in which to show it.
        sensors = None if self._feed.is_still_images else select_telemetry_source(self._backend)
        if sensors is None:
            return nullcontext()
        return monitor_telemetry(sensors, _TELEMETRY_INTERVAL_S, self._pipeline.stats.set_telemetry)

    @contextmanager
    def _notify_systemd(self) -> Iterator[None]:
        stats, stopping = self._pipeline.stats, self._pipeline.stopping
        service = SystemdNotifier(lambda: f"{format_status_line(stats)} | backend {self._backend}")

        def send_notifications() -> None:
            while not stopping.wait(_POLL_INTERVAL_S):
                service.notify_progress(stats.frame_count)
            service.notify_progress(stats.frame_count)
            service.notify_stopping()

        thread = threading.Thread(target=send_notifications, name="systemd notify", daemon=True)
        thread.start()
        try:
            yield
        finally:
            thread.join(_MIN_SUMMARY_TIME_S)
