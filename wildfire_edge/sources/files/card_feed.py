"""Open a memory card as one feed of all of its photos and videos."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName, select_camera
from wildfire_edge.core.errors import FrameError, WildfireError
from wildfire_edge.core.frames import NS_PER_S, FramePair, MediaStream
from wildfire_edge.core.manifest import get_camera_combination
from wildfire_edge.core.pose import NoPose, Pose, PoseProvider
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.core.redaction import redact
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.thermal_units import ThermalKind, ThermalUnits
from wildfire_edge.core.threads import map_in_parallel
from wildfire_edge.imaging.tagged_array import get_embedded_units
from wildfire_edge.sources.feed import Feed, Pairing, SkippedFile, resolve_feed_settings
from wildfire_edge.sources.files.card_listing import CardListing, list_card
from wildfire_edge.sources.files.card_pairing import Capture, get_pairing_directory, pair_files
from wildfire_edge.sources.files.digital_zoom import ZOOMED_IMAGE, reject_zoomed_pose
from wildfire_edge.sources.files.exif_pose import read_photo_fov_deg
from wildfire_edge.sources.files.file_feed import FileFeedBuilder, make_name_unique
from wildfire_edge.sources.files.filename_matching import infer_camera, is_zoom_camera_file
from wildfire_edge.sources.files.image_directory import build_image_frame
from wildfire_edge.sources.files.media_file import PhotoFile, VideoFile
from wildfire_edge.sources.files.pose_providers import read_photo_pair_pose
from wildfire_edge.sources.files.skipped_files import format_skipped_files
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.parallel_decode import decode_in_order
from wildfire_edge.sources.sync.pair_builder import decode_pair

log = logging.getLogger(__name__)

_MAX_NAME_PART_BYTES = 100  # A mask's file name has two parts, and at most 255 bytes.
_MIN_FLOAT_SCALE = 0.5  # Smaller steps, such as centikelvin, describe 16-bit files.


@dataclass(frozen=True, eq=False)
class _CardStream(MediaStream):
    """A stream that owns its poses, so that a video's subtitles are freed with its last frame."""

    pose_provider: PoseProvider


def open_card(
    path: str | Path,
    rig: Rig | str | Path | None = None,
    pairing: Pairing | None = None,
    *,
    tir_units: ThermalUnits | str | None = None,
    track_progress: ProgressCallback = ignore_progress,
) -> Feed:
    """Open all photos and videos under a directory as one feed, with their poses.

    >>> with Segmenter() as segmenter, open_card("/media/card") as feed:
    ...     Pipeline(feed, segmenter, [GeoJsonSink("fires.geojson")]).run()

    The feed's `skipped_files` lists the other files. An unreadable file gives a blind result.

    Args:
        path: A directory, which is searched recursively, or one file.
        rig: A Rig, or the path of a rig file. It applies to every file.
        pairing: Only its `max_skew_ms` applies, to videos.
        tir_units: The units of the thermal files that state none and whose data type fits.
        track_progress: Reports the progress of reading the files' headers.

    Raises:
        WildfireError: An argument is invalid, or there is no photo or video.
    """
    rig, pairing = resolve_feed_settings(rig, pairing)
    if not isinstance(path, str | Path) or path == "":
        raise WildfireError(f"The card's path must be a non-empty str or a Path, got {path!r}.")
    if not isinstance(tir_units, ThermalUnits | str | None):
        raise WildfireError(f"`tir_units` must be a ThermalUnits or a string, got {tir_units!r}.")
    if pairing.paced or pairing.folders_by != "auto":
        raise WildfireError("`paced` and `pair_by` do not apply to a card. Use `rgb` and `tir`.")
    units = ThermalUnits.parse(tir_units) if isinstance(tir_units, str) else tir_units
    root = Path(path)
    if not root.exists():
        raise WildfireError(
            f"There is no file or directory at {redact(str(path))}. Check the card's path. A "
            "camera or a URL must follow `rgb` or `tir`."
        )
    listing = list_card(root)
    captures = _find_captures(listing, track_progress)
    skipped_files = tuple(
        SkippedFile(Path(file.name) if file == root else file.relative_to(root), reason)
        for file, reason in listing.reason_by_skipped_path.items()
    )
    if not captures:
        details = [*listing.error_by_unreadable_path.values(), *format_skipped_files(skipped_files)]
        raise WildfireError(" ".join([f"There is no readable photo or video in {root}.", *details]))

    reader = _CardReader(root, rig, pairing, units)
    errors = listing.error_by_unreadable_path
    cameras = get_camera_combination(
        *(any(select_camera(item, camera) for item in captures) or None for camera in CAMERA_NAMES)
    )
    length = sum(map(_count_frames, captures)) + len(errors)
    feed = Feed(reader.read_pairs(captures, errors), cameras, length, None)
    feed.rig, feed.pose_provider, feed.skipped_files = rig, _get_pose, skipped_files
    feed.is_card = True
    feed.description = f"{root} ({_format_capture_counts(captures)})"
    log.info("Card: %s. Files skipped: %d.", feed.description, len(skipped_files))
    return feed


def _find_captures(listing: CardListing, track_progress: ProgressCallback) -> list[Capture[Any]]:
    """Pair the files, and add the superseded and unreadable ones to `listing`."""
    photo_files = map_in_parallel(PhotoFile, listing.images)
    photos = list(track_progress(photo_files, "Listing photos", len(listing.images)))
    videos = []
    for path in track_progress(listing.videos, "Listing videos", len(listing.videos)):
        try:
            videos.append(VideoFile(path))
        except WildfireError as error:
            listing.error_by_unreadable_path[path] = str(error)
    captures: list[Capture[Any]] = [*pair_files(photos), *pair_files(videos)]
    for capture in captures:
        for file in capture.tir_alternatives:
            listing.reason_by_skipped_path[file.path] = "The same capture has a radiometric file."
    return natsorted(
        captures, key=lambda item: (str(get_pairing_directory(item.path)), item.path.stem)
    )


def _get_rate_hz(capture: Capture[Any]) -> float | None:
    return min((file.rate_hz for file in _get_videos(capture)), default=None)


def _get_videos(capture: Capture[Any]) -> list[VideoFile]:
    return [file for file in (capture.tir, capture.rgb) if isinstance(file, VideoFile)]


def _count_frames(capture: Capture[Any]) -> int:
    videos = _get_videos(capture)
    return min(videos, key=lambda file: file.rate_hz).frame_count if videos else 1


def _format_capture_counts(captures: Sequence[Capture[Any]]) -> str:
    video_count = sum(bool(_get_videos(capture)) for capture in captures)
    pair_count = sum(bool(capture.rgb and capture.tir) for capture in captures)
    return (
        f"photos: {len(captures) - video_count}, videos: {video_count}, "
        f"of which with both cameras: {pair_count}"
    )


def _get_pose(pair: FramePair) -> Pose | NoPose:
    if not isinstance(pair.stream, _CardStream):
        return NoPose("the file cannot be read")
    return pair.stream.pose_provider(pair)


class _CardReader:
    """A decoder of captures into frame pairs, timestamped with their playback positions."""

    def __init__(self, root: Path, rig: Rig, pairing: Pairing, units: ThermalUnits | None) -> None:
        self._root, self._rig, self._pairing, self._units = root, rig, pairing, units
        self._layouts = {camera: FrameLayout.from_rig(camera, rig) for camera in CAMERA_NAMES}
        self._name_counts: Counter[str] = Counter()
        self._end_ns = 0

    def read_pairs(
        self, captures: Sequence[Capture[Any]], errors: dict[Path, str]
    ) -> Iterator[FramePair]:
        """Yield the frames of `captures`, then one pair without frames for each of `errors`."""
        named_captures = ((capture, self._build_name(capture.path)) for capture in captures)
        for is_video, group in groupby(named_captures, lambda item: bool(_get_videos(item[0]))):
            if is_video:
                for capture, name in group:
                    yield from map(self._apply_units, self._read_video(capture, name))
            else:
                jobs = (partial(self._read_photo, capture, name) for capture, name in group)
                yield from map(self._append_photo, decode_in_order(jobs))
        for path, message in errors.items():
            yield self._append_photo(_build_unreadable_pair(self._build_name(path), message))

    def _build_name(self, path: Path) -> str:
        directory = get_pairing_directory(path)
        parts = [directory.name] if self._root in directory.parents else []
        name = "-".join(
            os.fsencode(part)[:_MAX_NAME_PART_BYTES].decode(errors="ignore") or "_"
            for part in [*parts, path.stem]
        )
        return make_name_unique(name, self._name_counts)

    def _append_photo(self, pair: FramePair) -> FramePair:
        start_ns, self._end_ns = self._end_ns, self._end_ns + NS_PER_S
        return replace(self._apply_units(pair), captured_ns=start_ns)

    def _read_photo(self, capture: Capture[PhotoFile], name: str) -> FramePair:
        paths = _get_paths(capture)
        frames = {
            camera: self._layouts[camera].apply(build_image_frame(path, camera))
            for camera, path in paths.items()
        }
        if capture.tir and capture.tir.metadata_path != capture.tir.path:
            fov_deg = read_photo_fov_deg(capture.tir.metadata_path)
            frames["tir"] = replace(frames["tir"], fov_deg=fov_deg)

        def read_pose(_: FramePair) -> Pose | NoPose:
            return read_photo_pair_pose(
                paths.get("rgb"),
                paths.get("tir"),
                has_thermal="tir" in paths,
                tir_alternatives=[file.path for file in capture.tir_alternatives],
            )

        pair = decode_pair(name, frames.get("rgb"), frames.get("tir"))
        return replace(pair, stream=self._build_stream(capture, name, read_pose))

    def _read_video(self, capture: Capture[VideoFile], name: str) -> Iterator[FramePair]:
        create_builder = partial(FileFeedBuilder, rig=self._rig, pairing=self._pairing)
        paths = _get_paths(capture)
        metadata_paths = dict(paths)
        if capture.tir:
            metadata_paths["tir"] = capture.tir.metadata_path
        try:
            feed = create_builder(paths).build_feed()
            read_pose = create_builder(metadata_paths).build_pose_provider(None)
        except WildfireError as error:  # The card was removed, for example.
            yield self._append_photo(_build_unreadable_pair(name, str(error)))
            return
        start_ns, period_ns = self._end_ns, round(NS_PER_S / (feed.rate_hz or 1))

        def read_shifted_pose(pair: FramePair) -> Pose | NoPose:
            return read_pose(replace(pair, captured_ns=(pair.captured_ns or 0) - start_ns))

        stream = self._build_stream(capture, name, read_shifted_pose)
        for pair in feed:
            time_ns = start_ns + (pair.captured_ns or 0)
            self._end_ns = max(self._end_ns, time_ns + period_ns)
            yield replace(pair, name=f"{name}-{pair.name}", captured_ns=time_ns, stream=stream)

    def _build_stream(
        self, capture: Capture[Any], name: str, read_pose: PoseProvider
    ) -> _CardStream:
        grid_camera = self._rig.tir if capture.tir else self._rig.rgb
        is_zoom_camera = not capture.tir and is_zoom_camera_file(capture.path)

        def read_valid_pose(pair: FramePair) -> Pose | NoPose:
            if is_zoom_camera and (grid_camera.lens or grid_camera.fov_deg):
                return ZOOMED_IMAGE
            return reject_zoomed_pose(read_pose(pair), grid_camera, can_zoom_vary=True)

        cameras = get_camera_combination(capture.rgb, capture.tir)
        return _CardStream(name, cameras, _get_rate_hz(capture), read_valid_pose)

    def _apply_units(self, pair: FramePair) -> FramePair:
        """Apply `tir_units` to the thermal frame if they are compatible with its dtype."""
        units, tir = self._units, pair.tir
        if units is None or tir is None:
            return pair
        if tir.dtype == np.uint8 or units.kind is ThermalKind.PICTURE:
            is_applicable = tir.dtype == np.uint8 and units.kind is ThermalKind.PICTURE
        elif get_embedded_units(tir):
            is_applicable = False
        else:
            is_float_unit = (
                units.kind is ThermalKind.TEMPERATURE and units.scale >= _MIN_FLOAT_SCALE
            )
            is_applicable = tir.dtype.kind != "f" or is_float_unit
        return replace(pair, tir_units=units) if is_applicable else pair


def _get_paths(capture: Capture[Any]) -> dict[CameraName, Path]:
    return {
        camera: file.path for camera in CAMERA_NAMES if (file := select_camera(capture, camera))
    }


def _build_unreadable_pair(name: str, message: str) -> FramePair:
    camera = infer_camera(Path(name)) or "rgb"
    pair = FramePair(name, stream=MediaStream(name, camera, None))
    return pair.mark_unreadable(FrameError(camera, message))
