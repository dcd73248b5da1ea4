"""TensorRT or TensorRT-RTX, bound to the backend's stream and buffers."""

import importlib
import importlib.util
from collections import defaultdict
from functools import cache
from statistics import median
from types import ModuleType
from typing import Any

from wildfire_edge.core.errors import BackendError, format_install_hint
from wildfire_edge.runtime.engine_file import EngineFile

LIBRARIES = ("tensorrt", "tensorrt_rtx")


def list_installed_libraries() -> list[str]:
    """Return the names of the installed TensorRT modules, classic TensorRT first."""
    return [name for name in LIBRARIES if importlib.util.find_spec(name)]


def import_tensorrt(library: str | None = None) -> ModuleType:
    """Import `library`, or the first installed one. Raise BackendError if it does not load."""
    installed = [name for name in list_installed_libraries() if library in (None, name)]
    if not installed:
        extra = "tensorrt" if library == "tensorrt" else "rtx"
        raise BackendError(
            f"{library or 'TensorRT'} is not installed. {format_install_hint(extra)}. On a Jetson, "
            "make the environment with --system-site-packages, which finds JetPack's TensorRT"
        )
    try:
        return importlib.import_module(installed[0])
    except (ImportError, OSError) as error:
        raise BackendError(f"{installed[0]} is installed but does not load: {error}") from error


@cache
def get_logger(trt: ModuleType) -> Any:
    """Return the singleton ILogger. TensorRT ignores any logger registered after the first."""

    class TensorRtLogger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self._errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self._errors = [*self._errors[-4:], message]

        def pop_errors(self) -> str:
            errors, self._errors = self._errors, []
            return " ".join(errors) or "TensorRT logged no error"

    return TensorRtLogger()


class TensorRtNetwork:
    """A `GpuNetwork` on a deserialized TensorRT engine."""

    def __init__(self, engine_file: EngineFile, stream: int, addresses: dict[str, int]) -> None:
        from wildfire_edge.cuda.memory import DeviceBuffer  # Needs the `gpu` extra.

        build = engine_file.manifest.engine
        assert build is not None
        trt = import_tensorrt(build.library)
        if trt.__version__ != build.version:
            raise BackendError(
                f"the engine was built by {build.library} {build.version}, but version "
                f"{trt.__version__} is installed"
            )
        self.description = f"{build.library} {build.version}"
        if engine_file.manifest.clm == "plugin":
            from wildfire_edge.cuda.clm_plugin.plugin import register_plugin

            register_plugin(trt)
            self.description += " with the CLM plugin"
        self._stream, self._logger = stream, get_logger(trt)
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(engine_file.plan)
        if self._engine is None:
            raise BackendError(
                f"TensorRT cannot deserialize the engine: {self._logger.pop_errors()}"
            )
        self._trt, self._addresses = trt, addresses
        self._scratch = DeviceBuffer(max(1, self._engine.device_memory_size_v2))
        try:
            self._context = self._create_context()
        except BackendError:
            self._scratch.close()
            raise

    def _create_context(self) -> Any:
        # TensorRT-RTX supports graph capture only with user-managed device memory.
        strategy = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._engine.create_execution_context(strategy)
        if context is None:
            raise BackendError(
                f"TensorRT cannot create an execution context: {self._logger.pop_errors()}"
            )
        for name, address in self._addresses.items():
            if not context.set_tensor_address(name, address):
                raise BackendError(f"TensorRT cannot bind '{name}': {self._logger.pop_errors()}")
        context.set_device_memory(self._scratch.address, self._scratch.size)
        return context

    def enqueue(self) -> None:
        """Enqueue the engine without synchronizing."""
        self._execute(self._context)

    def _execute(self, context: Any) -> None:
        if not context.execute_async_v3(self._stream):
            raise BackendError(f"TensorRT failed: {self._logger.pop_errors()}")

    def measure_layer_times_ms(self, run_count: int) -> dict[str, float]:
        """Return each layer's median duration, in a second context, as profiling synchronizes."""
        trt = self._trt
        times_ms: dict[str, list[float]] = defaultdict(list)

        class LayerProfiler(trt.IProfiler):  # type: ignore[name-defined]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                times_ms[layer_name].append(ms)

        context, profiler = self._create_context(), LayerProfiler()
        context.profiler = profiler
        for _ in range(run_count):
            self._execute(context)
        return {name: median(times) for name, times in times_ms.items()}

    def close(self) -> None:
        """Release the context, the engine and the scratch memory."""
        # TensorRT requires this order, and the scratch memory must outlive the context.
        del self._context, self._engine, self._runtime
        self._scratch.close()
