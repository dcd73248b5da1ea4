"""An immutable copy of a run's map, and its GeoJSON features. docs/map.md specifies the format."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shapely.geometry.base import BaseGeometry

from wildfire_edge.core.pose import Ground
from wildfire_edge.geo.local_projection import GeoJsonGeometry, LocalProjection
from wildfire_edge.incidents.detection_stats import DetectionStats
from wildfire_edge.incidents.incident import (
    FireBody,
    FireMarker,
    Incident,
    MappedOutline,
    format_area,
)

MAP_VERSION = 1
UNLOCATED_FIRE_WARNING = "FIRE WAS SEEN BUT NOT PLACED"
UNMAPPED_FRAMES_WARNING = "No ground was mapped"
COVERAGE_LABELS = {"seen_thermal": "seen with thermal", "seen_rgb_only": "seen in RGB only"}

Feature = dict[str, Any]
"""A GeoJSON Feature object."""


class CoverageArea(NamedTuple):
    """The ground that one kind of camera covered, in map meters."""

    kind: str
    shape: BaseGeometry
    error_radius_m: float


@dataclass(frozen=True, eq=False)
class MapSnapshot:
    """The map after some frame. Any thread may read it, so writing a file delays no alert."""

    frame_count: int
    incidents: tuple[Incident, ...]
    unconfirmed_outlines: tuple[MappedOutline, ...]
    """Detections that no track confirmed, and that are not near an incident."""
    coverage: tuple[CoverageArea, ...]
    unlocated_fire_by_reason: Mapping[str, DetectionStats]
    unmapped_frames_by_reason: Mapping[str, DetectionStats]
    projection: LocalProjection | None
    """None until a frame is geolocated."""
    ground: Ground
    pose_source: str

    @property
    def burning_area_m2(self) -> float:
        """The total burning area of the incidents that have a location."""
        return sum(incident.burning_area_m2 or 0 for incident in self.incidents)

    def build_header(self) -> dict[str, Any]:
        """Return all members of the FeatureCollection except `features`."""
        warnings = self.format_warnings()
        metadata = {"version": MAP_VERSION, "frames": self.frame_count, "warnings": warnings}
        return {"type": "FeatureCollection", "wildfire_edge": metadata}

    def generate_features(self) -> Iterator[Feature]:
        """Yield the GeoJSON features in drawing order: coverage, perimeters and outlines."""
        # GDAL numbers the features that have no id, and those numbers collide with the outlines'.
        for index, feature in enumerate(self._generate_unnumbered_features()):
            yield feature | {"id": feature.get("id", f"feature-{index}")}

    def _generate_unnumbered_features(self) -> Iterator[Feature]:
        for kind, shape, error_radius_m in self.coverage:
            assert self.projection
            if (geojson := self.projection.to_geojson(shape)).geometry:
                yield self._build_polygon_feature(kind, geojson, error_radius_m)
        for incident in self.incidents:
            yield self._build_incident_feature(incident)
            for body in incident.spot_fires:
                yield self._build_body_feature("spot_fire", incident, body)
        number_by_outline: dict[MappedOutline, int | None] = {
            outline: incident.number for incident in self.incidents for outline in incident.outlines
        }
        outlines = (*number_by_outline, *self.unconfirmed_outlines)
        for outline in sorted(outlines, key=lambda outline: (outline.kind, outline.id)):
            yield self._build_outline_feature(outline, number_by_outline.get(outline))
        for reason, stats in self.unlocated_fire_by_reason.items():
            yield self._build_feature("unplaced_fire", reason=reason, **stats.to_properties())
        for reason, stats in self.unmapped_frames_by_reason.items():
            properties = stats.get_time_properties()
            yield self._build_feature("unmapped_frames", reason=reason, **properties)

    def _build_incident_feature(self, incident: Incident) -> Feature:
        if incident.bodies:
            feature = self._build_body_feature("incident", incident, incident.bodies[0])
            feature["properties"] |= {
                "area_m2": round(incident.burning_area_m2 or 0, 3),
                "spot_fires": len(incident.spot_fires),
            }
        else:
            feature = self._build_feature(
                "incident", incident=incident.number, reason=incident.failure_reason
            )
        feature["properties"] |= {
            "name": incident.label,
            "merged_incidents": list(incident.merged_numbers),
            **incident.stats.to_properties(),
        }
        return feature

    def _build_body_feature(self, kind: str, incident: Incident, body: FireBody) -> Feature:
        assert incident.main_outline
        return self._build_fire_feature(
            kind,
            body.geojson._replace(area_m2=body.burning_area_m2),
            body.marker,
            body.stats,
            incident=incident.number,
            perimeter_m=round(body.perimeter.length, 1),
            enclosed_area_m2=round(body.geojson.area_m2, 3),
            ground_source=incident.main_outline.ground_source,
        )

    def _build_outline_feature(self, outline: MappedOutline, number: int | None) -> Feature:
        feature = self._build_fire_feature(
            *(outline.kind, outline.geojson, outline.marker, outline.stats),
            incident=number,
            confirmed=outline.stats.confirmed,
            simplified=abs(outline.burning_fraction - 1) > 0.01,
            ground_source=outline.ground_source,
        )
        return {**feature, "id": outline.id}

    def _build_fire_feature(
        self,
        kind: str,
        geojson: GeoJsonGeometry,
        marker: FireMarker,
        stats: DetectionStats,
        **properties: Any,
    ) -> Feature:
        feature = self._build_polygon_feature(kind, geojson, marker.error_radius_m)
        position = {"latitude": marker.latitude_deg, "longitude": marker.longitude_deg}
        feature["properties"] |= position | stats.to_properties() | properties
        return feature

    def _build_polygon_feature(
        self, kind: str, geojson: GeoJsonGeometry, error_radius_m: float
    ) -> Feature:
        feature = self._build_feature(
            kind,
            area_m2=round(geojson.area_m2, 3),
            error_radius_m=math.ceil(error_radius_m * 10) / 10,
            pose_source=self.pose_source,
        )
        return feature | {"geometry": geojson.geometry}

    def _build_feature(self, kind: str, **properties: Any) -> Feature:
        ground = {"ground_height_m": self.ground.height_m, "ground_source": self.ground.source}
        properties = {"kind": kind, **properties, **ground}
        return {"type": "Feature", "properties": properties, "geometry": None}

    def format_summary(self) -> str:
        """Return a one-line summary. Show it together with `format_warnings()`."""
        unlocated_count = sum(not incident.outlines for incident in self.incidents)
        unmapped_count = sum(stats.frame_count for stats in self.unmapped_frames_by_reason.values())
        fields = [f"incidents: {len(self.incidents)}"]
        if unlocated_count:
            fields.append(f"without a location: {unlocated_count}")
        if unlocated_count < len(self.incidents):
            fields.append(f"burning area: {format_area(self.burning_area_m2)}")
        if self.unconfirmed_outlines:
            fields.append(f"unconfirmed detections: {len(self.unconfirmed_outlines)}")
        fields.append(
            f"ground from {self.frame_count - unmapped_count} of {self.frame_count} frames"
        )
        return ", ".join(fields)

    def format_warnings(self) -> list[str]:
        """Return one message for each reason that fire or coverage is missing from the polygons."""
        return [
            f"{category} in {stats.frame_count} of {self.frame_count} frames: {reason}."
            for category, stats_by_reason in (
                (UNLOCATED_FIRE_WARNING, self.unlocated_fire_by_reason),
                (UNMAPPED_FRAMES_WARNING, self.unmapped_frames_by_reason),
            )
            for reason, stats in stats_by_reason.items()
        ]
