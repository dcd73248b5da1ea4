"""Per-layer timings from ONNX Runtime's profiler."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

_WARM_UP_RUNS = 2


def profile_onnx_layers_ms(
    options: Any,
    open_session: Callable[[], tuple[Any, Callable[[], object]]],
    run_count: int,
) -> dict[str, float]:
    """Return each fused layer's duration over `run_count` runs.

    `open_session` creates a session with `options`, and returns it with a function that runs it.
    """
    with tempfile.TemporaryDirectory() as directory:
        options.enable_profiling, options.profile_file_prefix = True, f"{directory}/profile"
        session, run = open_session()
        for _ in range(_WARM_UP_RUNS + run_count):
            run()
        events = json.loads(Path(session.end_profiling()).read_text())

    # On a GPU a node's duration covers only the launch, so sum its kernels' durations instead.
    kernel_times_ms: dict[str, float] = defaultdict(float)
    node_times_ms: dict[str, list[float]] = defaultdict(list)
    operators = {}
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            node_times_ms[event["name"]].append(event["dur"] / 1e3)
            operators[event["name"]] = event["args"]["op_name"]
    warm_up_end_us = sorted(e["ts"] for e in events if e["name"] == "model_run")[_WARM_UP_RUNS]
    for event in events:
        if event["cat"] == "Kernel" and event["ts"] >= warm_up_end_us:
            kernel_times_ms[event["args"].get("parent_name", event["name"])] += (
                event["dur"] / 1e3 / run_count
            )
    times_ms = kernel_times_ms or {
        name: median(times[_WARM_UP_RUNS:]) for name, times in node_times_ms.items()
    }
    return {
        f"{name.removesuffix('_kernel_time')} ({operators.get(name, 'kernel')})": time_ms
        for name, time_ms in times_ms.items()
    }
