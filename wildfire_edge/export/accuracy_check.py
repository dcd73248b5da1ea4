"""Compare a model variant with the FP32 model before the variant is accepted."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.core.manifest import Precision
from wildfire_edge.data.samples import Sample
from wildfire_edge.evaluation.metrics import MIN_FALSE_REGION_PIXELS
from wildfire_edge.runtime.backends.base import NetworkFunction
from wildfire_edge.runtime.parity import (
    PARITY_TOLERANCES,
    ParityReport,
    compare_logits,
    compute_iou,
)

MAX_SMALL_FIRE_PIXELS = 64
MAX_LABEL_IOU_DROP = 0.005
MIN_USABLE_LABEL_IOU = 0.3
"""Below this FP32 IoU, the labels cannot reveal an accuracy drop, so that check is skipped."""
_MIN_CONFIDENT_LOGIT = 1.0  # A small fire below this logit may be lost to rounding alone.


@dataclass(frozen=True)
class AccuracyReport:
    """The measured differences between a variant and the FP32 model on one set of frames."""

    parity: ParityReport
    small_fire_count: int
    retained_small_fire_count: int
    negative_frame_count: int
    """Frames in which the FP32 model detects no region."""
    false_alarm_count: int
    """Negative frames in which the variant detects a region."""
    label_ious: tuple[float, float] | None
    """The (FP32, variant) IoU against the labels, or None if no fire is labelled."""
    is_trained: bool

    def list_failures(self, precision: Precision) -> list[str]:
        """Describe each limit of `precision` that is exceeded, with the measured value."""
        is_int8 = precision.startswith("int8")
        if not self.is_trained:
            # Random weights detect no real fire, and INT8 quantization noise exceeds their signal.
            is_exempt = is_int8 and np.isfinite(self.parity.max_error)
            return [] if is_exempt else self._list_logit_failures(precision)

        tolerances, failures = PARITY_TOLERANCES[precision], []
        if is_int8 and self.label_ious and self.label_ious[0] >= MIN_USABLE_LABEL_IOU:
            fp32_iou, variant_iou = self.label_ious
            if (drop := fp32_iou - variant_iou) > MAX_LABEL_IOU_DROP:
                failures.append(
                    f"IoU on the labels drops by {drop:.4f}, from {fp32_iou:.4f} to "
                    f"{variant_iou:.4f} (maximum {MAX_LABEL_IOU_DROP})"
                )
        elif not self.parity.are_masks_within(tolerances):
            failures.append(
                f"mask IoU is {self.parity.mask_iou or 0:.4f} (minimum {tolerances.min_mask_iou})"
            )
        if self.retained_small_fire_count < tolerances.min_mask_iou * self.small_fire_count:
            failures.append(
                f"{self.retained_small_fire_count} of {self.small_fire_count} small fires are "
                f"retained (minimum {tolerances.min_mask_iou:.0%})"
            )
        if self.false_alarm_count:
            failures.append(
                f"{self.false_alarm_count} of {self.negative_frame_count} frames without fire "
                "have a false alarm (maximum 0)"
            )
        return failures + self._list_logit_failures(precision)

    def _list_logit_failures(self, precision: Precision) -> list[str]:
        tolerances = PARITY_TOLERANCES[precision]
        return [
            f"the {statistic} logit error is {error:.2%} (maximum {limit:.2%})"
            for statistic, error, limit in (
                ("mean", self.parity.mean_error, tolerances.mean_error),
                ("worst", self.parity.max_error, tolerances.max_error),
            )
            if not error <= limit
        ]

    def __str__(self) -> str:
        parts = [
            str(self.parity),
            f"{self.retained_small_fire_count} of {self.small_fire_count} small fires retained",
            f"false alarms in {self.false_alarm_count} of {self.negative_frame_count} frames "
            "without fire",
        ]
        if self.label_ious:
            parts.append("IoU on the labels {1:.4f} (FP32 {0:.4f})".format(*self.label_ious))
        return "; ".join(parts)


class AccuracyCheck:
    """A named set of samples and the FP32 model's logits for them."""

    def __init__(
        self,
        name: str,
        fp32_network: NetworkFunction,
        samples: Sequence[Sample],
        *,
        is_trained: bool,
    ) -> None:
        self.name, self.samples, self._is_trained = name, samples, is_trained
        self.expected_logits = self.compute_logits(fp32_network)

    @property
    def has_detections(self) -> bool:
        """Whether the FP32 model detects fire in any sample."""
        return bool((self.expected_logits > 0).any())

    def compute_logits(self, network: NetworkFunction, max_frames: int | None = None) -> np.ndarray:
        """Run `network` on the first `max_frames` samples. Return (frames, height, width)."""
        samples = self.samples[:max_frames]
        return np.stack([network(sample.rgb[None], sample.tir[None]) for sample in samples])

    def evaluate_variant(self, network: NetworkFunction) -> AccuracyReport:
        """Run `network` on every sample and compare its output with the FP32 model's."""
        actual_logits = self.compute_logits(network)
        small_count = retained_count = negative_count = false_alarm_count = 0
        for expected, actual in zip(self.expected_logits, actual_logits, strict=True):
            labels, areas = _label_components(expected > 0)
            confident_labels = np.unique(labels[expected > _MIN_CONFIDENT_LOGIT])
            small_labels = confident_labels[areas[confident_labels] <= MAX_SMALL_FIRE_PIXELS]
            small_count += len(small_labels)
            retained_count += int(np.isin(small_labels, labels[actual > 0]).sum())
            # A frame with only sub-threshold components still counts as negative.
            if (areas[1:] < MIN_FALSE_REGION_PIXELS).all():
                negative_count += 1
                added_areas = np.bincount(_label_components(actual > 0)[0][expected <= 0])
                false_alarm_count += bool((added_areas[1:] >= MIN_FALSE_REGION_PIXELS).any())

        valid = np.concatenate([sample.valid for sample in self.samples]) > 0
        ground_truth = (np.concatenate([sample.mask for sample in self.samples]) > 0) & valid
        label_ious = None
        if ground_truth.any():
            fp32_iou, variant_iou = (
                compute_iou((logits > 0) & valid, ground_truth) or 0.0
                for logits in (self.expected_logits, actual_logits)
            )
            label_ious = fp32_iou, variant_iou
        return AccuracyReport(
            parity=compare_logits(self.expected_logits, actual_logits),
            small_fire_count=small_count,
            retained_small_fire_count=retained_count,
            negative_frame_count=negative_count,
            false_alarm_count=false_alarm_count,
            label_ious=label_ious,
            is_trained=self._is_trained,
        )


def _label_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the connected-component label image and each label's area. 0 is the background."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)
    return labels, stats[:, cv2.CC_STAT_AREA]
