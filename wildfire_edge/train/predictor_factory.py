"""Open any kind of model as a predictor for evaluation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.evaluation.predictors import NetworkPredictor, Predictor, SegmenterPredictor
from wildfire_edge.runtime.backends.base import BackendName
from wildfire_edge.runtime.model_store import (
    CHECKPOINT_SUFFIX,
    UNTRAINED_ARCHITECTURES,
)
from wildfire_edge.runtime.segmenter import make_untrained_error

log = logging.getLogger(__name__)


@contextmanager
def open_predictor(model: str | Path | None, backend: BackendName = "auto") -> Iterator[Predictor]:
    """Open a checkpoint with PyTorch, and any other model with `Segmenter`.

    None selects the bundled model. Raise WildfireError if the model is untrained or `backend`
    cannot run it.
    """
    if model in UNTRAINED_ARCHITECTURES:
        raise make_untrained_error(model)
    if str(model).endswith(CHECKPOINT_SUFFIX):
        yield _load_checkpoint_predictor(Path(str(model)), backend)
    else:
        with SegmenterPredictor(model, backend) as predictor:
            yield predictor


def _load_checkpoint_predictor(path: Path, backend: BackendName) -> NetworkPredictor:
    with require_extra("train", "Reading a checkpoint"):
        import torch

        from wildfire_edge.models.checkpoint import load_checkpoint, wrap_numpy_inference
    has_gpu = torch.cuda.is_available()
    if backend == "tensorrt" or (backend == "cuda" and not has_gpu):
        raise WildfireError(
            f"PyTorch cannot run the checkpoint {path} with `backend='{backend}'` on this machine. "
            "Omit `backend`."
        )
    device = "cuda" if has_gpu and backend != "cpu" else "cpu"
    network, manifest = load_checkpoint(path)
    log.info("Model: %s, fp32.", manifest.model_id)
    log.info("Backend: PyTorch (%s).", device)
    return NetworkPredictor(wrap_numpy_inference(network.to(device)), manifest)
