"""Plot the detection rate against false alarms over the probability threshold, as inline SVG."""

from collections.abc import Mapping
from html import escape
from itertools import cycle
from typing import Any

# The Okabe-Ito palette, which is distinguishable with any type of color blindness.
_SERIES_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 20, 560, 280
_TICK_COUNT = 4


def render_threshold_chart(reports: Mapping[str, dict[str, Any]]) -> str:
    """Return an HTML figure with one curve for each named report that has a threshold curve.

    Return an empty string if no such report has a labelled fire.
    """
    curves = {
        name: report["threshold_curve"]
        for name, report in reports.items()
        if report.get("threshold_curve") and report["all"]["model"]["fires"]
    }
    if not curves:
        return ""
    rates = (point["false_alarms_per_frame"] for curve in curves.values() for point in curve)
    max_rate = max(rates) or 1.0
    elements, legend = _render_axes(max_rate), []
    for (name, curve), color in zip(curves.items(), cycle(_SERIES_COLORS)):
        thresholds_by_position: dict[tuple[int, int], list[float]] = {}
        for point in curve:
            x = round(_LEFT + _WIDTH * point["false_alarms_per_frame"] / max_rate)
            y = round(_TOP + _HEIGHT * (1 - point["fires_found"] / point["fires"]))
            thresholds_by_position.setdefault((x, y), []).append(point["threshold"])
        points = " ".join(f"{x},{y}" for x, y in thresholds_by_position)
        elements.append(f'<polyline points="{points}" fill="none" stroke="{color}"/>')
        for (x, y), thresholds in thresholds_by_position.items():
            elements.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{color}"/>')
            elements.append(f'<text x="{x + 6}" y="{y - 6}" fill="{color}">{thresholds[0]}</text>')
        legend.append(f'<b style="color:{color}">{escape(name)}</b>')
    return (
        f'<figure><svg role="img" viewBox="0 0 {_LEFT + _WIDTH + 50} {_TOP + _HEIGHT + 45}" '
        f'style="max-width:44em" font-size="12">{"".join(elements)}</svg>'
        f"<figcaption>{', '.join(legend)}. Each point is labelled with the lowest probability "
        "threshold that gives it.</figcaption></figure>"
    )


def _render_axes(max_rate: float) -> list[str]:
    bottom, elements = _TOP + _HEIGHT, []
    for tick in range(_TICK_COUNT + 1):
        fraction = tick / _TICK_COUNT
        rate = max_rate * fraction
        x, y = _LEFT + _WIDTH * fraction, bottom - _HEIGHT * fraction
        elements += [
            f'<path d="M{x} {_TOP}V{bottom}M{_LEFT} {y}h{_WIDTH}" stroke="#d0d7de"/>',
            f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{rate:.3g}</text>',
            f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{fraction:.0%}</text>',
        ]
    return [
        *elements,
        f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 38}" text-anchor="middle">'
        "false alarms per frame</text>",
        f'<text transform="translate(12 {_TOP + _HEIGHT / 2}) rotate(-90)" text-anchor="middle">'
        "fires found</text>",
    ]
