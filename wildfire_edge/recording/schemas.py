"""The JSON messages of a recording. Field names are file keys, which later releases must read."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, field_validator

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.health import Flag
from wildfire_edge.core.manifest import Cameras
from wildfire_edge.core.pose import Ground, Pose, PoseErrors
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.schema import Schema
from wildfire_edge.core.telemetry_sample import TelemetrySample
from wildfire_edge.core.thermal_units import ThermalUnits

RECORDING_VERSION = 1


class JsonEntry(Schema):
    """The base class of a recording's JSON messages."""

    model_config = ConfigDict(extra="ignore")  # Adding a field then needs no new format version.

    def serialize(self) -> bytes:
        """Return the message as JSON, omitting fields that are None."""
        # Pydantic's JSON encoder rejects file names that are not valid UTF-8.
        fields = self.model_dump(exclude_none=True)
        return json.dumps(fields, default=lambda time: time.isoformat()).encode()

    @classmethod
    def build_json_schema(cls) -> bytes:
        """Return a JSON schema without references or unions, which Foxglove does not support."""
        schema = cls.model_json_schema()

        def simplify_node(node: dict[str, Any]) -> dict[str, Any]:
            if "$ref" in node:
                return simplify_node(schema["$defs"][node["$ref"].rpartition("/")[2]])
            if "anyOf" in node:  # The other alternative is null, which is never written.
                return simplify_node(node["anyOf"][0])
            if node["type"] == "array":
                return {"type": "array", "items": simplify_node(node["items"])}
            if node["type"] == "object":
                children = node.get("properties", {}).items()
                properties = {name: simplify_node(child) for name, child in children}
                return {"type": "object", "properties": properties}
            return {"type": node["type"]}

        return json.dumps(simplify_node(schema)).encode()


class FlightEntry(JsonEntry):
    """The /flight header, which is the first message of every segment."""

    version: int = RECORDING_VERSION
    id: str
    """A random id shared by all segments of one run."""
    part: int = 1
    """The segment number, starting at 1."""
    cameras: Cameras
    rate_hz: PositiveFloat | None = None
    is_footage: bool
    """True for video or live cameras; False for still images."""
    rig_yaml: str
    tir_units: ThermalUnits | None = None
    """The units declared by the user or the rig."""
    model_id: str
    model_sha256: str
    precision: str
    backend: str
    ground: Ground = Ground()
    pose_errors: PoseErrors = PoseErrors()
    heading_deg: float | None = None
    sensitivity: dict[str, float | int | str] = Field(default_factory=dict)
    """The Segmenter's `threshold`, `min_area`, `hot_spot_c` and `tiles`."""


class HealthEntry(JsonEntry):
    """A /health message: one frame's metadata, the start of a gap, or the end of the flight."""

    state: Literal["ok", "degraded", "blind", "not_recorded", "ended"]
    index: NonNegativeInt
    """The frame's index in the run, counting frames that were not recorded."""
    captured_ns: int | None = None
    unix_ns: int | None = None
    """The wall-clock capture time. It may be inaccurate, and is not monotonic."""
    reason: str | None = None
    """The cause of a gap."""
    name: str = ""
    flags: tuple[Flag, ...] = ()
    fire_pixels: int | None = None
    shows_fire: bool | None = None
    latency_ms: float | None = None
    skew_ms: float | None = None
    dropped: int | None = None
    pictures: tuple[CameraName, ...] = ()
    """The cameras whose images were recorded for this frame."""
    source_flags: tuple[Flag, ...] = ()
    """The flags set by the feed. A replay recomputes the others."""
    source_units: ThermalUnits | None = None
    rgb_fov_deg: float | None = None
    tir_fov_deg: float | None = None
    """The horizontal fields of view from the files' metadata."""
    tir_units: ThermalUnits | None = None
    """The units in which the thermal frame was interpreted."""
    pose: Pose | None = None
    no_pose: str | None = None
    board: TelemetrySample | None = None

    @field_validator("name")
    @classmethod
    def _validate_file_name(cls, name: str) -> str:
        if "/" in name or "\0" in name:
            raise ValueError("expected a file name without a directory")
        return name

    @property
    def is_frame(self) -> bool:
        """Whether this describes a recorded frame, and not a gap or the end of the flight."""
        return self.state not in ("not_recorded", "ended")


@dataclass(frozen=True, eq=False)
class ReplayedPair(FramePair):
    """A frame pair read from a recording, with the metadata that was recorded for it."""

    recorded_entry: HealthEntry = field(kw_only=True, repr=False)


def serialize_rig_without_sources(rig: Rig) -> str:
    """Serialize a rig to YAML without its camera sources, whose URLs may contain credentials."""
    cleared_fields = {"source": None, "name": None}
    return rig.replace_fields(rgb=cleared_fields, tir=cleared_fields).to_yaml()
