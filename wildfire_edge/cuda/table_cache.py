"""Keep recently used remap tables in device memory, so that switching tiles uploads nothing."""

from collections import OrderedDict

import numpy as np

from wildfire_edge.cuda.driver import CudaStream
from wildfire_edge.cuda.memory import DeviceBuffer

_MAX_CACHED_BYTES = 128 << 20


class DeviceTableCache:
    """A least-recently-used cache of device copies of read-only arrays, keyed by identity."""

    def __init__(self, stream: CudaStream) -> None:
        self._stream = stream
        # Each entry references its array, so that no other array can reuse the id.
        self._entries: OrderedDict[int, tuple[np.ndarray, DeviceBuffer]] = OrderedDict()

    def get_address(self, table: np.ndarray) -> int:
        """Return the device address of `table`, uploading it if it is not cached."""
        if id(table) not in self._entries:
            self._evict_entries()
            buffer = DeviceBuffer(table.nbytes)
            self._entries[id(table)] = table, buffer
            buffer.write(table, self._stream)
        self._entries.move_to_end(id(table))
        return self._entries[id(table)][1].address

    def _evict_entries(self) -> None:
        cached_bytes = sum(buffer.size for _, buffer in self._entries.values())
        # The two newest entries may belong to the frame that is being submitted.
        while cached_bytes > _MAX_CACHED_BYTES and len(self._entries) > 2:
            self._stream.synchronize()
            _, (_, buffer) = self._entries.popitem(last=False)
            cached_bytes -= buffer.size
            buffer.close()

    def close(self) -> None:
        """Free every cached table."""
        while self._entries:
            self._entries.popitem()[1][1].close()
