"""Run the wf-doctor checks in order."""

import logging
from collections.abc import Callable, Iterator

from wildfire_edge.doctor import cameras, inference, system
from wildfire_edge.doctor.check_result import CheckResult, make_problem
from wildfire_edge.runtime.model_store import find_model

log = logging.getLogger(__name__)

Check = Callable[[], Iterator[CheckResult]]


def run_checks(model: str | None) -> Iterator[tuple[str, CheckResult]]:
    """Yield (topic, result) as each check completes. `model` is as for `Segmenter`."""
    yield from _run_check("board", system.check_board)
    yield from _run_check("packages", system.check_packages)
    yield from _run_check("packages", lambda: inference.check_onnxruntime(find_model(model)))

    # Each GPU check depends on the previous one, so stop at the first that does not pass.
    gpu_checks: dict[str, Check] = {
        "driver": inference.check_driver,
        "CUDA": inference.check_cuda,
        "TensorRT": inference.check_tensorrt,
        "engine": lambda: inference.check_engine(find_model(model)),
    }
    for topic, check in gpu_checks.items():
        results = list(_run_check(topic, check))
        yield from results
        if results[-1][1].severity != "ok":
            break

    yield from _run_check("network", lambda: inference.check_network(model))
    yield from _run_check("GStreamer", cameras.check_gstreamer)
    yield from _run_check("cameras", cameras.check_cameras)
    yield from _run_check("service", system.check_service)
    yield from _run_check("disk", system.check_free_space)


def _run_check(topic: str, check: Check) -> Iterator[tuple[str, CheckResult]]:
    try:
        yield from ((topic, result) for result in check())
    except Exception as error:  # A broken installation can raise anything; run the other checks.
        log.debug("The %s check raised an exception.", topic, exc_info=True)
        message = f"The check raised {type(error).__name__}: {error}"
        yield topic, make_problem(message, "Fix that error, or reinstall wildfire-edge.")
