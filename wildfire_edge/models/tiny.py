"""bfcnet-tiny: bfcnet-nano, plus a pretrained mobile encoder that gives the CLM scene context.

bfcnet-nano's own layers find flame colors and outlines down to a few pixels. The encoder's ImageNet
features tell those apart from lamps, flowers, vehicles and sunsets.
"""

from torch import Tensor, nn

from wildfire_edge.core.architectures import Cameras
from wildfire_edge.models import mobilenet
from wildfire_edge.models.layers import build_conv_bn_relu, upsample
from wildfire_edge.models.nano import WIDTHS, BFCNetNano

# With the "terrain" encoding, these ratios to bfcnet-nano's gains make the thermal threshold rise
# from 100 °C, from 19 terrain deviations, and from gray level 215.
_THRESHOLD_GAIN_RATIOS = (1.0, 0.875, 0.667)
_INITIAL_CONTEXT_GAIN = 0.3


class BFCNetTiny(BFCNetNano):
    """The default network. `pretrained` downloads the encoder's ImageNet weights."""

    def __init__(
        self, cameras: tuple[Cameras, ...] = ("both",), *, pretrained: bool = False
    ) -> None:
        super().__init__(takes_tir=cameras != ("rgb",))
        self._takes_rgb = cameras != ("tir",)
        self.encoder = mobilenet.build_mobilenet_stages(pretrained=pretrained)
        # The encoder's last stages have no activation, and their range would saturate the CLM.
        self.projections = nn.ModuleList(
            build_conv_bn_relu(width, WIDTHS[3], 1) for width in mobilenet.WIDTHS[3:]
        )
        for projection in self.projections:
            nn.init.constant_(projection.get_parameter("1.weight"), _INITIAL_CONTEXT_GAIN)
        gains = self.heat.weight.data
        gains *= gains.new_tensor(_THRESHOLD_GAIN_RATIOS).view(1, 3, 1, 1)

    def train(self, mode: bool = True) -> "BFCNetTiny":
        """Set the mode, but keep the layers of a camera that is never used in eval mode."""
        super().train(mode)
        for module in (self.encoder, self.projections):
            module.train(mode and self._takes_rgb)
        return self

    def _add_context(self, features: Tensor, rgb: Tensor) -> Tensor:
        stride_32 = self.encoder[:4](rgb)
        coarse = upsample(self.projections[1](self.encoder[4](stride_32)), "nearest")
        # A side that is an odd multiple of 32 is rounded up at stride 64.
        height, width = features.shape[2:]
        return features + self.projections[0](stride_32) + coarse[..., :height, :width]
