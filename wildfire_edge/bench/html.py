"""Render a report as one self-contained HTML page with SVG charts."""

import math
from collections.abc import Sequence
from html import escape

import numpy as np

from wildfire_edge.bench import tables
from wildfire_edge.bench.compare import MetricChange
from wildfire_edge.bench.report import BenchmarkReport, BenchmarkResult
from wildfire_edge.core.html import render_page, render_paragraph, render_table

_WIDTH, _HEIGHT = 480, 200
_LEFT, _TOP, _RIGHT, _BOTTOM = 46, 22, 466, 162
_BINS = 48
_MAX_LAYERS = 12
_STYLE = """
section { break-inside: avoid; }
td:first-child { white-space: normal; min-width: 9em; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24em, 100%), 1fr));
  gap: 0 2em; margin-top: .8em; }
figcaption { font-weight: 600; }
svg { width: 100%; font-size: 11px; fill: #4b5563; }
.grid { stroke: #e3e7eb; }
.bar { fill: #2f6fb3; }
.late { fill: #b42318; }
.mark { stroke: #1c2128; stroke-dasharray: 3; }
.deadline { stroke: #b42318; stroke-dasharray: 5 3; }
.line { fill: none; stroke: #2f6fb3; stroke-linejoin: round; }
"""


class _SvgPlot:
    """A chart with axes and grid lines. The y axis starts at 0."""

    def __init__(
        self, x_range: tuple[float, float], y_max: float, x_label: str, y_label: str
    ) -> None:
        self._x_range, self._y_max = x_range, y_max
        self.elements = [
            _render_text((_LEFT + _RIGHT) / 2, _HEIGHT - 4, x_label),
            _render_text(0, _TOP - 11, y_label, "start"),
        ]
        for x in _compute_ticks(*x_range):
            self.elements.append(_render_text(self.to_pixel_x(x), _BOTTOM + 15, f"{x:g}"))
        for y in _compute_ticks(0, y_max):
            self.elements.append(_render_text(_LEFT - 6, self.to_pixel_y(y) + 4, f"{y:g}", "end"))
            self.add_line("grid", (x_range[0], y), (x_range[1], y))

    def to_pixel_x(self, value: float) -> float:
        low, high = self._x_range
        return round(_LEFT + (value - low) / (high - low) * (_RIGHT - _LEFT), 1)

    def to_pixel_y(self, value: float) -> float:
        return round(_BOTTOM - value / self._y_max * (_BOTTOM - _TOP), 1)

    def add_line(self, style: str, *points: tuple[float, float]) -> None:
        path = " ".join(f"{self.to_pixel_x(x)},{self.to_pixel_y(y)}" for x, y in points)
        self.elements.append(f'<polyline class="{style}" points="{path}"/>')

    def render_figure(self, title: str) -> str:
        return (
            f'<figure><figcaption>{title}</figcaption><svg role="img" aria-label="{title}" '
            f'viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(self.elements)}</svg></figure>'
        )


def _compute_ticks(low: float, high: float) -> list[float]:
    """Return up to six tick positions at multiples of 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 5)
    return [round(i * step, 9) for i in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _render_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'


def _render_histogram(run: BenchmarkResult, deadline_ms: float) -> str:
    low, high = min(run.samples_ms), max(run.samples_ms)
    margin = max(0.04 * (high - low), 0.01 * high, 1e-3)
    span = max(0, low - margin), high + margin
    counts, edges = np.histogram(run.samples_ms, _BINS, span)
    top = max(5.0, 1.05 * counts.max())
    plot = _SvgPlot(span, top, f"{escape(run.span)}, ms", "frames")
    for count, left, right in zip(counts, edges, edges[1:], strict=False):
        height = max(2, _BOTTOM - plot.to_pixel_y(count))  # Keep a bar of one frame visible.
        if count:
            x, style = plot.to_pixel_x(left), "late" if left >= deadline_ms else "bar"
            plot.elements.append(
                f'<rect class="{style}" x="{x}" y="{_BOTTOM - height:.1f}" '
                f'width="{plot.to_pixel_x(right) - x - 1:.1f}" height="{height:.1f}"/>'
            )
    for name, value_ms, anchor in (("p50", run.total.p50, "end"), ("p99", run.total.p99, "start")):
        plot.add_line("mark", (value_ms, 0), (value_ms, top))
        plot.elements.append(
            _render_text(min(plot.to_pixel_x(value_ms), _WIDTH - 22), _TOP - 4, name, anchor)
        )
    return plot.render_figure("Distribution")


def _render_timeline(run: BenchmarkResult, deadline_ms: float) -> str:
    worst_ms = run.total.worst
    shows_deadline = deadline_ms < 2 * worst_ms
    top = 1.1 * max(worst_ms, deadline_ms if shows_deadline else 0)
    points, end_s = list(zip(run.ended_s, run.samples_ms, strict=False)), max([*run.ended_s, 1e-3])
    plot = _SvgPlot((0, end_s), top, "time, s", "ms")
    plot.add_line("line", *points)
    if shows_deadline:
        plot.add_line("deadline", (0, deadline_ms), (end_s, deadline_ms))
    deadline_note = "dashed" if shows_deadline else "off the scale"
    plot.elements.append(
        _render_text(_RIGHT, _TOP - 11, f"deadline {deadline_ms:.3g} ms, {deadline_note}", "end")
    )
    plot.elements += [
        f'<circle class="late" cx="{plot.to_pixel_x(time_s)}" '
        f'cy="{plot.to_pixel_y(time_ms)}" r="2"/>'
        for time_s, time_ms in points
        if time_ms > deadline_ms
    ]
    return plot.render_figure("Timeline")


def _render_run(run: BenchmarkResult, deadline_ms: float) -> str:
    panels = [
        _render_histogram(run, deadline_ms),
        _render_timeline(run, deadline_ms),
        render_table(tables.format_stage_rows(run)),
        render_table(tables.format_layer_rows(run, _MAX_LAYERS)),
    ]
    return (
        f"<section><h2>{escape(run.name)}</h2>{render_paragraph(tables.format_run_notes(run))}"
        f'<div class="pair">{"".join(panels)}</div></section>'
    )


def render_html(report: BenchmarkReport, changes: Sequence[MetricChange] = ()) -> bytes:
    """Return the page as UTF-8, with the comparison to a baseline if there are `changes`."""
    comparison_table = render_table(tables.format_change_rows(changes), failure_value="REGRESSION")
    parts = [
        render_table(tables.format_summary_rows(report), failure_value="MISSED"),
        f"<h2>Power and temperature</h2>{render_table(power)}"
        if (power := tables.format_power_rows(report))
        else "",
        f"<h2>Not run</h2>{render_paragraph(report.skipped)}" if report.skipped else "",
        f"<h2>Against the baseline</h2>{comparison_table}" if changes else "",
        *(_render_run(run, report.deadline_ms) for run in report.runs),
        "<p>Layers and GPU stages come from separate runs on the last frame. Profiling adds "
        "overhead, so compare layers by percentage. Memory is that of the whole process, including "
        "the frames and allocations left by earlier runs.</p>",
    ]
    return render_page("wildfire-edge: latency", _STYLE, tables.format_report_notes(report), parts)
