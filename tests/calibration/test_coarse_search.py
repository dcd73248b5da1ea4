import numpy as np
import pytest

from tests.support.calibration import (
    make_frame_set,
)
from wildfire_edge.calibration.coarse_search import ROTATED_OR_MIRRORED, search_initial_transforms
from wildfire_edge.calibration.warp import (
    build_rig_transform,
)


def test_coarse_search_finds_mirrored_camera(simulated_pairs):
    true_rig, pairs = simulated_pairs
    frame_set = make_frame_set([(rgb, tir[::-1]) for rgb, tir in pairs[:1]])
    matrix = next(search_initial_transforms(frame_set, ROTATED_OR_MIRRORED))
    expected = build_rig_transform(true_rig).from_grid(np.array([40.0, 119 - 30]))
    assert (matrix @ (40, 30, 1))[:2] == pytest.approx(expected, abs=4)
