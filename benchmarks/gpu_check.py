"""Run every test and benchmark that needs an NVIDIA GPU.

    python -m benchmarks.gpu_check OUTPUT_DIRECTORY --yolo DIR [--data DIR] [--steps NAME ...]

The most informative steps run first, each with a timeout; the two that compile PyTorch peers take
minutes each. Each step's log and report, and summary.json, are written as soon as it ends. A step
that misses a speed target fails.
`--rehearse` runs the same steps with no GPU, on the CPU backend and the fake CUDA driver.
benchmarks/gpu_bundle.py packs what an offline machine needs.
"""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from wildfire_edge import WildfireError
from wildfire_edge.runtime.backends.selection import get_gpu_name
from wildfire_edge.runtime.backends.tensorrt import list_installed_libraries

ROOT = Path(__file__).parents[1]
REHEARSAL_TIMEOUT_FACTOR = 5


@dataclass(frozen=True)
class Step:
    """One subprocess of the check."""

    name: str
    timeout_s: int
    command: list[str]
    skip_reason: str | None = None


def list_steps(arguments: argparse.Namespace, scratch_directory: Path) -> list[Step]:
    """Return the steps in the order in which they run."""
    output_directory, is_rehearsal = arguments.output_directory, arguments.rehearse
    backend = "cpu" if is_rehearsal else "cuda"
    python = [sys.executable, "-m"]
    pytest = [*python, "pytest", "-n0", "-q", "--tb=short", "tests/runtime/gpu"]
    no_gpu = "needs a GPU" if is_rehearsal else None
    no_tensorrt = no_gpu or (None if list_installed_libraries() else "TensorRT is not installed")
    no_sanitizer = None if shutil.which("compute-sanitizer") else "compute-sanitizer is not on PATH"
    flame3 = Path(arguments.data or "", "evaluate-only/flame3")

    def build_cli_command(name: str, *options: str) -> list[str]:
        return [sys.executable, "-c", f"from wildfire_edge.cli.{name} import app; app()", *options]

    def build_benchmark_step(name: str, timeout_s: int, module: str, *options: str) -> Step:
        command = [*python, f"benchmarks.{module}", f"--json={output_directory / name}.json"]
        return Step(name, timeout_s, [*command, *options])

    def build_peer_step(model: str, timeout_s: int) -> Step:
        options = [f"--backend={backend}", f"--yolo={arguments.yolo}", "--models", model]
        frame_count = 2 if is_rehearsal else 500 if model == "bundled" else 100
        return build_benchmark_step(model, timeout_s, "speed", *options, f"--frames={frame_count}")

    real_frames = [f"--rgb={flame3 / 'rgb'}", f"--tir={flame3 / 'celsius'}"]
    sinks = ["--sinks", f"--frames={10 if is_rehearsal else 300}", "--overwrite"]
    training = ["--simulate=18", f"--max-steps={2 if is_rehearsal else 40}", "--labelled-share=1/2"]
    return [
        Step("tests", 90, pytest),
        Step(
            "real_frames",
            30,
            build_cli_command("run", f"--backend={backend}", *real_frames),
            None if arguments.data else "needs --data",
        ),
        build_peer_step("bundled", 75),
        build_benchmark_step("host_path", 30, "host_path"),
        Step(
            "clm",
            45,
            [*python, "benchmarks.clm_attention", str(output_directory / "clm.json")],
            no_gpu,
        ),
        Step(
            "sinks",
            45,
            build_cli_command("bench", *sinks, f"--json={output_directory / 'sinks.json'}"),
            None if importlib.util.find_spec("av") else "the overlay video needs PyAV",
        ),
        Step(
            "sanitizer",
            60,
            ["compute-sanitizer", "--error-exitcode=1", *pytest, "-k", "features or opencv"],
            no_gpu or no_sanitizer,
        ),
        build_peer_step("bfcnet", 200),
        build_peer_step("limnet", 150),
        Step(
            "training",
            90,
            build_cli_command("train", *training, f"--out={scratch_directory / 'run'}"),
        ),
        Step(
            "tensorrt",
            600,
            [
                *(*python, "benchmarks.speed", "--backend=tensorrt", f"--yolo={arguments.yolo}"),
                f"--json={output_directory / 'tensorrt.json'}",
            ],
            no_tensorrt,
        ),
    ]


def run_step(step: Step, timeout_s: float, log_path: Path, environment: dict[str, str]) -> str:
    """Run one step, and return "passed", "failed" or "timed out"."""
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        return "failed" if process.wait(timeout_s) else "passed"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        if process.poll() is None:  # Compiler workers would otherwise disturb the next step.
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def main() -> int:
    """Run the selected steps. Return 1 if any of them fails or times out."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=lambda text: Path(text).resolve())
    parser.add_argument("--yolo", required=True, type=lambda text: Path(text).resolve())
    parser.add_argument("--data", type=lambda text: Path(text).resolve())
    parser.add_argument("--steps", nargs="+")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    try:
        gpu_name = None if arguments.rehearse else get_gpu_name()
    except WildfireError as error:
        parser.error(f"a GPU or --rehearse is required: {error}")
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict] = {}
    with TemporaryDirectory() as scratch_directory:
        steps = list_steps(arguments, Path(scratch_directory))
        if unknown := set(arguments.steps or ()) - {step.name for step in steps}:
            parser.error(f"unknown steps: {', '.join(sorted(unknown))}")
        environment = os.environ | {
            "PYTHONUNBUFFERED": "1",
            "WF_STORE": scratch_directory,
            "WF_TEST_GPU": "fake" if arguments.rehearse else "real",
            "WF_TEST_DATA": str(arguments.data or ""),
        }
        for step in steps:
            if arguments.steps and step.name not in arguments.steps:
                continue
            start_s, status = time.monotonic(), f"skipped: {step.skip_reason}"
            if step.skip_reason is None:
                timeout_s = step.timeout_s * (REHEARSAL_TIMEOUT_FACTOR if arguments.rehearse else 1)
                log_path = arguments.output_directory / f"{step.name}.log"
                status = run_step(step, timeout_s, log_path, environment)
            results[step.name] = {"status": status, "seconds": round(time.monotonic() - start_s)}
            print(step.name, results[step.name], flush=True)
            summary = json.dumps({"gpu": gpu_name, "steps": results}, indent=2)
            (arguments.output_directory / "summary.json").write_text(summary)
    return int(any(result["status"] in ("failed", "timed out") for result in results.values()))


if __name__ == "__main__":
    raise SystemExit(main())
