"""Read a thermal frame from a CSV matrix or a NumPy .npy file."""

import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.text_io import read_text
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.image_validation import check_image_size
from wildfire_edge.imaging.tagged_array import attach_units

NPY_SIGNATURE = b"\x93NUMPY"

_MIN_SIDE = 8
_DELIMITERS = ";\t, "
"""Delimiters by precedence. With a semicolon or a tab, a comma is the decimal separator."""
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf|nan", re.IGNORECASE)
_UNITS_PATTERNS = {
    "fahrenheit": re.compile(r"°\s?F\b|\(F\)|fahrenheit", re.IGNORECASE),
    "kelvin": re.compile(r"\(K\)|kelvin", re.IGNORECASE),
}
_MIN_NUMERIC_CHARACTER_FRACTION = 0.6
_NUMERIC_CHARACTERS = b'0123456789.,;+-"\t\r\n '


def is_numeric_text(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` may be a CSV matrix, in any encoding."""
    text = prefix.replace(b"\0", b"")
    other_count = len(text.translate(None, _NUMERIC_CHARACTERS))
    return other_count < (1 - _MIN_NUMERIC_CHARACTER_FRACTION) * len(text)


def map_npy_frame(path: Path) -> np.ndarray:
    """Memory-map a .npy file as one (height, width) frame, without unpickling anything.

    Raises ValueError, with a message that completes "Cannot read FILE: ".
    """
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False).squeeze()
    except Exception as error:  # The header parser also raises tokenizer errors.
        has_objects = "object" in str(error).lower()
        reason = "it holds Python objects, which are never loaded. Save a numeric array"
        raise ValueError(reason if has_objects else "it is truncated or corrupt") from error
    if array.ndim != 2 or array.dtype.kind not in "uif":
        raise ValueError(
            f"expected one frame of numbers with shape (height, width); found {array.dtype} "
            f"{array.shape}. Save each frame as a file"
        )
    check_image_size(*array.shape[::-1])
    return array


def read_csv_frame(path: Path) -> np.ndarray:
    """Read a CSV matrix as (height, width) float32, with NaN for empty cells.

    Title lines, row labels and column indices are skipped. A title that names °F or kelvin sets
    the units. Raises ValueError, with a message that completes "Cannot read FILE: ".
    """
    try:
        lines = read_text(path, "temperature table").rstrip("\n").split("\n")
        middle_line = lines[len(lines) // 2].strip(" ")
        delimiter = next((symbol for symbol in _DELIMITERS if symbol in middle_line), ",")
        rows = list(
            csv.reader(
                (line.strip(" ") for line in lines), delimiter=delimiter, skipinitialspace=True
            )
        )
    except (WildfireError, csv.Error) as error:
        raise ValueError(str(error).rstrip(".")) from error
    cell_count = Counter(len(row) for row in rows if row).most_common(1)[0][0] if any(rows) else 0
    start_index = _find_first_data_row(rows, cell_count)
    numbered_rows = [item for item in enumerate(rows, 1) if item[1] and item[0] > start_index]
    first_cells = [row[0] for _, row in numbered_rows]
    has_labels = _is_index(first_cells) or not any(map(_is_number, first_cells))
    has_trailing_delimiter = not any(row[-1] for _, row in numbered_rows)
    columns = slice(int(has_labels), cell_count - has_trailing_delimiter)
    values = np.array(
        [_parse_row(row, line_number, cell_count, columns) for line_number, row in numbered_rows]
    )
    if values.ndim != 2 or min(values.shape) < _MIN_SIDE:
        raise ValueError(
            f"expected a matrix of at least {_MIN_SIDE}x{_MIN_SIDE} numbers, one per pixel; found "
            f"shape {values.shape}"
        )
    check_image_size(*values.shape[::-1])
    title = "\n".join(lines[:start_index])
    name = next((name for name, pattern in _UNITS_PATTERNS.items() if pattern.search(title)), None)
    return attach_units(values, ThermalUnits.parse(name) if name else None)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _is_index(cells: list[str]) -> bool:
    """Return whether the non-empty cells count up from 0 or 1, with a prefix as in V1, V2."""
    numbers = [re.sub(r"^\D+", "", cell.strip()) for cell in cells if cell]
    expected = [str(index) for index in range(len(numbers) + 1)]
    return len(numbers) >= _MIN_SIDE and numbers in (expected[:-1], expected[1:])


def _find_first_data_row(rows: list[list[str]], cell_count: int) -> int:
    """Return the index of the first row after the title and the column indices."""
    for index, row in enumerate(rows):
        cells = [cell for cell in row[1:] if cell]
        if _is_index(row):
            return index + 1
        if 2 * len(cells) < cell_count:
            continue
        if any(map(_is_number, cells)):
            return index
        if len(row) == cell_count:
            raise ValueError(
                f"expected a matrix with one number per pixel; line {index + 1} has column names, "
                f"such as {cells[0][:40]!r}"
            )
    return len(rows)


def _parse_row(row: list[str], line_number: int, cell_count: int, columns: slice) -> np.ndarray:
    if len(row) != cell_count:
        raise ValueError(f"line {line_number} has {len(row)} cells; the others have {cell_count}")
    try:
        return np.array([cell.replace(",", ".") or "nan" for cell in row[columns]], np.float32)
    except ValueError as error:
        cell = next(cell for cell in row[columns] if cell and not _is_number(cell))
        raise ValueError(f"line {line_number} has {cell[:40]!r}, which is not a number") from error
