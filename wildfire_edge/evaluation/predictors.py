"""Predict fire on the network grid, through a Segmenter or directly from a network."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import numpy as np

from wildfire_edge.core.architectures import Cameras
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.sensitivity import DEFAULT_THRESHOLD, convert_threshold_to_logit
from wildfire_edge.data.example import Example
from wildfire_edge.data.samples import (
    LoadedExample,
    add_path_to_errors,
    build_example_geometry,
    build_sample,
)
from wildfire_edge.runtime.backends.base import BackendName, NetworkFunction
from wildfire_edge.runtime.segmenter import Segmenter


class Predictor(Protocol):
    """A thread-safe function from an example to fire probabilities."""

    manifest: Manifest

    def __call__(
        self, example: Example, loaded: LoadedExample, threshold: float = DEFAULT_THRESHOLD
    ) -> np.ndarray | None:
        """Return (height, width) probabilities on the grid, or None if the frame is blind.

        Pixels at or below `threshold` are 0, because the runtime keeps no probability for them.
        """


def supports_cameras(manifest: Manifest, cameras: Cameras) -> bool:
    """Return whether the model can run on an example that has `cameras`."""
    return cameras == "both" or cameras in manifest.cameras


class SegmenterPredictor(ExitStack):
    """A predictor for ONNX files and engines that runs `Segmenter` with its health checks."""

    def __init__(self, model: str | Path | None, backend: BackendName) -> None:
        super().__init__()
        self._open_segmenter: Callable[[Rig], Segmenter] = lambda rig: self.enter_context(
            Segmenter(model, backend=backend, rig=rig, tiles=0)
        )
        self.segmenter, self._lock = self._open_segmenter(Rig()), threading.Lock()
        self.manifest = self.segmenter.manifest

    def __call__(
        self, example: Example, loaded: LoadedExample, threshold: float = DEFAULT_THRESHOLD
    ) -> np.ndarray | None:
        """Return the fire probabilities, or None if the Segmenter reports a blind frame."""
        # The frames are already cropped, and their units are passed as source_units.
        rig = example.rig.replace_fields(tir={"units": None})
        with self._lock, add_path_to_errors(example):
            if rig != self.segmenter.rig:
                self.close()
                self.segmenter = self._open_segmenter(rig)
            self.segmenter.expect(example.cameras)
            self.segmenter.threshold = threshold
            units = loaded.thermal.units if loaded.thermal else None
            output = self.segmenter(loaded.rgb, loaded.tir, source_units=units).network_output
        if output is None:
            return None
        probabilities = np.zeros(output.mask.shape, np.float32)
        y, x = np.nonzero(output.mask)
        probabilities[y, x] = output.get_probabilities(x, y)
        return probabilities


class NetworkPredictor:
    """A predictor for a checkpoint or a network in training, without health checks."""

    def __init__(self, network: NetworkFunction, manifest: Manifest) -> None:
        self._network, self.manifest, self._lock = network, manifest, threading.Lock()

    def compute_logits(self, example: Example, loaded: LoadedExample) -> np.ndarray:
        """Return (height, width) logits on the grid."""
        sample = build_sample(example, loaded, self.manifest)
        with self._lock:
            return self._network(sample.rgb[None], sample.tir[None])

    def compute_coverage(self, example: Example, loaded: LoadedExample) -> np.ndarray:
        """Return the (height, width) bool mask of the grid cells that the model's camera covers."""
        _, tables = build_example_geometry(example, loaded, self.manifest.input_size)
        table = tables.rgb if self.manifest.cameras == ("rgb",) else tables.tir or tables.rgb
        assert table is not None
        return table.covered

    def __call__(
        self, example: Example, loaded: LoadedExample, threshold: float = DEFAULT_THRESHOLD
    ) -> np.ndarray | None:
        """Return the fire probabilities, or None if the logits are not finite."""
        logits = self.compute_logits(example, loaded)
        if not np.isfinite(logits).all():
            return None
        mask = (logits > convert_threshold_to_logit(threshold)) & self.compute_coverage(
            example, loaded
        )
        probabilities = np.zeros(mask.shape, np.float32)
        probabilities[mask] = 1 / (1 + np.exp(-logits[mask]))
        return probabilities
