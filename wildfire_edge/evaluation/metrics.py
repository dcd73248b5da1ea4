"""Pixel and region counts that sum over frames, and the metrics computed from them."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import cv2
import numpy as np

from wildfire_edge.data.example import Box

MIN_FALSE_REGION_PIXELS = 16
MIN_FIRE_PIXELS = 4
# BFCNet table 1: the maximum fire fraction of each size class.
FLAME_SIZES = {"no fire": 0.0, "S1": 0.01, "S2": 0.05, "S3": 0.10, "S4": 0.15, "S5": 1.0}


def classify_flame_size(fire_fraction: float) -> str:
    """Return the size class of a frame from the fraction of its pixels that are fire."""
    return next(name for name, max_fraction in FLAME_SIZES.items() if fire_fraction <= max_fraction)


@dataclass(frozen=True)
class MetricCounts:
    """Counts for one or more frames. The four confusion-matrix fields count pixels."""

    frames: int = 0
    blind_frames: int = 0
    """Blind frames are included in every metric, with all of their fire counted as missed."""
    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    true_negatives: int = 0
    fires: int = 0
    fires_found: int = 0
    false_alarms: int = 0

    def __add__(self, other: "MetricCounts") -> "MetricCounts":
        return MetricCounts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def compute_scores(self) -> dict[str, float | None]:
        """Compute metrics over all pixels pooled. A metric with a zero denominator is None."""
        error_count = self.false_positives + self.false_negatives
        fire_iou = _divide_or_none(self.true_positives, self.true_positives + error_count)
        background_iou = (
            _divide_or_none(self.true_negatives, self.true_negatives + error_count) or 0.0
        )
        return {
            "frames": self.frames,
            "blind_frames": self.blind_frames,
            "fire_iou": fire_iou,
            "f1": _divide_or_none(2 * self.true_positives, 2 * self.true_positives + error_count),
            "miou": None if fire_iou is None else (fire_iou + background_iou) / 2,
            "fires": self.fires,
            "fires_found": self.fires_found,
            "false_alarms_per_frame": _divide_or_none(self.false_alarms, self.frames),
        }


def _divide_or_none(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def score_against_mask(
    predicted: np.ndarray | None, fire: np.ndarray, ignored: np.ndarray | None
) -> MetricCounts:
    """Compare (height, width) bool masks. `predicted` is None for a blind frame."""
    is_blind = predicted is None
    predicted = np.zeros_like(fire) if predicted is None else predicted
    valid_count = fire.size
    if ignored is not None:
        predicted, fire, valid_count = (
            predicted & ~ignored,
            fire & ~ignored,
            int(valid_count - ignored.sum()),
        )
    overlap, predicted_count, fire_count = (
        int(np.count_nonzero(mask)) for mask in (predicted & fire, predicted, fire)
    )
    fires, fires_found = _count_overlapping_regions(fire, predicted, MIN_FIRE_PIXELS)
    region_count, matched_count = _count_overlapping_regions(
        predicted, fire, MIN_FALSE_REGION_PIXELS
    )
    confusion = (
        overlap,
        predicted_count - overlap,
        fire_count - overlap,
        valid_count - predicted_count - fire_count + overlap,
    )
    return MetricCounts(1, is_blind, *confusion, fires, fires_found, region_count - matched_count)


def convert_boxes_to_slices(
    boxes: Sequence[Box], shape: tuple[int, ...]
) -> list[tuple[slice, slice]]:
    """Convert normalized boxes to (row, column) slices of an image of `shape`."""
    edges = np.reshape(boxes, (-1, 2, 2)) * shape[1::-1]
    starts, ends = np.floor(edges[:, 0]).astype(int), np.ceil(edges[:, 1]).astype(int)
    return [
        (slice(start[1], end[1]), slice(start[0], end[0]))
        for start, end in zip(starts, ends, strict=True)
    ]


def score_against_boxes(predicted: np.ndarray | None, boxes: Sequence[Box]) -> MetricCounts:
    """Count detected fires and false alarms. Boxes give no pixel counts."""
    if predicted is None:
        return MetricCounts(1, 1, fires=len(boxes))
    box_mask, box_regions = (
        np.zeros_like(predicted),
        convert_boxes_to_slices(boxes, predicted.shape),
    )
    for region in box_regions:
        box_mask[region] = True
    region_count, matched_count = _count_overlapping_regions(
        predicted, box_mask, MIN_FALSE_REGION_PIXELS
    )
    detected_count = sum(bool(predicted[region].any()) for region in box_regions)
    return MetricCounts(
        1, fires=len(boxes), fires_found=detected_count, false_alarms=region_count - matched_count
    )


def _count_overlapping_regions(
    mask: np.ndarray, other: np.ndarray, min_pixels: int
) -> tuple[int, int]:
    """Count the components of at least `min_pixels`, and those of them that overlap `other`."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return 0, 0
    mask_roi, other_roi = (
        image[top : top + height, left : left + width] for image in (mask, other)
    )
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask_roi.view(np.uint8), connectivity=8)
    large = np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= min_pixels) + 1
    return len(large), int(np.isin(large, labels[other_roi & mask_roi]).sum())
