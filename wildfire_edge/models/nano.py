"""bfcnet-nano: BFCNet's two branches and its CLM, reduced for embedded inference.

Outside the CLM it uses only dense convolutions, ReLU, addition, nearest upsampling and one pixel
shuffle. TensorRT fuses these and they quantize well, unlike depthwise layers and gates. Every
feature map has stride 4 or more, because a network this small is memory-bound.
"""

from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn import functional

from wildfire_edge.models.clm import CrossLocalization
from wildfire_edge.models.layers import (
    FIRE_PRIOR_LOGIT,
    Prediction,
    build_conv_bn_relu,
    upsample,
    validate_input_shape,
)

WIDTHS = (32, 48, 64, 96)  # at 1/4 to 1/32 of the input's size
CELL_SIZE = 4
# Opponent color channels: luminance, red-green and yellow-blue.
_RGB_TO_OPPONENT = ((1 / 3, 1 / 3, 1 / 3), (3.0, -3.0, 0.0), (1.5, 1.5, -3.0))
# The output rises from 0 at 100 °C to 6 at 150 °C, and similarly for raw counts. For AGC images the
# threshold depends on the background level.
_THRESHOLD_GAINS, _THRESHOLD_BIAS = (80.0, 80.0, 90.0), -38.2
_SHARPEN_KERNEL = (
    (0, -0.6, 0),
    (-0.6, 3.4, -0.6),
    (0, -0.6, 0),
)  # compensates about 1 px of lens blur


class _OpponentColorConv(nn.Conv2d):
    """A convolution whose filters are parameterized in opponent color space.

    In RGB, luminance would dominate the hue of a pale flame. It exports as a plain convolution.
    """

    def forward(self, rgb: Tensor) -> Tensor:
        filters = self.weight.permute(0, 2, 3, 1) @ self.weight.new_tensor(_RGB_TO_OPPONENT)
        return self._conv_forward(rgb, filters.permute(0, 3, 1, 2), None)


class _ThermalThreshold(nn.Conv2d):
    """A soft per-pixel temperature threshold that provides the fire boundary.

    The rest of the network only has to classify hot regions. The 3x3 filter is replicated for each
    pixel of a cell, so that nothing is computed at full resolution.
    """

    def __init__(self) -> None:
        super().__init__(3, 1, 3)
        self.weight.data[0] = torch.tensor(_THRESHOLD_GAINS).view(3, 1, 1) * torch.tensor(
            _SHARPEN_KERNEL
        )
        self.get_parameter("bias").data.fill_(_THRESHOLD_BIAS)

    def forward(self, tir: Tensor) -> Tensor:
        paddings = [
            (x, CELL_SIZE - 1 - x, y, CELL_SIZE - 1 - y)
            for y, x in product(range(CELL_SIZE), repeat=2)
        ]
        filters = torch.cat([functional.pad(self.weight, padding) for padding in paddings])
        bias = torch.cat([self.get_parameter("bias")] * len(paddings))
        return functional.relu6(functional.conv2d(tir, filters, bias, CELL_SIZE, 1))


def _add_bn_relu(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(
        convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)
    )


def _build_stem(conv_type: type[nn.Conv2d]) -> nn.Sequential:
    """Build a stride-4 stem whose windows overlap, so that small fires are less shift-sensitive."""
    return _add_bn_relu(conv_type(3, WIDTHS[0], CELL_SIZE + 2, CELL_SIZE, 1, bias=False))


class BFCNetNano(nn.Module):
    """The small RGB + thermal network for deployment.

    Each thermal stage is added to the RGB branch, whose later layers process both. A missing camera
    is all zeros, so its branch adds only a constant.
    """

    def __init__(self, *, takes_tir: bool = True) -> None:
        super().__init__()
        self._takes_tir = takes_tir
        channel_pairs = list(pairwise(WIDTHS))
        # Thermal features are simpler than RGB, so this branch uses non-overlapping 2x2 kernels.
        downsamplers = (
            _add_bn_relu(nn.Conv2d(*channels, 2, 2, bias=False)) for channels in channel_pairs
        )
        self.tir_branch = nn.ModuleList([_build_stem(nn.Conv2d), *downsamplers])
        self.rgb_branch = nn.ModuleList(
            [
                _build_stem(_OpponentColorConv),
                *(build_conv_bn_relu(*channels, stride=2) for channels in channel_pairs),
            ]
        )
        self.mixers = nn.ModuleList(
            [nn.Identity(), *(build_conv_bn_relu(width, width) for width in WIDTHS[1:3])]
        )
        self.clm = CrossLocalization(WIDTHS[3])
        self.clm_output = build_conv_bn_relu(WIDTHS[3], WIDTHS[2], 1)
        self.decoders = nn.ModuleList(
            build_conv_bn_relu(*channels) for channels in pairwise((*WIDTHS[2::-1], CELL_SIZE**2))
        )
        # One logit for each pixel of a cell: a full-size mask with no full-size features.
        self.head = nn.Conv2d(CELL_SIZE**2, CELL_SIZE**2, 1)
        self.head.get_parameter("bias").data.fill_(FIRE_PRIOR_LOGIT)
        self.heat = _ThermalThreshold()
        # Initialize all pixels of a cell, and all three thermal planes, with the same filter, so
        # that training transfers between them.
        head, stem = self.head.weight.data, self.tir_branch.get_parameter("0.0.weight").data
        head[:], stem[:] = head[:1].clone(), stem[:, :1].clone()

    def train(self, mode: bool = True) -> "BFCNetNano":
        """Set the mode, but keep an unused thermal branch in eval mode.

        With all-zero input its batch norms would learn zero variance and amplify rounding errors.
        """
        super().train(mode)
        self.tir_branch.train(mode and self._takes_tir)
        return self

    def forward(self, rgb: Tensor, tir: Tensor) -> Prediction:
        """Predict fire logits from (batch, 3, height, width) RGB and thermal inputs."""
        validate_input_shape(rgb)
        threshold_logits, features, levels = self.heat(tir), rgb, []
        for level, mixer in enumerate(self.mixers):
            tir = self.tir_branch[level](tir)
            features = mixer(self.rgb_branch[level](features) + tir)
            levels.append(features)

        features = self._add_context(self.rgb_branch[-1](features), rgb)
        decoded = [self.clm_output(self.clm(features, self.tir_branch[-1](tir)))]
        for decoder, skip in zip(self.decoders, reversed(levels), strict=True):
            decoded.append(decoder(upsample(decoded[-1], "nearest") + skip))
        fire = functional.pixel_shuffle(self.head(decoded[-1]) + threshold_logits, CELL_SIZE)
        return Prediction(fire, features=decoded[2])

    def _add_context(self, features: Tensor, rgb: Tensor) -> Tensor:
        """Return the RGB branch's stride-32 `features`, to which a subclass may add more."""
        return features
