"""The host side of frame.cu: its buffers, descriptor and launches."""

import math
from contextlib import ExitStack, closing

import numpy as np

from wildfire_edge.core.frames import RgbPixels
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.cuda.device_frame import DeviceFrame
from wildfire_edge.cuda.driver import CudaDevice, CudaStream
from wildfire_edge.cuda.memory import DeviceBuffer, PinnedBuffer
from wildfire_edge.cuda.nvrtc import CudaModule
from wildfire_edge.cuda.table_cache import DeviceTableCache
from wildfire_edge.cuda.uploads import FrameUploader
from wildfire_edge.imaging.raw_frame import (
    OPENCV_MATRIX,
    PixelLayout,
    RawFrame,
    YuvToRgbMatrix,
    get_pixel_layout,
)
from wildfire_edge.imaging.remap_tables import RgbTable
from wildfire_edge.runtime.input_validation import BackendInputs
from wildfire_edge.runtime.network_output import NetworkOutput


def _define_struct(pointers: str, integers: str, floats: str) -> np.dtype:
    groups = (pointers, "u8"), (integers, "i4"), (floats, "f4")
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


# These three must match the structs in frame.cu.
_RGB_DESCRIPTOR = _define_struct(
    "pixels blocks corners fractions",
    " ".join((*PixelLayout._fields, *YuvToRgbMatrix._fields))
    + " left top right bottom halvings block_columns block_rows",
    "scale",
)
_TIR_DESCRIPTOR = _define_struct(
    "values corners",
    "pitch item_size window plane uses_asinh",
    "gain bias scale offset minimum backdrop",
)
_DESCRIPTOR = np.dtype(
    [
        ("rgb", _RGB_DESCRIPTOR),
        ("tir", _TIR_DESCRIPTOR),
        ("pixel_count", "i4"),
        ("threshold", "f4"),
    ],
    align=True,
)
_NO_RGB, _NO_TIR = (np.zeros((), dtype).item() for dtype in (_RGB_DESCRIPTOR, _TIR_DESCRIPTOR))
_THREADS_PER_BLOCK = 256


def get_tensor_dtype(manifest: Manifest) -> type[np.floating]:
    """Return the dtype of the network's input and output tensors."""
    return np.float32 if manifest.precision == "fp32" else np.float16


class FrameKernels(ExitStack):
    """The preprocessing and threshold kernels. Buffers grow only for a larger frame."""

    def __init__(self, device: CudaDevice, stream: CudaStream, manifest: Manifest) -> None:
        super().__init__()
        self._stream, self._manifest = stream, manifest
        self._pixel_count = pixel_count = manifest.input_size[0] * manifest.input_size[1]
        self.logit_threshold = 0.0
        self._is_first_upload = True
        self._last_rgb: tuple[tuple[int, ...], np.dtype, RgbTable] | None = None
        self._uploaded_rgb: tuple[RgbPixels, slice, tuple[int, PixelLayout]] | None = None
        dtype = np.dtype(get_tensor_dtype(manifest))
        with ExitStack() as resources:

            def allocate_device(bytes_per_pixel: int) -> DeviceBuffer:
                return resources.enter_context(closing(DeviceBuffer(pixel_count * bytes_per_pixel)))

            def allocate_shared(size: int, *, mapped: bool) -> PinnedBuffer:
                return resources.enter_context(closing(PinnedBuffer(size, stream, mapped=mapped)))

            defines = ("HALF_TENSORS",) if dtype == np.float16 else ()
            module = resources.enter_context(
                closing(CudaModule("frame.cu", device.architecture, defines))
            )
            block_count = -(-pixel_count // _THREADS_PER_BLOCK)
            self._average_blocks = module.get_kernel(
                "average_blocks", block_count, _THREADS_PER_BLOCK
            )
            self._preprocess = module.get_kernel("preprocess", block_count, _THREADS_PER_BLOCK)
            self._threshold = module.get_kernel("threshold", block_count, _THREADS_PER_BLOCK)
            self._tables = resources.enter_context(closing(DeviceTableCache(stream)))
            self._tensors = [allocate_device(planes * dtype.itemsize) for planes in (3, 3, 1)]
            # Not mapped: every thread reads it, and a Jetson's GPU does not cache mapped memory.
            self._descriptor = allocate_shared(_DESCRIPTOR.itemsize, mapped=False)
            self._descriptor_view = self._descriptor.host.view(_DESCRIPTOR)
            self._output = allocate_shared(pixel_count + 1, mapped=device.shares_host_memory)
            self._uploads = resources.enter_context(closing(FrameUploader(device, stream)))
            self._blocks = allocate_device(4)
            self.push(resources.pop_all())
        self.tensors = [buffer.address for buffer in self._tensors]
        """The addresses of the RGB input, the thermal input and the logits."""

    def start_upload(self, rgb: RgbPixels | None) -> None:
        """Start uploading `rgb` before validation, if its shape and dtype are unchanged."""
        self._is_first_upload = rgb is not None
        if rgb is None:  # The tiles of the last frame can still use its upload.
            return
        self._uploaded_rgb = None
        if self._last_rgb and self._last_rgb[:2] == (rgb.shape, rgb.dtype):
            self._ensure_uploaded(rgb, self._last_rgb[2])

    def upload(self, inputs: BackendInputs) -> None:
        """Upload the frames in `inputs`, and write the descriptor that refers to them."""
        rgb_fields, tir_fields = self._describe_rgb(inputs), self._describe_tir(inputs)
        self._is_first_upload = False
        shared_fields = (self._pixel_count, self.logit_threshold)
        self._descriptor_view[0] = (rgb_fields, tir_fields, *shared_fields)

    def _describe_rgb(self, inputs: BackendInputs) -> tuple:
        """Upload the RGB frame, and return the fields of _RGB_DESCRIPTOR."""
        frame, table = inputs.rgb, inputs.tables.rgb
        if frame is None or table is None:
            return _NO_RGB
        if self._is_first_upload:  # Later uploads of this frame are tiles, with other tables.
            self._last_rgb = frame.shape, frame.dtype, table
        address, layout = self._ensure_uploaded(frame, table)
        block_counts = _count_blocks(table)
        self._blocks.ensure_capacity(4 * math.prod(block_counts), self._stream)
        return (
            *(address, self._blocks.address),
            *map(self._tables.get_address, (table.corners, table.fractions)),
            *layout,
            *(frame.matrix if isinstance(frame, RawFrame) else OPENCV_MATRIX),
            *(table.columns.start, table.rows.start, table.columns.stop, table.rows.stop),
            *(table.halvings, *block_counts, self._manifest.normalisation.rgb_scale),
        )

    def _describe_tir(self, inputs: BackendInputs) -> tuple:
        """Upload the thermal frame, and return the fields of _TIR_DESCRIPTOR."""
        frame, table = inputs.thermal, inputs.tables.tir
        if frame is None or table is None:
            return _NO_TIR
        address, pitch, _ = self._uploads.upload_frame("tir", frame.values)
        curve, *coefficients = frame.get_input_encoding(self._manifest.normalisation)
        item_size = frame.values.itemsize
        return (
            *(address, self._tables.get_address(table.corners)),
            *(pitch // item_size, item_size, table.window, frame.units.kind.channel_index),
            *(curve == "asinh", *coefficients),
        )

    def _ensure_uploaded(self, frame: RgbPixels, table: RgbTable) -> tuple[int, PixelLayout]:
        """Upload the rows that `table` reads, unless that was done since `start_upload`."""
        if self._uploaded_rgb and self._uploaded_rgb[0] is frame:
            _, rows, location = self._uploaded_rgb
            if rows.start <= table.rows.start and table.rows.stop <= rows.stop:
                return location
        self._uploaded_rgb = frame, table.rows, self._upload_rgb(frame, table)
        return self._uploaded_rgb[2]

    def _upload_rgb(self, frame: RgbPixels, table: RgbTable) -> tuple[int, PixelLayout]:
        height = frame.shape[0]
        if isinstance(frame, DeviceFrame):
            return frame.address, get_pixel_layout("RGB3", frame.pitch, height)
        if isinstance(frame, RawFrame):
            has_planes = len(frame.lines) > height
            upload = self._uploads.upload_frame(
                "rgb", frame.lines, slice(None) if has_planes else table.rows
            )
            return upload.address, get_pixel_layout(frame.code, upload.pitch, height)
        pixels = frame[:]
        is_bgr = pixels.strides[2] < 0  # A reversed view of a BGR array.
        upload = self._uploads.upload_frame(
            "rgb", pixels[..., ::-1] if is_bgr else pixels, table.rows
        )
        code = "RGB3" if is_bgr == upload.is_reversed else "BGR3"
        return upload.address, get_pixel_layout(code, upload.pitch, height)

    def enqueue_preprocess(self) -> None:
        """Enqueue the descriptor upload and the kernels that fill the input tensors."""
        self._descriptor.enqueue_upload()
        self._average_blocks.enqueue(self._stream.handle, (self._descriptor.address,))
        arguments = (self._descriptor.address, *self.tensors[:2], self._output.address)
        self._preprocess.enqueue(self._stream.handle, arguments)

    def enqueue_threshold(self) -> None:
        """Enqueue the threshold kernel and the download of its output."""
        arguments = (self._descriptor.address, self.tensors[2], self._output.address)
        self._threshold.enqueue(self._stream.handle, arguments)
        self._output.enqueue_download()

    def read_output(self) -> NetworkOutput | None:
        """Copy the downloaded output, after synchronization. Return None for a non-finite logit."""
        output = self._output.host
        if output[-1]:
            return None
        # `| 0` copies. At this size and alignment, memcpy can be ten times slower on AMD Zen 3.
        levels = output[:-1].reshape(self._manifest.input_size[::-1]) | 0
        return NetworkOutput(levels != 0, levels)

    def download_logits(self) -> np.ndarray:
        """Download the (height, width) logits as float32."""
        logits = np.empty(self._manifest.input_size[::-1], get_tensor_dtype(self._manifest))
        return self._tensors[2].read(logits, self._stream).astype(np.float32)


def _count_blocks(table: RgbTable) -> list[int]:
    """Return the number of averaged blocks in a row and in a column."""
    return [-((span.start - span.stop) >> table.halvings) for span in (table.columns, table.rows)]
