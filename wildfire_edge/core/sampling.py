"""Subsample sequences."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

ItemT = TypeVar("ItemT")


def sample_evenly(items: Sequence[ItemT], max_count: int) -> list[ItemT]:
    """Return at most `max_count` evenly spaced items, from the first to the last."""
    return [
        items[round(index)] for index in np.linspace(0, len(items) - 1, min(max_count, len(items)))
    ]
