"""The console output that all commands share: logging, errors, tables and progress bars."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import typer
from pydantic import ValidationError
from rich import box, progress
from rich.console import Console
from rich.segment import Segments
from rich.table import Column, Table

from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.progress import ItemT
from wildfire_edge.core.redaction import redact
from wildfire_edge.core.rig import MAX_FRAME_SIDE
from wildfire_edge.sinks.output_paths import validate_output_file

_PARAMETER_PATTERN = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)(?:=(?P<value>[^`]+))?`")
_FLAG_BY_PARAMETER = {
    "alert_interval_s": "--alert-interval",
    "bind_address": "--view",
    "bitrate_kbps": "--video-kbps",
    "heading_deg": "--heading",
    "min_free_gb": "--record-floor-gb",
    "output_directory": "--out",
    "segment_mb": "--record-part-mb",
    "stills_hz": "--fps",
    "system_id": "--mavlink-system",
    "takeoff_elevation_m": "--takeoff-elevation",
}
"""The library parameters whose flag has a different name."""


class _PipeSafeConsole(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output. By default rich exits, which would stop a live run."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


# Markup is disabled, because messages contain file names.
console = _PipeSafeConsole(markup=False, emoji=False, highlight=False, soft_wrap=True)
error_console = _PipeSafeConsole(
    markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True
)


def replace_control_characters(text: str) -> str:
    """Replace control characters, so that a file name cannot inject terminal escape codes."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)


def format_single_line(text: str) -> str:
    """Return `text` as one printable line, so that a file name cannot forge a line of output."""
    return replace_control_characters(text).replace("\n", " ")


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose first row is the header."""
    header, *body = ([format_single_line(cell) for cell in row] for row in rows)
    columns = (
        Column(name, justify="right" if index else "left") for index, name in enumerate(header)
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True
    )
    for row in body:
        table.add_row(*row, style="red" if row[-1] == "REGRESSION" else None)
    # Exceed the terminal's width if necessary, because a wrapped or truncated number misleads.
    width = console.measure(table, options=console.options.update_width(1000)).maximum
    console.print(Segments(console.render(table, console.options.update_width(width))))


def replace_parameters_with_flags(message: str) -> str:
    """Rewrite each backquoted library parameter in `message` as its command-line flag.

    "`tir_units`" becomes "--tir-units", "`overwrite=True`" becomes "--overwrite" and
    "`tir_units='celsius'`" becomes "--tir-units celsius".
    """

    def format_flag(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        flag = _FLAG_BY_PARAMETER.get(name, "--" + name.replace("_", "-"))
        return flag if value in (None, "True") else flag + " " + value.strip("'")

    return _PARAMETER_PATTERN.sub(format_flag, message)


class _ConsoleHandler(logging.Handler):
    """A log handler that prints to the console, with passwords redacted."""

    def __init__(self, *, show_tracebacks: bool) -> None:
        super().__init__()
        self._show_tracebacks = show_tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        message = format_single_line(replace_parameters_with_flags(redact(record.getMessage())))
        # Only the console that owns a live display can print above it without corrupting it.
        target_console = (
            console if console.is_terminal and error_console.is_terminal else error_console
        )
        if self._show_tracebacks and (traceback_text := format_traceback(record)):
            target_console.print(replace_control_characters(redact(traceback_text)))
        if record.levelno < logging.WARNING:
            console.print(message)
        else:
            style = "yellow" if record.levelno == logging.WARNING else "red"
            target_console.print(f"{record.levelname.capitalize()}: {message}", style=style)


def format_traceback(record: logging.LogRecord) -> str | None:
    """Return the traceback of the exception attached to `record`, or None if it has none."""
    if record.exc_info:
        return logging.Formatter().formatException(record.exc_info)
    return record.exc_text


@contextmanager
def configure_cli_logging(*, verbose: bool = False) -> Iterator[logging.Logger]:
    """Print the library's log, and convert a user error into one message and exit code 1.

    With `verbose`, also print the traceback of each reported error. Any other exception
    propagates with its traceback.
    """
    log = logging.getLogger("wildfire_edge")
    log.handlers, log.propagate = [_ConsoleHandler(show_tracebacks=verbose)], False
    log.setLevel(logging.INFO)
    # The library reports unreadable files itself. OpenCV 4.13 moved setLogLevel.
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)
    try:
        yield log
    except (WildfireError, OSError, ValidationError) as error:
        log.error("%s", format_validation_error(error), exc_info=True)
        raise typer.Exit(1) from error
    finally:
        log.handlers, log.propagate = [], True


def create_progress_bar() -> progress.Progress:
    """Create a transient progress bar, which is disabled when stdout is not a terminal."""
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )


def track_progress(items: Iterable[ItemT], description: str, total: int, /) -> Iterable[ItemT]:
    """Yield `items` while showing a progress bar."""
    with create_progress_bar() as bar:
        task = bar.add_task(description, total=total)
        for item in items:
            yield item
            bar.advance(task)


def require_new_file(path: Path | None, flag: str, *, overwrite: bool) -> None:
    """Raise WildfireError if `flag`'s path is a directory, or exists and `overwrite` is False."""
    if path:
        validate_output_file(path, flag, overwrite=overwrite)


def parse_size(text: str, flag: str, example: str = "640x512", min_side: int = 4) -> Size:
    """Parse `flag`'s WIDTHxHEIGHT value. Raise WildfireError if it is malformed or out of range."""
    match = re.fullmatch(r"\s*(\d+)\s*[xX\u00d7]\s*(\d+)\s*", text)
    if not match or not all(min_side <= int(side) <= MAX_FRAME_SIDE for side in match.groups()):
        raise WildfireError(f"Expected {flag} as WIDTHxHEIGHT, such as {example}; got '{text}'.")
    return int(match[1]), int(match[2])
