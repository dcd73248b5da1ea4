"""Associate views of the same fire, and keep the positions that they triangulate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wildfire_edge.geo.terrain.triangulation import Triangulation, View, triangulate_views

MAX_NEW_VIEWS = 6
"""The number of fires per frame that are triangulated."""
_MAX_LANDMARKS = 32
_MAX_VIEWS = 10
_MIN_VIEWS = 3  # The rays to two different fires often cross by chance; three rarely do.
_MAX_CANDIDATES = 3
_MAX_RESIDUAL = 3.5
_MAX_SIZE_RATIO = 2.0
_MAX_RELIEF_M = 400.0


@dataclass(eq=False)
class Landmark:
    """One fire's views, oldest first."""

    views: list[View]
    track_id: int | None
    triangulation: Triangulation | None = None


class LandmarkSet:
    """The most recently observed landmarks. Heights are relative to the assumed ground."""

    def __init__(self) -> None:
        self._landmarks: list[Landmark] = []

    def get_triangulations(self) -> list[Triangulation]:
        """Return the reliable positions, with the most recently observed last."""
        return [item.triangulation for item in self._landmarks if item.triangulation]

    def add_tracked_views(self, views_by_track_id: dict[int, View]) -> None:
        """Add one video frame's views, which the tracker has associated."""
        landmarks = {landmark.track_id: landmark for landmark in self._landmarks}
        for track_id, view in views_by_track_id.items():
            self._add_view(landmarks.get(track_id) or Landmark([], track_id), view)

    def add_untracked_views(self, views: Sequence[View], candidate_count: int) -> None:
        """Add one photo's views, of which the first `candidate_count` may become landmarks.

        A view joins a landmark only if neither of them has another match.
        """
        rays = np.array([view.ray for view in views])
        sizes_rad = np.array([view.size_rad for view in views])
        matches = [
            (landmark, index)
            for landmark in self._landmarks
            if landmark.track_id is None
            for index in _find_matching_views(landmark, views, rays, sizes_rad)
        ]
        # A landmark with more views constrains its match more, so it takes precedence.
        view_counts: dict[int, int] = {}
        for landmark, index in matches:
            view_counts[index] = max(view_counts.get(index, 0), len(landmark.views))
        landmark_counts = Counter(landmark for landmark, _ in matches)
        matches = [match for match in matches if len(match[0].views) == view_counts[match[1]]]
        index_counts = Counter(index for _, index in matches)
        landmarks_by_index = {
            index: landmark
            for landmark, index in matches
            if landmark_counts[landmark] == index_counts[index] == 1
        }
        for index, view in enumerate(views[:candidate_count]):
            self._add_view(landmarks_by_index.get(index) or Landmark([], None), view)

    def _add_view(self, landmark: Landmark, view: View) -> None:
        views = landmark.views
        views.append(view)
        if len(views) > _MAX_VIEWS:  # Drop the view that adds the least parallax.
            rays = np.array([view.ray for view in views])
            del views[1 + (rays[:-2] * rays[2:]).sum(axis=1).argmax()]
        if len(views) >= _MIN_VIEWS and (triangulation := triangulate_views(views)):
            if not _is_consistent(triangulation):
                # The fire has moved, or the track has jumped to another one.
                landmark.views, landmark.triangulation = [view], None
            elif triangulation.is_accurate:
                landmark.triangulation = triangulation
        self._landmarks = [other for other in self._landmarks if other is not landmark]
        self._landmarks = [*self._landmarks, landmark][-_MAX_LANDMARKS:]


def _is_consistent(triangulation: Triangulation) -> bool:
    max_height_m = _MAX_RELIEF_M + 3 * triangulation.height_error_m
    return (
        triangulation.max_residual <= _MAX_RESIDUAL
        and abs(triangulation.point_m[2]) <= max_height_m
    )


def _find_matching_views(
    landmark: Landmark, views: Sequence[View], rays: np.ndarray, sizes_rad: np.ndarray
) -> list[int]:
    """Return the indices of the views that may show `landmark`, or none among many similar ones."""
    last, errors = landmark.views[-1], views[0].errors
    baseline_m = views[0].origin_m - last.origin_m
    # The closest approach of each ray to the landmark's last ray rejects most views cheaply.
    cosines = rays @ last.ray
    squared_sines = np.maximum(1 - cosines**2, 1e-9)
    last_distances_m = (baseline_m @ last.ray - cosines * (rays @ baseline_m)) / squared_sines
    distances_m = last_distances_m * cosines - rays @ baseline_m
    last_points_m = last.origin_m + np.outer(last_distances_m, last.ray)
    points_m = views[0].origin_m + rays * distances_m[:, None]
    sizes_m = distances_m * sizes_rad
    last_sizes_m = last_distances_m * last.size_rad
    angular_error_rad = np.hypot(errors.tilt_rad, errors.heading_rad)
    max_gaps_m = _MAX_RESIDUAL * (errors.position_m + angular_error_rad * distances_m) + sizes_m
    is_candidate = (
        (np.linalg.norm(points_m - last_points_m, axis=1) < max_gaps_m)
        & (np.abs(points_m[:, 2]) < _MAX_RELIEF_M)
        & (np.maximum(sizes_m, last_sizes_m) < _MAX_SIZE_RATIO * np.minimum(sizes_m, last_sizes_m))
    )
    if is_candidate.sum() > _MAX_CANDIDATES:
        return []
    return [
        index
        for index in np.flatnonzero(is_candidate).tolist()
        if (fit := triangulate_views([*landmark.views, views[index]])) and _is_consistent(fit)
    ]
