"""Create optimizers and compute learning rate schedules."""

import math

import torch
from torch import nn

from wildfire_edge.train.muon import Muon
from wildfire_edge.train.plan import TrainingPlan
from wildfire_edge.train.settings import DEFAULT_LEARNING_RATES, OptimizerSettings, TrainingSettings

_WARMUP_FRACTION = 0.03


def create_optimizer(
    network: nn.Module, optimizer_settings: OptimizerSettings, *, scales_loss: bool
) -> torch.optim.Optimizer:
    """Create the optimizer. The trainer sets its learning rate before each step."""
    parameters, weight_decay = network.parameters(), optimizer_settings.weight_decay
    if optimizer_settings.name == "sgd":
        return torch.optim.SGD(
            parameters, momentum=optimizer_settings.momentum, weight_decay=weight_decay
        )
    if optimizer_settings.name == "adamw":
        # Fused AdamW unscales gradients inside step(), which is too late for gradient clipping.
        return torch.optim.AdamW(parameters, weight_decay=weight_decay, fused=not scales_loss)
    if optimizer_settings.name == "muon":
        return Muon(parameters, weight_decay)
    from timm.optim import Lookahead

    # Ranger is RAdam inside Lookahead. These are its author's defaults.
    radam = torch.optim.RAdam(
        parameters,
        betas=(0.95, 0.999),
        eps=1e-5,
        weight_decay=weight_decay,
        decoupled_weight_decay=True,
    )
    return Lookahead(radam, alpha=0.5, k=6)


def compute_learning_rate(step: int, settings: TrainingSettings, plan: TrainingPlan) -> float:
    """Return the learning rate at `step`: exponential decay, or warmup and cosine decay."""
    optimizer_settings = settings.optimiser
    default_rate = DEFAULT_LEARNING_RATES[plan.manifest.architecture]
    base_rate = optimizer_settings.learning_rate or (
        default_rate / 5 if settings.init else default_rate
    )
    if optimizer_settings.schedule == "exponential":
        return base_rate * optimizer_settings.decay ** (
            step // (optimizer_settings.decay_epochs * plan.epoch_steps)
        )
    progress = step / plan.steps
    return (
        base_rate
        * min(0.1 + progress / _WARMUP_FRACTION, 1)
        * (1 + math.cos(math.pi * progress))
        / 2
    )
