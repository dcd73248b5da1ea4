"""Network cameras on loopback with injectable faults: H.264 RGB and float thermal."""

import socket
import threading
import time
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np

from benchmarks.endurance.exposure_time import encode_exposure_time
from benchmarks.endurance.scene import FIRE_SLICE, CameraScene
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.frames import get_image_size


class _CodecConfig(NamedTuple):
    encoder: str
    container_codec: str
    codec_tag: str
    input_format: str
    encoded_format: str
    options: dict[str, str]


_X264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "g": "10"}
# OpenEXR preserves NaN. The NUT muxer does not support it, but the demuxer follows the codec tag.
_CODEC_CONFIGS = {
    "rgb": _CodecConfig("libx264", "libx264", "H264", "rgb24", "yuv420p", _X264_OPTIONS),
    "tir": _CodecConfig("exr", "rawvideo", "exr ", "grayf32le", "grayf32le", {}),
}
_MUXER_OPTIONS = {"flush_packets": "1", "write_index": "0", "strict": "unofficial"}
# FFmpeg's demuxer needs NUT sync points to recover from corruption, but never frees them.
_NO_SYNC_POINT_OPTIONS = {"syncpoints": "none", "strict": "experimental"}
_TIME_BASE = Fraction(1, 10**6)
_EXR_HEADER_BYTES = 200
_FIRST_TIMESTAMP_S = 10**5  # Large enough to stay positive after backward clock jumps.


class LoopbackCamera:
    """Serves one camera's view of a scene over TCP, in real time."""

    def __init__(
        self,
        name: CameraName,
        scene: CameraScene,
        rate_hz: float,
        start_s: float,
        *,
        supports_faults: bool,
    ) -> None:
        self.fault: str | None = None
        """One of disconnect, silence, freeze, resize, corrupt, NaN and "NaN on the fire"."""
        self.clock_error_s = 0.0
        self.sent_count = 0
        self._name, self._scene, self._rate_hz, self._start_s = name, scene, rate_hz, start_s
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self._codec = _CODEC_CONFIGS[name]
        self._muxer_options = _MUXER_OPTIONS | ({} if supports_faults else _NO_SYNC_POINT_OPTIONS)
        self._rng = np.random.default_rng(0)
        self._last_pixels: np.ndarray | None = None
        self._stop_event = threading.Event()
        threading.Thread(target=self._serve_clients, name=f"{name} camera", daemon=True).start()

    def close(self) -> None:
        """Stop serving."""
        self._stop_event.set()
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    @property
    def _is_connected(self) -> bool:
        return self.fault != "disconnect" and not self._stop_event.is_set()

    def _serve_clients(self) -> None:
        while not self._stop_event.is_set():
            with suppress(OSError, av.FFmpegError), self._server.accept()[0] as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while self._is_connected:
                    self._send_stream(connection)

    def _send_stream(self, connection: socket.socket) -> None:
        """Send one NUT stream, until the clock jumps. The next one reuses the connection."""
        clock_error_s, codec, encoder = self.clock_error_s, self._codec, None
        with (
            connection.makefile("wb", 0) as file,
            av.open(file, "w", "nut", dict(self._muxer_options)) as container,
        ):
            stream = container.add_stream(codec.container_codec, 30, dict(codec.options))
            header = stream.codec_context
            header.width, header.height = get_image_size(self._scene.render_frame(self._name, 0))
            header.time_base, header.codec_tag = _TIME_BASE, codec.codec_tag
            while clock_error_s == self.clock_error_s and self._is_connected:
                frame_number = int((time.monotonic() - self._start_s) * self._rate_hz) + 1
                time_s = frame_number / self._rate_hz
                time.sleep(max(0, self._start_s + time_s - time.monotonic()))
                if (fault := self.fault) == "silence":
                    continue
                pixels = self._capture_frame(time_s, fault)
                frame = av.VideoFrame.from_ndarray(pixels, codec.input_format)
                frame.pts = round((_FIRST_TIMESTAMP_S + time_s + clock_error_s) / _TIME_BASE)
                frame.time_base = _TIME_BASE
                if not encoder or encoder.width != frame.width:
                    encoder = self._create_encoder(frame)
                for packet in encoder.encode(frame):
                    packet.stream = stream
                    container.mux(self._corrupt_packet(packet) if fault == "corrupt" else packet)
                    self.sent_count += 1

    def _create_encoder(self, frame: av.VideoFrame) -> av.VideoCodecContext:
        encoder = av.CodecContext.create(self._codec.encoder, "w")
        encoder.width, encoder.height = frame.width, frame.height
        encoder.pix_fmt, encoder.options = self._codec.encoded_format, dict(self._codec.options)
        encoder.time_base, encoder.framerate, encoder.thread_count = _TIME_BASE, Fraction(30), 1
        return encoder

    def _capture_frame(self, time_s: float, fault: str | None) -> np.ndarray:
        if fault == "freeze" and self._last_pixels is not None:
            return self._last_pixels
        pixels = self._scene.render_frame(self._name, time_s)
        if fault == "resize":
            pixels = cv2.resize(pixels, None, fx=1.5, fy=1.5, interpolation=cv2.INTER_NEAREST)
        if self._name == "tir":
            encode_exposure_time(pixels, self._start_s + time_s)
            if fault in ("NaN", "NaN on the fire"):
                pixels[FIRE_SLICE if fault == "NaN on the fire" else ...] = np.nan
        self._last_pixels = pixels
        return pixels

    def _corrupt_packet(self, packet: av.Packet) -> av.Packet:
        """Truncate and append noise. The OpenEXR decoder reports only a truncated header."""
        max_length = packet.size // 2 if self._name == "rgb" else _EXR_HEADER_BYTES
        prefix = bytes(packet)[: self._rng.integers(1, max(2, max_length))]
        corrupted = av.Packet(prefix + self._rng.bytes(min(16, packet.size // 4)))
        for field in ("stream", "time_base", "pts", "dts", "is_keyframe"):
            setattr(corrupted, field, getattr(packet, field))
        return corrupted
