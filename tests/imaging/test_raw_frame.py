"""Tests for frames in native pixel formats."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.helpers import VIDEO_COLOR_FORMATS, make_decoded_frame, write_video
from wildfire_edge import RawFrame, WildfireError, open_feed
from wildfire_edge.imaging.raw_frame import RAW_FORMATS
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.pixel_formats import build_frame
from wildfire_edge.sources.sync.pair_builder import decode_pair

NOISE = np.random.default_rng(0).integers(0, 256, 3_000_000, np.uint8)


@given(st.sampled_from(list(RAW_FORMATS)), st.integers(0, 9), st.integers(1, 7), st.integers(0, 4))
def test_raw_frame_row_slice_matches_full_conversion(code, first, step, padding):
    frame = RawFrame(NOISE, code, (30, 22), 30 * RAW_FORMATS[code][0] + 2 * padding)
    assert frame[:].shape == frame.shape
    assert np.array_equal(frame[first::step], frame[:][first::step])


@pytest.mark.parametrize(
    ("content", "code", "size"),
    [
        (NOISE[:100], "NV12", (30, 22)),
        (NOISE[: 31 * 22 * 2], "YUYV", (31, 22)),
        (NOISE[: 30 * 31], "NV12", (30, 21)),
        (NOISE[: 30 * 22 * 2], "NV12", (30, 22)),
        (NOISE[: 30 * 22 * 2].reshape(22, 30, 2), "YUYV", (22, 30)),
        (NOISE[: 33 * 32].reshape(33, 32), "NV12", (30, 22)),
        (bytes(100), "NV12", (30, 22)),
        (NOISE, "MJPG", (30, 22)),
        (NOISE[: 30 * 22 * 2].astype(int), "YUYV", (30, 22)),
    ],
)
def test_raw_frame_rejects_invalid_buffer(content, code, size):
    with pytest.raises(WildfireError, match="Expected"):
        RawFrame(content, code, size)


def test_raw_frame_from_camera_reaches_segmenter_unconverted(segment, scene):
    content = cv2.cvtColor(scene[0], cv2.COLOR_RGB2YUV_I420).ravel()
    frame = build_frame(0, content, "YU12", (640, 512), 640, FrameLayout("rgb"))
    pair = decode_pair("", frame, None)
    assert isinstance(pair.raw_rgb, RawFrame)
    assert np.array_equal(pair.rgb, frame.decode())
    assert np.array_equal(segment(pair.raw_rgb).mask, segment(pair.rgb).mask)
    assert decode_pair("", FrameLayout("rgb", (0, 0, 64, 32)).apply(frame), None).rgb.shape[0] == 32
    truncated = build_frame(0, content[:999], "YU12", (640, 512), 640, FrameLayout("rgb"))
    assert "damaged" in decode_pair("", truncated, None).error_messages[0]


@pytest.mark.parametrize("color_format", VIDEO_COLOR_FORMATS)
def test_raw_frame_from_decoder_matches_ffmpeg_colors(color_format):
    blocks = NOISE[: 20 * 30 * 3].reshape(20, 30, 3).repeat(2, 0).repeat(2, 1)
    frame = make_decoded_frame(blocks, *color_format)
    assert np.abs(frame[1::3].astype(int) - frame[:][1::3]).max() <= 3
    assert (
        make_decoded_frame(blocks[:39], *color_format)
        is make_decoded_frame(blocks, "yuv444p", 1, 1)
        is None
    )


def test_raw_frame_from_video_is_converted_lazily(scene, tmp_path):
    with open_feed(write_video(tmp_path / "a.mp4", [scene[0]] * 2, 9, codec="libx264")) as feed:
        pair = next(iter(feed))
    assert isinstance(pair.raw_rgb, RawFrame)
    assert np.abs(pair.rgb.astype(int) - scene[0]).mean() < 5
