"""Device buffers, and pinned host buffers for transfers."""

import ctypes

import numpy as np
from cuda.bindings import driver

from wildfire_edge.cuda.driver import CudaStream, call_driver


class DeviceBuffer:
    """`size` bytes of device memory at `address`."""

    def __init__(self, size: int) -> None:
        self.size, self.address = size, int(call_driver(driver.cuMemAlloc, size))

    def ensure_capacity(self, size: int, stream: CudaStream) -> None:
        """Grow to at least `size` bytes. Growing discards the content and changes `address`."""
        if size > self.size:
            stream.synchronize()
            new_address = int(call_driver(driver.cuMemAlloc, size))
            self.close()
            self.size, self.address = size, new_address

    def write(self, array: np.ndarray, stream: CudaStream) -> None:
        """Upload `array` and synchronize. For data that rarely changes."""
        array = np.ascontiguousarray(array)
        call_driver(
            driver.cuMemcpyHtoDAsync, self.address, array.ctypes.data, array.nbytes, stream.raw
        )
        stream.synchronize()

    def read(self, array: np.ndarray, stream: CudaStream) -> np.ndarray:
        """Download into `array`, synchronize and return it."""
        call_driver(
            driver.cuMemcpyDtoHAsync, array.ctypes.data, self.address, array.nbytes, stream.raw
        )
        stream.synchronize()
        return array

    def close(self) -> None:
        """Free the memory."""
        driver.cuMemFree(self.address)


class PinnedBuffer:
    """Pinned host memory (`host`), and the device `address` at which kernels access its content.

    On a discrete GPU that is a copy in device memory. With `mapped` (Jetson) it is zero-copy.
    """

    def __init__(self, size: int, stream: CudaStream, *, mapped: bool) -> None:
        self.size, self._stream = size, stream
        self._device_buffer = None if mapped else DeviceBuffer(size)
        flags = driver.CU_MEMHOSTALLOC_DEVICEMAP if mapped else 0
        self._host_address = int(call_driver(driver.cuMemHostAlloc, size, flags))
        self.host = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self._host_address))
        self.address = (
            self._device_buffer.address
            if self._device_buffer
            else int(call_driver(driver.cuMemHostGetDevicePointer, self._host_address, 0))
        )

    def enqueue_upload(self, start: int = 0, size: int | None = None) -> None:
        """Enqueue a copy of `size` bytes from offset `start` to the device. No-op if mapped."""
        if self._device_buffer:
            target, source = self.address + start, self._host_address + start
            call_driver(
                driver.cuMemcpyHtoDAsync, target, source, size or self.size, self._stream.raw
            )

    def enqueue_download(self) -> None:
        """Enqueue a copy of the whole buffer to the host. No-op if mapped."""
        if self._device_buffer:
            call_driver(
                driver.cuMemcpyDtoHAsync,
                self._host_address,
                self.address,
                self.size,
                self._stream.raw,
            )

    def close(self) -> None:
        """Free the host and device memory."""
        del self.host
        driver.cuMemFreeHost(self._host_address)
        if self._device_buffer:
            self._device_buffer.close()
