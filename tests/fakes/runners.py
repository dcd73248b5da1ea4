"""TensorRT and ONNX Runtime's CUDA provider on the fake driver, computing on the CPU.

The mocks are autospecced from the real classes, so an attribute that those lack fails here too.
"""

import ctypes
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import onnx
import onnxruntime
import tensorrt_rtx

from wildfire_edge.runtime.backends.cpu import CpuNetwork


def view_memory(address, shape, dtype):
    memory = (ctypes.c_char * (int(np.prod(shape)) * np.dtype(dtype).itemsize)).from_address(
        address
    )
    return np.frombuffer(memory, dtype).reshape(shape)


class BoundNetwork:
    def __init__(self, model_bytes, options=None):
        self._session = CpuNetwork(model_bytes, fuse_int8=False, options=options)._session
        graph = onnx.load_from_string(model_bytes).graph
        self.types = {
            value.name: (
                tuple(dimension.dim_value for dimension in value.type.tensor_type.shape.dim),
                onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
            )
            for value in (*graph.input, *graph.output)
        }
        self.addresses = {}

    def bind(self, name, address):
        self.addresses[name] = address
        return name in self.types and address % 256 == 0

    def run(self):
        arrays = {
            name: view_memory(self.addresses[name], *tensor_type)
            for name, tensor_type in self.types.items()
        }
        inputs = {value.name: arrays[value.name] for value in self._session.get_inputs()}
        for output, value in zip(
            self._session.get_outputs(), self._session.run(None, inputs), strict=True
        ):
            arrays[output.name][:] = value


def create_fake_tensorrt_runtime(driver):
    """Return a fake Runtime class, whose plans are serialized ONNX models."""

    def create_context(network):
        context = create_autospec(tensorrt_rtx.IExecutionContext, instance=True, spec_set=True)
        context.set_tensor_address.side_effect = network.bind
        context.profiler = None

        def execute(stream):
            driver.enqueue(network.run)
            if context.profiler:
                assert isinstance(context.profiler, tensorrt_rtx.IProfiler)
                context.profiler.report_layer_time("fake layer", 1.0)
            return driver.objects[stream] == "stream" and context.set_device_memory.called

        context.execute_async_v3.side_effect = execute
        return context

    def deserialize(plan):
        network = BoundNetwork(plan)
        engine = create_autospec(tensorrt_rtx.ICudaEngine, instance=True, spec_set=True)
        engine.device_memory_size_v2 = 4096
        # As the library does for an engine built with REQUIRE_USER_ALLOCATION.
        user_managed = tensorrt_rtx.ExecutionContextAllocationStrategy.USER_MANAGED
        engine.create_execution_context.side_effect = lambda strategy=None: (
            create_context(network) if strategy == user_managed else None
        )
        return engine

    runtime = create_autospec(tensorrt_rtx.Runtime, instance=True, spec_set=True)
    runtime.deserialize_cuda_engine.side_effect = deserialize
    return lambda logger: runtime


def create_fake_onnxruntime(driver):
    def open_session(model, session_options, *, providers, enable_fallback):
        ((provider, options),) = providers
        assert driver.objects[int(options["user_compute_stream"])] == "stream"
        network = BoundNetwork(model.read_bytes(), session_options)

        is_fp16 = next(iter(network.types.values()))[1] == np.float16
        assert options["use_tf32"] == "1" or not is_fp16, "FP16 convolutions need tensor cores"

        def bind(name, device_type, device_id, element_type, shape, buffer_ptr):
            assert (device_type, (tuple(shape), element_type)) == ("cuda", network.types[name])
            network.bind(name, buffer_ptr)

        binding = create_autospec(onnxruntime.IOBinding, instance=True, spec_set=True)
        binding.bind_input.side_effect = binding.bind_output.side_effect = bind
        session = create_autospec(onnxruntime.InferenceSession, instance=True, spec_set=True)
        session.get_providers.return_value = [provider]
        session.get_inputs = network._session.get_inputs
        session.get_outputs = network._session.get_outputs
        session.io_binding.return_value = binding
        # ONNX Runtime synchronizes unless the run options disable it.
        session.run_with_iobinding.side_effect = lambda binding, options=None: (
            driver.enqueue(network.run) if options else network.run()
        )
        session.end_profiling = network._session.end_profiling
        return session

    return SimpleNamespace(
        __version__=onnxruntime.__version__,
        InferenceSession=open_session,
        SessionOptions=onnxruntime.SessionOptions,
        RunOptions=onnxruntime.RunOptions,
        get_available_providers=lambda: ["CUDAExecutionProvider"],
        preload_dlls=create_autospec(onnxruntime.preload_dlls),
    )
