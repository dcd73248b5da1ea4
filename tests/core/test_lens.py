"""Tests for the lens distortion models."""

import cv2
import numpy as np
import pytest

from wildfire_edge.core.lens import Lens
from wildfire_edge.imaging.geometry import get_pixel_centers

GRID = (640, 512)


@pytest.mark.parametrize(
    ("model", "distortion"),
    [
        ("pinhole", (-0.3, 0.12, 0.002, -0.001, -0.02)),
        ("pinhole", (0.1, 0.01, 0, 0, 0, 0.2, 0.01, 0.001)),
        ("fisheye", (0.05, -0.02, 0.01, -0.002)),
    ],
)
def test_lens_distortion_matches_opencv(model, distortion):
    lens = Lens(model=model, fx=600, fy=610, cx=322, cy=250, distortion=distortion)
    ideal = get_pixel_centers(GRID)[::37, ::41].reshape(-1, 2)
    rays = np.c_[ideal, np.ones(len(ideal))] @ np.linalg.inv(lens.matrix).T
    project = cv2.fisheye.projectPoints if model == "fisheye" else cv2.projectPoints
    expected = project(rays[None], np.zeros(3), np.zeros(3), lens.matrix, np.array(distortion))[0]
    assert lens.distort(ideal) == pytest.approx(expected.reshape(-1, 2), abs=0.01)
    assert lens.undistort(lens.distort(ideal)) == pytest.approx(ideal, abs=0.01)


def test_lens_distort_returns_nan_outside_valid_range():
    lens = Lens(fx=600, fy=600, cx=320, cy=256, distortion=(-0.3, 0, 0, 0))
    assert np.isnan(lens.distort(np.array([320 + 600 * 1.8, 256]))).all()
