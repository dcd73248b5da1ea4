"""Generate and inject faults. A fire is in view for exactly the duration of each fault."""

import signal
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from benchmarks.endurance.environment import LoopbackEnvironment
from benchmarks.endurance.run_process import RunProcess, RunRecord

_CAMERA_TARGETS = ("rgb", "tir", "rgb tir")
TARGETS_BY_KIND = {
    "disconnect": _CAMERA_TARGETS,
    "silence": _CAMERA_TARGETS,
    "freeze": _CAMERA_TARGETS,
    "resize": _CAMERA_TARGETS,
    "clock jump": _CAMERA_TARGETS,
    "corrupt": _CAMERA_TARGETS,
    "NaN": ("NaN", "NaN on the fire"),
    "full disk": ("",),
    "blocked sink": (
        "masks",
        "overlay video",
        "MAVLink alerts",
        "ground station's video",
        "map",
        "recording",
        "report",
        "stdout",
    ),
    "backend": ("network outputs NaN", "network hangs", "network fails"),
    "kill -9": ("",),
}
_CLOCK_JUMPS_S = (-3600, -2, -0.2, 0.2, 2, 3600)
_FAULT_SPACING_S = 0.3
_FIRE_MARGIN_S = 0.002  # The encoded exposure time is accurate to 1 ms.


@dataclass
class Fault:
    """One fault. Injection sets its start and end, on the monotonic clock."""

    kind: str
    target: str
    duration_s: float
    clock_jump_s: float = 0.0
    start_s: float = 0.0
    end_s: float = 0.0
    has_recovered: bool = False
    """Whether an ok result followed the fault."""

    def __str__(self) -> str:
        return f"{self.kind} {self.target} for {self.duration_s:.1f} s at {self.start_s:.1f}"


def generate_faults(count: int, seed: int) -> Iterator[Fault]:
    """Yield faults in random order. Kinds are equally frequent, and cycle through their targets."""
    rng = np.random.default_rng(seed)
    target_cycles = {kind: cycle(targets) for kind, targets in TARGETS_BY_KIND.items()}
    for kind in rng.permutation(list(islice(cycle(TARGETS_BY_KIND), count))).tolist():
        target = next(target_cycles[kind])
        # Blocking faults must outlast the stall and staleness limits to have a visible effect.
        is_blocking = kind == "blocked sink" or target == "network hangs"
        duration_s = rng.uniform(3.2, 4.5) if is_blocking else rng.uniform(0.3, 2.5)
        yield Fault(kind, target, duration_s, float(rng.choice(_CLOCK_JUMPS_S)))


def run_with_faults(
    environment: LoopbackEnvironment, faults: Iterable[Fault], segment_mb: float
) -> list[RunRecord]:
    """Inject each fault in turn, and restart wf-run whenever it exits, as systemd would."""
    processes: list[RunProcess] = []

    def start_process() -> RunProcess:
        processes.append(RunProcess(environment, f"run-{len(processes) + 1}", segment_mb))
        return processes[-1]

    process = start_process()
    process.wait_until_ready()
    for fault in faults:
        time.sleep(_FAULT_SPACING_S)
        _inject_fault(fault, environment, process)
        if not process.is_alive:
            if not process.record.end_s:
                process.stop(None)
            process = start_process()
        fault.has_recovered = process.wait_for_state("ok")
    time.sleep(1)
    process.stop(signal.SIGTERM, 0, 1)  # Exit code 1 reports an output that failed earlier.
    for process in processes:
        process.inspect_files()
    return [process.record for process in processes]


def _inject_fault(fault: Fault, environment: LoopbackEnvironment, process: RunProcess) -> None:
    _set_fault_active(fault, environment, process, is_active=True)
    flight_start_s = environment.autopilot.started_s
    ignition_s = time.monotonic() - flight_start_s
    fire_end_s = ignition_s + fault.duration_s + 2 * _FIRE_MARGIN_S
    environment.scene.fire_interval_s = ignition_s, fire_end_s
    fault.start_s = time.monotonic() + _FIRE_MARGIN_S
    fault.end_s = flight_start_s + fire_end_s - _FIRE_MARGIN_S
    time.sleep(fault.duration_s)
    if fault.kind == "kill -9":
        process.stop(signal.SIGKILL, -signal.SIGKILL)
    elif fault.target == "network fails":
        process.stop(None, 1)
    _set_fault_active(fault, environment, process, is_active=False)


def _set_fault_active(
    fault: Fault, environment: LoopbackEnvironment, process: RunProcess, *, is_active: bool
) -> None:
    cameras = environment.cameras
    if fault.kind == "full disk":
        process.set_disk_full(is_full=is_active)
    elif fault.target == "stdout":
        process.set_console_blocked(is_blocked=is_active)
        # Add camera faults, so that wf-run has messages to print.
        cameras["tir"].fault = "corrupt" if is_active else None
        cameras["rgb"].clock_error_s -= 2 if is_active else 0
    elif fault.kind in ("blocked sink", "backend") and process.is_alive:
        process.set_fault(fault.target if is_active else "")
    elif fault.kind == "NaN":
        cameras["tir"].fault = fault.target if is_active else None
    elif TARGETS_BY_KIND[fault.kind] is _CAMERA_TARGETS:
        for name in fault.target.split():
            if fault.kind == "clock jump":
                cameras[name].clock_error_s += fault.clock_jump_s if is_active else 0
            else:
                cameras[name].fault = fault.kind if is_active else None
