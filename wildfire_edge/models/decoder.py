"""Decoder block: BFCNet (doi 10.3390/app151810268), section 2.4."""

from torch import Tensor, nn

from wildfire_edge.models.layers import build_conv_bn_relu, upsample

DILATION = 3  # the paper does not give the dilation rate


def _build_separable_conv(in_channels: int, out_channels: int, dilation: int) -> nn.Sequential:
    depthwise = nn.Conv2d(
        in_channels,
        in_channels,
        3,
        padding=dilation,
        dilation=dilation,
        groups=in_channels,
        bias=False,
    )
    return nn.Sequential(depthwise, *build_conv_bn_relu(in_channels, out_channels, 1))


class DecoderBlock(nn.Module):
    """Dropout, two depthwise-separable convolutions and 2x upsampling."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Dropout2d(0.1),
            _build_separable_conv(in_channels, in_channels, DILATION),
            _build_separable_conv(in_channels, out_channels, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Decode (batch, channels, height, width) features to twice the height and width."""
        return upsample(self.layers(features))
