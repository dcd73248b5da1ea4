"""A loss that keeps the student's encoder general: its features must predict DINOv2's.

The open data has only a few thousand photos. The fire loss alone could memorize them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.bundled.teacher import Teacher
from wildfire_edge.models import mobilenet
from wildfire_edge.models.layers import build_conv_bn_relu, upsample


class FeatureDistillation(nn.Module):
    """Regresses DINOv2's last tokens from the outputs of the last two stages of `encoder`."""

    def __init__(self, encoder: nn.Sequential) -> None:
        super().__init__()
        self.teacher = Teacher().requires_grad_(False).eval()
        self._width = self.teacher.vit.embed_dim
        self.head = nn.Sequential(
            build_conv_bn_relu(sum(mobilenet.WIDTHS[3:]), self._width, 1),
            nn.Conv2d(self._width, self._width, 1),
        )
        self._outputs: dict[nn.Module, Tensor] = {}
        for stage in encoder[3:]:
            stage.register_forward_hook(self._store_output)

    def _store_output(self, stage: nn.Module, _: object, output: Tensor) -> None:
        self._outputs[stage] = output

    def compute_targets(self, rgb: Tensor) -> Tensor:
        """Map (batch, 3, height, width) RGB from 0 to 1 to DINOv2's last tokens at stride 32."""
        return functional.avg_pool2d(self.teacher.compute_features(rgb)[:, -self._width :], 2)

    def forward(self, targets: Tensor) -> Tensor:
        """Return the mean cosine distance from `targets`, for the encoder's latest batch."""
        stride_32, stride_64 = self._outputs.values()
        predicted = self.head(torch.cat([stride_32, upsample(stride_64, "nearest")], 1))
        return 1 - functional.cosine_similarity(predicted.float(), targets).mean()
