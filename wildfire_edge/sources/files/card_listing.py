"""List the photos and videos of a memory card, and the reason for omitting every other file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from natsort import natsorted

from wildfire_edge.imaging.file_probe import probe_image_file
from wildfire_edge.imaging.image_validation import IMAGE_SUFFIXES, get_conversion_hint
from wildfire_edge.sources.files.filename_matching import has_role_token, tokenize_stem
from wildfire_edge.sources.files.subtitle_cues import SUBTITLE_SUFFIXES, find_sidecar_subtitles

_VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"}
    | {".flv", ".wmv", ".mxf", ".nut", ".h264", ".h265", ".hevc", ".mjpeg", ".seq", ".csq", ".fff"}
)
_PREVIEW_SUFFIXES = frozenset({".lrf", ".lrv", ".thm", ".scr"})
_SYSTEM_NAMES = frozenset({"system volume information", "$recycle.bin", "lost.dir", "__macosx"})


@dataclass
class CardListing:
    """The files of a card, in natural order within each directory."""

    images: list[Path] = field(default_factory=list)
    videos: list[Path] = field(default_factory=list)
    reason_by_skipped_path: dict[Path, str] = field(default_factory=dict)
    error_by_unreadable_path: dict[Path, str] = field(default_factory=dict)


def list_card(root: Path) -> CardListing:
    """List a directory recursively, or a single file. Each directory is visited once."""
    listing = CardListing()
    skipped = listing.reason_by_skipped_path
    files = list(_walk_directory(root, listing)) if root.is_dir() else [root]
    for path in files:
        suffix = path.suffix.lower()
        if reason := _get_exclusion_reason(path):
            skipped[path] = reason
        elif suffix in _VIDEO_SUFFIXES:
            listing.videos.append(path)
        elif suffix in SUBTITLE_SUFFIXES:
            skipped[path] = "Subtitles with no video of the same name."
        elif hint := get_conversion_hint(path):
            skipped[path] = hint
        elif suffix in IMAGE_SUFFIXES or probe_image_file(path):
            listing.images.append(path)
        else:
            skipped[path] = "Not an image or a video."
    for video in listing.videos:
        for path in find_sidecar_subtitles(video):
            skipped.pop(path, None)
    return listing


def _walk_directory(root: Path, listing: CardListing) -> Iterator[Path]:
    def record_error(error: OSError) -> None:
        message = f"Cannot list {error.filename}: {error.strerror}."
        listing.error_by_unreadable_path[Path(error.filename)] = message

    def is_included(path: Path) -> bool:
        is_hidden = path.name.startswith(".") or path.name.lower() in _SYSTEM_NAMES
        if is_hidden:
            listing.reason_by_skipped_path[path] = "A hidden or system file."
        return not is_hidden

    visited: set[Path] = set()
    for name, subdirectory_names, file_names in os.walk(
        root, onerror=record_error, followlinks=True
    ):
        directory = Path(name)
        is_output = "frames.jsonl" in file_names and directory != root
        if is_output or directory.resolve() in visited:
            listing.reason_by_skipped_path[directory] = (
                "The output of an earlier run." if is_output else "A link to a listed directory."
            )
            subdirectory_names.clear()
            continue
        visited.add(directory.resolve())
        subdirectory_names[:] = [
            name for name in natsorted(subdirectory_names) if is_included(directory / name)
        ]
        for path in filter(is_included, map(directory.joinpath, natsorted(file_names))):
            if os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises PermissionError.)
                yield path
            else:
                message = f"Cannot read {path}: it is not an accessible regular file."
                listing.error_by_unreadable_path[path] = message


def _get_exclusion_reason(path: Path) -> str | None:
    tokens = tokenize_stem(path)
    if path.suffix.lower() in _PREVIEW_SUFFIXES:
        return "A low-resolution preview."
    if path.suffix.lower() == ".irg":
        return "Autel's IRG format is not read; the TIFF of the same name has its temperatures."
    if path.suffix.lower() == ".png" and has_role_token(path, "mask"):
        return "Named as a label mask."
    if tokens[:1] == ["dji"] and tokens[-1] == "s":
        return "A capture of the controller's screen."
    if tokens[:1] == ["dji"] and tokens[-2:-1] == ["ms"]:
        return "A multispectral band."
    return None
