"""wf-doctor without a GPU. tests/runtime/gpu/test_doctor.py covers CUDA, TensorRT and engines."""

import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

from tests.support.helpers import run_cli, write_modified_model
from tests.support.jetson_boards import THROTTLE_STATE_FILE, FakeJetson
from wildfire_edge.core import onnx_runtime
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.doctor import cameras, inference, system
from wildfire_edge.sources.live.v4l2_devices import CaptureMode, V4l2Device

REPOSITORY_ROOT = Path(__file__).parents[2]
KILL_PROCESS = "import os; os.kill(os.getpid(), 9)"


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    return FakeJetson(tmp_path / "board", monkeypatch)


@pytest.fixture
def no_driver(monkeypatch):
    def fail_to_load(name):
        raise OSError(name)

    monkeypatch.setattr(inference, "ctypes", SimpleNamespace(CDLL=fail_to_load))


def get_severities(results):
    return [result.severity for result in results]


def install_fake_distribution(directory, name):
    dist_info = directory / f"{name.replace('-', '_')}-1.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")


def run_failing_launcher(override_directory):
    """Run the installed entry point with `override_directory` first on sys.path."""
    argv = [sys.executable, "-c", "from wildfire_edge_start import doctor; exit(doctor())"]
    environment = {**os.environ, "PYTHONPATH": f"{override_directory}:{REPOSITORY_ROOT}"}
    process = subprocess.run(argv, env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr == ""
    return process.stdout


def test_doctor_requires_a_driver_only_if_there_is_a_gpu(tmp_path, monkeypatch, no_driver):
    monkeypatch.setattr("wildfire_edge.jetson.board.ROOT", tmp_path)
    output = run_cli("doctor")
    for expected in ("no NVIDIA GPU", "gives a mask", "Problems: none"):
        assert expected in output
    (pci_device := tmp_path / "sys/bus/pci/devices/0").mkdir(parents=True)
    (pci_device / "vendor").write_text("0x10de\n")
    (pci_device / "class").write_text("0x030000\n")
    assert "Remedy: Install NVIDIA's driver" in run_cli("doctor", exit_code=1)


def test_doctor_prints_a_fix_for_each_problem_and_continues_after_an_exception(
    jetson, monkeypatch, no_driver
):
    jetson.write_file("etc/nv_tegra_release", "# R35 (release), REVISION: 6.0, GCID: 1")
    jetson.write_file(THROTTLE_STATE_FILE, "1")
    jetson.write_file("proc/device-tree/compatible", "nvidia,p3701-0005\0nvidia,tegra234\0")
    jetson.write_script("gst-inspect-1.0", "exit 1")
    monkeypatch.setattr(cameras, "_can_build_pipeline", lambda pipeline: True)
    monkeypatch.setattr(system, "check_packages", lambda: 1 / 0)
    output = run_cli("doctor", exit_code=1)
    for expected in ("too old", "THROTTLED by heat", "nvidia-l4t-cuda", "ZeroDivision", "encoder"):
        assert expected in output
    assert all("Remedy: " in section for section in output.split("PROBLEM")[1:])
    assert "Problems: 5." in output


@pytest.mark.parametrize(("engines", "expected"), [((), "PROBLEM"), (("fp16",), "note")])
def test_check_onnxruntime_reports_offline_cores_and_the_power_mode_to_use(
    jetson, monkeypatch, engines, expected
):
    jetson.write_file("cpu/online", "0-3")
    jetson.write_file("cpu/present", "0-5")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(onnx_runtime, "_CPU_SYSFS_DIRECTORY", jetson.root / "cpu")
    monkeypatch.setattr(onnx_runtime, "_NVPMODEL_CONFIG_PATH", jetson.root / "etc/nvpmodel.conf")
    monkeypatch.setattr(onnx_runtime, "get_onnxruntime_version", lambda: "1.23.2")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # Any import now raises ImportError.
    (result,) = inference.check_onnxruntime(SimpleNamespace(engines=engines))
    assert result.severity == expected
    assert "cores 0-3 of 0-5 are online" in result.message
    assert "'sudo nvpmodel -m 2' (MAXN_SUPER)" in result.fix
    assert "15W" not in result.fix


@pytest.mark.parametrize("module", [None, ModuleType("onnxruntime")], ids=["missing", "empty"])
def test_check_onnxruntime_reports_a_broken_package(monkeypatch, module):
    monkeypatch.setitem(sys.modules, "onnxruntime", module)
    (result,) = inference.check_onnxruntime(SimpleNamespace(engines=()))
    assert result.severity == "PROBLEM"
    assert result.message.startswith("onnxruntime does not load")
    assert "install onnxruntime" in result.fix


@pytest.mark.parametrize(
    "manifest_fields",
    [
        {"thermal_kinds": (ThermalKind.PICTURE,), "cameras": ("tir",)},
        {"thermal_kinds": (ThermalKind.COUNTS,), "cameras": ("both",)},
        {"thermal_kinds": (), "cameras": ("rgb",)},
    ],
)
def test_check_network_uses_inputs_that_the_model_was_trained_on(tmp_path, manifest_fields):
    model = write_modified_model(tmp_path / "tuned.onnx", **manifest_fields)
    assert get_severities(inference.check_network(str(model))) == ["ok"]


@pytest.mark.parametrize(("free_gb", "expected"), [(1.5, "PROBLEM"), (10, "note"), (50, "ok")])
def test_check_free_space_grades_the_recording_disk(jetson, monkeypatch, free_gb, expected):
    assert not list(system.check_free_space())
    jetson.write_file("var/lib/wildfire-edge/recordings/flight-0001.mcap", "")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free_gb * 1e9))
    assert get_severities(system.check_free_space()) == [expected]


def test_check_packages_reports_conflicts_only_within_one_directory(tmp_path, monkeypatch):
    install_fake_distribution(tmp_path / "venv", "onnxruntime-gpu")
    install_fake_distribution(tmp_path / "system", "onnxruntime")
    for directory in ("system", "venv"):
        monkeypatch.syspath_prepend(tmp_path / directory)
    assert next(system.check_packages()).severity == "ok"
    install_fake_distribution(tmp_path / "both", "onnxruntime")
    install_fake_distribution(tmp_path / "both", "onnxruntime-gpu")
    monkeypatch.syspath_prepend(tmp_path / "both")
    conflict = next(system.check_packages())
    assert conflict.severity == "PROBLEM"
    assert "uninstall -y onnxruntime onnxruntime-gpu &&" in conflict.fix
    assert conflict.fix.endswith("install onnxruntime-gpu")


def test_check_packages_reports_a_broken_pyav(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    (problem,) = (result for result in system.check_packages() if result.severity == "PROBLEM")
    assert problem.message.startswith("av does not load")


def test_launcher_lists_broken_dependencies_if_the_package_cannot_be_imported(tmp_path):
    # Uninstalling one of two conflicting distributions leaves an empty package like this one.
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime/__init__.py").touch()
    (tmp_path / "cv2.py").write_text(KILL_PROCESS)
    output = run_failing_launcher(tmp_path)
    assert output.count("PROBLEM") == output.count("Remedy: ") == 2
    assert "onnxruntime does not load: ImportError" in output
    assert "opencv-python-headless does not load: it crashes" in output


def test_launcher_reports_a_check_that_crashes(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import platform; platform.platform = lambda: exec({KILL_PROCESS!r})"
    )
    assert "crashed (Killed)" in run_failing_launcher(tmp_path)


@pytest.mark.parametrize(
    ("state", "unit_state", "status", "expected"),
    [
        ("active", "enabled", "OK  no fire | backend tensorrt", ["ok"]),
        ("active", "disabled", "OK  no fire | backend tensorrt", ["ok", "PROBLEM"]),
        ("active", "enabled", "OK  no fire | backend cpu", ["PROBLEM"]),
        ("active", "enabled", "BLIND  CANNOT SEE | backend tensorrt", ["PROBLEM"]),
        ("activating", "enabled", "OK  no fire | backend tensorrt", ["PROBLEM"]),
        ("inactive", "disabled", "", ["note"]),
    ],
)
def test_check_service_grades_unit_state_and_status(jetson, state, unit_state, status, expected):
    jetson.write_file("etc/systemd/system/wildfire-edge.service", "[Unit]")
    output = f"ActiveState={state}\nUnitFileState={unit_state}\nStatusText={status}\nNRestarts=3"
    jetson.write_script("systemctl", f"echo '{output}'")
    assert get_severities(system.check_service()) == expected


def test_describe_camera_lists_supported_and_selected_modes(jetson):
    boson = V4l2Device(Path("/dev/not-plugged-in"), "Boson", "usb-1", "0", "09cb:4007")
    modes = [
        CaptureMode(code, (640, 512), Fraction(hz)) for code in ("YU12", "Y16 ") for hz in (60, 30)
    ]
    (link := jetson.root / "dev/wildfire/tir").parent.mkdir(parents=True)
    link.symlink_to(boson.path)
    assert cameras.describe_camera("cam0", boson, modes).message.splitlines()[1:] == [
        f"Stable name: {link}",
        "As --tir: Y16 640x512 at 30 Hz",
        "Supports YU12 Y16: 640x512 at 60 Hz",
    ]
    bayer_modes = [CaptureMode("RG10", (1920, 1080), Fraction(30))]
    assert cameras.describe_camera("cam0", boson, bayer_modes).severity == "PROBLEM"
    csi_sensor = V4l2Device(boson.path, "imx219", "platform:tegra-capture-vi:1", "0")
    assert "csi0" in cameras.describe_camera("cam0", csi_sensor, bayer_modes).fix
