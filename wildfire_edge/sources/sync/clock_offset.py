"""Convert a source's timestamps to the host clock, using frame arrival times."""

from collections import deque
from collections.abc import Callable

from wildfire_edge.core.frames import NS_PER_MS, NS_PER_S

_WINDOW_NS = 5 * NS_PER_S
_MIN_HOST_DELAY_NS = -50 * NS_PER_MS  # Some drivers timestamp one frame period ahead.
_MAX_HOST_DELAY_NS = 500 * NS_PER_MS
_MAX_CLOCK_DRIFT = 1000e-6
_JUMP_THRESHOLD_NS = 500 * NS_PER_MS
_SETTLING_TIME_NS = 2 * NS_PER_S  # A stream may start with a burst of buffered frames.
_DRIFT_WARNING_THRESHOLD_NS = 20 * NS_PER_MS


class ClockOffsetEstimator:
    """A sliding-window minimum filter over arrival time minus source timestamp.

    Latency is never negative, so the minimum is the best estimate of the clock offset. Constant
    latency is indistinguishable from offset; the rig's `time_offset_ms` corrects for it.
    """

    def __init__(self, reports_host_time: bool, log_warning: Callable[[str], None]) -> None:
        self.is_estimated = not reports_host_time
        self._reports_host_time, self._log_warning = reports_host_time, log_warning
        # Monotonic queue of (arrival, delay); the first entry has the window's minimum delay.
        self._window: deque[tuple[int, int]] = deque()
        self._last_timestamp_ns: int | None = None
        self._started_ns = self._last_arrival_ns = self._offset_ns = 0
        self._drift_reference: tuple[int, int] | None = None  # (arrival, offset)
        self._drift_threshold_ns = _DRIFT_WARNING_THRESHOLD_NS
        self._was_reset = False

    def convert_to_host(self, timestamp_ns: int, arrived_ns: int) -> int:
        """Update the offset estimate with one frame and return its host-clock capture time."""
        is_reset = self._last_timestamp_ns is not None and timestamp_ns <= self._last_timestamp_ns
        if is_reset and not self._was_reset:
            self._log_warning(
                "the source clock restarted or stopped; re-estimating it from arrival times"
            )
        is_continuous = not is_reset and self._last_timestamp_ns is not None
        if not is_continuous:
            self._window.clear()
            self._started_ns, self._drift_reference = arrived_ns, None
        self._last_timestamp_ns, self._was_reset = timestamp_ns, is_reset

        delay_ns = arrived_ns - timestamp_ns
        while self._window and self._window[-1][1] >= delay_ns:
            self._window.pop()
        self._window.append((arrived_ns, delay_ns))
        while self._window[0][0] < arrived_ns - _WINDOW_NS:
            self._window.popleft()
        offset_ns = self._window[0][1]
        if is_continuous:
            # Limit offset growth to _MAX_CLOCK_DRIFT. Faster growth is queueing delay, not drift.
            max_growth_ns = round((arrived_ns - self._last_arrival_ns) * _MAX_CLOCK_DRIFT)
            offset_ns = min(offset_ns, self._offset_ns + max_growth_ns)
        step_ns = offset_ns - self._offset_ns
        self._offset_ns, self._last_arrival_ns = offset_ns, arrived_ns

        if self._reports_host_time:
            was_estimated = self.is_estimated
            self.is_estimated = not _MIN_HOST_DELAY_NS <= offset_ns <= _MAX_HOST_DELAY_NS
            # High latency can be transient, but a future timestamp rules out the host clock.
            self._reports_host_time = offset_ns >= _MIN_HOST_DELAY_NS
            if self.is_estimated and not was_estimated:
                self._drift_reference = None
                self._log_warning(
                    f"the source clock is {-offset_ns / NS_PER_S:+.3f} s off; corrected"
                )
        if not self.is_estimated:
            return timestamp_ns
        self._warn_on_jump_or_drift(offset_ns, step_ns, arrived_ns)
        return timestamp_ns + offset_ns

    def _warn_on_jump_or_drift(self, offset_ns: int, step_ns: int, now_ns: int) -> None:
        if self._drift_reference is None or now_ns - self._started_ns < _SETTLING_TIME_NS:
            self._drift_reference = now_ns, offset_ns
        elif abs(step_ns) > _JUMP_THRESHOLD_NS:
            self._drift_reference = now_ns, offset_ns
            self._log_warning(f"the source clock jumped by {-step_ns / NS_PER_S:+.3f} s; corrected")
        elif abs(drift_ns := self._drift_reference[1] - offset_ns) > self._drift_threshold_ns:
            self._drift_threshold_ns *= 4
            elapsed_s = (now_ns - self._drift_reference[0]) / NS_PER_S
            self._log_warning(
                f"the source clock has drifted {drift_ns / NS_PER_MS:+.0f} ms in "
                f"{elapsed_s:.0f} s; corrected"
            )
