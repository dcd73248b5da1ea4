"""Write a model repository for Triton Inference Server."""

from pathlib import Path

from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.runtime.backends.base import INPUT_NAMES, OUTPUT_NAME

MODEL_NAME = "wildfire"


def format_triton_config(manifest: Manifest) -> str:
    """Return config.pbtxt for the engine or the ONNX file that `manifest` describes."""
    data_type = "TYPE_FP32" if manifest.precision == "fp32" else "TYPE_FP16"
    width, height = manifest.input_size

    def format_tensor(field: str, name: str, channel_count: int) -> str:
        dims = [1, channel_count, height, width]
        return f'{field} {{ name: "{name}" data_type: {data_type} dims: {dims} }}\n'

    return (
        f"# {manifest.model_id}, {manifest.precision}\n"
        f'name: "{MODEL_NAME}"\n'
        f'platform: "{"tensorrt_plan" if manifest.engine else "onnxruntime_onnx"}"\n'
        "max_batch_size: 0  # The shapes are static and include the batch dimension.\n"
        + "".join(format_tensor("input", name, 3) for name in INPUT_NAMES)
        + format_tensor("output", OUTPUT_NAME, 1)
    )


def write_triton_repository(
    repository: Path, manifest: Manifest, content: bytes, *, overwrite: bool = False
) -> list[Path]:
    """Add an ONNX file's or a TensorRT plan's `content` to `repository` as version 1 of a model.

    Returns:
        The paths of the model file and of config.pbtxt.

    Raises:
        WildfireError: If either exists with other content and `overwrite` is False, or if the
            model has another version, which Triton would serve instead.
    """
    directory = repository / MODEL_NAME
    plan_path, onnx_path = directory / "1/model.plan", directory / "1/model.onnx"
    model_path, stale_path = (plan_path, onnx_path) if manifest.engine else (onnx_path, plan_path)
    files = {
        model_path: content,
        directory / "config.pbtxt": format_triton_config(manifest).encode(),
    }
    for path in directory.glob("*"):
        if path.name.isdecimal() and int(path.name) > 1:
            raise WildfireError(
                f"Triton would serve {path} instead. Choose another `triton` directory."
            )
    for path in (*files, stale_path):
        if not overwrite and path.exists() and path.read_bytes() != files.get(path):
            raise WildfireError(
                f"{path} exists with other content. Choose another `triton` directory, or pass "
                "`overwrite=True`."
            )
    write_files_atomically(files)
    stale_path.unlink(missing_ok=True)
    return list(files)
