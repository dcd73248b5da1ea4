"""Write the overlays as an H.264 video file."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_MS, get_image_size
from wildfire_edge.core.manifest import Size
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext
from wildfire_edge.sinks.output_paths import (
    find_overlay_videos,
    get_video_path,
    validate_output_directory,
    validate_output_file,
)
from wildfire_edge.sinks.overlay import DEFAULT_PANEL_HEIGHT, draw_overlay

_TIME_BASE = Fraction(1, 1000)
_GOP_SIZE = 30
_MIN_PANEL_HEIGHT, _MAX_PANEL_HEIGHT = 64, 1024
_FRAGMENTED_MP4_OPTIONS = {
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "1000000",
    "flush_packets": "1",
}
_X264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23", "threads": "1"}


class OverlayVideoSink:
    """Writes overlay.mp4 in `output_directory`, replacing an earlier one only with `overwrite`.

    FFmpeg cannot resume a file after a write error, so the video then continues in a new segment.

    Args:
        panel_height: The height of each camera's image. A lower one takes less CPU time.
    """

    name = "overlay video"
    queue_size = 3

    def __init__(
        self,
        output_directory: str | Path,
        *,
        overwrite: bool = False,
        panel_height: int = DEFAULT_PANEL_HEIGHT,
    ) -> None:
        if panel_height not in range(_MIN_PANEL_HEIGHT, _MAX_PANEL_HEIGHT + 1):
            raise WildfireError(
                f"panel_height must be an integer from {_MIN_PANEL_HEIGHT} to "
                f"{_MAX_PANEL_HEIGHT}, got {panel_height!r}."
            )
        self._panel_height = int(panel_height)
        self.output_directory = Path(output_directory)
        validate_output_directory(self.output_directory)
        self._obsolete_paths = find_overlay_videos(self.output_directory)
        for path in self._obsolete_paths:
            validate_output_file(path, "the overlay video", overwrite=overwrite)
        self._writer: _Mp4Writer | None = None
        self._segment_number = 1

    def open(self, context: RunContext) -> None:
        """Take the frame rate from the feed. Raise WildfireError if it has none."""
        if context.feed.rate_hz is None:
            raise WildfireError(
                "OverlayVideoSink requires a feed with a frame rate, got still images. "
                "MaskDirectorySink writes their overlays."
            )
        self._frame_rate = Fraction(context.feed.rate_hz).limit_denominator(1001)

    def write(self, observation: Observation) -> None:
        """Draw the overlay and encode it at the observation's capture time."""
        image = draw_overlay(observation.pair, observation.result, self._panel_height)
        captured_ns = observation.pair.captured_ns or 0
        path = get_video_path(self.output_directory, self._segment_number)
        if self._writer is None:
            while self._obsolete_paths:
                self._obsolete_paths.pop().unlink(missing_ok=True)
            self.output_directory.mkdir(parents=True, exist_ok=True)
            self._writer = _Mp4Writer(path, get_image_size(image), self._frame_rate, captured_ns)
        try:
            self._writer.write_frame(image, captured_ns)
        except (OSError, av.FFmpegError):
            writer, self._writer = self._writer, None
            with suppress(OSError, av.FFmpegError):
                writer.close()
            if path.is_file() and path.stat().st_size > 0:
                self._segment_number += 1
            raise

    def close(self) -> None:
        """Flush the encoder and close the file."""
        if self._writer:
            self._writer.close()


class _Mp4Writer:
    """H.264 in a fragmented MP4, which stays playable if the process is killed."""

    def __init__(self, path: Path, size: Size, frame_rate: Fraction, start_ns: int) -> None:
        self._container = av.open(
            f"file:{path.resolve()}", "w", "mp4", container_options=_FRAGMENTED_MP4_OPTIONS
        )
        self._stream = self._container.add_stream("libx264", frame_rate, _X264_OPTIONS)
        self._size = size[0] + size[0] % 2, size[1] + size[1] % 2
        codec = self._stream.codec_context
        codec.width, codec.height = self._size
        codec.time_base, codec.gop_size = _TIME_BASE, _GOP_SIZE
        self._start_ns, self._last_pts_ms = start_ns, -1

    def write_frame(self, image: np.ndarray, captured_ns: int) -> None:
        if (
            get_image_size(image) != self._size
        ):  # A camera connected late or changed its resolution.
            image = cv2.resize(image, self._size)
        self._last_pts_ms = max(self._last_pts_ms + 1, (captured_ns - self._start_ns) // NS_PER_MS)
        frame = av.VideoFrame.from_ndarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), "yuv420p")
        frame.pts, frame.time_base = self._last_pts_ms, _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())
