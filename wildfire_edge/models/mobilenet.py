"""MobileNetV4-Conv-S (Qin et al. 2024), as the context encoder of bfcnet-tiny.

The parameters have the order and shapes of timm's `mobilenetv4_conv_small`, except for the stem,
whose 6x6 filters at stride 4 can express the original's 3x3 filters on a half-size image. That
quarters the cost of every later layer and still reads each pixel.
"""

from torch import Tensor, nn

from wildfire_edge.models.layers import build_conv_bn_relu, upsample

_TIMM_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
WIDTHS = (32, 32, 64, 96, 128)
"""Channel counts at strides 4, 8, 16, 32 and 64."""
# Each block's depthwise kernel sizes before and after its expansion (0 for none), and that ratio.
_STRIDE_32_BLOCKS = ((5, 5, 3), *[(0, 3, 2)] * 4, (3, 0, 4))
_STRIDE_64_BLOCKS = ((3, 3, 6), (5, 5, 4))  # Of six. The other four would add 60% to the weights.


class InvertedBottleneck(nn.Sequential):
    """The universal inverted bottleneck. With `in_channels != channels` it has stride 2."""

    def __init__(
        self, in_channels: int, channels: int, first_kernel: int, middle_kernel: int, ratio: int
    ) -> None:
        super().__init__()
        self._has_shortcut, width = in_channels == channels, in_channels * ratio
        if first_kernel:
            self.extend(_build_depthwise(in_channels, first_kernel, 1))
        self.extend(build_conv_bn_relu(in_channels, width, 1))
        if middle_kernel:
            stride = 1 if self._has_shortcut else 2
            self.extend([*_build_depthwise(width, middle_kernel, stride), nn.ReLU(inplace=True)])
        self.extend(list(build_conv_bn_relu(width, channels, 1))[:2])

    def forward(self, features: Tensor) -> Tensor:
        """Transform (batch, in_channels, height, width) features."""
        output = super().forward(features)
        return features + output if self._has_shortcut else output


def _build_depthwise(channels: int, kernel_size: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv2d(
            channels, channels, kernel_size, stride, kernel_size // 2, groups=channels, bias=False
        ),
        nn.BatchNorm2d(channels),
    ]


def _build_bottlenecks(
    in_channels: int, channels: int, blocks: tuple[tuple[int, int, int], ...]
) -> nn.Sequential:
    return nn.Sequential(
        InvertedBottleneck(in_channels, channels, *blocks[0]),
        *(InvertedBottleneck(channels, channels, *block) for block in blocks[1:]),
    )


def build_mobilenet_stages(*, pretrained: bool) -> nn.Sequential:
    """Build one stage for each of WIDTHS. The first takes RGB from 0 to 1.

    `pretrained` downloads ImageNet weights, and raises WildfireError if that fails.
    """
    stem = nn.Conv2d(3, WIDTHS[0], 6, 4, 1, bias=False)
    stages = nn.Sequential(
        nn.Sequential(stem, nn.BatchNorm2d(WIDTHS[0]), nn.ReLU(inplace=True)),
        build_conv_bn_relu(WIDTHS[0], 32, stride=2) + build_conv_bn_relu(32, WIDTHS[1], 1),
        build_conv_bn_relu(WIDTHS[1], 96, stride=2) + build_conv_bn_relu(96, WIDTHS[2], 1),
        _build_bottlenecks(WIDTHS[2], WIDTHS[3], _STRIDE_32_BLOCKS),
        _build_bottlenecks(WIDTHS[3], WIDTHS[4], _STRIDE_64_BLOCKS),
    )
    if pretrained:
        _load_imagenet_weights(stages)
    return stages


def _load_imagenet_weights(stages: nn.Sequential) -> None:
    from wildfire_edge.models import encoders  # timm takes seconds to import

    source = encoders.create_encoder(_TIMM_NAME, pretrained=True).state_dict()
    weights = dict(zip(stages.state_dict(), source.values(), strict=False))
    # Fold ImageNet's input normalization, and a 2x2 average, into the stem and its batch norm.
    normalization = encoders.ImageNetNormalizedModule()
    filters = weights["0.0.weight"] / normalization.std
    offsets = (filters * normalization.mean).sum((1, 2, 3))
    weights["0.1.running_mean"] = weights["0.1.running_mean"] + offsets
    weights["0.0.weight"] = upsample(filters, "nearest") / 4
    stages.load_state_dict(weights)
