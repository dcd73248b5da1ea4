"""Assign persistent ids to the regions and hot spots of a video stream."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.health import INFORMATIONAL_FLAGS, Flag, get_camera_flag
from wildfire_edge.core.manifest import Size
from wildfire_edge.imaging.geometry import is_inside_frame
from wildfire_edge.runtime.regions import SearchPass
from wildfire_edge.runtime.result import Result
from wildfire_edge.runtime.tracking.ego_motion import Thumbnail, estimate_homography
from wildfire_edge.runtime.tracking.tracks import Detections, FireTrack, TrackManager

CONFIRM_FRAMES = 3
_MAX_ELAPSED_S = 0.5  # A longer gap between frames does not count as observation time.


class Tracker:
    """A fire tracker for one stream. Pass it every result in order, as `observe` does.

    >>> tracker = Tracker()
    >>> for track in tracker.update(segment(rgb, tir), time_s, rgb, tir):
    ...     print(track.id, track.status, track.confirmed)

    Args:
        confirm_frames: Confirm a track after N detections in 2N - 1 consecutive frames that cover
            its position.
    """

    def __init__(self, confirm_frames: int = CONFIRM_FRAMES) -> None:
        if confirm_frames < 1:
            raise WildfireError(f"`confirm_frames` must be >= 1, got {confirm_frames}.")
        self._track_ids, self._confirm_frames = count(1), confirm_frames
        self.reset()

    def reset(self) -> None:
        """Discard all tracks, as between unrelated photos. Track ids are not reused."""
        self._managers = (
            TrackManager("region", self._track_ids, self._confirm_frames),
            TrackManager("hot_spot", self._track_ids, self._confirm_frames),
        )
        self._thumbnail: tuple[CameraName, Thumbnail] | None = None
        self._last_homography = np.eye(3)
        self._last_time_s: float | None = None

    def update(
        self, result: Result, time_s: float, rgb: Any = None, tir: Any = None
    ) -> tuple[FireTrack, ...]:
        """Process one frame, and return the active and just-terminated tracks.

        `rgb` and `tir` are the input frames in host memory, used to estimate ego-motion. Without
        them only slow motion is followed, and a fire that disappears is `lost`, never `gone`.
        """
        elapsed_s = 0.0
        if self._last_time_s is not None:
            elapsed_s = min(max(time_s - self._last_time_s, 0), _MAX_ELAPSED_S)
        self._last_time_s = time_s
        detections_by_kind = _get_region_detections(result), _get_hot_spot_detections(result)
        if any(detections_by_kind):
            # Prefer thermal for optical flow, because smoke drifts in RGB.
            self._compensate_ego_motion(result, {"tir": tir, "rgb": rgb})
        tracks: list[FireTrack] = []
        for manager, detections in zip(self._managers, detections_by_kind, strict=True):
            if detections:
                tracks += manager.update(detections, result.geometry.grid_size, time_s, elapsed_s)
            else:
                tracks += manager.get_unseen_tracks()
        return tuple(tracks)

    def _compensate_ego_motion(self, result: Result, frames: dict[CameraName, Any]) -> None:
        # Skip optical flow when there are no tracks and no detections.
        if not (any(self._managers) or result.shows_fire):
            self._thumbnail, self._last_homography = None, np.eye(3)
            return
        previous, current = self._thumbnail, _create_thumbnail(result, frames)
        self._thumbnail, homography = current, None
        if previous and current and previous[0] == current[0]:
            homography = estimate_homography(previous[1], current[1])
        applied = self._last_homography if homography is None else homography
        for manager in self._managers:
            manager.apply_motion(applied, is_measured=homography is not None)
        # Extrapolate the last measured motion for one frame only.
        self._last_homography = np.eye(3) if homography is None else homography


def _create_thumbnail(
    result: Result, frames: dict[CameraName, Any]
) -> tuple[CameraName, Thumbnail] | None:
    """Return a thumbnail of the first frame in `frames` that is present and not blank."""
    for camera, pixels in frames.items():
        transform = select_camera(result.geometry, camera)
        is_blank = get_camera_flag(camera, "blank") in result.flags
        if pixels is not None and transform and not is_blank:
            return camera, Thumbnail.from_frame(pixels, transform)
    return None


def _get_region_detections(result: Result) -> Detections | None:
    if result.regions is None:
        return None
    failure_flags = frozenset(result.flags) - INFORMATIONAL_FLAGS
    return Detections(result.regions, None, partial(_is_searched, result), failure_flags)


def _is_searched(result: Result, points: np.ndarray, found_by: SearchPass) -> bool:
    """Return whether the pass that detected a track has searched its (N, 2) points again."""
    rgb = result.geometry.rgb
    if found_by == "grid" or rgb is None:
        return _are_all_covered(points, result.geometry.grid_size, lambda x, y: result.seen[y, x])
    rgb_points = rgb.from_grid(points)
    return _is_inside_border(rgb_points, rgb.size) and any(
        (found_by == "overview") == tile.is_overview and tile.contains(rgb_points).all()
        for tile in result.tiles.searched
    )


def _are_all_covered(
    points: np.ndarray, size: Size, is_covered: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> bool:
    return _is_inside_border(points, size) and bool(is_covered(*(points + 0.5).astype(int).T).all())


def _is_inside_border(points: np.ndarray, size: Size) -> bool:
    # A point within 2 px of the border may already have left the image.
    return bool(is_inside_frame(points, size, tolerance=-2).all())


def _get_hot_spot_detections(result: Result) -> Detections | None:
    temperatures, transform = result.temperatures, result.geometry.tir
    if temperatures is None or transform is None:
        return None
    failure_flags = frozenset(result.flags) & {Flag.TIR_STILL}
    return Detections(
        result.hot_spots or (),
        transform,
        lambda points, _: _are_all_covered(points, transform.size, temperatures.has_reading),
        failure_flags,
    )
