"""Capture from a GStreamer pipeline, including a Jetson's CSI cameras."""

import ctypes
import re
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frame_pool import FramePool
from wildfire_edge.core.frames import NS_PER_MS, Frame
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.redaction import redact, redact_message
from wildfire_edge.sources.base import CONNECT_TIMEOUT_S, FRAME_TIMEOUT_S, SourceError
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.live import gstreamer_api as api
from wildfire_edge.sources.live.csi_modes import probe_csi_rate_hz
from wildfire_edge.sources.pixel_formats import build_frame

_FOURCC_BY_FORMAT = {
    "RGB": "RGB3",
    "BGR": "BGR3",
    "BGRx": "XR24",
    "GRAY8": "GREY",
    "GRAY16_LE": "Y16 ",
    "GRAY16_BE": "Y16 -BE",
    "YUY2": "YUYV",
}
_TRAILING_APPSINK = re.compile(r"!\s*appsink\b[^!]*$")  # Pipelines written for OpenCV have one.
_POLL_TIMEOUT_NS = 100 * NS_PER_MS
_DEFAULT_CSI_SIZE = (1920, 1080)


def build_csi_pipeline(sensor_id: int, size: Size | None) -> str:
    """Build the pipeline description for a CSI camera, at a rate that the sensor supports.

    It captures through Argus, because V4L2 provides only the sensor's Bayer data.
    """
    width, height = size or _DEFAULT_CSI_SIZE
    rate_hz = probe_csi_rate_hz((width, height))
    return (
        f"nvarguscamerasrc sensor-id={sensor_id} ! video/x-raw(memory:NVMM),width={width},"
        f"height={height},framerate={rate_hz}/1 ! nvvidconv ! video/x-raw,format=BGRx"
    )


class GStreamerSource:
    """A Source that appends an appsink to a pipeline description in gst-launch syntax.

    The constructor raises WildfireError if GStreamer is missing or cannot parse `pipeline`.
    """

    reports_host_time = True  # The default pipeline clock is CLOCK_MONOTONIC.

    def __init__(self, name: str, pipeline: str, layout: FrameLayout) -> None:
        self.name, self._layout, self._gst = redact(name), layout, api.load_gstreamer()
        self._pool = FramePool()
        self._set_description(pipeline)
        try:
            with self._create_pipeline():
                pass
        except SourceError as error:
            raise WildfireError(f"GStreamer cannot build {self.name}: {error}.") from None

    def read_frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        """Run the pipeline and yield frames. Raise SourceError on an error, EOS or timeout."""
        gst = self._gst
        with self._create_pipeline() as pipeline, ExitStack() as cleanup:
            sink, bus = gst.bin_get_by_name(pipeline, b"wildfire"), gst.element_get_bus(pipeline)
            cleanup.callback(gst.object_unref, sink)
            cleanup.callback(gst.object_unref, bus)
            cleanup.callback(gst.element_set_state, pipeline, api.STATE_NULL)
            # Deliver live frames immediately. Non-live sources stay synchronized to the clock.
            if gst.element_set_state(pipeline, api.STATE_PAUSED) == api.STATE_CHANGE_NO_PREROLL:
                gst.util_set_object_arg(sink, b"sync", b"false")
            gst.element_set_state(pipeline, api.STATE_PLAYING)

            deadline_s = time.monotonic() + CONNECT_TIMEOUT_S
            while not stop.is_set():
                if sample := gst.app_sink_try_pull_sample(sink, _POLL_TIMEOUT_NS):
                    frame = self._copy_sample(sample, gst.element_get_base_time(pipeline))
                    gst.mini_object_unref(sample)
                    deadline_s = time.monotonic() + FRAME_TIMEOUT_S
                    yield frame
                if message := gst.bus_pop_filtered(bus, api.MESSAGE_ERROR):
                    error = ctypes.POINTER(api.GError)()
                    gst.message_parse_error(message, ctypes.byref(error), None)
                    gst.mini_object_unref(message)
                    raise self._convert_error(error)
                if not sample and gst.app_sink_is_eos(sink):
                    raise SourceError("the pipeline ended")
                if time.monotonic() > deadline_s:
                    raise SourceError("timed out: the pipeline sends no frames")

    def _set_description(self, pipeline: str) -> None:
        # Convert YUV with videoconvert, which knows the range and matrix; OpenCV would assume them.
        formats = [name for name in _FOURCC_BY_FORMAT if name != "YUY2"]
        if self._layout.is_y16_packed_as_yuyv:
            formats = ["YUY2"]
        self._description = (
            f"{_TRAILING_APPSINK.sub('', pipeline)} ! videoconvert ! "
            f"video/x-raw,format={{{','.join(formats)}}} ! appsink name=wildfire max-buffers=2"
        )

    @contextmanager
    def _create_pipeline(self) -> Iterator[int]:
        error = ctypes.POINTER(api.GError)()
        pipeline = self._gst.parse_launch(self._description.encode(), ctypes.byref(error))
        try:
            if error:
                raise self._convert_error(error)
            yield pipeline
        finally:
            if pipeline:
                self._gst.object_unref(pipeline)

    def _convert_error(self, error: Any) -> SourceError:
        """Free a GError and return its message as a SourceError, with credentials redacted."""
        message = error.contents.message.decode(errors="replace")
        self._gst.g_error_free(error)
        return SourceError(redact_message(message, self._description).rstrip("."))

    def _copy_sample(self, sample: int, base_time_ns: int) -> Frame:
        gst = self._gst
        buffer = gst.sample_get_buffer(sample)
        caps = gst.caps_get_structure(gst.sample_get_caps(sample), 0)
        width, height = ctypes.c_int(), ctypes.c_int()
        gst.structure_get_int(caps, b"width", width)
        gst.structure_get_int(caps, b"height", height)
        fourcc = _FOURCC_BY_FORMAT[gst.structure_get_string(caps, b"format").decode()]
        content = self._pool.empty((gst.buffer_get_size(buffer),))
        gst.buffer_extract(buffer, 0, content.ctypes.data, content.size)
        pts = buffer.contents.pts
        size, stride = (width.value, height.value), content.size // height.value
        captured_ns = time.monotonic_ns() if pts == api.CLOCK_TIME_NONE else base_time_ns + pts
        return build_frame(captured_ns, content, fourcc, size, stride, self._layout)


class CsiSource(GStreamerSource):
    """A Source for a Jetson's CSI camera."""

    def __init__(self, name: str, sensor_id: int, size: Size | None, layout: FrameLayout) -> None:
        self._sensor_id, self._size = sensor_id, size
        super().__init__(name, build_csi_pipeline(sensor_id, size), layout)

    def read_frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        """Probe the sensor's modes again, in case it was busy before, and yield frames."""
        self._set_description(build_csi_pipeline(self._sensor_id, self._size))
        yield from super().read_frames(stop)
