"""Make a model output NaN for a tinted frame, to exercise the runtime's own NaN check."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import onnx

_BLUE_EXCESS_THRESHOLD = 0.6
"""The mean of blue minus green in the normalized input. No simulated scene comes close."""


def apply_nan_trigger(rgb: np.ndarray) -> np.ndarray:
    """Return a copy of `rgb` with saturated blue and no green. Red keeps the scene's texture."""
    tinted = rgb.copy()
    tinted[..., 1:] = 0, 255
    return tinted


def add_nan_trigger(graph: "onnx.GraphProto") -> None:
    """Add 0 * sqrt(threshold - mean(blue - green)) to the logits."""
    from onnx import helper, numpy_helper  # The process under test must not load onnx.

    (output,) = graph.output
    (producer,) = (node for node in graph.node if output.name in node.output)
    producer.output[0] = "trigger/logits"
    constants = {
        "trigger/blue_index": np.int64(2),
        "trigger/green_index": np.int64(1),
        "trigger/threshold": np.float32(_BLUE_EXCESS_THRESHOLD),
        "trigger/zero": np.float32(0),
    }
    graph.initializer.extend(
        numpy_helper.from_array(np.array(value), name) for name, value in constants.items()
    )
    graph.node.extend(
        [
            helper.make_node("Gather", ["rgb", "trigger/blue_index"], ["trigger/blue"], axis=1),
            helper.make_node("Gather", ["rgb", "trigger/green_index"], ["trigger/green"], axis=1),
            helper.make_node("Sub", ["trigger/blue", "trigger/green"], ["trigger/excess"]),
            helper.make_node("ReduceMean", ["trigger/excess"], ["trigger/mean"], keepdims=0),
            helper.make_node("Sub", ["trigger/threshold", "trigger/mean"], ["trigger/margin"]),
            helper.make_node("Sqrt", ["trigger/margin"], ["trigger/root"]),
            helper.make_node("Mul", ["trigger/root", "trigger/zero"], ["trigger/zero_or_nan"]),
            helper.make_node("Add", ["trigger/logits", "trigger/zero_or_nan"], [output.name]),
        ]
    )
