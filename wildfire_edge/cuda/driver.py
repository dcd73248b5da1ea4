"""The CUDA device, streams, events and graph capture."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from wildfire_edge.core.errors import BackendError


def call_driver(function: Callable[..., tuple], *arguments: Any) -> Any:
    """Call a cuda-python driver function and return its outputs. Raise BackendError on failure."""
    status, *values = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise BackendError(f"{function.__name__} failed with {status.name}")
    return values[0] if len(values) == 1 else values


class CudaDevice:
    """The first visible GPU, in the primary context that PyTorch and CuPy also use."""

    def __init__(self) -> None:
        try:
            call_driver(driver.cuInit, 0)
        except RuntimeError as error:
            raise BackendError("no NVIDIA driver was found") from error
        except BackendError as error:
            raise BackendError(f"no usable NVIDIA GPU was found ({error})") from error
        self._device = call_driver(driver.cuDeviceGet, 0)
        self.name = (
            call_driver(driver.cuDeviceGetName, 128, self._device).partition(b"\0")[0].decode()
        )
        major, minor, integrated = (
            call_driver(
                driver.cuDeviceGetAttribute,
                getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                self._device,
            )
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "INTEGRATED")
        )
        self.architecture = f"sm_{major}{minor}"
        self.shares_host_memory = bool(integrated)
        self._context = call_driver(driver.cuDevicePrimaryCtxRetain, self._device)
        self.make_current()

    def make_current(self) -> None:
        """Make the context current on the calling thread."""
        driver.cuCtxSetCurrent(self._context)

    def get_used_bytes(self) -> int:
        """Return the GPU memory in use by all processes."""
        free, total = call_driver(driver.cuMemGetInfo)
        return total - free

    def __enter__(self) -> "CudaDevice":
        return self

    def __exit__(self, *_: object) -> None:
        # All cleanup ignores the status, since raising would mask the original error.
        driver.cuDevicePrimaryCtxRelease(self._device)


class CudaStream:
    """A non-blocking CUDA stream that owns its events and graphs."""

    def __init__(self) -> None:
        self.raw = call_driver(
            driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        )
        self.handle = int(self.raw)
        self._graphs: list[Any] = []
        self._events: list[Any] = []
        self._is_capturing = False

    def create_event(self) -> Any:
        """Create a timing event."""
        self._events.append(call_driver(driver.cuEventCreate, 0))
        return self._events[-1]

    def record_event(self, event: Any) -> None:
        """Record `event` on this stream, inside or outside a graph capture."""
        # In a graph, only external events record a timestamp.
        external = int(driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
        call_driver(
            driver.cuEventRecordWithFlags, event, self.raw, external if self._is_capturing else 0
        )

    def synchronize(self) -> None:
        """Wait for all enqueued work. Raise BackendError if any of it failed."""
        call_driver(driver.cuStreamSynchronize, self.raw)

    def drain(self) -> None:
        """Wait for all enqueued work, ignoring errors. Call this before freeing its buffers."""
        driver.cuStreamSynchronize(self.raw)

    def capture_graph(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Capture the work that `enqueue` adds to this stream, and return its launcher."""
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call_driver(driver.cuStreamBeginCapture, self.raw, relaxed)
        self._is_capturing = True
        try:
            enqueue()
        finally:
            self._is_capturing = False
            graph = call_driver(driver.cuStreamEndCapture, self.raw)
        try:
            executable = call_driver(driver.cuGraphInstantiate, graph, 0)
        finally:
            driver.cuGraphDestroy(graph)
        self._graphs.append(executable)
        return lambda: call_driver(driver.cuGraphLaunch, executable, self.raw)

    def __enter__(self) -> "CudaStream":
        return self

    def __exit__(self, *_: object) -> None:
        for executable in self._graphs:
            driver.cuGraphExecDestroy(executable)
        for event in self._events:
            driver.cuEventDestroy(event)
        driver.cuStreamDestroy(self.raw)


def get_elapsed_ms(start_event: Any, end_event: Any) -> float:
    """Return the time between two completed events."""
    return call_driver(driver.cuEventElapsedTime, start_event, end_event)
