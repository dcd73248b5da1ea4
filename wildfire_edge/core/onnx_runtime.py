"""Import ONNX Runtime lazily, and only where it cannot abort the process.

On aarch64, ONNX Runtime before 1.27 sizes a table by the number of online CPU cores and indexes it
by Linux CPU number. With a core offline it raises SIGABRT at import or at the first session, which
Python cannot catch. Many Jetson power modes take cores offline, and JetPack 6.2's Python 3.10 gets
ONNX Runtime 1.23.2.
"""

import importlib
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from wildfire_edge.core.errors import BackendError

_CPU_SYSFS_DIRECTORY = Path("/sys/devices/system/cpu")
_NVPMODEL_CONFIG_PATH = Path("/etc/nvpmodel.conf")
_DISTRIBUTION_NAMES = ("onnxruntime", "onnxruntime-gpu")
_FIRST_FIXED_VERSION = (1, 27)


def import_onnxruntime() -> ModuleType:
    """Import and return the `onnxruntime` module. No other code imports it directly.

    Raises:
        BackendError: If it would abort the process, is not installed or fails to load.
    """
    _check_offline_cores()
    try:
        return importlib.import_module("onnxruntime")
    except ImportError as error:
        raise BackendError(f"onnxruntime does not load ({error}). Run wf-doctor.") from error


def create_session(model: Path | bytes, options: Any, providers: Sequence[Any]) -> Any:
    """Create an `onnxruntime.InferenceSession` from a path or a serialized model.

    Raises:
        BackendError: If ONNX Runtime is unusable or rejects the model.
    """
    onnxruntime = import_onnxruntime()
    try:
        return onnxruntime.InferenceSession(model, options, providers)
    except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class.
        name = "the model" if isinstance(model, bytes) else model
        raise BackendError(f"Cannot load {name} as ONNX. Export it again. ({error})") from error


def get_onnxruntime_version() -> str | None:
    """Return the installed version without importing the library, or None if there is none."""
    from importlib import metadata  # Slow to import, and rarely needed.

    for name in _DISTRIBUTION_NAMES:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def _check_offline_cores() -> None:
    if platform.machine() != "aarch64":
        return
    try:
        online, present = (
            (_CPU_SYSFS_DIRECTORY / name).read_text().strip() for name in ("online", "present")
        )
    except OSError:  # No sysfs, as in some containers.
        return
    if online == present or (version := get_onnxruntime_version()) is None:
        return
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _FIRST_FIXED_VERSION:
        raise BackendError(
            f"ONNX Runtime {version} aborts the process when a CPU core is offline, and only "
            f"cores {online} of {present} are online. {_suggest_power_mode()} A TensorRT engine "
            "runs in any power mode, and 'wf-export --engine fp16' builds the bundled model's."
        )


def _suggest_power_mode() -> str:
    """Name the nvpmodel power modes that keep every core online."""
    try:
        config = re.sub(r"#.*", "", _NVPMODEL_CONFIG_PATH.read_text(errors="replace"))
    except OSError:
        config = ""
    modes = re.findall(r"<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)\s*>([^<]*)", config)
    commands = [
        f"'sudo nvpmodel -m {mode_id}' ({name})"
        for mode_id, name, settings in modes
        if not re.search(r"CPU_ONLINE\s+CORE_\d+\s+0\b", settings)
    ]
    choices = " or ".join(commands) or "on a Jetson, MAXN (see 'sudo nvpmodel -p --verbose')"
    return f"Choose a power mode with every core online: {choices}."
