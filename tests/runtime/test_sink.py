"""QueuedSink: dropping, backpressure, and the reporting of failures and stalls."""

import pytest

from tests.support.live import TIMEOUT_S, wait_until
from tests.support.sinks import FakeSink
from wildfire_edge.runtime import sink as sink_module
from wildfire_edge.runtime.sink import QueuedSink


def close_queue(queue):
    queue.request_close()
    assert queue.join(TIMEOUT_S)


def test_lossy_queue_never_blocks_and_counts_drops():
    sink = FakeSink(3, is_blocked=True)
    queue = QueuedSink(sink, lossless=False)
    for item in [*range(100), OSError("No space left on device"), 100]:
        queue.write(item)
    sink.unblocked.set()
    close_queue(queue)
    assert sink.written[-2:] == [99, 100]
    assert len(sink.written) == queue.written_count <= 3
    assert queue.written_count + queue.dropped_count == 102
    assert sink.close_count == 1


@pytest.mark.parametrize("queue_size", [0, 2])
def test_lossless_queue_drops_nothing_and_raises_the_sink_error(queue_size):
    sink = FakeSink(queue_size)
    queue = QueuedSink(sink, lossless=True)
    with pytest.raises(OSError, match="No space"):  # noqa: PT012
        for item in [*range(50), OSError("No space left on device"), *range(50)]:
            queue.write(item)
    close_queue(queue)
    assert sink.written[:50] == list(range(50))


def test_queue_of_size_zero_writes_before_returning():
    sink = FakeSink(0)
    queue = QueuedSink(sink, lossless=False)
    queue.write(1)
    assert sink.written == [1]
    close_queue(queue)


def test_lossy_queue_logs_failure_stall_and_recovery_once(monkeypatch, caplog):
    monkeypatch.setattr(sink_module, "STALL_TIMEOUT_S", 0.2)
    monkeypatch.setattr(sink_module, "_WATCHDOG_INTERVAL_S", 0.02)
    monkeypatch.setattr(sink_module, "RECOVERY_PERIOD_S", 0)
    caplog.set_level("INFO")
    sink = FakeSink(8)
    queue = QueuedSink(sink, lossless=False)
    for item in (OSError("No route to host"), OSError("No route to host"), 1):
        queue.write(item)
    wait_until(lambda: "Writing the fake again" in caplog.text)
    sink.unblocked.clear()
    queue.write(2)
    wait_until(lambda: queue.is_stalled and "has been stalled" in caplog.text)
    sink.unblocked.set()
    wait_until(lambda: "no longer stalled" in caplog.text)
    close_queue(queue)
    (failure,) = (record for record in caplog.records if "No route" in record.getMessage())
    assert failure.exc_info[0] is OSError
    assert sink.written == [1, 2]
    assert queue.dropped_count == 2
