"""Emit log records from a separate thread, so that logging never blocks on the terminal."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import QueueHandler, QueueListener
from queue import Queue

from wildfire_edge.cli.console import format_traceback

MAX_QUEUED_RECORDS = 1000
_POLL_INTERVAL_S = 0.05


class _DroppingQueueHandler(QueueHandler):
    """A QueueHandler that drops and counts records while the queue is full."""

    def __init__(self, records: Queue[logging.LogRecord]) -> None:
        super().__init__(records)
        self._records, self._dropped_count = records, 0

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        # The base class appends the traceback to the message, which would always print it.
        rendered = {"msg": record.getMessage(), "exc_text": format_traceback(record)}
        return logging.makeLogRecord({**vars(record), **rendered, "args": None, "exc_info": None})

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._records.qsize() >= MAX_QUEUED_RECORDS:
            self._dropped_count += 1
        else:
            self.flush()
            super().enqueue(record)

    def flush(self) -> None:
        """Enqueue a warning with the number of records dropped since the last one."""
        dropped_count, self._dropped_count = self._dropped_count, 0
        if dropped_count:
            message = f"The terminal was blocked, so {dropped_count} log lines were dropped."
            super().enqueue(logging.LogRecord("", logging.WARNING, "", 0, message, None, None))


@contextmanager
def log_through_queue(
    logger: logging.Logger, get_deadline_s: Callable[[], float]
) -> Iterator[None]:
    """Move `logger`'s handlers to a QueueListener for the duration of the block.

    On exit, wait for the queue to drain, or until the monotonic time that `get_deadline_s` returns.
    """
    records: Queue[logging.LogRecord] = Queue()
    handlers, queue_handler = logger.handlers, _DroppingQueueHandler(records)
    listener = QueueListener(records, *handlers)
    listener.start()
    logger.handlers = [queue_handler]
    try:
        yield
    finally:
        queue_handler.flush()
        # QueueListener.stop() has no timeout.
        stopper = threading.Thread(target=listener.stop, name="log listener stop", daemon=True)
        stopper.start()
        while stopper.is_alive() and time.monotonic() < get_deadline_s():
            stopper.join(_POLL_INTERVAL_S)
        logger.handlers = handlers
