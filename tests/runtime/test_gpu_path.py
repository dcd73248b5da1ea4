"""Tests of the GPU path that need no GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fakes.cuda_driver import build_host_source
from tests.support.helpers import require_programs
from wildfire_edge.cuda.clm_plugin.operator import get_workspace_layout
from wildfire_edge.cuda.nvrtc import compile_kernels

BINDINGS = [
    "tensorrt-cu12-bindings==10.3.0",
    "tensorrt-cu12-bindings==10.16.1.11",
    "tensorrt-cu13-bindings==11.4.0.106",
]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_87", "sm_89", "sm_90"])
@pytest.mark.parametrize(
    ("file_name", "defines", "kernel"),
    [
        ("frame.cu", (), "average_blocks"),
        ("frame.cu", ("HALF_TENSORS",), "threshold"),
        ("clm.cu", ("CHANNELS=512", "TOKENS=256"), "attend"),
        ("clm.cu", ("CHANNELS=96", "TOKENS=45"), "correlate"),
    ],
)
def test_kernels_compile(architecture, file_name, defines, kernel):
    binary = compile_kernels(file_name, architecture, defines)
    assert binary.startswith(b"\x7fELF")
    assert f".text.{kernel}".encode() in binary


@pytest.mark.parametrize(("channels", "tokens"), [(96, 45), (512, 256)])
def test_clm_kernels_access_memory_in_bounds_and_aligned(tmp_path, channels, tokens):
    """Run the kernels on the host under ASan and UBSan, with more thread blocks than needed."""
    require_programs("g++")
    _, projection_bytes, score_bytes = get_workspace_layout(channels, tokens)
    sizes = [2 * channels * tokens, 4 * channels**2, projection_bytes, 4, score_bytes]
    main = f"""int main() {{
      void* buffers[5]; int index = 0;
      for (size_t size : {{{", ".join(map(str, sizes))}}})
        posix_memalign(&buffers[index++], 256, size);
      auto [features, weight, projected, gain, scores] = buffers;
      void* first[] = {{features, weight, projected}}; project_launch(600, 64, first);
      void* second[] = {{features, projected, gain, scores}}; correlate_launch(600, 64, second);
      void* third[] = {{features, features, scores, features}}; attend_launch(600, 64, third);
    }}"""
    options = ["-O1", "-std=c++17", "-w", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    defines = [f"-DCHANNELS={channels}", f"-DTOKENS={tokens}", "-DINDEPENDENT_LANES"]
    compiler = ["g++", *options, *defines, "-xc++", "-", "-o", tmp_path / "check"]
    subprocess.run(compiler, input=build_host_source("clm.cu") + main.encode(), check=True)
    subprocess.run([tmp_path / "check"], check=True, env={"ASAN_OPTIONS": "detect_leaks=0"})


def run_pytest_subprocess(*arguments, **environment):
    """Run pytest in a subprocess, since a loaded driver cannot be unloaded."""
    require_programs("g++")
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", *arguments],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "WF_TEST_GPU": "fake", **environment},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-8000:] + process.stderr[-2000:]
    return process.stdout


def test_gpu_tests_pass_on_fake_driver():
    output = run_pytest_subprocess(
        "tests/runtime/gpu", "--ignore=tests/runtime/gpu/test_classic_tensorrt.py"
    )
    assert " passed" in output
    if skips := re.findall(r"^SKIPPED .*", output, re.M):
        pytest.skip(f"the other GPU tests passed, but: {'; '.join(skips)}")


@pytest.mark.parametrize("package", BINDINGS)
def test_classic_tensorrt_calls_match_real_bindings(package, tmp_path):
    if sys.version_info >= (3, 13) and package.endswith("10.3.0"):
        pytest.skip("TensorRT 10.3 has no wheel for this Python")
    install = ["-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path, package]
    subprocess.run([sys.executable, *install], check=True)
    output = run_pytest_subprocess(
        "tests/runtime/gpu/test_classic_tensorrt.py", WF_TEST_BINDINGS=str(tmp_path)
    )
    assert "skipped" not in output
