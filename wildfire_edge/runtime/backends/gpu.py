"""The GPU backend, around either TensorRT or ONNX Runtime.

pinned upload -> [ descriptor -> average blocks -> preprocess -> network -> threshold -> download ]

The part in brackets is one CUDA graph. The kernels read sizes and pointers from the descriptor,
so a camera can be lost or change size without a new capture.
"""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np

from wildfire_edge.core.errors import BackendError
from wildfire_edge.core.frames import RgbPixels
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.stopwatch import Stopwatch
from wildfire_edge.cuda.device_frame import DeviceFrame
from wildfire_edge.cuda.driver import CudaDevice, CudaStream, get_elapsed_ms
from wildfire_edge.runtime.backends.base import (
    INPUT_NAMES,
    OUTPUT_NAME,
    BackendProfile,
    GpuNetwork,
    as_host_array,
    as_host_rgb,
)
from wildfire_edge.runtime.backends.frame_kernels import FrameKernels
from wildfire_edge.runtime.input_validation import BackendInputs, build_unchecked_inputs
from wildfire_edge.runtime.network_output import NetworkOutput

log = logging.getLogger(__name__)

OpenNetwork = Callable[[int, dict[str, int]], GpuNetwork]
"""A factory that takes a stream handle and the device address of each input and output."""

_WARM_UP_RUNS = 3  # Libraries select algorithms and allocate memory in their first runs.


class GpuBackend:
    """A `Backend` that runs preprocessing, the network and thresholding in one CUDA graph."""

    def __init__(self, name: str, manifest: Manifest, open_network: OpenNetwork) -> None:
        self.name, self.manifest = name, manifest
        with ExitStack() as resources:
            self._device = resources.enter_context(CudaDevice())
            self._stream = resources.enter_context(CudaStream())
            self._kernels = resources.enter_context(
                FrameKernels(self._device, self._stream, manifest)
            )
            addresses = zip((*INPUT_NAMES, OUTPUT_NAME), self._kernels.tensors, strict=True)
            self._network = open_network(self._stream.handle, dict(addresses))
            # Cleanup runs in reverse: synchronize, close the network, then free its buffers.
            resources.callback(self._network.close)
            resources.callback(self._stream.drain)
            self._launch = self._capture_graph()
            self._resources = resources.pop_all()
        self.uses_graph = self._launch != self._enqueue
        graph = "in one CUDA graph" if self.uses_graph else "without a CUDA graph"
        self.description = f"{self._network.description} on {self._device.name}, {graph}"

    @property
    def _stages(self) -> dict[str, Callable[[], None]]:
        return {
            "preprocess": self._kernels.enqueue_preprocess,
            "network": self._network.enqueue,
            "threshold and download": self._kernels.enqueue_threshold,
        }

    def _enqueue(self) -> None:
        for enqueue in self._stages.values():
            enqueue()

    def _capture_graph(self) -> Callable[[], None]:
        """Capture and verify the graph. Return its launcher, or `_enqueue` if either step fails."""
        self._kernels.upload(_create_test_pattern(self.manifest, seed=0))
        for _ in range(_WARM_UP_RUNS):
            self._enqueue()
        self._stream.synchronize()
        expected = self.get_logits()
        try:
            launch = self._stream.capture_graph(self._enqueue)
            # Work that escaped the capture would leave the values of seed 1 in the buffers.
            for seed, run in ((1, self._enqueue), (0, launch)):
                self._kernels.upload(_create_test_pattern(self.manifest, seed))
                run()
                self._stream.synchronize()
            if not np.allclose(self.get_logits(), expected, rtol=0.01, atol=0.01, equal_nan=True):
                raise BackendError("the graph's logits differ from those of direct execution")
        except BackendError as error:
            log.warning("Running without a CUDA graph, which is slower: %s", error)
            return self._enqueue
        return launch

    def prepare_frames(
        self, rgb: Any, tir: Any, stopwatch: Stopwatch
    ) -> tuple[RgbPixels | None, np.ndarray | None]:
        """Wrap frames that are in GPU memory, and start the RGB upload before validation."""
        self._device.make_current()
        if hasattr(tir, "__cuda_array_interface__"):
            tir = DeviceFrame("tir", tir)[:]  # Validation and hot spots need it on the host.
        is_on_device = hasattr(rgb, "__cuda_array_interface__")
        pixels = DeviceFrame("rgb", rgb) if is_on_device else as_host_rgb(rgb)
        self._kernels.start_upload(pixels)
        stopwatch.lap("upload")
        return pixels, as_host_array("tir", tir)

    def set_logit_threshold(self, value: float) -> None:
        """Mark a pixel as fire where its logit exceeds `value`, from the next frame on."""
        self._kernels.logit_threshold = value

    def submit(self, inputs: BackendInputs, stopwatch: Stopwatch) -> None:
        """Upload one frame pair and launch the graph, without synchronizing."""
        self._kernels.upload(inputs)
        stopwatch.lap("upload")
        self._launch()
        stopwatch.lap("graph")

    def collect(self, stopwatch: Stopwatch) -> NetworkOutput | None:
        """Wait for the graph. Return None if any logit is NaN or infinite."""
        self._stream.synchronize()
        stopwatch.lap("graph")
        return self._kernels.read_output()

    def time_graph_ms(self, run_count: int) -> float:
        """Return the mean duration of `run_count` back-to-back launches on the last frame pair."""
        start_s = time.perf_counter()
        for _ in range(run_count):
            self._launch()
        self._stream.synchronize()
        return (time.perf_counter() - start_s) * 1e3 / run_count

    def profile(self, inputs: BackendInputs, run_count: int) -> BackendProfile:
        """Time each stage with CUDA events, in a second graph so that normal runs record none."""
        stream = self._stream
        stages_ms: dict[str, list[float]] = {name: [] for name in ("upload", *self._stages)}
        events = [stream.create_event() for _ in range(len(stages_ms) + 1)]

        def enqueue_with_events() -> None:
            stream.record_event(events[1])
            for enqueue, event in zip(self._stages.values(), events[2:], strict=True):
                enqueue()
                stream.record_event(event)

        launch = (
            stream.capture_graph(enqueue_with_events) if self.uses_graph else enqueue_with_events
        )
        for _ in range(run_count):
            stream.record_event(events[0])
            self._kernels.start_upload(inputs.rgb)
            self._kernels.upload(inputs)
            launch()
            stream.synchronize()
            for times_ms, event_pair in zip(stages_ms.values(), pairwise(events), strict=True):
                times_ms.append(get_elapsed_ms(*event_pair))
        layers_ms = self._network.measure_layer_times_ms(run_count)
        stream.synchronize()
        return BackendProfile(stages_ms, layers_ms)

    def get_logits(self) -> np.ndarray:
        """Download the last pair's (height, width) float32 logits."""
        return self._kernels.download_logits()

    def close(self) -> None:
        """Free the graph, the network and all buffers."""
        self._device.make_current()
        self._resources.close()


def _create_test_pattern(manifest: Manifest, seed: int) -> BackendInputs:
    rng = np.random.default_rng(seed)
    width, height = manifest.input_size
    rgb = rng.integers(0, 256, (height, width, 3), np.uint8)
    return build_unchecked_inputs(manifest, rgb, rng.uniform(0, 300, (height, width)))
