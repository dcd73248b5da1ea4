"""Logging through a queue while the terminal is blocked."""

import logging
import math
import threading
from types import SimpleNamespace

import pytest

from wildfire_edge.cli import queue_logging
from wildfire_edge.cli.console import configure_cli_logging
from wildfire_edge.cli.queue_logging import log_through_queue


def test_blocked_handler_does_not_block_logging_and_drops_are_counted(monkeypatch):
    monkeypatch.setattr(queue_logging, "MAX_QUEUED_RECORDS", 5)
    unblocked, messages, logger = threading.Event(), [], logging.Logger("test")
    logger.handlers = [
        SimpleNamespace(
            handle=lambda record: unblocked.wait() and messages.append(record.getMessage())
        )
    ]
    with log_through_queue(logger, lambda: math.inf):
        for index in range(100):
            logger.info("%d%%", index)
        unblocked.set()
    assert messages[:5] == ["0%", "1%", "2%", "3%", "4%"]
    dropped_count = sum(int(text.split()[-5]) for text in messages if text.endswith("dropped."))
    assert dropped_count > 90
    assert dropped_count + sum(text.endswith("%") for text in messages) == 100


@pytest.mark.parametrize("verbose", [False, True])
def test_queued_traceback_is_printed_only_with_verbose_and_is_redacted(verbose, capsys):
    error = OSError("rtsp://pilot:hunter2@127.0.0.1/a")
    with (
        configure_cli_logging(verbose=verbose) as logger,
        log_through_queue(logger, lambda: math.inf),
    ):
        try:
            raise error
        except OSError:
            logger.warning("The source failed.", exc_info=True)
    stderr = capsys.readouterr().err
    assert "The source failed." in stderr
    assert ("Traceback" in stderr) == verbose
    assert "hunter2" not in stderr
