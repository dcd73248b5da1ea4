"""A frame that is already in GPU memory, from PyTorch, CuPy or PyCUDA."""

from typing import Any

import numpy as np
from cuda.bindings import driver

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.cuda.driver import call_driver


class DeviceFrame:
    """A view of a `__cuda_array_interface__` array. Indexing by rows downloads those rows."""

    def __init__(self, camera: CameraName, array: Any) -> None:
        interface = array.__cuda_array_interface__
        self._owner = array
        self.shape, self.dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        self.address = interface["data"][0]
        contiguous_strides = tuple(
            int(np.prod(self.shape[axis + 1 :])) * self.dtype.itemsize
            for axis in range(len(self.shape))
        )
        strides = tuple(interface.get("strides") or contiguous_strides)
        if (
            len(strides) < 2
            or strides[1:] != contiguous_strides[1:]
            or strides[0] < contiguous_strides[0]
        ):
            raise FrameError(
                camera,
                f"Expected the {camera} frame on the GPU to have contiguous rows; found shape "
                f"{self.shape} with strides {strides}. Make it contiguous.",
            )
        self.pitch, self._row_bytes = strides[0], contiguous_strides[0]
        # Synchronize the producer's stream, or the default stream if the interface has none.
        call_driver(driver.cuStreamSynchronize, interface.get("stream") or 0)

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        row_range = range(self.shape[0])[rows]
        host_array = np.empty((len(row_range), *self.shape[1:]), self.dtype)
        copy = driver.CUDA_MEMCPY2D()
        copy.srcMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.srcDevice = self.address + row_range.start * self.pitch
        copy.srcPitch = row_range.step * self.pitch
        copy.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_HOST
        copy.dstHost = host_array.ctypes.data
        copy.dstPitch = copy.WidthInBytes = self._row_bytes
        copy.Height = len(row_range)
        call_driver(driver.cuMemcpy2DUnaligned, copy)
        return host_array
