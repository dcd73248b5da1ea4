"""The benchmarks' peers compute the same function as Segmenter. Their GPU parts do not run here."""

import numpy as np
import onnx
import pytest
import torch

from benchmarks import speed
from benchmarks.peers import UNITS, ExpertPyTorch, PaperSetup, StockYolo, letterbox_yolo_input
from tests.support.helpers import compute_iou
from wildfire_edge import Segmenter
from wildfire_edge.bench.frames import simulate_frame_pairs
from wildfire_edge.models.checkpoint import load_checkpoint
from wildfire_edge.runtime.model_store import find_checkpoint


@pytest.mark.parametrize("tir_size", [(640, 512), (800, 640)])
def test_expert_pytorch_matches_segmenter_masks(tir_size):
    pairs = simulate_frame_pairs((1920, 1080), tir_size)
    network, manifest = load_checkpoint(find_checkpoint("bundled"))
    assert PaperSetup(network, (64, 32), "cpu")(*pairs[0]).shape == (32, 64)
    expert = ExpertPyTorch(network, manifest, *pairs[0], "cpu")
    segmenter = Segmenter(backend="cpu", tir_units=UNITS)
    flipped = [frame[::-1].copy() for frame in pairs[1]]
    assert compute_iou(expert(*flipped), segmenter(*flipped).mask) > 0.99
    assert (
        compute_iou(expert.segment_pinned(*expert.pin_frames(*pairs[0])), segmenter(*pairs[0]).mask)
        > 0.99
    )

    comparison = speed.Comparison("", (segmenter, [flipped]), (expert, [flipped]), 1000, True)
    row = speed.run_comparison(comparison, 2)
    assert row["mask_iou"] > 0.99
    assert not row["passed"]


@pytest.mark.parametrize("element_type", ["float", "float16"])
def test_stock_yolo_fills_four_planes(element_type, tmp_path):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19]>
        m ({element_type}[1,4,32,32] x) => ({element_type}[1,4,32,32] y) {{ y = Identity(x) }}""")
    onnx.save(model, tmp_path / "m.onnx")
    peer = StockYolo(tmp_path / "m.onnx", (32, 32), on_gpu=False)
    mask = peer(np.full((90, 180, 3), (51, 102, 255), np.uint8), np.full((9, 9), 13107, np.uint16))
    assert peer.inputs["x"][0, :, 16, 16] == pytest.approx([0.2, 0.4, 1, 0.2], abs=1e-3)
    assert mask.any(axis=1).tolist() == [False] * 8 + [True] * 16 + [False] * 8


def test_expert_yolo_input_matches_stock_yolo(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19]>
        m (float[1,4,32,64] x) => (float[1,4,32,64] y) { y = Identity(x) }""")
    onnx.save(model, tmp_path / "m.onnx")
    rng = np.random.default_rng(0)
    rgb = rng.integers(0, 256, (60, 200, 3), np.uint8)
    tir = rng.integers(0, 65536, (40, 50), np.uint16)
    stock = StockYolo(tmp_path / "m.onnx", (64, 32), on_gpu=False)
    stock(rgb, tir)
    actual = letterbox_yolo_input(torch.tensor(rgb), torch.tensor(tir.view(np.int16)), (64, 32))
    assert actual.numpy() == pytest.approx(stock.inputs["x"], abs=1.1 / 255)
