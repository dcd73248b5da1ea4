"""Time the CLM kernels against PyTorch on a GPU, and measure their effect on all of BFCNet.

    python -m benchmarks.clm_attention [JSON_FILE]

Each side is captured in a CUDA graph, on random FP16 features of BFCNet's size. PyTorch uses
FP16 scores, which is fastest but can overflow.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import onnx
import torch
from torch.nn import functional

from tests.fakes.split_network import SplitNetwork
from wildfire_edge.bench.system_info import describe_machine
from wildfire_edge.cuda.clm_plugin.kernel_launcher import get_clm_kernels
from wildfire_edge.cuda.clm_plugin.operator import get_workspace_layout, split_weight
from wildfire_edge.cuda.clm_plugin.plugin import get_plugin_creator
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.runtime.backends.gpu import GpuBackend
from wildfire_edge.runtime.backends.onnx_cuda import OnnxCudaNetwork
from wildfire_edge.runtime.backends.tensorrt import import_tensorrt, list_installed_libraries

CHANNELS, TOKENS = 512, 256
TARGET_SPEEDUP = 2.0
CALLS_PER_GRAPH, ROUND_COUNT = 50, 20


def attend_with_matmul(rgb: torch.Tensor, tir: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Compute the attention of (channels, tokens) features with matrix products."""
    scores = rgb.T @ weight @ tir
    return torch.addmm(rgb @ scores.softmax(0), tir, scores.softmax(1).T)


def attend_with_sdpa(rgb: torch.Tensor, tir: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Compute both directions as two heads of one fused attention call."""
    projected = rgb.T @ weight
    queries, values = torch.stack([tir.T, projected])[None], torch.stack([rgb.T, tir.T])[None]
    heads = functional.scaled_dot_product_attention(queries, queries.flip(1), values, scale=1.0)
    return heads[0].sum(0).T


def capture_timer(call: Callable[[], object]) -> Callable[[], float]:
    """Capture `call` in a graph. Return a function that times one call, in microseconds."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            call()

    def measure_call_us() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / CALLS_PER_GRAPH

    return measure_call_us


def time_alternately(timers: dict[str, Callable[[], float]]) -> dict[str, float]:
    """Return each timer's median over alternating rounds."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUND_COUNT)]
    return {name: round(median(times[name] for times in rounds), 3) for name in timers}


def time_attention_us() -> dict[str, float]:
    """Check each implementation against float64, and return its duration."""
    torch.manual_seed(0)
    rgb, tir = torch.randn(2, CHANNELS, TOKENS).relu().half().cuda()
    weight = torch.randn(CHANNELS, CHANNELS) / CHANNELS
    constants = [torch.from_numpy(array).cuda() for array in split_weight(weight.numpy())]
    size = sum(get_workspace_layout(CHANNELS, TOKENS)[1:])
    output, workspace = torch.empty_like(rgb), torch.empty(size, dtype=torch.uint8, device="cuda")

    def attend_with_kernels() -> torch.Tensor:
        inputs = [tensor.data_ptr() for tensor in (rgb, tir, *constants)]
        stream = torch.cuda.current_stream().cuda_stream
        get_clm_kernels(CHANNELS, TOKENS).enqueue(
            stream, inputs, output.data_ptr(), workspace.data_ptr()
        )
        return output

    implementations = {
        "ours": attend_with_kernels,
        "matmul_softmax": partial(attend_with_matmul, rgb, tir, weight.half().cuda()),
        "fused_attention": partial(attend_with_sdpa, rgb, tir, weight.half().cuda()),
    }
    expected = attend_with_matmul(rgb.double(), tir.double(), weight.double().cuda())
    for attend in implementations.values():
        torch.testing.assert_close(attend().double(), expected, rtol=0.02, atol=0.02)
    return time_alternately(
        {name: capture_timer(attend) for name, attend in implementations.items()}
    )


def time_bfcnet_ms() -> dict[str, float]:
    """Time BFCNet with and without the plugin. ONNX Runtime runs all other nodes."""
    trt, model = import_tensorrt(), OnnxModel.load("bfcnet")
    model.add_fp16()
    model.add_plugin_variant("fp16")
    with tempfile.TemporaryDirectory() as directory:
        onnx.save(model.variants["fp16", "standard"], path := Path(directory, "standard.onnx"))
        networks = {
            "standard": partial(OnnxCudaNetwork, path),
            "plugin": partial(
                SplitNetwork, trt, get_plugin_creator(trt), model.variants["fp16", "plugin"]
            ),
        }
        manifest = model.manifest.replace(precision="fp16")
        backends = {
            name: GpuBackend("cuda", manifest, factory) for name, factory in networks.items()
        }
    return time_alternately(
        {name: partial(backend.time_graph_ms, 10) for name, backend in backends.items()}
    )


if __name__ == "__main__":
    times = time_attention_us()
    speedup = min(times["matmul_softmax"], times["fused_attention"]) / times["ours"]
    report = {
        "data": "random",
        "attention_times_us": times,
        "speedup": round(speedup, 2),
        "bfcnet_ms": time_bfcnet_ms() if list_installed_libraries() else "needs TensorRT",
        "machine": describe_machine(),
    }
    print(text := json.dumps(report, indent=2))
    for name in sys.argv[1:]:
        Path(name).write_text(text)
    if speedup < TARGET_SPEEDUP:
        sys.exit(f"The speedup is {speedup:.2f}x; the target is {TARGET_SPEEDUP}x.")
