"""The CLM plugin graph and the subprocess that builds its engine."""

import onnx
import pytest

from tests.support.helpers import run_cli
from wildfire_edge.core.errors import BackendError
from wildfire_edge.export import plugin_benchmark
from wildfire_edge.runtime.backends.tensorrt import list_installed_libraries
from wildfire_edge.runtime.engine_file import EngineFile
from wildfire_edge.runtime.model_store import find_model


def test_plugin_graph_is_separate_file_without_function_body(tmp_path):
    run_cli("export", "--out", tmp_path)
    model = onnx.load(tmp_path / "bfcnet-tiny.fp16.clm-plugin.onnx")
    (plugin_node,) = (node for node in model.graph.node if node.domain)
    attributes = {attribute.name: attribute.s for attribute in plugin_node.attribute}
    assert attributes == {"plugin_version": b"1", "plugin_namespace": b""}
    assert not model.functions
    assert not {"MatMul", "Softmax"} & {node.op_type for node in model.graph.node}
    assert set(find_model(tmp_path).onnx) == {"fp32", "fp16"}


def test_tensorrt_rtx_uses_standard_graph_with_warning(store):
    if list_installed_libraries() != ["tensorrt_rtx"]:
        pytest.skip("classic TensorRT is installed")
    assert "standard graph is used" in run_cli("export", "--engine", "fp16", "--clm", "plugin")
    assert [EngineFile.load(path).manifest.clm for path in store.glob("*/*.engine")] == ["standard"]


def test_plugin_subprocess_crash_raises_backend_error(tmp_path, monkeypatch):
    with pytest.raises(BackendError, match="No such file"):
        plugin_benchmark._run_subprocess([str(tmp_path)], print)
    (tmp_path / "sitecustomize.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(BackendError, match="crashed with signal 6"):
        plugin_benchmark._run_subprocess([str(tmp_path)], print)
