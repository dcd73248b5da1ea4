"""Provide poses for video and photo feeds. Sidecar files and metadata are read on first use."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.pose import NoPose, Pose
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.files.digital_zoom import ZoomedPose, reject_zoomed_pose
from wildfire_edge.sources.files.exif_pose import read_photo_fov_deg, read_photo_pose
from wildfire_edge.sources.files.subtitle_cues import find_sidecar_subtitles, read_subtitle_track
from wildfire_edge.sources.files.subtitle_poses import SubtitlePoses

FileTimeFunction = Callable[[FramePair, CameraName], float]
"""Return a pair's time in seconds from the start of the given camera's file."""


class _CameraSubtitles(NamedTuple):
    camera: CameraName
    poses: SubtitlePoses
    is_reference_camera: bool
    """Whether this camera defines the mask grid, so that its field of view applies."""


class VideoPoseProvider:
    """A thread-safe pose provider that reads `srt`, or else a video's own subtitles.

    The thermal video's are preferred, because the thermal camera defines the mask grid.
    """

    def __init__(
        self,
        videos: dict[CameraName, Path],
        srt: Path | None,
        get_time_s: FileTimeFunction,
        rig: Rig,
    ) -> None:
        self._videos, self._get_time_s, self._rig = videos, get_time_s, rig
        self._cameras = sorted(videos, reverse=True)  # Thermal first.
        self._lock = threading.Lock()
        self._subtitles: _CameraSubtitles | NoPose | None = None
        if srt:  # An explicit file is validated immediately.
            matching = (camera for camera in self._cameras if videos[camera].stem == srt.stem)
            camera = next(matching, self._cameras[-1])
            self._subtitles = self._assign_camera(camera, SubtitlePoses.read_file(srt))

    def __call__(self, pair: FramePair) -> Pose | NoPose:
        """Return the pose at the pair's capture time."""
        with self._lock:  # Several sink threads request the first pose; parse the file once.
            if self._subtitles is None:
                self._subtitles = self._find_subtitles()
            subtitles = self._subtitles
        if isinstance(subtitles, NoPose):
            return subtitles
        pose = subtitles.poses.interpolate_pose(self._get_time_s(pair, subtitles.camera))
        if not subtitles.is_reference_camera:
            return replace(pose, fov_deg=None) if isinstance(pose, Pose) else pose
        can_zoom_vary = isinstance(pose, ZoomedPose) and subtitles.poses.has_zoom_changes
        camera = select_camera(self._rig, subtitles.camera)
        return reject_zoomed_pose(pose, camera, can_zoom_vary=can_zoom_vary)

    def _assign_camera(self, camera: CameraName, poses: SubtitlePoses) -> _CameraSubtitles:
        return _CameraSubtitles(camera, poses, camera == self._cameras[0])

    def _find_subtitles(self) -> _CameraSubtitles | NoPose:
        reason = "there is no SRT file beside the video, and it has no subtitle track (set `srt`)"
        for camera in self._cameras:
            video = self._videos[camera]
            for path in find_sidecar_subtitles(video):
                try:
                    return self._assign_camera(camera, SubtitlePoses.read_file(path))
                except WildfireError:
                    reason = "the SRT file beside the video holds no position, or cannot be read"
            try:
                if cues := read_subtitle_track(video):
                    return self._assign_camera(camera, SubtitlePoses(cues, video))
            except WildfireError:
                reason = "the video's subtitle track holds no position, or cannot be read"
        return NoPose(reason)


def read_photo_pair_pose(
    rgb: Path | None, tir: Path | None, *, has_thermal: bool, tir_alternatives: Sequence[Path] = ()
) -> Pose | NoPose:
    """Return the thermal image's pose, or another image's if that is more complete.

    Converting a thermal image often strips its metadata, which its `tir_alternatives` (the other
    files of the same exposure) then still have. With `has_thermal`, the field of view and the zoom
    are the thermal camera's, because it defines the mask grid.
    """
    thermal_paths = [tir, *tir_alternatives] if tir else []
    poses = [read_photo_pose(path) for path in thermal_paths]
    if rgb and not any(isinstance(pose, Pose) and pose.attitude for pose in poses):
        pose = read_photo_pose(rgb)
        if has_thermal and isinstance(pose, Pose):
            fov_deg = next(filter(None, map(read_photo_fov_deg, thermal_paths)), None)
            is_zoomed = any(isinstance(thermal_pose, ZoomedPose) for thermal_pose in poses)
            pose = (ZoomedPose if is_zoomed else Pose)(**{**vars(pose), "fov_deg": fov_deg})
        poses.append(pose)
    return max(
        poses,
        key=lambda pose: 1 + bool(pose.attitude) if isinstance(pose, Pose) else 0,
        default=NoPose("there is no image for the frame's timestamp"),
    )
