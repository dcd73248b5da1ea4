"""The files in wildfire_edge/bundled, and building their engine without ONNX Runtime."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.support.helpers import BUNDLED_ONNX
from wildfire_edge.export.bundled_model import (
    REFERENCE_FILE_NAME,
    load_bundled_fp16,
    write_bundled_reference,
)
from wildfire_edge.export.onnx_model import OnnxModel, create_cpu_emulation
from wildfire_edge.export.validation_frames import preprocess_frames
from wildfire_edge.runtime.backends.cpu import CpuNetwork
from wildfire_edge.runtime.engine_file import EngineFile, ReferenceOutput
from wildfire_edge.runtime.model_store import (
    BUNDLED_DIRECTORY,
    BUNDLED_NAMES,
    find_checkpoint,
    find_model,
)
from wildfire_edge.runtime.parity import PARITY_TOLERANCES, compare_logits


def assert_reference_matches_bundled_weights(reference, clm="standard"):
    model = load_bundled_fp16()
    model.add_plugin_variant("fp16")
    sample = preprocess_frames(model.manifest, (reference.rgb, reference.tir))
    network = create_cpu_emulation(model.variants["fp16", clm], "fp16")
    logits = network(sample.rgb[None], sample.tir[None])
    parity = compare_logits(reference.logits.astype(np.float32), logits)
    hint = f"{parity}. Call wildfire_edge.export.bundled_model.write_bundled_reference()."
    assert parity.fire_pixels > 500
    assert parity.are_logits_within(PARITY_TOLERANCES["fp16"]), hint
    assert parity.are_masks_within(PARITY_TOLERANCES["fp16"]), hint


@pytest.mark.parametrize("name", BUNDLED_NAMES)
def test_bundled_files_are_small_and_match_checkpoint(name):
    checkpoint, bundled = find_checkpoint(name), find_model(name)
    assert sum(path.stat().st_size for path in (checkpoint, *bundled.onnx.values())) < 8e6
    traced = OnnxModel.load(checkpoint)
    assert bundled.manifest.model_id == traced.manifest.model_id
    assert set(bundled.onnx) == {"fp32", "fp16"}
    for precision, path in bundled.onnx.items():
        report = traced.accuracy_checks[0].evaluate_variant(CpuNetwork(path))
        assert report.list_failures(precision) == []
        assert report.parity.fire_pixels > 2000
        assert report.small_fire_count > 0
        assert report.negative_frame_count > 0
    assert b"site-packages" not in traced.fp32_graph.SerializeToString()


def test_bundled_graph_uses_only_common_operators():
    convolutional = {"Conv", "Relu", "Clip", "Add", "Resize", "DepthToSpace"}
    attention = {"MatMul", "Softmax", "Transpose", "Reshape"}
    op_types = {node.op_type for node in onnx.load(BUNDLED_ONNX).graph.node}
    assert op_types == convolutional | attention


@pytest.mark.parametrize("clm", ["standard", "plugin"])
def test_bundled_reference_matches_weights(clm):
    assert_reference_matches_bundled_weights(
        ReferenceOutput.load(BUNDLED_DIRECTORY / REFERENCE_FILE_NAME), clm
    )


def test_write_bundled_reference_matches_weights(tmp_path):
    for path in find_model(None).onnx.values():
        shutil.copy(path, tmp_path)
    assert_reference_matches_bundled_weights(
        ReferenceOutput.load(write_bundled_reference(tmp_path))
    )


def test_only_bundled_fp16_engine_builds_without_onnxruntime(tmp_path, store):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('blocked by the test')")
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def run_export(precision):
        code = "import wildfire_edge_start; exit(wildfire_edge_start.export())"
        return subprocess.run(
            [sys.executable, "-c", code, "--engine", precision],
            env={**os.environ, "PYTHONPATH": search_path},
            capture_output=True,
            text=True,
        )

    assert "onnxruntime does not load (blocked by the test)" in run_export("fp32").stderr
    process = run_export("fp16")
    assert process.returncode == 0, process.stderr
    engine = EngineFile.load(next(store.glob("*/*.engine")))
    assert engine.manifest.precision == "fp16"
    assert_reference_matches_bundled_weights(engine.reference)
