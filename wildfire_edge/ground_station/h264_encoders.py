"""Encode frames as H.264 and send them as RTP over UDP, with x264 or a Jetson's encoder."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
from av.video.frame import PictureType

from wildfire_edge.core.manifest import Size
from wildfire_edge.ground_station.endpoints import Address

MAX_PACKET_BYTES = 1200  # Leaves space for VPN headers within a 1500-byte MTU.
PAYLOAD_TYPE = 96
# Fractions of the bitrate limit. One second of output can contain the encoder's maximum rate plus
# its whole VBV buffer; the remainder is reserved for packet headers.
_MAX_RATE_FRACTION, _VBV_BUFFER_FRACTION = 0.74, 0.2
MIN_BITS_PER_PIXEL = 0.04
"""Below this, a noisy image exceeds the bitrate limit even at the maximum quantizer."""
_RTP_TIME_BASE = Fraction(1, 90_000)
# GStreamer scans all plugins before it reads any input, unless the user has a registry cache.
_STARTUP_TIMEOUT_S = 30.0
_WRITE_TIMEOUT_S = 3.0
_EXIT_TIMEOUT_S = 0.25
JETSON_ENCODER = (
    "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2h264enc control-rate=1 "
    "bitrate={bits_per_s} vbv-size={buffer_bits} iframeinterval={rate_hz} idrinterval={rate_hz} "
    "insert-sps-pps=true insert-vui=true"
)


class EncoderError(Exception):
    """A hardware encoder failure. Network failures raise OSError instead."""


@dataclass(frozen=True)
class RtpStreamConfig:
    """The destination and encoding parameters of an RTP stream."""

    address: Address
    size: Size
    rate_hz: int
    bits_per_s: int
    """The bitrate limit over any one-second window, including packet headers."""


def convert_to_i420(rgb: np.ndarray) -> np.ndarray:
    """Convert (H, W, 3) uint8 RGB to (H * 3 / 2, W) I420.

    FFmpeg filters the chroma. OpenCV point-samples it, which can erase a thin outline's color.
    """
    return av.VideoFrame.from_ndarray(rgb, "rgb24").to_ndarray(format="yuv420p")


class SoftwareEncoder:
    """An x264 encoder and RTP sender."""

    def __init__(self, config: RtpStreamConfig) -> None:
        self._socket = config.address.open_udp_socket(socket.socket.connect)
        self._socket.setblocking(False)
        self._packets: list[bytes] = []
        # The muxer calls write() once per RTP packet.
        collector = SimpleNamespace(write=self._packets.append)
        muxer_options = {"payload_type": str(PAYLOAD_TYPE), "rtpflags": "skip_rtcp"}
        self._muxer = av.open(
            collector, "w", "rtp", container_options=muxer_options, buffer_size=MAX_PACKET_BYTES
        )
        codec_options = {
            "preset": "superfast",
            "tune": "zerolatency",
            "threads": "1",
            "crf": "23",
            "maxrate": str(round(config.bits_per_s * _MAX_RATE_FRACTION)),
            "bufsize": str(round(config.bits_per_s * _VBV_BUFFER_FRACTION)),
            "forced-idr": "1",
            "x264-params": "repeat-headers=1:colormatrix=smpte170m",
        }
        self._video = self._muxer.add_stream("libx264", config.rate_hz, codec_options)
        codec = self._video.codec_context
        (codec.width, codec.height), codec.time_base = config.size, _RTP_TIME_BASE
        self._keyframe_interval_s = 1 - 1.5 / config.rate_hz
        self._next_keyframe_s = 0.0

    def send_frame(self, i420: np.ndarray, time_s: float) -> None:
        """Encode and send one frame. `time_s` is relative to the start of the stream."""
        frame = av.VideoFrame.from_ndarray(i420, "yuv420p")
        frame.pts, frame.time_base = round(time_s / _RTP_TIME_BASE), _RTP_TIME_BASE
        # Schedule keyframes by time, not by frame count: frames are skipped under CPU load.
        if time_s >= self._next_keyframe_s:
            frame.pict_type = PictureType.I
            self._next_keyframe_s = time_s + self._keyframe_interval_s
        self._packets.clear()
        self._muxer.mux(self._video.encode(frame))
        for packet in self._packets:
            # Drop the packet if the link is congested or the receiver has not started.
            with suppress(BlockingIOError, ConnectionRefusedError):
                self._socket.send(packet)

    def close(self) -> None:
        """Close the socket and the muxer."""
        self._socket.close()
        self._muxer.close()


class HardwareEncoder:
    """A Jetson's encoder, run in a subprocess so that a driver hang or crash affects only video."""

    def __init__(self, config: RtpStreamConfig) -> None:
        if not shutil.which("gst-launch-1.0"):
            raise EncoderError("gst-launch-1.0 not found; run: sudo apt install gstreamer1.0-tools")
        with closing(config.address.open_udp_socket(socket.socket.connect)) as probe:
            host = probe.getpeername()[0]
        width, height = config.size
        encoder = JETSON_ENCODER.format(
            bits_per_s=round(config.bits_per_s * _MAX_RATE_FRACTION),
            buffer_bits=round(config.bits_per_s * _VBV_BUFFER_FRACTION),
            rate_hz=config.rate_hz,
        )
        pipeline = (
            f"fdsrc blocksize={width * height * 3 // 2} ! rawvideoparse format=i420 width={width} "
            f"height={height} framerate={config.rate_hz}/1 ! {encoder} ! rtph264pay "
            f"config-interval=-1 pt={PAYLOAD_TYPE} mtu={MAX_PACKET_BYTES} ! udpsink host={host} "
            f"port={config.address.port} sync=false"
        )
        # Use a socket instead of a pipe, because socket writes support a timeout.
        self._stdin, child_stdin = socket.socketpair()
        with child_stdin, ExitStack() as cleanup:
            cleanup.enter_context(self._stdin)
            # The kernel buffers less than this, so writing more proves that the child is reading.
            self._startup_bytes = 2 * self._stdin.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
            self._sent_bytes = 0
            self._stderr = cleanup.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                ["gst-launch-1.0", "-q", *pipeline.split()],
                stdin=child_stdin.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                start_new_session=True,  # The child must survive Ctrl-C to send the final frames.
            )
            self._cleanup = cleanup.pop_all()

    def send_frame(self, i420: np.ndarray, time_s: float) -> None:
        """Write one frame to the subprocess. Raise EncoderError if it has exited or hangs."""
        has_started = self._sent_bytes > self._startup_bytes
        self._stdin.settimeout(_WRITE_TIMEOUT_S if has_started else _STARTUP_TIMEOUT_S)
        try:
            self._stdin.sendall(i420.data)
        except OSError as error:
            self._stderr.seek(0)
            message = self._stderr.readline(300).decode(errors="replace").strip()
            raise EncoderError(message or f"cannot write to gst-launch-1.0 ({error})") from error
        self._sent_bytes += i420.nbytes

    def close(self) -> None:
        """Close the subprocess's input, and kill it if it does not exit promptly."""
        self._cleanup.close()
        try:
            self._process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # A hung driver call can block SIGKILL.
                self._process.wait(_EXIT_TIMEOUT_S)
