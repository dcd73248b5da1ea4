"""List the backend and precision combinations in which a model can be benchmarked."""

from collections.abc import Iterator
from pathlib import Path

from wildfire_edge.runtime.backends.base import BackendName
from wildfire_edge.runtime.model_store import (
    find_model,
    get_onnx_file_name,
    get_stored_model_directory,
)

# FP16 and TensorRT's INT8 graphs also load on a CPU, but only as slow emulation.
_PRECISIONS_BY_BACKEND: dict[BackendName, tuple[str, ...]] = {
    "cuda": ("fp16", "fp32"),
    "cpu": ("fp32", "int8-cpu"),
}


def list_variants(model: str | Path | None) -> Iterator[tuple[BackendName, Path | str]]:
    """Yield each backend with a model file, or with the command line that would create the file."""
    files = find_model(model)
    yield from (("tensorrt", engine) for engine in files.engines)
    if not files.engines:
        yield "tensorrt", files.format_export_command()
    for backend, precisions in _PRECISIONS_BY_BACKEND.items() if files.onnx else ():
        for precision in precisions:
            manifest = files.manifest.replace(precision=precision, clm="standard")
            stored = get_stored_model_directory(manifest) / get_onnx_file_name(manifest)
            path = files.onnx.get(manifest.precision) or (stored if stored.exists() else None)
            if path or precision == "int8-cpu":
                yield backend, path or files.format_export_command("int8")
