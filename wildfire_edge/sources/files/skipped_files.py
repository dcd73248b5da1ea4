"""Describe the files that a feed does not analyze."""

from collections import defaultdict
from collections.abc import Iterable

from wildfire_edge.sources.feed import SkippedFile

_MAX_NAMES_PER_REASON = 5


def format_skipped_files(files: Iterable[SkippedFile]) -> list[str]:
    """Return one line per reason, with the number of files and the first names."""
    names_by_reason = defaultdict(list)
    for file in files:
        names_by_reason[file.reason].append(str(file.path))
    return [
        f"Skipped {len(names)}: {reason} ({', '.join(names[:_MAX_NAMES_PER_REASON])}"
        f"{', ...' if len(names) > _MAX_NAMES_PER_REASON else ''})"
        for reason, names in names_by_reason.items()
    ]
