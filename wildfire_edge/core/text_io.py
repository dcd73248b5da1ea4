"""Read user-supplied files, up to a size limit, as bytes, text or CSV tables."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from wildfire_edge.core.errors import WildfireError

KIB, MIB = 2**10, 2**20
MAX_TEXT_BYTES = 64 * MIB
_DELIMITERS = "\t|;, "
"""The delimiters in order of preference, for a header that contains several."""
_MAX_HEADER_LINE = 50
_MAX_HEADER_LENGTH = 1024
_COMMENT_PREFIX = "# "

TableRow = tuple[int, dict[str, str]]
"""A row's line number, and its cells by column name."""


def read_bounded(path: Path, kind: str, max_bytes: int) -> bytes:
    """Read a file, and raise WildfireError if it is unreadable or larger than `max_bytes`.

    `kind`, such as "rig file", describes the file in error messages.
    """
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # 0 for a pipe.
            content = b"" if size > max_bytes else file.read((size or max_bytes) + 1)
    except OSError as error:
        raise WildfireError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    if max(size, len(content)) > max_bytes:
        unit, unit_name = (MIB, "MiB") if max_bytes >= MIB else (KIB, "KiB")
        raise WildfireError(
            f"{path} is too large: the {kind} may be up to {max_bytes // unit} {unit_name}."
        )
    return content


def read_text(path: Path, kind: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read UTF-8, Windows-1252 or BOM-marked Unicode text, with universal newlines."""
    from bs4.dammit import UnicodeDammit

    content = read_bounded(path, kind, max_bytes)
    if content in (b"", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # An empty file.
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).read()


def read_table(
    path: Path, required: Sequence[str], normalize_column: Callable[[str], str]
) -> tuple[list[str], list[TableRow]]:
    """Read a CSV file, and return its column names and non-empty rows.

    The header is the first line that has all `required` columns after `normalize_column`. Title
    lines above it and "# " comment lines below it are skipped.
    """
    lines = read_text(path, "table").replace("\0", "\ufffd").split("\n")
    try:
        for line_number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
            header = line.removeprefix(_COMMENT_PREFIX)
            delimiter = _sniff_delimiter(header)
            cells = next(csv.reader([header], delimiter=delimiter, skipinitialspace=True), [])
            columns = [normalize_column(cell.strip()) for cell in cells]
            if set(required) <= set(columns):
                return columns, _parse_rows(path, lines, line_number, delimiter, columns)
    except csv.Error as error:
        raise WildfireError(f"Cannot read {path} as CSV: {error}. Check its quotes.") from error
    raise WildfireError(
        f"Expected a header line with {','.join(required)} in {path}; found {lines[0][:80]!r}. "
        "Add it, and use only one of comma, semicolon and tab in that line."
    )


def _sniff_delimiter(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(header[:_MAX_HEADER_LENGTH], _DELIMITERS).delimiter
    except csv.Error:  # A single-column header has no delimiter.
        return "\t"


def _parse_rows(
    path: Path, lines: list[str], header_line_number: int, delimiter: str, columns: list[str]
) -> list[TableRow]:
    if duplicates := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise WildfireError(f"{path} has two columns named {duplicates[0]}. Keep one.")
    rows = []
    body = ["" if line.startswith(_COMMENT_PREFIX) else line for line in lines[header_line_number:]]
    # Without strict=True, an unmatched quote would silently consume the remaining rows.
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    for raw_cells in reader:
        line_number = header_line_number + reader.line_num
        cells = [cell.strip() for cell in raw_cells]
        if any(cells[len(columns) :]):
            raise WildfireError(
                f"{path}, line {line_number}: expected {len(columns)} cells, as in the header; "
                f"found {len(cells)}. Put quotes around any cell that contains {delimiter!r}."
            )
        if any(cells):
            rows.append((line_number, dict(zip(columns, cells, strict=False))))
    return rows
