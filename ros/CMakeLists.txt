cmake_minimum_required(VERSION 3.8)
project(wildfire_edge_ros NONE)

find_package(ament_cmake REQUIRED)

install(PROGRAMS scripts/wildfire_node DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME})

ament_package()
