"""Extract frames from unlabelled flight videos into image directories."""

import logging
from collections.abc import Iterator
from pathlib import Path

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_S, Frame
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.core.rig import Rig
from wildfire_edge.data.layouts import find_role_directories, list_entries
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.sources.files.filename_matching import infer_role, match_by_name
from wildfire_edge.sources.files.video_file import open_video
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.sync.offline_synchronizer import match_sequences
from wildfire_edge.sources.sync.pair_builder import DEFAULT_MAX_SKEW_MS, build_timed_pair

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".mkv", ".avi", ".ts", ".m4v", ".mts", ".webm"})

VideoPair = tuple[Path | None, Path | None]


def find_videos(path: Path) -> list[VideoPair]:
    """Return (RGB, thermal) videos paired by name. A video not named as thermal is RGB."""
    if path.is_file():
        return [(None, path) if infer_role(path) == "tir" else (path, None)]
    roles = find_role_directories(path)

    def list_videos(directory: Path | None) -> list[Path]:
        files = list_entries(directory).values() if directory else ()
        return [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]

    rgb_paths = list_videos(roles.get("rgb")) + [
        file for file in list_videos(path) if infer_role(file) != "tir"
    ]
    tir_paths = list_videos(roles.get("tir")) + [
        file for file in list_videos(path) if infer_role(file) == "tir"
    ]
    tir_by_rgb = match_by_name(rgb_paths, tir_paths)
    videos: list[VideoPair] = [(rgb, tir_by_rgb.get(rgb)) for rgb in rgb_paths]
    videos += [(None, tir) for tir in tir_paths if tir not in tir_by_rgb.values()]
    flight_directories = [] if roles else filter(Path.is_dir, list_entries(path).values())
    return videos + [pair for flight in flight_directories for pair in find_videos(flight)]


def extract_frames(
    videos: VideoPair,
    output_directory: Path,
    interval_s: float,
    track_progress: ProgressCallback = ignore_progress,
) -> None:
    """Write one frame pair every `interval_s` seconds to rgb/ and tir/ in `output_directory`.

    A rig.yaml in the videos' directory or its parent is applied.
    """
    first_path = next(filter(None, videos))
    rig_file = next(
        filter(None, (list_entries(parent).get("rig.yaml") for parent in first_path.parents[:2])),
        None,
    )
    rig = Rig.load(rig_file) if rig_file else Rig()
    cameras: tuple[CameraName, ...] = ("rgb", "tir")
    rgb, tir = (
        open_video(path, FrameLayout.from_rig(camera, rig)) if path else None
        for camera, path in zip(cameras, videos, strict=True)
    )
    durations_s = ((sequence.length or 0) / sequence.rate_hz for sequence in (rgb, tir) if sequence)
    matches = _sample_by_interval(match_sequences(rgb, tir, rig.apply_video_offset()), interval_s)
    units, frame_count = None, 0
    for rgb_frame, tir_frame in track_progress(
        matches, f"Reading {first_path.name}", int(max(durations_s) / interval_s) + 1
    ):
        pair = build_timed_pair("", rgb_frame, tir_frame, DEFAULT_MAX_SKEW_MS)
        if (pair.rgb is None, pair.tir is None) != (rgb is None, tir is None):
            continue  # a frame is corrupt, or one camera had not started
        if pair.rgb is not None:
            write_image(output_directory / f"rgb/{frame_count:06d}.jpg", pair.rgb, 95)
        if pair.tir is not None:
            write_image(output_directory / f"tir/{frame_count:06d}.tiff", pair.tir)
        units, frame_count = pair.tir_units, frame_count + 1
    if not frame_count:
        raise WildfireError(f"No frame or synchronized frame pair of {first_path} can be decoded.")
    # The extracted frames already have the crop and the camera profile applied.
    tir_fields = {"crop": None, "profile": None, "units": rig.tir.units or units}
    rig.replace_fields(rgb={"crop": None}, tir=tir_fields).save(output_directory / "rig.yaml")
    log.info(
        "Extracted %d frames from %s.",
        frame_count,
        " and ".join(str(path) for path in videos if path),
    )


def _sample_by_interval(
    matches: Iterator[tuple[Frame | None, Frame | None]], interval_s: float
) -> Iterator[tuple[Frame | None, Frame | None]]:
    next_ns = -float("inf")
    for frames in matches:
        captured_ns = next(filter(None, frames)).captured_ns
        if captured_ns >= next_ns:
            next_ns = captured_ns + (interval_s - 1e-3) * NS_PER_S
            yield frames
