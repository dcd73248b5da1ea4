"""Gimbal attitudes as PX4 and ArduPilot report them, laser ranges and the home position."""

import math
import struct
from itertools import permutations

import numpy as np
import pytest

from tests.ground_station.mavlink.test_pose_provider import (
    GIMBAL_COMPONENT,
    HOST_BOOT_S,
    VEHICLE_FRAME,
    YAW_LOCK,
    build_gimbal_status,
    build_level_flight,
    compute_angle_deg,
    send_telemetry,
)
from tests.support.ground_station import (
    build_attitude_message,
    build_position_message,
    mavlink,
    serialize_and_parse,
)
from wildfire_edge.core.pose import Attitude, Pose, compute_rotation_matrix
from wildfire_edge.ground_station.mavlink.autopilot import AutopilotMonitor
from wildfire_edge.ground_station.mavlink.connection import is_allowed_message
from wildfire_edge.ground_station.mavlink.pose_provider import MavlinkPoseProvider

PX4, ARDUPILOT = mavlink.MAV_AUTOPILOT_PX4, mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
SERVO, BRUSHLESS_PWM, SIYI = 1, 7, 8  # ArduPilot's MNT1_TYPE


def simulate_telemetry(autopilot_type, parameters, build_messages, duration_s=3.0):
    """Send 10 Hz telemetry and answer parameter requests. Return the last pose and the requests."""
    monitor = AutopilotMonitor(1, provider := MavlinkPoseProvider("auto"), HOST_BOOT_S)
    heartbeat = mavlink.MAVLink_heartbeat_message(2, autopilot_type, 0, 0, 4, 3)
    requests = []
    for index in range(round(10 * duration_s) + 1):
        boot_s = 10 + index / 10
        for message in (*build_messages(boot_s), build_position_message(boot_s), heartbeat):
            monitor.handle_message(serialize_and_parse(message), HOST_BOOT_S + boot_s)
        for request in monitor.poll_requests(HOST_BOOT_S + boot_s) if index % 10 == 1 else ():
            assert is_allowed_message(request)
            requests.append(request := serialize_and_parse(request))
            if request.get_type() == "PARAM_REQUEST_READ" and request.param_id in parameters:
                value = parameters[request.param_id]
                if autopilot_type == PX4:
                    (value,) = struct.unpack("f", struct.pack("i", value))
                reply = mavlink.MAVLink_param_value_message(
                    request.param_id.encode(), value, 6, 1, 0
                )
                monitor.handle_message(serialize_and_parse(reply), HOST_BOOT_S + boot_s)
    return provider.interpolate_pose(HOST_BOOT_S + boot_s - 0.05), requests


def build_px4_messages(boot_s, angles_deg):
    yaw_deg, pitch_deg, roll_deg = angles_deg
    return (
        build_gimbal_status(boot_s, YAW_LOCK, angles_deg=angles_deg),
        mavlink.MAVLink_mount_orientation_message(
            round(boot_s * 1e3), roll_deg, pitch_deg, yaw_deg
        ),
    )


@pytest.mark.parametrize("order", list(permutations(range(2))))
@pytest.mark.parametrize(("do_stab", "pitch_deg"), [(0, -45), (1, -60), (2, -45), (3, -60)])
def test_px4_output_angles_have_vehicle_relative_yaw_in_any_message_order(
    order, do_stab, pitch_deg
):
    def build_messages(boot_s):
        messages = build_px4_messages(boot_s, (0, -45, 0))
        return build_attitude_message(boot_s, 90, -15, 0), *(messages[index] for index in order)

    pose, requests = simulate_telemetry(PX4, {"MNT_DO_STAB": do_stab}, build_messages)
    assert compute_angle_deg(pose.attitude, Attitude(90, pitch_deg, 0, "gimbal")) < 0.01
    assert [request.get_type() for request in requests].count("PARAM_REQUEST_READ") == 1


def test_px4_status_alone_gives_no_pose_and_requests_mount_orientation():
    pose, requests = simulate_telemetry(
        PX4, {}, lambda t: (build_attitude_message(t), build_px4_messages(t, (0, -45, 0))[0]), 6
    )
    assert "gimbal's attitude" in pose.reason
    requested_ids = [request.param1 for request in requests if request.get_type() == "COMMAND_LONG"]
    assert mavlink.MAVLINK_MSG_ID_MOUNT_ORIENTATION in requested_ids


@pytest.mark.parametrize("device_id", [0, 1, 2])
def test_ardupilot_servo_angles_are_composed_with_the_airframe(device_id):
    airframe, servo = Attitude(70, -15, 8, "airframe"), Attitude(25, -30, -4, "gimbal")

    def build_messages(boot_s):
        status = build_gimbal_status(boot_s, device_id=device_id, angles_deg=(25, -30, -4))
        return build_attitude_message(boot_s, 70, -15, 8), status

    pose, _ = simulate_telemetry(ARDUPILOT, {f"MNT{device_id or 1}_TYPE": SERVO}, build_messages)
    expected = compute_rotation_matrix(airframe) @ compute_rotation_matrix(servo)
    assert compute_rotation_matrix(pose.attitude) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("tilt_deg", "has_pose"), [(1, True), (15, False)])
def test_unknown_mount_type_gives_a_pose_only_while_level(tilt_deg, has_pose):
    pose, _ = simulate_telemetry(
        ARDUPILOT, {}, lambda t: (build_attitude_message(t, 0, tilt_deg), build_gimbal_status(t))
    )
    assert isinstance(pose, Pose) == has_pose


@pytest.mark.parametrize(
    ("mount_type", "yaw_rate_deg_per_s", "jitter_deg", "has_pose"),
    [(SIYI, 10, 0, False), (SIYI, 10, 0.1, True), (SIYI, 1, 0, True), (BRUSHLESS_PWM, 10, 0, True)],
)
def test_measured_attitude_that_is_constant_during_a_yaw_is_rejected(
    mount_type, yaw_rate_deg_per_s, jitter_deg, has_pose
):
    def build_messages(boot_s):
        angles_deg = jitter_deg * math.sin(boot_s), -45, 0
        return (
            build_attitude_message(boot_s, yaw_rate_deg_per_s * (boot_s - 10), 10),
            build_gimbal_status(boot_s, VEHICLE_FRAME, angles_deg=angles_deg),
        )

    pose, _ = simulate_telemetry(ARDUPILOT, {"MNT1_TYPE": mount_type}, build_messages)
    if has_pose:
        assert pose.attitude.pitch_deg == pytest.approx(-45, abs=0.01)
    else:
        assert "did not change" in pose.reason


@pytest.mark.parametrize(
    ("component_id", "orientation", "ranges_cm", "expected_m"),
    [
        (GIMBAL_COMPONENT, 0, (14000, 14200), 141),
        (1, 0, (14000, 14200), None),
        (GIMBAL_COMPONENT, mavlink.MAV_SENSOR_ROTATION_PITCH_270, (14000, 14200), None),
        (GIMBAL_COMPONENT, 0, (14000, 30000), None),
        (GIMBAL_COMPONENT, 0, (60000, 60000), None),
    ],
)
def test_pose_has_only_a_valid_laser_range_from_the_gimbal(
    component_id, orientation, ranges_cm, expected_m
):
    def build_range_messages(boot_s):
        range_cm = ranges_cm[boot_s > 10]
        return [
            mavlink.MAVLink_distance_sensor_message(0, 500, 60000, range_cm, 0, 0, orientation, 0)
        ]

    provider = send_telemetry(MavlinkPoseProvider("auto"), build_level_flight)
    send_telemetry(provider, lambda t: [build_gimbal_status(t)], component_id=GIMBAL_COMPONENT)
    send_telemetry(provider, build_range_messages, component_id=component_id)
    assert provider.interpolate_pose(HOST_BOOT_S + 10.1).laser_range_m == pytest.approx(expected_m)


def test_pose_has_the_home_position():
    home = mavlink.MAVLink_home_position_message(
        442000000, -1219000000, 0, 0, 0, 0, np.ones(4), 0, 0, 0
    )
    provider = send_telemetry(MavlinkPoseProvider(), lambda t: (home, *build_level_flight(t)))
    pose = provider.interpolate_pose(HOST_BOOT_S + 10.1)
    assert (pose.takeoff_latitude_deg, pose.takeoff_longitude_deg) == (44.2, -121.9)
