"""BFCNet, the edge-guided RGB + thermal network of doi 10.3390/app151810268."""

import torch
from torch import Tensor, nn

from wildfire_edge.core.architectures import BFCNetOptions
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.models.bem import BoundaryEnhancement
from wildfire_edge.models.clm import CrossLocalization
from wildfire_edge.models.decoder import DecoderBlock
from wildfire_edge.models.encoders import ImageNetNormalizedModule, create_encoder
from wildfire_edge.models.fam import FusionActivation
from wildfire_edge.models.layers import (
    FIRE_PRIOR_LOGIT,
    Prediction,
    build_conv_bn_relu,
    validate_input_shape,
)

WIDTHS = (64, 128, 256, 256, 512)


class _SumFusion(nn.Module):
    """Element-wise sum, which replaces an ablated fusion module."""

    def forward(self, *features: Tensor) -> Tensor:
        return sum(features[1:], features[0])


def _build_fusion(level: int, options: BFCNetOptions) -> nn.Module:
    width = WIDTHS[level]
    if options.camera != "both" or (options.bem, options.fam, options.clm)[level // 2] == "add":
        return _SumFusion()
    if level < 2:
        return BoundaryEnhancement(width, options.bem)
    return (
        FusionActivation(width, options.fam) if level < 4 else CrossLocalization(width, options.clm)
    )


class BFCNet(ImageNetNormalizedModule):
    """The RGB + thermal segmentation network. `pretrained` downloads ImageNet encoder weights."""

    def __init__(self, options: BFCNetOptions | None = None, *, pretrained: bool = False) -> None:
        super().__init__()
        options = options or BFCNetOptions()
        self.cameras = ("rgb", "tir") if options.camera == "both" else (options.camera,)
        encoder_count = len(self.cameras) if options.separate_encoders else 1
        encoders = [
            create_encoder(options.encoder, pretrained=pretrained) for _ in range(encoder_count)
        ]
        if (strides := encoders[0].feature_info.reduction()) != [2, 4, 8, 16, 32]:
            raise WildfireError(
                f"BFCNet needs an encoder with levels at strides 2 to 32, as a ResNet has; "
                f"{options.encoder} has {strides}."
            )
        self.encoders = nn.ModuleList(encoders)
        if "tir" in self.cameras:
            # Initially maps whichever thermal plane is filled to a grayscale image.
            self.thermal_to_grey = nn.Conv2d(3, 3, 1, bias=False)
            nn.init.ones_(self.thermal_to_grey.weight)

        levels = zip(encoders[0].feature_info.channels(), WIDTHS, strict=True)
        self.reductions = nn.ModuleList(
            build_conv_bn_relu(in_channels, out_channels) for in_channels, out_channels in levels
        )
        self.fusions = nn.ModuleList(_build_fusion(level, options) for level in range(len(WIDTHS)))
        self.decoders = nn.ModuleList(
            DecoderBlock(width, WIDTHS[max(level - 1, 0)]) for level, width in enumerate(WIDTHS)
        )
        self.head = nn.Conv2d(WIDTHS[0], 1, 3, padding=1)
        self.head.get_parameter("bias").data.fill_(FIRE_PRIOR_LOGIT)

    def _encode(self, rgb: Tensor, tir: Tensor) -> list[Tensor]:
        """Return five feature levels.

        Both cameras form one batch, to share batch norm statistics.
        """
        inputs = [rgb if camera == "rgb" else self.thermal_to_grey(tir) for camera in self.cameras]
        images = self.normalize_input(torch.cat(inputs))
        if len(self.encoders) == 1:
            return self.encoders[0](images)
        per_camera = [
            encoder(batch) for encoder, batch in zip(self.encoders, images.chunk(2), strict=True)
        ]
        return [torch.cat(level) for level in zip(*per_camera, strict=True)]

    def forward(self, rgb: Tensor, tir: Tensor) -> Prediction:
        """Predict fire logits from (batch, 3, height, width) RGB and thermal inputs."""
        validate_input_shape(rgb)
        levels = zip(self._encode(rgb, tir), self.reductions, self.fusions, strict=True)
        fused = [
            fuse(*reduce(features).chunk(len(self.cameras))) for features, reduce, fuse in levels
        ]

        decoded = self.decoders[-1](fused[-1])
        for level in reversed(range(len(WIDTHS) - 1)):
            decoded = self.decoders[level](decoded + fused[level])

        edges = tuple(
            fusion.edge_head(features)
            for fusion, features in zip(self.fusions, fused, strict=True)
            if self.training and isinstance(fusion, BoundaryEnhancement)
        )
        return Prediction(self.head(decoded), edges, fused[2])
