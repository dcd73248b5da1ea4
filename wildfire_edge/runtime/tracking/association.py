"""Associate the predicted positions of existing tracks with the regions of the current frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.runtime.regions import Region

# Pixels in one 2x2 cell are 8-connected, so a cell belongs to at most one region.
_CELL_PX = 2


@dataclass(frozen=True)
class TrackPrediction:
    """A track's last region, warped to its predicted position in the current frame."""

    points: np.ndarray
    """(N, 2) x and y: a uniform sample of the region's pixels."""
    area: int
    confirmed: bool
    search_radius_px: float


@dataclass(frozen=True)
class Association:
    """The result of `associate`. Keys and values are indices into its two arguments."""

    region_by_track: dict[int, int]
    merge_target_by_track: dict[int, int]
    """For an unmatched track that overlaps a matched region: the track matched to that region."""
    parent_track_by_region: dict[int, int]
    """For an unmatched region that overlaps a prediction: the track that it split from."""


def associate(predictions: Sequence[TrackPrediction], regions: Sequence[Region]) -> Association:
    """Match tracks to regions one to one, greedily.

    In a merge, the largest confirmed track keeps its id. In a split, the largest region keeps it.
    """
    candidates = _rank_candidates(predictions, regions) if predictions and regions else []
    region_by_track: dict[int, int] = {}
    track_by_region: dict[int, int] = {}
    for track, region, _ in candidates:
        if track not in region_by_track and region not in track_by_region:
            region_by_track[track], track_by_region[region] = region, track

    # When two merged fires separate, the surviving track overlaps both regions. Reassign it to the
    # unmatched region, so that the absorbed track recovers its region.
    overlaps = [(track, region) for track, region, is_overlapping in candidates if is_overlapping]
    alternatives = {
        track: region for track, region in reversed(overlaps) if region not in track_by_region
    }
    for track, region in overlaps:
        owner = track_by_region.get(region)
        if track in region_by_track or owner not in alternatives:
            continue
        alternative = alternatives[owner]
        has_similar_area = regions[region].area <= 1.5 * predictions[track].area
        if has_similar_area and alternative not in track_by_region:
            region_by_track.update({track: region, owner: alternative})
            track_by_region.update({region: track, alternative: owner})

    # Iterate in reverse so that the best-ranked overlap is written last.
    merge_targets, parent_tracks = {}, {}
    for track, region in reversed(overlaps):
        if track not in region_by_track:
            merge_targets[track] = track_by_region[region]
        if region not in track_by_region:
            parent_tracks[region] = track
    return Association(region_by_track, merge_targets, parent_tracks)


def _rank_candidates(
    predictions: Sequence[TrackPrediction], regions: Sequence[Region]
) -> list[tuple[int, int, bool]]:
    """Return (track index, region index, is_overlapping) for each pair in range, best first."""
    point_counts = np.array([len(prediction.points) for prediction in predictions])
    point_tracks = np.repeat(np.arange(len(predictions)), point_counts)
    radii_px = np.array([prediction.search_radius_px for prediction in predictions])
    points = np.concatenate([prediction.points for prediction in predictions])
    point_regions, distances = _find_nearest_regions(points, regions, radii_px.max())
    in_range = distances <= radii_px[point_tracks]
    pair_keys, point_pairs = np.unique(
        point_tracks[in_range] * len(regions) + point_regions[in_range], return_inverse=True
    )
    track_indices, region_indices = np.divmod(pair_keys, len(regions))
    votes = np.bincount(point_pairs)
    proximity = np.bincount(point_pairs, 1 / (1 + distances[in_range])) / votes
    is_overlapping = np.bincount(point_pairs, distances[in_range] == 0) > 0
    track_areas = np.array([prediction.area for prediction in predictions])[track_indices]
    region_areas = np.array([region.area for region in regions])[region_indices]
    scores = np.minimum(track_areas * votes / point_counts[track_indices], region_areas) * proximity
    # A confirmed track has priority only where it overlaps the region. Otherwise it would take a
    # neighbor's region whenever its own region is not detected.
    is_confirmed = np.array([prediction.confirmed for prediction in predictions])[track_indices]
    order = np.lexsort((-scores, ~(is_confirmed & is_overlapping)))
    columns = track_indices, region_indices, is_overlapping
    return list(zip(*(column[order].tolist() for column in columns), strict=True))


def _find_nearest_regions(
    points: np.ndarray, regions: Sequence[Region], max_radius_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest region and its distance, valid up to `max_radius_px`."""
    cells = np.concatenate([region.pixels for region in regions]) // _CELL_PX
    margin = int(max_radius_px / _CELL_PX) + 2
    origin = cells.min(axis=0) - margin
    size = cells.max(axis=0) + margin + 1 - origin
    x, y = (cells - origin).T
    background = np.ones(size[::-1], np.uint8)
    background[y, x] = 0
    distances, labels = cv2.distanceTransformWithLabels(
        background, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    areas = [region.area for region in regions]
    region_by_label = np.zeros(len(cells) + 1, int)
    region_by_label[labels[y, x]] = np.repeat(np.arange(len(regions)), areas)
    # A distant point is clipped to the margin, where the distance exceeds max_radius_px.
    point_cells = np.nan_to_num((points + 0.5) // _CELL_PX - origin, nan=0).clip(0, size - 1)
    x, y = point_cells.astype(int).T
    return region_by_label[labels[y, x]], distances[y, x] * _CELL_PX
