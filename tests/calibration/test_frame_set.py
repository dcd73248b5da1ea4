import cv2
import numpy as np

from tests.support.calibration import (
    make_frame_set,
)
from wildfire_edge.calibration.edges import compute_edge_field


def test_thermal_edge_fields_exclude_burned_in_text(simulated_pairs):
    text_mask = cv2.putText(np.zeros((120, 160), np.uint8), "ALT 120", (5, 20), 0, 0.6, 255, 2) > 99
    frame_set = make_frame_set(
        [(rgb, np.where(text_mask, 900, tir)) for rgb, tir in simulated_pairs[1]]
    )
    strength = np.abs(next(frame_set.iter_thermal_edge_fields((160, 120)))).sum(axis=2)
    assert np.abs(compute_edge_field(frame_set.samples[0].tir))[text_mask].mean() > 0.2
    assert strength[text_mask].mean() < 0.05 < strength[60:].mean()
