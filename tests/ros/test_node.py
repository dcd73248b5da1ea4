"""The ROS 2 node, with real rclpy and Fast DDS."""

import pytest

from tests.ros.environment import run_with_ros

pytestmark = [pytest.mark.alone, pytest.mark.once]


def test_node_scenarios():
    options = ["-n0", "-q", "--noconftest", "--tb=short", "-p", "no:cacheprovider"]
    assert " passed" in run_with_ros("-m", "pytest", *options, "tests/ros/node_scenarios.py")
