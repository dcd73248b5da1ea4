"""Receive RTSP, RTP, UDP and other network streams with minimal FFmpeg buffering."""

import io
import ipaddress
import logging
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import av

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_S, Frame
from wildfire_edge.core.redaction import redact, redact_message
from wildfire_edge.sources.av_corruption import (
    decode_packets,
    get_error_detection_options,
    needs_truncation_check,
)
from wildfire_edge.sources.av_decode import convert_to_array, get_first_plane
from wildfire_edge.sources.av_frame import wrap_av_frame
from wildfire_edge.sources.base import CONNECT_TIMEOUT_S, FRAME_TIMEOUT_S, SourceError
from wildfire_edge.sources.frame_layout import FrameLayout

log = logging.getLogger(__name__)

SCHEMES = ("rtsp", "rtsps", "rtp", "udp", "tcp", "rtmp", "http", "https")
_LOW_LATENCY_OPTIONS = {"max_delay": "50000", "analyzeduration": "1", "fpsprobesize": "0"}
# RTSP over TCP has no packet loss to corrupt frames, and opens no listening port.
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video"}
_UDP_BUFFER_OPTIONS = {"buffer_size": str(4 << 20)}
_OPTIONS_BY_SCHEME = {  # PyAV warns about unused options.
    "rtsp": _RTSP_OPTIONS,
    "rtsps": _RTSP_OPTIONS,
    "rtp": _UDP_BUFFER_OPTIONS | {"protocol_whitelist": "rtp,udp"},
    "udp": _UDP_BUFFER_OPTIONS | {"overrun_nonfatal": "1"},
}
# FFmpeg synthesizes 25 Hz timestamps for these formats, regardless of the actual frame rate.
_FORMATS_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "h264", "hevc")
# The truncation check doubles the decoding cost, and a decoder backlog delays every frame.
_MAX_TRUNCATION_CHECK_PIXELS = 1920 * 1088
_H264_SDP = "v=0\nc=IN IP4 {host}\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"


class NetworkSource:
    """A Source that decodes a stream URL. The constructor raises WildfireError on a bad URL."""

    reports_host_time = False

    def __init__(self, url: str, layout: FrameLayout) -> None:
        self.name, self._url, self._layout = redact(url), url, layout
        try:
            self._url_parts = urlsplit(url)
            self._port = self._url_parts.port
        except ValueError:
            raise WildfireError(
                f"{self.name} is not a valid URL. In a password, write / as %2F, ? as %3F and "
                "# as %23."
            ) from None
        self._is_listener = self._url_parts.scheme in ("udp", "rtp")
        if (
            self._url_parts.scheme not in SCHEMES
            or not self._url_parts.hostname
            or (self._is_listener and not self._port)
        ):
            raise WildfireError(
                "Expected a URL such as rtsp://HOST/PATH or udp://ADDRESS:PORT, with one of the "
                f"schemes {', '.join(SCHEMES)}; got {self.name}."
            )

    def read_frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        """Connect and yield frames. Raise SourceError if the stream fails, ends or times out."""
        started_s, container = time.monotonic(), None
        try:
            with self._open_container() as container:
                if not container.streams.video:
                    raise SourceError("the stream has no video track")
                yield from self._decode_frames(container, stop)
        except av.FFmpegError as error:  # Not chained: its text includes the URL's credentials.
            # The RTSP demuxer reports a connection timeout as "invalid data".
            timed_out = container is None and time.monotonic() - started_s >= CONNECT_TIMEOUT_S
            if timed_out or isinstance(error, av.ExitError):
                raise SourceError("timed out: the stream sends no frames") from None
            raise SourceError(redact_message(str(error.strerror), self._url)) from None
        if not stop.is_set():
            raise SourceError("the stream ended")

    def _open_container(self) -> av.container.InputContainer:
        options = _LOW_LATENCY_OPTIONS | _OPTIONS_BY_SCHEME.get(self._url_parts.scheme, {})
        host = self._url_parts.hostname or ""
        if self._is_listener and not _is_multicast(host):
            options["localaddr"] = host  # FFmpeg binds to all interfaces by default.
        timeout = (CONNECT_TIMEOUT_S, FRAME_TIMEOUT_S)
        if self._url_parts.scheme != "rtp":
            return av.open(self._url, "r", container_options=options, timeout=timeout)
        sdp = io.BytesIO(_H264_SDP.format(host=host, port=self._port).encode())
        return av.open(sdp, "r", "sdp", container_options=options, timeout=timeout)

    def _decode_frames(
        self, container: av.container.InputContainer, stop: threading.Event
    ) -> Generator[Frame, None, None]:
        stream = container.streams.video[0]
        decoder = stream.codec_context
        _configure_decoder(decoder)
        check_truncation = (
            needs_truncation_check(decoder)
            and decoder.width * decoder.height <= _MAX_TRUNCATION_CHECK_PIXELS
        )
        deadline_s, corrupt_count, size = time.monotonic() + CONNECT_TIMEOUT_S, 0, None
        has_timestamps = container.format.name not in _FORMATS_WITHOUT_TIMESTAMPS

        def read_packets() -> Iterator[av.Packet]:
            for packet in container.demux(stream):
                if stop.is_set():
                    return
                if time.monotonic() > deadline_s:
                    raise SourceError("timed out: the stream sends no decodable frames")
                yield packet

        for frame in decode_packets(read_packets(), decoder, check_truncation=check_truncation):
            if frame is None:
                corrupt_count += size is not None  # Errors before the first keyframe are normal.
                continue
            if size != (size := (frame.width, frame.height)):
                log.info("%s is %s %dx%d.", self.name, decoder.name, *size)
            time_s = frame.time if has_timestamps and frame.time is not None else time.monotonic()
            yield Frame(
                round(time_s * NS_PER_S),
                partial(convert_to_array, frame, self._layout),
                get_first_plane(frame),
                dropped_before=corrupt_count,
                raw=wrap_av_frame(frame, self._layout),
                is_lossy=True,
            )
            deadline_s, corrupt_count = time.monotonic() + FRAME_TIMEOUT_S, 0


def _configure_decoder(decoder: av.VideoCodecContext) -> None:
    """Minimize decoder latency, and make it flag corrupt frames instead of concealing errors."""
    decoder.thread_type = "SLICE"  # Frame threading adds one frame of latency per thread.
    decoder.options = {**get_error_detection_options(decoder.name)}
    if decoder.name == "h264":
        decoder.thread_count = 1  # With slice threads, the H.264 decoder does not flag corruption.


def _is_multicast(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_multicast
    return False
