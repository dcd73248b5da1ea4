from typing import get_args

import pytest
import torch

from wildfire_edge import WildfireError
from wildfire_edge.core.architectures import (
    BemVariant,
    BFCNetOptions,
    ClmVariant,
    FamVariant,
    Fusion,
    LimNetOptions,
)
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.models import encoders
from wildfire_edge.models.bem import BoundaryEnhancement
from wildfire_edge.models.bfcnet import BFCNet
from wildfire_edge.models.checkpoint import (
    build_network,
    count_parameters_and_macs,
    load_checkpoint,
    save_checkpoint,
)
from wildfire_edge.models.clm import CrossLocalization
from wildfire_edge.models.fam import FusionActivation
from wildfire_edge.models.lim import (
    LagrangeInterpolation,
    compute_chebyshev_nodes,
    compute_lagrange_basis,
)
from wildfire_edge.models.limnet import LimNet
from wildfire_edge.models.mobilenet import build_mobilenet_stages
from wildfire_edge.train.losses import compute_total_loss
from wildfire_edge.train.settings import LossSettings

SMALL_ENCODER = {"encoder": "resnet10t"}
VARIANTS = [
    ("bfcnet-nano", {}),
    ("bfcnet-tiny", {}),
    ("bfcnet", SMALL_ENCODER),
    ("bfcnet", {**SMALL_ENCODER, "separate_encoders": True}),
    ("bfcnet", {**SMALL_ENCODER, "camera": "rgb"}),
    ("bfcnet", {**SMALL_ENCODER, "camera": "tir"}),
    ("bfcnet", {**SMALL_ENCODER, "bem": "add", "fam": "add", "clm": "add"}),
    ("bfcnet", {**SMALL_ENCODER, "bem": "no-sum", "fam": "no-mul", "clm": "no-linear"}),
    ("bfcnet", {**SMALL_ENCODER, "bem": "no-mul", "fam": "no-ca", "clm": "one-way"}),
    ("bfcnet", {**SMALL_ENCODER, "bem": "no-msfe", "fam": "no-gc", "clm": "no-residual"}),
    *(("limnet", {**SMALL_ENCODER, "width": 32, "fusion": fusion}) for fusion in get_args(Fusion)),
    ("limnet", {"encoder": "pvt_v2_b0", "width": 32}),
    ("limnet", {"encoder": "mobilenetv4_conv_small_050", "width": 32}),
]


def measure_network(architecture, side, **options):
    manifest = Manifest(
        architecture=architecture, options=options, input_size=(side, side), trained=False
    )
    return count_parameters_and_macs(manifest)


def test_network_sizes_match_papers():
    assert measure_network("bfcnet", 512) == pytest.approx((41.52e6, 121.79e9), rel=0.03)
    assert measure_network("limnet", 256)[0] == pytest.approx(37.9e6, rel=0.01)
    assert measure_network("limnet", 256, encoder="pvt_v2_b3", width=464)[0] == pytest.approx(
        53.7e6, rel=0.01
    )


@pytest.mark.parametrize("architecture", ["bfcnet-nano", "bfcnet-tiny"])
def test_flight_network_is_within_parameter_and_mac_budget(architecture):
    parameters, multiply_adds = measure_network(architecture, 512)
    assert parameters < 1e6
    assert multiply_adds < 1.3e9


def test_mobilenet_stages_match_timm_on_a_half_size_image(monkeypatch):
    torch.manual_seed(0)
    source = encoders.create_encoder("mobilenetv4_conv_small", pretrained=False)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 64, 64)], source)
    monkeypatch.setattr(encoders, "create_encoder", lambda name, pretrained: source)
    stages = build_mobilenet_stages(pretrained=True).eval()
    source.eval().blocks[3] = source.blocks[3][:2]
    # The stem's windows lie one pixel off timm's, and its padding is black rather than the mean.
    image = torch.rand(1, 3, 128, 128)
    shifted = torch.nn.functional.pad(image, (1, 1, 1, 1))
    half = encoders.ImageNetNormalizedModule().normalize_input(torch.nn.AvgPool2d(2)(shifted))
    source.conv_stem.padding = (0, 0)
    expected = source.blocks[:4](source.bn1(source.conv_stem(half)).relu())
    assert torch.allclose(stages(image), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("architecture", "options"), VARIANTS)
def test_network_has_all_gradients_and_reloads(architecture, options, tmp_path):
    torch.manual_seed(0)
    manifest = Manifest(
        architecture=architecture, options=options, input_size=(96, 64), trained=True
    )
    network = build_network(manifest)
    rgb, tir = torch.rand(2, 2, 3, 64, 96)
    mask = (tir[:, :1] > 0.9).float()
    prediction = network(rgb, tir)
    assert prediction.fire.shape == mask.shape
    compute_total_loss(prediction, mask, torch.ones_like(mask), LossSettings()).backward()
    assert [name for name, weight in network.named_parameters() if weight.grad is None] == []

    save_checkpoint(tmp_path / "m.safetensors", network, manifest)
    reloaded, loaded_manifest = load_checkpoint(tmp_path / "m.safetensors")
    assert torch.equal(reloaded(rgb, tir).fire, network.eval()(rgb, tir).fire)
    assert loaded_manifest.options == options
    with pytest.raises(WildfireError, match="nearest valid size is 96x64"):
        network(rgb[..., :90], tir[..., :90])


def test_load_checkpoint_rejects_mismatched_weights(tmp_path):
    manifest = Manifest(architecture="bfcnet-nano", input_size=(64, 64), trained=True)
    save_checkpoint(tmp_path / "m.safetensors", torch.nn.Linear(1, 1), manifest)
    with pytest.raises(WildfireError, match="do not match this release's bfcnet-nano"):
        load_checkpoint(tmp_path / "m.safetensors")


def test_network_rejects_unsupported_encoder():
    with pytest.raises(WildfireError, match="strides 2 to 32"):
        BFCNet(BFCNetOptions(encoder="convnext_atto"))
    with pytest.raises(WildfireError, match="is neither"):
        LimNet(LimNetOptions(encoder="vgg11"))


@pytest.mark.parametrize(
    ("block", "variants"),
    [
        (BoundaryEnhancement, BemVariant),
        (FusionActivation, FamVariant),
        (CrossLocalization, ClmVariant),
    ],
)
def test_ablation_variant_changes_block_output(block, variants):
    torch.manual_seed(0)
    full_weights, inputs = block(32).state_dict(), torch.rand(2, 2, 32, 4, 4)
    outputs = set()
    for variant in (names := set(get_args(variants)) - {"add"}):
        module = block(32, variant)
        module.load_state_dict(
            {
                key: full_weights[key] if full_weights[key].shape == value.shape else value
                for key, value in module.state_dict().items()
            }
        )
        outputs.add(round(module(*inputs).square().sum().item(), 3))
    assert len(outputs) == len(names)


def test_lim_interpolates_stages():
    nodes, points = compute_chebyshev_nodes(6), torch.linspace(-1, 1, 41, dtype=torch.double)
    basis = torch.stack(compute_lagrange_basis(points, nodes))
    assert torch.allclose(torch.tensor(nodes, dtype=torch.double) ** 5 @ basis, points**5)
    # a small Lebesgue constant keeps FP16 and INT8 errors bounded
    assert basis.abs().sum(0).max() < 2.1

    lim, (decoded, *stages) = LagrangeInterpolation(4, 3), torch.rand(4, 1, 4, 5, 5)
    lim.point.weight.data.zero_()
    lim.point.bias.data.fill_(torch.tensor(lim.nodes[1]).atanh())
    assert torch.allclose(lim(decoded, stages), decoded + stages[1], atol=1e-5)


def test_clm_matches_paper_equation():
    torch.manual_seed(0)
    clm = CrossLocalization(8).double()
    rgb, tir = 3 * torch.randn(2, 1, 8, 5, dtype=torch.double)
    scores = torch.einsum("ci,cd,dj->ij", rgb[0], clm.correlation_weight, tir[0])
    expected = rgb[0] @ scores.softmax(0) + tir[0] @ scores.softmax(1).T
    assert torch.allclose(clm.attend(rgb, tir)[0], expected)


def test_bfcnet_loads_pretrained_encoder():
    import timm

    name = "resnet18.a1_in1k"
    expected = timm.create_model(name, pretrained=True).conv1.weight
    assert torch.equal(
        BFCNet(BFCNetOptions(encoder=name), pretrained=True).encoders[0].conv1.weight, expected
    )
