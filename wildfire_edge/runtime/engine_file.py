"""Read and write an engine: a plain TensorRT plan with manifest and reference sidecar files."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import BackendError
from wildfire_edge.core.manifest import Manifest

ENGINE_SUFFIX = ".engine"


@dataclass(frozen=True)
class ReferenceOutput:
    """A simulated frame pair and the (height, width) FP16 logits that an engine must reproduce."""

    rgb: np.ndarray | None
    tir: np.ndarray | None
    logits: np.ndarray

    def serialize(self) -> bytes:
        """Return the arrays as the content of a compressed .npz file."""
        arrays = {"rgb": self.rgb, "tir": self.tir, "logits": self.logits}
        present: dict = {key: array for key, array in arrays.items() if array is not None}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **present)
        return buffer.getvalue()

    @classmethod
    def load(cls, path: Path) -> "ReferenceOutput":
        """Read an .npz file that holds the output of `serialize`."""
        with path.open("rb") as file, np.load(file) as arrays:
            return cls(arrays.get("rgb"), arrays.get("tir"), arrays["logits"])


@dataclass(frozen=True)
class EngineFile:
    """A serialized TensorRT engine with its manifest and reference output."""

    plan: bytes
    manifest: Manifest
    reference: ReferenceOutput

    def save(self, path: Path) -> None:
        """Write the plan to `path`, and PATH.npz and PATH.json beside it, atomically."""
        write_files_atomically(
            {
                _get_sidecar_path(path, ".npz"): self.reference.serialize(),
                _get_sidecar_path(path, ".json"): self.manifest.model_dump_json(indent=2).encode(),
                path: self.plan,
            }
        )

    @classmethod
    def load(cls, path: Path) -> "EngineFile":
        """Read an engine and its sidecar files, and verify the plan's checksum.

        Raises:
            WildfireError: If a file is missing or damaged. The caller adds the engine's name.
        """
        manifest = read_engine_manifest(path)
        try:
            plan = path.read_bytes()
            reference = ReferenceOutput.load(_get_sidecar_path(path, ".npz"))
        except Exception as error:  # NumPy and zipfile raise many exception types for bad files.
            raise BackendError(f"cannot read the plan or its reference frame ({error})") from error
        actual = hashlib.sha256(plan).hexdigest()
        expected = manifest.engine.plan_sha256 if manifest.engine else None
        if actual != expected:
            raise BackendError(
                f"the plan is truncated or damaged: its SHA-256 is {actual}, and its manifest "
                f"expects plan_sha256={expected}"
            )
        return cls(plan, manifest, reference)


def read_engine_manifest(path: Path) -> Manifest:
    """Read the manifest of the engine at `path`. Raise WildfireError if missing or damaged."""
    sidecar = _get_sidecar_path(path, ".json")
    if not sidecar.is_file():
        raise BackendError(
            f"{path} has no manifest: expected {sidecar.name} beside it. Run wf-export again"
        )
    return Manifest.parse(sidecar.read_bytes(), sidecar)


def list_engine_files(path: Path) -> list[Path]:
    """Return the paths of an engine's plan and sidecar files."""
    return [path, _get_sidecar_path(path, ".json"), _get_sidecar_path(path, ".npz")]


def _get_sidecar_path(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
