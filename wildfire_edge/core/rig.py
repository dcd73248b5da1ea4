"""The rig file: the sources, intrinsics, extrinsics and time offsets of the two cameras."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.lens import Lens
from wildfire_edge.core.schema import Schema, check_format_version
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.core.yaml_io import dump_yaml, read_yaml

RIG_VERSION = 1
MAX_FRAME_SIDE = 16384
MAX_BASELINE_M = 2.0
DEFAULT_DISTANCE_M = 100.0

_SideLength = Annotated[int, Field(gt=0, le=MAX_FRAME_SIDE)]
# About 30 years, which covers a camera clock that was never set.
_TimeOffsetMs = Annotated[float, Field(ge=-1e12, le=1e12)]
_Vector3 = tuple[float, float, float]
_Angle = Annotated[float, Field(ge=-180, le=180)]


class Camera(Schema):
    """One camera's source and calibration."""

    source: Annotated[str, Field(min_length=1)] | None = None
    """A source string, as accepted by `open_feed`."""
    name: Annotated[str, Field(pattern=r"^cam\d+$")] | None = None
    """An alias of the form camN for `source`, independent of the device enumeration order."""
    crop: tuple[NonNegativeInt, NonNegativeInt, _SideLength, _SideLength] | None = None
    """(left, top, width, height) of this camera's region in the source frame."""
    resolution: tuple[_SideLength, _SideLength] | None = None
    """(width, height), after cropping, at which the intrinsics and the transform were calibrated.
    """
    lens: Lens | None = None
    fov_deg: Annotated[float, Field(gt=0, lt=180)] | None = None
    """Horizontal field of view after cropping, for geolocation. `lens` takes precedence."""
    bend: tuple[float, float] | None = None
    """Radial distortion (k1, k2) relative to the other camera, for unknown intrinsics.

    See `Lens.from_radial_distortion`.
    """
    time_offset_ms: _TimeOffsetMs = 0.0
    """Added to this camera's timestamps."""

    @model_validator(mode="after")
    def _validate_field_combination(self) -> "Camera":
        if self.name and not self.source:
            raise ValueError(f"the name {self.name} needs a source")
        if self.lens and self.bend:
            raise ValueError("set lens or bend, not both")
        return self

    @property
    def distortion_model(self) -> Lens | None:
        """The model that undistorts this camera's pixels. Only `lens` has a real focal length."""
        if self.bend and self.resolution:
            return Lens.from_radial_distortion(self.resolution, *self.bend)
        return self.lens


class ThermalCamera(Camera):
    """The thermal camera, with its profile name and units."""

    profile: str | None = None
    units: ThermalUnits | None = None


class RelativePose(Schema):
    """Stereo extrinsics: X_rgb = rotation @ X_tir + translation_m.

    Each camera's axes are right, down and forward.
    """

    rotation: tuple[_Vector3, _Vector3, _Vector3]
    translation_m: _Vector3
    distance_m: PositiveFloat = DEFAULT_DISTANCE_M
    """The working distance, at which the two images are aligned without parallax."""

    @field_validator("rotation")
    @classmethod
    def _validate_rotation(cls, rows: tuple) -> tuple:
        matrix = np.array(rows)
        if not np.allclose(matrix @ matrix.T, np.eye(3), atol=2e-3) or np.linalg.det(matrix) < 0:
            raise ValueError("expected a rotation matrix: orthonormal, with determinant 1")
        return rows

    @field_validator("translation_m")
    @classmethod
    def _validate_baseline(cls, translation_m: _Vector3) -> _Vector3:
        if (baseline_m := np.linalg.norm(translation_m)) > MAX_BASELINE_M:
            raise ValueError(
                f"expected cameras at most {MAX_BASELINE_M:g} m apart; found {baseline_m:.3g}. "
                "Specify it in meters"
            )
        return translation_m


class Mount(Schema):
    """Yaw, pitch and roll of the camera relative to the airframe or gimbal, in that order.

    The camera is the thermal one, or the RGB one if there is no thermal camera.
    """

    yaw_deg: _Angle = 0.0
    """Positive to the right."""
    pitch_deg: Annotated[float, Field(ge=-90, le=90)] = 0.0
    """Positive up; -90 is nadir."""
    roll_deg: _Angle = 0.0
    """Positive when the right side is down."""


class Residuals(Schema):
    """Alignment error between the cameras, in thermal pixels, on held-out correspondences."""

    method: Literal["align", "board", "points", "import", "check"]
    count: PositiveInt
    median_px: NonNegativeFloat
    p90_px: NonNegativeFloat

    def __str__(self) -> str:
        return f"median {self.median_px:.2f}, 90% within {self.p90_px:.2f} ({self.count} matches)"


class Rig(Schema):
    """The configuration and calibration of an RGB camera and a thermal camera."""

    version: int = Field(default=RIG_VERSION, ge=1, le=RIG_VERSION)
    rgb: Camera = Camera()
    tir: ThermalCamera = ThermalCamera()
    tir_to_rgb: tuple[_Vector3, _Vector3, _Vector3] | None = None
    """Homography from undistorted thermal pixels to undistorted RGB pixels."""
    pose: RelativePose | None = None
    """Extrinsics, as an alternative to `tir_to_rgb` when both lenses are calibrated."""
    mount: Mount | None = None
    video_offset_ms: _TimeOffsetMs | None = None
    """Added to a thermal video's timestamps, instead of each camera's `time_offset_ms`.

    It includes the difference between two files' start times, so it does not apply to live cameras.
    """
    residuals: Residuals | None = None
    time_residual_ms: NonNegativeFloat | None = None
    """The standard error of the most recently measured time offset."""

    @model_validator(mode="after")
    def _validate_geometry(self) -> "Rig":
        if self.tir_to_rgb and self.pose:
            raise ValueError("set tir_to_rgb or pose, not both")
        if self.rgb.name and self.rgb.name == self.tir.name and self.rgb.source != self.tir.source:
            raise ValueError(f"tir.name: {self.tir.name} is also the RGB camera's name")
        for name, camera in (("rgb", self.rgb), ("tir", self.tir)):
            if camera.resolution is None and (self.tir_to_rgb or camera.lens):
                raise ValueError(f"{name}.resolution: required when tir_to_rgb or lens is set")
            if self.pose and not camera.lens:
                raise ValueError(f"{name}.lens: required when pose is set")
            if camera.bend and not self.tir_to_rgb:
                raise ValueError(f"tir_to_rgb: required when {name}.bend is set")
        if self.tir_to_rgb and np.linalg.matrix_rank(np.array(self.tir_to_rgb)) < 3:
            raise ValueError("tir_to_rgb: the matrix cannot be inverted")
        return self

    @property
    def is_aligned(self) -> bool:
        """Whether the transform between the cameras is calibrated."""
        return bool(self.tir_to_rgb or self.pose)

    @property
    def homography(self) -> np.ndarray | None:
        """The thermal-to-RGB homography, from `tir_to_rgb` or from the lenses and `pose`.

        Two lenses without a pose are assumed to be parallel. None if it cannot be derived.
        """
        if self.tir_to_rgb:
            return np.array(self.tir_to_rgb)
        if not (self.rgb.lens and self.tir.lens):
            return None
        transform = np.eye(3)
        if self.pose:
            transform = np.array(self.pose.rotation)
            transform[:, 2] += np.divide(self.pose.translation_m, self.pose.distance_m)
        return self.rgb.lens.matrix @ transform @ np.linalg.inv(self.tir.lens.matrix)

    def replace_fields(self, **changes: object) -> "Rig":
        """Return a validated copy with fields replaced.

        `rgb` and `tir` accept a dict of the camera fields to replace. None clears a field.
        """
        fields = self.model_dump()
        for key, value in changes.items():
            is_camera = key in ("rgb", "tir") and isinstance(value, dict)
            fields[key] = fields[key] | value if is_camera else value
        return Rig.model_validate(fields)

    def apply_video_offset(self) -> "Rig":
        """Return a copy whose camera time offsets come from `video_offset_ms`, if it is set."""
        if self.video_offset_ms is None:
            return self
        return self.replace_fields(
            rgb={"time_offset_ms": 0}, tir={"time_offset_ms": self.video_offset_ms}
        )

    def with_camera(self, name: CameraName, **changes: object) -> "Rig":
        """Return a copy with fields of one camera replaced. None values are ignored."""
        overrides = {key: value for key, value in changes.items() if value is not None}
        return self.replace_fields(**{name: overrides})

    @classmethod
    def load(cls, path: str | Path) -> "Rig":
        """Read a rig file. Raises WildfireError if it is unreadable or invalid."""
        document = read_yaml(Path(path), "rig file")
        if not isinstance(document, dict) or "version" not in document:
            raise WildfireError(
                f"{path} is not a rig file: it needs the line 'version: {RIG_VERSION}'."
            )
        check_format_version(document, RIG_VERSION, path)
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise WildfireError(f"Rig file {path}: {format_validation_error(error)}.") from error

    def to_yaml(self) -> str:
        """Serialize the rig as YAML, omitting default values."""
        fields = {"version": self.version, **self.model_dump(mode="json", exclude_defaults=True)}
        if self.pose:  # Write the default too, because users are expected to edit it.
            fields["pose"]["distance_m"] = self.pose.distance_m
        if self.tir.units == ThermalUnits():
            fields["tir"]["units"] = "celsius"
        return dump_yaml(fields)

    def save(self, path: str | Path) -> None:
        """Write the rig file atomically."""
        write_atomically(Path(path), self.to_yaml().encode())
