"""Video files: timestamps, bit depth, rotation and corruption."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.support.helpers import write_video
from tests.support.sample_images import COUNTS_IMAGE, FULL_RANGE_COUNTS, RGB_IMAGE
from wildfire_edge import Rig, WildfireError, open_feed
from wildfire_edge.sources.files.video_file import open_video
from wildfire_edge.sources.frame_layout import FrameLayout

TS_PACKET_BYTES = 188
UNIFORM_TIMES_MS = list(range(0, 600, 100))


def write_timestamped_video(
    name,
    times_ms,
    *,
    audio_duration_s=0,
    pixels=RGB_IMAGE,
    input_format="rgb24",
    encoded_format="yuv420p",
    rotation_deg=0,
):
    with av.open(name, "w") as container:
        video = container.add_stream("ffv1" if name.endswith("mkv") else "libx264", 10)
        encoder = video.codec_context
        encoder.height, encoder.width = pixels.shape[:2]
        encoder.pix_fmt, encoder.time_base = encoded_format, Fraction(1, 1000)
        if rotation_deg:
            video.set_display_rotation(rotation_deg)
        audio = container.add_stream("mp2", 32_000) if audio_duration_s else None
        for time_ms in times_ms:
            frame = av.VideoFrame.from_ndarray(pixels, input_format)
            frame.pts, frame.time_base = time_ms, encoder.time_base
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            silence = np.zeros((1, 64_000 * audio_duration_s), np.int16)
            frame = av.AudioFrame.from_ndarray(silence, "s16", "stereo")
            frame.sample_rate, frame.pts = 32_000, 0
            container.mux([*audio.encode(frame), *audio.encode()])
    return Path(name)


def read_timestamps_ms(path):
    frames = list(open_video(path, FrameLayout("rgb")).frames)
    assert all(frame.decode().shape == RGB_IMAGE.shape for frame in frames)
    return [round(frame.captured_ns / 1e6) for frame in frames]


def test_open_video_preserves_variable_frame_rate():
    times_ms = [0, 30, 60, 900, 3000]
    assert read_timestamps_ms(write_timestamped_video("a.mp4", times_ms)) == times_ms


def test_open_video_accepts_audio_longer_than_video():
    path = write_timestamped_video("a.mkv", UNIFORM_TIMES_MS, audio_duration_s=3)
    assert read_timestamps_ms(path) == UNIFORM_TIMES_MS


def test_open_video_starts_timestamps_at_zero():
    path = write_timestamped_video("a.mkv", [9000 + time_ms for time_ms in UNIFORM_TIMES_MS])
    assert read_timestamps_ms(path) == UNIFORM_TIMES_MS


def test_open_video_continues_timestamps_across_concatenated_recordings():
    path = Path("concatenated.ts")
    path.write_bytes(write_timestamped_video("a.ts", UNIFORM_TIMES_MS).read_bytes() * 2)
    frames = open_video(path, FrameLayout("rgb")).frames
    assert [round(frame.captured_ns / 1e8) for frame in frames] == list(range(12))


def test_open_video_takes_elementary_stream_rate_from_codec(caplog):
    path = write_video(Path("a.h264"), [RGB_IMAGE] * 3, 10, codec="libx264")
    assert read_timestamps_ms(path) == [0, 100, 200]
    assert "10 frames per second" in caplog.text


def test_open_video_preserves_16_bit_values():
    path = write_video(Path("a.mkv"), [FULL_RANGE_COUNTS] * 3, 9)
    frames = list(open_video(path, FrameLayout("tir")).frames)
    assert [round(frame.captured_ns / 1e6) for frame in frames] == [0, 111, 222]
    assert np.array_equal(frames[2].decode(), FULL_RANGE_COUNTS)


def test_open_video_rejects_frames_that_reference_a_corrupt_frame(scene):
    panning = [np.roll(scene[0], 2 * index, axis=1) for index in range(12)]
    path = write_video(Path("a.ts"), panning, 10, codec="libx264")
    content = path.read_bytes()
    path.write_bytes(content[: TS_PACKET_BYTES * 30] + content[TS_PACKET_BYTES * 60 :])
    frames = list(open_video(path, FrameLayout("rgb")).frames)
    assert len(frames) > 8
    for frame in frames:
        with pytest.raises(WildfireError, match=r"damaged at 0\.0 s"):
            frame.decode()


def test_open_feed_rejects_truncated_mjpeg_frame():
    intact_path = write_video(Path("a.avi"), [RGB_IMAGE] * 3, 9, "yuvj420p", "mjpeg")
    with av.open(intact_path) as source, av.open("truncated.avi", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(list(source.demux())[:3]):
            copy = av.Packet(bytes(packet)[: packet.size // 2 if index == 1 else None])
            copy.stream, copy.pts, copy.dts, copy.time_base = stream, index, index, Fraction(1, 9)
            output.mux(copy)
    assert [pair.has_frame("rgb") for pair in open_feed("truncated.avi")] == [True, False, True]


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="needs newer PyAV")
def test_open_feed_applies_display_rotation():
    rotated = np.ascontiguousarray(np.rot90(RGB_IMAGE, -1))
    (pair,) = open_feed(write_timestamped_video("a.mp4", [0], pixels=rotated, rotation_deg=90))
    assert np.abs(pair.rgb - RGB_IMAGE.astype(int)).mean() < 8


def test_open_feed_preserves_16_bit_thermal_in_side_by_side_video():
    pixels = np.hstack([RGB_IMAGE * np.uint16(257), np.dstack([COUNTS_IMAGE] * 3)])
    path = write_timestamped_video(
        "a.mkv", [0], pixels=pixels, input_format="rgb48le", encoded_format="gbrp16le"
    )
    rig = Rig(rgb={"crop": (0, 0, 160, 120)}, tir={"crop": (160, 0, 160, 120)})
    (pair,) = open_feed(path, path, rig)
    assert np.array_equal(pair.tir, COUNTS_IMAGE)
    assert np.abs(pair.rgb - RGB_IMAGE.astype(int)).mean() < 8
