"""The progress callback of long-running operations. The library itself displays nothing."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

ItemT = TypeVar("ItemT")


class ProgressCallback(Protocol):
    """A callable that yields `items` and reports progress, such as `rich.progress.track`."""

    def __call__(self, items: Iterable[ItemT], description: str, total: int, /) -> Iterable[ItemT]:
        """Yield `items`, of which there are `total`, under the label `description`."""


def ignore_progress(items: Iterable[ItemT], description: str, total: int, /) -> Iterable[ItemT]:
    """Return `items` without reporting progress."""
    return items
