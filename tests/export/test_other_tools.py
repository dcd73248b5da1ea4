"""The input tensors, the Triton repository, and the Polygraphy commands of docs/other-tools.md."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig

from tests.integration.test_docs import get_code_blocks
from tests.support.helpers import BUNDLED_ONNX, run_cli
from tests.support.onnx_models import render_pair, write_red_detector
from wildfire_edge import Flag, Segmenter, WildfireError
from wildfire_edge.core.manifest import EngineBuild
from wildfire_edge.export import Preprocessor, export_model, preprocess_pair
from wildfire_edge.export.triton import write_triton_repository
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.runtime.backends.cpu import CpuNetwork
from wildfire_edge.runtime.model_store import BUNDLED_DIRECTORY, read_onnx_manifest
from wildfire_edge.simulation.tir_render import to_centikelvin

GUIDE = Path(__file__).parents[2] / "docs/other-tools.md"
IMPORT_OPTIONS = ["--cameras", "rgb", "--mean", 0.5, "--std", 1, "--size", "96x64"]


def read_config(repository):
    return text_format.Parse((repository / "wildfire/config.pbtxt").read_text(), ModelConfig())


def assert_config_matches_graph(config, path):
    graph = onnx.load(path).graph
    data_types = {onnx.TensorProto.FLOAT: "TYPE_FP32", onnx.TensorProto.FLOAT16: "TYPE_FP16"}
    assert config.max_batch_size == 0
    for tensors, values in ((config.input, graph.input), (config.output, graph.output)):
        for tensor, value in zip(tensors, values, strict=True):
            assert tensor.name == value.name
            assert DataType.Name(tensor.data_type) == data_types[value.type.tensor_type.elem_type]
            assert list(tensor.dims) == [dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_preprocessor_returns_the_tensors_that_segmenter_runs(monkeypatch):
    network_inputs, run_network = [], CpuNetwork.__call__

    def record_inputs(network, rgb, tir):
        network_inputs.append({"rgb": rgb.copy(), "tir": tir.copy()})
        return run_network(network, rgb, tir)

    monkeypatch.setattr(CpuNetwork, "__call__", record_inputs)
    rgb, celsius = render_pair((320, 180))[0], render_pair((160, 128))[1]
    pairs = [(rgb, celsius), (rgb, to_centikelvin(celsius)), (None, celsius), (rgb, None)]
    preprocessor = Preprocessor()
    with Segmenter(backend="cpu") as segmenter:
        for pair in pairs:
            network_inputs.clear()
            result, inputs = segmenter(*pair), preprocessor(*pair)
            np.testing.assert_equal(inputs.tensors, network_inputs[0])
            assert not (inputs.seen & ~result.seen).any()
    assert Flag.TIR_LOST in inputs.flags
    assert 0 < inputs.seen.mean() < 1


def test_preprocess_pair_uses_dtype_of_model_file():
    fp16_path = BUNDLED_DIRECTORY / "bfcnet-tiny.fp16.onnx"
    for model, dtype in ((None, np.float32), (BUNDLED_ONNX, np.float32), (fp16_path, np.float16)):
        assert preprocess_pair(*render_pair(), model=model).tensors["tir"].dtype == dtype


def test_preprocess_pair_rejects_blank_frames():
    with pytest.raises(WildfireError, match="rgb_blank"):
        preprocess_pair(np.zeros((64, 96, 3), np.uint8))


def test_triton_repository_gets_onnx_file_instead_of_rtx_engine(tmp_path):
    source, repository = write_red_detector(tmp_path / "source.onnx"), tmp_path / "triton"
    output = run_cli("export", source, *IMPORT_OPTIONS, "--engine", "fp16", "--triton", repository)
    assert "cannot load a TensorRT-RTX engine" in output
    config = read_config(repository)
    assert (config.name, config.platform) == ("wildfire", "onnxruntime_onnx")
    assert_config_matches_graph(config, repository / "wildfire/1/model.onnx")


def test_triton_repository_is_replaced_only_with_overwrite(tmp_path):
    fp16_path = BUNDLED_DIRECTORY / "bfcnet-tiny.fp16.onnx"
    manifest = read_onnx_manifest(fp16_path)
    for _ in range(2):
        write_triton_repository(tmp_path, manifest, b"graph")
    build = EngineBuild(library="tensorrt", version="10.3", gpu="Orin", plan_sha256="", proven=True)
    manifest = manifest.replace(engine=build)
    with pytest.raises(WildfireError, match="exists with other content"):
        write_triton_repository(tmp_path, manifest, b"plan")
    write_triton_repository(tmp_path, manifest, b"plan", overwrite=True)
    assert [path.name for path in tmp_path.glob("wildfire/1/*")] == ["model.plan"]
    assert read_config(tmp_path).platform == "tensorrt_plan"
    assert_config_matches_graph(read_config(tmp_path), fp16_path)
    (tmp_path / "wildfire/2").mkdir()
    with pytest.raises(WildfireError, match="would serve"):
        write_triton_repository(tmp_path, manifest, b"plan", overwrite=True)


def test_triton_rejects_plugin_engine(tmp_path):
    with pytest.raises(WildfireError, match="cannot load the CLM plugin"):
        export_model(clm="plugin", triton=tmp_path)


def test_documented_polygraphy_commands_run(tmp_path, scene):
    (tmp_path / "deploy").mkdir()
    for path in BUNDLED_DIRECTORY.glob("bfcnet-tiny.*"):
        (tmp_path / "deploy" / path.name).symlink_to(path)
    write_image(tmp_path / "photo.jpg", scene[0])
    write_image(tmp_path / "celsius.tiff", scene[1])
    loader = next(code for code in get_code_blocks(GUIDE, "python") if "def load_data" in code)
    (tmp_path / "data_loader.py").write_text(loader)
    script = next(code for code in get_code_blocks(GUIDE, "sh") if "polygraphy inspect" in code)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    process = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "Pass Rate: 100" in process.stdout
    assert (tmp_path / "polygraphy.engine").stat().st_size > BUNDLED_ONNX.stat().st_size / 4
