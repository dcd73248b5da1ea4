"""Compare the kernels in clm.cu with a float64 reference, and run the plugin in the network."""

from functools import partial

import numpy as np
import pytest

from tests.fakes.split_network import SplitNetwork, copy_to_device
from tests.support.helpers import compute_iou
from wildfire_edge.core.stopwatch import Stopwatch
from wildfire_edge.cuda.clm_plugin.kernel_launcher import get_clm_kernels
from wildfire_edge.cuda.clm_plugin.operator import get_workspace_layout, split_weight
from wildfire_edge.cuda.clm_plugin.plugin import get_plugin_creator
from wildfire_edge.cuda.driver import CudaStream
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.runtime.backends.gpu import GpuBackend
from wildfire_edge.runtime.backends.tensorrt import import_tensorrt
from wildfire_edge.runtime.input_validation import build_unchecked_inputs


def compute_reference(rgb, tir, weight):
    rgb, tir = rgb.astype(np.float64), tir.astype(np.float64)
    scores = rgb.T @ weight @ tir

    def compute_softmax(axis):
        exponentials = np.exp(scores - scores.max(axis, keepdims=True))
        return exponentials / exponentials.sum(axis, keepdims=True)

    return rgb @ compute_softmax(0) + tir @ compute_softmax(1).T, scores


def run_kernels(rgb, tir, weight):
    attention = get_clm_kernels(*rgb.shape)
    # 0xFF bytes are NaN in FP16 and FP32, which exposes reads of uninitialized workspace.
    workspace = np.full(sum(get_workspace_layout(*rgb.shape)[1:]), 0xFF, np.uint8)
    *inputs, output, scratch = map(
        copy_to_device, (rgb, tir, *split_weight(weight), rgb, workspace)
    )
    with CudaStream() as stream:
        addresses = [buffer.address for buffer in inputs]
        stream.capture_graph(
            partial(attention.enqueue, stream.handle, addresses, output.address, scratch.address)
        )()
        return output.read(np.empty_like(rgb), stream)


def create_features(channels, tokens, magnitude=1.0):
    rng = np.random.default_rng(channels + tokens)
    rgb, tir = (rng.standard_normal((2, channels, tokens)).clip(0) * magnitude).astype(np.float16)
    return rgb, tir, (rng.standard_normal((channels, channels)) * 4 / channels).astype(np.float32)


@pytest.mark.parametrize(
    ("channels", "tokens"), [(96, 320), (512, 256), (96, 1280), (96, 45), (32, 1)]
)
def test_kernels_match_float64_on_random_features(channels, tokens):
    inputs = create_features(channels, tokens)
    assert run_kernels(*inputs) == pytest.approx(compute_reference(*inputs)[0], rel=2e-3, abs=1e-3)


def test_kernels_resolve_small_differences_of_large_scores():
    """Above 8192 the FP16 spacing is 8, so FP16 scores would give a different result."""
    rgb, tir, weight = create_features(96, 45)
    rgb[0] = tir[0] = 100
    weight[0], weight[:, 0], weight[0, 0] = 0.001, 0.001, 1
    expected, scores = compute_reference(rgb, tir, weight)
    assert scores.min() > 8192
    assert run_kernels(rgb, tir, weight) == pytest.approx(expected, rel=5e-3, abs=5e-3)


@pytest.mark.parametrize(
    ("magnitude", "gain"), [(7000, 1), (7000, 1e4), (7000, -1e-9), (1e-4, 1), (0, 1), (1, 0)]
)
def test_kernels_handle_extreme_features_and_weights(magnitude, gain):
    rgb, tir, weight = create_features(96, 45, magnitude)
    expected, _ = compute_reference(rgb, tir, weight * gain)
    assert run_kernels(rgb, tir, weight * gain) == pytest.approx(
        expected, rel=2e-3, abs=1e-3 * magnitude + 1e-7
    )


def test_kernels_propagate_nan():
    rgb, tir, weight = create_features(96, 45)
    tir[3, 7] = np.nan
    assert np.isnan(run_kernels(rgb, tir, weight)).any()


def test_plugin_runs_inside_network_and_cuda_graph(tensorrt, scene, segment):
    trt, model = import_tensorrt(), OnnxModel.load(None)
    model.add_fp16()
    model.add_plugin_variant("fp16")
    open_network = partial(
        SplitNetwork, trt, get_plugin_creator(trt), model.variants["fp16", "plugin"]
    )
    backend = GpuBackend("cuda", model.manifest.replace(precision="fp16"), open_network)
    backend.submit(build_unchecked_inputs(model.manifest, *scene[:2]), Stopwatch())
    assert backend.uses_graph
    assert compute_iou(backend.collect(Stopwatch()).mask, segment(*scene[:2]).mask) >= 0.99
    assert backend.get_logits() == pytest.approx(segment._backend.get_logits(), rel=0.03, abs=0.1)
    backend.close()
