"""The Muon optimizer (Jordan et al. 2024), which orthogonalizes each layer's update.

The timm and torch implementations compute in BF16, which on most CPUs takes longer than a whole
bfcnet-nano training step.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_MIN_FILTER_COUNT = 17  # excludes output heads, whose filters should stay similar
_NEWTON_SCHULZ_COEFFICIENTS = [(3.4445, -4.7750, 2.0315)]


class Muon(torch.optim.AdamW):
    """Muon, scaled for AdamW's learning rates. Biases, norms and heads use AdamW without decay."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        muon_parameters: list[Tensor] = []
        adamw_parameters: list[Tensor] = []
        for parameter in parameters:
            (
                muon_parameters
                if parameter.ndim > 1 and len(parameter) >= _MIN_FILTER_COUNT
                else adamw_parameters
            ).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": muon_parameters, "weight_decay": weight_decay},
            {"params": adamw_parameters},
        ]
        super().__init__(groups, weight_decay=0)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Apply the Muon update, then AdamW to the remaining parameters."""
        from timm.optim.muon import zeropower_via_newtonschulz

        group = self.param_groups[0]
        for weight in group["params"]:
            if (gradient := weight.grad) is None:
                continue
            if not (state := self.state[weight]):  # AdamW.load_state_dict requires a "step" entry
                state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
            momentum = state["momentum"]
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            nesterov = gradient.lerp(momentum, _MOMENTUM).flatten(1)
            update = zeropower_via_newtonschulz(
                nesterov, 5, _NEWTON_SCHULZ_COEFFICIENTS, dtype=torch.float32
            )
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            # Scale the update to about the RMS of an AdamW update.
            weight.sub_(
                update.reshape(weight.shape), alpha=group["lr"] * max(nesterov.shape) ** 0.5 / 5
            )
            weight.grad = None  # so that AdamW skips this parameter
        super().step(closure)
