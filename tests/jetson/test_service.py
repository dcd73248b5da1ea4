"""The deployment files in jetson/, and wf-run's systemd notifications."""

import os
import re
import shlex
import signal
import socket
import subprocess
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest

from tests.support.helpers import require_programs, run_cli
from tests.support.jetson_boards import FakeJetson
from tests.support.live import TIMEOUT_S
from wildfire_edge.jetson.systemd import SystemdNotifier
from wildfire_edge.sources.frame_layout import load_profiles

JETSON_DIRECTORY = Path(__file__).parents[2] / "jetson"
SETTINGS_FILE = "etc/wildfire-edge/service.env"
HANG_WHILE_FILE_EXISTS = """
import os, time, wildfire_edge
original_call = wildfire_edge.Segmenter.__call__
def blocking_call(*frames, **options):
    while os.path.exists("hang"):
        time.sleep(0.05)
    return original_call(*frames, **options)
wildfire_edge.Segmenter.__call__ = blocking_call
"""


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    return FakeJetson(tmp_path / "board", monkeypatch)


@contextmanager
def open_notify_socket(address, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address.replace("@", "\0"))
        listener.settimeout(TIMEOUT_S)
        monkeypatch.setenv("NOTIFY_SOCKET", address)
        monkeypatch.setenv("WATCHDOG_USEC", "400000")
        yield listener


def read_notifications(listener):
    while True:
        yield dict(line.split("=", 1) for line in listener.recv(4096).decode().splitlines())


def wait_for_notification(notifications, text):
    return next(fields for fields in islice(notifications, 600) if text in str(fields))


def read_default_options(state_directory):
    """Return the service's wf-run arguments, split as systemd splits them."""
    text = (JETSON_DIRECTORY / "service.env").read_text()
    text = text.replace("/var/lib/wildfire-edge", str(state_directory))
    variables = dict(token.split("=", 1) for token in shlex.split(text, comments=True))
    names = re.findall(r"\$(WF_\w+)", (JETSON_DIRECTORY / "wildfire-edge.service").read_text())
    assert names == list(variables)
    return [argument for name in names for argument in shlex.split(variables[name])]


def run_setup(*arguments):
    argv = [JETSON_DIRECTORY / "setup.sh", *arguments]
    return subprocess.run(argv, capture_output=True, text=True)


def test_watchdog_is_reset_while_blind_but_not_while_hung(jetson, tmp_path, monkeypatch):
    (hang_file := tmp_path / "hang").touch()
    argv = jetson.build_run_command(HANG_WHILE_FILE_EXISTS)
    argv += ["--tir", "/dev/not-plugged-in", "--view", "off"]
    with (
        open_notify_socket(str(tmp_path / "s"), monkeypatch) as listener,
        subprocess.Popen(
            argv, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process,
    ):
        try:
            next(line for line in process.stdout if b"not plugged in" in line)
            listener.settimeout(0.3)
            with pytest.raises(TimeoutError):  # READY=1 must wait for the first result.
                listener.recv(1)
            listener.settimeout(TIMEOUT_S)
            hang_file.unlink()
            notifications = read_notifications(listener)
            first = next(notifications)
            assert first["READY"] == "1"
            assert first["STATUS"].startswith("BLIND  CANNOT SEE")
            for _ in range(3):
                assert "READY" not in wait_for_notification(notifications, "WATCHDOG")
            with_telemetry = wait_for_notification(notifications, "8.0 W, 54 °C, mode MAXN_SUPER")
            assert "backend cpu" in with_telemetry["STATUS"]

            hang_file.touch()
            assert "WATCHDOG" not in wait_for_notification(notifications, "no result for")
            assert not any("WATCHDOG" in next(notifications) for _ in range(3))
            process.send_signal(signal.SIGTERM)
            assert wait_for_notification(notifications, "STOPPING") == {"STOPPING": "1"}
            assert process.wait(TIMEOUT_S) == 0
        finally:
            process.kill()


def test_notifier_retries_ready_after_a_send_failure(tmp_path, monkeypatch, caplog):
    address = f"@{tmp_path}"
    with open_notify_socket(address, monkeypatch):
        monkeypatch.setenv("WATCHDOG_USEC", "1")
        notifier = SystemdNotifier(lambda: "OK")
    notifier.notify_progress(1)
    assert "Cannot notify the service manager" in caplog.text
    with open_notify_socket(address, monkeypatch) as listener:
        notifier.notify_progress(1)
        assert next(read_notifications(listener)) == {"READY": "1", "WATCHDOG": "1", "STATUS": "OK"}


def test_default_settings_keep_earlier_outputs_on_restart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = read_default_options(tmp_path)
    options[options.index("/dev/wildfire/tir")] = "/dev/not-plugged-in"
    snapshots = []
    for _ in range(2):
        run_cli("run", *options, "--max-frames", 1, "--view", "off")
        paths = filter(Path.is_file, tmp_path.rglob("*"))
        snapshots.append({path: path.read_bytes() for path in paths})
    assert 0 < len(snapshots[0]) < len(snapshots[1])
    assert snapshots[0].items() <= snapshots[1].items()


@pytest.mark.skipif(os.geteuid() != 0, reason="systemd-sysusers must own the files that it writes")
@pytest.mark.once
def test_staged_service_passes_systemd_analyze_and_keeps_its_settings(jetson):
    require_programs("systemd-analyze", "systemd-sysusers")
    root = jetson.root
    assert run_setup("--stage", root).returncode == 0
    assert (root / SETTINGS_FILE).stat().st_mode & 0o077 == 0
    jetson.write_file(SETTINGS_FILE, "customized")
    assert run_setup("--stage", root).returncode == 0
    assert (root / SETTINGS_FILE).read_text() == "customized"
    assert re.search(r"(?m)^wildfire-edge:x:[1-9]", (root / "etc/passwd").read_text())
    groups = re.findall(r"(?m)^(\w+):.*:wildfire-edge$", (root / "etc/group").read_text())
    assert set(groups) == {"video", "render", "dialout"}

    jetson.write_file("etc/systemd/system/sysinit.target", "[Unit]\n")
    argv = ["systemd-analyze", "verify", f"--root={root}", "wildfire-edge.service"]
    assert b"wf-run is not executable" in subprocess.run(argv, capture_output=True).stderr
    jetson.write_script("../usr/local/bin/wf-run", "")
    process = subprocess.run(argv, capture_output=True, text=True)
    assert process.returncode == 0
    assert process.stderr == ""  # An unknown key gives only a warning.


@pytest.mark.parametrize(
    ("release", "expected_message"),
    [
        ("# R35 (release), REVISION: 6.0, GCID: 1", "found 35.6. Flash JetPack 6.2 or 7"),
        ("# R36 (release), REVISION: 3.0, GCID: 1", "found 36.3"),
        ("", "Expected a Jetson"),
    ],
)
def test_setup_rejects_unsupported_boards_without_changing_files(jetson, release, expected_message):
    jetson.write_file("etc/nv_tegra_release", release)
    original_paths = sorted(jetson.root.rglob("*"))
    process = run_setup("--stage", jetson.root)
    assert process.returncode == 1
    assert expected_message in process.stderr
    assert sorted(jetson.root.rglob("*")) == original_paths


@pytest.mark.parametrize(
    ("release", "has_nvrtc", "expected_package"),
    [
        ("R36", True, None),
        ("R36", False, "cuda-nvrtc-12-6"),
        ("R38", False, "cuda-nvrtc-13-0"),
        ("R39", False, "nvidia-jetpack"),
    ],
)
def test_setup_names_the_apt_package_for_missing_nvrtc(
    jetson, release, has_nvrtc, expected_package
):
    jetson.write_file("etc/nv_tegra_release", f"# {release} (release), REVISION: 4.3")
    jetson.write_script("ldconfig", "echo libnvrtc.so.12" if has_nvrtc else "echo libc.so.6")
    jetson.write_script("apt-get", "exit 100")
    setup_script = shlex.quote(str(JETSON_DIRECTORY / "setup.sh"))
    script = f"source {setup_script} --help; install_nvrtc {shlex.quote(str(jetson.root))}"
    process = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert process.returncode == (0 if has_nvrtc else 1)
    assert re.findall(r"apt package ([\w-]+)", process.stderr) == [expected_package][has_nvrtc:]


def test_udev_rules_cover_each_thermal_profile_with_a_usb_id():
    rules = (JETSON_DIRECTORY / "70-wildfire-edge.rules").read_text()
    matches = re.findall(r'VENDOR_ID}=="(\w+)", ENV{ID_MODEL_ID}=="(\w+)".*wildfire/tir', rules)
    unstacked = [profile for profile in load_profiles().values() if not profile.stacked]
    expected_ids = {profile.usb_id for profile in unstacked if profile.usb_id}
    assert {":".join(match) for match in matches} == expected_ids
