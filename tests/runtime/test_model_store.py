"""Reading manifests from model files."""

import json

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge import WildfireError
from wildfire_edge.core.manifest import MANIFEST_KEY, Manifest
from wildfire_edge.runtime.model_store import find_model, read_onnx_manifest

MANIFEST = Manifest(architecture="bfcnet-nano", input_size=(64, 64), trained=False)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return tmp_path_factory.mktemp("model") / "m.onnx"


@given(metadata=st.dictionaries(st.text(), st.text()), doc_string=st.text())
def test_read_onnx_manifest_ignores_other_metadata(model_path, metadata, doc_string):
    model = onnx.ModelProto(ir_version=9, doc_string=doc_string)
    onnx.helper.set_model_props(model, {**metadata, MANIFEST_KEY: MANIFEST.model_dump_json()})
    model_path.write_bytes(model.SerializeToString())
    assert read_onnx_manifest(model_path) == MANIFEST


@given(content=st.binary())
def test_read_onnx_manifest_rejects_arbitrary_bytes(model_path, content):
    model_path.write_bytes(content)
    with pytest.raises(WildfireError, match=r"m\.onnx"):
        read_onnx_manifest(model_path)


def test_newer_manifest_version_requests_upgrade(tmp_path):
    (tmp_path / "m.engine").touch()
    (tmp_path / "m.engine.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(WildfireError, match="Upgrade wildfire-edge"):
        find_model(tmp_path / "m.engine")
