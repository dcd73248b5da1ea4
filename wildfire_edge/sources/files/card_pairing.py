"""Group a memory card's files into captures: the files that the cameras wrote together."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.sources.files.filename_matching import (
    is_zoom_camera_file,
    match_by_name,
    strip_role_tokens,
)
from wildfire_edge.sources.files.media_file import PhotoFile, VideoFile, infer_directory_camera

FileT = TypeVar("FileT", PhotoFile, VideoFile)

_MAX_TIME_MATCH_NS = NS_PER_S // 2


@dataclass
class Capture(Generic[FileT]):
    """One photo or video, from one camera or both."""

    rgb: FileT | None
    tir: FileT | None
    tir_alternatives: list[FileT]
    """The capture's other thermal files, which `tir` supersedes."""

    @property
    def path(self) -> Path:
        """The file after which the capture is named."""
        return next(file.path for file in (self.rgb, self.tir) if file)


def get_pairing_directory(path: Path) -> Path:
    """Return the directory within which `path` is paired: flight, for flight/thermal/1.tiff."""
    return path.parent.parent if infer_directory_camera(path.parent) else path.parent


def pair_files(files: Sequence[FileT]) -> list[Capture[FileT]]:
    """Group photos, or videos, into captures. Each file is in exactly one capture."""
    files_by_directory = defaultdict(list)
    for file in files:
        files_by_directory[get_pairing_directory(file.path)].append(file)
    return [capture for group in files_by_directory.values() for capture in _pair_directory(group)]


def _pair_directory(files: Sequence[FileT]) -> list[Capture[FileT]]:
    tir_files = [file for file in files if file.camera == "tir"]
    alternatives: dict[FileT, list[FileT]] = _select_thermal_files(tir_files)
    rgb_files = [file for file in files if file.camera == "rgb"]
    tir_by_path = {file.path: file for file in alternatives}
    name_matches = match_by_name([file.path for file in rgb_files], list(tir_by_path))
    matches: dict[FileT, FileT] = {}
    for rgb in rgb_files:
        tir = tir_by_path[name_matches[rgb.path]] if rgb.path in name_matches else None
        # Autel's cameras have separate file counters, so equal numbers may be different captures.
        if tir and (rgb.path.stem == tir.path.stem or rgb.could_be_simultaneous(tir)):
            matches[rgb] = tir
    paired = set(matches.values())
    unpaired = [file for file in alternatives if file not in paired]
    # Skydio and DJI XT2 cameras give each file of a capture its own number.
    duplicates: dict[FileT, FileT] = _match_by_time(
        [file for file in unpaired if not file.is_radiometric],
        [file for file in unpaired if file.is_radiometric],
    )
    for duplicate in duplicates:
        superseded: list[FileT] = alternatives[duplicates[duplicate]]
        superseded.append(duplicate)
        superseded.extend(alternatives.pop(duplicate))
    matches |= _match_by_time(
        [file for file in rgb_files if file not in matches and not is_zoom_camera_file(file.path)],
        [file for file in unpaired if file not in duplicates],
    )
    captures = []
    for rgb in rgb_files:
        matched_tir = matches.get(rgb)
        captures.append(
            Capture(rgb, matched_tir, alternatives.pop(matched_tir) if matched_tir else [])
        )
    return captures + [Capture(None, file, others) for file, others in alternatives.items()]


def _select_thermal_files(files: Sequence[FileT]) -> dict[FileT, list[FileT]]:
    """Map each thermal file to analyze to the files of the same name that it supersedes."""
    groups = defaultdict(list)
    for file in files:
        groups[strip_role_tokens(file.path)].append(file)
    alternatives: dict[FileT, list[FileT]] = {}
    for group in groups.values():
        if len(group) > 1 and (radiometric := [file for file in group if file.is_radiometric]):
            # A TIFF beside an R-JPEG was converted from it, with the manufacturer's calibration.
            best = min(radiometric, key=lambda file: file.path.suffix.lower() in (".jpg", ".jpeg"))
            alternatives[best] = [file for file in group if file is not best]
            best.inherit_metadata(alternatives[best])
        else:
            alternatives |= {file: [] for file in group}
    return alternatives


def _match_by_time(files: Sequence[FileT], candidates: Sequence[FileT]) -> dict[FileT, FileT]:
    """Map each photo to the only candidate of its manufacturer that was captured with it."""

    def list_times(group: Sequence[FileT]) -> list[tuple[int, FileT]]:
        entries = [(file.time_ns, file) for file in group if file.time_ns is not None]
        return sorted(entries, key=lambda entry: entry[0])

    if not (files and candidates):
        return {}
    entries = list_times(candidates)
    times_ns = [time_ns for time_ns, _ in entries]
    matches = {}
    for time_ns, file in list_times(files):
        start = bisect_left(times_ns, time_ns - _MAX_TIME_MATCH_NS)
        end = bisect_right(times_ns, time_ns + _MAX_TIME_MATCH_NS)
        if end - start == 1 and entries[start][1].make == file.make:
            matches[file] = entries[start][1]
    match_counts = Counter(matches.values())
    return {file: match for file, match in matches.items() if match_counts[match] == 1}
