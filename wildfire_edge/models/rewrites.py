"""Mathematically equivalent graph rewrites that reduce memory traffic and kernel launches.

Training uses the papers' formulations. The exporter folds batch norm into the convolutions.
"""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wildfire_edge.core.manifest import Architecture
from wildfire_edge.models.layers import upsample
from wildfire_edge.models.lim import LagrangeInterpolation

_MAX_MATMUL_CHANNELS = 4
_TENSOR_CORE_CHANNELS = 8


def optimize_for_inference(network: nn.Module, architecture: Architecture) -> nn.Module:
    """Return a rewritten copy of the network, in eval mode, for batch size 1."""
    network = copy.deepcopy(network).eval()
    if architecture == "bfcnet":
        last_decoder = network.get_submodule("decoders.0")
        network.set_submodule("decoders.0", last_decoder.get_submodule("layers"))
        network.set_submodule("head", UpsampledHead(network.get_submodule("head")))
    if architecture == "limnet":
        _align_decoder_widths(network)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, LagrangeInterpolation):
            network.set_submodule(name, FusedLagrangeInterpolation(layer))
        elif _is_narrow_pointwise_conv(layer):
            network.set_submodule(name, PointwiseMatmul(layer))
    return network.eval()


class UpsampledHead(nn.Module):
    """Upsampling followed by a 3x3 convolution, with 9 full-resolution maps instead of 64.

    Both operations are linear, so each tap's channels are summed before upsampling. The taps are
    still shifted at full resolution, which preserves the zero padding at the borders.
    """

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        weight = head.get_parameter("weight").detach()
        self.taps = nn.Conv2d(weight.shape[1], 9, 1, bias=False)
        self.taps.weight = nn.Parameter(weight[0].flatten(1).T[..., None, None].contiguous())
        self.shift_and_add = nn.Conv2d(9, 1, 3, padding=1)
        self.shift_and_add.weight = nn.Parameter(torch.eye(9).to(weight).view(1, 9, 3, 3))
        self.shift_and_add.bias = head.get_parameter("bias")

    def forward(self, features: Tensor) -> Tensor:
        """Return logits at twice the height and width of `features`."""
        return self.shift_and_add(upsample(self.taps(features)))


def _is_narrow_pointwise_conv(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.stride, layer.padding) == ((1, 1), (1, 1), (0, 0))
        and layer.groups == 1
        and layer.bias is None
        and max(layer.in_channels, layer.out_channels) <= _MAX_MATMUL_CHANNELS
    )


class PointwiseMatmul(nn.Module):
    """A 1x1 convolution with few channels, computed as a matrix product.

    Convolution kernels would pad the input and output to 8 or 16 channels and reformat them at full
    resolution.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.get_parameter("weight").detach().flatten(1))

    def forward(self, planes: Tensor) -> Tensor:
        """Apply the convolution to a (1, channels, height, width) tensor."""
        mixed = self.weight @ planes.reshape(planes.shape[1], -1)
        return mixed.view(1, -1, *planes.shape[2:])


class FusedLagrangeInterpolation(nn.Module):
    """The LIM with all of its basis polynomials in one tensor, and its residual folded in."""

    others: Tensor
    scales: Tensor

    def __init__(self, module: LagrangeInterpolation) -> None:
        super().__init__()
        self.point, nodes = module.point, module.nodes
        others = [[other for other in nodes if other != node] for node in nodes]
        scales = [
            1 / math.prod(node - other for other in other_nodes)
            for node, other_nodes in zip(nodes, others, strict=True)
        ]
        as_tensor = self.point.weight.new_tensor
        self.register_buffer("others", as_tensor(others).T[:, None, :, None, None].contiguous())
        self.register_buffer("scales", as_tensor(scales).view(1, -1, 1, 1))

    def forward(self, decoded: Tensor, stages: Sequence[Tensor]) -> Tensor:
        """Compute the same result as LagrangeInterpolation.forward."""
        point, basis = self.point(decoded).tanh(), self.scales
        for other in self.others:
            basis = basis * (point - other)
        *weights, decoded_weight = basis.split(1, dim=1)
        total = decoded * (decoded_weight + 1)
        for stage, weight in zip(stages, weights, strict=True):
            total = total + stage * weight
        return total


def _align_decoder_widths(network: nn.Module) -> None:
    """Zero-pad decoder channels to the multiple that tensor cores need, such as 100 to 104."""
    decoders = list(network.get_submodule("decoders").children())
    if any(hasattr(stage.fusion, "attention") for stage in decoders):
        return  # some of table 4's blocks average over the channels
    for name, layer in network.named_modules():
        if not name.startswith(("decoders.", "head")):
            continue
        if isinstance(layer, nn.Conv2d):
            out_channels, in_channels = layer.weight.shape[:2]
            # Do not pad encoder channels, or single-channel outputs (interpolation point, logit).
            from_encoder = ".projections." in name or name.startswith("decoders.0.narrow")
            in_padding = 0 if from_encoder else -in_channels % _TENSOR_CORE_CHANNELS
            out_padding = 0 if out_channels == 1 else -out_channels % _TENSOR_CORE_CHANNELS
            layer.weight.data = nn.functional.pad(
                layer.weight.data, (0,) * 5 + (in_padding, 0, out_padding)
            )
        elif isinstance(layer, nn.BatchNorm2d):
            padding = (0, -layer.num_features % _TENSOR_CORE_CHANNELS)
            for key, values in (*layer.named_parameters(), *layer.named_buffers()):
                if values.ndim:
                    values.data = nn.functional.pad(
                        values.data, padding, value=key == "running_var"
                    )
