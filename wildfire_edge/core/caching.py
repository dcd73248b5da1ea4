"""A cached property that is safe to read from several threads."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

ValueT = TypeVar("ValueT")


class locked_cached_property(Generic[ValueT]):
    """Like `functools.cached_property`, but the getter runs once even under concurrent reads.

    `cached_property` has no lock from Python 3.12, and one lock for all instances before that.
    This has one lock per instance and attribute, held only during the first read. It works on
    frozen dataclasses. If the getter raises, nothing is cached.
    """

    def __init__(self, getter: Callable[[Any], ValueT]) -> None:
        self._getter = getter
        self.__doc__ = getter.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type) -> "locked_cached_property[ValueT]": ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> ValueT: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        attributes, lock_key = vars(instance), f"_{self._name}_lock"
        # dict.setdefault is atomic, so concurrent first readers all get the same lock.
        with attributes.setdefault(lock_key, _PicklableLock()):
            if self._name not in attributes:
                attributes[self._name] = self._getter(instance)
            return attributes[self._name]


class _PicklableLock:
    """A reentrant lock that is copied as a new lock, so that its owner stays picklable."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()
