"""Check the board, the Python packages, the systemd service and free disk space."""

import platform
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec

from wildfire_edge.core.errors import WildfireError, format_install_hint
from wildfire_edge.doctor.check_result import CheckResult, make_note, make_ok, make_problem
from wildfire_edge.jetson import board, tegrastats
from wildfire_edge_start import (
    CONFLICTING_DISTRIBUTION_PREFIXES,
    find_conflicting_distributions,
    format_reinstall_command,
)

JETSON_SETUP_HINT = "In the wildfire-edge directory, run: sudo jetson/setup.sh"
SERVICE_UNIT = "wildfire-edge.service"
_STATE_DIRECTORY = "var/lib/wildfire-edge"
# Enough for a few minutes and for an hour of recording. See docs/recording.md.
_MIN_FREE_GB, _RECOMMENDED_FREE_GB = 2, 20
_FLIGHT_MODULES = ("foxglove_schemas_protobuf", "mcap", "pymap3d", "pymavlink", "serial", "shapely")


def get_install_hint(extra: str) -> str:
    """Return the instruction that installs a pip extra on this machine."""
    return JETSON_SETUP_HINT if board.find_jetson() else format_install_hint(extra)


def check_board() -> Iterator[CheckResult]:
    """Check a Jetson's release and throttling state, or describe any other platform."""
    if not (jetson := board.find_jetson()):
        yield make_ok(f"Not a Jetson: {platform.platform()}, Python {platform.python_version()}")
        return
    if jetson.l4t_version and jetson.l4t_version < board.MIN_L4T_VERSION:
        yield make_problem(f"{jetson} is too old", "Flash JetPack 6.2 or 7.")
    else:
        yield make_ok(f"{jetson}, Python {platform.python_version()}")
    try:
        with closing(tegrastats.read_samples(0.2, threading.Event())) as samples:
            sample = next(samples)
    except WildfireError as error:
        yield make_note(
            f"No power telemetry: {error}", "sudo apt install --reinstall nvidia-l4t-tools"
        )
        return
    if sample.throttled_by:
        yield make_problem(
            sample.format_summary(), "Check the fan, airflow and power supply rating."
        )
    else:
        yield make_ok(sample.format_summary())
    if event_count := board.count_overcurrent_events():
        yield make_note(
            f"Overcurrent or undervoltage has throttled the clocks {event_count} times since boot",
            "If the count grows under load, use a stronger power supply or a lower nvpmodel mode.",
        )


def check_packages() -> Iterator[CheckResult]:
    """Check for conflicting distributions, a broken PyAV and a missing `flight` extra."""
    for package in CONFLICTING_DISTRIBUTION_PREFIXES:
        installed = [
            f"{name} {version}" for name, version in find_conflicting_distributions(package).items()
        ]
        if len(installed) > 1:
            message = f"{' and '.join(installed)} overwrite each other"
            yield make_problem(message, format_reinstall_command(package))
        elif installed:
            yield make_ok(installed[0])
    try:
        import_module("av")  # The rest of the package imports it only to open a video.
    except ImportError as error:
        yield make_problem(f"av does not load: {error}", format_reinstall_command("av"))
    if missing := [name for name in _FLIGHT_MODULES if not find_spec(name)]:
        message = f"MAVLink, maps and recordings require {', '.join(missing)}"
        is_jetson = bool(board.find_jetson())
        yield make_problem(message, get_install_hint("flight"), is_required=is_jetson)


def check_free_space() -> Iterator[CheckResult]:
    """Check the service's free disk space. Old recordings are never deleted automatically."""
    if not (directory := board.ROOT / _STATE_DIRECTORY).is_dir():
        return
    free_gb = shutil.disk_usage(directory).free / 1e9
    message = f"{free_gb:.1f} GB is free for recordings"
    if free_gb < _RECOMMENDED_FREE_GB:
        fix = f"Move old recordings out of {directory}."
        yield make_problem(message, fix, is_required=free_gb < _MIN_FREE_GB)
    else:
        yield make_ok(message)


def check_service() -> Iterator[CheckResult]:
    """Check that the service, if installed, is healthy, uses the GPU and starts at boot."""
    if not board.read_system_file(f"etc/systemd/system/{SERVICE_UNIT}"):
        return
    names = "ActiveState,UnitFileState,StatusText,NRestarts"
    command = ["systemctl", "show", SERVICE_UNIT, f"--property={names}"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10)
    if not process.stdout:
        yield make_note(f"systemctl failed: {process.stderr.strip()}")
        return
    properties = dict(line.partition("=")[::2] for line in process.stdout.splitlines())
    state, status = properties["ActiveState"], properties["StatusText"]
    log_hint = f"Read the log with: journalctl -b -u {SERVICE_UNIT}"
    if state == "inactive":
        yield make_note("Not running", f"sudo systemctl enable --now {SERVICE_UNIT}")
    elif state != "active":
        yield make_problem(f"Not ready ({state}, {properties['NRestarts']} restarts)", log_hint)
    elif not status.startswith("OK"):
        fix = f"Check the cameras in /etc/wildfire-edge/service.env. {log_hint}"
        yield make_problem(status, fix)
    elif status.endswith("backend cpu") and board.find_jetson():
        fix = f"Rebuild the engine, then run: sudo systemctl restart {SERVICE_UNIT}"
        yield make_problem(status, fix)
    else:
        yield make_ok(status)
    if state == "active" and properties["UnitFileState"] != "enabled":
        yield make_problem("Not enabled at boot", f"sudo systemctl enable {SERVICE_UNIT}")
