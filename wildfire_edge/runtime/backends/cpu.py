"""The CPU backend: OpenCV preprocessing and ONNX Runtime."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from wildfire_edge.core.frames import RgbPixels
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.onnx_runtime import create_session, import_onnxruntime
from wildfire_edge.core.stopwatch import Stopwatch
from wildfire_edge.core.threads import DaemonExecutor, count_usable_cores
from wildfire_edge.imaging.preprocess import InputTensors
from wildfire_edge.runtime.backends.base import (
    INPUT_NAMES,
    OUTPUT_NAME,
    BackendProfile,
    as_host_array,
    as_host_rgb,
    get_coverage_mask,
)
from wildfire_edge.runtime.backends.onnx_profiler import profile_onnx_layers_ms
from wildfire_edge.runtime.input_validation import BackendInputs
from wildfire_edge.runtime.network_output import LEVELS_PER_LOGIT, NetworkOutput


def create_default_session_options() -> Any:
    """Create SessionOptions with one thread for each core in this process's affinity mask.

    By default ONNX Runtime pins a thread to every core of the machine.
    """
    options = import_onnxruntime().SessionOptions()
    if count_usable_cores() < (os.cpu_count() or 1):
        options.intra_op_num_threads = count_usable_cores()
    return options


def create_session_options(*, fuse_int8: bool = True) -> Any:
    """Create SessionOptions for inference.

    With `fuse_int8=False`, Q/DQ nodes run unfused, which matches their definition in TensorRT.
    """
    options = create_default_session_options()
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # It would allocate every feature map twice.
    # Idle threads would otherwise spin on the cores that preprocessing and the sinks need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_quant_qdq", "0" if fuse_int8 else "1")
    return options


class CpuNetwork:
    """An ONNX Runtime session with float32 inputs and output at any model precision."""

    def __init__(
        self,
        model: Path | bytes,
        *,
        fuse_int8: bool = True,
        options: Any = None,
    ) -> None:
        options = options or create_session_options(fuse_int8=fuse_int8)
        self._session = create_session(model, options, ["CPUExecutionProvider"])
        is_fp16 = self._session.get_inputs()[0].type == "tensor(float16)"
        self._dtype = np.float16 if is_fp16 else np.float32

    def __call__(self, rgb: np.ndarray, tir: np.ndarray) -> np.ndarray:
        """Return (height, width) float32 logits for two (1, 3, height, width) inputs."""
        return self.compute_outputs([OUTPUT_NAME], rgb, tir)[0][0, 0].astype(np.float32, copy=False)

    def compute_outputs(
        self, names: list[str], rgb: np.ndarray, tir: np.ndarray
    ) -> list[np.ndarray]:
        """Return the graph outputs in `names`."""
        tensors = (tensor.astype(self._dtype, copy=False) for tensor in (rgb, tir))
        return self._session.run(names, dict(zip(INPUT_NAMES, tensors, strict=True)))


class CpuBackend:
    """A `Backend` that runs everything on the CPU."""

    name = "cpu"

    def __init__(self, model: Path, manifest: Manifest) -> None:
        self.manifest = manifest
        self.description = f"ONNX Runtime {import_onnxruntime().__version__} on the CPU"
        self._model, self._fuses_int8 = model, manifest.precision != "int8"
        self._network = CpuNetwork(model, fuse_int8=self._fuses_int8)
        self._tensors = InputTensors.empty(manifest.input_size, manifest.normalisation)
        self._thermal_executor = DaemonExecutor("thermal-preprocess")
        self._logit_threshold = 0.0
        self._logits: np.ndarray = np.zeros(0)
        self._coverage: np.ndarray = np.zeros(0, bool)

    def prepare_frames(
        self, rgb: Any, tir: Any, stopwatch: Stopwatch
    ) -> tuple[RgbPixels | None, np.ndarray | None]:
        """Convert the caller's frames to host arrays."""
        return as_host_rgb(rgb), as_host_array("tir", tir)

    def set_logit_threshold(self, value: float) -> None:
        """Mark a pixel as fire where its logit exceeds `value`, from the next frame on."""
        self._logit_threshold = value

    def submit(self, inputs: BackendInputs, stopwatch: Stopwatch) -> None:
        """Preprocess one frame pair."""
        tir_future = self._thermal_executor.submit(
            partial(self._tensors.set_tir, inputs.thermal, inputs.tables.tir)
        )
        try:
            self._tensors.set_rgb(None if inputs.rgb is None else inputs.rgb[:], inputs.tables.rgb)
        finally:
            tir_future.result()
        self._coverage = get_coverage_mask(inputs)
        stopwatch.lap("preprocess")

    def collect(self, stopwatch: Stopwatch) -> NetworkOutput | None:
        """Run the network. Return None if any logit is NaN or infinite."""
        self._logits = self._network(self._tensors.rgb, self._tensors.tir)
        stopwatch.lap("network")
        if not np.isfinite(self._logits).all():
            return None
        threshold = self._logit_threshold
        levels = cv2.convertScaleAbs(
            self._logits, alpha=LEVELS_PER_LOGIT, beta=-LEVELS_PER_LOGIT * threshold
        )
        return NetworkOutput((self._logits > threshold) & self._coverage, levels)

    def get_logits(self) -> np.ndarray:
        """Return the last pair's (height, width) float32 logits."""
        return self._logits

    def profile(self, inputs: BackendInputs, run_count: int) -> BackendProfile:
        """Time each layer over `run_count` runs, in a separate session."""
        self.submit(inputs, Stopwatch())
        options = create_session_options(fuse_int8=self._fuses_int8)

        def open_session() -> tuple[Any, Callable[[], object]]:
            network = CpuNetwork(self._model, options=options)
            return network._session, partial(network, self._tensors.rgb, self._tensors.tir)

        return BackendProfile({}, profile_onnx_layers_ms(options, open_session, run_count))

    def close(self) -> None:
        """Release the session and the preprocessing thread."""
        del self._network, self._thermal_executor
