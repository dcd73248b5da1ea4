"""Options and start-up logging shared by the commands that run a model."""

import logging
from enum import Enum
from typing import Annotated

import typer

from wildfire_edge.runtime.segmenter import Segmenter

log = logging.getLogger(__name__)


class BackendChoice(str, Enum):
    """The values of --backend."""

    auto = "auto"
    tensorrt = "tensorrt"
    cuda = "cuda"
    cpu = "cpu"


ModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        help="A directory from wf-train or wf-export, an ONNX file, an engine, a checkpoint, "
        "or bfcnet-nano, which is faster and less accurate. "
        "[default: the bundled bfcnet-tiny]",
    ),
]
BackendOption = Annotated[
    BackendChoice,
    typer.Option(
        help="auto tries a validated TensorRT engine, then CUDA, then the CPU. The other values "
        "never fall back."
    ),
]
TilesOption = Annotated[
    str,
    typer.Option(
        metavar="auto|all|N",
        help="RGB-only tiles per frame, which search outside the thermal view and at full "
        "resolution. auto is all for a photo and a few in turn for a stream; 0 is fastest.",
    ),
]


def log_model_info(segmenter: Segmenter) -> None:
    """Log the model and backend in use, and why any preferred backend was skipped."""
    manifest = segmenter.manifest
    suffix = "" if manifest.trained else ", untrained"
    log.info("Model: %s, %s%s.", manifest.model_id, manifest.precision, suffix)
    log.info("Backend: %s (%s).", segmenter.backend, segmenter.backend_description)
    for note in segmenter.backend_notes:
        log.info("  %s", note)
