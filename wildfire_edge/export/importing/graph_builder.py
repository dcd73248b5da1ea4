"""Build the small ONNX graphs that adapt a third-party model's inputs and output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from wildfire_edge.export.graph_editing import IR_VERSION, OPSET

Shape = tuple[int, ...]


class GraphBuilder:
    """A list of nodes and constants whose names start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_node(self, op_type: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Append a node and return its output's name. An array input becomes a constant."""
        name, input_names = f"{self._prefix}{op_type}_{len(self._nodes)}", []
        for index, value in enumerate(inputs):
            input_names.append(value if isinstance(value, str) else f"{name}.{index}")
            if not isinstance(value, str):
                self._constants.append(numpy_helper.from_array(value, input_names[-1]))
        self._nodes.append(helper.make_node(op_type, input_names, [name], name, **attributes))
        return name

    def select_channels(self, tensor: str, indices: Sequence[int]) -> str:
        """Append a node that selects the channels at `indices` of an NCHW tensor."""
        return self.add_node("Gather", tensor, np.array(indices, np.int64), axis=1)

    def set_output_name(self, tensor: str, name: str) -> None:
        """Make `tensor` available under the graph output `name`."""
        if self._nodes and self._nodes[-1].output[0] == tensor:
            self._nodes[-1].output[0] = name
        else:
            self._nodes.append(helper.make_node("Identity", [tensor], [name], self._prefix + name))

    def build(self, inputs: Mapping[str, Shape], outputs: Mapping[str, Shape]) -> onnx.ModelProto:
        """Return the model with float32 `inputs` and `outputs`."""
        graph_inputs, graph_outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in items]
            for items in (inputs.items(), outputs.items())
        )
        graph = helper.make_graph(
            self._nodes, "imported", graph_inputs, graph_outputs, self._constants
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
