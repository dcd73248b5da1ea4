"""Interpolating poses from MAVLink telemetry, on a simulated clock."""

import math
import time
from datetime import datetime, timezone
from threading import Timer

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymavlink.quaternion import QuaternionBase

from tests.support.ground_station import (
    HOME,
    METERS_PER_DEGREE,
    build_attitude_message,
    build_autopilot_heartbeat,
    build_position_message,
    mavlink,
    mavutil,
    serialize_and_parse,
)
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.pose import Attitude, NoPose, Pose, compute_rotation_matrix
from wildfire_edge.ground_station.mavlink import pose_provider, quaternion
from wildfire_edge.ground_station.mavlink.autopilot import AutopilotMonitor
from wildfire_edge.ground_station.mavlink.pose_provider import MavlinkPoseProvider

HOST_BOOT_S = 5000.0  # The host time at which the autopilot booted.
GIMBAL_COMPONENT = mavlink.MAV_COMP_ID_GIMBAL
YAW_LOCK, VEHICLE_FRAME, EARTH_FRAME = 16, 32, 64  # GIMBAL_DEVICE_FLAGS
euler_angles_deg = st.tuples(
    st.floats(-180, 180), st.floats(-90, 90) | st.sampled_from([-90, 90]), st.floats(-180, 180)
)


def compute_angle_deg(first, second):
    cosine = (np.trace(compute_rotation_matrix(first).T @ compute_rotation_matrix(second)) - 1) / 2
    return math.degrees(math.acos(np.clip(cosine, -1, 1)))


def compute_distance_m(first, second):
    east_deg = first.longitude_deg - second.longitude_deg
    east_deg *= math.cos(math.radians(first.latitude_deg))
    return math.hypot(first.latitude_deg - second.latitude_deg, east_deg) * METERS_PER_DEGREE


def compute_reference_quaternion(yaw_deg, pitch_deg, roll_deg):
    """Convert with pymavlink, independently of the code under test."""
    return QuaternionBase(np.radians([roll_deg, pitch_deg, yaw_deg])).q.tolist()


def send_telemetry(
    provider, build_messages, boot_times_s=(10.0, 10.2), component_id=1, host_boot_s=HOST_BOOT_S
):
    for boot_s in boot_times_s:
        for message in build_messages(boot_s):
            provider.handle_message(
                serialize_and_parse(message, 1, component_id), host_boot_s + boot_s
            )
    return provider


def build_level_flight(boot_s):
    return build_position_message(boot_s, north_m=10 * boot_s), build_attitude_message(boot_s)


def build_gimbal_status(
    boot_s, flags=VEHICLE_FRAME, failure_flags=0, device_id=0, angles_deg=(30, -90, 0)
):
    wxyz = compute_reference_quaternion(*angles_deg)
    return mavlink.MAVLink_gimbal_device_attitude_status_message(
        0, 0, round(boot_s * 1e3), flags, wxyz, 0, 0, 0, failure_flags, 0, 0, device_id
    )


def build_two_gimbal_flight(boot_s):
    statuses = [
        build_gimbal_status(boot_s, device_id=device_id, angles_deg=(0, -10 * device_id, 0))
        for device_id in (1, 2)
    ]
    return *build_level_flight(boot_s), *statuses


@pytest.mark.filterwarnings("error:Gimbal lock")
@given(euler_angles_deg, euler_angles_deg, st.floats(0, 1))
def test_slerp_follows_shortest_arc_at_constant_rate(start_deg, end_deg, fraction):
    rotation = quaternion.slerp(
        quaternion.parse_euler(*np.radians(start_deg)),
        quaternion.parse_quaternion(compute_reference_quaternion(*end_deg)),
        fraction,
    )
    actual = Attitude(*np.degrees(quaternion.convert_to_euler(rotation)), "gimbal")
    start, end = Attitude(*start_deg, "gimbal"), Attitude(*end_deg, "gimbal")
    total_deg = compute_angle_deg(start, end)
    assert compute_angle_deg(start, actual) == pytest.approx(fraction * total_deg, abs=1e-3)
    assert compute_angle_deg(actual, end) == pytest.approx((1 - fraction) * total_deg, abs=1e-3)


def test_provider_interpolates_across_antimeridian():
    def build_crossing(boot_s):
        sign = 1 if boot_s < 10.1 else -1
        return (
            mavlink.MAVLink_gps_raw_int_message(0, 3, *[0] * 8, 0, 1500),
            mavlink.MAVLink_system_time_message(1_800_000_000_000_000, 10_000),
            build_position_message(boot_s, origin=(-16.8, sign * 179.9999)),
            build_attitude_message(boot_s, sign * 176),
        )

    provider = send_telemetry(MavlinkPoseProvider(), build_crossing)
    pose = provider.interpolate_pose(HOST_BOOT_S + 10.15)
    assert pose.longitude_deg == pytest.approx(-179.99995, abs=1e-5)
    assert pose.attitude.yaw_deg == pytest.approx(-178, abs=1e-5)
    assert pose.above_takeoff_m == 100
    assert pose.above_sea_m == 1100
    assert pose.position_error_m == 1.5
    assert pose.time == datetime.fromtimestamp(1_800_000_000.15, timezone.utc)


@pytest.mark.parametrize(
    ("build_messages", "query_s", "reason"),
    [
        (lambda t: [build_attitude_message(t)], 10.1, "sent no position"),
        (build_level_flight, 10.3, "position is stale"),
        (build_level_flight, 9.9, "position is stale"),
        (build_level_flight, 11.1, "position is stale"),
        (lambda t: [build_position_message(t)], 10.1, "attitude is stale or missing"),
        (
            lambda t: [build_position_message(t), build_attitude_message(t, math.nan)],
            10.1,
            "attitude is stale or missing",
        ),
        (
            lambda t: [build_position_message(t, origin=(0, 0)), build_attitude_message(t)],
            10.1,
            "no GPS fix",
        ),
        (
            lambda t: [mavlink.MAVLink_gps_raw_int_message(0, 1, *[0] * 8), *build_level_flight(t)],
            10.1,
            "no GPS",
        ),
        (
            lambda t: [*build_level_flight(t), build_gimbal_status(t, failure_flags=8)],
            10.1,
            "gimbal's attitude",
        ),
        (
            lambda t: [*build_level_flight(t), *[build_gimbal_status(t)] * (t == 10)],
            10.1,
            "gimbal's attitude",
        ),
        (build_two_gimbal_flight, 10.1, "several"),
    ],
)
def test_provider_rejects_unreliable_pose_with_reason(build_messages, query_s, reason):
    provider = send_telemetry(MavlinkPoseProvider("auto"), build_messages, (10.0, 10.2, 11.0))
    assert reason in provider.interpolate_pose(HOST_BOOT_S + query_s).reason


def test_provider_discards_history_after_autopilot_reboot():
    provider = send_telemetry(MavlinkPoseProvider(), build_level_flight, (100.0, 100.2))
    send_telemetry(provider, build_level_flight, (5.0, 5.2), host_boot_s=HOST_BOOT_S + 110)
    pose = provider.interpolate_pose(HOST_BOOT_S + 115.1)
    assert (pose.latitude_deg - HOME[0]) * METERS_PER_DEGREE == pytest.approx(51, abs=0.02)
    assert isinstance(provider.interpolate_pose(HOST_BOOT_S + 100.1), NoPose)


@pytest.mark.parametrize(
    ("flags", "yaw_deg"),
    [
        (0, 130),
        (VEHICLE_FRAME, 130),
        (VEHICLE_FRAME | YAW_LOCK, 130),
        (YAW_LOCK, 30),
        (EARTH_FRAME, 30),
    ],
)
def test_gimbal_with_own_clock_uses_only_airframe_heading(flags, yaw_deg):
    provider = MavlinkPoseProvider("auto")
    send_telemetry(
        provider, lambda t: (build_position_message(t), build_attitude_message(t, 100, 15, 25))
    )
    send_telemetry(
        provider,
        lambda t: [build_gimbal_status(t, flags)],
        boot_times_s=(3.0, 3.2),
        component_id=GIMBAL_COMPONENT,
        host_boot_s=HOST_BOOT_S + 7,
    )
    actual = provider.interpolate_pose(HOST_BOOT_S + 10.1).attitude
    assert actual.of == "gimbal"
    assert compute_angle_deg(actual, Attitude(yaw_deg, -90, 0, "gimbal")) < 0.01


@pytest.mark.parametrize(
    ("gimbal_id", "pitch_deg"), [("none", 0), (1, -10), (2, -20), (GIMBAL_COMPONENT, -45)]
)
def test_provider_selects_gimbal_by_id(gimbal_id, pitch_deg):
    provider = send_telemetry(MavlinkPoseProvider(gimbal_id), build_two_gimbal_flight)
    mount_orientation = mavlink.MAVLink_mount_orientation_message(0, 0, -45, 0)
    send_telemetry(provider, lambda _: [mount_orientation], component_id=GIMBAL_COMPONENT)
    pose = provider.interpolate_pose(HOST_BOOT_S + 10.1)
    assert pose.attitude.pitch_deg == pytest.approx(pitch_deg, abs=1e-3)


def test_provider_uses_airframe_attitude_only_after_gimbal_discovery_timeout():
    provider = MavlinkPoseProvider("auto")
    send_telemetry(provider, build_level_flight, (10.0, 10.2, 15.0, 15.2))
    assert "gimbal" in provider.interpolate_pose(HOST_BOOT_S + 10.1).reason
    assert provider.interpolate_pose(HOST_BOOT_S + 15.1).attitude.of == "airframe"


def test_provider_prefers_attitude_quaternion_to_attitude():
    def build_messages(boot_s):
        wxyz = compute_reference_quaternion(0, 80, 0)
        message = mavlink.MAVLink_attitude_quaternion_message(round(boot_s * 1e3), *wxyz, 0, 0, 0)
        return *build_level_flight(boot_s), message

    provider = send_telemetry(MavlinkPoseProvider(), build_messages)
    assert provider.interpolate_pose(HOST_BOOT_S + 10.1).attitude.pitch_deg == pytest.approx(80)


def test_provider_waits_for_sample_after_capture_time(monkeypatch):
    monkeypatch.setattr(pose_provider, "MAX_SAMPLE_GAP_S", 60)
    provider, now_s = MavlinkPoseProvider(), time.monotonic()
    send_telemetry(provider, build_level_flight, [10.0], host_boot_s=now_s - 10.1)
    Timer(0.1, send_telemetry, (provider, build_level_flight, [10.2], 1, now_s - 10.1)).start()
    assert isinstance(provider(FramePair("", captured_ns=round(now_s * 1e9))), Pose)


def test_monitor_uses_only_selected_aircraft(caplog):
    def get_pose(system_id):
        monitor = AutopilotMonitor(system_id, provider := MavlinkPoseProvider(), HOST_BOOT_S)
        gcs_heartbeat = build_autopilot_heartbeat(mavlink.MAV_TYPE_GCS, 8)
        monitor.handle_message(serialize_and_parse(gcs_heartbeat, 255, 190), HOST_BOOT_S)
        for boot_s in (10.0, 10.2):
            for sender_id, origin in ((3, (10, 10)), (7, HOME)):
                telemetry = (
                    build_position_message(boot_s, origin=origin),
                    build_attitude_message(boot_s),
                )
                for message in (build_autopilot_heartbeat(), *telemetry):
                    monitor.handle_message(
                        serialize_and_parse(message, sender_id), HOST_BOOT_S + boot_s
                    )
        return provider.interpolate_pose(HOST_BOOT_S + 10.1)

    assert get_pose(7).latitude_deg == HOME[0]
    assert "several aircraft" in get_pose(None).reason
    assert "`system_id`" in caplog.text


def test_monitor_requests_only_slow_messages_and_measures_latency():
    monitor = AutopilotMonitor(None, provider := MavlinkPoseProvider(), HOST_BOOT_S)
    requested_ids, latency_s = [], 0.08
    for index in range(1500):
        boot_s = 10 + index / 50
        arrived_s = HOST_BOOT_S + boot_s + latency_s
        positions = [build_position_message(boot_s, 10 * boot_s)] if index % 20 == 0 else []
        for message in (build_autopilot_heartbeat(), build_attitude_message(boot_s), *positions):
            monitor.handle_message(serialize_and_parse(message), arrived_s)
        for request in monitor.poll_requests(arrived_s) if index % 50 == 0 else ():
            if request.get_type() == "TIMESYNC":
                timestamp_s = boot_s + 2 * latency_s
                response = mavlink.MAVLink_timesync_message(round(timestamp_s * 1e9), request.ts1)
                monitor.handle_message(
                    serialize_and_parse(response), HOST_BOOT_S + timestamp_s + latency_s
                )
            else:
                requested_ids.append(request.param1)
    assert requested_ids.count(mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT) == 3
    assert requested_ids.count(mavlink.MAVLINK_MSG_ID_ATTITUDE) == 0
    pose = provider.interpolate_pose(HOST_BOOT_S + 39)
    # Ignoring the latency would cause an error of 0.8 m.
    assert (pose.latitude_deg - HOME[0]) * METERS_PER_DEGREE == pytest.approx(390, abs=0.05)


@pytest.fixture(scope="module")
def tlog_messages(real_data):
    tlog = mavutil.mavlink_connection(str(real_data / "formats/mavlink/vtol.tlog"))
    messages = list(iter(tlog.recv_msg, None))
    tlog.close()
    return messages


def test_provider_tolerates_gaps_and_reordering_in_real_tlog(tlog_messages):
    monitor = AutopilotMonitor(None, provider := MavlinkPoseProvider(), 0)
    for message in tlog_messages:
        monitor.handle_message(message, message._timestamp)
    times_s = np.arange(tlog_messages[0]._timestamp + 5, tlog_messages[-1]._timestamp - 5, 0.1)
    poses = [pose for pose in map(provider.interpolate_pose, times_s) if isinstance(pose, Pose)]
    assert 0.85 < len(poses) / len(times_s) < 1
    assert {round(pose.latitude_deg, 1) for pose in poses} == {-35.4}
    assert {pose.time.date().isoformat() for pose in poses} == {"2018-08-08"}


def parse_sample(message):
    if message.get_type() == "ATTITUDE":
        return Attitude(*np.degrees([message.yaw, message.pitch, message.roll]), "airframe")
    return Pose("mavlink", message.lat / 1e7, message.lon / 1e7)


@pytest.mark.parametrize(
    ("message_type", "max_error"), [("GLOBAL_POSITION_INT", 0.5), ("ATTITUDE", 4)]
)
def test_provider_recovers_held_out_samples_of_real_tlog(tlog_messages, message_type, max_error):
    """Run with -s to print the errors that the documentation quotes."""
    messages = [message for message in tlog_messages if hasattr(message, "time_boot_ms")]
    messages.sort(key=lambda message: message.time_boot_ms)
    samples_by_time = {
        message.time_boot_ms: message for message in messages if message.get_type() == message_type
    }
    samples = list(samples_by_time.values())
    provider, held_out_ms = MavlinkPoseProvider(), {sample.time_boot_ms for sample in samples[1::2]}
    for message in messages:
        if not (message.get_type() == message_type and message.time_boot_ms in held_out_ms):
            provider.handle_message(message, message.time_boot_ms / 1e3)
    is_attitude, errors = message_type == "ATTITUDE", []
    compute_error = compute_angle_deg if is_attitude else compute_distance_m
    for previous, held_out in zip(samples[::2], samples[1::2], strict=False):
        if isinstance(pose := provider.interpolate_pose(held_out.time_boot_ms / 1e3), Pose):
            estimates = (pose.attitude if is_attitude else pose), parse_sample(previous)
            errors.append([compute_error(parse_sample(held_out), value) for value in estimates])
    interpolated, zero_order_hold = np.percentile(errors, [50, 95, 100], axis=0).T.round(2)
    print(
        f"{message_type}, {len(errors)} samples; p50, p95, max: {interpolated}; "
        f"zero-order hold: {zero_order_hold}"
    )
    assert len(errors) > 300
    assert interpolated[1] < min(max_error, zero_order_hold[1] / 2)
