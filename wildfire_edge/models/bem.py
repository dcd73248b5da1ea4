"""Boundary Enhancement Module: BFCNet (doi 10.3390/app151810268), section 2.1."""

import torch
from torch import Tensor, nn

from wildfire_edge.core.architectures import BemVariant
from wildfire_edge.models.layers import build_conv_bn_relu

DILATIONS = (1, 3, 5, 7)
BRANCH_WIDTH_RATIO = 0.75  # not given in the paper; chosen to match its parameter count


class BoundaryEnhancement(nn.Module):
    """Fusion of shallow RGB and thermal features through parallel dilated convolutions."""

    def __init__(self, channels: int, variant: BemVariant = "full") -> None:
        super().__init__()
        self.variant = variant
        fused_channels, branch_channels = 2 * channels, round(BRANCH_WIDTH_RATIO * channels)
        dilations = (1,) if variant == "no-msfe" else DILATIONS
        self.branches = nn.ModuleList(
            build_conv_bn_relu(fused_channels, branch_channels, dilation=dilation)
            for dilation in dilations
        )
        self.merge = build_conv_bn_relu(len(dilations) * branch_channels, fused_channels, 1)
        self.output = build_conv_bn_relu(fused_channels, channels)
        self.edge_head = nn.Conv2d(channels, 1, 3, padding=1)

    def _fuse(self, rgb: Tensor, tir: Tensor) -> list[Tensor]:
        """Return the two fused feature maps of equation 1."""
        if self.variant == "no-sum":
            return [rgb * tir] * 2
        summed = rgb + tir
        return [summed, summed] if self.variant == "no-mul" else [summed * rgb, summed * tir]

    def forward(self, rgb: Tensor, tir: Tensor) -> Tensor:
        """Fuse two (batch, channels, height, width) feature maps into one of the same shape."""
        fused = torch.cat(self._fuse(rgb, tir), dim=1)
        scales = torch.cat([branch(fused) for branch in self.branches], dim=1)
        return self.output(fused + self.merge(scales))  # equation 2
