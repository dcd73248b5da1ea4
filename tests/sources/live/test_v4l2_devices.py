"""Selecting a V4L2 capture mode."""

from fractions import Fraction

import pytest

from wildfire_edge import WildfireError
from wildfire_edge.sources.frame_layout import FrameLayout, load_profiles
from wildfire_edge.sources.live.v4l2_devices import CaptureMode, choose_mode


def parse_modes(text):
    rows = (row.split() for row in text.split(","))
    return [
        CaptureMode(fourcc.ljust(4), tuple(map(int, size.split("x"))), Fraction(rate_hz))
        for fourcc, size, rate_hz in rows
    ]


@pytest.mark.parametrize(
    ("camera", "profile", "mode_text", "expected_index"),
    [
        ("rgb", None, "YUYV 1920x1080 5, YUYV 640x480 30, MJPG 1920x1080 30, MJPG 3840x2160 30", 2),
        ("rgb", None, "MJPG 1280x720 60, MJPG 1280x720 30, YUYV 1280x720 30, Y16 1920x1080 30", 2),
        ("tir", "boson", "YU12 640x512 60, Y16 640x514 30, Y16 640x512 60, Y16 640x512 30", 3),
        ("tir", "lepton", "UYVY 160x120 9, GREY 160x120 9, Y16 160x122 9, Y16 160x120 9", 3),
        ("tir", "infiray", "YUYV 256x192 25, YUYV 256x384 25", 1),
    ],
)
def test_choose_mode_ranks_format_size_and_rate(camera, profile, mode_text, expected_index):
    modes, layout = (
        parse_modes(mode_text),
        FrameLayout(camera, profile=load_profiles().get(profile)),
    )
    assert choose_mode(modes, layout, None) == modes[expected_index]


def test_choose_mode_prefers_calibrated_size():
    modes = parse_modes("MJPG 1920x1080 30, MJPG 1280x960 30")
    assert choose_mode(modes, FrameLayout("rgb"), (1280, 960)) == modes[1]


def test_choose_mode_suggests_csi_for_bayer_sensor():
    with pytest.raises(WildfireError, match="use csi0"):
        choose_mode(parse_modes("RG10 1920x1080 30"), FrameLayout("rgb"), None)
