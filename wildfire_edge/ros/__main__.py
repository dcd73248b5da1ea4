"""Run the node: python -m wildfire_edge.ros --ros-args -p rgb_topic:=/camera/image_raw."""

import sys
from importlib.util import find_spec

if find_spec("rclpy") is None:
    sys.exit(
        "The ROS 2 node needs rclpy. Source ROS 2's setup file, and use a virtual environment "
        "that was created with --system-site-packages. See docs/ros.md."
    )

from wildfire_edge.ros.process import run_node

sys.exit(run_node())
