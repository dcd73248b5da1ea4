"""Keep a fine-tuned model's earlier behavior, and measure how well it was kept.

Three things limit forgetting: batch norm statistics are frozen, each batch also has simulated crops
on which the network must reproduce the initial model's logits, and the weights are pulled back
toward the initial model's (L2-SP, Li et al. 2018).
"""

import logging
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from wildfire_edge.data.example import Example
from wildfire_edge.evaluation.predictors import Predictor, supports_cameras
from wildfire_edge.evaluation.scoring import evaluate_model
from wildfire_edge.models.tiny import BFCNetTiny

log = logging.getLogger(__name__)

FINE_TUNING_VERSION = 1
_MAX_LOGIT = 8.0  # Beyond this, a difference between logits cannot change a mask.


def freeze_batch_norms(network: nn.Module) -> None:
    """Put every batch norm in eval mode, until the next call of `network.train`."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
            module.eval()


def freeze_context_encoder(network: nn.Module) -> None:
    """Stop training bfcnet-tiny's encoder, whose general features a small dataset would erase."""
    if isinstance(network, BFCNetTiny):
        network.encoder.requires_grad_(False)


def compute_replay_loss(logits: Tensor, initial_logits: Tensor) -> Tensor:
    """Return the mean over images of the RMS difference between clamped logits.

    Unlike cross entropy, it reacts while a pixel is still on the correct side of the threshold.
    """
    target = initial_logits.clamp(-_MAX_LOGIT, _MAX_LOGIT)
    is_saturated = (target.abs() == _MAX_LOGIT) & (logits * target.sign() > _MAX_LOGIT)
    squared_errors = functional.mse_loss(logits, target, reduction="none") * ~is_saturated
    return (squared_errors.mean((1, 2, 3)) + 1e-4).sqrt().mean()


@torch.no_grad()
def decay_toward_initial(network: nn.Module, initial_network: nn.Module, fraction: float) -> None:
    """Move each parameter of `network` toward its initial value by `fraction` of the difference."""
    for weight, initial in zip(network.parameters(), initial_network.parameters(), strict=True):
        weight.lerp_(initial, fraction)


def compare_with_initial(
    initial: Predictor, tuned: Predictor, examples_by_name: dict[str, list[Example]]
) -> dict[str, Any]:
    """Score both models on each named set of frames, log the scores, and return them."""
    report: dict[str, Any] = {"version": FINE_TUNING_VERSION}
    for name, examples in examples_by_name.items():
        examples = [item for item in examples if supports_cameras(initial.manifest, item.cameras)]
        if not examples:
            continue
        before, after = (
            evaluate_model(predictor, examples).build_report()["all"]["model"]
            for predictor in (initial, tuned)
        )
        report[name] = {"initial": before, "tuned": after}
        log.info(
            "Fine-tuning, on %d %s frames: fire IoU %s to %s, false alarms per frame %.2f to %.2f.",
            len(examples),
            name.replace("_", "-"),
            *(_format_iou(scores["fire_iou"]) for scores in (before, after)),
            *(scores["false_alarms_per_frame"] for scores in (before, after)),
        )
    return report


def _format_iou(iou: float | None) -> str:
    return "undefined" if iou is None else f"{100 * iou:.1f}"
