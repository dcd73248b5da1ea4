"""Measure power, energy per frame and temperature during a benchmark run."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import fmean

from wildfire_edge.bench.report import PowerStats
from wildfire_edge.core.telemetry_sample import TelemetrySample
from wildfire_edge.jetson.telemetry import monitor_telemetry, select_telemetry_source

INTERVAL_S = 0.25
SETTLE_S = 1.5
"""Samples before this time are discarded: a sensor averages over up to one second."""
WINDOW_S = 3.0


class PowerMeter:
    """A context manager that samples the backend's power and temperature sensors."""

    def __init__(self, backend: str) -> None:
        self._sensors, self._exit_stack = select_telemetry_source(backend), ExitStack()
        self._samples: list[tuple[float, TelemetrySample]] = []
        self._frame_times_s: list[float] = []
        self._has_working_sensors = self._sensors is not None

    def __enter__(self) -> "PowerMeter":
        if self._sensors:
            self._exit_stack.enter_context(
                monitor_telemetry(self._sensors, INTERVAL_S, self.add_sample)
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def add_sample(self, sample: TelemetrySample | None) -> None:
        """Store one telemetry sample. None means that the sensors have stopped working."""
        self._has_working_sensors = sample is not None
        if sample:
            self._samples.append((time.monotonic(), sample))

    def count_frame(self) -> None:
        """Record that a frame has produced a mask."""
        self._frame_times_s.append(time.monotonic())

    def finish(self, extra_frames: Iterator[bool]) -> PowerStats | None:
        """Return the statistics, or None without sensors.

        A run shorter than `SETTLE_S + WINDOW_S` is extended, untimed. Each step of `extra_frames`
        must process one frame and yield whether it produced a mask.
        """
        window_start_s = self._frame_times_s[0] + SETTLE_S
        while self._has_working_sensors and (
            time.monotonic() < window_start_s + WINDOW_S or not self._samples
        ):
            if (has_mask := next(extra_frames, None)) is None:
                break
            if has_mask:
                self.count_frame()
        if not (timed_samples := list(self._samples)):
            return None
        samples = [sample for _, sample in timed_samples]
        # Measure between frame ends, not over the window, since one frame may take seconds.
        frame_times_s = [time_s for time_s in self._frame_times_s if time_s >= window_start_s]
        frame_times_s = frame_times_s if frame_times_s[1:] else self._frame_times_s[-2:]
        watts = [
            sample.power_w
            for time_s, sample in timed_samples
            if time_s >= window_start_s and sample.power_w
        ]
        frame_period_s = (frame_times_s[-1] - frame_times_s[0]) / max(1, len(frame_times_s) - 1)
        peaks_c: dict[str, float] = {}
        for sample in samples:
            for name, celsius in sample.temperatures_c.items():
                peaks_c[name] = max(celsius, peaks_c.get(name, celsius))
        causes = [sample.throttled_by for sample in samples if sample.throttled_by is not None]
        modes = dict.fromkeys(sample.power_mode for sample in samples if sample.power_mode)
        return PowerStats(
            of=samples[-1].power_of,
            mean_w=round(fmean(watts), 3) if watts else None,
            peak_w=max(watts, default=None),
            frame_mj=round(1e3 * fmean(watts) * frame_period_s, 3) if watts else None,
            peak_temperatures_c=peaks_c,
            throttled_share=round(fmean(map(bool, causes)), 3) if causes else None,
            throttled_by=sorted({cause for sample_causes in causes for cause in sample_causes}),
            mode=", then ".join(modes) or None,
        )
