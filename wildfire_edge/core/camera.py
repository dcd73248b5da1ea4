"""The names of the two cameras, and lookup by name."""

from typing import Literal, Protocol, TypeVar

CameraName = Literal["rgb", "tir"]
CAMERA_NAMES: tuple[CameraName, CameraName] = ("rgb", "tir")

ValueT_co = TypeVar("ValueT_co", covariant=True)


class PerCamera(Protocol[ValueT_co]):
    """An object with one attribute per camera, such as a Rig, a FramePair or a Geometry."""

    @property
    def rgb(self) -> ValueT_co:
        """The value for the RGB camera."""

    @property
    def tir(self) -> ValueT_co:
        """The value for the thermal camera."""


def select_camera(values: PerCamera[ValueT_co], camera: CameraName) -> ValueT_co:
    """Return `values.rgb` or `values.tir`, according to `camera`."""
    return values.rgb if camera == "rgb" else values.tir
