import pytest

from wildfire_edge.simulation import SimulatedCamera, SimulatedPose

CAMERA = SimulatedCamera((320, 256), 50)


def test_camera_center_ray_follows_pose():
    ray = CAMERA.compute_rays(SimulatedPose(0, 0, 100, yaw_deg=90, pitch_deg=-45))[
        127:129, 159:161
    ].mean((0, 1))
    assert ray == pytest.approx([0.7071, 0, -0.7071], abs=1e-3)
