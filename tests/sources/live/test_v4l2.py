"""V4L2 capture from the kernel's vivid driver under QEMU. These test behavior, not speed."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.helpers import read_frame_log, require_programs

pytestmark = pytest.mark.alone

TEST_DIRECTORY = Path(__file__).parent
# Emulated cameras can exceed the startup timeout, which would make the first result BLIND.
# The sinks' stall timeout is scaled for emulation too.
WF_RUN = [
    sys.executable,
    "-c",
    "from wildfire_edge.sources.sync import live_synchronizer; "
    "from wildfire_edge.runtime import sink; "
    "live_synchronizer.STARTUP_TIMEOUT_NS *= 40; sink.STALL_TIMEOUT_S *= 40; "
    "from wildfire_edge.cli.run import app; app()",
]


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """Run wf-run and v4l2_guest.py in the virtual machine, and return their outputs."""
    require_programs("qemu-system-x86_64", "busybox", "depmod", "cpio")
    directory = tmp_path_factory.mktemp("guest")
    wf_run = [*WF_RUN, "--rgb", "cam0", "--tir", "cam1", "--max-frames", "1", "--out", "out"]
    wf_run += ["--tiles", "0"]
    (directory / "job.sh").write_text(
        f"export PYTHONPATH={shlex.quote(str(TEST_DIRECTORY.parents[2]))}\n{shlex.join(wf_run)}\n"
        f"{shlex.join([sys.executable, str(TEST_DIRECTORY / 'v4l2_guest.py')])}\n"
    )
    process = subprocess.run(
        [TEST_DIRECTORY / "virtual_cameras.sh", directory], capture_output=True, timeout=900
    )
    log_path = directory / "job.log"
    log = log_path.read_text() if log_path.exists() else ""
    assert process.returncode == 0, (log, process.stdout[-2000:], process.stderr)
    results = json.loads((directory / "results.json").read_text())
    return SimpleNamespace(directory=directory, log=log, **results)


def test_wf_run_opens_cameras_without_configuration(guest):
    assert "cam0 is vivid (/dev/video0" in guest.log
    assert "cam1 is vivid (/dev/video2, platform:vivid-001): Y16 " in guest.log
    assert "Thermal units: raw counts" in guest.log
    (record,) = read_frame_log(guest.directory / "out")
    assert record["fire_pixels"] is not None
    assert (guest.directory / "out/masks/000000.png").exists()


def test_list_cameras_skips_metadata_nodes(guest):
    assert guest.node_count == 4
    assert guest.camera_paths == ["/dev/video0", "/dev/video2"]


def test_v4l2_source_preserves_bit_depth_colors_and_timestamps(guest):
    assert guest.tir_dtype == "uint16"
    assert guest.tir_shape == [180, 320]
    assert guest.tir_max == 190 * 256  # The 75% white bar of the test pattern.
    assert guest.red_bar == pytest.approx([191, 0, 0], abs=12)
    assert guest.blue_bar == pytest.approx([0, 0, 191], abs=12)
    assert abs(guest.skew_ms) <= 50
    assert abs(guest.frame_age_s) < 30


def test_v4l2_source_reconnects_by_identity_when_paths_change(guest):
    assert all(guest.is_lost_while_unplugged)
    assert guest.has_reconnected


def test_v4l2_source_detects_profile_of_hotplugged_camera(guest):
    assert guest.is_lost_before_hotplug
    assert guest.hotplugged_dtype == "uint16"
    assert guest.hotplugged_shape == [90, 200]
    assert guest.hotplugged_units_offset == -273.15


def test_v4l2_source_rejects_thermal_camera_as_rgb(guest):
    assert "Swap `rgb` and `tir`" in guest.swap_error
