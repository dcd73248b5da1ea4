"""Sample power and temperature on a background thread, so that sensors cannot delay inference."""

import logging
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager

from wildfire_edge.core.telemetry_sample import TelemetrySample
from wildfire_edge.jetson import board, tegrastats

log = logging.getLogger(__name__)

TelemetrySource = Callable[[float, threading.Event], Generator[TelemetrySample, None, None]]
"""Takes `interval_s` and `stop_event`, and yields samples until the event is set."""

RETRY_INTERVAL_S = 10.0
_JOIN_TIMEOUT_S = 0.15


def select_telemetry_source(backend: str) -> TelemetrySource | None:
    """Return tegrastats on a Jetson, NVML for another machine's GPU backend, or else None."""
    if board.find_jetson():
        return tegrastats.read_samples
    return None if backend == "cpu" else _read_nvml_samples


def _read_nvml_samples(
    interval_s: float, stop_event: threading.Event
) -> Generator[TelemetrySample, None, None]:
    from wildfire_edge.jetson import nvml

    return nvml.read_samples(interval_s, stop_event)


@contextmanager
def monitor_telemetry(
    source: TelemetrySource, interval_s: float, on_sample: Callable[[TelemetrySample | None], None]
) -> Iterator[None]:
    """Pass each sample to `on_sample` from a background thread while the context is active.

    If the source fails, call `on_sample(None)` and retry after RETRY_INTERVAL_S.
    """
    stop_event = threading.Event()

    def poll_source() -> None:
        has_logged_failure = False
        while not stop_event.is_set():
            try:
                with closing(source(interval_s, stop_event)) as samples:
                    for sample in samples:
                        has_logged_failure = False
                        on_sample(sample)
            except Exception as error:  # No telemetry failure may stop inference.
                if not has_logged_failure:
                    reason = str(error).rstrip(".")
                    log.warning("No power or temperatures: %s.", reason, exc_info=True)
                has_logged_failure = True
                on_sample(None)
            stop_event.wait(RETRY_INTERVAL_S)

    thread = threading.Thread(target=poll_source, name="telemetry", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_JOIN_TIMEOUT_S)
