"""A network stream with truncated packets."""

import socket
import threading
from fractions import Fraction
from io import BytesIO

import av
import numpy as np
import pytest

from wildfire_edge.sources.base import SourceError
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.live.network_stream import NetworkSource

X264_INTRA_OPTIONS = {"g": "1", "preset": "ultrafast", "tune": "zerolatency", "slices": "4"}


def encode_with_every_fifth_packet_truncated(codec, pixel_format, options):
    """Alternate dark and bright frames, so that the decoder's error concealment is visible."""
    content, rng = BytesIO(), np.random.default_rng(0)
    with av.open(content, "w", "nut") as container:
        stream = container.add_stream(codec, 30, dict(options))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 320, 256, pixel_format
        for index in range(40):
            pixels = rng.integers(0, 30, (256, 320, 3), np.uint8) + (200 if index % 2 else 0)
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, 30)
            for original in stream.encode(frame):
                length = original.size * 2 // 3 if index % 5 == 4 else original.size
                packet = av.Packet(bytes(original)[:length])
                for field in ("stream", "time_base", "pts", "dts", "is_keyframe"):
                    setattr(packet, field, getattr(original, field))
                container.mux(packet)
    return content.getvalue()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("codec", "pixel_format", "options", "expected_counts"),
    [
        ("mjpeg", "yuvj420p", {}, (32, 7)),
        # An H.264 error can also corrupt the frame that follows it.
        ("libx264", "yuv420p", X264_INTRA_OPTIONS, (25, 14)),
    ],
)
def test_truncated_frame_is_counted_and_never_yielded(
    codec, pixel_format, options, expected_counts
):
    content, frames = encode_with_every_fifth_packet_truncated(codec, pixel_format, options), []

    def serve_stream():
        with server.accept()[0] as connection:
            connection.sendall(content)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_stream, name="stream server", daemon=True).start()
        source = NetworkSource(f"tcp://127.0.0.1:{server.getsockname()[1]}", FrameLayout("rgb"))
        with pytest.raises(SourceError, match="ended"):
            frames.extend(source.read_frames(threading.Event()))
    assert (len(frames), sum(frame.dropped_before for frame in frames)) == expected_counts
    assert max(np.ptp(frame.decode().mean(axis=(1, 2))) for frame in frames) < 20
