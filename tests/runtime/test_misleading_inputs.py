"""Grayscale RGB frames and wrong thermal units must not produce a confident result."""

import numpy as np
import pytest

from tests.support.sample_images import CELSIUS_IMAGE, GRAY_IMAGE, RGB_IMAGE
from wildfire_edge import Flag, WildfireError


def test_segmenter_never_reports_no_fire_from_grayscale_rgb(segment):
    gray = np.dstack([GRAY_IMAGE] * 3)
    rgb_only = segment(gray)
    assert Flag.RGB_GREY in rgb_only.flags
    assert rgb_only.mask is None or np.array_equal(rgb_only.seen, rgb_only.mask)
    assert segment(gray, CELSIUS_IMAGE).state == "degraded"
    assert Flag.RGB_GREY not in segment(RGB_IMAGE, CELSIUS_IMAGE).flags


@pytest.mark.parametrize(
    ("is_dark", "pixel_count", "state"),
    [(False, 15, "blind"), (False, 16, "degraded"), (True, 1, "degraded")],
)
def test_small_detection_on_rgb_without_detail_is_blind_unless_dark(
    segment, monkeypatch, is_dark, pixel_count, state
):
    collect = segment._backend.collect

    def collect_small_detection(stopwatch):
        output = collect(stopwatch)
        output.mask[:] = False
        output.mask[256, :pixel_count] = True
        return output

    monkeypatch.setattr(segment._backend, "collect", collect_small_detection)
    assert segment(np.dstack([GRAY_IMAGE // 12 if is_dark else GRAY_IMAGE] * 3)).state == state


def test_segmenter_detects_kelvin_passed_as_celsius(segment):
    kelvin = CELSIUS_IMAGE + 273.15
    kelvin[:, :30] = 0
    with pytest.raises(WildfireError, match="not a plausible scene"):
        segment(tir=kelvin)
    assert segment(tir=np.where(kelvin, kelvin, -5)).hot_spots  # A large fire next to snow.
