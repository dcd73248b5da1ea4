"""Trace a PyTorch network into an FP32 ONNX graph."""

import ast
import copy
import inspect
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from wildfire_edge.core.architectures import IMPORTED
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Architecture, Manifest, Size
from wildfire_edge.export.graph_editing import OPSET
from wildfire_edge.models.checkpoint import (
    build_untrained_network,
    load_checkpoint,
    wrap_numpy_inference,
)
from wildfire_edge.models.rewrites import optimize_for_inference
from wildfire_edge.runtime.backends.base import INPUT_NAMES, OUTPUT_NAME, NetworkFunction

TorchModule = nn.Module
"""An alias for annotations in modules that must not import PyTorch."""


class _FireLogitsWrapper(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, rgb: Tensor, tir: Tensor) -> Tensor:
        return self.network(rgb, tir).fire


class _NamedOutputsWrapper(nn.Module):
    """A wrapper that flattens a module's tensor, tuple or dict output to a tuple of tensors."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def compute_named_outputs(self, *images: Tensor) -> dict[str, Tensor]:
        output = self.network(*images)
        if not isinstance(output, Mapping):
            values = output if isinstance(output, tuple | list) else [output]
            output = {f"output_{index}": value for index, value in enumerate(values)}
        return {str(name): value for name, value in output.items() if isinstance(value, Tensor)}

    def forward(self, *images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute_named_outputs(*images).values())


def count_module_inputs(module: object) -> int:
    """Return the number of required arguments of `module`. Raise WildfireError unless 1 or 2."""
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise WildfireError(
            f"model must be a path or a torch.nn.Module other than TorchScript, got "
            f"{type(module).__name__}."
        )
    names = [
        name
        for name, parameter in inspect.signature(module.forward).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    if len(names) > 2:
        raise WildfireError(f"forward() must take one or two images, got {', '.join(names)}.")
    return len(names) or 1


def trace_module(
    module: nn.Module, shapes: Mapping[str, Sequence[int]]
) -> tuple[onnx.ModelProto, Callable[[Sequence[np.ndarray]], list[np.ndarray]]]:
    """Export a copy of a third-party `module` with inputs of the given names and `shapes`.

    Return the graph, and a function that runs the copy in PyTorch.

    Raises:
        WildfireError: If `module` fails on such inputs, or cannot be traced.
    """
    wrapped = _NamedOutputsWrapper(copy.deepcopy(module)).cpu().float().eval()
    example_inputs = tuple(torch.zeros(*shape) for shape in shapes.values())
    try:
        with torch.no_grad():
            output_names = list(wrapped.compute_named_outputs(*example_inputs))
    except Exception as error:  # The module is the caller's code, which may raise anything.
        raise WildfireError(
            f"{type(module).__name__} does not run on an input of shape "
            f"{' and '.join(map(str, shapes.values()))}. Check `channels` and `size`. ({error})"
        ) from error
    if not output_names:
        raise WildfireError(f"{type(module).__name__} must return a tensor of class scores.")
    try:
        model = _export_graph(wrapped, example_inputs, list(shapes), output_names)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise WildfireError(
            f"torch.onnx.export cannot trace {type(module).__name__}: {reason}"
        ) from error

    @torch.no_grad()
    def run_module(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in wrapped(*map(torch.from_numpy, arrays))]

    return model, run_module


def trace_network(
    source: Path | Architecture, size: Size | None = None, *, rewrite: bool = True
) -> tuple[onnx.ModelProto, Manifest, NetworkFunction]:
    """Export a checkpoint, or an architecture with random weights, at `size` (width, height).

    `rewrite` applies the inference-time rewrites first. Return the graph, its manifest, and the
    original PyTorch network as the reference for the accuracy check.
    """
    network, manifest = (
        load_checkpoint(source) if isinstance(source, Path) else build_untrained_network(source)
    )
    manifest = manifest.replace(input_size=size or manifest.input_size)
    assert manifest.architecture != IMPORTED
    wrapped = _FireLogitsWrapper(
        optimize_for_inference(network, manifest.architecture) if rewrite else network
    ).eval()
    example_inputs = tuple(torch.zeros(1, 3, *manifest.input_size[::-1]) for _ in INPUT_NAMES)
    model = _export_graph(wrapped, example_inputs, INPUT_NAMES, [OUTPUT_NAME])
    return model, manifest, wrap_numpy_inference(network)


def _export_graph(
    module: nn.Module,
    example_inputs: tuple[Tensor, ...],
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporter warns about PyTorch's own internals.
        program = torch.onnx.export(
            module,
            example_inputs,
            input_names=input_names,
            output_names=output_names,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _rename_nodes_by_module(model.graph)
    return model


def _rename_nodes_by_module(graph: onnx.GraphProto) -> None:
    """Name nodes after their PyTorch modules, and strip metadata, which contains local paths."""
    name_counts: Counter[str] = Counter()
    for node in graph.node:
        metadata = {entry.key: entry.value for entry in node.metadata_props}
        scopes = ast.literal_eval(metadata.get("pkg.torch.onnx.name_scopes", "['', '']"))
        name = f"{scopes[-2:][0].removeprefix('network').lstrip('.')}/{node.op_type}"
        node.name = f"{name}_{name_counts[name]}" if name_counts[name] else name
        name_counts[name] += 1
    # Runtimes name a fused layer after its output tensor, so rename tensors for profiles too.
    output_names = {value.name for value in graph.output}
    tensor_names = {
        node.output[0]: node.name for node in graph.node if node.output[0] not in output_names
    }
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [tensor_names.get(name, name) for name in names]
    for value in graph.value_info:
        value.name = tensor_names.get(value.name, value.name)
    for element in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        element.ClearField("metadata_props")
        element.ClearField("doc_string")
