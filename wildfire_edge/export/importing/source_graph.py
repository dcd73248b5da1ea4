"""Inspect a third-party ONNX graph, and convert it to a static FP32 graph of standard operators."""

import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import onnx
from onnx import AttributeProto, TensorProto, helper, inliner, version_converter

from wildfire_edge.core.errors import BackendError, WildfireError
from wildfire_edge.core.onnx_runtime import create_session, import_onnxruntime
from wildfire_edge.export.fp16 import FP32_NODE_PREFIX
from wildfire_edge.export.graph_editing import (
    IR_VERSION,
    OPSET,
    collect_upstream_nodes,
    get_producers,
)
from wildfire_edge.export.importing.graph_builder import Shape
from wildfire_edge.export.importing.input_adapter import SourceInput
from wildfire_edge.runtime.backends.cpu import create_session_options

_STANDARD_DOMAINS = ("", "ai.onnx")
_MAX_INPUT_CHANNELS = 6
_MAX_FOLDING_PASSES = 8
_RESHAPING_OP_TYPES = (
    "Cast",
    "Flatten",
    "Identity",
    "Reshape",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)
_VALUE_PRESERVING_OP_TYPES = (*_RESHAPING_OP_TYPES, "Gather", "Resize", "Slice", "Split")
_ACTIVATION_OP_TYPES = (
    *_VALUE_PRESERVING_OP_TYPES,
    *("Add", "Clip", "Concat", "Div", "Exp", "Mul", "ReduceSum", "Sigmoid", "Softmax", "Sub"),
)
_DYNAMIC_OP_TYPES = ("NonMaxSuppression", "NonZero", "Shape", "Unique")
_QUANTIZED_OP_TYPES = ("ConvInteger", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv")


def prepare_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    """Inline functions and drop weights from the inputs. Reject unsupported operators."""
    model = inliner.inline_local_functions(model) if model.functions else model
    model.ir_version = IR_VERSION
    weight_names = {weight.name for weight in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weight_names]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    nodes = model.graph.node
    if any(node.op_type in _QUANTIZED_OP_TYPES for node in nodes):
        raise WildfireError(
            "The model is already quantized. Import its FP32 version, and quantize that with "
            "`calibration_data`."
        )
    if custom := {f"{n.domain}.{n.op_type}" for n in nodes if n.domain not in _STANDARD_DOMAINS}:
        raise WildfireError(
            f"The model has operators outside the ONNX standard: {', '.join(sorted(custom))}. "
            "Export it with standard operators only."
        )
    return model


def describe_inputs(graph: onnx.GraphProto) -> list[SourceInput]:
    """Return the graph's inputs. Raise WildfireError unless they are one or two images."""
    if len(graph.input) not in (1, 2):
        names = ", ".join(value.name for value in graph.input) or "none"
        raise WildfireError(f"The model must have one or two image inputs, got {names}.")
    inputs = []
    for value in graph.input:
        tensor_type = value.type.tensor_type
        dims = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor_type.shape.dim]
        if tensor_type.elem_type not in (TensorProto.FLOAT, TensorProto.UINT8):
            raise WildfireError(
                f"The input {value.name!r} must be FLOAT or UINT8, got "
                f"{TensorProto.DataType.Name(tensor_type.elem_type)}. Export the model in FP32."
            )
        is_channels_last = len(dims) == 4 and 0 < (dims[3] or 0) <= _MAX_INPUT_CHANNELS
        if len(dims) != 4 or dims[0] not in (None, 1):
            raise WildfireError(
                f"The input {value.name!r} must be NCHW or NHWC with a batch size of 1 or a "
                f"dynamic one, got shape {tuple(dims)}."
            )
        channel_count, height, width = (dims[3], *dims[1:3]) if is_channels_last else dims[1:]
        is_uint8 = tensor_type.elem_type == TensorProto.UINT8
        inputs.append(
            SourceInput(value.name, channel_count, width, height, is_channels_last, is_uint8)
        )
    return inputs


def select_output(graph: onnx.GraphProto, requested: str | None) -> str:
    """Return the name of the segmentation output. "out" is torchvision's name for it."""
    names = [value.name for value in graph.output]
    candidates = [
        value.name for value in graph.output if len(value.type.tensor_type.shape.dim) not in (1, 2)
    ] or names[:1]
    if requested in names:
        return requested
    if requested is None and (len(candidates) == 1 or "out" in candidates):
        return candidates[0] if len(candidates) == 1 else "out"
    raise WildfireError(
        f"`output_name` must select the per-pixel class scores among the model's outputs "
        f"({', '.join(names)}), got {requested}. Instance segmentation models, such as YOLO-seg "
        "and Mask R-CNN, have no such output."
    )


def _find_upstream_node(
    graph: onnx.GraphProto, tensor: str, skipped_op_types: Collection[str]
) -> onnx.NodeProto | None:
    """Follow first inputs from `tensor` to the first node that is not of `skipped_op_types`."""
    producers = get_producers(graph)
    while (node := producers.pop(tensor, None)) and node.op_type in skipped_op_types:
        tensor = next(iter(node.input), "")
    return node


def get_last_op_type(graph: onnx.GraphProto, tensor: str) -> str:
    """Return the type of the last operator that changes the range of `tensor`'s values."""
    node = _find_upstream_node(graph, tensor, _VALUE_PRESERVING_OP_TYPES)
    return node.op_type if node else "Identity"


def keep_activation_in_fp32(graph: onnx.GraphProto, tensor: str) -> None:
    """Mark the nodes from the last layer to `tensor`. FP16 cannot resolve probabilities near 1."""
    names = collect_upstream_nodes(graph, [get_producers(graph)[tensor]], _ACTIVATION_OP_TYPES)
    for node in graph.node:
        if node.name in names:
            node.name = FP32_NODE_PREFIX + node.name


def set_interface(model: onnx.ModelProto, shapes: Mapping[str, Shape], output_name: str) -> str:
    """Give `model` static float32 inputs and one output, before any final ArgMax. Return its name.

    A uint8 input becomes float32, because TensorRT allows no uint8 tensor inside a network.
    """
    graph = model.graph
    last_node = _find_upstream_node(graph, output_name, _RESHAPING_OP_TYPES)
    if last_node and last_node.op_type == "ArgMax":
        output_name = last_node.input[0]
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
    graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in shapes.items()
    )
    graph.output.append(onnx.ValueInfoProto(name=output_name))
    return output_name


def simplify_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert to OPSET, and fold constants, shape arithmetic and batch normalization.

    A newer opset is kept if it has an operator that OPSET lacks.

    Raises:
        WildfireError: If the conversion fails, or the graph has control flow or dynamic shapes.
    """
    opset = next(item.version for item in model.opset_import if item.domain in _STANDARD_DOMAINS)
    model = _fold_constants(model)
    if opset != OPSET:
        try:
            model = _fold_constants(version_converter.convert_version(model, OPSET))
            opset = OPSET
        except (RuntimeError, BackendError, version_converter.ConvertError) as error:
            if opset < OPSET:
                raise WildfireError(
                    f"Cannot convert the model from opset {opset} to {OPSET} ({error}). Export it "
                    f"with opset {OPSET}."
                ) from error
    model.ClearField("opset_import")
    model.opset_import.append(helper.make_opsetid("", opset))
    unsupported = {
        node.op_type
        for node in model.graph.node
        if node.op_type in _DYNAMIC_OP_TYPES
        or any(attribute.type == AttributeProto.GRAPH for attribute in node.attribute)
    }
    if unsupported:
        raise WildfireError(
            "The runtime needs a static graph, but the model has data-dependent shapes or control "
            f"flow ({', '.join(sorted(unsupported))}). Export it without its postprocessing."
        )
    return model


def _fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """Apply ONNX Runtime's basic optimizations, which produce only standard operators."""
    options = create_session_options()
    options.graph_optimization_level = import_onnxruntime().GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(path := Path(directory, "folded.onnx"))
        for _ in range(_MAX_FOLDING_PASSES):
            node_count = len(model.graph.node)
            create_session(model.SerializeToString(), options, ["CPUExecutionProvider"])
            model = onnx.load(path)
            has_shape_nodes = any(node.op_type == "Shape" for node in model.graph.node)
            if not has_shape_nodes or len(model.graph.node) == node_count:
                break
    return model


def rename_graph(graph: onnx.GraphProto, prefix: str) -> None:
    """Prefix tensor names, make node names unique, and strip metadata, which holds local paths."""
    name_counts: Counter[str] = Counter()
    for node in graph.node:
        name = prefix + (node.name.lstrip("/") or node.op_type)
        node.name = f"{name}#{name_counts[name]}" if name_counts[name] else name
        name_counts[name] += 1
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
    for weight in graph.initializer:
        weight.name = prefix + weight.name
    for element in (*graph.node, *graph.initializer):
        element.ClearField("metadata_props")
        element.ClearField("doc_string")
