"""Upload frames to the GPU with the fewest host copies."""

from collections import OrderedDict
from typing import NamedTuple

import cv2
import numpy as np
from cuda.bindings import driver

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.frame_pool import PoolBlock, get_pool_block
from wildfire_edge.cuda.driver import CudaDevice, CudaStream, call_driver
from wildfire_edge.cuda.memory import PinnedBuffer

_BAND_BYTES = 8 << 20  # Each band wakes OpenCV's thread pool, so smaller ones are slower.
_MAX_PINNED_BYTES = 384 << 20


class UploadedFrame(NamedTuple):
    """The device address and row pitch of an uploaded frame."""

    address: int
    pitch: int
    is_reversed: bool = False
    """Whether staging reversed the channel order."""


class FrameUploader:
    """Pins FramePool arrays in place, and stages all other arrays through a pinned buffer."""

    def __init__(self, device: CudaDevice, stream: CudaStream) -> None:
        self._stream, self._is_mapped = stream, device.shares_host_memory
        self._buffers: dict[CameraName, PinnedBuffer] = {}
        self._pinned: OrderedDict[PoolBlock, int | None] = OrderedDict()

    def upload_frame(
        self, camera: CameraName, image: np.ndarray, rows: slice = slice(None)
    ) -> UploadedFrame:
        """Start uploading `rows` of `image`. The returned address is that of row 0."""
        top, bottom, _ = rows.indices(len(image))
        row, pitch = image[0], image.strides[0]
        block = get_pool_block(image) if row.flags.c_contiguous and pitch >= row.nbytes else None
        if block is None or (device_address := self._pin_block(block)) is None:
            return self._stage_rows(self._get_buffer(camera, image.nbytes), image, top, bottom)
        start = image.ctypes.data
        if self._is_mapped:
            return UploadedFrame(device_address + start - block.address, pitch)
        address, offset = self._get_buffer(camera, len(image) * pitch).address, top * pitch
        size = (bottom - top - 1) * pitch + row.nbytes
        call_driver(
            driver.cuMemcpyHtoDAsync, address + offset, start + offset, size, self._stream.raw
        )
        return UploadedFrame(address, pitch)

    def _stage_rows(
        self, buffer: PinnedBuffer, image: np.ndarray, top: int, bottom: int
    ) -> UploadedFrame:
        """Copy in bands, so that each band is uploaded while the next one is copied."""
        staged = buffer.host[: image.nbytes].view(image.dtype).reshape(image.shape)
        pitch, is_rgb = staged.strides[0], image.ndim == 3
        height = bottom - top if self._is_mapped else max(1, _BAND_BYTES // pitch)
        for band_top in range(top, bottom, height):
            band = slice(band_top, min(band_top + height, bottom))
            if is_rgb:  # cvtColor is OpenCV's only multithreaded copy.
                cv2.cvtColor(image[band], cv2.COLOR_RGB2BGR, dst=staged[band])
            else:
                np.copyto(staged[band], image[band])
            buffer.enqueue_upload(band_top * pitch, staged[band].nbytes)
        return UploadedFrame(buffer.address, pitch, is_rgb)

    def _get_buffer(self, camera: CameraName, size: int) -> PinnedBuffer:
        if camera in self._buffers and self._buffers[camera].size < size:
            self._stream.synchronize()
            self._buffers.pop(camera).close()
        if camera not in self._buffers:
            self._buffers[camera] = PinnedBuffer(size, self._stream, mapped=self._is_mapped)
        return self._buffers[camera]

    def _pin_block(self, block: PoolBlock) -> int | None:
        """Return the block's device address, or None if it cannot be pinned by this backend."""
        if block not in self._pinned:
            # Keep the newest block, which may hold the other frame of this pair.
            while len(self._pinned) > 1 and sum(b.size for b in self._pinned) > _MAX_PINNED_BYTES:
                self._stream.synchronize()
                self._unpin_oldest()
            flags = driver.CU_MEMHOSTREGISTER_DEVICEMAP
            (status,) = driver.cuMemHostRegister(block.address, block.size, flags)
            self._pinned[block] = None
            if status == driver.CUresult.CUDA_SUCCESS:
                self._pinned[block] = int(
                    call_driver(driver.cuMemHostGetDevicePointer, block.address, 0)
                )
        self._pinned.move_to_end(block)
        return self._pinned[block]

    def _unpin_oldest(self) -> None:
        block, address = self._pinned.popitem(last=False)
        if address is not None:
            driver.cuMemHostUnregister(block.address)

    def close(self) -> None:
        """Unpin and free everything. FramePool arrays stay valid, as pageable memory."""
        while self._pinned:
            self._unpin_oldest()
        for buffer in self._buffers.values():
            buffer.close()
