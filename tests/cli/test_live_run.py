"""wf-run as a subprocess, with real servers on loopback and real signals."""

import shlex
import signal
import subprocess
from contextlib import contextmanager

import av
import psutil
import pytest

from tests.support.helpers import read_frame_log, require_programs
from tests.support.live import (
    NOISE_SOURCE_TEMPLATE,
    TIMEOUT_S,
    WF_RUN_ARGV,
    WfRunProcess,
    find_free_port,
    run_silent_server,
    stream_video,
    wait_until,
)
from wildfire_edge import read_tir

pytestmark = pytest.mark.alone

PASSWORD = "hunter2secret"
THERMAL_SOURCE = NOISE_SOURCE_TEMPLATE.format("GRAY16_LE", 160, 120, 9)


@contextmanager
def run_rtsp_server(directory, port):
    disabled = "".join(
        f"{service}: no\n" for service in ("rtmp", "hls", "webrtc", "srt", "api", "metrics")
    )
    (directory / "server.yml").write_text(
        f"{disabled}rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n"
        "paths: {all_others: }\n"
        f"authInternalUsers: [{{user: pilot, pass: {PASSWORD}, permissions: "
        "[{action: publish}, {action: read}]}]\n"
    )
    server = subprocess.Popen(["mediamtx", directory / "server.yml"], cwd=directory)
    try:
        yield server
    finally:
        server.kill()
        server.wait()


def assert_output_is_complete(output_directory):
    records = read_frame_log(output_directory)
    mask_names = {path.stem for path in output_directory.glob("masks/*.png") if read_tir(path).size}
    assert mask_names == {record["name"] for record in records if record["state"] != "blind"}
    assert not list(output_directory.rglob(".*"))
    with av.open(output_directory / "overlay.mp4") as video:
        assert sum(1 for _ in video.decode(video=0)) > 0


def test_run_reconnects_to_a_restarted_rtsp_server_and_redacts_the_password(tmp_path):
    require_programs("mediamtx", "gst-launch-1.0")
    port = find_free_port()
    url = f"rtsp://pilot:{PASSWORD}@127.0.0.1:{port}/main"
    with (
        stream_video(url, "rtsp", 25, {"rtsp_transport": "tcp"}),
        WfRunProcess(tmp_path, "--rgb", url, "--tir", THERMAL_SOURCE) as run,
    ):
        for _ in range(2):
            with run_rtsp_server(tmp_path, port):
                run.wait_for_state("ok", "clock_estimated")
            assert run.wait_for_state("degraded", "rgb_lost")["fire_pixels"] is not None
        connections = psutil.Process(run.process.pid).net_connections()
        assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}
        assert run.stop() == 0
    assert "rtsp://***@127.0.0.1" in run.console_output
    assert "is back" in run.console_output
    for path in (run.console_path, *run.output_directory.rglob("*.*")):
        assert PASSWORD.encode() not in path.read_bytes(), path
    assert_output_is_complete(run.output_directory)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_run_on_a_silent_server_is_blind_and_stops_on_a_signal(tmp_path, signal_number):
    with (
        run_silent_server() as (port, connections),
        WfRunProcess(tmp_path, "--rgb", f"rtsp://pilot:{PASSWORD}@127.0.0.1:{port}/main") as run,
    ):
        assert run.wait_for_state("blind", "rgb_lost")["fire_pixels"] is None
        if signal_number == signal.SIGTERM:
            wait_until(lambda: len(connections) >= 2, "a second connection attempt")
            assert "sends no frames" in run.console_output
        assert run.stop(signal_number) == 0
    assert "Traceback" not in run.console_output
    assert PASSWORD not in run.console_output
    assert {record["state"] for record in read_frame_log(run.output_directory)} == {"blind"}
    assert_output_is_complete(run.output_directory)


def test_interrupted_file_run_exits_with_130(tmp_path):
    with WfRunProcess(tmp_path, "--demo") as run:
        run.wait_for_state("ok")
        assert run.stop(signal.SIGINT) == 130
    assert_output_is_complete(run.output_directory)


def test_signal_ends_a_run_whose_model_and_sink_hang(tmp_path):
    script = (
        "import os, signal, threading; from wildfire_edge import MaskDirectorySink, Segmenter\n"
        "def hang(*_, **__): threading.Event().wait()\n"
        "def signal_and_hang(*_): os.kill(os.getpid(), signal.SIGTERM); hang()\n"
        "def segment_once(*a, call=Segmenter.__call__, **k):\n"
        "    Segmenter.__call__ = hang; return call(*a, **k)\n"
        "Segmenter.__call__, MaskDirectorySink.write = segment_once, signal_and_hang\n"
    )
    argv = [*WF_RUN_ARGV[:-1], script + WF_RUN_ARGV[-1], "--demo", "--out", tmp_path]
    process = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert process.returncode == 128 + signal.SIGTERM, process.stderr
    assert "The masks could not be finished in time" in process.stderr


def test_closed_stdout_does_not_stop_the_masks(tmp_path):
    command_line = shlex.join([*WF_RUN_ARGV, "--demo", "--max-frames", "6", "--out", str(tmp_path)])
    subprocess.run(
        ["bash", "-o", "pipefail", "-c", f"{command_line} | head -1"], check=True, timeout=120
    )
    assert len(read_frame_log(tmp_path)) == 6
