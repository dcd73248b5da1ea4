"""Collect the latency samples of one benchmark run, after a warm-up."""

import time
from dataclasses import dataclass
from typing import Any

import psutil

from wildfire_edge.bench.report import DEFAULT_RATE_HZ, LatencyStats
from wildfire_edge.core.progress import ProgressCallback, ignore_progress

_WARM_UP_FRAMES = 20
_MIN_FRAMES = 5


@dataclass(frozen=True)
class BenchmarkLimits:
    """The frame and time limits of a run, and the frame rate that sets its deadline."""

    max_frames: int = 500
    max_seconds: float = 30.0
    rate_hz: float = DEFAULT_RATE_HZ
    track_progress: ProgressCallback = ignore_progress


class LatencyRecorder:
    """Discards warm-up samples, then records samples until a limit is reached."""

    def __init__(self, limits: BenchmarkLimits) -> None:
        self._limits, self._warm_up_count = limits, 0
        self._start_s = time.perf_counter()
        self._start_resident_mib = self._start_background_cpu_s = 0.0
        frame_count = limits.max_frames
        self._progress = iter(limits.track_progress(range(frame_count), "Timing", frame_count))
        self.is_warm = False
        self.samples_ms: list[float] = []
        self._end_times_s: list[float] = []

    def add_sample(self, latency_ms: float) -> None:
        """Record one frame's latency, or count the frame toward the warm-up."""
        if self.is_warm:
            self.samples_ms.append(round(latency_ms, 4))
            self._end_times_s.append(round(self._elapsed_s, 6))
            next(self._progress, None)
            return
        self._warm_up_count += 1
        max_count = min(_WARM_UP_FRAMES, self._limits.max_frames)
        if self._warm_up_count >= max_count or self._elapsed_s > self._limits.max_seconds / 10:
            self.is_warm, self._start_resident_mib = True, _get_resident_mib()
            self._start_background_cpu_s = _get_background_cpu_s()
            self._start_s = time.perf_counter()

    @property
    def _elapsed_s(self) -> float:
        return time.perf_counter() - self._start_s

    @property
    def is_complete(self) -> bool:
        """Whether the frame limit or the time limit has been reached."""
        sample_count = len(self.samples_ms)
        has_timed_out = self._elapsed_s > self._limits.max_seconds and sample_count >= _MIN_FRAMES
        return has_timed_out or sample_count >= self._limits.max_frames

    def compute_statistics(self) -> dict[str, Any]:
        """End the progress bar and return the measured fields of a `BenchmarkResult`."""
        background_cores = (
            _get_background_cpu_s() - self._start_background_cpu_s
        ) / self._elapsed_s
        self._progress = iter(())
        resident_mib, deadline_ms = _get_resident_mib(), 1e3 / self._limits.rate_hz
        return {
            "total": LatencyStats.from_samples(self.samples_ms),
            "samples_ms": self.samples_ms,
            "ended_s": self._end_times_s,
            "throughput_fps": round(len(self.samples_ms) / self._end_times_s[-1], 2),
            "deadline_misses": sum(latency_ms > deadline_ms for latency_ms in self.samples_ms),
            "resident_mib": round(resident_mib, 1),
            "resident_growth_mib": round(resident_mib - self._start_resident_mib, 1),
            "background_cpu_cores": round(max(0.0, background_cores), 2),
        }


def _get_resident_mib() -> float:
    return psutil.Process().memory_info().rss / 2**20


def _get_background_cpu_s() -> float:
    """Return the CPU time that all other processes have used since boot."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system - time.process_time()
