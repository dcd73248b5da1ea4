"""Helpers that traverse, rebuild and probe ONNX graphs."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import onnx
from onnx import helper

from wildfire_edge.data.samples import Sample
from wildfire_edge.runtime.backends.cpu import CpuNetwork

OPSET = 19  # The first opset with FP16 quantization scales. TensorRT 10.3 supports it.
IR_VERSION = 9  # Matches opset 19. TensorRT 10.3 and older ONNX Runtimes reject the latest IR.


def get_producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """Map each tensor name to the node that outputs it."""
    return {output: node for node in graph.node for output in node.output}


def collect_upstream_nodes(
    graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto], op_types: Collection[str]
) -> set[str]:
    """Return the names of `nodes` and of their ancestors reachable through `op_types` alone."""
    producers, pending, names = get_producers(graph), list(nodes), set()
    while pending:
        node = pending.pop()
        if node.name in names:
            continue
        names.add(node.name)
        parents = (producers[name] for name in node.input if name in producers)
        pending += [parent for parent in parents if parent.op_type in op_types]
    return names


def copy_node(node: onnx.NodeProto) -> onnx.NodeProto:
    """Return a deep copy of `node`."""
    return onnx.NodeProto.FromString(node.SerializeToString())


def rebuild_model(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    weights: Iterable[onnx.TensorProto],
    outputs: Sequence[onnx.ValueInfoProto] | None = None,
) -> onnx.ModelProto:
    """Return `model` with new topologically sorted `nodes` and `weights`, pruning unused ones."""
    outputs = outputs or list(model.graph.output)
    live_tensors, live_nodes = {output.name for output in outputs}, []
    for node in reversed(nodes):
        if live_tensors.intersection(node.output):
            live_nodes.append(node)
            live_tensors.update(node.input)
    live_weights = [weight for weight in weights if weight.name in live_tensors]
    graph = helper.make_graph(
        live_nodes[::-1], model.graph.name, model.graph.input, outputs, live_weights
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=IR_VERSION)


def create_tensor_probe(
    model: onnx.ModelProto, tensor_names: Sequence[str], extra_nodes: Iterable[onnx.NodeProto] = ()
) -> Callable[[Sample], list[np.ndarray]]:
    """Return a function that computes the named tensors of `model` plus `extra_nodes`."""
    output_names = {output.name for output in model.graph.output}
    outputs = [
        *model.graph.output,
        *(onnx.ValueInfoProto(name=name) for name in tensor_names if name not in output_names),
    ]
    nodes = [*model.graph.node, *extra_nodes]
    probed_model = rebuild_model(model, nodes, model.graph.initializer, outputs)
    network = CpuNetwork(probed_model.SerializeToString())
    return lambda sample: network.compute_outputs(
        list(tensor_names), sample.rgb[None], sample.tir[None]
    )
