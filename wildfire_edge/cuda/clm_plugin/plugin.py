"""The CLM as a Python IPluginV3, which TensorRT 10.0 and later load with no C++ build."""

import ctypes
from functools import cache
from types import ModuleType
from typing import Any

from wildfire_edge.core.errors import BackendError
from wildfire_edge.cuda.clm_plugin.kernel_launcher import get_clm_kernels
from wildfire_edge.cuda.clm_plugin.operator import NAME, VERSION, get_workspace_layout

_GAIN_INPUT_INDEX = 3


def _get_feature_shape(description: Any) -> tuple[int, int]:
    """Return the channel and token counts of a (1, channels, tokens) tensor."""
    return int(description.dims[1]), int(description.dims[2])


@cache
def get_plugin_creator(trt: ModuleType) -> Any:
    """Return the plugin creator. It is cached, since TensorRT's registry does not own it."""
    interfaces = (
        trt.IPluginV3,
        trt.IPluginV3OneCore,
        trt.IPluginV3OneBuild,
        trt.IPluginV3OneRuntime,
    )

    class ClmPlugin(*interfaces):  # type: ignore[misc]
        def __init__(self) -> None:
            for interface in interfaces:
                interface.__init__(self)
            # TensorRT 10.3's bindings corrupt the heap when they free a plugin, even at exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            self.plugin_name, self.plugin_version, self.plugin_namespace = NAME, VERSION, ""
            self.num_outputs = 1
            self._fields = trt.PluginFieldCollection([])

        def get_capability_interface(self, capability: Any) -> Any:
            return self

        def clone(self) -> Any:
            return ClmPlugin()

        def attach_to_context(self, context: Any) -> Any:
            return ClmPlugin()

        def get_fields_to_serialize(self) -> Any:
            return self._fields

        def get_output_data_types(self, input_types: list) -> list:
            return [trt.float16]

        def get_output_shapes(self, inputs: list, shape_inputs: list, builder: Any) -> list:
            return [trt.DimsExprs(inputs[0])]

        def supports_format_combination(self, position: int, tensors: list, inputs: int) -> bool:
            expected_type = trt.float32 if position == _GAIN_INPUT_INDEX else trt.float16
            description = tensors[position].desc
            return (
                description.type == expected_type and description.format == trt.TensorFormat.LINEAR
            )

        def get_workspace_size(self, inputs: list, outputs: list) -> int:
            return sum(get_workspace_layout(*_get_feature_shape(inputs[0].desc))[1:])

        def configure_plugin(self, inputs: list, outputs: list) -> None:
            """Do nothing: all shapes are static."""

        def set_tactic(self, tactic: int) -> None:
            """Do nothing: the plugin has one tactic."""

        def on_shape_change(self, inputs: list, outputs: list) -> None:
            get_clm_kernels(
                *_get_feature_shape(inputs[0])
            )  # Compile now, so that `enqueue` only launches.

        def enqueue(
            self,
            input_desc: list,
            output_desc: list,
            inputs: list,
            outputs: list,
            workspace: int,
            stream: int,
        ) -> None:
            get_clm_kernels(*_get_feature_shape(input_desc[0])).enqueue(
                stream, inputs, outputs[0], workspace
            )

    class ClmPluginCreator(trt.IPluginCreatorV3One):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = NAME, VERSION, ""
            self.field_names = trt.PluginFieldCollection([])

        def create_plugin(self, name: str, fields: Any, phase: Any) -> Any:
            return ClmPlugin()

    return ClmPluginCreator()


def register_plugin(trt: ModuleType) -> None:
    """Register the plugin. Call this before parsing a graph or loading an engine that uses it."""
    if trt.__name__ != "tensorrt":
        # TensorRT-RTX aborts the process when it parses a node whose plugin is registered.
        raise BackendError("the CLM plugin needs classic TensorRT; TensorRT-RTX has no plugins")
    registry = trt.get_plugin_registry()
    is_registered = registry.get_creator(NAME, VERSION, "") is not None
    if not (is_registered or registry.register_creator(get_plugin_creator(trt), "")):
        raise BackendError("TensorRT failed to register the CLM plugin")
