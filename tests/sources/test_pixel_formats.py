"""Unpacking raw and compressed camera buffers."""

import cv2
import numpy as np
import pytest

from wildfire_edge import WildfireError
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.pixel_formats import unpack_pixels

RED_IMAGE = np.full((16, 32, 3), (200, 30, 30), np.uint8)
RED_BUFFERS = {
    "YU12": cv2.cvtColor(RED_IMAGE, cv2.COLOR_RGB2YUV_I420).ravel(),
    "MJPG": cv2.imencode(".jpg", RED_IMAGE[..., ::-1])[1].ravel(),
}


@pytest.mark.parametrize(("fourcc", "dtype"), [("Y16 ", "<u2"), ("Y16 -BE", ">u2")])
def test_unpack_pixels_strips_row_padding_from_y16(fourcc, dtype):
    counts = np.random.default_rng(0).integers(0, 65536, (6, 10), np.uint16)
    content = np.pad(counts, ((0, 0), (0, 6))).astype(dtype).view(np.uint8).ravel()
    assert np.array_equal(unpack_pixels(content, fourcc, (10, 6), 32, FrameLayout("tir")), counts)


@pytest.mark.parametrize("fourcc", RED_BUFFERS)
def test_unpack_pixels_converts_to_rgb(fourcc):
    rgb = unpack_pixels(RED_BUFFERS[fourcc], fourcc, (30, 16), 32, FrameLayout("rgb"))
    assert np.abs(rgb[:, :30] - RED_IMAGE[:, :30].astype(int)).max() < 4


@pytest.mark.parametrize("fourcc", RED_BUFFERS)
def test_unpack_pixels_rejects_truncated_buffer(fourcc):
    with pytest.raises(WildfireError, match="damaged"):
        unpack_pixels(RED_BUFFERS[fourcc][:100], fourcc, (30, 16), 32, FrameLayout("rgb"))
