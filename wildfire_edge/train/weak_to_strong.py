"""Weak-to-strong consistency (FixMatch, Sohn et al. 2020), on the views that PCC uses."""

import torch
from torch import Tensor
from torch.nn import functional

_MAX_LOG_GAIN = 0.4
_BLUR_PROBABILITY = 0.5


def perturb_colors(rgb: Tensor) -> Tensor:
    """Jitter the brightness, contrast and saturation of each RGB image, and blur about half.

    Hue is kept, since it is evidence of fire. Zero pixels, which no camera covers, stay zero.
    """
    shape = (3, len(rgb), 1, 1, 1)
    brightness, gamma, saturation = rgb.new_empty(shape).uniform_(-1, 1).mul(_MAX_LOG_GAIN).exp()
    blurred = functional.avg_pool2d(rgb, 3, 1, 1, count_include_pad=False)
    image = torch.where(torch.rand_like(gamma) < _BLUR_PROBABILITY, blurred, rgb)
    image = torch.lerp(image.mean(1, keepdim=True), image, saturation).clamp(min=0)
    return (brightness * image**gamma).clamp(max=1) * rgb.any(1, keepdim=True)


def compute_pseudo_label_loss(
    logits: Tensor, target_logits: Tensor, in_view: Tensor, min_confidence: float
) -> Tensor:
    """Return the cross entropy against the target's class, where it has `min_confidence`."""
    is_confident = target_logits.abs().sigmoid() >= min_confidence
    total = functional.binary_cross_entropy_with_logits(
        logits, (target_logits > 0).to(logits.dtype), in_view * is_confident, reduction="sum"
    )
    return total / in_view.sum().clamp(min=1)
