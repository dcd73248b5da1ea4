"""MavlinkSink and wf-run, against a pymavlink autopilot on loopback."""

import math
import re
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.support.ground_station import (
    HOME,
    METERS_PER_DEGREE,
    RtpReceiver,
    SimulatedAutopilot,
    build_observation,
    find_free_loopback_address,
    mavlink,
)
from tests.support.helpers import require_programs, run_cli, write_video
from tests.support.live import WfRunProcess, wait_until
from tests.support.sinks import create_context, open_sink
from wildfire_edge.core.health import State
from wildfire_edge.core.pose import NoPose
from wildfire_edge.core.rig import Rig
from wildfire_edge.ground_station import fire_alerts, health_alerts
from wildfire_edge.ground_station.health_alerts import HealthSnapshot
from wildfire_edge.ground_station.mavlink import connection, outage_detector
from wildfire_edge.ground_station.mavlink import sink as sink_module
from wildfire_edge.ground_station.mavlink.sink import MavlinkSink
from wildfire_edge.ground_station.rtp_sink import draw_screen
from wildfire_edge.runtime.tracking.tracker import Tracker
from wildfire_edge.sources.factory import is_realtime_capture

NADIR_RIG = Rig.model_validate({"mount": {"pitch_deg": -90}, "tir": {"fov_deg": 90}})
NADIR_OPTIONS = ["--tir-fov", 50, "--mount", "0,-90,0", "--view", "off"]
# The ball saturates the sensor, so it is a hot spot regardless of the model's output.
HOT_BALL_PIPELINE = (
    "videotestsrc is-live=true pattern=ball background-color=0xff1d1d1d ! "
    "video/x-raw,format=GRAY16_LE,width=320,height=256,framerate=5/1"
)


def parse_alert_location(text):
    """Return meters north and east of HOME, and the error radius."""
    latitude, longitude, radius_m = map(float, re.search(r"(\S+),(\S+) \+-(\d+)m", text).groups())
    east_m = (longitude - HOME[1]) * METERS_PER_DEGREE * math.cos(math.radians(latitude))
    return (latitude - HOME[0]) * METERS_PER_DEGREE, east_m, radius_m


def test_sink_reports_fire_location_then_stall_recovery_and_stop(monkeypatch):
    monkeypatch.setattr(health_alerts, "MAX_RESULT_AGE_S", 0.5)
    monkeypatch.setattr(health_alerts, "_DEBOUNCE_WINDOW_S", 0.4)
    address, tracker = find_free_loopback_address(), Tracker()
    sink = MavlinkSink(f"udpin:{address}", alert_interval_s=0.5)

    def observe_fire_with_pose():
        candidate = build_observation((240, 128), tracker=tracker, pose_provider=sink.pose_provider)
        return None if isinstance(candidate.pose, NoPose) else candidate

    with SimulatedAutopilot(f"udpout:{address}", speed_m_s=20) as autopilot:
        with closing(open_sink(sink, NADIR_RIG, is_live=True)):
            for _ in range(3):
                observation = wait_until(observe_fire_with_pose)
            sink.write(observation)
            alert = autopilot.wait_for_text("FIRE 1")
            north_m, east_m, radius_m = parse_alert_location(alert.text)
            expected_north_m = 20 * (observation.pair.captured_ns / 1e9 - autopilot.started_s)
            assert (north_m, east_m) == pytest.approx((expected_north_m, 50), abs=1.5)
            assert alert.get_srcSystem() == 7
            assert alert.get_srcComponent() == mavlink.MAV_COMP_ID_ONBOARD_COMPUTER
            assert alert.severity == mavlink.MAV_SEVERITY_CRITICAL
            geo_status = autopilot.get_messages("CAMERA_TRACKING_GEO_STATUS")[0]
            assert f"{geo_status.lat / 1e7:.5f}," in alert.text
            assert math.ceil(geo_status.h_acc) == radius_m

            autopilot.wait_for_text("CANNOT SEE fire: results have stopped")
            autopilot.wait_for_text(
                "Fire watch can see again", lambda: sink.write(build_observation())
            )
        autopilot.wait_for_text("CANNOT SEE fire: stopped")
    commands = {message.command for message in autopilot.get_messages("COMMAND_LONG")}
    assert commands == {mavlink.MAV_CMD_SET_MESSAGE_INTERVAL}


def test_sink_reports_missing_pose_early_and_still_sends_fire_alerts(monkeypatch):
    monkeypatch.setattr(sink_module, "_GEOLOCATION_CHECK_INTERVAL_S", 0)
    address, tracker = find_free_loopback_address(), Tracker()
    sink = MavlinkSink(f"udpout:{address}", alert_interval_s=600)
    with (
        SimulatedAutopilot(f"udpin:{address}") as autopilot,
        closing(open_sink(sink, NADIR_RIG, is_live=True)),
    ):
        wait_until(lambda: autopilot.get_messages("TIMESYNC"), "a connection to the autopilot")
        sink.write(build_observation())
        autopilot.wait_for_text("No location: there is no source of pose")
        for _ in range(3):
            sink.write(build_observation((40, 40), is_blind=True, tracker=tracker))
        autopilot.wait_for_text("HOT 1 no location")
        for _ in range(3):
            sink.write(build_observation((280, 200), tracker=tracker))
        time.sleep(0.2)
        assert not any(text.startswith("FIRE") for text in autopilot.status_texts)
        sink.close()  # Flushes pending alerts, ignoring the rate limit.
        autopilot.wait_for_text("FIRE 2 no location")


class RadioRelayAutopilot(SimulatedAutopilot):
    """An autopilot that forwards a ground station's heartbeats while `is_radio_up`."""

    is_radio_up = True

    def _run_loop(self):
        threading.Thread(target=self._forward_heartbeats, name="radio", daemon=True).start()
        super()._run_loop()

    def _forward_heartbeats(self):
        heartbeat = connection.build_heartbeat(mavlink.MAV_TYPE_GCS, mavlink.MAV_STATE_ACTIVE)
        while not self._stop.wait(self.period_s):
            if self.is_radio_up:
                self._connection.write(heartbeat.pack(mavlink.MAVLink(None, 255, 190)))


def test_fire_sent_during_a_radio_outage_is_resent_when_the_ground_station_returns(
    monkeypatch, caplog
):
    monkeypatch.setattr(outage_detector, "_MIN_OUTAGE_S", 0.5)
    monkeypatch.setattr(fire_alerts, "REPEAT_INTERVAL_S", 600)
    caplog.set_level("INFO")
    address, tracker = find_free_loopback_address(), Tracker()
    sink = MavlinkSink(f"udpin:{address}", alert_interval_s=0.5)
    with (
        RadioRelayAutopilot(f"udpout:{address}") as autopilot,
        closing(open_sink(sink, NADIR_RIG, is_live=True)),
    ):
        wait_until(lambda: "system 255 connected" in caplog.text)
        autopilot.is_radio_up = False
        for _ in range(3):
            sink.write(build_observation((40, 40), tracker=tracker))
        autopilot.wait_for_text("FIRE 1")
        time.sleep(1)
        assert sum(text.startswith("FIRE 1") for text in autopilot.status_texts) == 1
        autopilot.is_radio_up = True
        autopilot.wait_for_text("FIRE 1")


def test_stopped_alert_is_sent_when_the_pipeline_stops_without_waiting_for_close():
    address, context = find_free_loopback_address(), create_context(NADIR_RIG, is_live=True)
    sink = MavlinkSink(f"udpout:{address}")
    with SimulatedAutopilot(f"udpin:{address}") as autopilot:
        sink.open(context)
        with closing(sink):
            context.stopping.set()
            autopilot.wait_for_text("CANNOT SEE fire: stopped")
        powered_off = mavlink.MAV_STATE_POWEROFF
        wait_until(lambda: autopilot.get_messages("HEARTBEAT")[-1].system_status == powered_off)
    assert autopilot.status_texts[-1] == "CANNOT SEE fire: stopped"


def test_stopped_alert_is_sent_when_the_connection_is_between_retries(monkeypatch, caplog):
    monkeypatch.setattr(connection, "_RETRY_INTERVAL_S", 600)
    address = find_free_loopback_address()
    sink = open_sink(MavlinkSink(f"udpout:{address}"), NADIR_RIG, is_live=True)
    wait_until(lambda: "refused" in caplog.text)
    with SimulatedAutopilot(f"udpin:{address}") as autopilot:
        sink.close()
        autopilot.wait_for_text("CANNOT SEE fire: stopped")


def test_wf_run_sends_alerts_video_and_shutdown_messages(tmp_path):
    require_programs("gst-launch-1.0")
    address, size = find_free_loopback_address(), (320, 240)
    options = ["--tir", HOT_BALL_PIPELINE, "--tir-units", "scale=0.04,offset=-273.15"]
    options += ["--mavlink", f"udpout:{address}", "--alert-interval", 0.5, *NADIR_OPTIONS]
    options += ["--video-size", "320x240"]
    with (
        SimulatedAutopilot(f"udpin:{address}") as autopilot,
        RtpReceiver(size) as receiver,
        WfRunProcess(tmp_path, *options, "--video", f"127.0.0.1:{receiver.port}") as process,
    ):
        alerts = wait_until(
            lambda: [text for text in autopilot.status_texts if "+-" in text],
            lambda: process.console_output,
        )
        assert math.hypot(*parse_alert_location(alerts[0])[:2]) < 60
        assert autopilot.get_messages("VIDEO_STREAM_INFORMATION")[0].uri == str(receiver.port)
        heartbeats = autopilot.get_messages("HEARTBEAT")
        assert {(heartbeat.get_srcComponent(), heartbeat.type) for heartbeat in heartbeats} == {
            (mavlink.MAV_COMP_ID_ONBOARD_COMPUTER, mavlink.MAV_TYPE_ONBOARD_CONTROLLER),
            (mavlink.MAV_COMP_ID_CAMERA6, mavlink.MAV_TYPE_CAMERA),
        }
        wait_until(lambda: receiver.frame_count)
        assert process.stop() == 0
        autopilot.wait_for_text("CANNOT SEE fire: stopped")
        receiver.wait_for_frame(draw_screen(HealthSnapshot(State.BLIND, "stopped"), size))


def test_wf_run_marks_alerts_from_paced_file_as_replay(tmp_path):
    frames = np.random.default_rng(0).integers(29000, 30000, (400, 64, 80), np.uint16)
    frames[:, 30:36, 40:46] += 30000
    video, address = write_video(tmp_path / "t.mkv", list(frames), 10), find_free_loopback_address()
    options = ["--tir", video, "--tir-units", "scale=0.01,offset=-273.15", *NADIR_OPTIONS]
    with SimulatedAutopilot(f"udpin:{address}") as autopilot:
        run_cli("run", *options, "--paced", "--max-frames", 8, "--mavlink", f"udpout:{address}")
        autopilot.wait_for_text("REPLAY, not live: cannot see fire: stopped")
    assert any("1 no location" in text for text in autopilot.status_texts)
    assert all(text.startswith("REPLAY") for text in autopilot.status_texts)
    assert {message.get_type() for message in autopilot.received_messages} == {
        "HEARTBEAT",
        "STATUSTEXT",
    }


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (("cam0", None), True),
        (("rtsp://camera/main.264", "v4l2src ! videoconvert"), True),
        (("cam0", "thermal.mp4"), False),
        ((Path("cam0"), None), False),
        (("filesrc location=a.mp4 ! decodebin", None), False),
        (("file:///a.ts", None), False),
        (("https://archive/flight.MP4?key=1", None), False),
    ],
)
def test_is_realtime_capture_accepts_only_cameras(sources, expected):
    assert all(map(is_realtime_capture, filter(None, sources))) == expected


@pytest.mark.parametrize(("rig", "uses_gimbal"), [(Rig(), True), (NADIR_RIG, False)])
def test_sink_ignores_gimbal_for_fixed_mount(rig, uses_gimbal):
    sink = MavlinkSink(f"udpin:{find_free_loopback_address()}")
    with closing(open_sink(sink, rig, is_live=True)):
        assert (sink.pose_provider.gimbal is not None) == uses_gimbal
