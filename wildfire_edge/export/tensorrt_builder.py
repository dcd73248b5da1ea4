"""Build a serialized engine (a plan) from an ONNX graph with TensorRT or TensorRT-RTX."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import onnx

from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.errors import BackendError
from wildfire_edge.core.manifest import Precision
from wildfire_edge.cuda.clm_plugin import operator
from wildfire_edge.export.fp16 import convert_to_fp16, find_fp32_nodes
from wildfire_edge.export.options import StatusCallback
from wildfire_edge.runtime.backends.tensorrt import get_logger
from wildfire_edge.runtime.model_store import get_store_directory

# The default is all GPU memory, which a Jetson shares with the operating system.
WORKSPACE_BYTES = 1 << 30


@dataclass(frozen=True)
class BuildStrategy:
    """A graph and the builder settings for one build attempt."""

    method: str
    graph: onnx.ModelProto
    flags: tuple[str, ...] = ()
    """TensorRT 10's precision flags. Without flags the network is strongly typed."""
    targets_current_gpu: bool = False
    """Build for this GPU's compute capability. TensorRT-RTX's default excludes Turing (RTX 20)."""


def list_build_strategies(
    trt: ModuleType, precision: Precision, graph: onnx.ModelProto, fp32_graph: onnx.ModelProto
) -> Iterator[BuildStrategy]:
    """Yield the preferred strategy, then the fallbacks that Jetson Orin is reported to need."""
    yield BuildStrategy("strongly typed", graph)
    if precision == "int8":
        all_nodes = {node.name for node in fp32_graph.graph.node}
        yield BuildStrategy("FP32 scales", convert_to_fp16(fp32_graph, all_nodes))
    if precision != "fp32" and hasattr(trt.BuilderFlag, "FP16"):
        yield BuildStrategy(
            "builder flags", fp32_graph, ("FP16", "INT8") if precision == "int8" else ("FP16",)
        )


def build_plan(trt: ModuleType, strategy: BuildStrategy, on_status: StatusCallback) -> bytes:
    """Parse and build `strategy.graph`. Raise BackendError if TensorRT rejects it."""
    logger = get_logger(trt)
    builder = trt.Builder(logger)
    strong_typing = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(0 if strategy.flags else strong_typing)
    parser = trt.OnnxParser(network, logger)
    has_plugin_node = any(node.op_type == operator.NAME for node in strategy.graph.graph.node)
    if has_plugin_node:
        from wildfire_edge.cuda.clm_plugin.plugin import register_plugin

        register_plugin(trt)
    if not parser.parse(strategy.graph.SerializeToString()):
        messages = " ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse the graph: {messages}")
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    if has_plugin_node and not any(layer.type == trt.LayerType.PLUGIN_V3 for layer in layers):
        raise BackendError("TensorRT parsed the graph, but made no plugin layer for the CLM")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    config.clear_flag(trt.BuilderFlag.TF32)  # Its 10-bit mantissa is too coarse for the scores.
    config.progress_monitor = monitor = _create_progress_monitor(trt, on_status)
    if strategy.flags:
        _set_precision_by_flags(trt, network, layers, config, strategy)
    cache_path = None
    if trt.__name__ == "tensorrt_rtx":  # It times no kernels, so it has no timing cache.
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # CUDA graph capture needs it.
        if strategy.targets_current_gpu:
            config.num_compute_capabilities = 1
            if not config.set_compute_capability(trt.ComputeCapability.CURRENT, 0):
                raise BackendError(f"TensorRT-RTX cannot target this GPU: {logger.pop_errors()}")
    else:
        cache_path = get_store_directory() / f"timing-{trt.__version__}.cache"
        cache = _attach_timing_cache(config, cache_path)

    plan = builder.build_serialized_network(network, config)
    if monitor.interrupted:
        raise KeyboardInterrupt
    if plan is None:
        raise BackendError(f"TensorRT could not build the engine: {logger.pop_errors()}")
    if cache_path:
        write_atomically(cache_path, bytes(cache.serialize()))
    return bytes(plan)


def _attach_timing_cache(config: Any, path: Path) -> Any:
    """Attach the cache at `path`, or an empty one if it is corrupt or from another GPU."""
    for content in (path.read_bytes() if path.exists() else b"", b""):
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    raise BackendError("TensorRT rejected an empty timing cache")


def _set_precision_by_flags(
    trt: ModuleType, network: Any, layers: list, config: Any, strategy: BuildStrategy
) -> None:
    for flag in (*strategy.flags, "OBEY_PRECISION_CONSTRAINTS"):
        config.set_flag(getattr(trt.BuilderFlag, flag))
    for tensor in (network.get_input(0), network.get_input(1), network.get_output(0)):
        tensor.dtype = trt.float16
    fp32_nodes = find_fp32_nodes(strategy.graph.graph)
    for layer in layers:
        if layer.name in fp32_nodes:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)


def _create_progress_monitor(trt: ModuleType, on_status: StatusCallback) -> Any:
    class BuildProgressMonitor(trt.IProgressMonitor):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.interrupted = False
            self._step_counts: dict[str, int] = {}

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self._step_counts[phase] = steps

        def step_complete(self, phase: str, step: int) -> bool:
            try:
                on_status(f"{phase} {step + 1}/{self._step_counts.get(phase, '?')}")
            except KeyboardInterrupt:  # TensorRT would discard it and keep building.
                self.interrupted = True
            return not self.interrupted

        def phase_finish(self, phase: str) -> None:
            self._step_counts.pop(phase, None)

    return BuildProgressMonitor()
