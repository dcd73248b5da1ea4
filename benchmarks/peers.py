"""Peer implementations of the same job, from frames in host memory to a mask in host memory."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from wildfire_edge import Rig, ThermalUnits
from wildfire_edge.bench.external_model import ExternalOnnxModel
from wildfire_edge.core.frames import get_image_size
from wildfire_edge.core.manifest import Manifest, Size
from wildfire_edge.imaging.geometry import build_geometry
from wildfire_edge.imaging.remap_tables import build_remap_tables
from wildfire_edge.imaging.thermal_frame import build_thermal_frame
from wildfire_edge.runtime.backends.onnx_cuda import PROVIDER, OnnxCudaNetwork

UNITS = ThermalUnits.parse("centikelvin")
WARM_UP_RUNS = 3


class PaperSetup:
    """Eager FP32 PyTorch with OpenCV preprocessing on the host, as in the BFCNet paper."""

    def __init__(self, network: nn.Module, grid: Size, device: str) -> None:
        self._network, self._grid, self._device = network.to(device), grid, device

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray, tir: np.ndarray) -> np.ndarray:
        """Return the (height, width) bool mask of a uint8 RGB and a uint16 thermal frame."""
        rgb = cv2.resize(rgb, self._grid).astype(np.float32) / 255
        tir = cv2.resize(tir, self._grid).astype(np.float32) / 65535
        rgb_tensor = torch.from_numpy(rgb).to(self._device).permute(2, 0, 1)[None]
        tir_tensor = torch.from_numpy(tir).to(self._device).expand(1, 3, -1, -1)
        return (self._network(rgb_tensor.contiguous(), tir_tensor).fire[0, 0] > 0).cpu().numpy()


class _FramesToMask(nn.Module):
    """This package's geometry and normalization in PyTorch, so that both sides give one mask."""

    def __init__(
        self, network: nn.Module, manifest: Manifest, rgb: np.ndarray, tir: np.ndarray
    ) -> None:
        super().__init__()
        self.network, self.uses_tir = network, "both" in manifest.cameras
        tables = build_remap_tables(
            build_geometry(manifest.input_size, get_image_size(rgb), get_image_size(tir), Rig())
        )
        self.crop, self.block_side = (tables.rgb.rows, tables.rgb.columns), 2**tables.rgb.halvings
        block_counts = np.ceil(np.divide(get_image_size(rgb[self.crop]), self.block_side))
        fractions = np.dstack([tables.rgb.fractions % 32, tables.rgb.fractions // 32]) / 32
        sampling_grid = (2 * (tables.rgb.corners + fractions) + 1) / block_counts - 1
        corners = tables.tir.corners.clip(0).astype(np.int64)
        self.window, self.rgb_scale = tables.tir.window, manifest.normalisation.rgb_scale
        encoding = build_thermal_frame(tir, UNITS).get_input_encoding(manifest.normalisation)
        self.gain, self.bias = encoding.gain, encoding.bias
        constants = {
            "sampling_grid": sampling_grid[None].astype(np.float32),
            "tir_indices": corners[..., 1] * (tir.shape[1] - self.window + 1) + corners[..., 0],
            "tir_coverage": tables.tir.covered,
            "coverage": tables.tir.covered if self.uses_tir else tables.rgb.covered,
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, rgb: Tensor, tir: Tensor, dtype: torch.dtype) -> Tensor:
        rgb = rgb[self.crop].permute(2, 0, 1)[None].float()
        rgb = functional.avg_pool2d(rgb, self.block_side, ceil_mode=True)
        rgb = functional.grid_sample(rgb, self.sampling_grid, align_corners=False) * self.rgb_scale
        rgb = rgb.to(dtype).contiguous(memory_format=torch.channels_last)
        if not self.uses_tir:
            return (self.network(rgb, rgb).fire[0, 0] > 0) & self.coverage
        tir = functional.max_pool2d(_uint16_to_float(tir)[None], self.window, 1)
        tir = (tir.flatten()[self.tir_indices] * self.gain + self.bias).clamp(0, 1).sqrt()
        tir = functional.pad((tir * self.tir_coverage)[None, None], (0, 0, 0, 0, 0, 2)).to(dtype)
        tir = tir.contiguous(memory_format=torch.channels_last)
        return (self.network(rgb, tir).fire[0, 0] > 0) & self.coverage


def _uint16_to_float(values: Tensor) -> Tensor:
    """Convert uint16 values that are stored as int16, since PyTorch has few uint16 operators."""
    return (values.int() & 0xFFFF).float()


class _GraphPeer:
    """The host side of an expert's pipeline: pinned staging buffers and one CUDA graph.

    On the CPU it calls `_enqueue` eagerly, which only checks a subclass's logic.
    """

    def __init__(
        self, rgb: np.ndarray, tir: np.ndarray, grid: Size, device: str, *, camera_count: int = 2
    ) -> None:
        self._on_gpu, self._camera_count = device == "cuda", camera_count
        self._staging = self.pin_frames(rgb, tir)
        self._frames = [frame.to(device, copy=True) for frame in self._staging]
        self._mask = torch.empty(grid[::-1], dtype=torch.bool, pin_memory=self._on_gpu)
        self._launch: Callable[[], None] = self._enqueue

    def _enqueue(self) -> None:
        raise NotImplementedError

    def _capture_graph(self, stream: torch.cuda.Stream) -> None:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                self._enqueue()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="relaxed"):
            self._enqueue()
        self._launch = graph.replay

    def pin_frames(self, rgb: np.ndarray, tir: np.ndarray) -> list[Tensor]:
        """Copy both frames to pinned memory, as a source that decodes into it would give them."""
        frames = (torch.tensor(rgb), torch.tensor(tir.view(np.int16)))
        return [frame.pin_memory() if self._on_gpu else frame for frame in frames]

    def __call__(self, rgb: np.ndarray, tir: np.ndarray) -> np.ndarray:
        """Return the (height, width) bool mask of two frames in pageable memory."""
        frames = (rgb, tir.view(np.int16))[: self._camera_count]
        for staging, frame in zip(self._staging, frames, strict=False):
            staging.copy_(torch.from_numpy(frame))  # PyTorch copies on all cores.
        return self.segment_pinned(*self._staging)

    def segment_pinned(self, *frames: Tensor) -> np.ndarray:
        """Return the mask of two frames from `pin_frames`."""
        for on_device, frame in zip(self._frames[: self._camera_count], frames, strict=False):
            on_device.copy_(frame, non_blocking=True)
        self._launch()
        if self._on_gpu:
            torch.cuda.current_stream().synchronize()
        return self._mask.numpy().copy()


class ExpertPyTorch(_GraphPeer):
    """FP16, channels-last, torch.compile, GPU preprocessing, pinned buffers and a CUDA graph."""

    def __init__(
        self, network: nn.Module, manifest: Manifest, rgb: np.ndarray, tir: np.ndarray, device: str
    ) -> None:
        self._dtype = torch.float16 if device == "cuda" else torch.float32
        network = network.to(self._dtype, memory_format=torch.channels_last)
        for name, weight in network.named_parameters():
            if name.endswith("correlation_weight"):  # The CLM's scores overflow FP16.
                weight.data = weight.data.float()
        self._model = _FramesToMask(network, manifest, rgb, tir).to(device).eval()
        camera_count = 1 + self._model.uses_tir
        super().__init__(rgb, tir, manifest.input_size, device, camera_count=camera_count)
        if self._on_gpu:
            torch.backends.cudnn.benchmark = True
            # Freezing folds batch normalization into the convolutions.
            with torch._inductor.config.patch(freezing=True):
                self._model = torch.compile(self._model, dynamic=False)
                self._capture_graph(torch.cuda.Stream())

    @torch.no_grad()
    def _enqueue(self) -> None:
        self._mask.copy_(self._model(*self._frames, self._dtype), non_blocking=True)


def letterbox_yolo_input(rgb: Tensor, tir: Tensor, grid: Size) -> Tensor:
    """Return YOLO's (1, 4, height, width) float32 input, sampled as `StockYolo` samples it."""
    width, height = grid
    rgb_height = min(height, round(len(rgb) * width / rgb.shape[1]))
    top = (height - rgb_height) // 2
    rgb = rgb.permute(2, 0, 1)[None].float() / 255
    rgb = functional.interpolate(rgb, (rgb_height, width), mode="bilinear")
    rgb = functional.pad(rgb, (0, 0, top, height - rgb_height - top))
    tir = _uint16_to_float(tir)[None, None] / 65535
    return torch.cat([rgb, functional.interpolate(tir, (height, width), mode="bilinear")], 1)


class ExpertYolo(_GraphPeer):
    """YOLO26n-sem with pinned buffers, compiled GPU preprocessing and one CUDA graph.

    The network runs on ONNX Runtime in FP16 and NHWC, exactly as this package's does.
    """

    def __init__(self, path: Path, grid: Size, rgb: np.ndarray, tir: np.ndarray) -> None:
        super().__init__(rgb, tir, grid, "cuda")
        stream, graph = torch.cuda.Stream(), onnx.load(path).graph
        tensors = {
            value.name: torch.empty(_get_shape(value), dtype=torch.float16, device="cuda")
            for value in (*graph.input, *graph.output)
        }
        self._input, self._logits = tensors.values()
        addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
        self._network = OnnxCudaNetwork(path, stream.cuda_stream, addresses)
        self._preprocess = torch.compile(
            lambda rgb, tir, out: out.copy_(letterbox_yolo_input(rgb, tir, grid)), dynamic=False
        )
        self._threshold = torch.compile(
            lambda logits: functional.interpolate(logits, grid[::-1], mode="bilinear")[0, 0] > 0,
            dynamic=False,
        )
        self._capture_graph(stream)

    def _enqueue(self) -> None:
        self._preprocess(*self._frames, self._input)
        self._network.enqueue()
        self._mask.copy_(self._threshold(self._logits), non_blocking=True)


class StockYolo:
    """YOLO26n-sem on ONNX Runtime's defaults, with the cheapest OpenCV preprocessing.

    It samples bilinearly, as Ultralytics does, which is less work than area reduction.
    """

    def __init__(self, path: Path, grid: Size, *, on_gpu: bool) -> None:
        self.session, self._grid = ExternalOnnxModel(path, grid, on_gpu=on_gpu).session, grid
        if on_gpu and PROVIDER not in self.session.get_providers():
            raise SystemExit("ONNX Runtime has no working CUDA provider for the peer.")
        (model_input,) = self.session.get_inputs()
        dtype = np.float16 if model_input.type == "tensor(float16)" else np.float32
        self._planes = np.zeros((4, grid[1], grid[0]), dtype)
        self.inputs = {model_input.name: self._planes[None]}
        # A lookup table converts to FP16 faster than NumPy's cast.
        self._fp16_tables = [(np.arange(n) / (n - 1)).astype(np.float16) for n in (256, 65536)]

    def __call__(self, rgb: np.ndarray, tir: np.ndarray) -> np.ndarray:
        """Return the (height, width) bool mask of a uint8 RGB and a uint16 thermal frame."""
        height = min(self._grid[1], round(len(rgb) * self._grid[0] / rgb.shape[1]))
        top = (self._grid[1] - height) // 2
        channels = cv2.split(cv2.resize(rgb, (self._grid[0], height)))
        tir = tir if get_image_size(tir) == self._grid else cv2.resize(tir, self._grid)
        planes = (*self._planes[:3, top : top + height], self._planes[3])
        for values, plane in zip((*channels, tir), planes, strict=True):
            if plane.dtype == np.float32:
                np.multiply(values, np.float32(1 / np.iinfo(values.dtype).max), out=plane)
            else:
                self._fp16_tables[values.itemsize - 1].take(values, out=plane, mode="clip")
        (logits,) = self.session.run(None, self.inputs)
        return cv2.resize(logits[0, 0].astype(np.float32, copy=False), self._grid) > 0


class NetworkOnlyGraph(ExitStack):
    """An FP16 ONNX file alone: ONNX Runtime in NHWC, on device buffers, in a CUDA graph."""

    def __init__(self, path: Path) -> None:
        from wildfire_edge.cuda.driver import CudaDevice, CudaStream
        from wildfire_edge.cuda.memory import DeviceBuffer

        super().__init__()
        self.enter_context(CudaDevice())
        self._stream = stream = self.enter_context(CudaStream())
        graph, addresses = onnx.load(path).graph, {}
        for value in (*graph.input, *graph.output):
            noise = np.random.default_rng(0).random(_get_shape(value)).astype(np.float16)
            buffer = self.enter_context(closing(DeviceBuffer(noise.nbytes)))
            buffer.write(noise, stream)
            addresses[value.name] = buffer.address
        network = self.enter_context(closing(OnnxCudaNetwork(path, stream.handle, addresses)))
        for _ in range(WARM_UP_RUNS):
            network.enqueue()
        stream.synchronize()
        self._launch = stream.capture_graph(network.enqueue)

    def __call__(self) -> None:
        """Run the network once and wait for it."""
        self._launch()
        self._stream.synchronize()


def _get_shape(value: onnx.ValueInfoProto) -> list[int]:
    return [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
