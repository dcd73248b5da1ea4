"""Time the GPU backend's host work alone, against one copy of both frames into a staging buffer.

    python -m benchmarks.host_path [--json FILE]

It needs no GPU: a stub CUDA driver returns immediately from every call, so the times include
validation, statistics, staging copies, cuda-python's call overhead and building the result. On a
GPU, part of this work overlaps the upload and the graph.
"""

import argparse
import ctypes
import json
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

import numpy as np

from benchmarks.speed import Comparison, copy_to_pools, format_row, run_comparison
from wildfire_edge import Segmenter
from wildfire_edge.bench.frames import simulate_frame_pairs
from wildfire_edge.bench.system_info import describe_machine
from wildfire_edge.runtime.backends import selection
from wildfire_edge.runtime.backends.gpu import GpuBackend
from wildfire_edge.runtime.model_store import ModelFiles

FRAME_COUNT = 1000
# The maximum ratios of Segmenter's host time to the copy's time.
MAX_PAGEABLE_RATIO, MAX_PINNED_RATIO = 1.5, 0.5
_NULL_DRIVER_SOURCE = b"""
#include <stdlib.h>
#include <string.h>
static int succeed() { return 0; }
static int allocate(void** out, size_t size) { return *out = calloc(1, size), 0; }
static int get_name(char* out) { return strcpy(out, "null driver"), 0; }
static int get_version(int* out) { return *out = 99000, 0; }
static int get_attribute(int* out, int key) { return *out = key == 75 ? 8 : key == 76 ? 7 : 0, 0; }
static int get_device_pointer(void** out, void* host) { return *out = host, 0; }
static int create_handle(void** out) { return *out = (void*)16, 0; }
int cuGetProcAddress_v2(const char* name, void** function) {
  *function = !strcmp(name, "cuMemAlloc") || !strcmp(name, "cuMemHostAlloc") ? (void*)allocate
              : !strcmp(name, "cuDeviceGetName")           ? (void*)get_name
              : !strcmp(name, "cuDriverGetVersion")        ? (void*)get_version
              : !strcmp(name, "cuDeviceGetAttribute")      ? (void*)get_attribute
              : !strcmp(name, "cuMemHostGetDevicePointer") ? (void*)get_device_pointer
              : !strcmp(name, "cuStreamCreate")            ? (void*)create_handle
                                                           : (void*)succeed;
  return 0;
}
"""


def load_null_driver() -> None:
    """Load a libcuda.so.1 that allocates host memory and does nothing else."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "libcuda.so.1")
        options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(["gcc", *options], input=_NULL_DRIVER_SOURCE, check=True)
        ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def open_null_segmenter(tir_units: str) -> Segmenter:
    """Open a Segmenter on the real GPU backend, with a network that enqueues nothing."""
    network = SimpleNamespace(description="no network", enqueue=lambda: None, close=lambda: None)

    def open_backend(files: ModelFiles, notes: list[str]) -> GpuBackend:
        return GpuBackend("cuda", files.manifest.replace(precision="fp16"), lambda *_: network)

    # The null driver downloads nothing, so the graph's self-check needs constant logits.
    with (
        mock.patch.object(selection, "_open_cuda", open_backend),
        mock.patch.object(GpuBackend, "get_logits", return_value=np.zeros(1)),
    ):
        return Segmenter(backend="cuda", tir_units=tir_units, tiles=0)


def copy_frames(staging: list[np.ndarray], *frames: np.ndarray) -> None:
    """Copy each frame into its staging buffer, on one core."""
    for buffer, frame in zip(staging, frames, strict=True):
        np.copyto(buffer, frame)


def main() -> int:
    """Run the comparisons. Return 1 if a ratio exceeds its limit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    load_null_driver()
    pairs, rows = simulate_frame_pairs((1920, 1080), (640, 512)), []
    copy = partial(copy_frames, copy_to_pools(pairs)[0]), pairs
    for tir_units in ("centikelvin", "counts"):
        with open_null_segmenter(tir_units) as segmenter:
            for memory, frames, max_ratio in (
                ("pageable", pairs, MAX_PAGEABLE_RATIO),
                ("pinned", copy_to_pools(pairs), MAX_PINNED_RATIO),
            ):
                name = f"host work ({tir_units}, {memory}) vs one copy"
                comparison = Comparison(name, (segmenter, frames), copy, round(1 / max_ratio, 3))
                rows.append(run_comparison(comparison, FRAME_COUNT))
                print(format_row(rows[-1]), flush=True)
    if arguments.json:
        report = {"data": "simulated", "machine": describe_machine(), "rows": rows}
        arguments.json.write_text(json.dumps(report, indent=2))
    return 0 if all(row["passed"] for row in rows) else 1


if __name__ == "__main__":
    raise SystemExit(main())
