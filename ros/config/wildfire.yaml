# Every parameter, with its default. docs/ros.md describes them. "" is unset.
/**:
  ros__parameters:
    rgb_topic: rgb/image_raw
    tir_topic: tir/image_raw
    rgb_info_topic: ""
    tir_info_topic: ""
    reliable: false

    model: ""
    backend: auto
    rig: ""
    tir_units: ""
    tir_profile: ""
    max_skew_ms: 50.0
    max_wait_ms: 300.0

    position_topic: ""      # With MAVROS: /mavros/global_position/global
    attitude_topic: ""      # With MAVROS: /mavros/imu/data
    height_topic: ""        # With MAVROS: /mavros/global_position/rel_alt
    attitude_of: airframe
    takeoff_altitude_m: ""
    ground_height_m: ""
    dem: ""
    takeoff_elevation_m: ""
    mount_deg: ""           # Straight down: [0.0, -90.0, 0.0]
