from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wildfire_edge.calibration.motion import ImageMotion, estimate_offset_from_motion


def make_motion(compute_positions, times_s, gain=1):
    """Return the motion of an image whose center, as x + iy, is `compute_positions(times_s)`."""
    homographies = np.tile(np.eye(3), (len(times_s) - 1, 1, 1))
    shifts = gain * np.diff(compute_positions(times_s))
    homographies[:, 0, 2], homographies[:, 1, 2] = shifts.real, shifts.imag
    return ImageMotion(times_s, homographies, (640, 512))


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(-2.5, 2.5), st.floats(0, 6.28), st.booleans())
def test_offset_from_motion_is_invariant_to_rotation_and_mirroring(seed, offset_s, angle, mirrored):
    rng = np.random.default_rng(seed)
    frequencies_hz, amplitudes = rng.uniform(0.2, 1.5, 12), rng.normal(0, 9, (12, 2)) @ (1, 1j)

    def compute_positions(times_s):
        return np.sin(2 * np.pi * frequencies_hz * times_s[:, None] + np.arange(12)) @ amplitudes

    rgb = make_motion(
        lambda times_s: (
            compute_positions(times_s).conj() if mirrored else compute_positions(times_s)
        ),
        np.arange(0, 12, 1 / 30),
    )
    tir = make_motion(compute_positions, np.arange(0, 12, 1 / 8.7), 1.7 * np.exp(1j * angle))
    tir.homographies[40] = np.nan  # Tracking fails during flat-field correction.
    actual_s, _ = estimate_offset_from_motion(rgb, replace(tir, times_s=tir.times_s - offset_s))
    assert actual_s == pytest.approx(offset_s, abs=0.001)


def test_offset_from_motion_is_none_for_periodic_motion():
    rng = np.random.default_rng(0)

    def compute_oscillation(times_s):
        return 40 * np.sin(2 * np.pi * times_s) + rng.normal(0, 0.2, len(times_s)) + 0j

    rgb, tir = (
        make_motion(compute_oscillation, np.arange(0, 12, 1 / rate_hz)) for rate_hz in (30, 9)
    )
    assert estimate_offset_from_motion(rgb, tir) is None


def test_offset_from_motion_is_none_outside_search_range():
    def compute_positions(times_s):
        return 40 * np.sin(2 * np.pi * np.outer(times_s, (0.3, 0.47, 0.7))) @ (1, 1j, 0.1)

    rgb = make_motion(compute_positions, np.arange(0, 15, 1 / 30))
    tir = make_motion(lambda times_s: compute_positions(times_s + 5), np.arange(0, 15, 1 / 9))
    assert estimate_offset_from_motion(rgb, tir) is None
