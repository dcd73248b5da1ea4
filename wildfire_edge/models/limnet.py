"""limnet: the RGB network of "A Semi-Supervised Wildfire Image Segmentation Network with
Multi-Scale Structural Fusion and Pixel-Level Contrastive Consistency"."""

from collections.abc import Sequence

from timm.layers import create_attn
from timm.models import is_model_in_modules
from torch import Tensor, nn
from torch.nn import functional

from wildfire_edge.core.architectures import Fusion, LimNetOptions
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.models.encoders import ImageNetNormalizedModule, create_encoder
from wildfire_edge.models.layers import (
    FIRE_PRIOR_LOGIT,
    Prediction,
    build_conv_bn_relu,
    upsample,
    validate_input_shape,
)
from wildfire_edge.models.lim import LagrangeInterpolation

DECODER_STRIDES = (8, 4, 2)
_SUPPORTED_STRIDES = ([2, 4, 8, 8, 8], [4, 8, 16, 32], [2, 4, 8, 16, 32])


class _AttentionSumFusion(nn.Module):
    """The baseline sum, optionally followed by an attention block from table 4."""

    def __init__(self, channels: int, fusion: Fusion) -> None:
        super().__init__()
        self.attention = (
            nn.Identity() if fusion in ("add", "none") else create_attn(fusion, channels)
        )

    def forward(self, decoded: Tensor, stages: Sequence[Tensor]) -> Tensor:
        return self.attention(sum(stages, decoded))


class _DecoderStage(nn.Module):
    def __init__(
        self, in_channels: int, width: int, stage_channels: Sequence[int], fusion: Fusion
    ) -> None:
        """`stage_channels` lists the channel counts of the encoder stages to fuse."""
        super().__init__()
        self.narrow = build_conv_bn_relu(in_channels, width)
        self.projections = nn.ModuleList(
            build_conv_bn_relu(channels, width, 1) for channels in stage_channels
        )
        self.fusion = (
            LagrangeInterpolation(width, len(stage_channels))
            if fusion == "lim"
            else _AttentionSumFusion(width, fusion)
        )
        self.refine = nn.Sequential(
            build_conv_bn_relu(width, width), build_conv_bn_relu(width, width)
        )

    def forward(self, decoded: Tensor, encoded: Sequence[Tensor], size: list[int]) -> Tensor:
        skip_connections = zip(
            self.projections, encoded[len(encoded) - len(self.projections) :], strict=True
        )
        stages = [_resize_features(project(stage), size) for project, stage in skip_connections]
        return self.refine(self.fusion(_resize_features(self.narrow(decoded), size), stages))


def _resize_features(features: Tensor, size: list[int]) -> Tensor:
    if list(features.shape[2:]) == size:
        return features
    return functional.interpolate(features, size, mode="bilinear")


class LimNet(ImageNetNormalizedModule):
    """The RGB-only network. It accepts a thermal input for a uniform interface, and ignores it."""

    def __init__(self, options: LimNetOptions | None = None, *, pretrained: bool = False) -> None:
        super().__init__()
        options = options or LimNetOptions()
        # Section 3.2.2: a ResNet's last two stages are dilated. Others keep their pyramid.
        dilation_options = (
            {"output_stride": 8} if is_model_in_modules(options.encoder, ["resnet"]) else {}
        )
        self.encoder = create_encoder(options.encoder, pretrained=pretrained, **dilation_options)
        channels, strides = (
            self.encoder.feature_info.channels(),
            self.encoder.feature_info.reduction(),
        )
        if strides not in _SUPPORTED_STRIDES or _is_channels_last(self.encoder):
            raise WildfireError(
                f"limnet needs a ResNet, or a pyramid to stride 32 that takes any size, such as "
                f"pvt_v2_b3; {options.encoder} is neither."
            )
        self.decoders = nn.ModuleList()
        in_channels = channels[-1]
        for level, stride in enumerate(DECODER_STRIDES):
            stage_channels = [
                count
                for count, stage_stride in zip(channels, strides, strict=True)
                if stage_stride >= stride
            ]
            stage_channels = [] if options.fusion == "none" else stage_channels
            width = options.width >> level
            self.decoders.append(_DecoderStage(in_channels, width, stage_channels, options.fusion))
            in_channels = width
        self.head = nn.Conv2d(in_channels, 1, 1)
        self.head.get_parameter("bias").data.fill_(FIRE_PRIOR_LOGIT)

    def forward(self, rgb: Tensor, tir: Tensor) -> Prediction:
        """Predict fire logits from a (batch, 3, height, width) RGB input."""
        validate_input_shape(rgb)
        encoded = self.encoder(self.normalize_input(rgb))
        decoded = encoded[-1]
        for decoder, stride in zip(self.decoders, DECODER_STRIDES, strict=True):
            decoded = decoder(decoded, encoded, [side // stride for side in rgb.shape[2:]])
        return Prediction(upsample(self.head(decoded)), features=encoded[-1])


def _is_channels_last(encoder: nn.Module) -> bool:
    return getattr(encoder, "output_fmt", "NCHW") == "NHWC"
