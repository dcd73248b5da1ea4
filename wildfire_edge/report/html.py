"""Render a FlightSummary as a self-contained HTML page."""

import math
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import groupby
from pathlib import Path

from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.html import render_jpeg_figure, render_page, render_paragraph
from wildfire_edge.incidents.detection_stats import DetectionStats, FrameTimestamp
from wildfire_edge.incidents.incident import FireMarker, Incident, format_area
from wildfire_edge.incidents.map_snapshot import COVERAGE_LABELS
from wildfire_edge.report.flag_sentences import format_sentence
from wildfire_edge.report.map_chart import render_maps
from wildfire_edge.report.summary import FlightSummary
from wildfire_edge.report.timeline import HealthLevel, TimelineBins

MAX_LISTED_INCIDENTS = 100
_MAX_LISTED_UNCONFIRMED = 20
_MAX_LISTED_PATHS = 200
_MIN_BAR_WIDTH_PERCENT = 0.3
# Legend labels by CSS class.
_FEATURE_LABELS = {
    "incident": "perimeter",
    "spot_fire": "spot fire",
    "fire": "flame",
    "hot_spot": "hot spot",
    **COVERAGE_LABELS,
}
_HEALTH_LABELS = {f"s{level.value}": str(level) for level in HealthLevel} | {"s1": "cameras OK"}
_FIRE_LABELS = {"burning": "fire", "unknown": "fire unknown"}


class ReportRenderer:
    """An HTML renderer for the summary of a finished run."""

    def __init__(self, summary: FlightSummary) -> None:
        self._summary, self._timeline = summary, summary.timeline
        self._map, self._format_time = summary.fire_map.take_snapshot(), summary.clock.format_time

    def render(self, detail_lines: Sequence[str], warnings: Sequence[str]) -> bytes:
        """Return the page as UTF-8. `detail_lines` and `warnings` are plain text."""
        style = Path(__file__).with_name("report.css").read_text()
        sections = [
            self._render_totals(),
            *map(_render_warning, [*warnings, *self._collect_warnings()]),
            render_paragraph([self._summary.clock.describe()]),
            f"<h2>Incidents</h2>{self._render_incidents()}{self._render_unconfirmed()}",
            f"<h2>Map</h2>{self._render_map_section()}",
            f"<h2>Timeline</h2>{self._render_timeline()}{self._render_interval_table()}",
            self._render_skipped_files(),
            f"<h2>Key frames</h2>{self._render_key_frames()}",
            f"<h2>Run</h2>{render_paragraph(detail_lines)}",
        ]
        return render_page("Flight report", style, (), sections)

    def _collect_warnings(self) -> list[str]:
        warnings = []
        for reason, stats in self._map.unlocated_fire_by_reason.items():
            peak = f", peak {stats.format_peak()}" if stats.peak else ""
            warnings.append(f"Fire not geolocated, {self._format_range(stats)}{peak}: {reason}.")
        if count := len(self._map.unconfirmed_outlines):
            warnings.append(f"{_format_count(count, 'brief detection')} could not be confirmed.")
        elif self._timeline.fire_frame_count and not self._map.incidents:
            warnings.append("Fire was seen too briefly to be confirmed. See the key frames.")
        if count := len(self._summary.feed.skipped_files):
            warnings.append(f"{_format_count(count, 'file')} skipped; see the list below.")
        return warnings

    def _render_totals(self) -> str:
        timeline, gaps, incidents = (
            self._timeline,
            self._summary.recording_gaps,
            self._map.incidents,
        )
        unlocated_count = sum(not incident.outlines for incident in incidents)
        area = format_area(self._map.burning_area_m2)
        if unlocated_count:
            area = "unknown" if unlocated_count == len(incidents) else f"over {area}"
        fire_class = "burning" if timeline.fire_frame_count else ""
        tiles = [
            (fire_class, "incident" if len(incidents) == 1 else "incidents", str(len(incidents))),
            (fire_class, "burning area", area),
        ]
        for level in (HealthLevel.BLIND, HealthLevel.DEGRADED, HealthLevel.NOT_RECORDED):
            # This run's recording may have dropped frames that the report received.
            duration_s, photo_count = max(
                (intervals.totals_s[level], intervals.photo_counts[level])
                for intervals in (timeline.health, gaps)
            )
            if duration_s:
                tiles.append(
                    (f"s{level.value}", str(level), _format_duration(duration_s, photo_count))
                )
            elif level is HealthLevel.BLIND:
                tiles.append(("", str(level), "never"))
        photo_count = sum(timeline.health.photo_counts.values())
        tiles += [
            ("", "in total", _format_duration(timeline.end_s, photo_count)),
            ("", "frames show fire", f"{timeline.fire_frame_count} of {timeline.frame_count}"),
        ]
        cells = (
            f'<div class="{css_class}"><b>{value}</b>{label}</div>'
            for css_class, label, value in tiles
        )
        return f'<div class="tiles">{"".join(cells)}</div>'

    def _render_incidents(self) -> str:
        if not (incidents := self._map.incidents):
            return "<p>No fire was confirmed. That says nothing of ground that was not seen.</p>"
        by_area = sorted(incidents, key=lambda incident: -(incident.burning_area_m2 or 0))
        listed = sorted(by_area[:MAX_LISTED_INCIDENTS], key=lambda incident: incident.number)
        headings = (
            "Incident",
            "Location",
            "Burning area",
            "Perimeter",
            "Spot fires",
            "Peak",
            "Seen",
        )
        rows = list(map(self._format_incident_row, listed))
        html = _render_table("incidents", headings, rows, len(incidents), "largest")
        if sum(not incident.outlines for incident in incidents) > 1:
            html += "<p>Incidents without a location may be the same fire, seen again.</p>"
        return html

    def _format_incident_row(self, incident: Incident) -> tuple[object, ...]:
        name = incident.label
        if incident.merged_numbers:
            name += f" (includes {', '.join(map(str, incident.merged_numbers))})"
        figures: tuple[object, ...] = (f"Unknown: {incident.failure_reason}.", "-", "-", "-")
        if incident.bodies:
            main = incident.bodies[0]
            figures = (
                _format_marker(main.marker),
                format_area(incident.burning_area_m2 or 0),
                f"{main.perimeter.length:,.0f} m",
                len(incident.spot_fires),
            )
        return name, *figures, incident.stats.format_peak(), self._format_range(incident.stats)

    def _render_unconfirmed(self) -> str:
        outlines = sorted(self._map.unconfirmed_outlines, key=lambda item: -item.geojson.area_m2)
        rows = [
            (
                f"Unconfirmed {_FEATURE_LABELS[outline.kind]}",
                _format_marker(outline.marker),
                format_area(outline.geojson.area_m2),
                outline.stats.format_peak(),
                self._format_range(outline.stats),
            )
            for outline in outlines[:_MAX_LISTED_UNCONFIRMED]
        ]
        headings = ("Detection", "Location", "Area", "Peak", "Seen")
        return _render_table("unconfirmed", headings, rows, len(outlines), "largest")

    def _render_timeline(self) -> str:
        timeline, summary = self._timeline, self._summary
        # Mark blind and unrecorded time in the fire rows, so that blank always means "no fire".
        unknown_bars = self._render_bars(timeline.health.bins, "unknown", HealthLevel.NOT_RECORDED)
        bars_by_label = {
            "Cameras": self._render_bars(timeline.health.bins),
            "Fire": unknown_bars + self._render_bars(timeline.fire_bins, "burning"),
        }
        if summary.feed.is_replay:
            recorded_bars = self._render_bars(timeline.recorded_fire_bins, "burning")
            bars_by_label["Fire, as recorded"] = unknown_bars + recorded_bars
        if summary.recording_gaps.unhealthy_count:
            bars_by_label["Recording gaps"] = self._render_bars(summary.recording_gaps.bins)
        rows = "".join(
            f'<span>{label}</span><svg role="img" aria-label="{label}">{bars}</svg>'
            for label, bars in bars_by_label.items()
        )
        times = (self._format_time(timeline.end_s * fraction) for fraction in (0, 0.5, 1))
        ticks = "".join(f"<span>{escape(time)}</span>" for time in times)
        return (
            f'<div class="timeline">{rows}<span></span><div class="axis">{ticks}</div></div>'
            f"{_render_legend(_HEALTH_LABELS | _FIRE_LABELS)}"
        )

    def _render_bars(self, bins: TimelineBins, css_class: str = "", min_level: int = 1) -> str:
        """Render runs of equal level. A single frame stays visible, and worse levels are on top."""
        start_index, bars = 0, []
        bin_percent = 100 * bins.bin_width_s / self._timeline.end_s
        for level, run in groupby(bins.levels.tolist()):
            bin_count = len(list(run))
            if level >= min_level:
                width = max(bin_count * bin_percent, _MIN_BAR_WIDTH_PERCENT)
                x = min(start_index * bin_percent, 100 - width)
                bounds = f'x="{x:.2f}%" width="{width:.2f}%" height="100%"'
                bars.append((level, f'<rect class="{css_class or f"s{level}"}" {bounds}/>'))
            start_index += bin_count
        return "".join(bar for _, bar in sorted(bars))

    def _render_interval_table(self) -> str:
        health, gaps = self._timeline.health, self._summary.recording_gaps
        intervals = [*health.get_longest_intervals(), *gaps.get_longest_intervals()]
        rows = [
            (
                self._format_time(interval.start_s),
                _format_duration(interval.duration_s, interval.photo_count),
                interval.level,
                format_sentence(interval.reason),
            )
            for interval in sorted(intervals, key=lambda interval: interval.start_s)
        ]
        total_count = health.unhealthy_count + gaps.unhealthy_count
        headings = ("From", "Duration", "Cameras", "Reason")
        return _render_table("intervals", headings, rows, total_count, "longest")

    def _render_map_section(self) -> str:
        features = [feature for feature in self._map.generate_features() if feature["geometry"]]
        coverage = [item for item in features if item["properties"]["kind"] in COVERAGE_LABELS]
        elements = ["<p>No frame has a position, so there is no flight path or fire location.</p>"]
        if maps := render_maps(self._summary.path, coverage, features[len(coverage) :]):
            figures = "".join(
                f"<figure>{svg}<figcaption>{title}</figcaption></figure>" for title, svg in maps
            )
            elements = [
                f'<div class="figures">{figures}</div>{_render_legend(_FEATURE_LABELS)}',
                "<p>Gray ground was seen, which does not make it safe: fire moves, and trees hide "
                "it. White ground was not seen. The flight path has the colors of the cameras' "
                "state, and is dotted where the position is unknown. The dashed circle is the "
                "error radius of the largest incident.</p>",
            ]
        for reason, stats in self._map.unmapped_frames_by_reason.items():
            text = f"No ground mapped, {self._format_range(stats)}: {reason}."
            elements.append(render_paragraph([text]))
        return "".join(elements)

    def _format_range(self, stats: DetectionStats) -> str:
        first, last = map(self._format_timestamp, (stats.first, stats.last))
        return f"at {first}" if first == last else f"from {first} to {last}"

    def _format_timestamp(self, timestamp: FrameTimestamp) -> str:
        if timestamp.capture_time_s is not None:
            return self._format_time(self._timeline.to_seconds(timestamp.capture_time_s * NS_PER_S))
        return f"{timestamp.wall_time:%H:%M:%S}" if timestamp.wall_time else timestamp.frame_name

    def _render_skipped_files(self) -> str:
        paths_by_reason = defaultdict(list)
        for skipped in self._summary.feed.skipped_files:
            paths_by_reason[skipped.reason].append(str(skipped.path))
        elements = []
        for reason, paths in paths_by_reason.items():
            lines = paths[:_MAX_LISTED_PATHS]
            if omitted_count := len(paths) - len(lines):
                lines.append(f"and {omitted_count} more")
            title = escape(f"{_format_count(len(paths), 'file')}: {reason}")
            is_open = " open" * (len(paths) <= 5)
            elements.append(
                f"<details{is_open}><summary>{title}</summary>{render_paragraph(lines)}</details>"
            )
        if not elements:
            return ""
        return f"<h2>Skipped files</h2><p>These were not searched for fire.</p>{''.join(elements)}"

    def _render_key_frames(self) -> str:
        figures = (
            render_jpeg_figure(
                frame.jpeg, frame.summary, f"{self._format_time(frame.time_s)} {title}"
            )
            for title, frame in self._summary.key_frames.get_titled_frames()
        )
        return (
            "<p>Magenta is the mask, yellow boxes are hot spots, and hatched areas were not seen."
            f"</p>{''.join(figures)}"
        )


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _format_duration(duration_s: float, photo_count: int) -> str:
    """Format a length of the timeline, on which each photo accounts for 1 s."""
    video_s = round(duration_s - photo_count, 6)
    if video_s >= 60:
        video = f"{round(video_s) // 60} min {round(video_s) % 60} s"
    else:
        video = "under 0.1 s" if 0 < video_s < 0.1 else f"{video_s:.1f} s"
    if not photo_count:
        return video
    return _format_count(photo_count, "image") + (f" and {video}" if video_s > 0 else "")


def _format_marker(marker: FireMarker) -> str:
    radius_m = math.ceil(marker.error_radius_m)
    return f"{marker.latitude_deg:.5f}, {marker.longitude_deg:.5f} ±{radius_m}\u00a0m"


def _render_warning(text: str) -> str:
    return f'<p class="warning">{escape(text)}</p>'


def _render_legend(label_by_css_class: dict[str, str]) -> str:
    entries = (
        f'<span><i class="{css_class}"></i>{label}</span>'
        for css_class, label in label_by_css_class.items()
    )
    return f'<p class="legend">{" ".join(entries)}</p>'


def _render_table(
    table_id: str,
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    total_count: int,
    criterion: str,
) -> str:
    """Render a table and the number of omitted rows. On a phone, each row is a labeled block."""
    if not rows:
        return ""
    lines = ["".join(f"<th>{heading}</th>" for heading in headings)]
    for row in rows:
        cells = zip(headings, map(escape, map(str, row)), strict=True)
        lines.append("".join(f'<td data-label="{label}">{text}</td>' for label, text in cells))
    html = f'<table id="{table_id}">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
    if (omitted_count := total_count - len(rows)) > 0:
        html += f"<p>The {len(rows)} {criterion}, of {total_count}; {omitted_count} not shown.</p>"
    return html
