"""Decode several frames ahead of inference, in a bounded amount of memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from itertools import cycle

from wildfire_edge.core.threads import DaemonExecutor, ResultT, count_usable_cores

_MAX_THREADS = 4  # Each holds a decoded photo: 144 MB at 48 megapixels.
_SHUTDOWN_TIMEOUT_S = 5.0


def decode_in_order(jobs: Iterable[Callable[[], ResultT]]) -> Iterator[ResultT]:
    """Yield the results of `jobs` in order, while each thread runs one later job."""
    thread_count = min(max(count_usable_cores() - 1, 1), _MAX_THREADS)
    executors = [DaemonExecutor(f"decoder {index}") for index in range(thread_count)]
    pending: deque[Future[ResultT]] = deque()
    try:
        for job, executor in zip(jobs, cycle(executors)):
            pending.append(executor.submit(job))
            if len(pending) == thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait(pending, _SHUTDOWN_TIMEOUT_S)  # A decoder may crash if the process exits during it.
