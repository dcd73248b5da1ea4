"""Cross-Localization Module: BFCNet (doi 10.3390/app151810268), section 2.3."""

import torch
from torch import Tensor, nn

from wildfire_edge.core.architectures import ClmVariant
from wildfire_edge.models.layers import build_conv_bn_relu


class CrossLocalization(nn.Module):
    """Two-way attention between all RGB positions (i) and all thermal positions (j)."""

    def __init__(self, channels: int, variant: ClmVariant = "full") -> None:
        super().__init__()
        self.variant = variant
        if variant != "no-linear":
            # The correlation matrix R is unscaled, so a small initial W avoids softmax saturation.
            self.correlation_weight = nn.Parameter(torch.randn(channels, channels) / channels)
        self.merge = build_conv_bn_relu(channels, channels)

    def attend(self, rgb: Tensor, tir: Tensor) -> Tensor:
        """Apply cross-attention to (batch, channels, positions) features."""
        # R can overflow FP16, so compute it in FP32 or wider.
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            compute_dtype = torch.promote_types(rgb.dtype, torch.float32)
            queries = rgb.to(compute_dtype).mT
            if self.variant != "no-linear":
                queries = queries @ self.correlation_weight
            scores = queries @ tir.to(compute_dtype)  # equation 5
            rgb_attention = scores.mT.softmax(-1).to(rgb.dtype)
            tir_attention = scores.softmax(-1).to(tir.dtype)
        if self.variant == "one-way":
            return tir @ tir_attention.mT
        return rgb @ rgb_attention.mT + tir @ tir_attention.mT

    def forward(self, rgb: Tensor, tir: Tensor) -> Tensor:
        """Fuse two (batch, channels, height, width) feature maps into one of the same shape."""
        attended = self.attend(rgb.flatten(2), tir.flatten(2)).reshape(rgb.shape)
        if self.variant == "no-residual":
            return self.merge(attended)
        return self.merge(attended + tir + rgb)  # equation 6
