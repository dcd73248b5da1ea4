"""PoseBuffer: interpolation, and the cases in which there is no pose."""

import threading

import numpy as np
import pytest

from tests.support.live import TIMEOUT_S
from wildfire_edge import Attitude, NoPose, Pose
from wildfire_edge.core.frames import NS_PER_MS
from wildfire_edge.core.pose import compute_rotation_matrix
from wildfire_edge.sources.pose_buffer import PoseBuffer

POSE = Pose("mavlink", 44, -121, 100)


def create_buffer(poses_by_ms):
    buffer = PoseBuffer()
    for time_ms, pose in poses_by_ms.items():
        buffer.add_pose(pose, time_ms * NS_PER_MS)
    return buffer


def test_position_is_interpolated_across_the_antimeridian_from_unordered_samples():
    buffer = create_buffer(
        {100: Pose("mavlink", 12, -179.9, 104), 0: Pose("mavlink", 10, 179.9, 100)}
    )
    pose = buffer.get_pose(75 * NS_PER_MS, 0)
    assert pose.latitude_deg == pytest.approx(11.5)
    assert pose.longitude_deg == pytest.approx(-179.95)
    assert pose.above_takeoff_m == pytest.approx(103)
    assert pose.above_sea_m is None


@pytest.mark.parametrize("pitch_deg", [None, -90, 90])
def test_attitude_is_interpolated_along_the_shortest_rotation(pitch_deg):
    def measure_angle(first, second):
        return np.arccos(
            np.clip(
                (np.trace(compute_rotation_matrix(first).T @ compute_rotation_matrix(second)) - 1)
                / 2,
                -1,
                1,
            )
        )

    rng = np.random.default_rng(0)
    for _ in range(50):
        start, end = (
            Attitude(yaw, pitch / 2 if pitch_deg is None else pitch_deg, roll, "gimbal")
            for yaw, pitch, roll in rng.uniform(-180, 180, (2, 3))
        )
        buffer = create_buffer(
            {0: Pose("mavlink", 1, 1, attitude=start), 100: Pose("mavlink", 1, 1, attitude=end)}
        )
        actual, total = buffer.get_pose(25 * NS_PER_MS, 0).attitude, measure_angle(start, end)
        assert measure_angle(start, actual) == pytest.approx(total / 4, abs=1e-5)
        assert measure_angle(actual, end) == pytest.approx(3 * total / 4, abs=1e-5)


@pytest.mark.parametrize(
    ("poses_by_ms", "reason"),
    [
        ({}, "no pose has been pushed"),
        ({0: POSE, 40: POSE}, "older than the frame"),
        ({60: POSE, 100: POSE}, "newer than the frame"),
        ({0: POSE, 700: POSE}, "too far apart"),
        ({0: POSE, 100: NoPose("no fix")}, "no fix"),
        ({0: POSE, 9000: POSE, 100: POSE}, "newer than the frame"),
    ],
)
def test_pose_is_never_extrapolated(poses_by_ms, reason):
    assert reason in create_buffer(poses_by_ms).get_pose(50 * NS_PER_MS, 0).reason


def test_get_pose_waits_for_the_following_sample():
    buffer = create_buffer({0: POSE})
    threading.Timer(0.05, buffer.add_pose, (POSE, 100 * NS_PER_MS)).start()
    assert buffer.get_pose(50 * NS_PER_MS, TIMEOUT_S) == POSE
