"""Benchmark the wf-run process: on live simulated cameras with --out, and on video files.

    python -m benchmarks.live [JSON_FILE]

The cameras are simulated flights, played at their real frame rates through GStreamer.
"""

import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.helpers import read_frame_log, write_video
from tests.support.live import WfRunProcess, run_silent_server
from wildfire_edge.bench.frames import simulate_frame_pairs
from wildfire_edge.bench.report import LatencyStats
from wildfire_edge.bench.system_info import describe_machine

LIVE_DURATION_S = 20
RGB_RATE_HZ, TIR_RATE_HZ = 30, 9
VIDEO_REPEAT_COUNT = 30
_UNITS_OPTION = "--tir-units=centikelvin"


def create_looping_source(
    path_prefix: Path, frames: list[np.ndarray], pixel_format: str, rate_hz: int
) -> str:
    """Write `frames` as raw files, and return a GStreamer pipeline that loops over them."""
    for index, pixels in enumerate(frames):
        pixels.tofile(f"{path_prefix}{index}")
    height, width = frames[0].shape[:2]
    return (
        f"multifilesrc location={path_prefix}%d loop=true ! "
        f"rawvideoparse format={pixel_format} width={width} height={height} framerate={rate_hz}/1"
    )


def read_peak_resident_mb(pid: int) -> int:
    """Return the process's peak resident set size."""
    kibibytes = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return round(int(kibibytes) * 1024 / 1e6)


def measure_stop_time_s(run: WfRunProcess) -> float:
    """Return the time from SIGTERM to the process's exit."""
    start_s = time.monotonic()
    run.stop(signal.SIGTERM)
    return round(time.monotonic() - start_s, 2)


def measure_live_run(directory: Path, rgb: list[np.ndarray], tir: list[np.ndarray]) -> dict:
    """Measure latency, drops, memory and stop time on two live sources."""
    rgb_source = create_looping_source(directory / "rgb", rgb, "rgb", RGB_RATE_HZ)
    tir_source = create_looping_source(directory / "tir", tir, "gray16-le", TIR_RATE_HZ)
    with WfRunProcess(directory, "--rgb", rgb_source, "--tir", tir_source, _UNITS_OPTION) as run:
        run.wait_for_state("ok")
        time.sleep(LIVE_DURATION_S)
        peak_mb = read_peak_resident_mb(run.process.pid)
        stop_s = measure_stop_time_s(run)
    # Skip the first second, which builds the remap tables.
    records = read_frame_log(run.output_directory)[TIR_RATE_HZ:]
    return {
        "results": len(records),
        "ok": sum(record["state"] == "ok" for record in records),
        "dropped": records[-1]["dropped"] - records[0]["dropped"],
        "capture_to_mask_ms": LatencyStats.from_samples(
            [record["latency_ms"] for record in records]
        ).model_dump(),
        "peak_resident_mb": peak_mb,
        "stop_s": stop_s,
    }


def measure_hung_source(directory: Path) -> dict:
    """Measure the stop time while an RTSP server accepts connections and sends nothing."""
    with (
        run_silent_server() as (port, _),
        WfRunProcess(directory, "--rgb", f"rtsp://127.0.0.1:{port}/a") as run,
    ):
        run.wait_for_state("blind")
        return {"stop_s": measure_stop_time_s(run)}


def measure_video_run(directory: Path, rgb: list[np.ndarray], tir: list[np.ndarray]) -> dict:
    """Measure start-up time, throughput and memory on two video files."""
    rgb_video = write_video(
        directory / "rgb.mp4", rgb * VIDEO_REPEAT_COUNT, RGB_RATE_HZ, codec="libx264"
    )
    tir_video = write_video(directory / "tir.mkv", tir * VIDEO_REPEAT_COUNT, RGB_RATE_HZ)
    start_s = time.monotonic()
    with WfRunProcess(directory, "--rgb", rgb_video, "--tir", tir_video, _UNITS_OPTION) as run:
        run.wait_for_state("ok")
        first_mask_s, peak_mb = time.monotonic(), 0
        # Stop sampling before the end, because /proc has no memory figures for an exited process.
        log_path, last_sampled_count = (
            run.output_directory / "frames.jsonl",
            len(rgb) * (VIDEO_REPEAT_COUNT - 5),
        )
        while (
            run.process.poll() is None and log_path.read_bytes().count(b"\n") < last_sampled_count
        ):
            peak_mb = read_peak_resident_mb(run.process.pid)
            time.sleep(0.25)
        if run.process.wait():
            raise subprocess.CalledProcessError(run.process.returncode, run.console_output)
    rate_hz = (len(read_frame_log(run.output_directory)) - 1) / (time.monotonic() - first_mask_s)
    return {
        "first_mask_s": round(first_mask_s - start_s, 2),
        "frames_per_s": round(rate_hz, 1),
        "peak_resident_mb": peak_mb,
    }


def main() -> None:
    """Run the three measurements, and print the report as JSON."""
    rgb, tir = map(list, zip(*simulate_frame_pairs((1920, 1080), (640, 512)), strict=True))
    with tempfile.TemporaryDirectory() as root:
        directories = [Path(tempfile.mkdtemp(dir=root)) for _ in range(3)]
        report = {
            "data": "simulated",
            "live": measure_live_run(directories[0], rgb, tir),
            "hung_source": measure_hung_source(directories[1]),
            "recorded": measure_video_run(directories[2], rgb, tir),
            "machine": describe_machine(),
        }
    text = json.dumps(report, indent=2)
    print(text)
    for path in sys.argv[1:]:
        Path(path).write_text(text)


if __name__ == "__main__":
    main()
