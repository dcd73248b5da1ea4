"""Time a set of models, backends and precisions on one workload, and assemble the report."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from wildfire_edge.bench.external_model import ExternalOnnxModel
from wildfire_edge.bench.report import BenchmarkReport, BenchmarkResult
from wildfire_edge.bench.system_info import describe_machine
from wildfire_edge.bench.variants import list_variants
from wildfire_edge.bench.workload import BenchmarkWorkload
from wildfire_edge.core.architectures import DEFAULT_INPUT_SIZES
from wildfire_edge.core.errors import BackendError, WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.sensitivity import TileLimit
from wildfire_edge.export import ensure_onnx_model
from wildfire_edge.runtime.backends.base import BackendName
from wildfire_edge.runtime.model_store import BUNDLED_NAME, UNTRAINED_ARCHITECTURES
from wildfire_edge.runtime.segmenter import Segmenter


def run_benchmarks(
    workload: BenchmarkWorkload,
    models: Sequence[str] = (),
    *,
    backend: BackendName = "auto",
    all_variants: bool = False,
    external_models: Sequence[Path] = (),
    size: Size | None = None,
    rig: Rig | None = None,
    tir_units: str | None = None,
    tiles: TileLimit | str = "auto",
    command: str | None = None,
    on_segmenter_open: Callable[[Segmenter], None] = lambda segmenter: None,
) -> BenchmarkReport:
    """Time each model on `workload`.

    Args:
        models: Values that `ensure_onnx_model` accepts. Default: the bundled model and, with
            `all_variants`, the other architectures with random weights.
        all_variants: Time every backend and precision, and list those that cannot run.
        external_models: Third-party ONNX files, timed without pre- or postprocessing.
        size: Export the models at this input (width, height) first.
        tiles: The tile limit to pass to each `Segmenter`.
        command: The command line to record in the report.
        on_segmenter_open: Called with each segmenter before it is timed.

    Raises:
        WildfireError: If a requested model is invalid, or nothing can be timed.
    """
    start_time = datetime.now(timezone.utc).replace(microsecond=0)
    load_average = [round(load, 2) for load in os.getloadavg()]
    for path in external_models:  # Reject an invalid file now, not after minutes of timing.
        ExternalOnnxModel(path, size or DEFAULT_INPUT_SIZES["bfcnet-nano"], on_gpu=False)

    open_segmenter = partial(
        Segmenter, rig=rig, tir_units=tir_units, tiles=tiles, allow_untrained=True
    )
    results: list[BenchmarkResult] = []
    skip_reasons: list[str] = []

    def open_variants(model: str) -> Iterator[Segmenter]:
        try:
            variants = list(list_variants(ensure_onnx_model(model, size)))
        except WildfireError as error:  # For example, a board without PyTorch.
            if models:
                raise
            skip_reasons.append(f"{model}: {error}")
            return
        for variant_backend, path_or_command in variants:
            if backend not in ("auto", variant_backend):
                continue
            if isinstance(path_or_command, str):
                skip_reasons.append(f"{model} on {variant_backend} needs: {path_or_command}")
                continue
            try:
                yield open_segmenter(path_or_command, backend=variant_backend)
            except BackendError as error:
                skip_reasons.append(str(error))

    def open_segmenters() -> Iterator[Segmenter]:
        for model in models or [BUNDLED_NAME, *(UNTRAINED_ARCHITECTURES if all_variants else ())]:
            if all_variants:
                yield from open_variants(model)
            else:
                yield open_segmenter(ensure_onnx_model(model, size), backend=backend)

    input_size = size
    for segmenter in open_segmenters():
        with segmenter:
            on_segmenter_open(segmenter)
            input_size = input_size or segmenter.manifest.input_size
            results += workload.time_segmenter(segmenter)
    skip_reasons = list(dict.fromkeys(skip_reasons))
    if not (results and input_size):
        raise WildfireError("\n".join(["Nothing could be timed.", *skip_reasons]))
    on_gpu = any(result.backend != "cpu" for result in results)
    for path in external_models:
        results.append(
            ExternalOnnxModel(path, input_size, on_gpu=on_gpu).measure_latency(workload.limits)
        )
    return BenchmarkReport(
        date=start_time,
        command=command,
        load_average=load_average,
        frames=workload.description,
        rate_hz=workload.limits.rate_hz,
        machine=describe_machine(),
        runs=_make_names_unique(results),
        skipped=skip_reasons,
    )


def _make_names_unique(results: Sequence[BenchmarkResult]) -> list[BenchmarkResult]:
    """Append " #2", " #3" and so on to repeated names."""
    names, renamed = [result.name for result in results], []
    for index, result in enumerate(results):
        number = names[: index + 1].count(result.name)
        name = f"{result.name} #{number}" if number > 1 else result.name
        renamed.append(result.model_copy(update={"name": name}))
    return renamed
