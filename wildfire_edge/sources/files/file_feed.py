"""Build feeds from images, image directories and videos."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.core.camera import CAMERA_NAMES, CameraName, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_MS, NS_PER_S, Frame, FramePair
from wildfire_edge.core.manifest import get_camera_combination
from wildfire_edge.core.pose import NoPose, Pose, PoseProvider
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.file_probe import probe_image_file
from wildfire_edge.imaging.image_validation import IMAGE_SUFFIXES, get_conversion_hint
from wildfire_edge.sources.feed import (
    MIN_SEQUENCE_RATE_HZ,
    Feed,
    Pairing,
    create_sequence_pair_feed,
)
from wildfire_edge.sources.files.digital_zoom import reject_zoomed_pose
from wildfire_edge.sources.files.filename_matching import list_frame_files
from wildfire_edge.sources.files.image_directory import (
    NamedPathPair,
    build_image_frame,
    build_image_sequence,
    check_not_swapped,
    has_filename_timestamps,
    is_shared_source,
    list_images_by_camera,
    pair_by_name,
    read_capture_times_ns,
)
from wildfire_edge.sources.files.pose_providers import VideoPoseProvider, read_photo_pair_pose
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence
from wildfire_edge.sources.sync.pair_builder import decode_pair

log = logging.getLogger(__name__)


class FileFeedBuilder:
    """A builder of the feed and pose provider for one path per camera.

    The constructor raises WildfireError unless the paths are all images, all directories or all
    videos.
    """

    def __init__(self, paths: dict[CameraName, Path], rig: Rig, pairing: Pairing) -> None:
        self._paths, self._rig, self._pairing = paths, rig, pairing
        self._layouts = {camera: FrameLayout.from_rig(camera, rig) for camera in paths}
        kinds = [_classify_path(path) for path in paths.values()]
        if len(set(kinds)) > 1:
            raise WildfireError(
                f"Expected `rgb` and `tir` to be of one kind; got {kinds[0]} and {kinds[1]}."
            )
        self._kind = kinds[0]
        self._images = {camera: [path] for camera, path in paths.items()}
        if self._kind == "directory" and rig.rgb.crop and rig.tir.crop and is_shared_source(paths):
            self._images = dict.fromkeys(paths, list_frame_files(paths["rgb"]))
        elif self._kind == "directory":
            self._images = list_images_by_camera(paths)
        check_not_swapped(paths, self._images)

    def build_feed(self) -> Feed:
        """Build a feed that yields pairs as fast as they are consumed."""
        cameras = get_camera_combination(self._paths.get("rgb"), self._paths.get("tir"))
        if self._kind != "video" and not self._is_paired_by_time:
            pairs = (
                decode_pair(name, self._build_frame("rgb", rgb), self._build_frame("tir", tir))
                for name, rgb, tir in self._path_pairs
            )
            return Feed(pairs, cameras, len(self._path_pairs), None)
        sequences = {
            camera: replace(sequence, frames=map(self._layouts[camera].apply, sequence.frames))
            for camera, sequence in self.open_sequences().items()
        }
        feed = create_sequence_pair_feed(
            sequences.get("rgb"), sequences.get("tir"), self._rig, self._pairing
        )
        if self._kind == "video":
            return feed
        unpaired = feed.unpaired_frames if (feed.rate_hz or 0) >= MIN_SEQUENCE_RATE_HZ else None
        return Feed(_deduplicate_names(feed), cameras, feed.length, None, unpaired)

    def open_sequences(self) -> dict[CameraName, FrameSequence]:
        """Open each camera's FrameSequence, with timestamps from 0 and no crop or profile."""
        if self._kind == "video":
            from wildfire_edge.sources.files.video_file import open_video  # PyAV imports slowly.

            return {
                camera: open_video(path, self._layouts[camera])
                for camera, path in self._paths.items()
            }
        return {
            camera: build_image_sequence(files, times_ns, camera)
            for camera, (files, times_ns) in self._timelines.items()
        }

    def build_pose_provider(
        self, srt: Path | None, get_start_ns: Callable[[], int] | None = None
    ) -> PoseProvider:
        """Build the pose provider. With paced playback, `get_start_ns` returns its start time."""

        def get_file_time_s(pair: FramePair, camera: CameraName) -> float:
            offset_ns = select_camera(self._rig, camera).time_offset_ms * NS_PER_MS
            start_ns = get_start_ns() if get_start_ns else 0
            return ((pair.captured_ns or 0) - start_ns - offset_ns) / NS_PER_S

        def read_pose(pair: FramePair) -> Pose | NoPose:
            if pair.captured_ns is None:
                rgb, tir = self._paths_by_name[pair.name]
            else:
                rgb, tir = (
                    self._find_nearest_image(camera, get_file_time_s(pair, camera))
                    if camera in self._paths and pair.has_frame(camera)
                    else None
                    for camera in CAMERA_NAMES
                )
            has_thermal = "tir" in self._paths
            pose = read_photo_pair_pose(rgb, tir, has_thermal=has_thermal)
            grid_camera = self._rig.tir if has_thermal else self._rig.rgb
            return reject_zoomed_pose(pose, grid_camera, can_zoom_vary=self._kind == "directory")

        if self._kind == "video":
            return VideoPoseProvider(self._paths, srt, get_file_time_s, self._rig)
        return read_pose

    def _find_nearest_image(self, camera: CameraName, time_s: float) -> Path:
        files, times_ns = self._timelines[camera]
        next_index = bisect_left(times_ns, time_s * NS_PER_S)
        candidates = range(max(next_index - 1, 0), min(next_index + 1, len(files)))
        return files[min(candidates, key=lambda index: abs(times_ns[index] / NS_PER_S - time_s))]

    @locked_cached_property
    def _timelines(self) -> dict[CameraName, tuple[list[Path], list[int]]]:
        """Each camera's files in time order, and their times in ns from the earliest file."""
        entries: dict[CameraName, list[tuple[int, Path]]] = {camera: [] for camera in self._paths}
        if self._is_paired_by_time:
            log.info("Pairing the images by time.")
            for camera, files in self._images.items():
                entries[camera] = sorted(zip(read_capture_times_ns(files), files, strict=True))
        else:
            for index, (_, rgb, tir) in enumerate(self._path_pairs):
                time_ns = round(index * NS_PER_S / self._pairing.stills_hz)
                for camera, path in zip(CAMERA_NAMES, (rgb, tir), strict=True):
                    if path:
                        entries[camera].append((time_ns, path))
        start_ns = min(timeline[0][0] for timeline in entries.values())
        return {
            camera: ([path for _, path in timeline], [ns - start_ns for ns, _ in timeline])
            for camera, timeline in entries.items()
        }

    @locked_cached_property
    def _paths_by_name(self) -> dict[str, tuple[Path | None, Path | None]]:
        return {name: (rgb, tir) for name, rgb, tir in self._path_pairs}

    @locked_cached_property
    def _is_paired_by_time(self) -> bool:
        if self._pairing.folders_by != "auto" or self._kind != "directory":
            return self._pairing.folders_by == "time"
        if not all(map(has_filename_timestamps, self._images.values())):
            return False
        times_ns = [sorted(read_capture_times_ns(files)) for files in self._images.values()]
        return times_ns[0] != times_ns[-1]

    @locked_cached_property
    def _path_pairs(self) -> list[NamedPathPair]:
        if self._kind == "directory":
            return pair_by_name(self._images.get("rgb", []), self._images.get("tir", []))
        rgb, tir = self._paths.get("rgb"), self._paths.get("tir")
        return [(next(iter(self._paths.values())).stem, rgb, tir)]

    def _build_frame(self, camera: CameraName, path: Path | None) -> Frame | None:
        return self._layouts[camera].apply(build_image_frame(path, camera)) if path else None


def _deduplicate_names(pairs: Iterable[FramePair]) -> Iterator[FramePair]:
    """Append "~2" to a repeated name, so that its mask does not overwrite the first.

    Pairing by time can put the two cameras' files of one stem in different pairs.
    """
    name_counts: Counter[str] = Counter()
    return (replace(pair, name=make_name_unique(pair.name, name_counts)) for pair in pairs)


def make_name_unique(name: str, name_counts: Counter[str]) -> str:
    """Return `name`, with "~2", "~3" and so on if `name_counts` has it, and count it there."""
    unique_name = name
    while name_counts[unique_name.casefold()]:  # A card's file system ignores case.
        name_counts[name.casefold()] += 1
        unique_name = f"{name}~{name_counts[name.casefold()]}"
    name_counts[unique_name.casefold()] += 1
    return unique_name


def is_video(path: Path) -> bool:
    """Return whether `path` is read as a video. Raise WildfireError if it needs conversion."""
    return _classify_path(path) == "video"


def _classify_path(path: Path) -> Literal["directory", "image", "video"]:
    if path.is_dir():
        return "directory"
    if hint := get_conversion_hint(path):
        raise WildfireError(f"Cannot read {path}. {hint}")
    return "image" if path.suffix.lower() in IMAGE_SUFFIXES or probe_image_file(path) else "video"
