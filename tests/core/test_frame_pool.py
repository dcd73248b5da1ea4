"""Tests for the frame buffer pool."""

import numpy as np

from wildfire_edge import FramePool
from wildfire_edge.core.frame_pool import get_pool_block


def test_frame_pool_reuses_block_only_after_last_view_is_dropped():
    pool = FramePool()
    frame = pool.copy(np.arange(5000, dtype=np.uint16).reshape(50, 100))
    block, corner = get_pool_block(frame), frame[2:, 3:].T
    del frame
    other = pool.empty((50, 100), np.uint16)
    other[:] = 0
    assert get_pool_block(corner) == block
    assert corner[0, 0] == 203
    del corner
    assert get_pool_block(pool.empty((100, 100))) is block is not get_pool_block(other)
    assert get_pool_block(other.copy()) is None
