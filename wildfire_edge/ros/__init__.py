"""The ROS 2 node. Its modules import rclpy, which comes from a ROS installation."""
