"""Thread-based parallelism. Decoders and NumPy release the GIL, so threads use all cores."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

InputT = TypeVar("InputT")
ResultT = TypeVar("ResultT")

_PREFETCH_SHUTDOWN_TIMEOUT_S = 5.0  # Long enough for a Jetson to decode a large photo.


def count_usable_cores() -> int:
    """Return the number of CPU cores in this process's affinity mask."""
    return len(os.sched_getaffinity(0))


def map_in_parallel(
    function: Callable[[InputT], ResultT], items: Sequence[InputT]
) -> Iterator[ResultT]:
    """Map `function` over `items` on a thread pool, and yield the results in order.

    Finished results are buffered without limit, so keep them small.
    """
    with ThreadPoolExecutor(
        min(count_usable_cores(), 16), thread_name_prefix="parallel-map"
    ) as pool:
        yield from pool.map(function, items)


class DaemonExecutor:
    """An executor with one daemon thread, which runs until this object is garbage-collected.

    ThreadPoolExecutor would block interpreter exit on a stalled source, and rejects jobs after the
    main thread has returned.
    """

    def __init__(self, name: str = "daemon-executor") -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future] | None] = SimpleQueue()
        threading.Thread(target=self._run_jobs, args=(self._jobs,), name=name, daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    def submit(self, job: Callable[[], ResultT]) -> Future[ResultT]:
        """Queue `job` and return its future. Jobs run in submission order."""
        future: Future[ResultT] = Future()
        self._jobs.put((job, future))
        return future

    @staticmethod
    def _run_jobs(jobs: SimpleQueue) -> None:
        for job, future in iter(jobs.get, None):
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
            del job, future  # Release their frames before blocking on the queue.


def prefetch_items(items: Iterator[ResultT]) -> Iterator[ResultT]:
    """Yield `items` while a background thread fetches the next one. No item may be None."""
    executor, fetch_next = DaemonExecutor("prefetch"), partial(next, items, None)
    pending = executor.submit(fetch_next)
    try:
        while (item := pending.result()) is not None:
            pending = executor.submit(fetch_next)
            yield item
    finally:
        # A decoder may crash if the process exits while it is running.
        wait([pending], _PREFETCH_SHUTDOWN_TIMEOUT_S)
