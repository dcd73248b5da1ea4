"""Time any ONNX file on ONNX Runtime with default settings, for comparison."""

import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from wildfire_edge.bench.latency_recorder import BenchmarkLimits, LatencyRecorder
from wildfire_edge.bench.power import PowerMeter
from wildfire_edge.bench.report import BenchmarkResult
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.onnx_runtime import import_onnxruntime
from wildfire_edge.runtime.backends.cpu import create_default_session_options
from wildfire_edge.runtime.backends.onnx_cuda import PROVIDER
from wildfire_edge.runtime.backends.onnx_profiler import profile_onnx_layers_ms

_NUMPY_DTYPE_NAMES = {"float": "float32", "double": "float64"}
_PROFILE_RUNS = 5


class ExternalOnnxModel:
    """A third-party ONNX model with random inputs.

    Dynamic image dimensions take `input_size` (width, height); other dynamic dimensions are 1.
    The constructor raises WildfireError if the model cannot run.
    """

    def __init__(self, path: Path, input_size: Size, *, on_gpu: bool) -> None:
        self._path, self._onnxruntime = path, import_onnxruntime()
        uses_cuda = on_gpu and PROVIDER in self._onnxruntime.get_available_providers()
        self._provider = PROVIDER if uses_cuda else "CPUExecutionProvider"
        try:
            if uses_cuda:
                self._onnxruntime.preload_dlls()
            self.session = self._create_session(create_default_session_options())
            self._inputs = {
                tensor.name: _create_random_input(tensor, input_size)
                for tensor in self.session.get_inputs()
            }
            self.session.run(None, self._inputs)
        except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class.
            raise WildfireError(f"Cannot run {path} as ONNX: {str(error)[:300]}") from error

    def _create_session(self, options: Any) -> Any:
        options.log_severity_level = 4
        return self._onnxruntime.InferenceSession(self._path, options, [self._provider])

    def measure_latency(self, limits: BenchmarkLimits) -> BenchmarkResult:
        """Time the network alone, from inputs to outputs in host memory."""
        backend = "cuda" if PROVIDER in self.session.get_providers() else "cpu"
        recorder, options = LatencyRecorder(limits), create_default_session_options()
        with PowerMeter(backend) as meter:
            while not recorder.is_complete:
                start_s = time.perf_counter()
                self.session.run(None, self._inputs)
                recorder.add_sample((time.perf_counter() - start_s) * 1e3)
                meter.count_frame()
            statistics = recorder.compute_statistics()
            power = meter.finish(bool(self.session.run(None, self._inputs)) for _ in count())

        def create_profiled_session() -> tuple[Any, Callable[[], object]]:
            session = self._create_session(options)
            return session, lambda: session.run(None, self._inputs)

        shapes = ("x".join(map(str, array.shape)) for array in self._inputs.values())
        return BenchmarkResult(
            name=f"{self._path.name}, {backend}, network only",
            model=f"{self._path.name}, on random inputs of {', '.join(shapes)}",
            backend=backend,
            precision="its own",
            runner=f"ONNX Runtime {self._onnxruntime.__version__} with its default settings",
            span="inputs to outputs, in host memory",
            layers_ms=profile_onnx_layers_ms(options, create_profiled_session, _PROFILE_RUNS),
            power=power,
            **statistics,
        )


def _create_random_input(tensor: Any, input_size: Size) -> np.ndarray:
    dtype_name = tensor.type.removeprefix("tensor(").removesuffix(")")
    declared_shape = list(tensor.shape)
    default_shape: list[int] = [1] * len(declared_shape)
    if len(declared_shape) == 4:
        width, height = input_size
        is_channels_last = declared_shape[3] in (1, 3, 4)
        default_shape = [1, height, width, 3] if is_channels_last else [1, 3, height, width]
    shape = [
        dim if isinstance(dim, int) else default
        for dim, default in zip(declared_shape, default_shape, strict=True)
    ]
    dtype = _NUMPY_DTYPE_NAMES.get(dtype_name, dtype_name)
    return np.asarray(np.random.default_rng(0).random(shape), dtype)
