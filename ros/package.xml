<?xml version="1.0"?>
<package format="3">
  <name>wildfire_edge_ros</name>
  <version>0.1.0</version>
  <description>Wildfire segmentation from RGB and thermal image topics. Needs the wildfire-edge Python package.</description>
  <maintainer email="maintainers@wildfire-edge.invalid">The wildfire-edge contributors</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
