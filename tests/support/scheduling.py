"""Pin each xdist worker to its own cores, and give tests marked `alone` all cores exclusively."""

import fcntl
import os
from functools import cache
from pathlib import Path

import pytest

_CORES = sorted(os.sched_getaffinity(0))
# These run first, so that no worker starts a long module while the others are finishing.
_SLOWEST_MODULES = [
    "test_engines",
    "test_quantization",
    "test_training",
    "test_gpu_path",
    "test_docs",
    "test_install",
]
_HOLDS_EXCLUSIVE_LOCK = pytest.StashKey[bool]()


def _is_marked_alone(item):
    return item is not None and bool(item.get_closest_marker("alone"))


def _get_worker_cores(config):
    index, count = int(config.workerinput["workerid"][2:]), config.workerinput["workercount"]
    return _CORES[index % count :: count] or _CORES


@cache
def _open_lock_file(config, name):
    return os.open(Path(config.option.basetemp).parent / f"{name}.lock", os.O_CREAT)


def _is_module_marked_alone(item):
    return item.getparent(pytest.Module).get_closest_marker("alone") is not None


def pytest_configure(config):
    # Set the affinity before PyTorch sizes its thread pool.
    if hasattr(config, "workerinput"):
        os.sched_setaffinity(0, _get_worker_cores(config))


def pytest_collection_modifyitems(items):
    order = {name: index for index, name in enumerate(_SLOWEST_MODULES)}
    items.sort(
        key=lambda item: (
            -1 if _is_module_marked_alone(item) else order.get(item.path.stem, len(order))
        )
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    config = item.config
    if not hasattr(config, "workerinput"):
        return (yield)
    cpu_lock, turnstile_lock = _open_lock_file(config, "machine"), _open_lock_file(config, "queue")
    if not config.stash.get(_HOLDS_EXCLUSIVE_LOCK, False):
        # The turnstile keeps a series of shared locks from starving an exclusive one.
        fcntl.flock(turnstile_lock, fcntl.LOCK_EX)
        fcntl.flock(cpu_lock, fcntl.LOCK_EX if _is_marked_alone(item) else fcntl.LOCK_SH)
        fcntl.flock(turnstile_lock, fcntl.LOCK_UN)
    os.sched_setaffinity(0, _CORES if _is_marked_alone(item) else _get_worker_cores(config))
    try:
        return (yield)
    finally:
        # Hold the lock across consecutive `alone` tests, or the workers would just alternate.
        config.stash[_HOLDS_EXCLUSIVE_LOCK] = _is_marked_alone(item) and _is_marked_alone(nextitem)
        if not config.stash[_HOLDS_EXCLUSIVE_LOCK]:
            fcntl.flock(cpu_lock, fcntl.LOCK_UN)
