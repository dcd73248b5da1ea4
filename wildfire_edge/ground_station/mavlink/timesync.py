"""Estimate a MAVLink device's clock offset, and store samples by device timestamp."""

import math
from bisect import bisect_left
from typing import Generic, TypeVar

SampleT = TypeVar("SampleT")

MAX_SAMPLE_GAP_S = 0.6
_MAX_SAMPLES = 4000
_MAX_CLOCK_DRIFT = 200e-6
_MAX_REORDERING_S = 2.0  # A larger backward timestamp step means that the device rebooted.
_TIMESYNC_TIMEOUT_S = 10.0


class BootClock:
    """Lower and upper bounds on the offset of host time from a device's time since boot.

    A message arrives after its timestamp, which gives an upper bound. A TIMESYNC response is
    timestamped after the request was sent, which gives a lower bound. Queueing delay changes
    neither. Both bounds widen over time at _MAX_CLOCK_DRIFT.
    """

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lower_s, self._upper_s = -math.inf, math.inf
        self._max_timestamp_s = self._last_timesync_s = -math.inf
        self._last_update_s = 0.0

    def add_timestamp(self, timestamp_s: float, arrived_s: float) -> bool:
        """Update the upper bound. Return True if the device rebooted, invalidating old samples."""
        if has_rebooted := timestamp_s < self._max_timestamp_s - _MAX_REORDERING_S:
            self._reset()
        max_drift_s = abs(arrived_s - self._last_update_s) * _MAX_CLOCK_DRIFT
        self._upper_s = min(self._upper_s + max_drift_s, arrived_s - timestamp_s)
        self._lower_s -= max_drift_s
        if arrived_s - self._last_timesync_s > _TIMESYNC_TIMEOUT_S or self._lower_s > self._upper_s:
            self._lower_s = -math.inf
        self._max_timestamp_s = max(self._max_timestamp_s, timestamp_s)
        self._last_update_s = arrived_s
        return has_rebooted

    def add_timesync(self, requested_s: float, timestamp_s: float, arrived_s: float) -> None:
        """Update both bounds from a TIMESYNC round trip."""
        if abs(timestamp_s - self._max_timestamp_s) > _MAX_REORDERING_S:
            return  # The device uses different clocks for TIMESYNC and for telemetry.
        self.add_timestamp(timestamp_s, arrived_s)
        self._lower_s = max(self._lower_s, requested_s - timestamp_s)
        self._last_timesync_s = arrived_s
        if self._lower_s > self._upper_s:  # A simulator is running slower than real time.
            self._upper_s = arrived_s - timestamp_s

    @property
    def latency_s(self) -> float:
        """The minimum one-way link latency, or 0 until it is measured."""
        return (self._upper_s - self._lower_s) / 2 if math.isfinite(self._lower_s) else 0.0

    def convert_to_device(self, host_s: float) -> float:
        """Convert a host time to the device's clock."""
        return host_s - self._upper_s + self.latency_s


class TimeSeries(Generic[SampleT]):
    """A bounded history of samples, sorted by timestamp regardless of arrival order."""

    def __init__(self) -> None:
        self._timestamps_s: list[float] = []
        self._samples: list[SampleT] = []

    def __bool__(self) -> bool:
        return bool(self._samples)

    def add(self, timestamp_s: float, sample: SampleT) -> None:
        """Insert a sample, and evict the oldest if the history is full."""
        index = bisect_left(self._timestamps_s, timestamp_s)
        self._timestamps_s.insert(index, timestamp_s)
        self._samples.insert(index, sample)
        del self._timestamps_s[:-_MAX_SAMPLES], self._samples[:-_MAX_SAMPLES]

    def is_sample_pending(self, timestamp_s: float) -> bool:
        """Return whether the next sample could still bracket `timestamp_s`."""
        return bool(self) and 0 < timestamp_s - self._timestamps_s[-1] < MAX_SAMPLE_GAP_S

    def find_bracket(self, timestamp_s: float) -> tuple[SampleT, SampleT, float] | None:
        """Return the samples before and after `timestamp_s`, and the interpolation fraction.

        Return None outside the history, or if the samples are over MAX_SAMPLE_GAP_S apart.
        """
        index = bisect_left(self._timestamps_s, timestamp_s)
        if not 0 < index < len(self._timestamps_s):
            return None
        before_s, after_s = self._timestamps_s[index - 1 : index + 1]
        if after_s - before_s > MAX_SAMPLE_GAP_S:
            return None
        fraction = (timestamp_s - before_s) / (after_s - before_s)
        return self._samples[index - 1], self._samples[index], fraction
