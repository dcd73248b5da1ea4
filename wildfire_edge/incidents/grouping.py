"""Group fire outlines and tracks into numbered incidents.

Incidents merge but never split, so a number that was sent in an alert stays on the map.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.geo.local_projection import LocalProjection
from wildfire_edge.incidents.detection_stats import DetectionStats, FrameTimestamp
from wildfire_edge.incidents.fire_merging import MappedFire
from wildfire_edge.incidents.incident import Incident, MappedOutline

INCIDENT_GAP_M = 50.0
"""Confirmed outlines that are within this distance of each other belong to one incident."""
MAX_UNLOCATED_INCIDENTS = 1000
_NO_OUTLINE_REASON = "it left the view before it was geolocated"


@dataclass(frozen=True)
class ConfirmedTrack:
    """The state of a confirmed track in one frame."""

    id: int
    position: tuple[float, float]
    """The x and y of its center, in grid pixels."""
    is_flame: bool
    fire: MappedFire | None
    """Its outline on the map, if it has ever been geolocated."""
    unlocated_stats: DetectionStats | None = None
    """The statistics of this frame's detection, if it could not be geolocated."""
    failure_reason: str | None = None


@dataclass(eq=False)
class _IncidentState:
    """A union-find node. It has no number until the end of the frame that created it."""

    number: int | None = None
    is_located: bool = False
    is_flame: bool = False
    unlocated_stats: DetectionStats | None = None
    failure_reason: str | None = None
    merged_numbers: tuple[int, ...] = ()
    merged_into: "_IncidentState | None" = field(default=None, repr=False)

    def find_root(self) -> "_IncidentState":
        state = self
        while state.merged_into:
            state = state.merged_into
        return state

    def add_unlocated(self, stats: DetectionStats | None) -> None:
        if stats:
            self.unlocated_stats = self.unlocated_stats + stats if self.unlocated_stats else stats

    def merge(self, other: "_IncidentState") -> "_IncidentState":
        """Merge two sets into the root with the lower number, and return that root."""
        roots = self.find_root(), other.find_root()
        kept, absorbed = sorted(roots, key=lambda state: state.number or math.inf)
        if kept is not absorbed:
            absorbed.merged_into = kept
            kept.is_located |= absorbed.is_located
            kept.is_flame |= absorbed.is_flame
            kept.add_unlocated(absorbed.unlocated_stats)
            if absorbed.number:
                numbers = *kept.merged_numbers, absorbed.number, *absorbed.merged_numbers
                kept.merged_numbers = tuple(sorted(numbers))
        return kept


class IncidentGrouper:
    """The incidents of one run. Not thread-safe."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._states: list[_IncidentState] = []
        self._state_by_fire: dict[MappedFire, _IncidentState] = {}
        self._state_by_track_id: dict[int, _IncidentState] = {}
        self._linked_shapes: dict[MappedFire, BaseGeometry] = {}
        self._outline_cache: dict[MappedFire, MappedOutline] = {}
        self._incident_cache: dict[tuple[object, ...], Incident] = {}

    def update(
        self,
        fires: Sequence[MappedFire],
        tracks: Sequence[ConfirmedTrack],
        timestamp: FrameTimestamp,
        radius_px: float,
    ) -> None:
        """Update the incidents from all outlines on the map, and from one frame's tracks.

        Tracks without a location belong together if they are within `radius_px` in the image.
        """
        for fire in [fire for fire in self._state_by_fire if fire.merged_into]:
            self._assign_fire(fire.find_root(), self._state_by_fire.pop(fire))
        for track in tracks:
            if track.fire:
                # The frames that confirmed the track may have been dropped from a queue.
                if not track.fire.stats.confirmed:
                    track.fire.stats = replace(track.fire.stats, confirmed=True)
                state = self._state_by_track_id.get(track.id)
                if state and not state.find_root().is_located:
                    self._assign_fire(track.fire, state)
        self._link_outlines(fires)
        self._assign_tracks(tracks, radius_px)
        self._states = [state for state in self._states if not state.merged_into]
        for state in self._states:
            if not (state.is_located or state.unlocated_stats):  # Its detections were dropped.
                state.unlocated_stats = DetectionStats(timestamp, timestamp, confirmed=True)
            state.number = state.number or next(self._numbers)

    def _create_state(self) -> _IncidentState:
        self._states.append(_IncidentState())
        return self._states[-1]

    def _assign_fire(self, fire: MappedFire, state: _IncidentState) -> None:
        root = self._state_by_fire[fire] = state.merge(self._state_by_fire.get(fire, state))
        root.is_located = True

    def _link_outlines(self, fires: Sequence[MappedFire]) -> None:
        """Link the confirmed outlines that changed to their neighbors."""
        confirmed = [fire for fire in fires if fire.stats.is_reportable]
        # Shapes are immutable, so any change replaces the object.
        previous, shapes = self._linked_shapes, {fire: fire.outline.shape for fire in confirmed}
        self._linked_shapes = shapes
        changed = [i for i, fire in enumerate(confirmed) if previous.get(fire) is not shapes[fire]]
        unassigned = [fire for fire in fires if fire not in self._state_by_fire]
        if not confirmed or not (changed or unassigned):
            return
        for fire in sorted(unassigned, key=lambda fire: -fire.outline.burning_area_m2):
            if fire in shapes:
                self._assign_fire(fire, self._create_state())
        tree = shapely.STRtree(list(shapes.values()))
        self._merge_neighbors(confirmed, changed, tree)
        # An unconfirmed outline joins an incident but links nothing to it. Otherwise a trail of
        # false detections could attach a new, distant fire, which would then get no alert.
        if unconfirmed := [fire for fire in unassigned if fire not in shapes]:
            pairs = tree.query_nearest(
                [fire.outline.shape for fire in unconfirmed], INCIDENT_GAP_M, all_matches=False
            )
            for index, nearest_index in pairs.T.tolist():
                self._assign_fire(unconfirmed[index], self._state_by_fire[confirmed[nearest_index]])

    def _merge_neighbors(
        self, fires: list[MappedFire], changed_indices: list[int], tree: shapely.STRtree
    ) -> None:
        labels = np.array([id(self._state_by_fire[fire].find_root()) for fire in fires])
        margin_m = INCIDENT_GAP_M * np.array([-1, -1, 1, 1])
        for index in changed_indices:
            fire = fires[index]
            neighbors = tree.query(shapely.box(*(fire.outline.shape.bounds + margin_m)))
            while len(neighbors := neighbors[labels[neighbors] != labels[index]]):
                other_index, neighbors = neighbors[0], neighbors[1:]
                other = fires[other_index]
                first, second = (self._state_by_fire[item].find_root() for item in (fire, other))
                # A coarse outline, smeared toward the horizon, must not merge two incidents.
                are_distinct = first.number and second.number
                if are_distinct and not fire.outline.has_overlapping_error(other.outline):
                    continue
                if fire.outline.shape.dwithin(other.outline.shape, INCIDENT_GAP_M):
                    first.merge(second)
                    labels[labels == labels[other_index]] = labels[index]

    def _assign_tracks(self, tracks: Sequence[ConfirmedTrack], radius_px: float) -> None:
        previous = self._state_by_track_id
        states = {
            track.id: self._state_by_fire[track.fire] if track.fire else previous[track.id]
            for track in tracks
            if track.fire or track.id in previous
        }
        for track in tracks:
            if track.id not in states:
                neighbors = (
                    states[other.id].find_root()
                    for other in tracks
                    if other.id in states and math.dist(other.position, track.position) <= radius_px
                )
                states[track.id] = self._join_unlocated(list(dict.fromkeys(neighbors)))
            root = states[track.id].find_root()
            root.is_flame |= track.is_flame
            root.add_unlocated(track.unlocated_stats)
            root.failure_reason = track.failure_reason or root.failure_reason
        self._state_by_track_id = states

    def _join_unlocated(self, neighbors: list[_IncidentState]) -> _IncidentState:
        """Return a new track's incident. Image proximity never merges numbered incidents."""
        if not neighbors:
            unlocated = [state for state in self._states if not state.is_located]
            is_full = len(unlocated) >= MAX_UNLOCATED_INCIDENTS
            return unlocated[-1] if is_full else self._create_state()
        state = min(neighbors, key=lambda state: state.number or math.inf)
        for neighbor in neighbors:
            if not (neighbor.number or neighbor.is_located):
                state = state.merge(neighbor)
        return state

    def build_views(
        self, fires: Sequence[MappedFire], projection: LocalProjection | None
    ) -> tuple[tuple[Incident, ...], tuple[MappedOutline, ...]]:
        """Return the incidents by number, and the unconfirmed outlines that belong to none of them.

        Unchanged objects are reused, and with them their cached geometry.
        """
        outlines_by_state: dict[_IncidentState | None, list[MappedOutline]] = defaultdict(list)
        previous_outlines, self._outline_cache = self._outline_cache, {}
        for fire in fires:
            assert projection
            view, outline = previous_outlines.get(fire), fire.outline
            if not (view and view.shape is outline.shape and view.stats is fire.stats):
                view = MappedOutline(
                    *(fire.id, fire.kind, outline.shape, outline.burning_fraction),
                    *(outline.max_error_m, outline.ground_source, fire.stats, projection),
                )
            self._outline_cache[fire], state = view, self._state_by_fire.get(fire)
            outlines_by_state[state and state.find_root()].append(view)
        previous_incidents, self._incident_cache = self._incident_cache, {}
        for state in self._states:
            outlines = tuple(outlines_by_state[state])
            key = state, state.merged_numbers, state.is_flame, state.unlocated_stats, outlines
            self._incident_cache[key] = previous_incidents.get(key) or _build_incident(
                state, outlines
            )
        return tuple(self._incident_cache.values()), tuple(outlines_by_state[None])


def _build_incident(state: _IncidentState, outlines: tuple[MappedOutline, ...]) -> Incident:
    assert state.number
    stats = [outline.stats for outline in outlines]
    has_flame = any(item.kind == "fire" and item.stats.is_reportable for item in outlines)
    return Incident(
        state.number,
        state.merged_numbers,
        state.is_flame or has_flame,
        DetectionStats.merge_all([*stats, *filter(None, [state.unlocated_stats])]),
        outlines,
        None if outlines else state.failure_reason or _NO_OUTLINE_REASON,
    )
