"""Console script entry points, outside the package because importing it is slow and can fail.

This module uses only the standard library. wf-doctor runs its checks in subprocesses, so that it
can report a crash.
"""

import shlex
import signal
import subprocess
import sys
from functools import partial
from importlib import import_module

# Each probe imports a name: a package whose files were deleted by the uninstall of a conflicting
# distribution still imports, as an empty namespace package.
IMPORT_PROBES = {
    "numpy": "from numpy import ndarray",
    "opencv-python-headless": "from cv2 import remap",
    "onnxruntime": "from onnxruntime import InferenceSession",
    "av": "from av import VideoFrame",
    "natsort": "from natsort import natsorted",
    "pillow": "from PIL import Image",
    "platformdirs": "from platformdirs import user_data_path",
    "psutil": "from psutil import Process",
    "pydantic": "from pydantic import ConfigDict, field_validator",
    "protobuf": "from google.protobuf.unknown_fields import UnknownFieldSet",
    "ruamel.yaml": "from ruamel.yaml import YAML",
    "tifffile": "from tifffile import TiffFile",
    "beautifulsoup4": "from bs4.dammit import UnicodeDammit",
    "rich": "from rich.console import Console",
    "typer": "from typer import Typer",
}
CONFLICTING_DISTRIBUTION_PREFIXES = {
    "onnxruntime": "onnxruntime",
    "opencv-python-headless": "opencv-",
}
"""The name prefix of the distributions that install the same files as each package."""
PIP_COMMAND = shlex.join([sys.executable, "-m", "pip"])


def launch_command(command: str) -> int:
    """Import and run `wildfire_edge.cli.<command>`. Return the exit code."""
    # An extension module's import turns KeyboardInterrupt into another exception. There is nothing
    # to clean up yet, so let SIGINT terminate the process.
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        app = import_module(f"wildfire_edge.cli.{command}").app
    except (ImportError, AttributeError) as error:
        print(f"Error: wildfire-edge does not load ({error}). Run wf-doctor.", file=sys.stderr)
        return 1
    signal.signal(signal.SIGINT, previous_handler)
    return app()


bench = partial(launch_command, "bench")
calibrate = partial(launch_command, "calibrate")
evaluate = partial(launch_command, "evaluate")
export = partial(launch_command, "export")
run = partial(launch_command, "run")
train = partial(launch_command, "train")


def find_conflicting_distributions(package: str) -> dict[str, str]:
    """Map the installed distributions that provide `package` to their versions.

    Only the first `sys.path` entry with a match counts, since it shadows the later ones.
    """
    from importlib import metadata  # Too slow to import before SIGINT is reset.

    prefix = CONFLICTING_DISTRIBUTION_PREFIXES[package]
    for directory in sys.path:
        versions = {
            distribution.name: distribution.version
            for distribution in metadata.distributions(path=[directory])
            if (distribution.name or "").lower().startswith(prefix)
        }
        if versions:
            return dict(sorted(versions.items()))
    return {}


def format_reinstall_command(package: str) -> str:
    """Format the shell command that removes conflicting distributions and installs `package`."""
    names = (
        list(find_conflicting_distributions(package))
        if package in CONFLICTING_DISTRIBUTION_PREFIXES
        else []
    )
    replacement = "onnxruntime-gpu" if "onnxruntime-gpu" in names else package
    conflicts = " ".join(names or [package])
    return f"{PIP_COMMAND} uninstall -y {conflicts} && {PIP_COMMAND} install {replacement}"


def _build_python_command(code: str) -> list[str]:
    return [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; {code}"]


def _run_probe(code: str) -> str | None:
    """Run `code` in a subprocess. Return why it failed, or None if it succeeded."""
    process = subprocess.run(
        _build_python_command(code), capture_output=True, text=True, errors="replace"
    )
    if process.returncode < 0:
        return f"it crashes ({signal.strsignal(-process.returncode)})"
    if process.returncode:
        return process.stderr.strip().rpartition("\n")[2] or f"exit code {process.returncode}"
    return None


def _print_problem(topic: str, detail: str, fix: str) -> None:
    print(f"PROBLEM  {topic:<11}{detail}\n{'':20}Remedy: {fix}", flush=True)


def doctor() -> int:
    """Run wf-doctor in a subprocess, diagnosing import failures and crashes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The terminal signals the subprocesses too.
    if reason := _run_probe("import wildfire_edge.cli.doctor"):
        failures = {
            name: error for name, probe in IMPORT_PROBES.items() if (error := _run_probe(probe))
        }
        for name, error in failures.items():
            _print_problem(
                "packages", f"{name} does not load: {error}", format_reinstall_command(name)
            )
        if not failures:
            fix = f"In the wildfire-edge directory, run: {PIP_COMMAND} install --force-reinstall ."
            _print_problem("packages", f"wildfire-edge does not load: {reason}", fix)
        print("Nothing else can be checked until that is fixed.")
        return 1
    command = _build_python_command(
        f"sys.argv = {sys.argv!r}; import {__name__}; {__name__}.launch_command('doctor')"
    )
    if (code := subprocess.run(command).returncode) >= 0:
        return code
    _print_problem(
        "crash",
        f"The check after the last one shown crashed ({signal.strsignal(-code)}).",
        "Reinstall that component. For a traceback, run: PYTHONFAULTHANDLER=1 wf-doctor",
    )
    return 1
