"""Lagrange Interpolation Module: the semi-supervised paper, section 3.2.3."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add, mul

from torch import Tensor, nn


def compute_chebyshev_nodes(count: int) -> list[float]:
    """Return `count` Chebyshev nodes in [-1, 1], which avoid Runge's phenomenon."""
    return [-math.cos(math.pi * index / (count - 1)) for index in range(count)]


def compute_lagrange_basis(point: Tensor, nodes: Sequence[float]) -> list[Tensor]:
    """Evaluate each node's Lagrange basis polynomial at `point` (equation 2)."""
    differences = [point - node for node in nodes]
    basis = []
    for index, node in enumerate(nodes):
        others = [other for other in range(len(nodes)) if other != index]
        scale = 1 / math.prod(node - nodes[other] for other in others)
        basis.append(reduce(mul, (differences[other] for other in others)) * scale)
    return basis


class LagrangeInterpolation(nn.Module):
    """Interpolation across the encoder stages, at a depth that is predicted for each pixel."""

    def __init__(self, channels: int, stages: int) -> None:
        super().__init__()
        self.nodes = compute_chebyshev_nodes(stages + 1)
        self.point = nn.Conv2d(channels, 1, 3, padding=1)
        # The decoder already has the deep features, so start between the two shallowest stages.
        self.point.get_parameter("bias").data.fill_(math.atanh(sum(self.nodes[:2]) / 2))

    def forward(self, decoded: Tensor, stages: Sequence[Tensor]) -> Tensor:
        """Fuse `stages` (shallow to deep, each shaped like `decoded`) with `decoded`, the last
        node.
        """
        basis = compute_lagrange_basis(self.point(decoded).tanh(), self.nodes)
        terms = (values * weight for values, weight in zip([*stages, decoded], basis, strict=True))
        return decoded + reduce(add, terms)  # equation 4, plus the paper's "primary pathway"
