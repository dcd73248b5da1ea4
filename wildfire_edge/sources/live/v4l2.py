"""Capture from USB and other V4L2 cameras, with the driver's timestamps."""

import ctypes
import errno
import logging
import mmap
import select
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frame_pool import FramePool
from wildfire_edge.core.frames import NS_PER_S, Frame
from wildfire_edge.core.manifest import Size
from wildfire_edge.sources.base import CONNECT_TIMEOUT_S, FRAME_TIMEOUT_S, SourceError
from wildfire_edge.sources.frame_layout import FrameLayout, detect_usb_profile, get_profile
from wildfire_edge.sources.live import v4l2_api as api
from wildfire_edge.sources.live.v4l2_devices import (
    CaptureMode,
    V4l2Device,
    choose_mode,
    find_camera,
    list_cameras,
    list_modes,
    open_device,
    query_device,
)
from wildfire_edge.sources.pixel_formats import build_frame

log = logging.getLogger(__name__)

_BUFFER_COUNT = 4
_POLL_TIMEOUT_S = 0.1
_MESSAGES_BY_ERRNO = {
    errno.EBUSY: "the device is in use by another program",
    errno.ENOSPC: "the USB bus has insufficient bandwidth; use another port",
    errno.EACCES: "permission denied; run 'sudo usermod -aG video $USER' and log in again",
}


class V4l2Source:
    """A Source that captures through V4L2 memory-mapped streaming.

    PyAV's V4L2 input is unsuitable: it has no read timeout and does not report dropped frames.
    """

    reports_host_time = True

    def __init__(self, name: str, layout: FrameLayout, calibrated_size: Size | None) -> None:
        self.name, self._layout, self._calibrated_size = name, layout, calibrated_size
        self._device = find_camera(name)
        self._path = self._device.path if self._device else Path(name)
        if self._device:
            self._detect_profile(self._device)  # Raises immediately if the cameras are swapped.

    def read_frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        """Open the camera and yield frames. Raise SourceError on a device error or timeout."""
        try:
            device = self._find_device()
            # Detect the profile per connection: the camera may have been absent at startup.
            if profile_name := self._detect_profile(device):
                log.info("%s has the thermal profile %s.", self.name, profile_name)
            profile = get_profile(profile_name)
            profile_layout = FrameLayout(self._layout.camera, profile=profile)
            layout = replace(self._layout, profile=profile) if profile else self._layout
            with open_device(device.path) as descriptor, ExitStack() as cleanup:
                mode = choose_mode(list_modes(descriptor), layout, self._calibrated_size)
                pixel_format = _set_mode(descriptor, mode)
                buffers = _start_streaming(descriptor, cleanup)
                log.info("%s is %s: %s.", self.name, device, mode)
                frames = _dequeue_frames(descriptor, buffers, pixel_format, layout, stop)
                yield from map(profile_layout.apply, frames)
        except OSError as error:
            message = _MESSAGES_BY_ERRNO.get(error.errno or 0) or str(error.strerror)
            raise SourceError(message) from error

    def _detect_profile(self, device: V4l2Device) -> str | None:
        """Return the profile name for the device's USB ID, or None if the rig sets a profile."""
        name = detect_usb_profile(device.usb_id, _iter_frame_sizes(device))
        if name and self._layout.camera == "rgb":
            raise WildfireError(f"{self.name} is a thermal camera: {device}. Swap `rgb` and `tir`.")
        return None if self._layout.profile else name

    def _find_device(self) -> V4l2Device:
        """Find the camera by identity. After a replug, its path may belong to the other camera."""
        expected = self._device
        actual = query_device(self._path) if self._path.exists() else None
        if actual and (expected in (None, actual) or self._path.is_symlink()):
            self._device = actual
        elif expected is None:
            raise SourceError(
                "not a video capture device" if self._path.exists() else "not plugged in"
            )
        elif (
            moved := next((other for other in list_cameras() if other == expected), None)
        ) is None:
            raise SourceError(f"{expected.card} is no longer at {expected.bus}")
        else:
            self._device = moved
        return self._device


def _iter_frame_sizes(device: V4l2Device) -> Iterator[Size]:
    """Yield the device's frame sizes lazily: enumeration is slow and few profiles need it."""
    with open_device(device.path) as descriptor:
        modes = list_modes(descriptor)
    yield from (mode.size for mode in modes)


def _dequeue_frames(
    descriptor: int,
    buffers: list[mmap.mmap],
    pixel_format: api.V4l2Format,
    layout: FrameLayout,
    stop: threading.Event,
) -> Generator[Frame, None, None]:
    fourcc = api.decode_fourcc(pixel_format.pixelformat)
    size = pixel_format.width, pixel_format.height
    deadline_s, next_sequence = time.monotonic() + CONNECT_TIMEOUT_S, None
    pool = FramePool()
    while not stop.is_set():
        if time.monotonic() > deadline_s:
            raise SourceError("timed out: the camera sends no frames")
        if not select.select([descriptor], [], [], _POLL_TIMEOUT_S)[0]:
            continue
        buffer = api.ioctl(descriptor, "DQBUF", _build_buffer_struct())
        content = pool.copy(np.frombuffer(buffers[buffer.index], np.uint8)[: buffer.bytesused])
        api.ioctl(descriptor, "QBUF", _build_buffer_struct(buffer.index))
        if buffer.flags & api.BUFFER_ERROR or not content.size:
            continue  # The gap in sequence numbers counts this frame as dropped.
        dropped_count = 0 if next_sequence is None else max(0, buffer.sequence - next_sequence)
        deadline_s, next_sequence = time.monotonic() + FRAME_TIMEOUT_S, buffer.sequence + 1
        captured_ns = buffer.seconds * NS_PER_S + buffer.microseconds * 1000
        frame = build_frame(captured_ns, content, fourcc, size, pixel_format.bytesperline, layout)
        yield replace(frame, dropped_before=dropped_count)


def _build_buffer_struct(index: int = 0) -> api.V4l2Buffer:
    return api.V4l2Buffer(index=index, type=api.VIDEO_CAPTURE, memory=api.MEMORY_MMAP)


def _set_mode(descriptor: int, mode: CaptureMode) -> api.V4l2Format:
    """Set the pixel format, size and rate. Return the format that the driver selected."""
    width, height = mode.size
    fourcc = api.encode_fourcc(mode.fourcc)
    requested = api.V4l2Format(
        type=api.VIDEO_CAPTURE, width=width, height=height, pixelformat=fourcc
    )
    actual = api.ioctl(descriptor, "S_FMT", requested)
    if actual.pixelformat != fourcc:
        raise SourceError(f"the driver lists {mode} but rejects that pixel format")
    if mode.rate_hz:
        parameters = api.V4l2StreamParameters(
            type=api.VIDEO_CAPTURE,
            numerator=mode.rate_hz.denominator,
            denominator=mode.rate_hz.numerator,
        )
        with suppress(OSError):  # A fixed-rate camera may not implement S_PARM.
            api.ioctl(descriptor, "S_PARM", parameters)
    return actual


def _start_streaming(descriptor: int, cleanup: ExitStack) -> list[mmap.mmap]:
    """Map and queue the driver's buffers, then start capture. `cleanup` unmaps the buffers."""
    request = api.V4l2RequestBuffers(
        count=_BUFFER_COUNT, type=api.VIDEO_CAPTURE, memory=api.MEMORY_MMAP
    )
    buffers = []
    for index in range(api.ioctl(descriptor, "REQBUFS", request).count):
        buffer = api.ioctl(descriptor, "QUERYBUF", _build_buffer_struct(index))
        mapping = mmap.mmap(descriptor, buffer.length, offset=buffer.offset & 0xFFFFFFFF)
        buffers.append(cleanup.enter_context(mapping))
        api.ioctl(descriptor, "QBUF", _build_buffer_struct(index))
    api.ioctl(descriptor, "STREAMON", ctypes.c_int(api.VIDEO_CAPTURE))
    return buffers
