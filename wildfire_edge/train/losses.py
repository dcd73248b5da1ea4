"""BFCNet's loss (doi 10.3390/app151810268, equation 7), plus Jaccard and false-region terms.

Masks are (batch, 1, height, width) of 0 and 1. `valid` marks the labelled pixels.
"""

import torch
from torch import Tensor
from torch.nn import functional

from wildfire_edge.models.layers import Prediction
from wildfire_edge.train.settings import LossSettings

_WINDOW_SIZE = 4  # side length of the smallest region that counts as a false alarm


def compute_edge_mask(mask: Tensor) -> Tensor:
    """Return the mask of the pixels on either side of a boundary."""
    return functional.max_pool2d(mask, 3, 1, 1) * functional.max_pool2d(1 - mask, 3, 1, 1)


def compute_weighted_cross_entropy(
    logits: Tensor, truth: Tensor, valid: Tensor, positive_weight: float
) -> Tensor:
    """Return the weighted mean binary cross entropy over the valid pixels."""
    weights = valid * (1 + (positive_weight - 1) * truth)
    total = functional.binary_cross_entropy_with_logits(logits, truth, weights, reduction="sum")
    return total / weights.sum().clamp(min=1)


def compute_lovasz_loss(logits: Tensor, truth: Tensor, valid: Tensor) -> Tensor:
    """Return the Lovász-Softmax loss (Berman et al., CVPR 2018) over the classes present.

    It is computed per image, so that small and large fires have equal weight.
    """
    # With two classes both have the same errors, so one sort serves them.
    errors, order = ((truth - logits.sigmoid()).abs() * valid).flatten(1).sort(descending=True)
    fire, labelled = (truth * valid).flatten(1).gather(1, order), valid.flatten(1).gather(1, order)
    class_masks = torch.stack([fire, labelled - fire])
    sizes = class_masks.sum(-1, keepdim=True)
    union = sizes + (labelled - class_masks).cumsum(-1)
    jaccard_loss = 1 - (sizes - class_masks.cumsum(-1)) / union.clamp(min=1)
    gradients = jaccard_loss.diff(dim=-1, prepend=torch.zeros_like(sizes))
    present = sizes.squeeze(-1) > 0
    return (((errors * gradients).sum(-1) * present).sum(0) / present.sum(0).clamp(min=1)).mean()


def compute_jaccard_loss(logits: Tensor, truth: Tensor, valid: Tensor) -> Tensor:
    """Return the mean of 1 - soft IoU over the images with fire.

    Unlike Lovász, it needs no sort.
    """
    predicted, fire = logits.sigmoid() * valid, truth * valid
    intersection, predicted_area, fire_area = (
        mask.sum((1, 2, 3)) for mask in (predicted * fire, predicted, fire)
    )
    present = fire_area > 0
    losses = 1 - intersection / (predicted_area + fire_area - intersection).clamp(min=1)
    return (losses * present).sum() / present.sum().clamp(min=1)


def compute_false_region_loss(logits: Tensor, fire_free: Tensor) -> Tensor:
    """Return the cross entropy of the highest-scoring 4x4 window in each fire-free image.

    One such window raises a false alarm, but barely changes a mean over all pixels.
    """
    # Average losses, not logits: a checkerboard of logits would cancel out.
    window_losses = functional.avg_pool2d(functional.softplus(logits), _WINDOW_SIZE)
    return (window_losses * fire_free[..., ::_WINDOW_SIZE, ::_WINDOW_SIZE]).amax((1, 2, 3)).mean()


def compute_total_loss(
    prediction: Prediction, target: Tensor, valid: Tensor, settings: LossSettings
) -> Tensor:
    """Return the sum of the mask and edge losses. `target` is a mask or teacher probabilities."""
    logits, mask = prediction.fire.float(), target.round()
    loss = compute_weighted_cross_entropy(logits, target, valid, settings.fire_weight)
    if settings.lovasz:
        loss = loss + settings.lovasz * compute_lovasz_loss(logits, mask, valid)
    if settings.jaccard:
        loss = loss + settings.jaccard * compute_jaccard_loss(logits, mask, valid)
    for edge_logits in prediction.edges:
        stride = mask.shape[-1] // edge_logits.shape[-1]
        edge_truth, edge_valid = (
            functional.max_pool2d(image, stride) for image in (compute_edge_mask(mask), valid)
        )
        edge_loss = compute_weighted_cross_entropy(
            edge_logits.float(), edge_truth, edge_valid, settings.edge_weight
        )
        loss = loss + edge_loss / len(prediction.edges)
    return loss
