"""Tests for background prefetching."""

import subprocess
import sys
import threading

import pytest

from wildfire_edge import WildfireError
from wildfire_edge.core.threads import prefetch_items


def test_prefetch_preserves_order_and_errors_with_one_item_lookahead():
    produced, threads = [], set()

    def generate_items():
        for index in range(6):
            produced.append(index)
            threads.add(threading.current_thread())
            yield index
        raise WildfireError("cut off")

    reader = prefetch_items(generate_items())
    for index in range(6):
        assert next(reader) == index
        assert len(produced) <= index + 2
    with pytest.raises(WildfireError, match="cut off"):
        next(reader)
    assert threading.current_thread() not in threads


def test_prefetch_works_after_main_thread_exits_and_does_not_block_exit():
    program = """if True:
        import threading, time
        from wildfire_edge.core.threads import prefetch_items
        def stall_after_two_items():
            yield from (1, 2)
            time.sleep(600)
        def read():
            threading.main_thread().join()
            reader = prefetch_items(stall_after_two_items())
            print(next(reader) + next(reader))
        threading.Thread(target=read).start()
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"3\n"
