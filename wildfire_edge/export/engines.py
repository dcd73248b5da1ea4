"""Build a TensorRT engine, validate it if there is a GPU, and save it in the per-user store."""

import hashlib
import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from wildfire_edge.core.errors import BackendError, WildfireError
from wildfire_edge.core.manifest import EngineBuild, Manifest, Precision
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.export.options import ClmMode, StatusCallback
from wildfire_edge.export.tensorrt_builder import BuildStrategy, build_plan, list_build_strategies
from wildfire_edge.runtime.backends.selection import get_gpu_name
from wildfire_edge.runtime.backends.tensorrt import import_tensorrt, list_installed_libraries
from wildfire_edge.runtime.engine_file import ENGINE_SUFFIX, EngineFile, ReferenceOutput
from wildfire_edge.runtime.model_store import get_stored_model_directory

log = logging.getLogger(__name__)


def select_builder() -> tuple[ModuleType, str | None]:
    """Return the TensorRT module to build with and the GPU's name, or None without a GPU."""
    try:
        gpu_name = get_gpu_name()
    except WildfireError as error:
        # Classic TensorRT times its kernels on the GPU; TensorRT-RTX builds without one.
        if list_installed_libraries() == ["tensorrt"]:
            raise BackendError(
                f"TensorRT builds only on the GPU that will run the engine: {error}"
            ) from error
        return import_tensorrt("tensorrt_rtx"), None
    return import_tensorrt(), gpu_name


def export_engine(
    model: OnnxModel,
    precision: Precision,
    clm: ClmMode = "auto",
    output_directory: Path | None = None,
    on_status: StatusCallback = log.debug,
) -> list[Path]:
    """Build the engines of one variant and save them in the store and in `output_directory`.

    Returns:
        The engine paths written. The last is the engine that `Segmenter` will load.

    Raises:
        BackendError: If no engine builds and passes validation.
    """
    trt, gpu_name = select_builder()
    if not model.manifest.supports_clm_plugin:
        clm = "standard"
    if clm != "standard" and trt.__name__ == "tensorrt_rtx":
        level = logging.WARNING if clm == "plugin" else logging.INFO
        log.log(level, "TensorRT-RTX has no plugin layers, so the standard graph is used.")
        clm = "standard"
    log.info("Building the %s engine with %s %s.", precision, trt.__name__, trt.__version__)
    reference = model.get_reference(precision)
    manifest = model.manifest.replace(precision=precision)
    fp32_graph = (model.fp32_qdq_graph if precision == "int8" else None) or model.fp32_graph

    paths, standard_path = [], None
    if clm != "plugin":
        strategies = list_build_strategies(
            trt, precision, model.variants[precision, "standard"], fp32_graph
        )
        engine = build_engine(trt, gpu_name, strategies, manifest, reference, on_status)
        paths += _save_engine(engine, output_directory)
        standard_path = paths[0]
    if clm != "standard" and (precision, "plugin") in model.variants:
        from wildfire_edge.export.plugin_benchmark import build_plugin_engine

        on_status("Building the CLM plugin engine")
        try:
            plugin_engine = build_plugin_engine(
                model.variants[precision, "plugin"], manifest, reference, standard_path, on_status
            )
        except BackendError as error:
            if standard_path is None:
                raise BackendError(
                    f"The plugin engine failed: {error}. Use `clm='standard'`."
                ) from error
            log.warning("The plugin engine failed, so the standard engine is used: %s.", error)
        else:
            paths += _save_engine(plugin_engine, output_directory) if plugin_engine else []
    return paths


def build_engine(
    trt: ModuleType,
    gpu_name: str | None,
    strategies: Iterable[BuildStrategy],
    manifest: Manifest,
    reference: ReferenceOutput,
    on_status: StatusCallback,
) -> EngineFile:
    """Return the engine of the first strategy that builds and, on a GPU, passes validation.

    Raises:
        BackendError: If every strategy fails.
    """
    has_gpu, failures = gpu_name is not None, []
    for strategy in strategies:
        try:
            plan = build_plan(trt, replace(strategy, targets_current_gpu=has_gpu), on_status)
            build = EngineBuild(
                library=trt.__name__,
                version=trt.__version__,
                gpu=gpu_name,
                plan_sha256=hashlib.sha256(plan).hexdigest(),
                method=strategy.method,
                proven=has_gpu,
            )
            engine = EngineFile(plan, manifest.replace(engine=build), reference)
            if has_gpu:
                _validate_engine(engine)
        except BackendError as error:
            failures.append(f"{strategy.method}: {str(error).rstrip('.')}")
            continue
        if failures:
            log.warning(
                "Built with the fallback '%s', after: %s.", strategy.method, "; ".join(failures)
            )
        if not has_gpu:
            log.warning(
                "There is no GPU, so the engine will be validated when it is loaded. It needs an "
                "Ampere or later GPU; for an RTX 20 card, build it on that machine."
            )
        return engine
    raise BackendError(f"No engine was kept. {'; '.join(failures)}")


def _validate_engine(engine: EngineFile) -> None:
    from wildfire_edge.runtime.backends.engine_validation import open_engine

    backend, parity = open_engine(engine)
    backend.close()
    log.info("Validated on this GPU: %s.", parity)


def _save_engine(engine: EngineFile, output_directory: Path | None) -> list[Path]:
    manifest, build = engine.manifest, engine.manifest.engine
    assert build is not None
    name_parts = [
        manifest.architecture,
        manifest.precision,
        *(["clm-plugin"] if manifest.clm == "plugin" else []),
        f"{build.library}-{build.version}",
        build.gpu or "no-gpu",
    ]
    name = re.sub(r"[^\w.]+", "-", ".".join(name_parts)).lower() + ENGINE_SUFFIX
    directories = (get_stored_model_directory(manifest), output_directory)
    paths = [directory / name for directory in directories if directory]
    for path in paths:
        engine.save(path)
    return paths
