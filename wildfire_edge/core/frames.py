"""Frames and synchronized frame pairs, as passed from sources to the segmenter."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.health import Flag, get_camera_flag
from wildfire_edge.core.manifest import Cameras, Size
from wildfire_edge.core.thermal_units import ThermalUnits

NS_PER_MS = 1_000_000
NS_PER_S = 1_000_000_000

FrameDecoder = Callable[[], np.ndarray]
FieldsOfView = tuple[float | None, float | None]
"""The horizontal RGB and thermal fields of view in degrees. None if unknown."""


class RgbPixels(Protocol):
    """An RGB image: a NumPy array, or a raw or GPU frame that converts rows on demand."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The array shape: (height, width, 3)."""

    @property
    def dtype(self) -> np.dtype:
        """The element type, uint8 for a valid frame."""

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


def get_image_size(image: RgbPixels) -> Size:
    """Return an image's (width, height)."""
    return image.shape[1], image.shape[0]


@dataclass(frozen=True, eq=False)
class Frame:
    """One camera's frame, with its timestamp and a lazy decoder."""

    captured_ns: int
    """Capture time on the source's clock. Synchronization converts it to the host clock."""
    decode: FrameDecoder
    """Returns the pixels. Lazy, because most frames of the faster camera are never paired."""
    content: np.ndarray | None = None
    """The undecoded buffer, if comparing it detects a repeated frame more cheaply than decoding."""
    name: str | None = None
    units: ThermalUnits | None = None
    """Thermal units from the camera's profile."""
    dropped_before: int = 0
    """Number of frames that the source is known to have dropped just before this one."""
    is_lossy: bool = False
    """Whether it came through a lossy codec, whose output varies even when the camera is frozen."""
    raw: RgbPixels | None = None
    """The same RGB frame in its native pixel format, if a GPU backend can read that format."""
    fov_deg: float | None = None
    """The decoded image's horizontal field of view, if its metadata gives one."""


@dataclass(frozen=True, eq=False)
class MediaStream:
    """One photo or video of a memory card. Per-stream state is reset between them."""

    name: str
    cameras: Cameras
    rate_hz: float | None
    """The video's frame rate. None for a photo."""


@dataclass(frozen=True, eq=False)
class FramePair:
    """Synchronized RGB and thermal frames. Either may be missing."""

    name: str
    raw_rgb: RgbPixels | None = field(default=None, repr=False)
    """The RGB frame, possibly still in its native pixel format."""
    tir: np.ndarray | None = field(default=None, repr=False)
    captured_ns: int | None = None
    """Capture time; on the `time.monotonic_ns` clock if live. None for images paired by name."""
    skew_ms: float | None = None
    """The RGB timestamp minus the thermal timestamp."""
    tir_units: ThermalUnits | None = None
    flags: frozenset[Flag] = frozenset()
    error_messages: tuple[str, ...] = ()
    """User-facing error messages, such as for files that could not be read."""
    unix_ns: int | None = None
    """Wall-clock capture time, for frames that were captured before this run."""
    fov_deg: FieldsOfView = (None, None)
    """The fields of view from the frames' metadata."""
    stream: MediaStream | None = None
    """On a memory card, the pair's photo or video. Compare it by identity.

    `captured_ns` is then a playback position, at 1 s per photo, and not an elapsed time.
    """

    @property
    def rgb(self) -> np.ndarray | None:
        """(height, width, 3) uint8 in RGB order. A raw frame is converted on every access."""
        frame: Any = self.raw_rgb
        is_converted = isinstance(frame, np.ndarray | np.generic | None)
        return frame if is_converted else frame[:]

    def has_frame(self, camera: CameraName) -> bool:
        """Return whether the pair has a frame from `camera`."""
        return (self.raw_rgb if camera == "rgb" else self.tir) is not None

    def with_frame(self, camera: CameraName, pixels: Any) -> "FramePair":
        """Return a copy with the frame of `camera` replaced by `pixels`."""
        return replace(self, raw_rgb=pixels) if camera == "rgb" else replace(self, tir=pixels)

    def without_frame(self, camera: CameraName, reason: Flag) -> "FramePair":
        """Return a copy with the frame of `camera` removed and the flag `reason` added."""
        return replace(self.with_frame(camera, None), flags=self.flags | {reason})

    def mark_unreadable(self, error: FrameError) -> "FramePair":
        """Return a copy with the frame that caused `error` removed and flagged as unreadable."""
        pair = self.without_frame(error.camera, get_camera_flag(error.camera, "unreadable"))
        return replace(pair, error_messages=(*self.error_messages, str(error)))
