"""The protocols that backends implement, and their shared helpers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import RgbPixels
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.stopwatch import Stopwatch
from wildfire_edge.imaging.raw_frame import RawFrame
from wildfire_edge.imaging.tagged_array import TaggedThermalArray
from wildfire_edge.runtime.input_validation import BackendInputs
from wildfire_edge.runtime.network_output import NetworkOutput

BackendName = Literal["auto", "tensorrt", "cuda", "cpu"]
INPUT_NAMES = ("rgb", "tir")
OUTPUT_NAME = "logits"

NetworkFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A function from the two (1, 3, height, width) inputs to (height, width) logits."""


@dataclass(frozen=True)
class BackendProfile:
    """Stage and layer timings from `Segmenter.profile`."""

    stages_ms: dict[str, list[float]]
    """The duration of each stage in each run, from CUDA events. Empty on the CPU."""
    layers_ms: dict[str, float]
    """The median duration of each fused layer. Profiling adds overhead, so compare ratios."""


class Backend(Protocol):
    """Preprocessing, the network and thresholding on one device."""

    name: str
    description: str
    manifest: Manifest

    def prepare_frames(
        self, rgb: Any, tir: Any, stopwatch: Stopwatch
    ) -> tuple[RgbPixels | None, np.ndarray | None]:
        """Convert the caller's frames to types that this backend reads. It may start an upload."""

    def set_logit_threshold(self, value: float) -> None:
        """Mark a pixel as fire where its logit exceeds `value`. The default is 0."""

    def submit(self, inputs: BackendInputs, stopwatch: Stopwatch) -> None:
        """Start processing one frame pair."""

    def collect(self, stopwatch: Stopwatch) -> NetworkOutput | None:
        """Wait for the submitted pair. Return None if any logit is NaN or infinite."""

    def get_logits(self) -> np.ndarray:
        """Return the last pair's (height, width) float32 logits."""

    def profile(self, inputs: BackendInputs, run_count: int) -> BackendProfile:
        """Time each stage and layer over `run_count` runs on `inputs`."""

    def close(self) -> None:
        """Release the session and its buffers."""


class GpuNetwork(Protocol):
    """The only part of the GPU path that differs between TensorRT and ONNX Runtime."""

    description: str

    def enqueue(self) -> None:
        """Enqueue the network on its stream, between its bound buffers, without synchronizing."""

    def measure_layer_times_ms(self, run_count: int) -> dict[str, float]:
        """Return each layer's median duration over `run_count` runs."""

    def close(self) -> None:
        """Release the session or the engine."""


def as_host_array(camera: CameraName, frame: Any) -> np.ndarray | None:
    """Return `frame` as a NumPy array. Raise FrameError if it is in GPU memory."""
    if frame is None:
        return None
    if hasattr(frame, "__cuda_array_interface__"):
        raise FrameError(
            camera,
            f"The {camera} frame is in GPU memory, but the backend is cpu. Pass a host array.",
        )
    # np.asarray would drop the units that were read from the file.
    return frame if isinstance(frame, TaggedThermalArray) else np.asarray(frame)


def as_host_rgb(frame: Any) -> RgbPixels | None:
    """Return an RGB frame as a NumPy array, or unchanged if it is a RawFrame."""
    return frame if isinstance(frame, RawFrame) else as_host_array("rgb", frame)


def get_coverage_mask(inputs: BackendInputs) -> np.ndarray:
    """Return the (height, width) bool mask of the grid pixels that the cameras in use cover."""
    table = inputs.tables.tir if inputs.thermal else inputs.tables.rgb
    assert table is not None
    return table.covered
