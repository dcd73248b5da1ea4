"""Merge per-frame ground detections into fires with stable ids. Shapes are in map meters.

Pose error displaces a fire differently in each frame, so the union of all its outlines would
stretch a spot fire into a streak. A fire therefore keeps its most accurate outline, and grows only
by detections that pose error cannot account for.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.geo.polygons import EMPTY_POLYGON, make_valid_polygon, simplify_preserving_parts
from wildfire_edge.geo.terrain.sight_line import SightLine, is_same_fire
from wildfire_edge.incidents.detection_stats import DetectionStats

OutlineKind = Literal["fire", "hot_spot"]

MAX_FIRES = 1000
MAX_TOTAL_VERTICES = 30_000
_MAX_FIRE_VERTICES = 2000
_MAX_ERROR_RATIO = 2.0  # Outlines whose error radii differ by a larger factor are not merged.
_MAX_AREA_RATIO = 4.0
_MIN_QUALITY_GAIN = 1.25  # Hysteresis, so that pose noise does not select the outline.
_STALE_OUTLINE_UPDATES = 20
SAME_FRONT_DISTANCE_M = 3.0


@dataclass(eq=False)
class FireOutline:
    """A polygon on the ground and its geolocation uncertainty."""

    shape: BaseGeometry
    max_error_m: float
    """The error radius of its least accurate part."""
    min_error_m: float
    is_thermal: bool
    ground_source: str
    rejected_update_count: int = 0
    """The number of newer outlines that were discarded in favor of this one."""
    burning_fraction: float = 1.0
    """The detected area divided by `shape.area`, which simplification changes."""
    sight_line: SightLine | None = None
    """Set for a single detection on ground of unknown height, which also scales its area."""

    @property
    def burning_area_m2(self) -> float:
        """The detected area before simplification."""
        return self.shape.area * self.burning_fraction

    def compute_match_radius_m(self, other: "FireOutline") -> float:
        """Return the distance by which pose error can separate two outlines of one fire."""
        return math.hypot(self.max_error_m, other.max_error_m)

    def compute_growth_radius_m(self, other: "FireOutline") -> float:
        """Return the distance from this outline beyond which a part of `other` is new fire.

        If the outlines meet, they agree on the ground's height. Allowing for unknown relief would
        then discard the continuation of a front.
        """
        radius_m = self.compute_match_radius_m(other)
        if other.sight_line is None:
            return radius_m
        pose_radius_m = min(radius_m, other.sight_line.compute_pose_radius_m())
        return pose_radius_m if self.shape.dwithin(other.shape, pose_radius_m / 2) else radius_m

    def compare_sight_lines(self, other: "FireOutline") -> bool | None:
        """Return whether the outlines match at some ground height. None without sight lines."""
        if self.sight_line is None or other.sight_line is None:
            return None
        return is_same_fire(self.shape, self.sight_line, other.shape, other.sight_line)

    def has_similar_error(self, other: "FireOutline") -> bool:
        """Return whether the two outlines are of similar enough accuracy to be merged."""
        min_error_m = min(self.min_error_m, other.min_error_m)
        return max(self.max_error_m, other.max_error_m) <= _MAX_ERROR_RATIO * min_error_m

    def has_overlapping_error(self, other: "FireOutline") -> bool:
        """Return whether some part of each outline is of similar accuracy."""
        min_error_m = max(self.min_error_m, other.min_error_m)
        return min_error_m <= _MAX_ERROR_RATIO * min(self.max_error_m, other.max_error_m)

    def covers_within_error(self, other: "FireOutline") -> bool:
        """Return whether every vertex of `other` is within the growth radius of this outline."""
        radius_m = self.compute_growth_radius_m(other)
        bounds = np.array([self.shape.bounds, other.shape.bounds])
        if math.dist(bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)) <= radius_m:
            return True  # Both fit in a box with that diagonal, as most small fires do.
        vertices = shapely.points(shapely.get_coordinates(other.shape))
        shapely.prepare(self.shape)
        return bool(shapely.dwithin(self.shape, vertices, radius_m).all())

    @staticmethod
    def union(
        outlines: Sequence["FireOutline"], max_vertices: int = _MAX_FIRE_VERTICES
    ) -> "FireOutline":
        """Return the union of one or more outlines, simplified to `max_vertices`."""
        shapes = [outline.shape for outline in outlines]
        if len(shapes) == 1 and shapely.get_num_coordinates(shapes[0]) <= max_vertices:
            return replace(outlines[0])
        union = shapely.union_all(shapes) if len(shapes) > 1 else shapes[0]
        simplified = simplify_preserving_parts(union, max_vertices)
        burning_area_m2 = sum(outline.burning_area_m2 for outline in outlines)
        burning_fraction = burning_area_m2 / sum(shape.area for shape in shapes)
        return FireOutline(
            simplified,
            max(outline.max_error_m for outline in outlines),
            min(outline.min_error_m for outline in outlines),
            any(outline.is_thermal for outline in outlines),
            max(outlines, key=lambda outline: outline.max_error_m).ground_source,
            max(outline.rejected_update_count for outline in outlines),
            burning_fraction * union.area / simplified.area,
        )


@dataclass(frozen=True)
class GroundDetection:
    """One frame's region, or cluster of small regions, projected onto the ground."""

    outline: FireOutline
    stats: DetectionStats
    track_ids: tuple[int, ...]
    is_fully_visible: bool
    """Whether it is clear of the edge of the camera footprint."""


@dataclass(eq=False)
class MappedFire:
    """One fire on the map."""

    id: int
    kind: OutlineKind
    outline: FireOutline
    stats: DetectionStats
    merged_into: "MappedFire | None" = field(default=None, repr=False)

    def find_root(self) -> "MappedFire":
        """Follow `merged_into` to the fire that now represents this one, as in union-find."""
        return self.merged_into.find_root() if self.merged_into else self


class FireMerger:
    """The mapped fires of one kind. Iterating yields them in order of creation."""

    def __init__(self, kind: OutlineKind, fire_ids: Iterator[int]) -> None:
        self._kind, self._fire_ids = kind, fire_ids
        self._fires: dict[int, MappedFire] = {}
        self._fire_by_track_id: dict[int, MappedFire] = {}

    def __iter__(self) -> Iterator[MappedFire]:
        return iter(self._fires.values())

    def get_fire_for_track(self, track_id: int) -> MappedFire | None:
        """Return the fire that a track is assigned to, or None."""
        fire = self._fire_by_track_id.get(track_id)
        return fire and fire.find_root()

    def retain_tracks(self, track_ids: set[int]) -> None:
        """Discard the assignments of all tracks that are not in `track_ids`."""
        self._fire_by_track_id = {
            track_id: fire
            for track_id, fire in self._fire_by_track_id.items()
            if track_id in track_ids
        }

    def add(
        self,
        detections: Sequence[GroundDetection],
        footprint: BaseGeometry,
        other_visible_fires: set[MappedFire],
    ) -> None:
        """Merge one frame's detections into the map.

        `other_visible_fires` are also detected in this frame, but have no new outline.
        """
        previous_shapes = {fire: fire.outline.shape for fire in self}
        known_fires, tree = list(previous_shapes), shapely.STRtree(list(previous_shapes.values()))
        groups = self._group_by_fire(detections, known_fires, tree, other_visible_fires)
        visible_fires = {*other_visible_fires, *groups}
        frame_shapes = dict.fromkeys(other_visible_fires, EMPTY_POLYGON)
        for assigned_fire, group in groups.items():
            outline = FireOutline.union([detection.outline for detection in group])
            stats = DetectionStats.merge_all([detection.stats for detection in group])
            overlapping = [known_fires[index] for index in tree.query(outline.shape, "intersects")]
            candidates = [
                fire for fire in overlapping if fire not in visible_fires and not fire.merged_into
            ]
            if assigned_fire.id in self._fires:
                candidates.append(assigned_fire)
            if assigned_fire in other_visible_fires and assigned_fire.id in self._fires:
                # The new outline covers only part of this fire, so it cannot replace the old one.
                fire = assigned_fire
                fire.stats += stats
            else:
                is_fully_visible = all(detection.is_fully_visible for detection in group)
                is_tracked = any(
                    self.get_fire_for_track(track_id)
                    for item in group
                    for track_id in item.track_ids
                )
                visible_area = footprint
                is_matched = assigned_fire.id in self._fires and (
                    is_tracked or assigned_fire.outline.compare_sight_lines(outline)
                )
                if is_matched and is_fully_visible:
                    # The track or the sight lines identify the fire, so a more accurate outline
                    # replaces the old one even if that was misplaced outside this frame's view.
                    visible_area = _extend_footprint(footprint, assigned_fire.outline, outline)
                fire = self._merge_outline(
                    outline, stats, candidates, visible_area, is_fully_visible=is_fully_visible
                )
            frame_shapes.setdefault(fire, outline.shape)
            self._fire_by_track_id |= {
                track_id: fire for detection in group for track_id in detection.track_ids
            }
        # Shapes are immutable, so any change replaces the object.
        changed = [fire for fire in self if previous_shapes.get(fire) is not fire.outline.shape]
        self._merge_overlapping_fires(changed, frame_shapes)
        self._limit_fire_count()
        self._limit_vertex_count()

    def _group_by_fire(
        self,
        detections: Sequence[GroundDetection],
        known_fires: list[MappedFire],
        tree: shapely.STRtree,
        other_visible_fires: set[MappedFire],
    ) -> dict[MappedFire, list[GroundDetection]]:
        """Assign each detection to its track's fire, an overlapping fire or a similar one nearby.

        A detection with no match is keyed by a placeholder fire with id 0.
        """
        groups: dict[MappedFire, list[GroundDetection]] = defaultdict(list)
        unassigned: list[GroundDetection] = []
        for detection in detections:
            fire = next(filter(None, map(self.get_fire_for_track, detection.track_ids)), None)
            (groups[fire] if fire else unassigned).append(detection)
        nearest: list[tuple[float, int, int]] = []
        if unassigned and known_fires:
            shapes = [detection.outline.shape for detection in unassigned]
            pairs, distances_m = tree.query_nearest(shapes, return_distance=True, all_matches=False)
            nearest = sorted(zip(distances_m.tolist(), *pairs.tolist(), strict=True))
        matched_indices = set()
        for distance_m, index, fire_index in nearest:
            fire, outline = known_fires[fire_index], unassigned[index].outline
            # Two regions in one frame are distinct fires, however close they are.
            is_unmatched = fire not in groups and fire not in other_visible_fires
            if not distance_m or (is_unmatched and _is_match(fire.outline, outline, distance_m)):
                groups[fire].append(unassigned[index])
                matched_indices.add(index)
        for index, detection in enumerate(unassigned):
            if index not in matched_indices:
                groups[MappedFire(0, self._kind, detection.outline, detection.stats)].append(
                    detection
                )
        return groups

    def _merge_outline(
        self,
        new: FireOutline,
        stats: DetectionStats,
        candidates: list[MappedFire],
        footprint: BaseGeometry,
        *,
        is_fully_visible: bool,
    ) -> MappedFire:
        """Merge a new outline with the candidate fires, and return the fire that it belongs to."""
        similar, superseded = [], []
        for fire in sorted(candidates, key=lambda fire: fire.outline.max_error_m):
            old = fire.outline
            radius_m = old.compute_match_radius_m(new)
            if new.max_error_m > _MAX_ERROR_RATIO * old.min_error_m:
                # The old outline is more accurate: keep only the part that it does not cover.
                is_larger = new.shape.area > _MAX_AREA_RATIO * old.shape.area
                if is_larger and not old.compare_sight_lines(new):
                    continue  # The fire has grown too much for the old outline to apply.
                fire.stats += stats
                if old.covers_within_error(new):
                    return fire
                known_area = old.shape.buffer(old.compute_growth_radius_m(new), 2)
                new.shape = make_valid_polygon(new.shape - known_area)
                if new.shape.is_empty:
                    return fire
            elif old.max_error_m <= _MAX_ERROR_RATIO * new.max_error_m:
                similar.append(fire)
            elif new.is_thermal or not old.is_thermal:
                # The new outline is more accurate. RGB never replaces thermal: smoke occludes it.
                replaced_area = new.shape.buffer(radius_m, 2) & footprint
                if (remainder := make_valid_polygon(old.shape - replaced_area)).is_empty:
                    superseded.append(fire)
                else:
                    old.shape = remainder
        if similar:
            old = FireOutline.union([fire.outline for fire in similar])
            new = _select_outline(old, new, is_fully_visible=is_fully_visible)
        if not (similar or superseded):
            fire = MappedFire(next(self._fire_ids), self._kind, new, stats)
            return self._fires.setdefault(fire.id, fire)
        fire = self._merge_fires([*similar, *superseded], new)
        fire.stats += stats
        return fire

    def _merge_fires(self, fires: list[MappedFire], outline: FireOutline) -> MappedFire:
        """Merge `fires` into the one with the lowest id, and give it `outline`."""
        oldest, *others = sorted(fires, key=lambda fire: fire.id)
        oldest.outline = outline
        oldest.stats = DetectionStats.merge_all([fire.stats for fire in fires])
        for fire in others:
            self._fires.pop(fire.id).merged_into = oldest
        return oldest

    def _merge_overlapping_fires(
        self, changed_fires: list[MappedFire], frame_shapes: dict[MappedFire, BaseGeometry]
    ) -> None:
        """Merge overlapping fires, unless this frame shows that the overlap is pose error."""

        def should_merge(first: MappedFire, second: MappedFire) -> bool:
            are_separate = (
                first in frame_shapes
                and second in frame_shapes
                and not frame_shapes[first].dwithin(frame_shapes[second], SAME_FRONT_DISTANCE_M)
            )
            return not are_separate and first.outline.has_similar_error(second.outline)

        known_fires = list(self)
        tree = shapely.STRtree([fire.outline.shape for fire in known_fires])
        for fire in changed_fires:
            indices = tree.query(fire.outline.shape, "intersects")
            overlapping = (known_fires[index] for index in indices)
            roots = {other.find_root() for other in overlapping if should_merge(fire, other)}
            if len(roots) > 1:
                fires = sorted(roots, key=lambda root: root.id)
                self._merge_fires(fires, FireOutline.union([root.outline for root in fires]))

    def _limit_fire_count(self) -> None:
        """Merge neighboring fires if there are more than MAX_FIRES. No fire is dropped."""
        if len(self._fires) <= MAX_FIRES:
            return
        cell_m = 4.0
        centroids = shapely.get_coordinates(shapely.centroid([fire.outline.shape for fire in self]))
        while len(np.unique(centroids // cell_m, axis=0)) > 0.7 * MAX_FIRES:
            cell_m *= 1.5
        fires_by_cell = defaultdict(list)
        for cell, fire in zip((centroids // cell_m).tolist(), self, strict=True):
            fires_by_cell[tuple(cell)].append(fire)
        for fires in fires_by_cell.values():
            self._merge_fires(fires, FireOutline.union([fire.outline for fire in fires]))

    def _limit_vertex_count(self) -> None:
        """Simplify outlines if they have more than MAX_TOTAL_VERTICES in total."""
        vertex_counts = shapely.get_num_coordinates([fire.outline.shape for fire in self])
        if vertex_counts.sum() <= MAX_TOTAL_VERTICES:
            return
        max_vertices = _MAX_FIRE_VERTICES
        while vertex_counts.clip(0, max_vertices).sum() > 0.7 * MAX_TOTAL_VERTICES:
            max_vertices = max_vertices * 3 // 4
        # The 10 largest fires may keep 500 vertices, so that small fires do not coarsen a front.
        for rank, fire in enumerate(sorted(self, key=lambda fire: -fire.outline.burning_area_m2)):
            fire.outline = FireOutline.union([fire.outline], max(max_vertices, 500 * (rank < 10)))


def _is_match(old: FireOutline, new: FireOutline, distance_m: float) -> bool:
    """Return whether geolocation error can explain the distance between two outlines."""
    if distance_m > old.compute_match_radius_m(new):
        return False
    if (is_same := old.compare_sight_lines(new)) is not None:
        return is_same
    return 1 / _MAX_AREA_RATIO < new.shape.area / old.shape.area < _MAX_AREA_RATIO


def _extend_footprint(footprint: BaseGeometry, old: FireOutline, new: FireOutline) -> BaseGeometry:
    """Add `old` to the footprint if `new` is a much more accurate outline of all of it."""
    is_superseded = old.max_error_m > _MAX_ERROR_RATIO * new.max_error_m and (
        old.shape.area < _MAX_AREA_RATIO * new.shape.area or old.compare_sight_lines(new)
    )
    return footprint | old.shape.envelope.buffer(1) if is_superseded else footprint


def _select_outline(old: FireOutline, new: FireOutline, *, is_fully_visible: bool) -> FireOutline:
    """Return `old`, `new` or their union, for two outlines of similar accuracy."""
    quality_gain = new.shape.area / old.shape.area * (old.max_error_m / new.max_error_m) ** 2
    # Fire moves, so a stale outline is replaced even by a slightly worse one.
    is_stale = is_fully_visible and old.rejected_update_count >= _STALE_OUTLINE_UPDATES
    min_gain = 1 / _MIN_QUALITY_GAIN if is_stale else _MIN_QUALITY_GAIN
    if quality_gain < min_gain and old.covers_within_error(new):
        old.rejected_update_count += 1
        return old
    if is_fully_visible and new.covers_within_error(old):
        return new
    return FireOutline.union([old, new])
