"""The plugin inside the real network, without TensorRT: ONNX Runtime runs the other nodes."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from tests.fakes.signatures import create_override_caller
from wildfire_edge.cuda.clm_plugin import operator
from wildfire_edge.cuda.driver import CudaStream
from wildfire_edge.cuda.memory import DeviceBuffer
from wildfire_edge.runtime.backends.onnx_cuda import OnnxCudaNetwork


def copy_to_device(array):
    buffer = DeviceBuffer(array.nbytes)
    with CudaStream() as stream:
        buffer.write(array, stream)
    return buffer


class SplitNetwork:
    """Calls the plugin's methods in TensorRT's order, with the real bindings' types."""

    description = "ONNX Runtime around the CLM plugin"

    def __init__(self, trt, creator, model, stream, addresses):
        model = onnx.shape_inference.infer_shapes(model)
        nodes = list(model.graph.node)
        (plugin_index,) = (
            index for index, node in enumerate(nodes) if node.op_type == operator.NAME
        )
        plugin_node, value_infos = (
            nodes[plugin_index],
            {value.name: value for value in model.graph.value_info},
        )
        weights = {weight.name: weight for weight in model.graph.initializer}
        constant = set(weights)
        for node in nodes:
            if constant.issuperset(filter(None, node.input)):
                constant.update(node.output)
        upstream_tensors = {
            name for node in nodes[:plugin_index] for name in node.output
        } - constant
        cut_tensors = sorted(
            upstream_tensors & {name for node in nodes[plugin_index:] for name in node.input}
        )

        addresses = dict(addresses)
        shapes = {}
        for name in (*cut_tensors, plugin_node.output[0]):
            tensor = value_infos[name].type.tensor_type
            shapes[name] = [dimension.dim_value for dimension in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            addresses[name] = copy_to_device(np.zeros(shapes[name], dtype)).address
        for name in plugin_node.input[2:]:
            shapes[name] = list(weights[name].dims)
            addresses[name] = copy_to_device(onnx.numpy_helper.to_array(weights[name])).address

        extractor, tail_inputs = onnx.utils.Extractor(model), [*cut_tensors, plugin_node.output[0]]
        tail_inputs = [
            name
            for name in tail_inputs
            if any(name in node.input for node in nodes[plugin_index + 1 :])
        ]
        self._subgraphs = []
        with tempfile.TemporaryDirectory() as directory:
            for boundary in ((["rgb", "tir"], cut_tensors), (tail_inputs, ["logits"])):
                onnx.save(extractor.extract_model(*boundary), Path(directory, "subgraph.onnx"))
                self._subgraphs.append(
                    OnnxCudaNetwork(Path(directory, "subgraph.onnx"), stream, addresses)
                )

        def describe_tensor(name):
            plain, dynamic = trt.PluginTensorDesc(), trt.DynamicPluginTensorDesc()
            plain.dims, plain.format = trt.Dims(shapes[name]), trt.TensorFormat.LINEAR
            plain.type = trt.float32 if name == plugin_node.input[3] else trt.float16
            dynamic.desc = plain
            return plain, dynamic

        (inputs, dynamic_inputs), (outputs, dynamic_outputs) = (
            map(list, zip(*map(describe_tensor, names), strict=True))
            for names in (plugin_node.input, plugin_node.output)
        )
        fields, phase = (
            SimpleNamespace(real_class=trt.PluginFieldCollection_),
            trt.TensorRTPhase.RUNTIME,
        )
        created_plugin = create_override_caller(trt, creator)("create_plugin", "clm", fields, phase)
        plugin = create_override_caller(trt, create_override_caller(trt, created_plugin)("clone"))
        plugin("get_capability_interface", trt.PluginCapabilityType.BUILD)
        descriptors = dynamic_inputs + dynamic_outputs
        assert all(
            plugin("supports_format_combination", index, descriptors, 4) for index in range(5)
        )
        assert plugin("get_output_data_types", [tensor.type for tensor in inputs]) == [trt.float16]
        expressions = SimpleNamespace(real_class=trt.IExprBuilder)
        assert list(map(len, plugin("get_output_shapes", [trt.DimsExprs(3)], [], expressions))) == [
            3
        ]
        assert isinstance(plugin("get_fields_to_serialize"), trt.PluginFieldCollection)
        plugin("configure_plugin", dynamic_inputs, dynamic_outputs)
        workspace = DeviceBuffer(plugin("get_workspace_size", dynamic_inputs, dynamic_outputs))
        context = SimpleNamespace(real_class=trt.IPluginResourceContext)
        plugin = create_override_caller(trt, plugin("attach_to_context", context))
        plugin("set_tactic", 0)
        plugin("on_shape_change", inputs, outputs)
        pointers = [
            [addresses[name] for name in names] for names in (plugin_node.input, plugin_node.output)
        ]
        self._plugin = lambda: plugin(
            "enqueue", inputs, outputs, *pointers, workspace.address, stream
        )

    def enqueue(self):
        self._subgraphs[0].enqueue()
        self._plugin()
        self._subgraphs[1].enqueue()

    def close(self):
        for subgraph in self._subgraphs:
            subgraph.close()
