"""A simulated autopilot, an RTP receiver on loopback, and builders of messages and observations."""

import itertools
import math
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tests.support.live import find_free_port, wait_until
from tests.support.results import make_result
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.runtime.observation import Observation, PoseLookup

os.environ.update(MAVLINK20="1", MAVLINK_DIALECT="common")
from pymavlink import mavutil

mavlink = mavutil.mavlink
HOME = (44.2, -121.9)
METERS_PER_DEGREE = 111_120  # Of latitude, at HOME.
FRAME_SIZE = (320, 256)
_frame_indices = itertools.count()


def find_free_loopback_address():
    return f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"


def serialize_and_parse(message, system_id=1, component_id=1):
    """Serialize and parse `message`, which sets its source IDs as on a real connection."""
    sender = mavlink.MAVLink(None, system_id, component_id)
    return mavlink.MAVLink(None).decode(bytearray(message.pack(sender)))


def build_autopilot_heartbeat(
    mav_type=mavlink.MAV_TYPE_QUADROTOR, autopilot=mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
):
    return mavlink.MAVLink_heartbeat_message(mav_type, autopilot, 0, 0, mavlink.MAV_STATE_ACTIVE, 3)


def build_position_message(boot_s, north_m=0.0, origin=HOME):
    """Build a GLOBAL_POSITION_INT at 100 m above take-off and 1100 m above sea level."""
    latitude, longitude = origin[0] + north_m / METERS_PER_DEGREE, origin[1]
    fields = round(latitude * 1e7), round(longitude * 1e7), 1_100_000, 100_000
    return mavlink.MAVLink_global_position_int_message(round(boot_s * 1e3), *fields, 0, 0, 0, 0)


def build_attitude_message(boot_s, yaw_deg=0.0, pitch_deg=0.0, roll_deg=0.0):
    """Build an ATTITUDE message."""
    angles_rad = map(math.radians, (roll_deg, pitch_deg, yaw_deg))
    return mavlink.MAVLink_attitude_message(round(boot_s * 1e3), *angles_rad, 0, 0, 0)


def build_observation(fire_xy=None, *, flags=(), is_blind=False, tracker=None, pose_provider=None):
    """Build an observation of static textured ground, captured now, with a ground-truth mask."""
    celsius = np.random.default_rng(0).uniform(15, 25, FRAME_SIZE[::-1]).astype(np.float32)
    if fire_xy:
        x, y = fire_xy
        celsius[y - 4 : y + 4, x - 4 : x + 4] = np.linspace(500, 612, 64).reshape(8, 8)
    result = make_result(celsius, None if is_blind else celsius > 150, flags)
    result = replace(result, tir_units=ThermalUnits())
    pair = FramePair("000000", tir=celsius, captured_ns=time.monotonic_ns())
    tracks = tracker and tracker.update(result, time.monotonic(), tir=celsius)
    pose_lookup = pose_provider and PoseLookup(pose_provider, pair)
    return Observation(
        pair, result, 0, index=next(_frame_indices), pose_lookup=pose_lookup
    ).with_tracks(tracks)


class SimulatedAutopilot:
    """An autopilot flying level and north from HOME. Like ArduPilot, it streams on request only."""

    period_s = 0.04

    def __init__(self, endpoint, system_id=7, speed_m_s=0.0):
        self._connection = mavutil.mavlink_connection(
            endpoint, source_system=system_id, source_component=1
        )
        self.received_messages, self._speed_m_s, self._next_text_index = [], speed_m_s, 0
        self.started_s = time.monotonic()
        self._requested_ids, self._stop = set(), threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="autopilot", daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._connection.close()

    def _run_loop(self):
        while not self._stop.wait(self.period_s):
            elapsed_s = time.monotonic() - self.started_s
            self._connection.mav.send(build_autopilot_heartbeat())
            for message in self.build_telemetry(600 + elapsed_s, elapsed_s):
                if message.id in self._requested_ids:
                    self._connection.mav.send(message)
            while message := self._connection.recv_msg():
                self.received_messages.append(message)
                if message.get_type() == "COMMAND_LONG":
                    self._requested_ids.add(message.param1)

    def build_telemetry(self, boot_s, elapsed_s):
        return build_position_message(boot_s, self._speed_m_s * elapsed_s), build_attitude_message(
            boot_s
        )

    def get_messages(self, message_type):
        return [message for message in self.received_messages if message.get_type() == message_type]

    @property
    def status_texts(self):
        return [message.text for message in self.get_messages("STATUSTEXT")]

    def wait_for_text(self, prefix, on_poll=lambda: None):
        """Return the next unread STATUSTEXT that starts with `prefix`."""

        def find_message():
            on_poll()
            for message in self.get_messages("STATUSTEXT")[self._next_text_index :]:
                self._next_text_index += 1
                if message.text.startswith(prefix):
                    return message

        return wait_until(find_message, lambda: f"{prefix} in {self.status_texts}")


class RtpReceiver:
    """An RTP receiver with the GStreamer elements that QGroundControl and Mission Planner use."""

    def __init__(self, size, port=None):
        self.port, self.last_frame, self.frame_count = (
            port or find_free_port(socket.SOCK_DGRAM),
            None,
            0,
        )
        pipeline = (
            f"udpsrc address=127.0.0.1 port={self.port} buffer-size=4000000 ! application/x-rtp,"
            "media=video,clock-rate=90000,encoding-name=H264,payload=96 ! rtpjitterbuffer "
            "latency=20 ! rtph264depay ! avdec_h264 max-threads=1 ! videoconvert ! "
            "video/x-raw,format=RGB ! fdsink sync=false"
        )
        self._process = subprocess.Popen(
            ["gst-launch-1.0", "-q", *pipeline.split()], stdout=subprocess.PIPE
        )
        threading.Thread(target=self._read_frames, args=size, name="receiver", daemon=True).start()

    def _read_frames(self, width, height):
        with suppress(ValueError), self._process.stdout as stdout:
            while True:
                pixels = np.frombuffer(stdout.read(width * height * 3), np.uint8)
                self.last_frame, self.frame_count = (
                    pixels.reshape(height, width, 3),
                    self.frame_count + 1,
                )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def wait_for_frame(self, expected, on_poll=lambda: None):
        """Wait for a frame that matches `expected`, ignoring the footer with the elapsed time."""

        def is_match():
            on_poll()
            if self.last_frame is None:
                return False
            luma_error = np.abs((self.last_frame.astype(int) - expected) @ (0.3, 0.59, 0.11))
            return np.count_nonzero(luma_error[: len(expected) * 9 // 10] > 80) < 5

        wait_until(is_match, "the expected frame")
