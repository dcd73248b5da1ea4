"""Accumulate a flight's incidents and ground coverage. docs/map.md describes the result."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.core.pose import GeolocationFailure, NoPose, Pose
from wildfire_edge.geo.local_projection import LocalProjection
from wildfire_edge.geo.polygons import EMPTY_POLYGON, make_valid_polygon
from wildfire_edge.incidents.detection_stats import DetectionStats, FrameTimestamp
from wildfire_edge.incidents.fire_merging import FireMerger
from wildfire_edge.incidents.grouping import ConfirmedTrack, IncidentGrouper
from wildfire_edge.incidents.incident import Incident, MappedOutline
from wildfire_edge.incidents.map_snapshot import CoverageArea, Feature, MapSnapshot
from wildfire_edge.runtime.mapping.camera_rays import uses_thermal
from wildfire_edge.runtime.mapping.coverage import (
    CoveragePolygonizer,
    GroundCoverage,
    is_static_scene,
)
from wildfire_edge.runtime.mapping.georeferenced_frame import (
    GeoreferencedFrame,
    build_detection_stats,
    build_timestamp,
)
from wildfire_edge.runtime.mapping.locator import NEAR_HORIZON, GroundProjector, Locator
from wildfire_edge.runtime.mapping.triangulator import FireTriangulator
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.regions import Region
from wildfire_edge.runtime.tracking.tracks import TrackKind

log = logging.getLogger(__name__)

_OUTLINE_UPDATE_INTERVAL_S = 0.5
_MAX_REASONS = 32
_IMAGE_MERGE_FRACTION = 0.1  # Of the grid's longer side, for tracks without a location.
_UNTRACKED_ID = -1  # A placeholder track id, so that consecutive photos form one incident.
_BLIND_REASON = "the cameras could not see"
_STATIC_SCENE_REASON = "the image was static, so the camera may have frozen"

_FailureByKind = dict[TrackKind, GeolocationFailure]


class FireMap:
    """The map of one flight. Pass it every observation in order. Thread-safe.

    >>> fire_map = FireMap(Locator(rig))
    >>> for observation in observe(segmenter, feed):
    ...     fire_map.add(observation)
    >>> for incident in fire_map.get_incidents():
    ...     print(incident.number, incident.marker, incident.burning_area_m2)
    >>> json.dumps(fire_map.geojson())
    """

    def __init__(self, locator: Locator) -> None:
        self.locator = locator
        """The locator, with the ground heights that have been triangulated so far."""
        self._triangulator = FireTriangulator(locator)
        self._polygonizer, self._lock = CoveragePolygonizer(), threading.RLock()
        self._projection: LocalProjection | None = None
        fire_ids = count(1)
        self._mergers: dict[TrackKind, FireMerger] = {
            "region": FireMerger("fire", fire_ids),
            "hot_spot": FireMerger("hot_spot", fire_ids),
        }
        self._grouper = IncidentGrouper()
        self._views: tuple[tuple[Incident, ...], tuple[MappedOutline, ...]] | None = None
        self._coverages = GroundCoverage(), GroundCoverage()  # thermal, RGB only
        self._unlocated_fire_by_reason: dict[str, DetectionStats] = {}
        self._unmapped_frames_by_reason: dict[str, DetectionStats] = {}
        self._pose_sources: set[str] = set()
        self._frame_count, self._last_index = 0, -1
        self._last_outline_update_s = -math.inf
        self._had_fire = self._has_logged_error = False

    def add_once(self, observation: Observation) -> None:
        """Add an observation, unless another sink has already added it or a later one."""
        _ = observation.pose, observation.tracks  # These may block, so read them without the lock.
        with self._lock:
            if observation.index > self._last_index:
                self._last_index = observation.index
                self.add(observation)

    def add(self, observation: Observation) -> None:
        """Add one observation's coverage, regions and hot spots."""
        with self._lock:
            timestamp = build_timestamp(observation, self._frame_count)
            self._frame_count += 1
            try:
                failures = self._add_geometry(observation, timestamp)
            except Exception as error:  # The fire must still get an incident, and so an alert.
                if not self._has_logged_error:
                    log.error("Cannot map %s: %r.", observation.pair.name, error, exc_info=True)
                self._has_logged_error = True
                no_pose = NoPose(f"geolocation raised {type(error).__name__}")
                failures = self._add_geometry(observation.with_pose(no_pose), timestamp)
            has_fire = bool(observation.result.shows_fire or observation.tracks)
            if has_fire or self._had_fire:
                self._update_incidents(observation, timestamp, failures)
            self._had_fire = has_fire

    def _add_geometry(self, observation: Observation, timestamp: FrameTimestamp) -> _FailureByKind:
        """Add coverage and outlines. Return why some regions have no location, for each kind."""
        result, self.locator = observation.result, self._triangulator.update(observation)
        if result.mask is None:
            self._record_unmapped_frame(_BLIND_REASON, timestamp)
            if not result.shows_fire:
                return {}
        mask_projector = hot_spot_projector = self.locator.build_projector(observation)
        if result.hot_spots and not uses_thermal(result):
            hot_spot_projector = self.locator.build_projector(observation, for_hot_spots=True)
        footprint = EMPTY_POLYGON
        if isinstance(mask_projector, GroundProjector):
            footprint = self._add_coverage(observation, mask_projector, timestamp)
        elif result.mask is not None:
            self._record_unmapped_frame(mask_projector.reason, timestamp)

        update_outlines = self._schedule_outline_update(observation, timestamp)
        failures: _FailureByKind = {}
        projectors = mask_projector, hot_spot_projector
        for (kind, merger), projector in zip(self._mergers.items(), projectors, strict=True):
            regions = _get_regions(observation, kind)
            if isinstance(projector, GroundProjector):
                regions, unlocatable, failure = self._split_by_direction(observation, regions)
            else:
                regions, unlocatable, failure = [], regions, projector
            if failure and unlocatable:
                failures[kind] = failure
                self._record_unlocated_fire(failure, unlocatable, timestamp)
            if regions and isinstance(projector, GroundProjector):
                projection = self._register_pose(observation.pose, projector)
                frame = GeoreferencedFrame(observation, projector, projection, footprint, timestamp)
                if clipped := frame.merge_regions(merger, regions, update_outlines=update_outlines):
                    self._record_unlocated_fire(NEAR_HORIZON, clipped, timestamp)
                if frame.has_unprojected_regions:
                    failures[kind] = NEAR_HORIZON
        return failures

    def _split_by_direction(
        self, observation: Observation, regions: Sequence[Region]
    ) -> tuple[Sequence[Region], Sequence[Region], GeolocationFailure | None]:
        """Return (regions with known viewing rays, regions without, the latter's failure)."""
        known, unknown, failure = [], [], None
        for region in regions:
            if region_failure := self.locator.check_region(observation, region):
                unknown.append(region)
                failure = region_failure
            else:
                known.append(region)
        return known, unknown, failure

    def _record_unlocated_fire(
        self, failure: GeolocationFailure, regions: Sequence[Region], timestamp: FrameTimestamp
    ) -> None:
        stats = build_detection_stats(regions, timestamp)
        _add_stats(self._unlocated_fire_by_reason, failure.reason, stats)

    def _schedule_outline_update(self, observation: Observation, timestamp: FrameTimestamp) -> bool:
        """Return whether to project all regions of this frame, or only those of new tracks.

        A static image gets no update: if the camera is frozen, the moving pose would stretch its
        fires along the flight path.
        """
        time_s = timestamp.capture_time_s or 0
        elapsed_s = abs(time_s - self._last_outline_update_s)
        if elapsed_s >= _OUTLINE_UPDATE_INTERVAL_S and not is_static_scene(observation.result):
            self._last_outline_update_s = time_s
            return True
        return not observation.is_tracked

    def _update_incidents(
        self, observation: Observation, timestamp: FrameTimestamp, failures: _FailureByKind
    ) -> None:
        tracks = observation.tracks if observation.is_tracked else ()
        confirmed_tracks = []
        for track in tracks:
            if not track.confirmed or track.status == "merged":
                continue
            fire, failure = self._mergers[track.kind].get_fire_for_track(track.id), None
            stats = None
            if track.region and ((failure := failures.get(track.kind)) or not fire):
                stats = build_detection_stats([track.region], timestamp, confirmed=True)
            is_flame, reason = track.kind == "region", failure.reason if failure else None
            confirmed_tracks.append(
                ConfirmedTrack(track.id, track.centre, is_flame, fire, stats, reason)
            )
        for kind, failure in () if observation.is_tracked else failures.items():
            stats = build_detection_stats(_get_regions(observation, kind), timestamp)
            confirmed_tracks.append(
                ConfirmedTrack(_UNTRACKED_ID, (0, 0), kind == "region", None, stats, failure.reason)
            )
        radius_px = _IMAGE_MERGE_FRACTION * max(observation.result.geometry.grid_size)
        fires = list(chain(*self._mergers.values()))
        self._grouper.update(fires, confirmed_tracks, timestamp, radius_px)
        self._views, track_ids = None, {track.id for track in tracks}
        for merger in self._mergers.values():
            merger.retain_tracks(track_ids)

    def _register_pose(self, pose: Pose | NoPose, projector: GroundProjector) -> LocalProjection:
        """Record the pose's source, and return the map's projection, set by the first pose."""
        if isinstance(pose, Pose):
            self._pose_sources.add(pose.source)
        self._projection = self._projection or projector.local_projection
        return self._projection

    def _record_unmapped_frame(self, reason: str, timestamp: FrameTimestamp) -> None:
        _add_stats(self._unmapped_frames_by_reason, reason, DetectionStats(timestamp, timestamp))

    def _add_coverage(
        self, observation: Observation, projector: GroundProjector, timestamp: FrameTimestamp
    ) -> BaseGeometry:
        """Add a frame's ground coverage, and return its footprint in map meters."""
        result, projection = observation.result, self._register_pose(observation.pose, projector)
        polygons = self._polygonizer.polygonize(observation)
        shapes, _ = projector.project_shapes(polygons, is_coverage=True)
        footprints = projection.reproject_from(projector.local_projection, shapes)
        radii_m = projector.compute_error_radii_m(shapes)
        for coverage, footprint, radius_m in zip(self._coverages, footprints, radii_m, strict=True):
            if not footprint.is_empty:
                coverage.add(footprint, radius_m)
        if result.mask is not None and shapely.is_empty(shapes).all():
            reason = _STATIC_SCENE_REASON if is_static_scene(result) else NEAR_HORIZON.reason
            self._record_unmapped_frame(reason, timestamp)
        return footprints[0] if uses_thermal(result) else footprints[1]

    def get_incidents(self) -> tuple[Incident, ...]:
        """Return the incidents so far, in order of their numbers."""
        return self._get_views()[0]

    def _get_views(self) -> tuple[tuple[Incident, ...], tuple[MappedOutline, ...]]:
        with self._lock:
            if self._views is None:
                fires = list(chain(*self._mergers.values()))
                self._views = self._grouper.build_views(fires, self._projection)
            return self._views

    def get_failure_reasons(self) -> tuple[list[str], list[str]]:
        """Return the reasons so far for fire without a location, and for unmapped frames."""
        with self._lock:
            return list(self._unlocated_fire_by_reason), list(self._unmapped_frames_by_reason)

    def take_snapshot(self) -> MapSnapshot:
        """Return an immutable copy of the map."""
        with self._lock:
            thermal, rgb = (coverage.compute_union() for coverage in self._coverages)
            shapes = {"seen_thermal": thermal, "seen_rgb_only": make_valid_polygon(rgb - thermal)}
            areas = tuple(
                CoverageArea(kind, shape, coverage.error_radius_m)
                for (kind, shape), coverage in zip(shapes.items(), self._coverages, strict=True)
                if not shape.is_empty
            )
            return MapSnapshot(
                self._frame_count,
                *self._get_views(),
                areas,
                dict(self._unlocated_fire_by_reason),
                dict(self._unmapped_frames_by_reason),
                self._projection,
                self.locator.ground,
                ", ".join(sorted(self._pose_sources)),
            )

    def generate_features(self) -> Iterator[Feature]:
        """Yield the features of `geojson()`."""
        return self.take_snapshot().generate_features()

    def geojson(self) -> dict[str, Any]:
        """Return the map as an RFC 7946 FeatureCollection."""
        snapshot = self.take_snapshot()
        return {**snapshot.build_header(), "features": list(snapshot.generate_features())}


def _get_regions(observation: Observation, kind: TrackKind) -> Sequence[Region]:
    result = observation.result
    return (result.regions if kind == "region" else result.hot_spots) or ()


def _add_stats(
    stats_by_reason: dict[str, DetectionStats], reason: str, stats: DetectionStats
) -> None:
    if reason not in stats_by_reason and len(stats_by_reason) >= _MAX_REASONS:
        reason = "other reasons"
    previous = stats_by_reason.get(reason)
    stats_by_reason[reason] = previous + stats if previous else stats
