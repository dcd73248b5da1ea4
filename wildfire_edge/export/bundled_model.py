"""Prepare the bundled model for an FP16 engine build without ONNX Runtime.

The package ships the validated FP16 graph and its reference output, so a Jetson on which ONNX
Runtime cannot run (see `core.onnx_runtime`) can still build and validate that engine.
"""

from pathlib import Path

import onnx

from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.runtime.engine_file import ReferenceOutput
from wildfire_edge.runtime.model_store import BUNDLED_DIRECTORY, BUNDLED_NAME, find_model

REFERENCE_FILE_NAME = f"{BUNDLED_NAME}.fp16.reference.npz"


def load_bundled_fp16() -> OnnxModel:
    """Load the bundled FP32 and FP16 graphs and the FP16 reference output, running no network.

    The result has no accuracy checks: only engine validation checks a variant added to it.
    """
    files = find_model(None)
    graphs = {precision: onnx.load(path) for precision, path in files.onnx.items()}
    return OnnxModel(
        manifest=files.manifest.replace(precision="fp32"),
        fp32_graph=graphs["fp32"],
        accuracy_checks=[],
        variants={(precision, "standard"): graph for precision, graph in graphs.items()},
        references={"fp16": ReferenceOutput.load(BUNDLED_DIRECTORY / REFERENCE_FILE_NAME)},
    )


def write_bundled_reference(directory: Path = BUNDLED_DIRECTORY) -> Path:
    """Compute and save the reference output of the FP16 ONNX file in `directory`.

    Call this whenever the bundled weights change. Return the path written.
    """
    model = OnnxModel.load(directory)
    model.add_variant("fp16", onnx.load(find_model(directory).onnx["fp16"]))
    path = directory / REFERENCE_FILE_NAME
    write_atomically(path, model.get_reference("fp16").serialize())
    return path
