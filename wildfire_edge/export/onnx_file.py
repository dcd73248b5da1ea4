"""Read an untrusted ONNX file, confining its external data to the file's directory."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, external_data_helper

from wildfire_edge.core.errors import WildfireError

MAX_MODEL_BYTES = 2**31 - 2**20
"""A protobuf message holds 2 GiB, and every exported variant is a single message."""


def load_onnx_file(path: Path) -> onnx.ModelProto:
    """Return the model at `path` with all of its external data in memory.

    Raises:
        WildfireError: If the file is not ONNX or exceeds MAX_MODEL_BYTES, or if its external data
            is missing, truncated or outside its directory.
    """
    try:
        total_bytes = path.stat().st_size
        _check_size(path, total_bytes)
        model = onnx.ModelProto.FromString(path.read_bytes())
        tensors = [
            tensor
            for tensor in _iterate_tensors(model)
            if tensor.data_location == TensorProto.EXTERNAL
        ]
        _check_size(path, total_bytes + sum(_validate_location(path, item) for item in tensors))
        for tensor in tensors:
            external_data_helper.load_external_data_for_tensor(tensor, str(path.parent.resolve()))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    except (OSError, ValueError, DecodeError, onnx.checker.ValidationError) as error:
        raise WildfireError(f"Cannot load {path} as ONNX. Export it again. ({error})") from error
    if not model.graph.node:
        raise WildfireError(f"Cannot load {path} as ONNX: it has no graph. Export it again.")
    return model


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_MODEL_BYTES:
        raise WildfireError(f"{path} has {byte_count / 2**30:.1f} GiB of weights (maximum 2 GiB).")


def _iterate_tensors(message: Message) -> Iterator[TensorProto]:
    """Yield every tensor, including those in attributes, subgraphs, functions and sparse data."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _iterate_tensors(child)


def _validate_location(path: Path, tensor: TensorProto) -> int:
    """Check that `tensor`'s data file is in the directory of `path`. Return its byte count."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, directory = entries.get("location", ""), path.parent.resolve()
    data_path = (directory / location).resolve()
    if not data_path.is_relative_to(directory):
        raise WildfireError(
            f"{path} refers to external data at {location!r}, which resolves outside its "
            "directory. Copy the data file next to the model, without a symbolic link."
        )
    if not data_path.is_file():
        raise WildfireError(f"{path} needs its external data file {location!r}, which is missing.")
    offset = int(entries.get("offset", 0))
    available_bytes = data_path.stat().st_size - offset
    byte_count = int(entries.get("length", 0)) or available_bytes
    if offset < 0 or not 0 <= byte_count <= available_bytes:
        raise WildfireError(f"{data_path} is truncated: it lacks the tensor {tensor.name!r}.")
    return byte_count
