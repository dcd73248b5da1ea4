"""Describe the hardware and software on which a benchmark ran."""

import platform
import re
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np
import psutil

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.onnx_runtime import get_onnxruntime_version
from wildfire_edge.core.threads import count_usable_cores
from wildfire_edge.jetson.board import find_jetson, read_power_mode
from wildfire_edge.runtime.backends.selection import get_gpu_name


def describe_machine() -> dict[str, str | int | float | None]:
    """Return the board, CPU, memory, GPU, operating system and library versions."""
    try:
        gpu = get_gpu_name()
    except WildfireError:
        gpu = None
    jetson = find_jetson()
    return {
        **({"board": str(jetson), "power_mode": read_power_mode()} if jetson else {}),
        "cpu": _get_cpu_model(),
        "cores": count_usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "gpu": gpu,
        "system": platform.platform(),
        "python": platform.python_version(),
        "wildfire_edge": _get_package_version(),
        "onnxruntime": get_onnxruntime_version(),
        "opencv": cv2.__version__,
        "numpy": np.__version__,
    }


def _get_cpu_model() -> str:
    """Return the CPU model, or the architecture on ARM, where /proc/cpuinfo has no model name."""
    match = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()


def _get_package_version() -> str:
    distributions = metadata.distributions(name="wildfire-edge")
    return next((distribution.version for distribution in distributions), "source")
