"""Convert an ONNX graph to explicit FP16 types, as a strongly typed TensorRT engine requires."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.export.graph_editing import collect_upstream_nodes, rebuild_model

FP16_MAX = float(np.finfo(np.float16).max)
FP32_NODE_PREFIX = "fp32/"
"""A node whose name starts with this stays in FP32."""
_FP32_INPUT_INDICES = {"Resize": (1, 2)}  # roi and scales are FP32 for any data type.


def find_fp32_nodes(graph: onnx.GraphProto) -> set[str]:
    """Return the names of every Softmax, its input scores' nodes, and nodes with FP32_NODE_PREFIX.

    The CLM's scores are unscaled. They can overflow FP16, whose spacing is already 0.5 at 512.
    """
    softmax_nodes = (node for node in graph.node if node.op_type == "Softmax")
    marked_names = {node.name for node in graph.node if node.name.startswith(FP32_NODE_PREFIX)}
    return marked_names | collect_upstream_nodes(graph, softmax_nodes, ("MatMul", "Transpose"))


def convert_to_fp16(model: onnx.ModelProto, fp32_nodes: set[str] | None = None) -> onnx.ModelProto:
    """Return an FP16 copy of `model`, inputs and output included.

    The nodes named in `fp32_nodes` (by default `find_fp32_nodes`) stay in FP32. ONNX Runtime's
    converter is unsuitable: it casts to FP16 and back between adjacent FP32 nodes, which causes
    the overflow that they are meant to avoid.

    Raises:
        WildfireError: If a weight overflows FP16.
    """
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    fp32_nodes = fp32_nodes or find_fp32_nodes(graph)
    weights = {w.name: w for w in graph.initializer if w.data_type == TensorProto.FLOAT}
    fp32_tensors = _find_tensors_of_type(graph, TensorProto.FLOAT)
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16

    tensor_types = {value.name: TensorProto.FLOAT16 for value in graph.input}
    nodes: list[onnx.NodeProto] = []
    converted_weights: dict[str, TensorProto] = {}

    def cast_tensor(name: str, data_type: TensorProto.DataType) -> str:
        if tensor_types.get(name) == data_type:
            return name
        cast_name = f"{name}.{'fp32' if data_type == TensorProto.FLOAT else 'fp16'}"
        if name in weights:
            converted_weights[cast_name] = _convert_weight(weights[name], data_type, cast_name)
        elif cast_name not in tensor_types:
            nodes.append(helper.make_node("Cast", [name], [cast_name], cast_name, to=data_type))
            tensor_types[cast_name] = data_type
        return cast_name

    for node in graph.node:
        node_type = TensorProto.FLOAT if node.name in fp32_nodes else TensorProto.FLOAT16
        for index, name in enumerate(node.input):
            if name in fp32_tensors:
                needs_fp32 = index in _FP32_INPUT_INDICES.get(node.op_type, ())
                input_type = TensorProto.FLOAT if needs_fp32 else node_type
                node.input[index] = cast_tensor(name, input_type)
        if node.op_type == "Cast" and node.output[0] in fp32_tensors:
            next(item for item in node.attribute if item.name == "to").i = node_type
        tensor_types.update({name: node_type for name in node.output if name in fp32_tensors})
        nodes.append(node)
        if node_type == TensorProto.FLOAT and (name := node.output[0]) == graph.output[0].name:
            node.output[0] = f"{name}.fp32"
            nodes.append(
                helper.make_node("Cast", node.output, [name], name, to=TensorProto.FLOAT16)
            )

    other_weights = [weight for weight in graph.initializer if weight.name not in weights]
    return rebuild_model(model, nodes, [*other_weights, *converted_weights.values()])


def insert_fp16_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of an FP16 model that rounds every FP16 node output explicitly.

    ONNX Runtime's CPU provider otherwise runs FP16 graphs in FP32, which hides overflow.
    """
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    fp16_tensors = _find_tensors_of_type(graph, TensorProto.FLOAT16)
    nodes, upcast_tensors = [], set()
    for node in graph.node:
        if node.op_type == "Cast":
            nodes.append(node)
            continue
        for index, name in enumerate(node.input):
            if name in fp16_tensors:
                node.input[index] = f"{name}.upcast"
                if name not in upcast_tensors:
                    upcast_tensors.add(name)
                    nodes.append(
                        helper.make_node("Cast", [name], [f"{name}.upcast"], to=TensorProto.FLOAT)
                    )
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in fp16_tensors:
                node.output[index] = f"{name}.unrounded"
                nodes.append(
                    helper.make_node("Cast", [f"{name}.unrounded"], [name], to=TensorProto.FLOAT16)
                )
    return rebuild_model(model, nodes, list(graph.initializer))


def _find_tensors_of_type(graph: onnx.GraphProto, data_type: TensorProto.DataType) -> set[str]:
    """Return the names of activations and weights. Shape inference must have run on `graph`."""
    values = (*graph.input, *graph.value_info, *graph.output)
    names = {value.name for value in values if value.type.tensor_type.elem_type == data_type}
    return names | {weight.name for weight in graph.initializer if weight.data_type == data_type}


def _convert_weight(weight: TensorProto, data_type: TensorProto.DataType, name: str) -> TensorProto:
    values = numpy_helper.to_array(weight)
    if data_type == TensorProto.FLOAT16:
        if (peak := np.abs(values).max(initial=0)) > FP16_MAX:
            raise WildfireError(
                f"The weight {weight.name} overflows FP16: it reaches {peak:.3g} (maximum "
                f"{FP16_MAX:.0f}). Use `engine='fp32'`."
            )
        values = values.astype(np.float16)
    return numpy_helper.from_array(values, name)
