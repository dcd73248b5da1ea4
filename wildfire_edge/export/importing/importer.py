"""Import a third-party ONNX file or PyTorch module as an `OnnxModel`."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from wildfire_edge.core.architectures import IMPORTED
from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.manifest import Manifest, Size
from wildfire_edge.core.onnx_runtime import import_onnxruntime
from wildfire_edge.export.accuracy_check import AccuracyCheck
from wildfire_edge.export.graph_editing import rebuild_model
from wildfire_edge.export.importing import source_graph
from wildfire_edge.export.importing.input_adapter import InputAdapter, SourceInput
from wildfire_edge.export.importing.options import ImportOptions, read_class_names
from wildfire_edge.export.importing.output_adapter import OutputAdapter
from wildfire_edge.export.onnx_file import load_onnx_file
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.export.validation_frames import generate_validation_samples
from wildfire_edge.runtime.backends.cpu import create_session_options

log = logging.getLogger(__name__)

_SOURCE_PREFIX = "model/"
_MAX_FALSE_FIRE_FRACTION = 0.1

ArrayFunction = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
"""A function from a model's inputs to its outputs, both in order."""


def import_onnx_file(path: Path, options: ImportOptions, size: Size | None) -> OnnxModel:
    """Import the ONNX file at `path`. `size` (width, height) sets its dynamic dimensions.

    Raises:
        WildfireError: If the model is unsupported, or `options` and its metadata are incomplete.
    """
    model = source_graph.prepare_graph(load_onnx_file(path))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    complete_options = options.fill_from_metadata(metadata)
    if stored_names := set(complete_options.list_specified_names()) - set(
        options.list_specified_names()
    ):
        log.info("Read from the file's metadata: %s.", ", ".join(sorted(stored_names)))
    inputs = source_graph.describe_inputs(model.graph)
    adapter = InputAdapter.resolve(inputs, complete_options, size)
    return _wrap_model(model, adapter, complete_options, read_class_names(metadata))


def import_torch_module(module: Any, options: ImportOptions, size: Size | None) -> OnnxModel:
    """Import a `torch.nn.Module` that takes one or two NCHW images. `module` is not modified.

    Raises:
        WildfireError: If it cannot be traced, or `options` do not describe it.
    """
    with require_extra("train", "Importing a PyTorch module"):
        from wildfire_edge.export.torch_export import count_module_inputs, trace_module
    input_count = count_module_inputs(module)
    if options.channels:
        input_count = max(input_count, len(options.channels.split(",")))
    inputs = [SourceInput(f"input_{index}", None) for index in range(input_count)]
    adapter = InputAdapter.resolve(inputs, options, size)
    log.info("Tracing %s.", type(module).__name__)
    model, run_module = trace_module(module, adapter.shapes)
    return _wrap_model(source_graph.prepare_graph(model), adapter, options, [], run_module)


def _wrap_model(
    model: onnx.ModelProto,
    input_adapter: InputAdapter,
    options: ImportOptions,
    class_names: Sequence[str],
    run_module: ArrayFunction | None = None,
) -> OnnxModel:
    """Add the adapters to `model`, and validate the result against the unconverted model."""
    output_names = [value.name for value in model.graph.output]
    selected_name = source_graph.select_output(model.graph, options.output_name)
    output_name = source_graph.set_interface(model, input_adapter.shapes, selected_name)
    if run_module and output_name == selected_name:
        run_source, output_index = run_module, output_names.index(output_name)
    else:
        run_source, output_index = _create_array_function(model), 0
    manifest = Manifest(
        architecture=IMPORTED,
        input_size=input_adapter.size,
        normalisation=input_adapter.normalization,
        thermal_kinds=input_adapter.thermal_kinds,
        cameras=(input_adapter.cameras,),
        trained=True,
    )
    input_graph = input_adapter.build_graph(_SOURCE_PREFIX)
    adapt_inputs = _create_array_function(input_graph)

    def compute_scores(rgb: np.ndarray, tir: np.ndarray) -> np.ndarray:
        return run_source(adapt_inputs([rgb, tir]))[output_index]

    samples = generate_validation_samples(manifest)
    scores = np.stack([compute_scores(sample.rgb[None], sample.tir[None]) for sample in samples])
    if scores.dtype != np.float32:
        raise WildfireError(
            f"The output {output_name!r} must hold float32 class scores, got {scores.dtype}. "
            "Export the model in FP32, without its final threshold."
        )
    simplified = source_graph.simplify_graph(model)
    last_op_type = source_graph.get_last_op_type(simplified.graph, output_name)
    if output_name != selected_name and last_op_type == "Sigmoid":
        last_op_type = "Softmax"  # The removed ArgMax shows that the classes are exclusive.
    output_adapter = OutputAdapter.resolve(
        scores, last_op_type, manifest.input_size, options, class_names
    )
    source_graph.rename_graph(simplified.graph, _SOURCE_PREFIX)
    if output_adapter.has_probabilities:
        source_graph.keep_activation_in_fp32(simplified.graph, _SOURCE_PREFIX + output_name)
    output_graph = output_adapter.build_graph(_SOURCE_PREFIX + output_name)
    graph = _concatenate_graphs(input_graph, simplified, output_graph)

    settings = _describe_settings(input_adapter, output_adapter)
    log.info("Imported with %s.", "; ".join(f"{key} {value}" for key, value in settings.items()))
    # The hash covers the settings, so that an engine of an earlier import is never reused.
    digest = hashlib.sha256(graph.SerializeToString() + repr(settings).encode())
    manifest = manifest.replace(options=settings, source_sha256=digest.hexdigest())
    adapt_output = _create_array_function(output_graph)
    check = AccuracyCheck(
        "simulated frames",
        lambda rgb, tir: adapt_output([compute_scores(rgb, tir)])[0][0, 0],
        samples,
        is_trained=True,
    )
    _warn_on_implausible_masks(check.expected_logits > 0)
    imported = OnnxModel(manifest, graph, [check])
    imported.add_variant("fp32", graph)
    return imported


def _create_array_function(model: onnx.ModelProto) -> ArrayFunction:
    """Return a function that runs `model` on the CPU, and raises WildfireError if that fails."""
    session_options = create_session_options()
    session_options.log_severity_level = 4  # Errors are raised, and need not be printed too.
    onnxruntime, names = import_onnxruntime(), [value.name for value in model.graph.input]
    content, session = model.SerializeToString(), None

    def run_model(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        nonlocal session
        try:
            session = session or onnxruntime.InferenceSession(
                content, session_options, ["CPUExecutionProvider"]
            )
            return session.run(None, dict(zip(names, arrays, strict=True)))
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise WildfireError(
                f"The model does not run on an input of shape {shapes}. If it needs another size, "
                f"pass `size`. ({error})"
            ) from error

    return run_model


def _concatenate_graphs(
    first: onnx.ModelProto, middle: onnx.ModelProto, last: onnx.ModelProto
) -> onnx.ModelProto:
    """Join three graphs whose tensor names connect them, at the opset of `middle`."""
    graphs = first.graph, middle.graph, last.graph
    interface = onnx.helper.make_model(
        onnx.helper.make_graph([], IMPORTED, first.graph.input, last.graph.output),
        opset_imports=middle.opset_import,
    )
    nodes = [node for graph in graphs for node in graph.node]
    weights = [weight for graph in graphs for weight in graph.initializer]
    return rebuild_model(interface, nodes, weights)


def _describe_settings(inputs: InputAdapter, output: OutputAdapter) -> dict[str, str]:
    settings = {
        "channels": inputs.channels,
        "mean": ",".join(f"{value:g}" for value in inputs.mean),
        "std": ",".join(f"{value:g}" for value in inputs.std),
        "tir_input": inputs.tir_input,
        "output_type": output.output_type,
        "fire_classes": ",".join(map(str, output.fire_classes)),
    }
    return {key: value for key, value in settings.items() if value}


def _warn_on_implausible_masks(masks: np.ndarray) -> None:
    """Warn if `masks` suggest wrong import options. `masks[-1]` is of a fire-free frame."""
    hint = "Check `channels`, `mean`, `std`, `fire_classes` and `output_type` with wf-eval."
    if not masks[:-1].any():
        log.warning("The model detects none of the simulated fires. %s", hint)
    elif (fraction := masks[-1].mean()) > _MAX_FALSE_FIRE_FRACTION:
        log.warning(
            "The model marks %.0f%% of a simulated frame without fire as fire. %s",
            100 * fraction,
            hint,
        )
