"""Argument validation and output directory handling of export_model and wf-export."""

import pytest

from tests.support.helpers import run_cli, write_modified_model
from wildfire_edge import WildfireError
from wildfire_edge.export import export_model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"engine": "fp8"}, "`engine` must be one of .* got 'fp8'"),
        ({"clm": "fast"}, "`clm` must be one of .* got 'fast'"),
        ({"engine": "int8"}, "must be used together"),
        ({"engine": "fp16", "calibration_data": "frames"}, "must be used together"),
        ({"engine": "fp32", "clm": "plugin"}, "needs FP16"),
        ({"size": (64, 64)}, "is fixed at 640x512"),
    ],
)
def test_export_model_rejects_invalid_arguments(arguments, message):
    with pytest.raises(WildfireError, match=message):
        export_model(**arguments)


def test_export_is_repeatable_but_preserves_another_model(tmp_path):
    paths = export_model(None, tmp_path)
    assert sorted(paths) == sorted(tmp_path.iterdir())
    run_cli("export", "--out", tmp_path)
    other_path = write_modified_model(tmp_path / "bfcnet-tiny.fp32.onnx", source_sha256="1" * 64)
    other_content = other_path.read_bytes()
    output = run_cli("export", "--out", tmp_path, exit_code=1)
    assert "contains another model. Choose another --out, or pass --overwrite" in output
    assert other_path.read_bytes() == other_content


def test_engine_of_another_model_is_deleted_only_with_overwrite(tmp_path):
    other = write_modified_model(
        tmp_path / "other.onnx", source_sha256="1" * 64, architecture="bfcnet"
    )
    options = ("--engine", "fp32", "--out", out := tmp_path / "out")
    run_cli("export", other, *options)
    next(out.glob("*.onnx")).unlink()
    assert "contains another model" in run_cli("export", *options, exit_code=1)
    run_cli("export", *options, "--overwrite")
    assert {path.name.partition(".")[0] for path in out.iterdir()} == {"bfcnet-tiny"}


@pytest.mark.parametrize("name", ["m.onnx", "m.safetensors", "m.pt", "m.engine"])
def test_invalid_model_file_is_named_in_error(tmp_path, name):
    (tmp_path / name).write_bytes(b"junk")
    assert name in run_cli("export", tmp_path / name, exit_code=1)
    assert name in run_cli("run", "--demo", "--model", tmp_path / name, exit_code=1)
