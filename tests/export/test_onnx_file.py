"""External data of an untrusted ONNX file."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.onnx_models import write_red_detector
from wildfire_edge import WildfireError
from wildfire_edge.export import export_model
from wildfire_edge.export.onnx_file import MAX_MODEL_BYTES, load_onnx_file

VALUES = np.float32([1, 2, 3]).reshape(1, 3, 1, 1)


@pytest.fixture
def model_directory(tmp_path):
    """A model directory with a data file, a link to a file outside it, and a linked directory."""
    (model_directory := tmp_path / "model").mkdir()
    for path in (tmp_path / "private.bin", model_directory / "weights.bin"):
        path.write_bytes(VALUES.tobytes())
    (model_directory / "link.bin").symlink_to(tmp_path / "private.bin")
    (model_directory / "parent").symlink_to(tmp_path)
    return model_directory


def write_external_model(model_directory, holder="initializer", **entries):
    model = onnx.load(path := write_red_detector(model_directory / "source.onnx"))
    tensor = TensorProto(
        name="w", dims=VALUES.shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    constant = helper.make_node("Constant", [], ["c"], value=tensor)
    if holder == "initializer":
        model.graph.initializer[0].CopyFrom(tensor)
    elif holder == "sparse":
        model.graph.sparse_initializer.add(values=tensor)
    elif holder == "function":
        model.functions.add(name="f", node=[constant])
    else:
        branch = helper.make_graph([constant], "branch", [], [])
        model.graph.node.append(helper.make_node("If", ["x"], ["z"], then_branch=branch))
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_beside_model_is_embedded(model_directory):
    model = load_onnx_file(write_external_model(model_directory, location="weights.bin"))
    (model_directory / "weights.bin").unlink()
    np.testing.assert_array_equal(numpy_helper.to_array(model.graph.initializer[0]), VALUES)


@pytest.mark.parametrize("holder", ["initializer", "sparse", "function", "subgraph"])
@pytest.mark.parametrize(
    "location", ["../private.bin", "{}/private.bin", "link.bin", "parent/private.bin"]
)
def test_external_data_outside_directory_is_rejected(model_directory, holder, location):
    path = write_external_model(
        model_directory, holder, location=location.format(model_directory.parent)
    )
    with pytest.raises(WildfireError, match="outside its directory"):
        export_model(path, cameras="rgb", mean=0, std=1)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "'absent.bin', which is missing"),
        ({"location": "weights.bin", "length": 2**40}, "truncated"),
        ({"location": "weights.bin", "offset": -4}, "truncated"),
        ({"location": "weights.bin", "offset": "x"}, "Cannot load"),
    ],
)
def test_corrupt_external_data_is_rejected(model_directory, entries, message):
    with pytest.raises(WildfireError, match=message):
        load_onnx_file(write_external_model(model_directory, **entries))


def test_oversized_weights_are_rejected_before_reading(model_directory):
    with (model_directory / "weights.bin").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES)
    with pytest.raises(WildfireError, match="maximum 2 GiB"):
        load_onnx_file(write_external_model(model_directory, location="weights.bin"))
