"""Read directories of images and pair them by filename or by capture time."""

import logging
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
from natsort import natsorted
from PIL import ExifTags

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_S, Frame
from wildfire_edge.imaging.image_io import read_rgb, read_tir
from wildfire_edge.imaging.image_validation import DECODE_ERRORS, open_for_metadata
from wildfire_edge.sources.files.exif_pose import read_photo_fov_deg
from wildfire_edge.sources.files.filename_matching import (
    infer_camera,
    list_frame_files,
    match_by_name,
)
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence

log = logging.getLogger(__name__)

NamedPathPair = tuple[str, Path | None, Path | None]
"""A pair's name, RGB path and thermal path."""

# Unix time in seconds. A fraction follows a separator, or is appended as 3, 6 or 9 digits.
_FILENAME_TIMESTAMP = re.compile(r"(?<!\d)([12]\d{9})(?:[._](\d{1,9})|(\d{3}|\d{6}|\d{9}))?(?!\d)")
_EXIF_PADDING = "\0 "


def build_image_frame(path: Path, camera: CameraName, captured_ns: int = 0) -> Frame:
    """Build a Frame that reads the image file when it is decoded."""
    read_image = read_rgb if camera == "rgb" else read_tir
    return Frame(
        captured_ns, partial(read_image, path), name=path.stem, fov_deg=read_photo_fov_deg(path)
    )


def is_shared_source(sources: Mapping[CameraName, str | Path]) -> bool:
    """Return whether both cameras' sources resolve to the same path."""
    return len({Path(source).resolve() for source in sources.values()}) < len(sources)


def list_images_by_camera(directories: Mapping[CameraName, Path]) -> dict[CameraName, list[Path]]:
    """List each camera's images.

    A directory with both cameras' images, as on a memory card, is split by filename. Raise
    WildfireError if both cameras use one directory and the filenames do not separate them.
    """
    is_shared = is_shared_source(directories)
    listings = {path: list_frame_files(path) for path in dict.fromkeys(directories.values())}
    images = {}
    for camera, directory in directories.items():
        inferred = {path: infer_camera(path) for path in listings[directory]}
        default_camera = "rgb" if is_shared else camera
        selected = [path for path in inferred if (inferred[path] or default_camera) == camera]
        if is_shared and not selected:
            raise WildfireError(
                f"`rgb` and `tir` are both {directory}, and its filenames do not identify the "
                "camera, as DJI_0001_W and DJI_0001_T do. Use one directory per camera, or for "
                "side-by-side images set `rgb_crop` and `tir_crop` (each camera's crop in the rig)."
            )
        is_mixed = bool(selected) and "tir" in inferred.values() and len(selected) < len(inferred)
        if is_mixed and not is_shared:
            log.warning(
                "Excluded from `%s`: %d images named for the other camera. To pair them, pass %s "
                "as both `rgb` and `tir`.",
                camera,
                len(inferred) - len(selected),
                directory,
            )
        images[camera] = selected if is_mixed else listings[directory]
    return images


def check_not_swapped(
    paths: Mapping[CameraName, Path], files: Mapping[CameraName, Sequence[Path]]
) -> None:
    """Raise WildfireError if the filenames indicate that the RGB and thermal sources are swapped.

    Pixel content is unreliable here: palette thermal images and night photos can look alike.
    """
    inferred = {
        camera: infer_camera(files[camera][0]) or infer_camera(path)
        for camera, path in paths.items()
    }
    if (inferred.get("rgb"), inferred.get("tir")) == ("tir", "rgb"):
        raise WildfireError(
            f"`rgb` {files['rgb'][0]} is named as thermal, and `tir` {files['tir'][0]} as RGB. "
            "Check that they are not swapped, or rename them."
        )
    if inferred.get("rgb") == "tir" and "tir" not in inferred:
        log.warning("`rgb` %s is named as thermal. If it is, pass it as `tir`.", files["rgb"][0])


def pair_by_name(rgb: Sequence[Path], tir: Sequence[Path]) -> list[NamedPathPair]:
    """Pair files by name, in natural order. An unmatched file is paired with None.

    Raise WildfireError if both cameras have files and none match.
    """
    matches = match_by_name(rgb, tir)
    unmatched_tir = set(tir) - set(matches.values())
    if rgb and tir:
        if not matches:
            raise WildfireError(
                f"Directories are paired by filename, and none match: for example {rgb[0]} and "
                f"{tir[0]}. Give both files of a pair the same name, or pair by capture time with "
                "`pair_by='time'` (Pairing.folders_by in Python)."
            )
        unmatched = [*(path for path in rgb if path not in matches), *sorted(unmatched_tir)]
        if unmatched:
            examples = ", ".join(map(str, unmatched[:3]))
            log.warning("Files with no partner run unpaired (%d): %s", len(unmatched), examples)
    pairs: list[NamedPathPair] = [
        *((path.stem, path, matches.get(path)) for path in rgb),
        *((path.stem, None, path) for path in unmatched_tir),
    ]
    return natsorted(pairs, key=lambda pair: pair[0])


def has_filename_timestamps(files: Sequence[Path]) -> bool:
    """Return whether every filename contains a Unix timestamp."""
    return all(_parse_filename_time_ns(path) is not None for path in files)


def read_capture_times_ns(files: Sequence[Path]) -> list[int]:
    """Read capture times from the filenames if all have one, otherwise from EXIF.

    Modification times are never used. Raise WildfireError if a file has no capture time.
    """
    read_time_ns = _parse_filename_time_ns if has_filename_timestamps(files) else read_exif_time_ns
    times_ns = []
    for path in files:
        if (time_ns := read_time_ns(path)) is None:
            raise WildfireError(
                "To pair by time, each file needs a Unix time in its name (1712345678.250.png) or "
                f"an EXIF capture time; {path} has neither."
            )
        times_ns.append(time_ns)
    return times_ns


def build_image_sequence(
    files: Sequence[Path], times_ns: Sequence[int], camera: CameraName
) -> FrameSequence:
    """Build a FrameSequence from files that are sorted by capture time."""
    period_ns = np.median(np.diff(times_ns)) if len(files) > 1 else NS_PER_S
    frames = (
        build_image_frame(path, camera, time_ns)
        for time_ns, path in zip(times_ns, files, strict=True)
    )
    return FrameSequence(frames, NS_PER_S / max(float(period_ns), 1e6), len(files))


def _parse_filename_time_ns(path: Path) -> int | None:
    match = _FILENAME_TIMESTAMP.search(path.stem)
    return int(Decimal(f"{match[1]}.{match[2] or match[3] or 0}") * NS_PER_S) if match else None


def read_exif_time_ns(path: Path) -> int | None:
    """Read EXIF DateTimeOriginal as if it were UTC. Return None if it is missing or invalid."""
    try:
        with open_for_metadata(path) as image:
            tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        captured = datetime.strptime(tags[ExifTags.Base.DateTimeOriginal], "%Y:%m:%d %H:%M:%S")
        subseconds = str(tags.get(ExifTags.Base.SubsecTimeOriginal, 0)).strip(_EXIF_PADDING)
        fraction_s = float(f"0.{subseconds}")
    except DECODE_ERRORS:
        return None
    unix_s = int(captured.replace(tzinfo=timezone.utc).timestamp())
    return unix_s * NS_PER_S + round(fraction_s * NS_PER_S)
