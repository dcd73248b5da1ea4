"""Read frames.csv, the optional table of each frame's flight, source, lighting and split."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.text_io import read_table
from wildfire_edge.data.example import Example, Split
from wildfire_edge.imaging.image_validation import IMAGE_SUFFIXES
from wildfire_edge.sources.files.filename_matching import match_by_name

log = logging.getLogger(__name__)

FRAMES_CSV = "frames.csv"
SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "test", "held-out"), "held-out"),
}
_COLUMNS = ("flight", "source", "lighting", "split")


def apply_frames_csv(examples: Sequence[Example], path: Path) -> list[Example]:
    """Return the examples with the table's metadata. Raise WildfireError for an unmatched row."""
    rows = _read_rows(path)
    # Match names as for masks, so that 7 (as a spreadsheet saves it) matches frame 007.
    matches = match_by_name([example.path for example in examples], list(rows))
    if unmatched := sorted(set(rows) - set(matches.values())):
        raise WildfireError(
            f"{path} lists {len(unmatched)} frames that are missing or whose name is ambiguous, "
            f"such as {unmatched[0].stem}. Use one frames.csv for each frame directory."
        )
    return [
        replace(example, **rows[matches[example.path]]) if example.path in matches else example
        for example in examples
    ]


def _read_rows(path: Path) -> dict[Path, dict[str, Any]]:
    header, table = read_table(path, ["name"], str.casefold)
    if set(header).isdisjoint(_COLUMNS):
        raise WildfireError(
            f"Expected {path} to have any of the columns {', '.join(_COLUMNS)}; found "
            f"{', '.join(header)[:80]}."
        )
    if unknown_columns := [name for name in header if name not in ("name", "", *_COLUMNS)]:
        log.warning("Ignoring unknown columns in %s: %s", path, ", ".join(unknown_columns))
    rows = {}
    spellings: dict[str, str] = {}
    for line_number, cells in table:
        row = {key: cell for key, cell in cells.items() if key in ("name", *_COLUMNS) and cell}
        if not row:
            continue
        name = PureWindowsPath(row.pop("name", ""))
        file = Path(name.name if name.suffix.lower() in IMAGE_SUFFIXES else f"{name.name}.png")
        row |= {key: row[key].casefold() for key in row.keys() - {"flight"}}
        # "Ridge" and "ridge" are one flight and must be in the same split.
        if flight := row.get("flight"):
            normalized = unicodedata.normalize("NFKC", flight).casefold()
            row["flight"] = spellings.setdefault(normalized, flight)
        if not name.name or file in rows or row.get("split", "train") not in SPLITS:
            raise WildfireError(
                f"{path}, line {line_number}: expected a unique name, and a split that is empty, "
                "train or test."
            )
        rows[file] = row | ({"split": SPLITS[row["split"]]} if "split" in row else {})
    return rows
