"""Compare the logits and masks of two variants of a model."""

from dataclasses import dataclass

import numpy as np

from wildfire_edge.core.manifest import Precision

TIE_LOGIT = 0.02
"""A pixel this close to the threshold (probability 0.5 ± 0.005) may be classified either way."""


@dataclass(frozen=True)
class ParityTolerances:
    """The minimum mask IoU, and the maximum worst-case and mean relative logit errors."""

    min_mask_iou: float
    max_error: float
    mean_error: float


# One quantization step can change a single pixel greatly, so INT8 limits only the mean error.
_INT8_TOLERANCES = ParityTolerances(min_mask_iou=0.95, max_error=float("inf"), mean_error=0.05)
PARITY_TOLERANCES: dict[Precision, ParityTolerances] = {
    "fp32": ParityTolerances(min_mask_iou=0.99, max_error=0.005, mean_error=0.001),
    "fp16": ParityTolerances(min_mask_iou=0.99, max_error=0.05, mean_error=0.01),
    "int8": _INT8_TOLERANCES,
    "int8-cpu": _INT8_TOLERANCES,
}


@dataclass(frozen=True)
class ParityReport:
    """The difference between two outputs. Errors are relative to max(abs(reference logit), 4)."""

    max_error: float
    mean_error: float
    mask_iou: float | None
    """None if both masks are empty."""
    fire_pixels: int
    differs_only_at_ties: bool
    """Whether the masks differ only within TIE_LOGIT of the threshold.

    An undertrained model has most logits in that range, and must still pass the comparison.
    """

    def are_logits_within(self, tolerances: ParityTolerances) -> bool:
        """Return whether the worst-case and mean logit errors are within `tolerances`."""
        return self.max_error <= tolerances.max_error and self.mean_error <= tolerances.mean_error

    def are_masks_within(self, tolerances: ParityTolerances) -> bool:
        """Return whether the mask IoU is within `tolerances`, or only ties differ."""
        return self.differs_only_at_ties or (self.mask_iou or 0) >= tolerances.min_mask_iou

    def __str__(self) -> str:
        masks = "neither finds fire, so masks were not compared"
        if self.mask_iou is not None:
            masks = f"mask IoU {self.mask_iou:.4f} on {self.fire_pixels} fire pixels"
        return f"{masks}; logit error {self.mean_error:.2%} mean, {self.max_error:.2%} worst"


def compute_iou(first: np.ndarray, second: np.ndarray) -> float | None:
    """Return the intersection over union of two bool masks, or None if both are empty."""
    union = np.count_nonzero(first | second)
    return float(np.count_nonzero(first & second) / union) if union else None


def compare_logits(reference: np.ndarray, candidate: np.ndarray) -> ParityReport:
    """Compare logits of equal shape. A non-finite value counts as an infinite error."""
    with np.errstate(invalid="ignore"):
        errors = np.abs(candidate - reference) / np.maximum(np.abs(reference), 4)
    errors[~np.isfinite(errors)] = np.inf
    expected, actual = reference > 0, candidate > 0
    return ParityReport(
        max_error=float(errors.max()),
        mean_error=float(errors.mean()),
        mask_iou=compute_iou(expected, actual),
        fire_pixels=int(np.count_nonzero(expected)),
        differs_only_at_ties=bool((np.abs(reference[expected != actual]) <= TIE_LOGIT).all()),
    )
