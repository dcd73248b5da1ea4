"""ONNX Runtime's CUDA execution provider, bound to the backend's stream and buffers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wildfire_edge.core.errors import BackendError
from wildfire_edge.core.onnx_runtime import import_onnxruntime
from wildfire_edge.runtime.backends.onnx_profiler import profile_onnx_layers_ms

PROVIDER = "CUDAExecutionProvider"
_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def require_provider() -> None:
    """Raise BackendError unless ONNX Runtime has the CUDA execution provider."""
    if PROVIDER not in import_onnxruntime().get_available_providers():
        raise BackendError(
            "this ONNX Runtime has no CUDA provider. Run: pip uninstall -y onnxruntime && "
            'pip install "onnxruntime-gpu[cuda,cudnn]"'
        )


class OnnxCudaNetwork:
    """A `GpuNetwork` on ONNX Runtime."""

    def __init__(
        self,
        model: Path,
        stream: int,
        addresses: dict[str, int],
        options: Any = None,
        *,
        is_fp32: bool = False,
    ) -> None:
        onnxruntime = import_onnxruntime()
        self.description = f"ONNX Runtime {onnxruntime.__version__}"
        self._arguments = model, stream, addresses
        onnxruntime.preload_dlls()
        self._is_fp32 = is_fp32
        provider_options = {
            "user_compute_stream": str(stream),
            "prefer_nhwc": "1",
            # With use_tf32=0, ONNX Runtime excludes tensor cores from FP16 convolutions too.
            "use_tf32": "0" if is_fp32 else "1",
        }
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, providers=[(PROVIDER, provider_options)], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
            raise BackendError(f"ONNX Runtime could not start on CUDA: {error}") from error
        if PROVIDER not in self._session.get_providers():
            raise BackendError(
                "ONNX Runtime could not load CUDA or cuDNN. Run: "
                'pip install "onnxruntime-gpu[cuda,cudnn]"'
            )

        self._binding = self._session.io_binding()
        for tensors, bind in (
            (self._session.get_inputs(), self._binding.bind_input),
            (self._session.get_outputs(), self._binding.bind_output),
        ):
            for tensor in tensors:
                bind(
                    tensor.name,
                    "cuda",
                    0,
                    _DTYPES[tensor.type],
                    tensor.shape,
                    addresses[tensor.name],
                )
        self._run_options = onnxruntime.RunOptions()
        self._run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def enqueue(self) -> None:
        """Enqueue the network without synchronizing."""
        try:
            self._session.run_with_iobinding(self._binding, self._run_options)
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed on CUDA: {error}") from error

    def measure_layer_times_ms(self, run_count: int) -> dict[str, float]:
        """Return each layer's duration over `run_count` runs, in a separate session."""
        options = import_onnxruntime().SessionOptions()

        def open_session() -> tuple[Any, Callable[[], None]]:
            network = OnnxCudaNetwork(*self._arguments, options, is_fp32=self._is_fp32)
            return network._session, partial(network._session.run_with_iobinding, network._binding)

        return profile_onnx_layers_ms(options, open_session, run_count)

    def close(self) -> None:
        """Release the session."""
        del self._binding, self._session
