import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wildfire_edge import Rig
from wildfire_edge.calibration.correspondences import Correspondences
from wildfire_edge.calibration.result import reset_alignment
from wildfire_edge.calibration.warp import (
    FULL_MODEL,
    Warp,
    compute_disagreement_px,
    make_point_grid,
)


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1))
def test_warp_fit_recovers_transform_with_20_percent_outliers(seed):
    rng = np.random.default_rng(seed)
    initial = Warp.from_matrix(
        reset_alignment(Rig(), (1920, 1080), (640, 512)), np.diag([2.0, 2, 1])
    )
    values = np.r_[rng.uniform(-0.01, 0.01, 8), rng.uniform(-0.06, 0.06), 0, 0]
    expected, tir = (
        Warp(initial.base, initial.initial_matrix, values).transform,
        make_point_grid((640, 512)),
    )
    outlier_offsets = rng.uniform(-12, 12, tir.shape) * (rng.random((len(tir), 1)) < 0.2)
    matches = Correspondences.from_points(expected.from_grid(tir), tir + outlier_offsets)
    fitted = initial.fit(matches, FULL_MODEL, 4).fit(matches, FULL_MODEL, 0.5)
    assert compute_disagreement_px(expected, fitted.transform).mean() < 0.1
