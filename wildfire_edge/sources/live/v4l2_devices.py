"""Enumerate V4L2 cameras and select a capture mode."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from natsort import natsorted

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.sources.base import SourceError
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.live import v4l2_api as api
from wildfire_edge.sources.pixel_formats import (
    COMPRESSED_FORMATS,
    GRAY16_DTYPES,
    SUPPORTED_FORMATS,
)

_MAX_PREFERRED_PIXELS = {"rgb": 1920 * 1200, "tir": 1280 * 1024}
_MIN_PREFERRED_RATE_HZ = 24
_TARGET_RATE_HZ = 30


@dataclass(frozen=True)
class V4l2Device:
    """A V4L2 capture node. Equality ignores `path`, which can change after a replug."""

    path: Path = field(compare=False)
    card: str
    bus: str
    node_index: str
    """The node's index among the nodes of the same physical device."""
    usb_id: str | None = None

    def __str__(self) -> str:
        return f"{self.card} ({self.path}, {self.bus})"


@dataclass(frozen=True)
class CaptureMode:
    """A capture mode: FourCC, frame size and frame rate."""

    fourcc: str
    size: Size
    rate_hz: Fraction
    """0 if the driver does not report a rate."""

    def __str__(self) -> str:
        rate = f" at {float(self.rate_hz):.4g} Hz" if self.rate_hz else ""
        return f"{self.fourcc.replace(' ', '')} {self.size[0]}x{self.size[1]}{rate}"


@contextmanager
def open_device(path: Path) -> Iterator[int]:
    """Open a device node in non-blocking mode and yield its file descriptor."""
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def query_device(path: Path) -> V4l2Device | None:
    """Identify the node at `path`. Return None for a non-capture node, such as a metadata node."""
    with open_device(path) as descriptor:
        capability = api.ioctl(descriptor, "QUERYCAP", api.V4l2Capability())
    required_caps = api.VIDEO_CAPTURE | api.STREAMING
    if capability.device_caps & required_caps != required_caps:
        return None
    sysfs = Path("/sys/class/video4linux", path.resolve().name)
    id_files = [sysfs / "device" / ".." / name for name in ("idVendor", "idProduct")]
    usb_id = None
    if id_files[0].exists():
        usb_id = ":".join(file.read_text().strip() for file in id_files)
    node_index = (sysfs / "index").read_text().strip() if (sysfs / "index").exists() else "0"
    card, bus = (text.decode(errors="replace") for text in (capability.card, capability.bus_info))
    return V4l2Device(path, card, bus, node_index, usb_id)


def list_cameras() -> list[V4l2Device]:
    """List capture devices by bus address, which is stable across boots, unlike /dev/videoN.

    Raise WildfireError if permission to open a node is denied.
    """
    devices = []
    for path in Path("/dev").glob("video[0-9]*"):
        try:
            devices.append(query_device(path))
        except PermissionError as error:
            raise WildfireError(
                f"No permission to open {path}. Run 'sudo usermod -aG video $USER' and log in "
                "again."
            ) from error
        except OSError:
            continue  # The device was unplugged after the glob.
    return natsorted(filter(None, devices), key=lambda device: (device.bus, device.node_index))


def find_camera(name: str) -> V4l2Device | None:
    """Resolve camN or a device path. Return None for a path that does not exist yet.

    Raise WildfireError if `name` is not a capture device. A missing camN is an error, because the
    indices of the remaining cameras may have shifted.
    """
    if not name.startswith("cam"):
        if not Path(name).exists():
            return None
        try:
            device = query_device(Path(name))
        except OSError as error:
            raise WildfireError(f"Cannot open {name} as a camera: {error.strerror}.") from error
        if device:
            return device
    cameras = list_cameras()
    if name.startswith("cam") and int(name[3:]) < len(cameras):
        return cameras[int(name[3:])]
    listing = "; ".join(f"cam{index} is {camera}" for index, camera in enumerate(cameras))
    hint = f" For the directory of that name, write ./{name}." if Path(name).is_dir() else ""
    raise WildfireError(
        f"{name} is not a camera with video capture. This machine has {len(cameras) or 'none'}"
        f"{': ' if listing else ''}{listing}. To wait for a camera that is not plugged in yet, use "
        f"its path in /dev/v4l/by-id.{hint}"
    )


def find_persistent_path(device: Path, link_directory: Path = Path("/dev/v4l")) -> Path | None:
    """Return udev's persistent symlink to `device`, preferring by-id to by-path, or None."""
    links = (
        link for kind in ("by-id", "by-path") for link in sorted(link_directory.glob(f"{kind}/*"))
    )
    return next((link for link in links if link.resolve() == device.resolve()), None)


def list_modes(descriptor: int) -> list[CaptureMode]:
    """List a device's capture modes. A size range contributes its maximum, up to 1920x1080."""
    modes = []
    for description in api.enumerate_ioctl(
        descriptor, "ENUM_FMT", api.V4l2FormatDescription, type=api.VIDEO_CAPTURE
    ):
        pixel_format = description.pixelformat
        fourcc = api.decode_fourcc(pixel_format)
        for size in api.enumerate_ioctl(
            descriptor, "ENUM_FRAMESIZES", api.V4l2FrameSize, pixel_format=pixel_format
        ):
            width, height = size.dimensions[:2]
            if size.type != api.DISCRETE:
                width, height = min(size.dimensions[1], 1920), min(size.dimensions[4], 1080)
            query = {"pixel_format": pixel_format, "width": width, "height": height}
            rates_hz = [
                Fraction(interval.denominator, interval.numerator)
                for interval in api.enumerate_ioctl(
                    descriptor, "ENUM_FRAMEINTERVALS", api.V4l2FrameInterval, **query
                )
                if interval.numerator
            ]
            modes += [
                CaptureMode(fourcc, (width, height), rate) for rate in rates_hz or [Fraction()]
            ]
    return modes


def choose_mode(
    modes: Sequence[CaptureMode], layout: FrameLayout, calibrated_size: Size | None
) -> CaptureMode:
    """Select the best mode for the camera. Raise SourceError if no pixel format is supported."""
    is_thermal, profile = layout.camera == "tir", layout.profile
    supported = [
        mode
        for mode in modes
        if mode.fourcc in SUPPORTED_FORMATS and (is_thermal or mode.fourcc not in GRAY16_DTYPES)
    ]
    if not supported:
        fourccs = sorted({mode.fourcc.strip() for mode in modes})
        raise SourceError(
            f"no supported pixel format (the device has {', '.join(fourccs) or 'none'}). For a "
            "Jetson's Bayer sensor use csi0; for a thermal camera, `tir`; otherwise, a GStreamer "
            "pipeline"
        )

    def rank_mode(mode: CaptureMode) -> tuple:
        """Return the selection criteria in descending priority."""
        (width, height), size_key = mode.size, f"{mode.size[0]}x{mode.size[1]}"
        left, top, crop_width, crop_height = layout.crop or (0, 0, 0, 0)
        pixel_count, rate_hz = width * height, mode.rate_hz or _TARGET_RATE_HZ
        is_within_size_limit = pixel_count <= _MAX_PREFERRED_PIXELS[layout.camera]
        return (
            bool(profile and size_key in profile.stacked and mode.fourcc == "YUYV"),
            is_thermal and mode.fourcc in GRAY16_DTYPES,
            left + crop_width <= width and top + crop_height <= height,
            mode.size == calibrated_size and not layout.crop,
            not (profile and size_key in profile.telemetry),
            mode.fourcc != "GREY" or is_thermal,
            is_within_size_limit,
            min(rate_hz, _MIN_PREFERRED_RATE_HZ),  # Above resolution: a low rate increases skew.
            pixel_count if is_within_size_limit else -pixel_count,
            -abs(rate_hz - _TARGET_RATE_HZ),
            mode.fourcc not in COMPRESSED_FORMATS,
            mode.fourcc in ("Y16 ", "GREY", "YUYV"),
        )

    return max(supported, key=rank_mode)
