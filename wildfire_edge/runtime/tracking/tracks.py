"""The track life cycle: creation, confirmation, merging, occlusion and termination."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from wildfire_edge.core.health import Flag
from wildfire_edge.imaging.geometry import GridTransform, apply_homography
from wildfire_edge.runtime.regions import Region, SearchPass
from wildfire_edge.runtime.tracking.association import TrackPrediction, associate

TrackKind = Literal["region", "hot_spot"]
TrackStatus = Literal["found", "merged", "missing", "unseen", "gone", "lost"]

MAX_TRACKED_REGIONS = 200
"""The maximum number of regions of one kind that are tracked in a frame."""
_MAX_POINTS_PER_TRACK = 128
_MISSING_TIMEOUT_S = 1.0
_UNSEEN_TIMEOUT_S = 10.0
# Search radii as fractions of the image's longer side. The first allows for flame movement; the
# second applies when ego-motion estimation has failed since the track's last detection.
_SEARCH_RADIUS_FRACTION, _COASTING_SEARCH_RADIUS_FRACTION = 0.015, 0.06


@dataclass(frozen=True)
class FireTrack:
    """The state of one tracked fire in one frame. Only `gone` means that it stopped burning."""

    id: int
    kind: TrackKind
    status: TrackStatus
    """Defined in docs/results.md. `gone` and `lost` are terminal, and are reported once."""
    confirmed: bool
    region: Region | None
    """The matched region in this frame if `status` is `found`, else None."""
    centre: tuple[float, float]
    """The measured or predicted centroid, as x and y on the grid."""
    frames: int
    """The number of frames in which it was detected."""
    first_s: float
    last_s: float
    merged_into: int | None
    split_from: int | None


@dataclass(frozen=True)
class Detections:
    """One frame's input to a `TrackManager`."""

    regions: Sequence[Region]
    """The detected regions, in the order of `Result.regions`."""
    sensor_transform: GridTransform | None
    """Maps the regions' pixels to the grid. None if they are already on the grid."""
    is_covered: Callable[[np.ndarray, SearchPass], bool]
    """Whether a search pass observed all of (N, 2) points, in the pixels of the regions."""
    failure_flags: frozenset[Flag]


@dataclass
class TrackState:
    """The mutable state of one track."""

    id: int
    first_s: float
    split_from: int | None
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """(N, 2) x and y on the grid: a sample of the last matched region."""
    area: int = 0
    found_by: SearchPass = "grid"
    failure_flags: frozenset[Flag] = frozenset()
    """The flags common to all frames in which it was detected."""
    last_s: float = 0.0
    hit_count: int = 0
    hit_history: int = 0
    """One bit for each recent frame that covered its position, set if it was detected."""
    confirmed: bool = False
    is_coasting: bool = False
    """Whether ego-motion estimation has failed since the last detection."""
    miss_count: int = 0
    missing_s: float = 0.0
    unseen_s: float = 0.0


def split_tracked_regions(regions: Sequence[Region]) -> tuple[Sequence[Region], Sequence[Region]]:
    """Split regions, in their result's order, into at most MAX_TRACKED_REGIONS and the rest.

    Half of the limit goes to the first regions. Farthest-point sampling selects the other half,
    so that a small, isolated spot fire is tracked however many regions a front has.
    """
    if len(regions) <= MAX_TRACKED_REGIONS:
        return regions, ()
    left, top, right, bottom = np.array([region.box for region in regions]).T
    x, y = (left + right) / 2, (top + bottom) / 2
    squared_distances = np.full(len(regions), np.inf)  # to the nearest selected region
    for rank in range(MAX_TRACKED_REGIONS):
        index = rank if rank < MAX_TRACKED_REGIONS // 2 else squared_distances.argmax()
        np.fmin(squared_distances, (x - x[index]) ** 2 + (y - y[index]) ** 2, out=squared_distances)
        squared_distances[index] = -1  # marks it as selected
    is_selected = squared_distances < 0
    return (
        [regions[index] for index in np.flatnonzero(is_selected).tolist()],
        [regions[index] for index in np.flatnonzero(~is_selected).tolist()],
    )


class TrackManager:
    """The active tracks of one kind. The caller supplies time and ego-motion."""

    def __init__(self, kind: TrackKind, track_ids: Iterator[int], confirm_frames: int) -> None:
        self._kind, self._track_ids, self._confirm_frames = kind, track_ids, confirm_frames
        self._window_frames = 2 * confirm_frames - 1
        self._states: list[TrackState] = []

    def __bool__(self) -> bool:
        return bool(self._states)

    def apply_motion(self, homography: np.ndarray, *, is_measured: bool) -> None:
        """Warp all tracks by a (3, 3) homography. Pass `is_measured=False` for an extrapolation."""
        warped = self._transform_points(partial(apply_homography, homography))
        for state, points in zip(self._states, warped, strict=True):
            state.points = points if np.isfinite(points).all() else state.points
            state.is_coasting |= not is_measured

    def get_unseen_tracks(self) -> list[FireTrack]:
        """Return all tracks as `unseen` without aging them. Use this for a blind frame."""
        return [self._build_track(state, "unseen") for state in self._states]

    def update(
        self, detections: Detections, grid_size: tuple[int, int], time_s: float, elapsed_s: float
    ) -> list[FireTrack]:
        """Associate one frame's detections and return the active and just-terminated tracks."""
        states, transform = self._states, detections.sensor_transform
        regions, untracked_regions = split_tracked_regions(detections.regions)
        image_size = transform.size if transform else grid_size
        predictions = self._predict(transform, image_size)
        association = associate(predictions, regions)

        tracks, self._states = [], []
        for index, state in enumerate(states):
            if index in association.region_by_track:
                region = regions[association.region_by_track[index]]
                track = self._update_matched(state, region, detections, time_s)
            elif index in association.merge_target_by_track:
                target = states[association.merge_target_by_track[index]]
                track = self._update_merged(state, target, elapsed_s)
            else:
                # A miss is not evidence if a new failure (such as tir_lost, with the fire under
                # smoke) could explain it, or if the track's region may be an untracked one.
                is_observable = (
                    detections.failure_flags <= state.failure_flags
                    and not untracked_regions
                    and detections.is_covered(predictions[index].points, state.found_by)
                )
                track = self._update_unmatched(state, elapsed_s, is_observable=is_observable)
            tracks.append(track)
        matched_indices = set(association.region_by_track.values())
        for index, region in enumerate(regions):
            if index not in matched_indices:
                parent_index = association.parent_track_by_region.get(index)
                parent_id = None if parent_index is None else states[parent_index].id
                state = TrackState(next(self._track_ids), time_s, parent_id)
                tracks.append(self._update_matched(state, region, detections, time_s))
        return tracks

    def _predict(
        self, transform: GridTransform | None, image_size: tuple[int, int]
    ) -> list[TrackPrediction]:
        """Return each track's prediction in the pixel coordinates of the detections."""
        if transform:
            point_sets = self._transform_points(transform.from_grid)
        else:
            point_sets = [state.points for state in self._states]
        radius_px = max(2, _SEARCH_RADIUS_FRACTION * max(image_size))
        coasting_px = max(2, _COASTING_SEARCH_RADIUS_FRACTION * max(image_size))
        return [
            TrackPrediction(
                points, state.area, state.confirmed, coasting_px if state.is_coasting else radius_px
            )
            for points, state in zip(point_sets, self._states, strict=True)
        ]

    def _transform_points(self, transform: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
        """Transform the points of all tracks in one batch."""
        if not self._states:
            return []
        point_sets = [state.points for state in self._states]
        offsets = np.cumsum([len(points) for points in point_sets[:-1]], 0, int)
        return np.split(transform(np.concatenate(point_sets)), offsets)

    def _update_matched(
        self, state: TrackState, region: Region, detections: Detections, time_s: float
    ) -> FireTrack:
        transform, flags = detections.sensor_transform, detections.failure_flags
        points = region.pixels[:: -(-region.area // _MAX_POINTS_PER_TRACK)].astype(float)
        state.points = transform.to_grid(points) if transform else points
        state.area, state.last_s, state.is_coasting = region.area, time_s, False
        state.found_by = region.found_by
        state.failure_flags = state.failure_flags & flags if state.hit_count else flags
        state.miss_count, state.missing_s, state.unseen_s = 0, 0.0, 0.0
        state.hit_count += 1
        state.hit_history = (2 * state.hit_history + 1) % 2**self._window_frames
        state.confirmed |= state.hit_history.bit_count() >= self._confirm_frames
        self._states.append(state)
        return self._build_track(state, "found", region)

    def _update_merged(self, state: TrackState, target: TrackState, elapsed_s: float) -> FireTrack:
        """Keep an absorbed track until it times out, because merged flames often separate."""
        state.unseen_s += elapsed_s
        state.miss_count += not state.confirmed
        if state.unseen_s <= _UNSEEN_TIMEOUT_S and state.miss_count < self._window_frames:
            self._states.append(state)
        return self._build_track(state, "merged", merged_into=target.id)

    def _update_unmatched(
        self, state: TrackState, elapsed_s: float, *, is_observable: bool
    ) -> FireTrack:
        if is_observable:
            state.hit_history = 2 * state.hit_history % 2**self._window_frames
            state.missing_s += elapsed_s
        else:
            state.unseen_s += elapsed_s
        state.miss_count += is_observable or not state.confirmed
        has_timed_out = state.missing_s >= _MISSING_TIMEOUT_S or not state.confirmed
        if state.miss_count >= self._window_frames and has_timed_out:
            is_extinguished = is_observable and not state.is_coasting
            return self._build_track(state, "gone" if is_extinguished else "lost")
        if state.unseen_s > _UNSEEN_TIMEOUT_S:
            return self._build_track(state, "lost")
        self._states.append(state)
        return self._build_track(state, "missing" if is_observable else "unseen")

    def _build_track(
        self,
        state: TrackState,
        status: TrackStatus,
        region: Region | None = None,
        merged_into: int | None = None,
    ) -> FireTrack:
        x, y = (round(total / len(state.points) + 0.5, 1) for total in state.points.sum(0).tolist())
        return FireTrack(
            state.id,
            self._kind,
            status,
            state.confirmed,
            region,
            (x, y),
            state.hit_count,
            state.first_s,
            state.last_s,
            merged_into,
            state.split_from,
        )
