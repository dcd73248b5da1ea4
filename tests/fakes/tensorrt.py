"""Classic TensorRT from its real bindings, with the CPU in place of its libraries.

Enums, plugin classes and their descriptors are the real ones. Builders, engines and contexts are
mocks that reject any name, argument count or argument type that the real class rejects.
"""

import ctypes
import importlib
import re
import subprocess
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import onnx

from tests.fakes.cuda_driver import compile_library
from tests.fakes.runners import BoundNetwork
from tests.fakes.signatures import CheckedMock, check_call, create_override_caller
from tests.fakes.split_network import SplitNetwork
from wildfire_edge.cuda.clm_plugin import operator
from wildfire_edge.export.fp16 import convert_to_fp16


def load_bindings(site, directory):
    """Import the bindings against stub libraries that define the few symbols they link to."""
    binary = Path(site, "tensorrt_bindings/tensorrt.so")
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", binary], text=True)
    symbols = re.findall(
        r"\b(create\w+_INTERNAL|get\w*(?:Registry|Version)|initLib\w+)$", listing, re.M
    )
    source = "".join(f'extern "C" void* {name}() {{ return 0; }}\n' for name in symbols).encode()
    for library in set(re.findall(rb"libnv\w+\.so\.\d+", binary.read_bytes())):
        name = library.decode()
        ctypes.CDLL(compile_library(source, directory / name, f"-Wl,-soname,{name}"))
    sys.path.insert(0, str(site))
    return importlib.import_module("tensorrt_bindings")


class FakeTensorRt:
    """A fake whose plans are ONNX models. `rejects` and `drops_plugin` inject failures."""

    def __init__(self, real, driver):
        self.bindings, self._driver = real, driver
        self.rejects = lambda graph, flags: False
        self.drops_plugin = False
        self.builds, self.creators, self.loaded_timing_caches = [], {}, []
        self.module = ModuleType("tensorrt")
        vars(self.module).update(
            vars(real), __name__="tensorrt", __spec__=ModuleSpec("tensorrt", None)
        )
        for name in ("Builder", "OnnxParser", "Runtime"):
            setattr(self.module, name, self._create_constructor(name))
        assert callable(real.get_plugin_registry)
        self.module.get_plugin_registry = lambda: self._create_mock(
            "IPluginRegistry",
            get_creator=lambda *key: self.creators.get(key),
            register_creator=self._register_creator,
        )

    def _create_mock(self, class_name, /, **members):
        return CheckedMock(self.bindings, class_name, **members)

    def _create_constructor(self, name):
        def construct(*arguments):
            check_call(self.bindings, getattr(self.bindings, name).__init__, arguments)
            return self._create_mock(
                name, **getattr(self, f"_get_{name.lower()}_members")(*arguments)
            )

        return construct

    def _register_creator(self, creator, namespace):
        self.creators[creator.name, creator.plugin_version, namespace] = creator
        return True

    def _find_creator(self, node):
        fields = {field.name: field.s.decode() for field in node.attribute}
        return self.creators.get(
            (node.op_type, fields["plugin_version"], fields["plugin_namespace"])
        )

    def _get_onnxparser_members(self, network, logger):
        def parse(content):
            network.members["model"] = model = onnx.load_from_string(content)
            layers = []
            for node in model.graph.node:
                is_plugin = node.op_type == operator.NAME
                if is_plugin and not self._find_creator(node):
                    return False
                kind = "PLUGIN_V3" if is_plugin and not self.drops_plugin else "IDENTITY"
                kind = getattr(self.bindings.LayerType, kind)
                layers.append(
                    self._create_mock(
                        "ILayer", name=node.name, type=kind, set_output_type=lambda *_: None
                    )
                )
            network.members.update(
                num_layers=len(layers), get_layer=layers.__getitem__, layers=layers
            )
            return True

        error = self._create_mock("ParserError", desc=lambda: "Plugin not found")
        return {"parse": parse, "num_errors": 1, "get_error": lambda index: error}

    def _get_builder_members(self, logger):
        def create_network(flags):
            def get_tensor(index):
                return self._create_mock("ITensor")

            return self._create_mock(
                "INetworkDefinition", typing=flags, get_input=get_tensor, get_output=get_tensor
            )

        def create_timing_cache(content):
            self.loaded_timing_caches.append(content)
            cache = self._create_mock("ITimingCache", serialize=lambda: b"timings")
            return cache if content in (b"", b"timings") else None

        def create_config():
            flags, pools = {self.bindings.BuilderFlag.TF32}, {}
            return self._create_mock(
                "IBuilderConfig",
                flags=flags,
                pools=pools,
                set_flag=flags.add,
                clear_flag=flags.discard,
                set_memory_pool_limit=pools.__setitem__,
                create_timing_cache=create_timing_cache,
                set_timing_cache=lambda cache, ignore_mismatch: True,
            )

        def build(network, config):
            monitor = create_override_caller(self.bindings, config.members["progress_monitor"])
            monitor("phase_start", "Timing", "", 1)
            assert monitor("step_complete", "Timing", 0)
            monitor("phase_finish", "Timing")
            model, flags = network.members["model"], {flag.name for flag in config.flags}
            self.builds.append({**network.members, **config.members, "flag_names": flags})
            if self.rejects(model.graph, flags):
                self.bindings.ILogger.log(
                    logger, self.bindings.ILogger.ERROR, "No tactic was found"
                )
                return None
            if "FP16" in flags:
                model = convert_to_fp16(model)
            return model.SerializeToString()

        return {
            "create_network": create_network,
            "create_builder_config": create_config,
            "build_serialized_network": build,
        }

    def _get_runtime_members(self, logger):
        def deserialize(plan):
            model = onnx.load_from_string(plan)
            plugin_nodes = [node for node in model.graph.node if node.op_type == operator.NAME]
            creator = plugin_nodes and self._find_creator(plugin_nodes[0])
            if plugin_nodes and not creator:
                return None
            addresses, networks = {}, []

            def execute(stream):
                if not networks and creator:
                    networks.append(
                        SplitNetwork(self.bindings, creator, model, stream, addresses).enqueue
                    )
                elif not networks:
                    bound_network = BoundNetwork(plan)
                    assert all(bound_network.bind(*binding) for binding in addresses.items())
                    networks.append(lambda: self._driver.enqueue(bound_network.run))
                networks[0]()
                if profiler := context.members.get("profiler"):
                    create_override_caller(self.bindings, profiler)(
                        "report_layer_time", "network", 1.5
                    )
                return True

            context = self._create_mock(
                "IExecutionContext",
                set_tensor_address=lambda name, address: addresses.update({name: address}) or True,
                set_device_memory=lambda address, size: None,
                execute_async_v3=execute,
            )
            return self._create_mock(
                "ICudaEngine",
                create_execution_context=lambda strategy: context,
                device_memory_size_v2=0,
            )

        return {"deserialize_cuda_engine": deserialize}
