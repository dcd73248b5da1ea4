"""Draw a prediction's true positives, false positives and false negatives on its frame."""

import cv2
import numpy as np

from wildfire_edge.data.example import Example
from wildfire_edge.evaluation.metrics import convert_boxes_to_slices
from wildfire_edge.evaluation.scoring import FramePredictions
from wildfire_edge.sinks.overlay import tone_map_thermal

# Distinguishable with any type of color blindness.
ERROR_COLORS = {"found": (255, 225, 0), "false": (230, 30, 90), "missed": (0, 150, 255)}
_PANEL_HEIGHT = 240


def draw_comparison(example: Example, predictions: FramePredictions) -> np.ndarray:
    """Return a (240, width, 3) uint8 image: each camera, then model and baseline errors."""
    loaded, cameras = predictions.loaded, {}
    if loaded.rgb is not None:
        cameras["rgb"] = _resize_to_panel(loaded.rgb)
    if loaded.thermal:
        cameras["tir"] = _resize_to_panel(
            cv2.cvtColor(tone_map_thermal(loaded.thermal), cv2.COLOR_GRAY2RGB)
        )
    if loaded.truth:
        fire = loaded.truth.fire
    else:
        fire = np.zeros_like(predictions.baseline)
        for region in convert_boxes_to_slices(example.boxes, fire.shape):
            fire[region] = True

    panels = list(cameras.values())
    for mask in (predictions.model, predictions.baseline):
        predicted = np.zeros_like(fire) if mask is None else mask
        if loaded.truth and loaded.truth.ignored is not None:
            predicted = predicted & ~loaded.truth.ignored
        panel = cv2.cvtColor(
            cv2.cvtColor(cameras[predictions.camera], cv2.COLOR_RGB2GRAY) // 2, cv2.COLOR_GRAY2RGB
        )
        areas = {"missed": fire & ~predicted, "false": predicted & ~fire, "found": predicted & fire}
        if not loaded.truth:
            areas["missed"] = fire & ~cv2.erode(fire.view(np.uint8), np.ones((3, 3))).view(bool)
        coverages = np.stack([_resize_to_panel(area.astype(np.float32)) for area in areas.values()])
        marked = coverages.any(axis=0)  # keeps subpixel regions visible
        panel[marked] = np.array([ERROR_COLORS[name] for name in areas])[
            coverages.argmax(axis=0)[marked]
        ]
        if mask is None:
            cv2.putText(panel, "CANNOT SEE", (8, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2)
        panels.append(panel)
    return cv2.hconcat(
        [cv2.copyMakeBorder(panel, 0, 0, 0, 4, cv2.BORDER_CONSTANT) for panel in panels]
    )


def _resize_to_panel(image: np.ndarray) -> np.ndarray:
    width = int(np.clip(image.shape[1] * _PANEL_HEIGHT / image.shape[0], 16, 4 * _PANEL_HEIGHT))
    interpolation = cv2.INTER_AREA if len(image) > _PANEL_HEIGHT else cv2.INTER_NEAREST
    return cv2.resize(image, (width, _PANEL_HEIGHT), interpolation=interpolation)
