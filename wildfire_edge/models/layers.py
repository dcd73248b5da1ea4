"""Layers and types shared by all networks."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from wildfire_edge.core.manifest import check_input_size

FIRE_PRIOR_LOGIT = -3.0  # initial output bias; a low fire prior speeds up early training


class Prediction(NamedTuple):
    """Network outputs. `fire` is (batch, 1, height, width) logits: fire minus background."""

    fire: Tensor
    edges: tuple[Tensor, ...] = ()
    """Boundary logits at reduced resolutions. Computed only in training mode."""
    features: Tensor | None = None
    """(batch, channels, rows, columns) features at stride 8 or more, for the PCC loss."""

    def slice_batch(self, batch_slice: slice) -> "Prediction":
        """Return the outputs for a slice of the batch."""
        features = None if self.features is None else self.features[batch_slice]
        return Prediction(
            self.fire[batch_slice], tuple(edge[batch_slice] for edge in self.edges), features
        )


def build_conv_bn_relu(
    in_channels: int, out_channels: int, kernel_size: int = 3, *, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Build a convolution with "same" padding, followed by batch norm and ReLU."""
    padding = dilation * (kernel_size // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def upsample(features: Tensor, mode: str = "bilinear") -> Tensor:
    """Double the height and width."""
    return functional.interpolate(features, scale_factor=2.0, mode=mode)


def validate_input_shape(image: Tensor) -> None:
    """Raise WildfireError if the image's height and width are not a valid network input size."""
    check_input_size((image.shape[-1], image.shape[-2]))
