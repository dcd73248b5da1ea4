"""Format a report as rows and lines of text, for both the terminal and the HTML page."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from wildfire_edge.bench.compare import MetricChange
from wildfire_edge.bench.report import (
    MAX_MISSED_FRACTION,
    BenchmarkReport,
    BenchmarkResult,
    LatencyStats,
)
from wildfire_edge.runtime.tracking.tracker import CONFIRM_FRAMES

TableRows = list[list[str]]
"""The first row is the header."""


def _format_latency(latency: LatencyStats) -> list[str]:
    return [f"{value:.2f}" for value in latency.model_dump().values()]


def _format_optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def format_summary_rows(report: BenchmarkReport) -> TableRows:
    """Return each run's latency, throughput, deadline misses and verdict."""
    misses_heading = f"over {report.deadline_ms:.3g} ms"
    header = ["run (ms)", *LatencyStats.model_fields, "frames/s", misses_heading, "deadline"]
    return [header] + [
        [
            run.name,
            *_format_latency(run.total),
            f"{run.throughput_fps:.1f}",
            f"{run.deadline_misses} of {len(run.samples_ms)}",
            "met" if run.meets_deadline else "MISSED",
        ]
        for run in report.runs
    ]


def format_power_rows(report: BenchmarkReport) -> TableRows:
    """Return each run's power and temperature, or no rows if none was measured."""
    rows = [
        [
            run.name,
            _format_optional(power.mean_w, ".1f"),
            _format_optional(power.peak_w, ".1f"),
            _format_optional(power.frame_mj, ".1f"),
            _format_optional(max(power.peak_temperatures_c.values(), default=None), ".0f"),
            _format_optional(power.throttled_share, ".0%"),
            power.mode or "-",
        ]
        for run in report.runs
        if (power := run.power)
    ]
    header = ["run", "mean W", "peak W", "mJ/frame", "peak °C", "throttled", "mode"]
    return [header, *rows] if rows else []


def format_stage_rows(run: BenchmarkResult) -> TableRows:
    """Return the stages, whose means add up to the total's, then the other timings of `run`."""
    means_ms = {**run.stage_means_ms, run.span: fmean(run.samples_ms)}
    latencies = {**run.stages, run.span: run.total}
    latencies |= {"capture to alert": run.capture_to_alert} if run.capture_to_alert else {}
    latencies |= {f"on the GPU: {stage}": latency for stage, latency in run.gpu_stages.items()}
    latencies |= {"skew between cameras": run.skew} if run.skew else {}
    return [["stage (ms)", "mean", *LatencyStats.model_fields]] + [
        [name, _format_optional(means_ms.get(name), ".2f"), *_format_latency(latency)]
        for name, latency in latencies.items()
    ]


def format_layer_rows(run: BenchmarkResult, max_layers: int) -> TableRows:
    """Return the `max_layers` slowest layers, and the sum of the others."""
    layers = sorted(run.layers_ms.items(), key=lambda layer: -layer[1])
    if others := layers[max_layers:]:
        layers[max_layers:] = [(f"{len(others)} others", sum(time_ms for _, time_ms in others))]
    total_ms = sum(run.layers_ms.values()) or 1
    rows = [[name, f"{time_ms:.3f}", f"{time_ms / total_ms:.1%}"] for name, time_ms in layers]
    return [["layer", "ms", "of total"], *rows]


def format_change_rows(changes: Sequence[MetricChange]) -> TableRows:
    """Return the comparison with a baseline."""
    return [["run", "metric", "baseline", "current", ""]] + [
        [
            change.run_name,
            change.metric,
            change.baseline,
            change.current,
            "REGRESSION" if change.is_regression else "ok",
        ]
        for change in changes
    ]


def format_run_notes(run: BenchmarkResult) -> Iterator[str]:
    """Yield lines on the model, memory, load, power and lost frames of `run`."""
    yield f"{run.model}; {run.runner}"
    on_gpu = "" if run.gpu_memory_mib is None else f"; {run.gpu_memory_mib} MiB in use on the GPU"
    yield (
        f"Memory: {run.resident_mib:.0f} MiB resident, {run.resident_growth_mib:+.1f} MiB while "
        f"timed{on_gpu}"
    )
    if run.background_cpu_cores is not None:
        yield f"CPU use by other processes while timed: {run.background_cpu_cores:.1f} cores"
    if power := run.power:
        temperatures = power.peak_temperatures_c.items()
        peaks = ", ".join(f"{sensor} {celsius:.0f}" for sensor, celsius in temperatures)
        yield f"Power sensor: {power.of or 'none'}. Peak °C: {peaks or 'unknown'}"
        if power.throttled_by:
            yield f"THROTTLED by {' and '.join(power.throttled_by)}, which increases these times"
    if run.dropped or run.blind or run.span.startswith("capture"):
        yield f"Frames dropped: {run.dropped}. Blind results, which are not timed: {run.blind}"
    if run.tiles_per_frame:
        yield f"RGB-only tiles per frame, after the mask: {run.tiles_per_frame:g}"
    if run.degraded:
        yield f"Degraded results among those timed: {run.degraded} ({', '.join(run.faults)})"
    if run.sink_drops:
        drops = ", ".join(f"{sink} {count}" for sink, count in run.sink_drops.items())
        yield f"Dropped by sinks: {drops}"
    if run.capture_to_alert:
        yield (
            f"Capture to alert: from a fire's first frame until {CONFIRM_FRAMES} results confirm "
            "its track. Geolocation, the alert rate limit and the radio link add to it"
        )


def format_report_notes(report: BenchmarkReport) -> Iterator[str]:
    """Yield the verdict and the conditions under which `report` was measured."""
    met_count = sum(run.meets_deadline for run in report.runs)
    yield (
        f"Verdict: {met_count} of {len(report.runs)} runs met the {report.rate_hz:g} Hz deadline "
        f"(at most {MAX_MISSED_FRACTION:.0%} of frames late, dropped or blind)"
    )
    yield f"Frames: {report.frames}"
    yield f"Machine: {report.machine_summary}"
    if report.load_average:
        loads = ", ".join(f"{load:.2f}" for load in report.load_average)
        yield f"Load average at the start (1, 5, 15 min): {loads}"
    if report.date:
        yield f"Date: {report.date.isoformat()}"
    if report.command:
        yield f"Command: {report.command}"
