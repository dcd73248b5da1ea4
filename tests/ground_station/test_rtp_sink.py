"""RtpVideoSink, against a GStreamer receiver on loopback."""

import re
import socket
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.ground_station import RtpReceiver, build_observation, find_free_loopback_address
from tests.support.helpers import require_programs, run_cli
from tests.support.live import wait_until
from tests.support.sinks import open_sink
from wildfire_edge.core.health import Flag, State
from wildfire_edge.ground_station import h264_encoders, health_alerts, rtp_sink
from wildfire_edge.ground_station.endpoints import Address
from wildfire_edge.ground_station.health_alerts import HealthSnapshot
from wildfire_edge.ground_station.rtp_sink import RtpVideoSink, draw_screen
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.sinks.overlay import FIRE_COLOR, STATE_COLORS

SIZE = (640, 360)
FAKE_JETSON_ENCODER = (
    "x264enc tune=zerolatency speed-preset=ultrafast threads=1 key-int-max={rate_hz}"
)


def open_video_sink(port, encoder="software"):
    address = f"127.0.0.1:{port}"
    sink = RtpVideoSink(address, video_size=SIZE, bitrate_kbps=4000, video_encoder=encoder)
    return closing(open_sink(sink, is_live=True))


def draw_blind_screen(reason):
    return draw_screen(HealthSnapshot(State.BLIND, reason), SIZE)


def compute_color_fraction(screen, color):
    return (np.abs(screen.astype(int) - color).max(axis=2) < 30).mean()


@pytest.mark.parametrize("encoder", ["software", "hardware"])
def test_sink_streams_overlay_and_replaces_it_when_stale(encoder, monkeypatch):
    require_programs("gst-launch-1.0")
    monkeypatch.setattr(h264_encoders, "JETSON_ENCODER", FAKE_JETSON_ENCODER)
    monkeypatch.setattr(health_alerts, "MAX_RESULT_AGE_S", 0.4)
    observation = build_observation()
    overlay_screen = draw_screen(HealthSnapshot(State.OK, "", observation), SIZE)
    with RtpReceiver(SIZE) as receiver:
        with open_video_sink(receiver.port, encoder) as sink:
            receiver.wait_for_frame(draw_blind_screen("no result yet"))
            receiver.wait_for_frame(overlay_screen, lambda: sink.write(observation))
            receiver.wait_for_frame(draw_blind_screen("results have stopped"))
            footer = receiver.last_frame[-20:].astype(int)
            wait_until(
                lambda: np.abs(receiver.last_frame[-20:] - footer).max() > 150, "a new footer"
            )
            receiver.wait_for_frame(overlay_screen, lambda: sink.write(observation))
        receiver.wait_for_frame(draw_blind_screen("stopped"))


def test_draw_screen_shows_large_banner_when_blind():
    observation = build_observation(flags=(Flag.TIR_BLANK,), is_blind=True)
    screen = draw_screen(HealthSnapshot(State.BLIND, "", observation), SIZE)
    assert compute_color_fraction(screen, STATE_COLORS[State.BLIND]) > 0.2


def test_draw_screen_shows_fire_without_banner():
    screen = draw_screen(HealthSnapshot(State.OK, "", build_observation((100, 100))), (1280, 720))
    assert compute_color_fraction(screen, FIRE_COLOR) > 0
    assert compute_color_fraction(screen, STATE_COLORS[State.BLIND]) == 0


def test_sink_shows_blind_screen_when_encoder_and_drawing_fail(monkeypatch, caplog):
    require_programs("gst-launch-1.0")
    monkeypatch.setattr(h264_encoders, "JETSON_ENCODER", "nosuchencoder")
    monkeypatch.setattr(rtp_sink, "find_jetson", lambda: SimpleNamespace(has_video_encoder=True))
    monkeypatch.setattr(rtp_sink, "draw_overlay", lambda *_: 1 / 0)
    with RtpReceiver(SIZE) as receiver, open_video_sink(receiver.port, "auto") as sink:
        expected = draw_blind_screen("ZeroDivisionError('division by zero')")
        receiver.wait_for_frame(expected, lambda: sink.write(build_observation()))
    assert 'no element "nosuchencoder"' in caplog.text


def test_sink_logs_and_retries_unreachable_network(monkeypatch, caplog):
    def raise_unreachable(*_):
        raise OSError("Network is unreachable")

    monkeypatch.setattr(rtp_sink, "_RETRY_INTERVAL_S", 0.05)
    with socket.socket(type=socket.SOCK_DGRAM) as listener, monkeypatch.context() as outage:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(60)
        outage.setattr(Address, "open_udp_socket", raise_unreachable)
        with open_video_sink(listener.getsockname()[1]):
            wait_until(lambda: "unreachable. Retrying" in caplog.text)
            outage.undo()
            assert listener.recv(2000)[1] & 127 == 96


@pytest.mark.parametrize(
    ("has_encoder", "requested", "expected"),
    [(True, "auto", "hardware"), (False, "auto", "x264"), (True, "software", "x264")],
)
def test_wf_run_selects_encoder_from_jetson_module(
    has_encoder, requested, expected, monkeypatch, tmp_path
):
    jetson = SimpleNamespace(has_video_encoder=has_encoder)
    monkeypatch.setattr(rtp_sink, "find_jetson", lambda: jetson)
    write_image(tmp_path / "a.png", np.zeros((32, 32, 3), np.uint8))
    options = ["--video", find_free_loopback_address(), "--video-size", "320x240"]
    output = run_cli("run", "--rgb", tmp_path / "a.png", *options, "--video-encoder", requested)
    assert expected in re.search(r"Video: to .*", output)[0]
