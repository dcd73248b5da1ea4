"""Compare each rewrite with the original module in float64, including the borders."""

import pytest
import torch
from torch import nn

from wildfire_edge.core.manifest import Manifest
from wildfire_edge.models.checkpoint import build_network
from wildfire_edge.models.layers import upsample
from wildfire_edge.models.rewrites import (
    FusedLagrangeInterpolation,
    PointwiseMatmul,
    UpsampledHead,
    optimize_for_inference,
)

SMALL_ENCODER = {"encoder": "resnet10t"}


def assert_close(actual, expected):
    assert expected.std() > 1e-4
    assert (actual - expected).abs().max() < 1e-9 * expected.std()


@pytest.fixture(autouse=True)
def seed_and_disable_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (9, 4)])
def test_upsampled_head_matches_original(size):
    head, features = nn.Conv2d(6, 1, 3, padding=1).double(), torch.randn(1, 6, *size).double()
    assert_close(UpsampledHead(head)(features), head(upsample(features)))


def test_pointwise_matmul_matches_convolution():
    layer, planes = nn.Conv2d(3, 2, 1, bias=False).double(), torch.randn(1, 3, 5, 7).double()
    assert_close(PointwiseMatmul(layer)(planes), layer(planes))


@pytest.mark.parametrize(
    ("architecture", "options", "rewritten", "last_width"),
    [
        ("bfcnet", SMALL_ENCODER, {UpsampledHead, PointwiseMatmul}, None),
        ("bfcnet", {**SMALL_ENCODER, "camera": "rgb"}, {UpsampledHead}, None),
        ("limnet", {**SMALL_ENCODER, "width": 80}, {FusedLagrangeInterpolation}, 24),
        ("limnet", {"encoder": "pvt_v2_b0", "width": 48}, {FusedLagrangeInterpolation}, 16),
        ("limnet", {**SMALL_ENCODER, "width": 80, "fusion": "cbam"}, set(), 20),
        ("bfcnet-nano", {}, set(), None),
    ],
)
def test_optimized_network_matches_original(architecture, options, rewritten, last_width):
    manifest = Manifest(
        architecture=architecture, options=options, input_size=(96, 64), trained=False
    )
    network = build_network(manifest).double()
    images = torch.rand(2, 2, 3, 64, 96).double()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.normal_(layer.bias, std=0.3)
    network(*images)  # populate the batch norm statistics
    expected = network.eval()(*images[:, :1]).fire

    optimized = optimize_for_inference(network, architecture)
    assert_close(optimized(*images[:, :1]).fire, expected)
    assert torch.equal(network(*images[:, :1]).fire, expected)
    assert rewritten <= set(map(type, optimized.modules()))
    assert last_width is None or optimized.head.weight.shape[1] == last_width
