"""Run the export sequence: FP32, then FP16 or INT8, then the CLM plugin, then the engine."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from wildfire_edge.core.architectures import IMPORTED, Cameras
from wildfire_edge.core.errors import BackendError, WildfireError, require_extra
from wildfire_edge.core.manifest import MANIFEST_KEY, Manifest, Precision, Size
from wildfire_edge.core.onnx_runtime import import_onnxruntime
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.export.importing.options import ImportOptions, OutputType
from wildfire_edge.export.options import ClmMode, EnginePrecision, StatusCallback
from wildfire_edge.export.triton import write_triton_repository
from wildfire_edge.runtime.backends.tensorrt import import_tensorrt
from wildfire_edge.runtime.engine_file import EngineFile
from wildfire_edge.runtime.model_store import (
    BUNDLED_NAME,
    UNTRAINED_ARCHITECTURES,
    find_checkpoint,
    find_model,
    get_bundled_name,
    get_onnx_file_name,
    get_stored_model_directory,
    is_third_party_onnx,
    is_torch_source,
    read_onnx_manifest,
)

if TYPE_CHECKING:
    from wildfire_edge.data.options import DataOptions
    from wildfire_edge.export.onnx_model import OnnxModel
    from wildfire_edge.export.torch_export import TorchModule

log = logging.getLogger(__name__)


def export_model(
    model: "str | Path | TorchModule | None" = None,
    output_directory: str | Path | None = None,
    *,
    engine: EnginePrecision | None = None,
    calibration_data: str | Path | None = None,
    data_options: "DataOptions | None" = None,
    clm: ClmMode = "auto",
    size: Size | None = None,
    triton: str | Path | None = None,
    cameras: Cameras | None = None,
    channels: str | None = None,
    mean: Sequence[float] | float | str | None = None,
    std: Sequence[float] | float | str | None = None,
    tir_input: str | None = None,
    fire_classes: Sequence[int | str] | int | str | None = None,
    output_type: OutputType | None = None,
    output_name: str | None = None,
    overwrite: bool = False,
    require_fp16: bool = True,
    track_progress: ProgressCallback = ignore_progress,
    on_status: StatusCallback = log.debug,
) -> list[Path]:
    """Export a model to ONNX files and, optionally, a TensorRT engine.

    Each variant must pass the accuracy check against the FP32 model before it is written. The
    bundled model's FP16 engine can also be built where ONNX Runtime cannot run.

    Args:
        model: A checkpoint, an FP32 ONNX file, a directory from wf-train, or "bfcnet" or "limnet"
            for random weights. None selects the bundled model. A `torch.nn.Module` or an ONNX file
            without a manifest is imported, as described by `cameras` to `output_name`, which
            default to the file's metadata.
        output_directory: Defaults to the model's directory in the per-user store.
        engine: Also build a TensorRT engine of this precision.
        calibration_data: A dataset directory. Selects INT8 instead of FP16.
        data_options: How to interpret the labels and thermal frames of `calibration_data`.
        clm: Whether the CLM runs as a TensorRT plugin. "auto" builds both and keeps the faster.
        size: The network input's (width, height) in pixels. Needs a checkpoint, a module, or an
            imported ONNX file with a dynamic size.
        triton: Also write a Triton model repository in this directory.
        cameras: The cameras that the model takes. "rgb" selects the channels "rgb", and "both"
            selects RGB followed by thermal.
        channels: Another channel order, with a "t" for each thermal channel and a comma between
            two inputs: "bgr", "trgb" or "rgb,ttt".
        mean: The means of values from 0 to 1: R, G, B, then thermal, regardless of `channels`.
        std: The standard deviations, in the same order as `mean`.
        tir_input: The thermal data of the model's training: "agc" for 8-bit white-hot images, or
            "celsius:LOW:HIGH" for temperatures scaled from that range to 0..1.
        fire_classes: The indices or names of the output classes that are fire.
        output_type: The meaning of the output, where the graph does not determine it.
        output_name: The output with the class scores, if there are several.
        overwrite: Replace another model's files in `output_directory` and `triton`.
        require_fp16: If False and no engine is requested, an FP16 variant that fails the accuracy
            check is skipped with a warning. An imported model always behaves this way.
        track_progress: Reports the progress of INT8 calibration.
        on_status: Called with a description of each engine build step.

    Returns:
        The paths written: ONNX files, engines, then the Triton repository's files.

    Raises:
        WildfireError: If an argument is invalid, an extra is missing, the model cannot be
            imported, a variant fails the accuracy check, or no engine can be built.
    """
    precision = _select_precision(engine, clm, has_calibration_data=bool(calibration_data))
    import_options = ImportOptions.parse(
        {
            "cameras": cameras,
            "channels": channels,
            "mean": mean,
            "std": std,
            "tir_input": tir_input,
            "fire_classes": fire_classes,
            "output_type": output_type,
            "output_name": output_name,
        }
    )
    if triton and clm == "plugin":
        raise WildfireError("Triton cannot load the CLM plugin. Omit `clm='plugin'` or `triton`.")
    if engine:
        import_tensorrt()  # Fail before the slow steps if TensorRT is missing.
    needs_torch = isinstance(model, str | Path) and is_torch_source(model)
    with require_extra("train" if needs_torch else "export", "Exporting this model"):
        from wildfire_edge.export.engines import export_engine
        from wildfire_edge.export.int8_search import add_int8_variants

    onnx_model = _load_model(model, size, import_options, engine)
    manifest = onnx_model.manifest
    log.info("Model: %s%s.", manifest.model_id, "" if manifest.trained else ", untrained")
    if clm == "plugin" and not manifest.supports_clm_plugin:
        raise WildfireError(
            f"{manifest.model_id} has no CLM that the plugin can replace. Omit `clm='plugin'`."
        )
    if calibration_data:
        add_int8_variants(onnx_model, Path(calibration_data), data_options, track_progress)
    elif precision == "fp16" and (engine or (require_fp16 and manifest.architecture != IMPORTED)):
        onnx_model.add_fp16()
    elif precision == "fp16":
        onnx_model.try_add_fp16()
    has_plugin_base = precision != "fp32" and (precision, "standard") in onnx_model.variants
    if clm != "standard" and has_plugin_base and manifest.supports_clm_plugin:
        try:
            onnx_model.add_plugin_variant(precision)
        except WildfireError as error:
            if clm == "plugin":
                raise
            log.warning("%s", error)

    directory = Path(output_directory) if output_directory else None
    paths = onnx_model.write(
        directory or get_stored_model_directory(manifest), overwrite=overwrite or not directory
    )
    _log_written(paths)
    engine_paths = export_engine(onnx_model, precision, clm, directory, on_status) if engine else []
    _log_written(engine_paths)
    triton_paths = []
    if triton:
        served_model = _select_triton_model(onnx_model, engine_paths)
        triton_paths = write_triton_repository(Path(triton), *served_model, overwrite=overwrite)
        _log_written(triton_paths)
    return paths + engine_paths + triton_paths


def _load_model(
    model: "str | Path | TorchModule | None",
    size: Size | None,
    import_options: ImportOptions,
    engine: EnginePrecision | None,
) -> "OnnxModel":
    from wildfire_edge.export.bundled_model import load_bundled_fp16
    from wildfire_edge.export.importing.importer import import_onnx_file, import_torch_module
    from wildfire_edge.export.onnx_model import OnnxModel

    if not isinstance(model, str | Path | None):
        return import_torch_module(model, import_options, size)
    if model and is_third_party_onnx(Path(model)):
        return import_onnx_file(Path(model), import_options, size)
    if specified_names := import_options.list_specified_names():
        if not is_torch_source(model):
            find_model(model)  # A missing or unsupported file is the more useful error.
        raise WildfireError(
            f"`{specified_names[0]}` applies only to a torch.nn.Module or an ONNX file without a "
            f"wildfire-edge manifest, got {model or 'the bundled model'}."
        )
    try:
        import_onnxruntime()
    except BackendError:
        if not (get_bundled_name(model) == BUNDLED_NAME and engine == "fp16" and size is None):
            raise
        log.info("ONNX Runtime cannot run here, so the bundled reference output is used.")
        return load_bundled_fp16()
    return OnnxModel.load(model, size)


def _select_triton_model(model: "OnnxModel", engine_paths: list[Path]) -> tuple[Manifest, bytes]:
    """Return the standard engine if classic TensorRT built one, and otherwise the FP32 graph."""
    if engine_paths:
        engine_file = EngineFile.load(engine_paths[0])
        if engine_file.manifest.engine and engine_file.manifest.engine.library == "tensorrt":
            return engine_file.manifest, engine_file.plan
        log.warning("Triton cannot load a TensorRT-RTX engine, so it gets the FP32 ONNX file.")
    return model.manifest.replace(precision="fp32"), model.fp32_graph.SerializeToString()


def ensure_onnx_model(model: str | Path | None, size: Size | None = None) -> str | Path | None:
    """Return a model that `Segmenter` can open, exporting it to ONNX first if necessary.

    A checkpoint or an architecture name is exported to the per-user store, where later calls find
    the checkpoint's files again. So is a directory's checkpoint if its ONNX files have an input
    size other than `size` (width, height). Any other `model` is returned unchanged.

    Raises:
        WildfireError: If the export fails, or `model` is an ONNX file or engine of another size.
    """
    if not is_torch_source(model):
        if size is None or size == (actual := find_model(model).manifest.input_size):
            return model
        if model and Path(model).is_file():
            raise WildfireError(
                f"The input size of {model} is fixed at {actual[0]}x{actual[1]}. For "
                f"{size[0]}x{size[1]}, pass its checkpoint."
            )
        model = find_checkpoint(Path(model or BUNDLED_NAME))
    if model not in UNTRAINED_ARCHITECTURES and (
        directory := _find_cached_export(Path(str(model)), size)
    ):
        return directory
    return export_model(model, size=size, clm="standard", require_fp16=False)[0].parent


def _select_precision(
    engine: EnginePrecision | None, clm: ClmMode, *, has_calibration_data: bool
) -> Precision:
    if engine not in (None, *get_args(EnginePrecision)):
        raise WildfireError(f"`engine` must be one of {get_args(EnginePrecision)}, got {engine!r}.")
    if clm not in get_args(ClmMode):
        raise WildfireError(f"`clm` must be one of {get_args(ClmMode)}, got {clm!r}.")
    precision: Precision = engine or ("int8" if has_calibration_data else "fp16")
    if (precision == "int8") != has_calibration_data:
        raise WildfireError(
            "`engine='int8'` and `calibration_data` must be used together: INT8 activation ranges "
            "are measured on frames from your cameras, some of which must contain fire."
        )
    if clm == "plugin" and precision == "fp32":
        raise WildfireError(
            "`clm='plugin'` needs FP16 tensors, got `engine='fp32'`. Use fp16 or int8."
        )
    return precision


def _log_written(paths: list[Path]) -> None:
    for path in paths:
        log.info("Wrote %s", path)


def _find_cached_export(checkpoint: Path, size: Size | None) -> Path | None:
    """Look up a checkpoint's export in the store without importing PyTorch, which is slow.

    Return None for an unreadable checkpoint too; the export then reports the cause.
    """
    with require_extra("train", "Reading a checkpoint"):
        import safetensors.numpy

    with suppress(OSError, TypeError, WildfireError, safetensors.SafetensorError):
        with safetensors.safe_open(checkpoint, "np") as file:
            manifest = Manifest.parse((file.metadata() or {}).get(MANIFEST_KEY), checkpoint)
        # The hash is of the weights as loaded. A checkpoint may store them in FP16.
        tensors = safetensors.numpy.load_file(checkpoint).items()
        weights = safetensors.numpy.save(
            {name: value.astype("f4") if value.dtype == "f2" else value for name, value in tensors}
        )
        manifest = manifest.replace(
            input_size=size or manifest.input_size, source_sha256=sha256(weights).hexdigest()
        )
        directory = get_stored_model_directory(manifest)
        if read_onnx_manifest(directory / get_onnx_file_name(manifest)) == manifest:
            return directory
    return None
