"""Render the flight path, ground coverage and fires as top-down SVG maps."""

import math
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from wildfire_edge.core.pose import Pose, is_valid_position
from wildfire_edge.geo.local_projection import (
    compute_meters_per_degree,
    get_geojson_polygons,
    wrap_degrees,
)
from wildfire_edge.incidents.map_snapshot import Feature
from wildfire_edge.report.timeline import HealthLevel

MAX_PATH_POINTS = 2000
_WIDTH_PX, _HEIGHT_PX, _MARGIN_PX = 420, 340, 28
_MIN_EXTENT_M = 20.0
_MIN_LABEL_SPACING_PX = 20
_MIN_CLOSE_UP_ZOOM = 2.5
_UNKNOWN_LEVEL = 0


@dataclass
class PathPoint:
    """One vertex of a flight path."""

    position_deg: tuple[float, float]
    """Longitude and latitude."""
    level: int
    """The worst HealthLevel since the previous point, or 0 if a position was missing."""


class FlightPath:
    """A polyline that is decimated as it grows. Decimation keeps the worst health level."""

    def __init__(self) -> None:
        self.points: list[PathPoint] = []
        self._poses_per_point = self._last_point_pose_count = 1
        self._has_gap = False

    def add(self, pose: object, level: HealthLevel) -> None:
        """Append a frame's position, or mark a gap if `pose` has no valid one."""
        if not (
            isinstance(pose, Pose) and is_valid_position(pose.latitude_deg, pose.longitude_deg)
        ):
            self._has_gap = True
            return
        position_deg = pose.longitude_deg, pose.latitude_deg
        point = PathPoint(position_deg, _UNKNOWN_LEVEL if self._has_gap else level)
        self._has_gap = False
        if self._last_point_pose_count < self._poses_per_point:
            self.points[-1] = _merge_points(self.points[-1], point)
            self._last_point_pose_count += 1
            return
        if len(self.points) > MAX_PATH_POINTS:
            self.points[1:] = map(_merge_points, self.points[1::2], self.points[2::2])
            self._poses_per_point *= 2
        self.points.append(point)
        self._last_point_pose_count = 1


def _merge_points(first: PathPoint, second: PathPoint) -> PathPoint:
    levels = first.level, second.level
    level = _UNKNOWN_LEVEL if _UNKNOWN_LEVEL in levels else max(levels)
    return PathPoint(second.position_deg, level)


def render_maps(
    path: FlightPath, coverage: list[Feature], fires: list[Feature]
) -> list[tuple[str, str]]:
    """Return (title, SVG) for an overview, and for a close-up if the fires are small in it.

    `fires` are in drawing order, and the incidents get labels. The list is empty if the path is.
    """
    if not path.points:
        return []
    path_deg = np.array([point.position_deg for point in path.points])
    fire_rings = [ring for fire in fires for ring in _get_rings(fire)]
    coverage_rings = [ring for feature in coverage for ring in _get_rings(feature)]
    overview = MapViewport(np.concatenate([path_deg, *fire_rings, *coverage_rings]))
    viewports = {"The flight": overview}
    if fire_rings:
        close_up = MapViewport(np.concatenate(fire_rings))
        if close_up.px_per_m > _MIN_CLOSE_UP_ZOOM * overview.px_per_m:
            viewports["Close-up of the fires"] = close_up
    return [
        (title, viewport.render_svg(title, path, coverage, fires))
        for title, viewport in viewports.items()
    ]


def _get_css_classes(feature: Feature) -> str:
    properties = feature["properties"]
    return str(properties["kind"]) + " simplified" * bool(properties.get("simplified"))


def _get_rings(feature: Feature) -> list[np.ndarray]:
    polygons = get_geojson_polygons(feature["geometry"])
    return [np.array(ring) for rings in polygons for ring in rings]


class MapViewport:
    """A north-up SVG viewport fitted to an (N, 2) array of longitude and latitude."""

    def __init__(self, points_deg: np.ndarray) -> None:
        self._origin_deg = points_deg[0]
        self._meters_per_degree = compute_meters_per_degree(self._origin_deg[1])
        points_m = self._to_meters(points_deg)
        self._center_m = (points_m.min(axis=0) + points_m.max(axis=0)) / 2
        drawable_px = np.subtract((_WIDTH_PX, _HEIGHT_PX), 2 * _MARGIN_PX)
        self.px_per_m = float((drawable_px / np.ptp(points_m, axis=0).clip(_MIN_EXTENT_M)).min())

    def _to_meters(self, points_deg: Any) -> np.ndarray:
        return wrap_degrees(np.subtract(points_deg, self._origin_deg)) * self._meters_per_degree

    def _to_pixels(self, points_deg: Any) -> np.ndarray:
        offsets_px = (self._to_meters(points_deg) - self._center_m) * self.px_per_m * (1, -1)
        return (offsets_px + np.divide((_WIDTH_PX, _HEIGHT_PX), 2)).round(1)

    def _format_polyline(self, points_deg: Any) -> str:
        return "M" + " ".join(f"{x},{y}" for x, y in self._to_pixels(points_deg).tolist())

    def render_svg(
        self, title: str, path: FlightPath, coverage: list[Feature], fires: list[Feature]
    ) -> str:
        """Return the map as an <svg> element. `title` must not need HTML escaping."""
        elements = [
            f'<path class="{_get_css_classes(feature)}" '
            f'd="{"".join(self._format_polyline(ring) + "Z" for ring in _get_rings(feature))}"/>'
            for feature in (*coverage, *fires)
        ]
        return (
            f'<svg class="chart" role="img" aria-label="{title}" '
            f'viewBox="0 0 {_WIDTH_PX} {_HEIGHT_PX}">{"".join(elements)}{self._render_path(path)}'
            f"{self._render_labels(fires)}{self._render_scale_bar()}</svg>"
        )

    def _render_path(self, path: FlightPath) -> str:
        elements = []
        for level, group in groupby(pairwise(path.points), lambda edge: edge[1].level):
            edges = list(group)
            points = [edges[0][0], *(end for _, end in edges)]
            polyline = self._format_polyline([point.position_deg for point in points])
            elements.append(f'<path class="track s{int(level)}" d="{polyline}"/>')
        endpoints_deg = [path.points[0].position_deg, path.points[-1].position_deg]
        (x, y), (end_x, end_y) = self._to_pixels(endpoints_deg)
        elements.append(f'<circle cx="{x}" cy="{y}" r="4"/>')
        elements.append(f'<text class="endpoint" x="{x}" y="{y + 17}">start</text>')
        if math.hypot(end_x - x, end_y - y) > 2 * _MIN_LABEL_SPACING_PX:
            elements.append(f'<text class="endpoint" x="{end_x}" y="{end_y + 17}">end</text>')
        return "".join(elements)

    def _render_labels(self, fires: list[Feature]) -> str:
        """Mark every incident, and number those whose labels do not overlap, largest first.

        Only the largest gets an error circle, because nearby fires have correlated errors.
        """
        incidents = [
            fire["properties"] for fire in fires if fire["properties"]["kind"] == "incident"
        ]
        elements: list[str] = []
        label_positions: list[tuple[float, float]] = []
        for incident in sorted(incidents, key=lambda incident: -incident["area_m2"]):
            x, y = self._to_pixels((incident["longitude"], incident["latitude"])).tolist()
            if not elements:
                radius_px = incident["error_radius_m"] * self.px_per_m
                elements.append(f'<circle class="error" cx="{x}" cy="{y}" r="{radius_px:.1f}"/>')
            elements.append(f'<circle class="marker" cx="{x}" cy="{y}" r="3"/>')
            if all(math.dist((x, y), other) > _MIN_LABEL_SPACING_PX for other in label_positions):
                label_positions.append((x, y))
                position = f'x="{x + 5:.1f}" y="{y - 5:.1f}"'
                elements.append(f'<text class="number" {position}>{incident["incident"]}</text>')
        return "".join(elements)

    def _render_scale_bar(self) -> str:
        max_length_m = _WIDTH_PX / 4 / self.px_per_m
        decade = 10 ** math.floor(math.log10(max_length_m))
        length_m = max(decade * factor for factor in (1, 2, 5) if decade * factor <= max_length_m)
        return (
            f'<path class="scale" d="M14,{_HEIGHT_PX - 18}v6h{length_m * self.px_per_m:.1f}v-6"/>'
            f'<text x="20" y="{_HEIGHT_PX - 18}">{length_m:g} m</text>'
            f'<text x="{_WIDTH_PX - 34}" y="22">N ↑</text>'
        )
