"""Extract a camera's image from a source frame by applying a thermal profile and a crop."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import resources
from typing import Literal

import numpy as np

from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.errors import FrameError, WildfireError
from wildfire_edge.core.frames import Frame, FrameDecoder
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.schema import Schema
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.core.yaml_io import parse_yaml


class ThermalCameraProfile(Schema):
    """The frame format of a thermal camera model. profiles.yaml documents the fields."""

    usb_id: str | None = None
    telemetry: dict[str, int] = {}  # noqa: RUF012
    stacked: dict[str, int] = {}  # noqa: RUF012
    byte_order: Literal["little", "big"] = "little"
    units: ThermalUnits | None = None

    def extract_image(self, pixels: np.ndarray) -> np.ndarray:
        """Return the thermal image in native byte order, without preview or telemetry rows.

        Raise FrameError if the profile is stacked and `pixels` has another size or dtype.
        """
        size = f"{pixels.shape[1]}x{pixels.shape[0]}"
        if self.stacked:
            if size not in self.stacked or pixels.dtype != np.uint16:
                raise FrameError(
                    "tir",
                    f"This thermal profile expects {' or '.join(self.stacked)} frames, as YUYV or "
                    f"16-bit; got {size} {pixels.dtype}. Check the profile and the camera's mode.",
                )
            pixels = pixels[self.stacked[size] :]
        if self.byte_order == "big" and pixels.dtype == np.uint16:
            pixels = pixels.byteswap()
        return _strip_telemetry(pixels, self.telemetry[size]) if size in self.telemetry else pixels


def _strip_telemetry(pixels: np.ndarray, row_count: int) -> np.ndarray:
    """Remove `row_count` rows from the top or the bottom.

    A camera setting selects header or footer telemetry, so remove the rows that differ more from
    the adjacent image row.
    """

    def compute_edge_difference(image: np.ndarray) -> float:
        return float(np.abs(image[:row_count].astype(np.float32) - image[row_count]).mean())

    is_header = compute_edge_difference(pixels) > compute_edge_difference(pixels[::-1])
    return pixels[row_count:] if is_header else pixels[:-row_count]


@cache
def load_profiles() -> dict[str, ThermalCameraProfile]:
    """Load the bundled thermal camera profiles, keyed by name."""
    content = resources.files(__package__).joinpath("profiles.yaml").read_bytes()
    entries = parse_yaml(content, "profiles.yaml")
    return {name: ThermalCameraProfile.model_validate(fields) for name, fields in entries.items()}


def get_profile(name: str | None) -> ThermalCameraProfile | None:
    """Look up a profile by case-insensitive name. Raise WildfireError if the name is unknown."""
    if name is not None and name.lower() not in load_profiles():
        raise WildfireError(
            f"The thermal profile must be one of {', '.join(load_profiles())}; got '{name}'."
        )
    return load_profiles()[name.lower()] if name else None


def detect_usb_profile(usb_id: str | None, sizes: Iterable[Size]) -> str | None:
    """Return the name of the profile for a USB vendor:product ID, or None.

    `sizes` are the device's frame sizes. They distinguish InfiRay cameras from the webcams that
    have the same ID.
    """
    for name, profile in load_profiles().items():
        if usb_id and profile.usb_id == usb_id:
            is_match = not profile.stacked or any(
                f"{width}x{height}" in profile.stacked for width, height in sizes
            )
            return name if is_match else None
    return None


@dataclass(frozen=True)
class FrameLayout:
    """The position and format of one camera's image within a source frame."""

    camera: CameraName
    crop: tuple[int, int, int, int] | None = None
    """Left, top, width and height in pixels, applied after the profile."""
    profile: ThermalCameraProfile | None = None

    @classmethod
    def from_rig(cls, camera: CameraName, rig: Rig) -> "FrameLayout":
        """Build the layout of `camera` from the rig's crop and thermal profile."""
        profile = get_profile(rig.tir.profile) if camera == "tir" else None
        return cls(camera, select_camera(rig, camera).crop, profile)

    @property
    def is_y16_packed_as_yuyv(self) -> bool:
        """Whether YUYV frames carry 16-bit thermal values and must skip color conversion."""
        return bool(self.profile and self.profile.stacked)

    def apply(self, frame: Frame) -> Frame:
        """Return a frame whose `decode()` applies the profile and the crop."""
        if not (self.crop or self.profile):
            return frame
        units = self.profile.units if self.profile else frame.units
        decode = partial(self._decode_image, frame.decode)
        fov_deg = None if self.crop else frame.fov_deg
        return replace(frame, decode=decode, content=None, units=units, raw=None, fov_deg=fov_deg)

    def _decode_image(self, decode: FrameDecoder) -> np.ndarray:
        pixels = self.profile.extract_image(decode()) if self.profile else decode()
        if self.crop is None:
            return pixels
        left, top, width, height = self.crop
        if left + width > pixels.shape[1] or top + height > pixels.shape[0]:
            raise FrameError(
                self.camera,
                f"The {self.camera} crop {left},{top},{width},{height} (left, top, width, height) "
                f"does not fit the {pixels.shape[1]}x{pixels.shape[0]} frame. Correct the crop, or "
                "restore the source's previous resolution.",
            )
        return pixels[top : top + height, left : left + width]
