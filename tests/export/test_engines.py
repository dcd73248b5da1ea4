"""Engine builds with the installed TensorRT library."""

import pytest
import torch

from tests.support.helpers import run_cli, write_pairs
from wildfire_edge.core.errors import BackendError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.export import engines
from wildfire_edge.export.bundled_model import load_bundled_fp16
from wildfire_edge.models.checkpoint import build_network, save_checkpoint
from wildfire_edge.runtime.engine_file import EngineFile
from wildfire_edge.runtime.model_store import find_model


@pytest.fixture(scope="module")
def small_bfcnet(tmp_path_factory):
    """The directory of the full BFCNet, traced once at a small input size."""
    directory = tmp_path_factory.mktemp("bfcnet")
    run_cli("export", "bfcnet", "--size", "128x96", "--out", directory)
    return directory


def write_random_checkpoint(path, architecture, options):
    """Save a 64x64 network with random weights. A full-size engine takes a minute to build."""
    manifest = Manifest(
        architecture=architecture, options=options, input_size=(64, 64), trained=False
    )
    if architecture == "limnet":
        manifest = manifest.replace(cameras=("rgb",), thermal_kinds=())
    torch.manual_seed(0)
    save_checkpoint(path, build_network(manifest), manifest)
    return path


@pytest.mark.parametrize(
    ("model", "precision"), [("bfcnet-nano", "fp32"), ("bfcnet-nano", "fp16"), ("bfcnet", "fp16")]
)
def test_engine_is_saved_in_store_and_output_directory(model, precision, store, tmp_path, request):
    source = model
    if model == "bfcnet":
        source = request.getfixturevalue("small_bfcnet") / "bfcnet.fp32.onnx"
    run_cli("export", source, "--engine", precision, "--out", tmp_path, "--clm", "standard")
    (stored_path,), (output_path,) = store.glob("*/*.engine"), tmp_path.glob("*.engine")
    engine = EngineFile.load(output_path)
    assert engine.plan == stored_path.read_bytes()
    assert len(engine.plan) > (tmp_path / f"{model}.{precision}.onnx").stat().st_size / 2
    assert engine.manifest.precision == precision
    assert engine.manifest.trained == (model != "bfcnet")
    assert engine.manifest.engine.proven == (engine.manifest.engine.gpu is not None)
    assert engine.reference.logits.astype(float).std() > 0.5
    assert stored_path in find_model(tmp_path).engines


@pytest.mark.parametrize(
    ("gpu_name", "expected"), [("NVIDIA GeForce RTX 2080", ["CURRENT"]), (None, [])]
)
def test_tensorrt_rtx_targets_current_gpu_if_present(gpu_name, expected, monkeypatch):
    trt = pytest.importorskip("tensorrt_rtx")
    capabilities = []

    def record_capabilities(builder, network, config):
        for index in range(config.num_compute_capabilities):
            capabilities.append(config.get_compute_capability(index).name)

    monkeypatch.setattr(engines, "select_builder", lambda: (trt, gpu_name))
    monkeypatch.setattr(trt.Builder, "build_serialized_network", record_capabilities)
    with pytest.raises(BackendError, match="could not build"):
        engines.export_engine(load_bundled_fp16(), "fp16", "standard")
    assert capabilities == expected


def test_failed_save_preserves_previous_engine(store, monkeypatch):
    run_cli("export", "--engine", "fp16", "--clm", "standard")
    (path,) = store.glob("*/*.engine")
    previous, synced_descriptors = EngineFile.load(path), []

    def fail_on_third_fsync(descriptor):
        synced_descriptors.append(descriptor)
        if len(synced_descriptors) >= 3:
            raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fail_on_third_fsync)
    with pytest.raises(OSError, match="No space"):
        EngineFile(b"new", previous.manifest.replace(engine=None), previous.reference).save(path)
    assert EngineFile.load(path).plan == previous.plan
    assert not list(store.glob("*/.*"))


def test_bfcnet_builds_in_int8(small_bfcnet, tmp_path):
    data = write_pairs(tmp_path / "data", [2], labelled=True, size=(160, 128))
    options = ("--calibration-data", data, "--out", tmp_path, "--clm", "standard")
    run_cli("export", small_bfcnet / "bfcnet.fp32.onnx", "--engine", "int8", *options)
    manifest = EngineFile.load(next(tmp_path.glob("*.engine"))).manifest
    assert manifest.precision == "int8"
    assert manifest.engine.method == "strongly typed"


def test_limnet_exports_quantizes_and_benchmarks(tmp_path):
    data = write_pairs(tmp_path / "data", [2], labelled=True, size=(160, 128))
    out, options = tmp_path / "out", {"encoder": "resnet10t", "width": 32}
    model = write_random_checkpoint(tmp_path / "m.safetensors", "limnet", options)
    run_cli("export", model, "--engine", "int8", "--calibration-data", data, "--out", out)
    assert set(find_model(out).onnx) == {"fp32", "int8", "int8-cpu"}
    assert not list(out.glob("*plugin*"))
    assert [EngineFile.load(path).manifest.precision for path in out.glob("*.engine")] == ["int8"]
    output = run_cli("bench", "--model", out, "--frames", 5, "--rgb-size", "320x180")
    assert "limnet-64x64" in output
    assert "no CLM" in run_cli("export", out, "--engine", "fp16", "--clm", "plugin", exit_code=1)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("limnet", {"encoder": "pvt_v2_b0", "width": 32}),
        ("bfcnet", {"encoder": "resnet10t", "bem": "add", "fam": "add", "clm": "one-way"}),
    ],
)
def test_transformer_encoder_and_ablation_build_in_fp16(architecture, options, tmp_path):
    model = write_random_checkpoint(tmp_path / "m.safetensors", architecture, options)
    assert "plugin" not in run_cli("export", model, "--engine", "fp16", "--out", tmp_path)
    assert len(list(tmp_path.glob("*.engine"))) == 1
