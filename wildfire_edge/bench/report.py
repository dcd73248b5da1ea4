"""The schema of wf-bench's JSON report, which docs/formats.md describes."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat, computed_field, field_validator, model_validator

from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.schema import Schema, check_format_version
from wildfire_edge.core.text_io import read_text

REPORT_VERSION = 3
DEFAULT_RATE_HZ = 30.0
MAX_MISSED_FRACTION = 0.01
"""A run meets its deadline if at most this fraction of its frames is late, dropped or blind."""


class LatencyStats(Schema):
    """Percentiles and the maximum of a set of durations, in milliseconds."""

    p50: float
    p95: float
    p99: float
    worst: float

    @classmethod
    def from_samples(cls, times_ms: Sequence[float]) -> "LatencyStats":
        """Summarize a non-empty sequence of durations."""
        p50, p95, p99, worst = np.percentile(times_ms, [50, 95, 99, 100]).round(4).tolist()
        return cls(p50=p50, p95=p95, p99=p99, worst=worst)


class PowerStats(Schema):
    """Power, energy and temperature during a run. None means that the machine has no sensor."""

    of: str
    """The measured component: a Jetson's power rails by name, or the graphics card."""
    mean_w: float | None
    peak_w: float | None
    frame_mj: float | None
    """Total energy, idle draw included, divided by the number of frames that produced a mask."""
    peak_temperatures_c: dict[str, float]
    throttled_share: float | None
    """The fraction of telemetry samples that showed throttling."""
    throttled_by: list[str]
    mode: str | None


class BenchmarkResult(Schema):
    """The measurements of one run: one model, on one backend, with one way of passing frames."""

    name: str
    """The key that matches runs between reports. It omits the hash of the weights."""
    model: str
    backend: str
    precision: str
    runner: str
    span: str
    """The start and end points of `total`, such as "capture to mask"."""
    total: LatencyStats
    stages: dict[str, LatencyStats] = Field(default_factory=dict)
    stage_means_ms: dict[str, float] = Field(default_factory=dict)
    """The mean duration of each stage. Their sum is the mean of `samples_ms`."""
    capture_to_alert: LatencyStats | None = None
    """The latency that `AlertLatencySink` measures. None for a run without sinks."""
    gpu_stages: dict[str, LatencyStats] = Field(default_factory=dict)
    layers_ms: dict[str, float] = Field(default_factory=dict)
    samples_ms: list[float] = Field(min_length=1)
    ended_s: list[float]
    """The end time of each sample, from the start of timing."""
    throughput_fps: float
    deadline_misses: int
    """The number of results that took longer than one frame period."""
    dropped: int = 0
    blind: int = 0
    """The number of results without a mask. They skip inference, so they are not samples."""
    degraded: int = 0
    faults: list[str] = Field(default_factory=list)
    """The flags of the `degraded` samples, which may be faster because a camera is missing."""
    tiles_per_frame: float = 0.0
    """The mean number of RGB-only tiles that ran. Only "frames to last tile" times them."""
    skew: LatencyStats | None = None
    """The absolute difference between the two cameras' capture times."""
    sink_drops: dict[str, int] = Field(default_factory=dict)
    resident_mib: float
    resident_growth_mib: float
    background_cpu_cores: float | None = None
    """The mean number of CPU cores that other processes used during the run."""
    gpu_memory_mib: int | None = None
    power: PowerStats | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def meets_deadline(self) -> bool:
        """Whether at most `MAX_MISSED_FRACTION` of the frames were late, dropped or blind."""
        lost_count = self.dropped + self.blind
        frame_count = len(self.samples_ms) + lost_count
        return self.deadline_misses + lost_count <= MAX_MISSED_FRACTION * frame_count

    @model_validator(mode="before")
    @classmethod
    def _discard_computed_field(cls, fields: object) -> object:
        if isinstance(fields, dict):
            return {key: value for key, value in fields.items() if key != "meets_deadline"}
        return fields

    @field_validator("total")
    @classmethod
    def _require_positive_total(cls, total: LatencyStats) -> LatencyStats:
        if min(total.p50, total.p99, total.worst) <= 0:
            raise ValueError("the total latency must be greater than 0")
        return total


class BenchmarkReport(Schema):
    """The results of one wf-bench invocation and the conditions under which they were measured."""

    version: Literal[1, 2, 3] = 3
    date: datetime | None = None
    """The start time in UTC. This and the next two fields are None before version 3."""
    command: str | None = None
    """The command line, with passwords redacted."""
    load_average: list[float] | None = None
    """The system's 1, 5 and 15 minute load averages at the start."""
    frames: str
    """A description of the input frames, including whether they were simulated."""
    rate_hz: PositiveFloat
    machine: dict[str, str | int | float | None]
    runs: list[BenchmarkResult] = Field(min_length=1)
    skipped: list[str] = Field(default_factory=list)
    """Each variant that could not run, with the reason."""

    @classmethod
    def load(cls, path: Path) -> "BenchmarkReport":
        """Read a JSON report. Raise WildfireError if it is invalid or of a newer version."""
        text = read_text(path, "report")
        try:
            document = json.loads(text)
            # The legacy format, identified by its "latency_ms" key, has no per-frame samples.
            if isinstance(document, dict) and "latency_ms" in document:
                raise ValueError("it is from an earlier release. Run wf-bench again.")
            check_format_version(document, REPORT_VERSION, path)
            return cls.model_validate(document)
        except (ValueError, RecursionError) as error:
            raise WildfireError(
                f"Expected a report from wf-bench --json; cannot read {path}: "
                f"{format_validation_error(error):.200}"
            ) from error

    @property
    def deadline_ms(self) -> float:
        """The latency deadline, which is one frame period."""
        return 1e3 / self.rate_hz

    @property
    def machine_summary(self) -> str:
        """The entries of `machine`, formatted as one line."""
        return ", ".join(f"{key} {value or 'none'}" for key, value in self.machine.items())
