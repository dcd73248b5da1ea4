"""The loss and the training step of the teacher and the student."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.bundled.canvas import FIRE_LABEL, IGNORE_LABEL
from scripts.bundled.replay_buffer import Batch, ReplayBuffer, autocast

_WARM_UP_STEP_COUNT = 60
_DECAY_FRACTION = 0.6
_FALSE_REGION_SIDE = 4


def compute_losses(logits: Tensor, label: Tensor) -> Tensor:
    """Return each sample's loss: cross entropy, plus soft IoU if it has fire.

    A sample without fire pays for its worst 4x4 patch instead, since one such patch raises an alarm
    but barely changes a mean over all pixels.
    """
    fire, is_valid = (label == FIRE_LABEL).float(), label != IGNORE_LABEL
    entropy = functional.binary_cross_entropy_with_logits(logits, fire, reduction="none")
    probabilities, axes = logits.sigmoid() * is_valid, (1, 2, 3)
    fire_area, intersection = fire.sum(axes), (probabilities * fire).sum(axes)
    iou = intersection / (probabilities.sum(axes) + fire_area - intersection).clamp(min=1)
    # Soft IoU has no gradient at a small fire that is missed entirely.
    fire_loss = 1 - iou + 0.15 * (entropy * fire).sum(axes) / fire_area.clamp(min=1)
    # Average losses, not logits: a checkerboard of logits would cancel out.
    patches = functional.avg_pool2d(functional.softplus(logits + 1) * is_valid, _FALSE_REGION_SIDE)
    region_loss = torch.where(fire_area > 0, fire_loss, 0.35 * patches.amax(axes))
    return 2 * (entropy * is_valid).mean(axes) + region_loss


def set_learning_rates(optimizer: torch.optim.Optimizer, step: int, step_count: int) -> None:
    """Scale each group's "peak_lr": a warm-up, a plateau, then a linear decay to zero."""
    decay = (1 - step / step_count) / _DECAY_FRACTION
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * min((step + 1) / _WARM_UP_STEP_COUNT, 1, decay)


def run_step(
    predict: Callable[[Batch], tuple[Tensor, Tensor | float]],
    optimizer: torch.optim.Optimizer,
    buffer: ReplayBuffer,
    batch_size: int,
) -> Tensor:
    """Train on one batch from `buffer`, and return its mean loss.

    `predict` returns the logits, and a loss to add to theirs.
    """
    batch = buffer.sample_batch(batch_size)
    with autocast():
        logits, auxiliary_loss = predict(batch)
    losses = compute_losses(logits.float(), batch.label)
    (losses.mean() + auxiliary_loss).backward()
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    nn.utils.clip_grad_norm_(weights, 2.0)
    optimizer.step()
    optimizer.zero_grad()
    buffer.update_priorities(batch.indices, losses)
    return losses.detach().mean()
