"""The per-user cache of ONNX files that were exported from checkpoints."""

import sys

import pytest
import safetensors.numpy

from tests.support.helpers import BUNDLED_ONNX
from wildfire_edge.export import ensure_onnx_model
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.runtime.model_store import (
    BUNDLED_DIRECTORY,
    get_stored_model_directory,
    read_onnx_manifest,
)


def test_checkpoint_is_exported_again_only_for_other_weights_or_size(tmp_path, monkeypatch):
    checkpoint = BUNDLED_DIRECTORY / "bfcnet-tiny.safetensors"
    cache_directory = get_stored_model_directory(read_onnx_manifest(BUNDLED_ONNX))
    cache_directory.mkdir()
    (cache_directory / BUNDLED_ONNX.name).write_bytes(BUNDLED_ONNX.read_bytes())
    monkeypatch.setattr(OnnxModel, "load", lambda *_, **__: sys.exit("exporting"))
    assert ensure_onnx_model(str(checkpoint)) == cache_directory

    weights = safetensors.numpy.load_file(checkpoint)
    weights["head.weight"] = -weights["head.weight"]
    with safetensors.safe_open(checkpoint, "np") as file:
        safetensors.numpy.save_file(weights, tmp_path / "edited.safetensors", file.metadata())
    for arguments in ([str(tmp_path / "edited.safetensors")], [str(checkpoint), (64, 64)]):
        with pytest.raises(SystemExit, match="exporting"):
            ensure_onnx_model(*arguments)
