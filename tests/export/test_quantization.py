"""INT8 calibration, Q/DQ placement and the layer search."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.helpers import BUNDLED_ONNX, compute_iou, run_cli, write_pairs
from wildfire_edge import Segmenter, WildfireError
from wildfire_edge.calibration.int8.activation_ranges import measure_ranges
from wildfire_edge.calibration.int8.frame_selection import select_calibration_frames
from wildfire_edge.export import qdq
from wildfire_edge.export.int8_search import add_int8_variants
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.runtime.engine_file import EngineFile
from wildfire_edge.runtime.model_store import read_onnx_manifest


@pytest.fixture(scope="module")
def int8_export(tmp_path_factory):
    """The output directory and console output of an INT8 export of the bundled model."""
    directory = tmp_path_factory.mktemp("int8")
    data = write_pairs(directory / "data", seeds=[9, 12, 13, 16], labelled=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WF_STORE", str(directory / "store"))
        output = run_cli(
            "export", "--engine", "int8", "--calibration-data", data, "--out", directory
        )
    return directory, output


def test_bundled_model_passes_int8_accuracy_check_and_builds(int8_export):
    directory, output = int8_export
    assert "IoU on the labels" in output
    assert "TensorRT-RTX has no plugin layers" in output
    (engine,) = directory.glob("*.engine")
    assert EngineFile.load(engine).manifest.engine.method == "strongly typed"


def test_qdq_nodes_follow_tensorrt_rules(int8_export):
    graph = onnx.load(int8_export[0] / "bfcnet-tiny.int8.onnx").graph
    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    producer_types = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            source, (scale, zero) = node.input[0], (weights[name] for name in node.input[1:])
            assert scale.dtype == np.float16
            assert zero.dtype == np.int8
            assert not zero.any()
            assert scale.min() >= np.finfo(np.float16).smallest_normal
            assert scale.shape == (weights[source].shape[:1] if source in weights else ())
            # Only the encoder has convolutions with no activation.
            assert producer_types.get(source) != "Conv" or source.startswith("encoder.")
        if node.op_type in ("Relu", "Clip"):  # An activation must fuse with its convolution.
            assert producer_types[node.input[0]] != "DequantizeLinear"
        if node.op_type == "Add":  # The main branch must fuse with the addition.
            assert set(map(producer_types.get, node.input)) != {"DequantizeLinear"}
        if node.op_type in ("MatMul", "Softmax"):
            assert "DequantizeLinear" not in map(producer_types.get, node.input)
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    assert all(weights[node.input[2]].dtype == np.float16 for node in convolutions)
    assert (
        sum(producer_types.get(node.input[1]) == "DequantizeLinear" for node in convolutions) >= 8
    )


def test_int8_cpu_model_runs(int8_export, scene, segment):
    segmenter = Segmenter(int8_export[0] / "bfcnet-tiny.int8-cpu.onnx")
    assert segmenter.backend == "cpu"
    assert segmenter.manifest.precision == "int8-cpu"
    # The accuracy check's 0.95 limit applies to all frames pooled, not to a single one.
    assert compute_iou(segmenter(*scene[:2]).mask, segment(*scene[:2]).mask) >= 0.9
    assert Segmenter(int8_export[0], backend="cpu").manifest.precision == "fp32"


def test_residual_add_quantizes_only_skip_connection():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19]>
        block (float[1,16,8,8] x) => (float[1,16,8,8] y) {
          [first] skip = Relu(x)
          [conv] main = Conv(skip, w)
          [add] y = Add(main, skip)
        }""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((16, 16, 1, 1), "f4"), "w"))
    quantized = qdq.quantize_for_tensorrt(model, ["conv"], {"skip": (0, 6)})
    assert list(quantized.graph.node[-1].input) == ["main", "skip.dq"]


def test_range_percentiles_are_computed_per_frame():
    blank = np.zeros((3, 512, 640), np.float32)
    burning = blank.copy()
    burning[0, :10, :20], burning[0, 0, 0] = 0.8, 1
    ranges = measure_ranges(["tir"], [[burning], *[[blank]] * 5])
    assert [method["tir"][1] for method in ranges.values()] == pytest.approx([1, 0.8, 0.8])


def test_frame_selection_is_stratified_by_fire_and_light(tmp_path, monkeypatch):
    monkeypatch.setattr("wildfire_edge.calibration.int8.frame_selection.MAX_SELECTED_FRAMES", 8)
    for seeds, light, burning in (
        ([2, 12, 13, 15], "day", True),
        ([2], "night", True),
        ([4], "day", False),
        ([4], "night", False),
    ):
        write_pairs(tmp_path, seeds, labelled=False, light=light, burning=burning, size=(160, 128))
    frames = select_calibration_frames(tmp_path, None, read_onnx_manifest(BUNDLED_ONNX), None)
    for subset in (frames.calibration_samples, frames.validation_samples):
        strata = {(sample.tir.max() > 0.55, sample.rgb.mean() > 0.15) for sample in subset}
        assert len(subset) == 4
        assert len(strata) == 4
    assert not any(
        np.array_equal(a.tir, b.tir)
        for a in frames.calibration_samples
        for b in frames.validation_samples
    )


@pytest.mark.parametrize("labelled", [True, False])
def test_calibration_data_without_fire_is_rejected(tmp_path, labelled):
    data = write_pairs(tmp_path / "data", [4], labelled=labelled, burning=False)
    output = run_cli(
        "export",
        "--engine",
        "int8",
        "--calibration-data",
        data,
        "--out",
        tmp_path / "out",
        exit_code=1,
    )
    assert "would clip every fire" in output
    assert not (tmp_path / "out").exists()


def test_real_images_without_fire_are_rejected(real_data):
    road_images = real_data / "evaluate-only/road-no-fire"
    assert "would clip every fire" in run_cli(
        "export", "--calibration-data", road_images, exit_code=1
    )


def test_sensitive_layer_stays_unquantized_and_is_named(tmp_path, monkeypatch):
    model = OnnxModel.load("bfcnet-nano")
    graph = model.fp32_graph.graph
    weights = {weight.name: weight for weight in graph.initializer}
    nodes = {node.name: node for node in graph.node}
    # The FP32 output is unchanged, but four large channels make the others quantize to zero.
    for node, input_index, channels, factor in [
        ("decoders.2.1/Conv", 1, np.s_[:4], 400),
        ("decoders.2.1/Conv", 2, np.s_[:4], 400),
        ("head/Conv", 1, np.s_[:, :4], 1 / 400),
    ]:
        weight = weights[nodes[node].input[input_index]]
        values = numpy_helper.to_array(weight).copy()
        values[channels] *= factor
        weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    data = write_pairs(tmp_path, [2], labelled=False)
    add_int8_variants(model, data)
    convolutions = {
        node.name: node
        for node in model.variants["int8", "standard"].graph.node
        if node.op_type == "Conv"
    }
    assert not convolutions["head/Conv"].input[0].endswith(".dq")
    assert convolutions["decoders.2.1/Conv"].input[0].endswith(".dq")

    monkeypatch.setattr("wildfire_edge.export.int8_search.MAX_UNQUANTIZED_FRACTION", 0)
    model.variants.clear()
    with pytest.raises(WildfireError, match=r"sensitive layers are head/Conv"):
        add_int8_variants(model, data)
    assert not model.variants


def test_real_frames_pass_int8_accuracy_check(real_data, tmp_path):
    output = run_cli(
        "export", "--calibration-data", real_data / "evaluate-only/flame3", "--out", tmp_path
    )
    assert "4 with fire by day" in output
    assert (tmp_path / "bfcnet-tiny.int8.onnx").exists()
