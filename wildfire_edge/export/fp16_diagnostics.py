"""Find the layers that overflow or lose precision in FP16."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from wildfire_edge.data.samples import Sample
from wildfire_edge.export.fp16 import (
    FP16_MAX,
    convert_to_fp16,
    find_fp32_nodes,
    insert_fp16_rounding,
)
from wildfire_edge.export.graph_editing import create_tensor_probe

_ARITHMETIC_OP_TYPES = ("Conv", "MatMul", "Gemm", "Mul", "Add")
_MAX_LISTED_LAYERS = 5


def format_layer_list(layers: Sequence[str]) -> str:
    """Join the first few layer names and count the rest."""
    omitted_count = len(layers) - _MAX_LISTED_LAYERS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(layers[:_MAX_LISTED_LAYERS]) + suffix


def find_overflowing_layers(model: onnx.ModelProto, sample: Sample) -> list[str]:
    """Describe each layer whose output exceeds the FP16 range, with its peak magnitude.

    The FP32 `model` runs on `sample` and on a saturated input, which no validation frame covers.
    """
    fp32_nodes = find_fp32_nodes(model.graph)
    layers = [
        node
        for node in model.graph.node
        if node.op_type in _ARITHMETIC_OP_TYPES and node.name not in fp32_nodes
    ]
    # Reduce each output to its peak in the graph: all of BFCNet's feature maps take gigabytes.
    peak_nodes = []
    for layer in layers:
        magnitude, peak = f"{layer.name}.abs", f"{layer.name}.peak"
        peak_nodes.append(helper.make_node("Abs", [layer.output[0]], [magnitude]))
        peak_nodes.append(helper.make_node("ReduceMax", [magnitude], [peak], keepdims=0))
    probe = create_tensor_probe(model, [f"{layer.name}.peak" for layer in layers], peak_nodes)
    saturated_sample = sample._replace(
        rgb=np.ones_like(sample.rgb),
        tir=np.ones_like(sample.tir) * sample.tir.any(axis=(1, 2), keepdims=True),
    )
    peaks = np.maximum(probe(sample), probe(saturated_sample))
    return [
        f"{layer.name} (reaches {peak:.3g})"
        for layer, peak in zip(layers, peaks, strict=True)
        if not peak <= FP16_MAX
    ]


def find_imprecise_layers(model: onnx.ModelProto, sample: Sample) -> list[str]:
    """Return the layers at which the relative FP16 error increases most, in descending order."""
    layers = [node for node in model.graph.node if node.op_type in _ARITHMETIC_OP_TYPES]
    names = [layer.output[0] for layer in layers]
    fp32_outputs = create_tensor_probe(model, names)(sample)
    fp16_outputs = create_tensor_probe(insert_fp16_rounding(convert_to_fp16(model)), names)(sample)
    errors = [
        np.abs(actual - expected).mean() / (np.abs(expected).mean() + 1e-30)
        for expected, actual in zip(fp32_outputs, fp16_outputs, strict=True)
    ]
    growth = np.diff(np.maximum.accumulate(np.nan_to_num(errors, nan=1, posinf=1)), prepend=0)
    return [
        layers[index].name for index in np.argsort(-growth) if growth[index] > 0.1 * growth.max()
    ]
