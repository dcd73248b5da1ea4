"""Immutable views of a fire outline and of an incident. Shapes are in map meters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.geo.local_projection import GeoJsonGeometry, LocalProjection
from wildfire_edge.geo.polygons import EMPTY_POLYGON, fill_holes, find_interior_point
from wildfire_edge.incidents.detection_stats import DetectionStats
from wildfire_edge.incidents.fire_merging import SAME_FRONT_DISTANCE_M, OutlineKind

SPOT_FIRE_GAP_M = 10.0
"""Burning ground that is farther than this from the rest of its incident is a spot fire."""
_M2_PER_HECTARE = 10_000


class FireMarker(NamedTuple):
    """A WGS 84 point on burning ground, and its 95% error radius."""

    latitude_deg: float
    longitude_deg: float
    error_radius_m: float


@dataclass(frozen=True, eq=False)
class MappedOutline:
    """One outline from the fire mask or from hot spots, as of one frame."""

    id: int
    kind: OutlineKind
    shape: BaseGeometry
    burning_fraction: float
    """The detected area divided by `shape.area`, which simplification changes."""
    error_radius_m: float
    ground_source: str
    stats: DetectionStats
    projection: LocalProjection

    @locked_cached_property
    def geojson(self) -> GeoJsonGeometry:
        """The outline in degrees, with the burning area."""
        geojson = self.projection.to_geojson(self.shape)
        return geojson._replace(area_m2=geojson.area_m2 * self.burning_fraction)

    @locked_cached_property
    def marker(self) -> FireMarker:
        """A point inside the outline."""
        point = find_interior_point(self.shape)
        return FireMarker(*self.projection.locate_centroid(point), self.error_radius_m)


@dataclass(frozen=True, eq=False)
class FireBody:
    """A contiguous fire: the main fire of an incident, or one of its spot fires."""

    perimeter: BaseGeometry = field(repr=False)
    """A polygon without holes that encloses the burning ground."""
    geojson: GeoJsonGeometry = field(repr=False)
    """The perimeter in degrees, with the area that it encloses."""
    burning_area_m2: float
    marker: FireMarker
    stats: DetectionStats = field(repr=False)

    def describe(self) -> list[str]:
        """Return the fire's statistics as lines of plain text."""
        return [f"Burning area: {format_area(self.burning_area_m2)}", *self.stats.describe()]


@dataclass(frozen=True, eq=False)
class Incident:
    """Confirmed fire at one location, with the number that it has in every output of a run.

    Any thread may read it. The geometry is computed on first use.
    """

    number: int
    merged_numbers: tuple[int, ...]
    """The numbers of later incidents that were merged into this one."""
    is_flame: bool
    """True if the network detected it; False if it consists only of hot spots."""
    stats: DetectionStats = field(repr=False)
    outlines: tuple[MappedOutline, ...] = field(default=(), repr=False)
    """Empty if it could not be geolocated."""
    failure_reason: str | None = None
    """Why it has no location, or None if it has one."""

    @property
    def label(self) -> str:
        """The name in alerts and on maps, such as "FIRE 3", or "HOT 3" for hot spots alone."""
        return f"{'FIRE' if self.is_flame else 'HOT'} {self.number}"

    @locked_cached_property
    def main_outline(self) -> MappedOutline | None:
        """The confirmed outline with the largest burning area, preferring dense ones."""
        return max(self.outlines, key=_rank_outline, default=None)

    @property
    def marker(self) -> FireMarker | None:
        """A point on the main fire, or None without a location."""
        return self.main_outline.marker if self.main_outline else None

    @locked_cached_property
    def bodies(self) -> tuple[FireBody, ...]:
        """The main fire, and then the spot fires by descending area. Empty without a location."""
        if self.main_outline is None:
            return ()
        return _build_bodies(self.outlines, self.main_outline)

    @property
    def spot_fires(self) -> tuple[FireBody, ...]:
        """The fires that are detached from the main fire."""
        return self.bodies[1:]

    @property
    def burning_area_m2(self) -> float | None:
        """The burning area, spot fires included. None without a location."""
        return sum(body.burning_area_m2 for body in self.bodies) if self.bodies else None

    def describe(self) -> list[str]:
        """Return the incident's statistics as lines of plain text."""
        lines = [f"No location: {self.failure_reason}"]
        if self.bodies:
            main = self.bodies[0]
            lines = [
                f"Burning area: {format_area(self.burning_area_m2 or 0)}",
                f"Perimeter: {main.perimeter.length:.0f} m",
                f"Spot fires: {len(self.spot_fires)}",
                f"Location error: up to {math.ceil(main.marker.error_radius_m)} m",
            ]
        if self.merged_numbers:
            lines.append(f"Includes incidents: {', '.join(map(str, self.merged_numbers))}")
        return [*lines, *self.stats.describe()]


def format_area(area_m2: float) -> str:
    """Format an area in square meters, or from 1 ha in hectares."""
    if area_m2 >= _M2_PER_HECTARE:
        return f"{area_m2 / _M2_PER_HECTARE:.1f} ha"
    return f"{area_m2:,.0f} m²" if area_m2 >= 10 or not area_m2 else f"{area_m2:.2g} m²"


def _rank_outline(outline: MappedOutline) -> tuple[bool, float]:
    # A point in the hull of sparse regions may miss them all, so the fraction counts twice.
    return outline.stats.is_reportable, outline.shape.area * outline.burning_fraction**2


def _build_bodies(outlines: Sequence[MappedOutline], main: MappedOutline) -> tuple[FireBody, ...]:
    """Group the outlines' polygons that are within SPOT_FIRE_GAP_M of each other."""
    parts, owner_indices = shapely.get_parts([item.shape for item in outlines], return_index=True)
    dilated = shapely.union_all(shapely.buffer(parts, SPOT_FIRE_GAP_M / 2, quad_segs=3))
    envelopes = shapely.get_parts(fill_holes(dilated))
    tree, main_point = shapely.STRtree(envelopes), find_interior_point(main.shape)
    envelope_indices, main_index = (
        tree.nearest(shapely.point_on_surface(parts)),
        tree.nearest(main_point),
    )
    bodies = []
    for index, envelope in enumerate(envelopes):
        is_member = envelope_indices == index
        owners = [outlines[owner_index] for owner_index in owner_indices[is_member]]
        marker = main.marker if index == main_index else None
        bodies.append(_build_body(envelope, parts[is_member], owners, marker))
    main_body = bodies.pop(main_index)
    return main_body, *sorted(bodies, key=lambda body: -body.burning_area_m2)


def _build_body(
    envelope: BaseGeometry,
    parts: np.ndarray,
    owners: Sequence[MappedOutline],
    marker: FireMarker | None,
) -> FireBody:
    """Build a body from its polygons, the outline of each, and their dilated union."""
    projection = owners[0].projection
    fractions = np.array([owner.burning_fraction for owner in owners])
    if marker is None:
        index = (shapely.area(parts) * fractions).argmax()
        position = projection.locate_centroid(find_interior_point(parts[index]))
        marker = FireMarker(*position, owners[index].error_radius_m)
    perimeter = _shrink_to_perimeter(envelope, shapely.union_all(parts))
    geojson = projection.to_geojson(perimeter)
    is_flame = np.array([owner.kind == "fire" for owner in owners])
    area_m2 = max(
        _compute_combined_area(parts, fractions, is_primary) for is_primary in (is_flame, ~is_flame)
    )
    area_m2 = min(area_m2 / perimeter.area, 1) * geojson.area_m2
    stats = DetectionStats.merge_all([owner.stats for owner in dict.fromkeys(owners)])
    return FireBody(perimeter, geojson, area_m2, marker, stats)


def _shrink_to_perimeter(envelope: BaseGeometry, burning: BaseGeometry) -> BaseGeometry:
    """Erode the dilated outlines as far as they remain one polygon that covers `burning`."""
    for fraction in (1, 0.9, 0.7, 0.4):
        perimeter = fill_holes(envelope.buffer(-fraction * SPOT_FIRE_GAP_M / 2, 3) | burning)
        if isinstance(perimeter, shapely.Polygon):
            return perimeter
    return envelope


def _compute_combined_area(
    parts: np.ndarray, fractions: np.ndarray, is_primary: np.ndarray
) -> float:
    """Return the primary polygons' burning area, plus that of the others away from them.

    A mask outline and a hot spot outline of one fire may come from different frames. Pose noise
    then offsets them, so their plain union would count the same ground twice.
    """
    areas = shapely.area(parts)
    if is_primary.any() and not is_primary.all():
        buffers = shapely.buffer(parts[is_primary], SAME_FRONT_DISTANCE_M, quad_segs=2)
        nearby = shapely.union_all([EMPTY_POLYGON, *buffers])
        areas[~is_primary] = shapely.area(shapely.difference(parts[~is_primary], nearby))
    return float(areas @ fractions)
