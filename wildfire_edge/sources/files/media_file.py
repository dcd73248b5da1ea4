"""Identify the camera that wrote a memory card's file. Headers are read only when needed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL.ExifTags import Base

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import NS_PER_S, Frame, get_image_size
from wildfire_edge.imaging.file_probe import probe_image_file
from wildfire_edge.imaging.image_validation import DECODE_ERRORS, open_for_metadata
from wildfire_edge.sources.files.filename_matching import (
    ROLE_TOKENS,
    infer_camera,
    tokenize_stem,
)
from wildfire_edge.sources.files.image_directory import read_exif_time_ns
from wildfire_edge.sources.files.subtitle_cues import find_sidecar_subtitles
from wildfire_edge.sources.files.xmp import XmpPacket
from wildfire_edge.sources.frame_layout import FrameLayout

# No visible-light camera on an aircraft records at these sizes.
_THERMAL_SENSOR_SIZES = frozenset(
    {(160, 120), (256, 192), (320, 256), (336, 256), (384, 288), (640, 512), (1280, 1024)}
)
_MAX_PALETTE_IMAGE_SIDE = 1280
_MAX_PAIR_DIFFERENCE_S = 2.0
_DIRECTORY_TOKENS = {
    "rgb": ROLE_TOKENS["rgb"] | {"wide"},
    "tir": ROLE_TOKENS["tir"] | {"infrared", "palette", "celsius", "radiometric"},
}


def infer_directory_camera(directory: Path) -> CameraName | None:
    """Return the camera after which a directory is named, as in flight/rgb and flight/thermal."""
    name = directory.name.casefold()
    return next((camera for camera in CAMERA_NAMES if name in _DIRECTORY_TOKENS[camera]), None)


def _infer_camera_from_path(path: Path) -> CameraName | None:
    if tokenize_stem(path)[-2:] == ["8", "b"]:  # FLIR's palette image.
        return "tir"
    is_model_name = re.search(r"\d[a-z]$", path.stem, re.IGNORECASE)  # M30T's T is not a role.
    return (None if is_model_name else infer_camera(path)) or infer_directory_camera(path.parent)


class PhotoFile:
    """An image file, with the camera that its name or else its content indicates."""

    def __init__(self, path: Path) -> None:
        self.path = self.metadata_path = path
        self.camera: CameraName = _infer_camera_from_path(path) or self._detect_camera()

    def inherit_metadata(self, alternatives: Sequence["PhotoFile"]) -> None:
        """Use the EXIF of another file of the same capture, if this one has none."""
        source = next((file for file in (self, *alternatives) if file.time_ns is not None), self)
        self.metadata_path, self.time_ns = source.path, source.time_ns

    def could_be_simultaneous(self, other: "PhotoFile") -> bool:
        """Return False if both photos have the same EXIF `make` and their capture times differ."""
        if other.time_ns is None or self.time_ns is None:
            return True
        difference_s = abs(self.time_ns - other.time_ns) / NS_PER_S
        return difference_s <= _MAX_PAIR_DIFFERENCE_S or self.make != other.make

    @property
    def is_radiometric(self) -> bool:
        """Whether the file holds temperatures or counts, rather than an 8-bit image."""
        return self._content == "radiometric"

    @cached_property
    def time_ns(self) -> int | None:
        """The EXIF capture time, on the camera's clock."""
        return read_exif_time_ns(self.path)

    @cached_property
    def make(self) -> str:
        """The EXIF manufacturer, or an empty string."""
        try:
            with open_for_metadata(self.metadata_path) as image:
                return str(image.getexif().get(Base.Make, ""))
        except DECODE_ERRORS:
            return ""

    @cached_property
    def _content(self) -> str | None:
        return probe_image_file(self.path)

    def _detect_camera(self) -> CameraName:
        if self.is_radiometric:
            return "tir"
        try:
            with open_for_metadata(self.path) as image:
                if source := XmpPacket(image).get("CameraSource"):  # Skydio
                    return "tir" if source == "INFRARED" else "rgb"
                size = image.size
        except DECODE_ERRORS:  # The run reports the file as unreadable.
            return "rgb"
        if self._content == "palette":  # A larger image with these colors shows flames at night.
            return "tir" if max(size) <= _MAX_PALETTE_IMAGE_SIDE else "rgb"
        return "tir" if self._content == "unknown" and size in _THERMAL_SENSOR_SIZES else "rgb"


class VideoFile:
    """A video file, with the camera that its name or else its first frame indicates.

    The constructor raises WildfireError if the file cannot be opened.
    """

    time_ns: int | None = None  # A video's start time is too coarse to pair frames by.
    make = ""

    def __init__(self, path: Path) -> None:
        from wildfire_edge.sources.files.video_file import open_video  # PyAV imports slowly.

        sequence = open_video(path, FrameLayout("tir"))
        self.path, self.rate_hz, self.frame_count = path, sequence.rate_hz, sequence.length or 0
        self.metadata_path = path
        camera = _infer_camera_from_path(path)
        self.is_radiometric = is_thermal_size = False
        if camera != "rgb" and (pixels := _decode_first_frame(sequence.frames)) is not None:
            self.is_radiometric = pixels.ndim == 2 and pixels.dtype.itemsize > 1
            is_thermal_size = get_image_size(pixels) in _THERMAL_SENSOR_SIZES
        is_thermal = self.is_radiometric or is_thermal_size
        self.camera: CameraName = camera or ("tir" if is_thermal else "rgb")

    def inherit_metadata(self, alternatives: Sequence["VideoFile"]) -> None:
        """Use the subtitles of another video of the same capture, if this one has no sidecar."""
        paths = (file.path for file in (self, *alternatives))
        self.metadata_path = next(filter(find_sidecar_subtitles, paths), self.path)

    def could_be_simultaneous(self, other: "VideoFile") -> bool:
        """Return False if both durations are known and differ."""
        difference_s = abs(self.frame_count / self.rate_hz - other.frame_count / other.rate_hz)
        return difference_s <= _MAX_PAIR_DIFFERENCE_S or not (
            self.frame_count and other.frame_count
        )


def _decode_first_frame(frames: Iterator[Frame]) -> np.ndarray | None:
    for frame in frames:
        with suppress(FrameError):
            return frame.decode()
    return None
