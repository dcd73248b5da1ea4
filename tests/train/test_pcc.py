import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from wildfire_edge.models.layers import Prediction
from wildfire_edge.train.pcc import (
    PccViews,
    compute_kl_divergence,
    compute_outlier_distance,
    compute_pcc_terms,
)
from wildfire_edge.train.settings import PccSettings


def predict_pixelwise(rgb, tir):
    """Act as a network with no spatial context, whose outputs are equal in both views."""
    return Prediction(8 * rgb[:, :1] - 4, features=functional.avg_pool2d(rgb - tir, 8))


@given(st.integers(0, 999), st.sampled_from([(64, 64), (96, 160), (256, 256)]))
def test_pcc_views_are_pixel_aligned(seed, size):
    torch.manual_seed(seed)
    rgb, tir = torch.rand(2, 3, 3, *size)
    views = PccViews.sample(rgb)
    mixed, target = (
        predict_pixelwise(views.cutmix(rgb), views.cutmix(tir)),
        views.compute_target(predict_pixelwise, rgb, tir),
    )
    assert torch.equal(mixed.fire, target.fire)
    assert torch.allclose(mixed.features, target.features, atol=1e-6)
    areas = views.boxes.float().mean((1, 2, 3))
    assert 0.18 < areas.min() <= areas.max() < 0.6  # 0.25 to 0.5, in whole cells

    in_view, pcc = torch.ones_like(target.fire), PccSettings(temperature=1)
    agreeing = compute_pcc_terms(mixed, target, in_view, pcc)
    differing = compute_pcc_terms(predict_pixelwise(rgb, tir), target, in_view, pcc)
    for name in ("similarity", "agreement"):
        assert agreeing[name] < 1e-5 < 0.05 < differing[name]
    assert all(term == 0 for term in compute_pcc_terms(mixed, target, 0 * in_view, pcc).values())


def test_outlier_distance_uses_nearest_inlier():
    def make_unit_vectors(*degrees):
        angles = torch.tensor(degrees).deg2rad()
        return torch.stack([angles.cos(), angles.sin()], dim=1)

    # The prototype is at 0°. Inliers (alpha) are within 31.8°; outliers (epsilon) beyond 69.5°.
    flip, cutmix = make_unit_vectors(-40.0, -30, 30, 40), make_unit_vectors(60.0, 90, -120)
    expected = ((1 - 0.5) + (1 - 0)) / 2  # 90° is 60° from 30°, and -120° is 90° from -30°
    assert compute_outlier_distance(flip, cutmix, PccSettings()).item() == pytest.approx(
        expected, abs=1e-6
    )


def test_kl_divergence_matches_torch():
    logits, target = torch.randn(2, 50, generator=torch.manual_seed(0))
    distributions = (torch.distributions.Bernoulli(logits=values) for values in (target, logits))
    expected = torch.distributions.kl_divergence(*distributions).mean()
    assert compute_kl_divergence(logits, target, torch.ones(50)).item() == pytest.approx(
        expected.item(), rel=1e-4
    )
