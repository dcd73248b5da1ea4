"""List image files and match them across directories by filename, never by list index."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from natsort import natsorted

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.imaging.file_probe import TABLE_SUFFIXES, probe_image_file
from wildfire_edge.imaging.image_validation import IMAGE_SUFFIXES, get_conversion_hint

log = logging.getLogger(__name__)

_SIDECAR_SUFFIXES = frozenset(
    {".db", ".ini", ".txt", ".json", ".xml", ".yaml", ".csv", ".srt", ".ass", ".mrk", ".irg"}
)
# Filename tokens with which cameras and datasets mark a file's role.
ROLE_TOKENS = {
    "rgb": {"rgb", "vis", "visible", "color", "colour", "w", "v", "max"},
    "tir": {"tir", "ir", "nir", "irx", "thermal", "lwir", "t"},
    "mask": {"gt", "mask", "label"},
}
# DJI's zoom and split-screen images are RGB, but are not aligned with any thermal image.
_UNPAIRED_DJI_TOKENS = {"z", "s"}
_THERMAL_FORMAT_SUFFIXES = (["r"], ["8", "b"])  # _R is a radiometric JPEG, and _8b a palette image.
_ALL_ROLE_TOKENS = set().union(*ROLE_TOKENS.values())


def list_images(directory: Path) -> list[Path]:
    """List the non-hidden images in `directory` in natural order (frame2 before frame10).

    Raise WildfireError if there are none, or if two have the same stem.
    """
    visible = _list_visible_files(directory)
    images = [path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES]
    return _validate_listing(directory, visible, images)


def list_frame_files(directory: Path) -> list[Path]:
    """List images as `list_images` does, and temperature tables too.

    Of several files with one stem, keep only the radiometric one.
    """
    visible = _list_visible_files(directory)
    files = [
        path
        for path in visible
        if path.suffix.lower() in IMAGE_SUFFIXES
        or (path.suffix.lower() in TABLE_SUFFIXES and _is_radiometric(path))
    ]
    superseded: set[Path] = set()
    for group in _group_by(files, _normalize_stem).values():
        if len(group) > 1:
            others = [path for path in group if not _is_radiometric(path)]
            # A color photo of the same stem is the other camera's image, not a duplicate.
            if len(group) - len(others) == 1 and all(map(_is_thermal, others)):
                superseded.update(others)
    if superseded:
        log.info("Skipped 8-bit images that have a radiometric file: %d.", len(superseded))
    visible, files = ([p for p in paths if p not in superseded] for paths in (visible, files))
    return _validate_listing(directory, visible, files)


def _is_radiometric(path: Path) -> bool:
    return probe_image_file(path) == "radiometric"


def _is_thermal(path: Path) -> bool:
    return infer_camera(path) == "tir" or probe_image_file(path) in ("palette", "unknown")


def _list_visible_files(directory: Path) -> list[Path]:
    visible = (path for path in directory.iterdir() if not path.name.startswith("."))
    return natsorted(visible, key=lambda path: path.name)


def _validate_listing(directory: Path, visible: list[Path], images: list[Path]) -> list[Path]:
    """Return `images`, after reporting the other `visible` files and rejecting equal stems."""
    listed = set(images)
    skipped = [
        path
        for path in visible
        if path not in listed and path.suffix.lower() not in _SIDECAR_SUFFIXES
    ]
    examples = ", ".join(path.name for path in skipped[:3])
    if not images:
        hints = filter(None, map(get_conversion_hint, skipped))
        raise WildfireError(
            f"Expected images ({', '.join(sorted(IMAGE_SUFFIXES))}) in {directory}; found "
            f"{f'only {examples}' if examples else 'none'}. "
            + next(hints, "Pass the directory that directly contains the images, or one video.")
        )
    if skipped:
        log.warning("Skipped unsupported files in %s (%d): %s", directory, len(skipped), examples)
    for group in _group_by(images, _normalize_stem).values():
        if len(group) > 1:
            raise WildfireError(
                f"{group[0].name} and {group[1].name} in {directory} share a name, which is "
                "ambiguous. Keep one file format in each directory."
            )
    return images


def infer_role(path: Path) -> str:
    """Return "mask" or "tir" if the filename has that role's token, otherwise "rgb"."""
    return next((role for role in ("mask", "tir") if has_role_token(path, role)), "rgb")


def has_role_token(path: Path, role: str) -> bool:
    """Return whether the filename has a token of `role`.

    A single letter counts only as the last token, as in DJI_0007_T.
    """
    tokens = tokenize_stem(path)
    markers = {token for token in tokens if len(token) > 1} | set(tokens[-1:])
    role_tokens = ROLE_TOKENS[role] | (_UNPAIRED_DJI_TOKENS if role == "rgb" else set())
    return not markers.isdisjoint(role_tokens)


def infer_camera(path: Path) -> CameraName | None:
    """Return the camera that the filename indicates, or None if it indicates neither or both."""
    cameras = [camera for camera in CAMERA_NAMES if has_role_token(path, camera)]
    return cameras[0] if len(cameras) == 1 else None


def match_by_name(files: Sequence[Path], candidates: Sequence[Path]) -> dict[Path, Path]:
    """Map each file to its unique match in `candidates`, omitting files that have none.

    Equal stems match first, then stems that differ only by a role token (DJI_7_W and DJI_7_T).
    """
    matches: dict[Path, Path] = {}
    for key in (_normalize_stem, strip_role_tokens, _strip_dji_time):
        matched = set(matches.values())
        available = _group_by((path for path in candidates if path not in matched), key)
        for name, group in _group_by((path for path in files if path not in matches), key).items():
            if len(group) == 1 and len(available.get(name, ())) == 1:
                matches[group[0]] = available[name][0]
    return matches


def _group_by(files: Iterable[Path], key: Callable[[Path], str]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in files:
        groups[key(path)].append(path)
    return groups


def _normalize_stem(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem).casefold()


def _strip_dji_time(path: Path) -> str:
    """Remove the time of day from a DJI filename; it can differ by 1 s within a pair."""
    return re.sub(r"^dji (\d{8})\d{6} ", r"dji \1 ", strip_role_tokens(path))


def tokenize_stem(path: Path) -> list[str]:
    """Split the case-folded stem into runs of letters and runs of digits."""
    return re.findall(r"\d+|[^\W\d_]+", _normalize_stem(path))


def strip_role_tokens(path: Path) -> str:
    """Return the normalized stem without the tokens that mark a camera or a thermal format."""
    tokens = [token for token in tokenize_stem(path) if token not in _ALL_ROLE_TOKENS]
    for suffix in _THERMAL_FORMAT_SUFFIXES:
        if tokens[-len(suffix) :] == suffix:
            del tokens[-len(suffix) :]
    return " ".join(token.lstrip("0") or "0" for token in tokens)


def is_zoom_camera_file(path: Path) -> bool:
    """Return whether the filename marks DJI's zoom camera."""
    return tokenize_stem(path)[-1:] == ["z"]
