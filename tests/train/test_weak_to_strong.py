"""Weak-to-strong consistency."""

import math

import pytest
import torch

from wildfire_edge.train.weak_to_strong import compute_pseudo_label_loss, perturb_colors


@pytest.mark.parametrize("seed", range(5))
def test_perturbation_keeps_padding_range_and_channel_order(seed):
    torch.manual_seed(seed)
    rgb = torch.tensor([0.6, 0.4, 0.2]).view(1, 3, 1, 1).repeat(4, 1, 8, 8)
    rgb[..., :2] = 0
    perturbed = perturb_colors(rgb)
    assert not perturbed[..., :2].any()
    assert 0 <= perturbed.min() <= perturbed.max() <= 1
    assert (perturbed[..., 2:].diff(dim=1) < 0).all()
    assert len(perturbed[:, 0, 4, 4].unique()) == 4


def test_only_confident_pixels_in_view_give_pseudo_labels():
    logits = torch.zeros(1, 1, 1, 4, requires_grad=True)
    target, in_view = torch.tensor([[[[5.0, -5, 1, 5]]]]), torch.tensor([[[[1.0, 1, 1, 0]]]])
    loss = compute_pseudo_label_loss(logits, target, in_view, 0.95)
    loss.backward()
    assert loss.item() == pytest.approx(2 * math.log(2) / 3)
    assert logits.grad.sign().flatten().tolist() == [-1, 1, 0, 0]
