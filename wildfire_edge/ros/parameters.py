"""The node's parameters. This module does not import rclpy."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName
from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.manifest import Cameras, get_camera_combination
from wildfire_edge.core.rig import Rig
from wildfire_edge.runtime.backends.base import BackendName
from wildfire_edge.sources.bag_topics import NO_TOPIC
from wildfire_edge.sources.feed import Pairing

_DEFAULT_PAIRING = Pairing()


class NodeParameters(BaseModel):
    """The parameters of a WildfireNode, as docs/ros.md describes them. "" and "none" are unset."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rgb_topic: str | None = "rgb/image_raw"
    tir_topic: str | None = "tir/image_raw"
    rgb_info_topic: str | None = None
    tir_info_topic: str | None = None
    reliable: bool = False
    model: str | None = None
    backend: BackendName = "auto"
    rig: str | None = None
    tir_units: str | None = None
    tir_profile: str | None = None
    max_skew_ms: float = _DEFAULT_PAIRING.max_skew_ms
    max_wait_ms: float = _DEFAULT_PAIRING.max_wait_ms
    position_topic: str | None = None
    attitude_topic: str | None = None
    attitude_of: Literal["airframe", "gimbal"] = "airframe"
    height_topic: str | None = None
    takeoff_altitude_m: FiniteFloat | None = None
    ground_height_m: FiniteFloat | None = None
    dem: str | None = None
    takeoff_elevation_m: FiniteFloat | None = None
    mount_deg: Annotated[list[float], Field(min_length=3, max_length=3)] | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _convert_unset_value(cls, value: object) -> object:
        return None if value in ("", NO_TOPIC) else value

    @model_validator(mode="after")
    def _validate_combination(self) -> "NodeParameters":
        if not self.image_topics:
            raise ValueError("set rgb_topic, tir_topic or both")
        has_altitude = self.takeoff_altitude_m is not None
        pose_inputs = (self.position_topic, self.attitude_topic, self.height_topic or has_altitude)
        if (any(pose_inputs) and not all(pose_inputs)) or (self.height_topic and has_altitude):
            raise ValueError(
                "geolocation needs position_topic, attitude_topic, and either height_topic or "
                "takeoff_altitude_m"
            )
        if (self.dem is None) != (self.takeoff_elevation_m is None):
            raise ValueError("set both dem and takeoff_elevation_m, or neither")
        if self.dem and self.ground_height_m is not None:
            raise ValueError("set dem or ground_height_m, not both")
        return self

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "NodeParameters":
        """Validate `values`, and raise WildfireError with the name of each invalid one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise WildfireError(f"Invalid parameters: {format_validation_error(error)}.") from error

    @property
    def image_topics(self) -> dict[CameraName, str]:
        """The topic of each camera that is in use."""
        topics = zip(CAMERA_NAMES, (self.rgb_topic, self.tir_topic), strict=True)
        return {camera: topic for camera, topic in topics if topic}

    @property
    def info_topics(self) -> dict[CameraName, str]:
        """The CameraInfo topic of each camera that is in use and has one."""
        topics = zip(CAMERA_NAMES, (self.rgb_info_topic, self.tir_info_topic), strict=True)
        return {camera: topic for camera, topic in topics if topic and camera in self.image_topics}

    @property
    def cameras(self) -> Cameras:
        """The cameras that are in use."""
        return get_camera_combination(self.rgb_topic, self.tir_topic)

    @property
    def pairing(self) -> Pairing:
        """The synchronization settings."""
        return Pairing(self.max_skew_ms, self.max_wait_ms)

    def load_rig(self) -> Rig:
        """Load the rig file, or the default rig, and apply `tir_profile` and `mount_deg`."""
        rig = (Rig.load(self.rig) if self.rig else Rig()).with_camera(
            "tir", profile=self.tir_profile
        )
        if self.mount_deg is None:
            return rig
        mount = dict(zip(("yaw_deg", "pitch_deg", "roll_deg"), self.mount_deg, strict=True))
        try:
            return rig.replace_fields(mount=mount)
        except ValidationError as error:
            raise WildfireError(f"Invalid mount_deg: {format_validation_error(error)}.") from error
