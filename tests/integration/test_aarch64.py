"""JetPack 6.2's aarch64 wheels under qemu-user, on a simulated board with CPU cores offline.

.ci/jetson creates the environment and sets WF_TEST_AARCH64 to its prefix.
"""

import os
import signal
import subprocess
from pathlib import Path

import pytest

PREFIX = os.environ.get("WF_TEST_AARCH64")
pytestmark = pytest.mark.skipif(not PREFIX, reason="run by .ci/jetson, which sets WF_TEST_AARCH64")

CORE_COUNT = 8
NVPMODEL_CONFIG = """
< POWER_MODEL ID=0 NAME=MAXN >
CPU_ONLINE CORE_4 1
< POWER_MODEL ID=2 NAME=15W >
CPU_ONLINE CORE_4 0
"""
# There is no GPU or TensorRT under emulation, so the builder is a stub and loading the engine
# stops where it opens the CUDA driver.
ENGINE_SCRIPT = """
import importlib, sys, types
from wildfire_edge import Segmenter, WildfireError
from wildfire_edge.export import engines, export_model, workflow

for name in ("cli.run", "cli.export", "cli.bench", "cli.doctor", "export.plugin_benchmark"):
    importlib.import_module(f"wildfire_edge.{name}")
trt = types.SimpleNamespace(__name__="tensorrt_rtx", __version__="1")
workflow.import_tensorrt = lambda: trt
engines.select_builder = lambda: (trt, None)
engines.build_plan = lambda *arguments: b"plan"
print("built", export_model(engine="fp16")[-1].name)
for backend in ("tensorrt", "cpu"):
    try:
        Segmenter(backend=backend)
    except WildfireError as error:
        print(error)
print("imported onnxruntime:", "onnxruntime" in sys.modules)
"""


def run_on_board(code, root, online_count):
    """Run Python `code` under qemu-user, which looks for absolute paths in `root` first."""
    cpu_info = "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd42"
    cpu = "sys/devices/system/cpu"
    files = {
        f"{cpu}/present": f"0-{CORE_COUNT - 1}",
        f"{cpu}/possible": f"0-{CORE_COUNT - 1}",
        f"{cpu}/online": f"0-{online_count - 1}",
        f"{cpu}/kernel_max": "255",
        "proc/cpuinfo": "".join(
            f"processor\t: {index}\n{cpu_info}\nCPU revision\t: 1\n\n"
            for index in range(online_count)
        ),
        "etc/nvpmodel.conf": NVPMODEL_CONFIG,
    }
    for index in range(CORE_COUNT):
        files[f"{cpu}/cpu{index}/cpufreq/cpuinfo_max_freq"] = "1984000"
        files[f"{cpu}/cpu{index}/topology/physical_package_id"] = "0"
        files[f"{cpu}/cpu{index}/topology/core_siblings_list"] = f"0-{online_count - 1}"
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"{PREFIX}/aarch64-conda-linux-gnu/sysroot/{name}")
    emulator = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", root]
    emulator += ["-E", f"LD_LIBRARY_PATH={PREFIX}/lib"]
    return subprocess.run(
        [*emulator, f"{PREFIX}/bin/python3.10", "-c", code],
        cwd=root,
        env={**os.environ, "PYTHONPATH": f"{Path(__file__).parents[2]}:{PREFIX}/wheels"},
        capture_output=True,
        text=True,
    )


def test_unguarded_import_aborts_with_offline_cores(tmp_path):
    """Confirm that the simulated board reproduces the failure that the other tests avoid."""
    process = run_on_board("import onnxruntime", tmp_path, online_count=4)
    assert process.returncode == -signal.SIGABRT, process.stderr


def test_guarded_import_succeeds_with_all_cores_online(tmp_path):
    code = "from wildfire_edge.core.onnx_runtime import *; import_onnxruntime().SessionOptions()"
    process = run_on_board(code, tmp_path, online_count=CORE_COUNT)
    assert process.returncode == 0, process.stderr


def test_engine_path_avoids_onnxruntime_with_offline_cores(tmp_path):
    process = run_on_board(ENGINE_SCRIPT, tmp_path, online_count=4)
    assert process.returncode == 0, process.stderr
    built, tensorrt_error, cpu_error, imported = process.stdout.splitlines()
    assert built == "built bfcnet-tiny.fp16.tensorrt_rtx-1.no-gpu.engine"
    assert "NVIDIA driver" in tensorrt_error
    assert "only cores 0-3 of 0-7 are online" in cpu_error
    assert "'sudo nvpmodel -m 0' (MAXN)" in cpu_error
    assert imported == "imported onnxruntime: False"
