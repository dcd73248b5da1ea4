"""Show a run in the terminal: results, progress, the status line and the demo's overlay."""

import time

import cv2
import numpy as np
from rich.color import Color
from rich.console import Group, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from wildfire_edge.cli.console import console, create_progress_bar, format_single_line
from wildfire_edge.core.health import State
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.sinks.overlay import BAR_HEIGHT, draw_overlay
from wildfire_edge.sources.files.skipped_files import format_skipped_files

_STYLE_BY_STATE = {State.OK: "", State.DEGRADED: "yellow", State.BLIND: "bold red"}
_MAX_OVERLAY_COLUMNS = 160
_MIN_PRINT_INTERVAL_S = 0.5
_STATUS_INTERVAL_S = 5.0  # Where stdout is not a terminal, as under systemd.


class TerminalSink:
    """Prints a line for each still image; for a stream, when the state, flags or fire change."""

    name = "terminal"
    queue_size = 4

    def __init__(self, max_frames: int | None, *, show_overlay: bool) -> None:
        self._max_frames, self._show_overlay = max_frames, show_overlay
        self._printed_condition: object = None

    def open(self, context: RunContext) -> None:
        """Start the live display, if stdout is a terminal."""
        self._feed, self._stats = context.feed, context.stats
        self._last_result_line_s = self._last_status_line_s = time.monotonic()
        frame_count = min(filter(None, (self._feed.length, self._max_frames)), default=None)
        self._progress = create_progress_bar()
        self._task_id = self._progress.add_task("Segmenting", total=frame_count)
        self._display = Live(console=console, get_renderable=self._render_display, transient=True)
        if console.is_terminal:
            self._display.start()

    def write(self, observation: Observation) -> None:
        """Advance the progress bar, and print the result and the status line if they are due."""
        result, now_s = observation.result, time.monotonic()
        self._progress.advance(self._task_id)
        stream = observation.pair.stream
        condition = (stream, result.state, result.flags, result.shows_fire)
        # A live condition that alternates must not scroll all other output away.
        is_rate_limited = (
            self._feed.is_live
            and self._printed_condition is not None
            and now_s - self._last_result_line_s <= _MIN_PRINT_INTERVAL_S
        )
        has_changed = condition != self._printed_condition
        is_photo = stream.rate_hz is None if stream else self._feed.is_still_images
        if is_photo or (has_changed and not is_rate_limited):
            flags = f" [{' '.join(result.flags)}]" if result.flags else ""
            line = f"{observation.pair.name}: {result.state}, {result.summary()}{flags}"
            console.print(format_single_line(line), style=_STYLE_BY_STATE[result.state])
            self._printed_condition, self._last_result_line_s = condition, now_s
        is_status_due = now_s - self._last_status_line_s > _STATUS_INTERVAL_S
        if is_status_due and not (is_photo or console.is_terminal):
            status_line = format_status_line(self._stats)
            if stream:
                status_line.append(f" | frame {observation.index + 1} of {self._feed.length}")
            console.print(status_line)
            self._last_status_line_s = now_s

    def close(self) -> None:
        """Stop the live display, list the skipped files, and leave the last overlay on screen."""
        self._display.stop()
        for line in format_skipped_files(self._feed.skipped_files):
            console.print(format_single_line(line))
        latest = self._stats.latest
        if latest and self._show_overlay and console.is_terminal:
            console.print(_render_half_blocks(draw_overlay(latest.pair, latest.result)))

    def _render_display(self) -> RenderableType:
        latest = self._stats.latest
        renderables: list[RenderableType] = []
        if latest and self._show_overlay:
            renderables.append(_render_half_blocks(draw_overlay(latest.pair, latest.result)))
        if not self._feed.is_still_images:
            renderables.append(format_status_line(self._stats, power_separator="\n"))
        if not self._feed.is_live:
            renderables.append(self._progress)
        return Group(*renderables)


def format_status_line(stats: PipelineStats, power_separator: str = " | ") -> Text:
    """Return the state, rate, latency, skew, drop count, flags and power as styled text."""
    snapshot = stats.get_snapshot()
    latency, skew = (
        "-" if snapshot[key] is None else f"{snapshot[key]:.0f} ms"
        for key in ("latency_ms", "skew_ms")
    )
    fields = [
        f"{snapshot['state'].upper()}  {snapshot['summary']}",
        f"{snapshot['rate_hz']:.1f} Hz",
        f"latency {latency}",
        f"skew {skew}",
        f"dropped {sum(snapshot['dropped'].values())}",
        " ".join(snapshot["flags"]),
    ]
    line = power_separator.join(filter(None, [" | ".join(filter(None, fields)), snapshot["power"]]))
    return Text(line, _STYLE_BY_STATE[snapshot["state"]], no_wrap=False, overflow="fold")


def _render_half_blocks(overlay: np.ndarray) -> Segments:
    """Render two pixels per character cell, which works over SSH to a headless board."""
    image = overlay[BAR_HEIGHT:]
    aspect_ratio = image.shape[1] / image.shape[0]
    max_columns = min(console.width, _MAX_OVERLAY_COLUMNS)
    row_count = max(2, min(console.height - 4, int(max_columns / aspect_ratio / 2)))
    size = int(2 * row_count * aspect_ratio), 2 * row_count
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    segments = []
    for upper_row, lower_row in zip(resized[::2].tolist(), resized[1::2].tolist(), strict=True):
        for upper_rgb, lower_rgb in zip(upper_row, lower_row, strict=True):
            style = Style(color=Color.from_rgb(*upper_rgb), bgcolor=Color.from_rgb(*lower_rgb))
            segments.append(Segment("\N{UPPER HALF BLOCK}", style))
        segments.append(Segment.line())
    return Segments(segments)
