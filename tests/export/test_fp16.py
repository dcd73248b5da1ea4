"""FP16 conversion and its diagnostics."""

import onnx

from tests.support.helpers import BUNDLED_ONNX, run_cli, scale_weights, write_modified_model
from wildfire_edge.export.fp16 import convert_to_fp16


def test_fp16_conversion_keeps_attention_scores_in_fp32():
    graph = onnx.shape_inference.infer_shapes(convert_to_fp16(onnx.load(BUNDLED_ONNX))).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}

    def has_fp32_output(op_type):
        nodes = (node for node in graph.node if node.op_type == op_type)
        return [types.get(node.output[0]) == onnx.TensorProto.FLOAT for node in nodes]

    assert has_fp32_output("Softmax") == [True, True]
    assert has_fp32_output("MatMul") == [True, True, False, False]
    assert not any(has_fp32_output("Conv"))


def test_fp16_overflow_is_detected_before_relu(tmp_path):
    def amplify_weights(graph):
        for name in ("clm.merge.1/Conv", "clm_output.1/Conv"):
            scale_weights(graph, name, -1000)

    model = write_modified_model(tmp_path / "m.onnx", amplify_weights)
    output = run_cli("export", model, "--out", tmp_path / "out", exit_code=1)
    assert "overflows FP16 at clm_output.1/Conv (reaches" in output
    assert "Use --engine fp32" in output
    assert not (tmp_path / "out").exists()


def test_fp16_underflow_names_layer_and_limit(tmp_path):
    def attenuate_layer(graph):
        """Scale one layer down and the next up, which leaves the FP32 output unchanged."""
        head = next(node for node in graph.node if node.name == "head/Conv")
        weight = next(weight for weight in graph.initializer if weight.name == head.input[1])
        factor = 6e4 / abs(onnx.numpy_helper.to_array(weight)).max()
        for input_index in (1, 2):
            scale_weights(graph, "decoders.2.1/Conv", 1 / factor, input_index)
        scale_weights(graph, "head/Conv", factor)

    output = run_cli(
        "export", write_modified_model(tmp_path / "m.onnx", attenuate_layer), exit_code=1
    )
    assert "Its error grows most at decoders.2.1/Conv" in output
    assert "% (maximum 5.00%)" in output
