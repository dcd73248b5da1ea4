"""Thermal camera profiles."""

import cv2
import numpy as np
import pytest

from wildfire_edge.core.frames import Frame
from wildfire_edge.simulation.tir_render import to_centikelvin
from wildfire_edge.sources.frame_layout import FrameLayout, detect_usb_profile, load_profiles


def apply_profile(name, pixels):
    return FrameLayout("tir", profile=load_profiles()[name]).apply(Frame(0, lambda: pixels))


@pytest.mark.parametrize(("profile", "size"), [("boson", (640, 512)), ("lepton", (160, 120))])
@pytest.mark.parametrize("padding", [(2, 0), (0, 2)])
def test_profile_strips_header_or_footer_telemetry(scene, profile, size, padding):
    image = to_centikelvin(cv2.resize(scene[1], size))
    frame = apply_profile(profile, np.pad(image, (padding, (0, 0)), constant_values=7))
    assert np.array_equal(frame.decode(), image)
    assert frame.units is None  # The units of these cameras depend on their gain mode.


def test_siyi_profile_swaps_byte_order():
    frame = apply_profile("siyi", np.full((4, 4), round(300.15 * 64), ">u2").view("<u2"))
    assert frame.units.to_celsius(frame.decode()[0, 0]) == pytest.approx(27, abs=0.02)


@pytest.mark.parametrize(
    ("usb_id", "sizes", "expected"),
    [
        ("09cb:4007", [], "boson"),
        ("1e4e:0100", [], "lepton"),
        (None, [], None),
        ("0bda:5830", [(256, 192), (256, 384)], "infiray"),
        ("0bda:5830", [(640, 480), (1280, 720)], None),  # A webcam with InfiRay's USB ID.
    ],
)
def test_profile_is_detected_from_usb_id_and_frame_sizes(usb_id, sizes, expected):
    assert detect_usb_profile(usb_id, sizes) == expected
