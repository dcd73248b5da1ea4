"""H.264 and H.265 in MPEG-TS with a truncated frame or lost packets, as files and as streams."""

import socket
import threading
from fractions import Fraction
from functools import cache
from io import BytesIO
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from wildfire_edge import WildfireError
from wildfire_edge.sources.base import SourceError
from wildfire_edge.sources.files.video_file import open_video
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.live.network_stream import NetworkSource

FRAME_COUNT, GOP_LENGTH, SIZE = 32, 8, (192, 128)
TS_PACKET_BYTES, VIDEO_PID = 188, 0x100
CORRUPT_DECODE_INDICES = (5, 7, 8, 10, 13)  # Around the second keyframe
X264_PARAMS = f"keyint={GOP_LENGTH}:scenecut=0:b-adapt=0"
X265_PARAMS = f"{X264_PARAMS}:log-level=none:info=0:open-gop=0:ctu=32"
ENCODINGS = {
    "h264": ("libx264", f"{X264_PARAMS}:bframes=0"),
    "h264 cavlc": ("libx264", f"{X264_PARAMS}:bframes=0:cabac=0"),
    "h264 b-frames": ("libx264", f"{X264_PARAMS}:bframes=3"),
    "h265": ("libx265", f"{X265_PARAMS}:bframes=0:wpp=0"),
    "h265 wavefront": ("libx265", f"{X265_PARAMS}:bframes=0:pools=2:hash=1"),
    "h265 b-frames": ("libx265", f"{X265_PARAMS}:bframes=3:wpp=0:open-gop=1"),
}


@cache
def encode_video(encoding, container_format="mpegts"):
    """Encode static terrain with a flickering fire near the bottom, which is coded last."""
    codec, params = ENCODINGS[encoding]
    content, rng = BytesIO(), np.random.default_rng(0)
    terrain = cv2.resize(rng.integers(20, 90, (16, 24), np.uint8), SIZE)
    with av.open(content, "w", container_format) as container:
        stream = container.add_stream(codec, 30, {f"{codec[3:]}-params": params})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for index in range(FRAME_COUNT):
            pixels = terrain.copy()
            pixels[90:120, 40:170] = rng.integers(120, 256, (30, 130))
            frame = av.VideoFrame.from_ndarray(pixels, "gray")
            frame.pts, frame.time_base = index, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return content.getvalue()


def truncate_frame(content, decode_index, rng):
    """Truncate one frame before muxing, so that the container is intact."""
    output = BytesIO()
    with av.open(BytesIO(content)) as source, av.open(output, "w", "mpegts") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for index, original in enumerate(list(source.demux())[:FRAME_COUNT]):
            kept_fraction = rng.uniform(0.15, 0.95) if index == decode_index else 1
            packet = av.Packet(bytes(original)[: int(original.size * kept_fraction)])
            for field in ("time_base", "pts", "dts", "is_keyframe"):
                setattr(packet, field, getattr(original, field))
            packet.stream = stream
            container.mux(packet)
    return output.getvalue()


def drop_ts_packets(content, decode_index, rng):
    """Drop up to three transport packets of one frame, as a lossy link does."""
    packets = np.frombuffer(content, np.uint8).reshape(-1, TS_PACKET_BYTES)
    is_video = ((packets[:, 1] & 0x1F).astype(int) << 8 | packets[:, 2]) == VIDEO_PID
    frame_indices = np.cumsum(is_video & (packets[:, 1] & 0x40 > 0)) - 1
    candidates = np.flatnonzero(is_video & (frame_indices == decode_index))
    start = rng.integers(1, len(candidates))
    return np.delete(packets, candidates[start : start + 3], axis=0).tobytes()


def read_from_file(content):
    Path("video").write_bytes(content)
    images = []
    for frame in open_video(Path("video"), FrameLayout("tir")).frames:
        try:
            images.append(frame.decode().tobytes())
        except WildfireError:
            images.append(None)
    return images


def read_from_network(content):
    def serve_stream():
        with server.accept()[0] as connection:
            connection.sendall(content)

    frames = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_stream, name="stream server", daemon=True).start()
        source = NetworkSource(f"tcp://127.0.0.1:{server.getsockname()[1]}", FrameLayout("tir"))
        with pytest.raises(SourceError, match="ended"):
            frames.extend(source.read_frames(threading.Event()))
    return [
        image
        for frame in frames
        for image in [None] * frame.dropped_before + [frame.decode().tobytes()]
    ]


@pytest.mark.parametrize("read_images", [read_from_file, read_from_network])
@pytest.mark.parametrize("corrupt", [truncate_frame, drop_ts_packets])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_no_corrupt_frame_is_yielded_and_decoding_recovers(encoding, corrupt, read_images):
    content, rng = encode_video(encoding), np.random.default_rng(0)
    expected = read_images(content)
    assert len(expected) == FRAME_COUNT
    assert None not in expected
    for decode_index in CORRUPT_DECODE_INDICES:
        actual = read_images(corrupt(content, decode_index, rng))
        wrong_indices = [index for index, image in enumerate(actual) if image not in expected]
        assert [index for index in wrong_indices if actual[index]] == [], decode_index
        assert wrong_indices, decode_index
        assert actual[-GOP_LENGTH:] == expected[-GOP_LENGTH:], decode_index


@pytest.mark.parametrize(
    ("encoding", "container_format"), [("h264 b-frames", "h264"), ("h265 b-frames", "hevc")]
)
def test_intact_stream_without_timestamps_yields_every_frame(encoding, container_format):
    actual = read_from_file(encode_video(encoding, container_format))
    assert actual == read_from_file(encode_video(encoding))
