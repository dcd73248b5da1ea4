"""Locate a model's files: bundled, in a user's directory, or in the per-user store."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import MANIFEST_KEY, Architecture, Manifest, Precision
from wildfire_edge.runtime.engine_file import ENGINE_SUFFIX, read_engine_manifest

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"
BUNDLED_NAME = "bfcnet-tiny"
"""The default model."""
BUNDLED_NAMES = (BUNDLED_NAME, "bfcnet-nano")
"""The trained models in BUNDLED_DIRECTORY. Each file's name starts with its model's."""
UNTRAINED_ARCHITECTURES: dict[str, Architecture] = {"bfcnet": "bfcnet", "limnet": "limnet"}
"""Model names that select an architecture with random weights."""
CHECKPOINT_SUFFIX = ".safetensors"
PLUGIN_ONNX_SUFFIX = ".clm-plugin.onnx"
_PICKLE_SUFFIXES = (".ckpt", ".pkl", ".pt", ".pth")

# Field numbers in onnx.proto: ModelProto.metadata_props, and each entry's key and value.
_METADATA_FIELD, _KEY_FIELD, _VALUE_FIELD = 14, 1, 2


def get_store_directory() -> Path:
    """Return the per-user store: $WF_STORE, or the platform's user data directory."""
    return Path(os.environ.get("WF_STORE") or platformdirs.user_data_path("wildfire-edge"))


def get_stored_model_directory(manifest: Manifest) -> Path:
    """Return the model's directory in the per-user store. It may not exist."""
    return get_store_directory() / manifest.model_id


def get_onnx_file_name(manifest: Manifest) -> str:
    """Return the ONNX file name of the variant that `manifest` describes."""
    suffix = PLUGIN_ONNX_SUFFIX if manifest.clm == "plugin" else ".onnx"
    return f"{manifest.architecture}.{manifest.precision}{suffix}"


@dataclass(frozen=True)
class ModelFiles:
    """The ONNX files and engines of one set of weights."""

    manifest: Manifest
    onnx: dict[Precision, Path]
    engines: tuple[Path, ...]
    """Sorted by modification time, newest first."""
    model_argument: str
    """What the user passed, for commands in messages. Empty for the default model."""

    def format_export_command(self, precision: Precision = "fp16") -> str:
        """Format the wf-export command line that builds this model's engine."""
        model = "MODEL" if self.model_argument.endswith(ENGINE_SUFFIX) else self.model_argument
        data = ["--calibration-data", "DIR"] if precision == "int8" else []
        return shlex.join(filter(None, ["wf-export", model, "--engine", precision, *data]))


def read_onnx_manifest(path: Path) -> Manifest:
    """Read the manifest from an ONNX file's metadata, without `onnx` or ONNX Runtime.

    The graph itself is not validated.

    Raises:
        WildfireError: If the file is unreadable, is not ONNX, or has no valid manifest.
    """
    if (text := _read_manifest_text(path)) is None:
        raise WildfireError(
            f"{path} has no wildfire-edge manifest. Import it first, as docs/importing.md "
            f"describes: {shlex.join(['wf-export', str(path), '--out', 'DIR'])}"
        )
    return Manifest.parse(text, path)


def is_third_party_onnx(path: Path) -> bool:
    """Return whether `path` is an ONNX file without a manifest. Raise WildfireError if damaged."""
    return path.suffix.lower() == ".onnx" and path.is_file() and _read_manifest_text(path) is None


def _read_manifest_text(path: Path) -> bytes | None:
    try:
        fields = _parse_protobuf_fields(path.read_bytes())
        entries = [
            dict(_parse_protobuf_fields(content))
            for number, content in fields
            if number == _METADATA_FIELD
        ]
    except (OSError, DecodeError) as error:
        raise WildfireError(f"Cannot load {path} as ONNX. Export it again. ({error})") from error
    metadata = {entry.get(_KEY_FIELD): entry.get(_VALUE_FIELD) for entry in entries}
    return metadata.get(MANIFEST_KEY.encode())


def _parse_protobuf_fields(content: bytes) -> list[tuple[int, bytes]]:
    """Return the (number, payload) of each length-delimited field of a serialized message."""
    # Empty declares no fields, so it parses any message and keeps its fields as unknown ones.
    field_set = UnknownFieldSet(Empty.FromString(content))
    fields = (field_set[index] for index in range(len(field_set)))
    return [(field.field_number, field.data) for field in fields if isinstance(field.data, bytes)]


def is_torch_source(model: str | Path | None) -> bool:
    """Return whether `model` is a checkpoint or an architecture name, which PyTorch must trace."""
    return model in UNTRAINED_ARCHITECTURES or str(model).endswith(CHECKPOINT_SUFFIX)


def get_bundled_name(model: str | Path | None) -> str | None:
    """Return the one of BUNDLED_NAMES that `model` selects, or None if it is a user's path."""
    if model in (None, "bundled") or Path(str(model)) == BUNDLED_DIRECTORY:
        return BUNDLED_NAME
    return str(model) if model in BUNDLED_NAMES else None


def find_checkpoint(model: Path) -> Path:
    """Resolve a checkpoint file, a directory with exactly one, or a name to an absolute path.

    The names are "bundled" and BUNDLED_NAMES.
    """
    name = get_bundled_name(str(model))
    path = BUNDLED_DIRECTORY / f"{name}{CHECKPOINT_SUFFIX}" if name else model
    matches = sorted(path.glob(f"[!.]*{CHECKPOINT_SUFFIX}")) if path.is_dir() else [path]
    if len(matches) != 1 or matches[0].suffix != CHECKPOINT_SUFFIX or not matches[0].exists():
        raise WildfireError(
            f"Expected 'bundled', a {CHECKPOINT_SUFFIX} file or a directory with one, got {model}."
        )
    return matches[0].resolve()


def find_model(model: str | Path | None) -> ModelFiles:
    """Find the files of an ONNX file, an engine, a model directory or a bundled model.

    Engines of the same weights in the per-user store are included.

    Raises:
        WildfireError: If `model` does not identify the ONNX files or engine of exactly one model.
    """
    name = get_bundled_name(model)
    path = BUNDLED_DIRECTORY if name else Path(str(model))
    model_argument = "" if name == BUNDLED_NAME else name or str(path)
    if not path.exists():
        raise WildfireError(f"There is no model at {path}. Check the path.")
    if path.suffix == ENGINE_SUFFIX:
        return ModelFiles(read_engine_manifest(path), {}, (path,), model_argument)
    if path.suffix == CHECKPOINT_SUFFIX:
        raise WildfireError(
            f"{path} is a checkpoint. Run 'wf-export {path} --out DIR' and pass DIR as the model."
        )
    if path.suffix.lower() in _PICKLE_SUFFIXES:
        raise WildfireError(
            f"{path} is a pickle, which can run code and is never loaded. Export the model to "
            "ONNX, or pass the torch.nn.Module to export_model(); see docs/importing.md."
        )
    if path.name.endswith(PLUGIN_ONNX_SUFFIX):
        raise WildfireError(f"{path} is only for building an engine. Pass its directory instead.")

    candidates = sorted(path.glob(f"{name or '[!.]'}*.onnx")) if path.is_dir() else [path]
    candidates = [file for file in candidates if not file.name.endswith(PLUGIN_ONNX_SUFFIX)]
    if len(candidates) > 1:  # An imported model may share a directory with its source.
        candidates = [file for file in candidates if not is_third_party_onnx(file)] or candidates
    if not candidates and (checkpoints := sorted(path.glob(f"[!.]*{CHECKPOINT_SUFFIX}"))):
        raise WildfireError(f"{path} contains only a checkpoint. Pass its path: {checkpoints[0]}")
    manifests = {file: read_onnx_manifest(file) for file in candidates}
    if len({manifest.model_id for manifest in manifests.values()}) != 1:
        names = ", ".join(file.name for file in candidates) or "none"
        raise WildfireError(
            f"Expected the ONNX files of one model in {path}; found {names}. Pass the file to use."
        )
    manifest = next(iter(manifests.values()))
    directories = [get_stored_model_directory(manifest), *([path] if path.is_dir() else [])]
    engines = [
        engine for directory in directories for engine in directory.glob(f"[!.]*{ENGINE_SUFFIX}")
    ]
    engines.sort(key=lambda engine: -engine.stat().st_mtime_ns)
    onnx_paths = {variant.precision: file for file, variant in manifests.items()}
    return ModelFiles(manifest, onnx_paths, tuple(engines), model_argument)
