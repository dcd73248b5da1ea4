"""Create timm encoders by name."""

from typing import Any

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from wildfire_edge.core.errors import WildfireError


class ImageNetNormalizedModule(nn.Module):
    """A base class for networks whose encoder expects ImageNet normalization."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(IMAGENET_DEFAULT_STD).view(1, 3, 1, 1))

    def normalize_input(self, images: Tensor) -> Tensor:
        """Normalize (batch, 3, height, width) images in [0, 1] by ImageNet's mean and std."""
        return (images - self.mean) / self.std


def create_encoder(name: str, *, pretrained: bool, **timm_options: Any) -> Any:
    """Create a timm feature extractor. Raise WildfireError if it cannot be loaded."""
    try:
        return timm.create_model(name, pretrained=pretrained, features_only=True, **timm_options)
    except (OSError, RuntimeError) as error:
        raise WildfireError(
            f"Cannot load the encoder {name}: {error} Check its timm name and the network "
            "connection, or turn off `pretrained` to start from random weights."
        ) from error
