"""Measure the CPU backend's memory use, time to first mask, and latency by resolution.

    python -m benchmarks.footprint [--seconds 60] [--json FILE]

All frames are simulated. Other grids are exported from the checkpoint, which needs PyTorch.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.live import read_peak_resident_mb
from tests.support.live import WF_RUN_ARGV
from wildfire_edge import Segmenter
from wildfire_edge.bench.frames import simulate_frame_pairs
from wildfire_edge.bench.system_info import describe_machine
from wildfire_edge.core.manifest import Size
from wildfire_edge.export import ensure_onnx_model
from wildfire_edge.imaging.image_io import write_image

CASES = [
    *((grid, (1920, 1080)) for grid in ((256, 256), (512, 512), (640, 512), (1280, 1024))),
    *(((640, 512), size) for size in ((1280, 720), (3840, 2160))),
]
ROUNDS = 10
# Runs in a subprocess, to exclude this module's imports. It computes tracks and outlines too.
SEGMENTATION_LOOP = """
import itertools, sys, time, wildfire_edge as wf
pair = wf.read_rgb(sys.argv[1]), wf.read_tir(sys.argv[2])
segment, tracker = wf.Segmenter(backend="cpu", tir_units="centikelvin", tiles=0), wf.Tracker()
for index in itertools.count():
    result = segment(*pair)
    tracker.update(result, index / 30, *pair), [region.outline for region in result.regions]
    print(flush=True)
"""


def measure_time_to_first_mask(directory: Path) -> float:
    """Return the seconds from launching wf-run until its first mask is on disk."""
    output_directory = Path(tempfile.mkdtemp(dir=directory))
    sources = (
        "--rgb",
        directory / "a.jpg",
        "--tir",
        directory / "a.tiff",
        "--tir-units=centikelvin",
    )
    start_s = time.monotonic()
    arguments = [*WF_RUN_ARGV, *sources, "--backend=cpu", "--out", output_directory]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as run:
        while not (output_directory / "masks/a.png").exists():
            if run.poll() is not None:
                raise subprocess.CalledProcessError(run.returncode, run.args)
            time.sleep(0.005)
        return round(time.monotonic() - start_s, 2)


def measure_memory(directory: Path, seconds: float) -> dict:
    """Run the segmentation loop for `seconds` and return its resident memory statistics."""
    arguments = [sys.executable, "-c", SEGMENTATION_LOOP, directory / "a.jpg", directory / "a.tiff"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as loop:
        process, resident_mb, start_s = psutil.Process(loop.pid), [], time.monotonic()
        while time.monotonic() - start_s < seconds and loop.stdout.readline():
            resident_mb.append(round(process.memory_info().rss / 1e6, 1))
        peak_mb = read_peak_resident_mb(loop.pid)
        loop.kill()
    tenth = len(resident_mb) // 10
    return {
        "frames": len(resident_mb),
        "second_tenth_mb": median(resident_mb[tenth : 2 * tenth]),
        "last_tenth_mb": median(resident_mb[-tenth:]),
        "peak_mb": peak_mb,
    }


def measure_latencies(cases: list[tuple[Size, Size]]) -> list[dict]:
    """Return the median latency per (grid, RGB size). Cases are interleaved to even out load."""
    pairs = {size: simulate_frame_pairs(size, (640, 512)) for _, size in cases}
    segmenters = {
        grid: Segmenter(
            ensure_onnx_model(None, grid), backend="cpu", tir_units="centikelvin", tiles=0
        )
        for grid in dict(cases)
    }
    timings = {case: [] for case in cases}
    for _ in range(ROUNDS):
        for grid, size in cases:
            results = [segmenters[grid](*pair) for pair in pairs[size] * 3][2:]
            timings[grid, size] += [
                (result.latency_ms, result.timings_ms["network"]) for result in results
            ]
    medians = {case: np.median(times, axis=0).round(2) for case, times in timings.items()}
    return [
        {"grid": grid, "rgb": size, "p50_ms": total, "network_ms": network}
        for (grid, size), (total, network) in medians.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        frames = simulate_frame_pairs((1920, 1080), (640, 512))[0]
        for file, pixels in zip(("a.jpg", "a.tiff"), frames, strict=True):
            write_image(Path(temporary_directory, file), pixels)
        report = {
            "data": "simulated",
            "first_mask_s": [
                measure_time_to_first_mask(Path(temporary_directory)) for _ in range(5)
            ],
            "memory": measure_memory(Path(temporary_directory), options.seconds),
            "costs": measure_latencies(CASES),
            "machine": describe_machine(),
        }
    print(text := json.dumps(report))
    if options.json:
        options.json.write_text(text)
