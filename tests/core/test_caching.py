"""Tests for locked_cached_property."""

import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from wildfire_edge.core.caching import locked_cached_property


@dataclass(frozen=True)
class Lazy:
    compute: object

    @locked_cached_property
    def value(self):
        return self.compute()


def test_getter_runs_once_under_concurrent_reads():
    created = []

    def create_object():
        created.append(object())
        time.sleep(0.05)
        return created[-1]

    lazy = Lazy(create_object)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: lazy.value, range(8))) == created * 8


def test_instances_do_not_block_each_other():
    barrier = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda _: Lazy(barrier.wait).value, range(2))) == {0, 1}


def test_exception_is_not_cached():
    values = []
    lazy = Lazy(values.pop)
    with pytest.raises(IndexError):
        _ = lazy.value
    values.append(7)
    assert lazy.value == 7


def test_instance_can_be_deep_copied_after_read():
    lazy = Lazy(list)
    assert lazy.value == []
    assert copy.deepcopy(lazy).value == []
