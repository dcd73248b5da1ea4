"""Select a backend. Only "auto" falls back, and it reports each reason."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from wildfire_edge.core.errors import BackendError, WildfireError, require_extra
from wildfire_edge.core.manifest import Manifest, Precision
from wildfire_edge.runtime.backends.base import Backend, BackendName
from wildfire_edge.runtime.backends.cpu import CpuBackend
from wildfire_edge.runtime.engine_file import EngineFile
from wildfire_edge.runtime.model_store import ModelFiles
from wildfire_edge.runtime.parity import ParityReport


def open_backend(files: ModelFiles, name: BackendName) -> tuple[Backend, list[str]]:
    """Open the backend `name`. Return it with a note for each skipped backend or engine."""
    openers: dict[str, Callable[[ModelFiles, list[str]], Backend]] = {
        "tensorrt": _open_tensorrt,
        "cuda": _open_cuda,
        "cpu": _open_cpu,
    }
    if name != "auto" and name not in openers:
        raise WildfireError(f"`backend` must be auto, {', '.join(openers)}; got '{name}'.")
    requested = "tensorrt" if name == "auto" and not files.onnx else name
    notes: list[str] = []
    for candidate in openers if requested == "auto" else [requested]:
        try:
            return openers[candidate](files, notes), notes
        except WildfireError as error:
            notes.append(f"The {candidate} backend cannot run: {str(error).rstrip('.')}.")
    raise BackendError("\n".join(notes))


def get_gpu_name() -> str:
    """Return the first GPU's name. Raise WildfireError if there is no usable GPU."""
    with require_extra("gpu", "a GPU"):
        from wildfire_edge.cuda.driver import CudaDevice

    with CudaDevice() as device:
        return device.name


def _select_onnx_file(files: ModelFiles, *precisions: Precision) -> tuple[Path, Manifest]:
    """Return the path and manifest of the first of `precisions` that the model has."""
    if not files.onnx:
        raise BackendError("an engine runs only on the tensorrt backend. Name its ONNX file")
    for precision in precisions:
        if precision in files.onnx:
            return files.onnx[precision], files.manifest.replace(precision=precision)
    raise BackendError(
        f"the backend takes {' or '.join(precisions)} ONNX files, not {', '.join(files.onnx)}"
    )


def load_validated_engine(
    files: ModelFiles, on_reject: Callable[[str, str], None]
) -> tuple[Backend, ParityReport] | None:
    """Load the newest TensorRT engine that passes validation, or return None.

    Calls `on_reject(reason, fix_command)` for each engine that fails.
    """
    for path in files.engines:
        fix_command = files.format_export_command()
        try:
            engine_file = EngineFile.load(path)
            fix_command = files.format_export_command(engine_file.manifest.precision)
            if engine_file.manifest.model_id != files.manifest.model_id:
                raise BackendError("the engine is stale: the model's weights have changed")
        except WildfireError as error:
            on_reject(f"{path.name}: {str(error).rstrip('.')}", fix_command)
            continue
        get_gpu_name()
        from wildfire_edge.runtime.backends.engine_validation import open_engine

        try:
            return open_engine(engine_file)
        except WildfireError as error:
            on_reject(f"{path.name}: {str(error).rstrip('.')}", fix_command)
    return None


def _open_tensorrt(files: ModelFiles, notes: list[str]) -> Backend:
    def on_reject(reason: str, fix_command: str) -> None:
        notes.append(f"Skipped {reason}. Run: {fix_command}")

    if validated := load_validated_engine(files, on_reject):
        return validated[0]
    if files.engines:
        raise BackendError("no engine passed validation")
    raise BackendError(
        f"this model has no engine yet; '{files.format_export_command()}' builds one"
    )


def _open_cuda(files: ModelFiles, notes: list[str]) -> Backend:
    model, manifest = _select_onnx_file(files, "fp16", "fp32")
    get_gpu_name()
    from wildfire_edge.runtime.backends.gpu import GpuBackend
    from wildfire_edge.runtime.backends.onnx_cuda import OnnxCudaNetwork, require_provider

    require_provider()
    open_network = partial(OnnxCudaNetwork, model, is_fp32=manifest.precision == "fp32")
    return GpuBackend("cuda", manifest, open_network)


def _open_cpu(files: ModelFiles, notes: list[str]) -> Backend:
    return CpuBackend(*_select_onnx_file(files, "fp32", "fp16", "int8-cpu", "int8"))
