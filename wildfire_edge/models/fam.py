"""Fusion Activation Module: BFCNet (doi 10.3390/app151810268), section 2.2."""

import torch
from torch import Tensor, nn

from wildfire_edge.core.architectures import FamVariant
from wildfire_edge.models.layers import build_conv_bn_relu


class CoordinateAttention(nn.Module):
    """Row and column gating from directional average pooling (Hou et al., CVPR 2021)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(8, channels // 32)
        self.squeeze = nn.Sequential(
            nn.Conv2d(channels, hidden, 1, bias=False), nn.BatchNorm2d(hidden), nn.Hardswish()
        )
        self.row_gate = nn.Conv2d(hidden, channels, 1)
        self.column_gate = nn.Conv2d(hidden, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Scale (batch, channels, height, width) features by their row and column gates."""
        height = features.shape[2]
        means = torch.cat([features.mean(3, keepdim=True), features.mean(2, keepdim=True).mT], 2)
        squeezed = self.squeeze(means)
        rows = self.row_gate(squeezed[:, :, :height]).sigmoid()
        columns = self.column_gate(squeezed[:, :, height:].mT).sigmoid()
        return features * rows * columns


class GlobalContext(nn.Module):
    """The global context block (Cao et al., ICCVW 2019)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels // 16
        self.score = nn.Conv2d(channels, 1, 1, bias=False)
        self.transform = nn.Sequential(
            nn.Linear(channels, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(),
            nn.Linear(hidden, channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Add one attention-pooled context vector to every position."""
        weights = self.score(features).flatten(2).softmax(-1)
        context = (features.flatten(2) @ weights.mT).flatten(1)
        return features + self.transform(context)[:, :, None, None]


class FusionActivation(nn.Module):
    """Fusion of mid-level RGB and thermal features with coordinate attention and global context."""

    def __init__(self, channels: int, variant: FamVariant = "full") -> None:
        super().__init__()
        self.variant = variant
        self.project_rgb = build_conv_bn_relu(channels, channels, 1)
        self.project_tir = build_conv_bn_relu(channels, channels, 1)
        self.coordinate_attention = (
            nn.Identity() if variant == "no-ca" else CoordinateAttention(channels)
        )
        self.global_context = nn.Identity() if variant == "no-gc" else GlobalContext(channels)

    def forward(self, rgb: Tensor, tir: Tensor) -> Tensor:
        """Fuse two (batch, channels, height, width) feature maps into one of the same shape."""
        rgb, tir = self.project_rgb(rgb), self.project_tir(tir)
        attended = self.coordinate_attention(rgb + tir)  # equation 3
        activated = attended if self.variant == "no-mul" else rgb * tir + attended
        return self.global_context(activated)  # equation 4
