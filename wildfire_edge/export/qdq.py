"""Insert Q/DQ nodes for TensorRT or for ONNX Runtime on the CPU, from the same activation ranges.

The TensorRT graph is built here because ONNX Runtime's quantizer cannot leave the main branch of a
residual connection unquantized, and is too slow for a search over dozens of variants.
"""

import importlib
import logging
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from wildfire_edge.calibration.int8.activation_ranges import ActivationRanges
from wildfire_edge.core.onnx_runtime import import_onnxruntime
from wildfire_edge.export.graph_editing import (
    IR_VERSION,
    collect_upstream_nodes,
    copy_node,
    get_producers,
    rebuild_model,
)

# Layers with fewer channels gain nothing on tensor cores and are the most sensitive to INT8.
_MIN_CHANNELS = 16
_MIN_SCALE = float(np.finfo(np.float16).smallest_normal)


def list_quantizable_layers(model: onnx.ModelProto) -> list[str]:
    """Return the dense convolutions' names. The CLM and the first and last layers are excluded."""
    shapes = {weight.name: weight.dims for weight in model.graph.initializer}
    convolutions = (node for node in model.graph.node if node.op_type == "Conv")
    return [
        node.name
        for node in convolutions
        if len(shape := shapes.get(node.input[1], ())) == 4 and min(shape[:2]) >= _MIN_CHANNELS
    ]


def _select_quantized_inputs(model: onnx.ModelProto, layers: Collection[str]) -> dict[str, int]:
    """Map each node name to the index of its input to quantize.

    At a residual Add only the skip connection is quantized, so that Conv, Add and ReLU can fuse.
    """
    producers, input_indices = get_producers(model.graph), dict.fromkeys(layers, 0)
    for node in model.graph.node:
        if node.op_type == "Add" and all(name in producers for name in node.input):
            is_layer_output = [producers[name].name in layers for name in node.input]
            if any(is_layer_output):
                input_indices[node.name] = 1 if is_layer_output[0] else 0
    return input_indices


def _select_cpu_nodes(model: onnx.ModelProto, layers: Collection[str]) -> list[onnx.NodeProto]:
    """Return `layers`, their ReLUs and the preceding Add and Resize nodes, to save conversions."""
    producers = get_producers(model.graph)
    quantized = (node for node in model.graph.node if node.name in layers)
    names = collect_upstream_nodes(model.graph, quantized, ("Add", "Resize"))
    outputs = {output for output, node in producers.items() if node.name in names}
    return [
        node
        for node in model.graph.node
        if node.name in names or (node.op_type == "Relu" and node.input[0] in outputs)
    ]


def list_calibrated_tensors(model: onnx.ModelProto) -> list[str]:
    """Return the name of every activation that the TensorRT or the CPU variant may quantize."""
    layers, producers = set(list_quantizable_layers(model)), get_producers(model.graph)
    inputs = _select_quantized_inputs(model, layers)
    nodes = _select_cpu_nodes(model, layers)
    relu_inputs = {node.input[0] for node in nodes if node.op_type == "Relu"}
    tensors = {name for node in nodes for name in (*node.input, *node.output)} - relu_inputs
    for node in model.graph.node:
        tensors.update(node.input if node.op_type == "Add" and node.name in inputs else ())
    return [name for name in producers if name in tensors]


def quantize_for_tensorrt(
    model: onnx.ModelProto, layers: Collection[str], ranges: ActivationRanges
) -> onnx.ModelProto:
    """Quantize `layers` symmetrically: activations per tensor, weights per channel, no biases."""
    weights = {weight.name: weight for weight in model.graph.initializer}
    inputs, nodes = _select_quantized_inputs(model, layers), []

    def insert_qdq_pair(name: str, max_magnitude: np.ndarray) -> str:
        scale_name, zero_name = f"{name}.scale", f"{name}.zero"
        if scale_name not in weights:
            # Round to FP16 so that the FP16 graph and the FP32 fallback have equal scales.
            scale = (
                np.maximum(max_magnitude / 127, _MIN_SCALE).astype(np.float16).astype(np.float32)
            )
            weights[scale_name] = numpy_helper.from_array(np.asarray(scale), scale_name)
            weights[zero_name] = numpy_helper.from_array(np.zeros(scale.shape, np.int8), zero_name)
            axis = 0 if scale.ndim else None
            for op_type, source, target in (
                ("QuantizeLinear", name, f"{name}.q"),
                ("DequantizeLinear", f"{name}.q", f"{name}.dq"),
            ):
                nodes.append(
                    helper.make_node(
                        op_type, [source, scale_name, zero_name], [target], target, axis=axis
                    )
                )
        return f"{name}.dq"

    for node in map(copy_node, model.graph.node):
        if node.name in inputs:
            name = node.input[inputs[node.name]]
            node.input[inputs[node.name]] = insert_qdq_pair(name, np.abs(ranges[name]).max())
        if node.name in layers:
            filters = numpy_helper.to_array(weights[node.input[1]])
            node.input[1] = insert_qdq_pair(node.input[1], np.abs(filters).max(axis=(1, 2, 3)))
        nodes.append(node)
    return rebuild_model(model, nodes, weights.values())


def quantize_for_cpu(
    model: onnx.ModelProto, layers: Collection[str], ranges: ActivationRanges
) -> onnx.ModelProto:
    """Quantize `layers`: uint8 activations, and 7-bit weights to avoid saturation without VNNI."""
    quantization = importlib.import_module(".quantization", import_onnxruntime().__name__)

    class ZeroInputReader(quantization.CalibrationDataReader):  # type: ignore[name-defined]
        """One all-zero input. The quantizer requires data even if every range is overridden."""

        def __init__(self) -> None:
            shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
            self._frames = [
                {value.name: np.zeros(shape, np.float32) for value in model.graph.input}
            ]

        def get_next(self) -> dict[str, np.ndarray] | None:
            return self._frames.pop() if self._frames else None

    nodes = _select_cpu_nodes(model, layers)
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
        for name, (low, high) in ranges.items()
    }
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(model, source)
        logging.disable(logging.WARNING)  # Suppress the quantizer's advice to preprocess the model.
        try:
            quantization.quantize_static(
                source,
                target,
                ZeroInputReader(),
                nodes_to_quantize=[node.name for node in nodes],
                op_types_to_quantize=["Conv", "Relu", "Add", "Resize"],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"TensorQuantOverrides": overrides},
            )
        finally:
            logging.disable(logging.NOTSET)
        quantized = onnx.load(target)
    quantized.ir_version = IR_VERSION
    return quantized
