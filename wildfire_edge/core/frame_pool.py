"""A pool of reusable frame buffers, so that a GPU backend pins each buffer only once."""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

_MAX_FREE_BLOCKS = 8


class PoolBlock:
    """A page-aligned allocation that shares no page with other data."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pages = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        self.address = self._pages.ctypes.data


class _Lease:
    """The `base` object of a pooled array and its views. It is freed with the last of them."""

    def __init__(self, block: PoolBlock, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.block = block
        data = (block.address, False)
        self.__array_interface__ = {
            "shape": shape,
            "typestr": dtype.str,
            "data": data,
            "version": 3,
        }


class FramePool:
    """A pool of arrays to capture or decode into. A GPU backend reads them with no host copy.

    >>> pool = FramePool()
    >>> frame = pool.empty((1080, 1920, 3))
    >>> segmenter(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=frame))

    A buffer is reused only after the last reference to its array is dropped.
    """

    def __init__(self) -> None:
        self._free_blocks: dict[int, deque[PoolBlock]] = {}

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
        """Return an uninitialized array backed by pooled memory."""
        dtype = np.dtype(dtype)
        # Round up to a size class: compressed frames vary in length; unused pages use no RAM.
        min_size = max(math.prod(shape) * dtype.itemsize, mmap.PAGESIZE)
        granularity = max(mmap.PAGESIZE, 2 ** (min_size.bit_length() - 2))
        size = -(-min_size // granularity) * granularity
        free_blocks = self._free_blocks.setdefault(size, deque(maxlen=_MAX_FREE_BLOCKS))
        block = None
        with suppress(IndexError):
            block = free_blocks.pop()
        lease = _Lease(block or PoolBlock(size), tuple(shape), dtype)
        weakref.finalize(lease, free_blocks.append, lease.block)
        return np.asarray(lease)

    def copy(self, array: np.ndarray) -> np.ndarray:
        """Return a copy of `array` in pooled memory."""
        copied = self.empty(array.shape, array.dtype)
        np.copyto(copied, array)
        return copied


def get_pool_block(array: np.ndarray) -> PoolBlock | None:
    """Return the pool block behind `array`, or None if its memory is not from a pool."""
    base = array.base
    while isinstance(base, np.ndarray):
        base = base.base
    return base.block if isinstance(base, _Lease) else None
