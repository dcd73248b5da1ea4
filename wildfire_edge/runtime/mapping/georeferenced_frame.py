"""Project one frame's regions onto the map as ground detections."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.pose import Pose
from wildfire_edge.geo.local_projection import LocalProjection
from wildfire_edge.incidents.detection_stats import DetectionStats, FrameTimestamp
from wildfire_edge.incidents.fire_merging import (
    FireMerger,
    FireOutline,
    GroundDetection,
    MappedFire,
)
from wildfire_edge.runtime.mapping.camera_rays import is_clear_of_border
from wildfire_edge.runtime.mapping.locator import GroundProjector
from wildfire_edge.runtime.mapping.polygons import compute_grid_area, region_to_polygon
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.regions import Region
from wildfire_edge.runtime.tracking.tracks import FireTrack

MAX_SEPARATE_REGIONS = 32
"""The number of a frame's largest regions that get their own outline. The rest are clustered."""
_CLUSTER_CELL_SIZES_PX = (8, 16, 32, 64)
_MAX_CLUSTER_COUNT = 80


def build_timestamp(observation: Observation, frame_index: int) -> FrameTimestamp:
    """Build a frame's timestamp, preferring the pose's wall time to the computer's clock."""
    pair, pose = observation.pair, observation.pose
    wall_time = pose.time if isinstance(pose, Pose) else None
    if wall_time is None and observation.unix_ns is not None:
        wall_time = datetime.fromtimestamp(observation.unix_ns / NS_PER_S, timezone.utc)
    capture_time_s = None if pair.captured_ns is None else pair.captured_ns / NS_PER_S
    return FrameTimestamp(frame_index, pair.name, capture_time_s, wall_time)


def build_detection_stats(
    regions: Sequence[Region], timestamp: FrameTimestamp, *, confirmed: bool | None = None
) -> DetectionStats:
    """Build the statistics of regions detected in one frame."""
    peaks = [(region.peak_c, region.clipped) for region in regions if region.peak_c is not None]
    return DetectionStats(timestamp, timestamp, 1, max(peaks, default=None), confirmed)


class GeoreferencedFrame:
    """An observation with a valid ground projection. `footprint` is in map meters."""

    def __init__(
        self,
        observation: Observation,
        projector: GroundProjector,
        map_projection: LocalProjection,
        footprint: BaseGeometry,
        timestamp: FrameTimestamp,
    ) -> None:
        self._projector, self._map_projection = projector, map_projection
        self._footprint, self._timestamp = footprint, timestamp
        self._track_by_region = observation.get_tracks_by_region()
        self._is_tracked, self._result = observation.is_tracked, observation.result
        self.has_unprojected_regions = False
        """Whether `merge_regions` received a region that does not intersect the ground."""

    def merge_regions(
        self, merger: FireMerger, regions: Sequence[Region], *, update_outlines: bool
    ) -> list[Region]:
        """Add `regions`, largest first, to `merger`. Return those clipped near the horizon.

        Without `update_outlines`, tracks that are already mapped update only their statistics,
        and the small regions of a crowded frame wait unless they are confirmed.
        """
        groups: list[list[Region]] = []
        small_regions: list[Region] = []
        regions_by_fire: dict[MappedFire, list[Region]] = defaultdict(list)
        for rank, region in enumerate(regions):
            track = None if update_outlines else self._track_by_region.get(region)
            if track and (fire := merger.get_fire_for_track(track.id)):
                regions_by_fire[fire].append(region)
            elif rank < MAX_SEPARATE_REGIONS:
                groups.append([region])
            elif update_outlines or (track and track.confirmed):
                small_regions.append(region)
        for fire, group in regions_by_fire.items():
            fire.stats += self._build_stats(group, self._get_tracks(group))
        groups += _cluster_regions(small_regions)
        if not groups:
            return []

        grid_shapes, fractions = zip(*map(_polygonize_regions, groups), strict=True)
        shapes, is_clipped = self._projector.project_shapes(list(grid_shapes))
        radii_m = self._projector.compute_error_radii_m(shapes).tolist()
        sight_lines = self._projector.build_sight_lines(shapes)
        shapes = self._map_projection.reproject_from(self._projector.local_projection, shapes)
        # The footprint approximates curved edges with chords. Shrink it, so that a region that
        # touches the image border is not classified as fully visible.
        interior = self._footprint.buffer(-self._projector.height_m / 200, 1)
        shapely.prepare(interior)
        is_inside = shapely.contains(interior, shapes).tolist()
        detections = []
        for index in np.flatnonzero(shapely.area(shapes)).tolist():
            tracks, radius_m = self._get_tracks(groups[index]), radii_m[index]
            is_thermal = "tir" in groups[index][0].cameras
            outline = FireOutline(
                *(shapes[index], radius_m, radius_m, is_thermal, self._projector.ground_source),
                burning_fraction=fractions[index],
                sight_line=sight_lines[index],
            )
            # A measured height can put a fire outside a footprint whose edges are only assumed.
            if sight_lines[index] and not (is_inside[index] or is_clipped[index]):
                is_inside[index] = all(is_clear_of_border(r, self._result) for r in groups[index])
            stats, track_ids = self._build_stats(groups[index], tracks), [t.id for t in tracks]
            detections.append(GroundDetection(outline, stats, tuple(track_ids), is_inside[index]))
        self.has_unprojected_regions = len(detections) < len(groups)
        merger.add(detections, self._footprint, set(regions_by_fire))
        return [region for index in np.flatnonzero(is_clipped) for region in groups[index]]

    def _get_tracks(self, regions: Sequence[Region]) -> list[FireTrack]:
        return list(filter(None, map(self._track_by_region.get, regions)))

    def _build_stats(self, regions: Sequence[Region], tracks: list[FireTrack]) -> DetectionStats:
        confirmed = any(track.confirmed for track in tracks) if self._is_tracked else None
        return build_detection_stats(regions, self._timestamp, confirmed=confirmed)


def _polygonize_regions(regions: Sequence[Region]) -> tuple[BaseGeometry, float]:
    """Return a region's polygon or a cluster's convex hull, and the fraction of it that burns."""
    if len(regions) == 1:
        return region_to_polygon(regions[0]), 1.0
    corners = np.array([region.box for region in regions])[:, [[0, 1], [2, 1], [0, 3], [2, 3]]]
    hull = shapely.LineString(corners.reshape(-1, 2)).convex_hull
    return hull, min(1.0, sum(map(compute_grid_area, regions)) / hull.area)


def _cluster_regions(regions: Sequence[Region]) -> list[list[Region]]:
    """Group regions by grid cell, which bounds the work for a frame with many small regions.

    The cells are as small as _MAX_CLUSTER_COUNT allows, because a hull includes unburned ground.
    """
    for cell_px in _CLUSTER_CELL_SIZES_PX:
        regions_by_cell = defaultdict(list)
        for region in regions:
            regions_by_cell[region.box[0] // cell_px, region.box[1] // cell_px].append(region)
        if len(regions_by_cell) <= _MAX_CLUSTER_COUNT:
            break
    return list(regions_by_cell.values())
