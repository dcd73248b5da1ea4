"""Count each network's multiply-adds, memory traffic and operators, as trained and as exported.

    python -m benchmarks.work [NETWORK ...] [MODEL.onnx ...]

Memory traffic is the FP16 size of every operator's inputs and outputs. ReLUs and reshapes are
assumed to be fused. Convolution channels are padded to a multiple of 8, as tensor cores require.
Nothing is timed.
"""

import math
import sys
from collections import Counter
from pathlib import Path

import onnx

from wildfire_edge.export.torch_export import trace_network
from wildfire_edge.runtime.model_store import UNTRAINED_ARCHITECTURES, find_checkpoint

ZERO_COST_OP_TYPES = {"Relu", "Reshape", "Squeeze", "Unsqueeze", "Constant"}


def summarize_cost(model: onnx.ModelProto) -> str:
    """Format the multiply-adds, operator count and memory traffic of `model` as one line."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {weight.name: list(weight.dims) for weight in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    nodes = [node for node in graph.node if node.op_type not in ZERO_COST_OP_TYPES]
    multiply_adds, bytes_by_op_type = 0, Counter()
    for node in nodes:
        inputs = [shapes[name] for name in node.input if name]
        outputs = [shapes[name] for name in node.output if name]
        if node.op_type == "Conv":
            multiply_adds += math.prod(outputs[0]) * math.prod(inputs[1][1:])
            for tensor_shapes in (inputs, outputs):
                batch, channels, *spatial_dims = tensor_shapes[0]
                tensor_shapes[0] = [batch, channels + -channels % 8, *spatial_dims]
        elif node.op_type in ("MatMul", "Gemm"):
            multiply_adds += math.prod(outputs[0]) * inputs[0][-1]
        bytes_by_op_type[node.op_type] += 2 * sum(map(math.prod, (*inputs, *outputs)))
    top = ", ".join(f"{name} {size / 1e6:.0f}" for name, size in bytes_by_op_type.most_common(4))
    return (
        f"{multiply_adds / 1e9:.2f} G multiply-adds, {len(nodes)} operators, "
        f"{bytes_by_op_type.total() / 1e6:.0f} MB ({top})"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["bfcnet-tiny", "bfcnet-nano", *UNTRAINED_ARCHITECTURES]:
        if name.endswith(".onnx"):
            print(f"{name}: {summarize_cost(onnx.load(name))}")
            continue
        source = UNTRAINED_ARCHITECTURES.get(name) or find_checkpoint(Path(name))
        for variant, rewrite in (("trained", False), ("exported", True)):
            graph = trace_network(source, (512, 512), rewrite=rewrite)[0]
            print(f"{name} at 512x512, as {variant}: {summarize_cost(graph)}")
