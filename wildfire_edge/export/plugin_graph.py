"""Replace the CLM's attention subgraph with one custom node, and expand that node again.

The plugin graph is a separate file without a fallback ONNX function body, because TensorRT 10.6
and earlier silently use such a body instead of the plugin.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.cuda.clm_plugin import operator
from wildfire_edge.export.graph_editing import get_producers, rebuild_model


def insert_plugin_node(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of an FP16 or INT8 model with the CLM attention as one plugin node.

    Raises:
        WildfireError: If the graph does not contain exactly one matching subgraph.
    """
    graph, producers = model.graph, get_producers(model.graph)
    weights = {weight.name: weight for weight in graph.initializer}

    def find_source_tensor(name: str) -> str:
        while name in producers and producers[name].op_type in ("Cast", "Transpose"):
            name = producers[name].input[0]
        return name

    def find_producer(name: str, op_type: str) -> onnx.NodeProto | None:
        node = producers.get(find_source_tensor(name))
        return node if node and node.op_type == op_type else None

    def find_score_node(name: str) -> onnx.NodeProto | None:
        product = find_producer(name, "MatMul")
        softmax = product and find_producer(product.input[1], "Softmax")
        return softmax and find_producer(softmax.input[0], "MatMul")

    add_nodes = [
        node
        for node in graph.node
        if node.op_type == "Add" and all(map(find_score_node, node.input))
    ]
    scores = find_score_node(add_nodes[0].input[0]) if len(add_nodes) == 1 else None
    projection = scores and find_producer(scores.input[0], "MatMul")
    if not (scores and projection and projection.input[1] in weights):
        raise WildfireError("The graph has no CLM attention subgraph that the plugin can replace.")

    split_weight, gain = operator.split_weight(numpy_helper.to_array(weights[projection.input[1]]))
    constants = [
        numpy_helper.from_array(split_weight, "clm.weight"),
        numpy_helper.from_array(gain, "clm.gain"),
    ]
    plugin_node = helper.make_node(
        operator.NAME,
        [
            find_source_tensor(projection.input[0]),
            find_source_tensor(scores.input[1]),
            "clm.weight",
            "clm.gain",
        ],
        add_nodes[0].output,
        "clm/Attention",
        domain=operator.DOMAIN,
        plugin_version=operator.VERSION,
        plugin_namespace="",
    )
    nodes = [plugin_node if node.name == add_nodes[0].name else node for node in graph.node]
    plugin_model = rebuild_model(model, nodes, [*graph.initializer, *constants])
    plugin_model.opset_import.append(helper.make_opsetid(operator.DOMAIN, 1))
    value_infos = onnx.shape_inference.infer_shapes(model).graph.value_info
    plugin_model.graph.value_info.extend(
        value for value in value_infos if value.name == plugin_node.output[0]
    )
    return plugin_model


def expand_plugin_node(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace each plugin node with standard operators on its inputs, to run it on the CPU."""
    weights = {weight.name: weight for weight in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        if node.op_type != operator.NAME:
            nodes.append(node)
            continue
        (values, remainders), gain = (
            numpy_helper.to_array(weights[name]) for name in node.input[2:]
        )
        weight_matrix = (values + remainders.astype(np.float32) / operator.REMAINDER_GAIN) * gain
        weights["expanded.w"] = numpy_helper.from_array(weight_matrix, "expanded.w")
        steps: list[tuple[str, list[str], str, dict]] = [
            ("Cast", [node.input[0]], "expanded.rgb", {"to": TensorProto.FLOAT}),
            ("Cast", [node.input[1]], "expanded.tir", {"to": TensorProto.FLOAT}),
            (
                "Einsum",
                ["expanded.rgb", "expanded.w", "expanded.tir"],
                "expanded.r",
                {"equation": "bci,cd,bdj->bij"},
            ),
            ("Softmax", ["expanded.r"], "expanded.over_i", {"axis": 1}),
            ("Softmax", ["expanded.r"], "expanded.over_j", {"axis": 2}),
            ("MatMul", ["expanded.rgb", "expanded.over_i"], "expanded.first", {}),
            (
                "Einsum",
                ["expanded.tir", "expanded.over_j"],
                "expanded.second",
                {"equation": "bcj,bij->bci"},
            ),
            ("Add", ["expanded.first", "expanded.second"], "expanded.sum", {}),
            ("Cast", ["expanded.sum"], node.output[0], {"to": TensorProto.FLOAT16}),
        ]
        nodes += [
            helper.make_node(op_type, inputs, [output], **attributes)
            for op_type, inputs, output, attributes in steps
        ]
    return rebuild_model(model, nodes, weights.values())
