import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge.calibration.result import reset_alignment
from wildfire_edge.calibration.warp import (
    build_rig_transform,
    compute_disagreement_px,
)
from wildfire_edge.imaging.geometry import build_rgb_to_thermal_transform
from wildfire_edge.simulation import Flight

FLIGHT_RIG = Flight(0).rig


@given(st.floats(0.25, 3), st.floats(0.25, 3))
def test_reset_alignment_preserves_geometry_when_rescaling_intrinsics(rgb_factor, tir_factor):
    rig = FLIGHT_RIG
    rgb_size, tir_size = (
        (16 * round(60 * rgb_factor), 9 * round(60 * rgb_factor)),
        (
            5 * round(128 * tir_factor),
            4 * round(128 * tir_factor),
        ),
    )
    rescaled = reset_alignment(rig, rgb_size, tir_size)
    rotation = np.linalg.inv(rig.rgb.lens.matrix) @ rig.homography @ rig.tir.lens.matrix
    rescaled = rescaled.replace_fields(
        pose={"rotation": rotation.tolist(), "translation_m": (0, 0, 0)}
    )
    assert (
        compute_disagreement_px(
            build_rgb_to_thermal_transform(rig, rgb_size, tir_size), build_rig_transform(rescaled)
        ).max()
        < 1e-3
    )
