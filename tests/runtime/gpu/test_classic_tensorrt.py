"""The builder, the plugin and the loader against one version's real bindings."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.helpers import compute_iou
from wildfire_edge import Segmenter, WildfireError
from wildfire_edge.export import engines, plugin_benchmark
from wildfire_edge.export import tensorrt_builder as builder
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.runtime.backends.gpu import GpuBackend
from wildfire_edge.runtime.engine_file import read_engine_manifest

BINDINGS_DIRECTORY = os.environ.get("WF_TEST_BINDINGS")
pytestmark = pytest.mark.skipif(
    not BINDINGS_DIRECTORY, reason="runs once for each version's bindings"
)


@pytest.fixture(scope="module")
def bindings(tmp_path_factory):
    from tests.fakes.tensorrt import load_bindings  # It needs TensorRT-RTX, which a GPU may lack.

    return load_bindings(BINDINGS_DIRECTORY, tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def trt(bindings, fake_driver, monkeypatch):
    from tests.fakes.tensorrt import FakeTensorRt

    fake = FakeTensorRt(bindings, fake_driver)
    monkeypatch.setitem(sys.modules, "tensorrt", fake.module)
    monkeypatch.setattr(engines, "build_plan", builder.build_plan)
    # The fakes are not installed in a subprocess.
    monkeypatch.setattr(
        plugin_benchmark,
        "_run_subprocess",
        lambda paths, _: plugin_benchmark.build_and_time_plugin(*map(Path, paths)),
    )
    return fake


@pytest.fixture(scope="module")
def model():
    model = OnnxModel.load(None)
    model.add_fp16()
    model.add_plugin_variant("fp16")
    return model


def test_build_is_strongly_typed_with_memory_limit_timing_cache_and_progress(trt, model, store):
    steps = []
    for cache in (None, None, b"damaged"):
        if cache:
            next(store.glob("timing*")).write_bytes(cache)
        engines.export_engine(model, "fp16", "standard", on_status=steps.append)
    build = trt.builds[0]
    assert build["typing"] == 1 << int(trt.bindings.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    assert (build["flag_names"], list(build["pools"].values())) == (set(), [1 << 30])
    assert trt.loaded_timing_caches == [b"", b"timings", b"damaged", b""]
    assert steps[0] == "Timing 1/1"


@pytest.mark.parametrize(("plugin_ms", "selected"), [(0.9, "plugin"), (1.1, "standard")])
def test_auto_clm_selects_the_faster_engine(
    trt, model, scene, segment, monkeypatch, plugin_ms, selected
):
    time_graph = GpuBackend.time_graph_ms

    def fake_time_graph_ms(backend, runs):
        assert time_graph(backend, 1) > 0
        return plugin_ms if backend.manifest.clm == "plugin" else 1.0

    monkeypatch.setattr(GpuBackend, "time_graph_ms", fake_time_graph_ms)
    monkeypatch.setattr(plugin_benchmark, "_ROUND_COUNT", 1)
    engines.export_engine(model, "fp16", "auto")
    trt.creators.clear()  # As in a new process.
    with Segmenter(backend="tensorrt") as segmenter:
        assert segmenter.manifest.clm == selected
        assert "in one CUDA graph" in segmenter.backend_description
        assert compute_iou(segmenter(*scene[:2]).mask, segment(*scene[:2]).mask) >= 0.99
        assert segmenter.profile(*scene[:2], runs=1).layers_ms == {"network": 1.5}


def test_parse_without_plugin_layer_raises(trt, model, store):
    trt.drops_plugin = True
    with pytest.raises(WildfireError, match="made no plugin layer"):
        engines.export_engine(model, "fp16", "plugin")
    assert not list(store.glob("*/*.engine"))
    (selected,) = engines.export_engine(model, "fp16", "auto")
    assert read_engine_manifest(selected).clm == "standard"


def test_tensorrt_10_falls_back_to_builder_flags(trt, model):
    trt.rejects = lambda graph, flags: not flags
    if trt.bindings.__version__.startswith("11"):
        with pytest.raises(WildfireError, match="No tactic was found"):
            engines.export_engine(model, "fp16", "standard")
        return
    (selected,) = engines.export_engine(model, "fp16", "standard")
    assert read_engine_manifest(selected).engine.method == "builder flags"
    build = trt.builds[-1]
    assert (build["typing"], build["flag_names"]) == (0, {"FP16", "OBEY_PRECISION_CONSTRAINTS"})
    fp32_layers = {layer.name for layer in build["layers"] if "precision" in layer.members}
    assert {"clm/MatMul_1", "clm/Softmax", "clm/Softmax_1"} < fp32_layers


def test_int8_strategies_are_ordered(trt, model):
    strategies = list(
        builder.list_build_strategies(
            trt.module, "int8", model.variants["fp16", "standard"], model.fp32_graph
        )
    )
    expected = ["strongly typed", "FP32 scales", "builder flags"]
    assert [strategy.method for strategy in strategies] == expected[
        : 2 if trt.bindings.__version__.startswith("11") else 3
    ]
    for strategy in strategies:
        assert builder.build_plan(trt.module, strategy, print)
    assert len(strategies) == 2 or {"FP16", "INT8"} < trt.builds[-1]["flag_names"]
