"""Tests for attitude rotations."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from wildfire_edge.core.pose import Attitude, compute_rotation_matrix


@given(st.tuples(*[st.floats(-180, 180)] * 3))
def test_rotation_matrix_matches_scipy(angles_deg):
    expected = Rotation.from_euler("ZYX", angles_deg, degrees=True).as_matrix()
    assert compute_rotation_matrix(Attitude(*angles_deg, "airframe")) == pytest.approx(
        expected, abs=1e-12
    )
