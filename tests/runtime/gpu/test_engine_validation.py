"""Engines are validated at each load, and each failure names the command that fixes it."""

import json

import numpy as np
import onnx
import pytest

from tests.support.helpers import (
    compute_iou,
    run_cli,
    scale_weights,
    write_modified_model,
    write_pairs,
)
from wildfire_edge import Segmenter, WildfireError
from wildfire_edge.core.errors import BackendError
from wildfire_edge.export import engines
from wildfire_edge.export.fp16 import convert_to_fp16
from wildfire_edge.export.onnx_model import OnnxModel


@pytest.fixture(scope="module")
def model():
    model = OnnxModel.load(None)
    model.add_fp16()
    return model


def edit_manifest(engine, build=None, **changes):
    sidecar = engine.with_name(f"{engine.name}.json")
    manifest = json.loads(sidecar.read_text())
    sidecar.write_text(
        json.dumps({**manifest, **changes, "engine": {**manifest["engine"], **(build or {})}})
    )


def corrupt_reference(engine):
    arrays = dict(np.load(f"{engine}.npz"))
    np.savez(f"{engine}.npz", **{**arrays, "logits": arrays["logits"][::-1]})


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (corrupt_reference, "failed validation"),
        (lambda engine: engine.write_bytes(engine.read_bytes()[:-99]), "truncated"),
        (
            lambda engine: engine.with_name(f"{engine.name}.npz").write_bytes(b"PK"),
            "reference frame",
        ),
        (lambda engine: engine.with_name(f"{engine.name}.json").unlink(), "no manifest"),
        (lambda engine: edit_manifest(engine, {"gpu": "Orin"}), "built for Orin"),
        (lambda engine: edit_manifest(engine, {"version": "1.0"}), "built by tensorrt"),
        (lambda engine: edit_manifest(engine, source_sha256="1" * 64), "stale"),
        (
            lambda engine: edit_manifest(engine, {"library": "tensorrt_rtx"}, clm="plugin"),
            "plugin|built by|not installed",
        ),
    ],
)
def test_invalid_engine_is_skipped_with_fix_command(tensorrt, model, corrupt, reason):
    (engine,) = engines.export_engine(model, "fp16", "standard")
    corrupt(engine)
    with pytest.raises(WildfireError, match=f"({reason}).*Run: wf-export --engine fp16"):
        Segmenter(backend="tensorrt")
    with Segmenter() as segmenter:
        assert (segmenter.backend, "Skipped" in segmenter.backend_notes[0]) == ("cuda", True)


def test_engine_that_fails_validation_is_deleted(fake_driver, model, store, tmp_path, monkeypatch):
    perturbed_model = write_modified_model(
        tmp_path / "m.onnx", lambda graph: scale_weights(graph, "head/Conv", 0.8)
    )
    monkeypatch.setattr(
        engines,
        "build_plan",
        lambda *_: convert_to_fp16(onnx.load(perturbed_model)).SerializeToString(),
    )
    with pytest.raises(WildfireError, match=r"No engine was kept.*failed validation"):
        engines.export_engine(model, "fp16", "standard")
    assert not list(store.glob("*/*.engine*"))


def test_int8_engine_runs_and_reports_fallback(fake_driver, scene, segment, tmp_path, monkeypatch):
    def build_without_strong_typing(trt, strategy, on_status):
        if strategy.method == "strongly typed":
            raise BackendError("no tactic was found")
        return strategy.graph.SerializeToString()

    monkeypatch.setattr(engines, "build_plan", build_without_strong_typing)
    data = write_pairs(tmp_path / "data", seeds=[2], labelled=False)
    output = run_cli("export", "--engine", "int8", "--calibration-data", data, "--clm", "standard")
    assert "Built with the fallback 'FP32 scales'" in output
    with Segmenter() as segmenter:
        assert (segmenter.backend, segmenter.manifest.precision) == ("tensorrt", "int8")
        assert compute_iou(segmenter(*scene[:2]).mask, segment(*scene[:2]).mask) >= 0.9


def test_engine_scores_match_fp32_model(model, tensorrt, tmp_path):
    engine = engines.export_engine(model, "fp16", "standard")[0]
    frames, reports = write_pairs(tmp_path / "frames", [2], labelled=True), []
    for name, options in {"engine": ("--model", engine), "fp32": ("--backend", "cpu")}.items():
        run_cli("evaluate", *options, "--data", frames, "--json", tmp_path / name)
        reports.append(json.loads((tmp_path / name).read_text()))
    assert [report["precision"] for report in reports] == ["fp16", "fp32"]
    fp16_iou, fp32_iou = (report["all"]["model"]["fire_iou"] for report in reports)
    assert fp16_iou == pytest.approx(fp32_iou, abs=0.01)
    assert fp32_iou > 0.5
