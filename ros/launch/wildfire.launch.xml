<launch>
  <arg name="params_file" default="$(find-pkg-share wildfire_edge_ros)/config/wildfire.yaml" description="The node's parameter file"/>
  <arg name="namespace" default="/" description="The node's namespace"/>

  <node pkg="wildfire_edge_ros" exec="wildfire_node" name="wildfire_edge" namespace="$(var namespace)" output="screen" respawn="true" respawn_delay="2.0">
    <param from="$(var params_file)"/>
  </node>
</launch>
