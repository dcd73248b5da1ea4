"""Choose crop centers on fires and on prediction errors (hard example mining)."""

from collections.abc import Callable

import cv2
import numpy as np
from torch import nn

from wildfire_edge.core.manifest import Manifest
from wildfire_edge.data.example import Example
from wildfire_edge.data.samples import LoadedExample, warp_mask_to_grid
from wildfire_edge.evaluation.baseline import predict_baseline
from wildfire_edge.evaluation.predictors import NetworkPredictor
from wildfire_edge.imaging.geometry import find_set_pixels
from wildfire_edge.imaging.hot_spots import HOT_SPOT_THRESHOLD_C
from wildfire_edge.imaging.remap_tables import RemapTables
from wildfire_edge.models.checkpoint import wrap_numpy_inference

MaskPredictor = Callable[[Example, LoadedExample, RemapTables], np.ndarray]
"""Returns a (height, width) bool mask on the grid."""
_CENTER_COUNT = 64
_TOLERANCE_KERNEL = np.ones((13, 13), np.uint8)
_HARD_EXAMPLE_LOGIT = -1.0  # below 0, to include background pixels that are almost false positives


def predict_baseline_mask(
    example: Example, loaded: LoadedExample, tables: RemapTables
) -> np.ndarray:
    """Return the rule-based baseline's mask on the grid."""
    prediction = predict_baseline(loaded, HOT_SPOT_THRESHOLD_C)
    return warp_mask_to_grid(prediction.mask, prediction.camera, tables)


def create_network_mask_predictor(network: nn.Module, manifest: Manifest) -> MaskPredictor:
    """Return a MaskPredictor that thresholds the network's logits slightly below zero."""
    predictor = NetworkPredictor(wrap_numpy_inference(network), manifest)
    return lambda example, loaded, _: (
        predictor.compute_logits(example, loaded) > _HARD_EXAMPLE_LOGIT
    )


def find_prediction_errors(
    predicted: np.ndarray, fire: np.ndarray, valid: np.ndarray
) -> np.ndarray:
    """Return the false positives and false negatives, ignoring boundary errors up to 6 px."""
    far_from_prediction, far_from_fire = (
        cv2.dilate(mask.view(np.uint8), _TOLERANCE_KERNEL) == 0 for mask in (predicted, fire)
    )
    return valid & ((predicted & far_from_fire) | (fire & far_from_prediction))


def sample_crop_centers(mask: np.ndarray) -> np.ndarray:
    """Return (64, 2) points (x, y) in a nonempty mask.

    Each connected component is weighted by the square root of its area, which favors small ones.
    """
    _, components = cv2.connectedComponents(mask.view(np.uint8))
    points, component_ids = find_set_pixels(mask), components[mask]
    cumulative_weights = np.cumsum(np.bincount(component_ids)[component_ids] ** -0.5)
    return points[
        np.searchsorted(
            cumulative_weights,
            (np.arange(_CENTER_COUNT) + 0.5) / _CENTER_COUNT * cumulative_weights[-1],
        )
    ]
