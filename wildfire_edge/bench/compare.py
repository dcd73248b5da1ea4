"""Compare a benchmark report with a baseline report."""

from dataclasses import dataclass

from wildfire_edge.bench.report import BenchmarkReport, BenchmarkResult
from wildfire_edge.core.errors import WildfireError

DEFAULT_TOLERANCE = 0.1
_NOISY_METRIC_TOLERANCE_FACTOR = 3  # Tail latency and power readings vary more than a median.
_MIN_SAMPLES_FOR_P99 = 100
_LOSS_ABSOLUTE_TOLERANCE = 0.01


@dataclass(frozen=True)
class MetricChange:
    """The formatted baseline and current values of one metric of one run."""

    run_name: str
    metric: str
    baseline: str
    current: str
    is_regression: bool


def compare_reports(
    baseline: BenchmarkReport, report: BenchmarkReport, tolerance: float
) -> list[MetricChange]:
    """Compare the runs that have the same name. `tolerance` is the allowed relative increase.

    A baseline run that is missing from `report` is a regression.

    Raises:
        WildfireError: If the reports differ in their input frames or frame rate.
    """
    if (baseline.frames, baseline.rate_hz) != (report.frames, report.rate_hz):
        raise WildfireError(
            f"Cannot compare different workloads: the baseline has {baseline.frames} at "
            f"{baseline.rate_hz:g} Hz, and this report {report.frames} at {report.rate_hz:g} Hz. "
            "Use the same options for both."
        )
    runs, changes = {run.name: run for run in report.runs}, []
    for baseline_run in baseline.runs:
        if run := runs.get(baseline_run.name):
            changes += _compare_runs(baseline_run, run, tolerance)
        else:
            changes.append(MetricChange(baseline_run.name, "run", "timed", "missing", True))
    return changes


def _compare_runs(
    baseline: BenchmarkResult, run: BenchmarkResult, tolerance: float
) -> list[MetricChange]:
    noisy_tolerance = _NOISY_METRIC_TOLERANCE_FACTOR * tolerance
    metrics = [("p50 ms", baseline.total.p50, run.total.p50, tolerance)]
    if min(len(baseline.samples_ms), len(run.samples_ms)) >= _MIN_SAMPLES_FOR_P99:
        metrics.append(("p99 ms", baseline.total.p99, run.total.p99, noisy_tolerance))
    metrics.append(("resident MiB", baseline.resident_mib, run.resident_mib, tolerance))
    if baseline.power and run.power and baseline.power.of == run.power.of:
        old_mj, new_mj = baseline.power.frame_mj, run.power.frame_mj
        if old_mj and new_mj:
            metrics.append(("mJ/frame", old_mj, new_mj, noisy_tolerance))

    changes = []
    for metric, old, new, metric_tolerance in metrics:
        text = f"{new:.2f} ({new / old - 1:+.0%})" if old else f"{new:.2f}"
        is_regression = new > old * (1 + metric_tolerance)
        changes.append(MetricChange(run.name, metric, f"{old:.2f}", text, is_regression))
    new_losses = _compute_loss_fractions(run)
    for metric, old in _compute_loss_fractions(baseline).items():
        new = new_losses[metric]
        if old or new:
            is_regression = new > old * (1 + tolerance) + _LOSS_ABSOLUTE_TOLERANCE
            changes.append(
                MetricChange(run.name, metric, f"{old:.1%}", f"{new:.1%}", is_regression)
            )
    return changes


def _compute_loss_fractions(run: BenchmarkResult) -> dict[str, float]:
    """Return the fractions of frames with skipped work, which biases the measured latency low."""
    lost_count, timed_count = run.dropped + run.blind, len(run.samples_ms)
    return {
        "dropped or blind": lost_count / (lost_count + timed_count),
        "degraded": run.degraded / timed_count,
        "dropped by a sink": max(run.sink_drops.values(), default=0) / timed_count,
    }
