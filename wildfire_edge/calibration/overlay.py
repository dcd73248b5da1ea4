"""Draw thermal edges on the RGB frame to visualize a calibration."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.calibration.edges import compute_rgb_map, remap_rgb, resize_image, scale_size
from wildfire_edge.calibration.frame_set import FrameSet, StereoSample
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.geometry import GridTransform, build_rgb_to_thermal_transform

_PANEL_SIDE = 800
_MAX_ROWS = 3
_EDGE_COLOR = (0, 255, 255)
_NO_COVERAGE_COLOR = (70, 0, 70)


@dataclass(frozen=True)
class OverlayColumn:
    """The frames of one overlay column, and the rig and time offset to align them with."""

    frame_set: FrameSet
    rig: Rig
    offset_s: float = 0.0


def render_edge_overlay(columns: Mapping[str, OverlayColumn]) -> np.ndarray:
    """Render a uint8 RGB image with one column per title and up to three rows of samples."""
    panels = []
    for title, column in columns.items():
        frame_set = column.frame_set.subsample(_MAX_ROWS)
        transform = build_rgb_to_thermal_transform(
            column.rig, frame_set.rgb_size, frame_set.tir_size
        )
        panels.append(
            [
                _render_panel(sample, transform, title, column.offset_s)
                for sample in frame_set.samples
            ]
        )
    return np.vstack([np.hstack(row) for row in zip(*panels, strict=False)])


def _render_panel(
    sample: StereoSample, transform: GridTransform, title: str, offset_s: float
) -> np.ndarray:
    size = scale_size(transform.grid_size, _PANEL_SIDE / max(transform.grid_size))
    panel, valid_mask = remap_rgb(
        sample.rgb, transform, sample.compensate_motion(compute_rgb_map(transform, size), offset_s)
    )
    panel = cv2.convertScaleAbs(panel, alpha=0.85)  # Dim so that edges are visible on white.
    panel[~valid_mask] = _NO_COVERAGE_COLOR
    panel[_detect_strong_edges(resize_image(sample.tir, size))] = _EDGE_COLOR
    panel = cv2.copyMakeBorder(panel, 32, 2, 2, 2, cv2.BORDER_CONSTANT)
    return cv2.putText(
        panel, title, (8, 23), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 1, cv2.LINE_AA
    )


def _detect_strong_edges(thermal: np.ndarray) -> np.ndarray:
    blurred = cv2.GaussianBlur(thermal, (0, 0), 2.2)
    dx, dy = (cv2.Scharr(blurred, cv2.CV_32F, *order) * 8 for order in ((1, 0), (0, 1)))
    low_threshold, high_threshold = np.quantile(cv2.magnitude(dx, dy), [0.88, 0.96]).clip(1)
    gradients = dx.astype(np.int16), dy.astype(np.int16)
    return cv2.Canny(*gradients, low_threshold, high_threshold, L2gradient=True) > 0
