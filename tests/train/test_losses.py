import pytest
import torch

from wildfire_edge.train.losses import (
    compute_edge_mask,
    compute_false_region_loss,
    compute_jaccard_loss,
    compute_lovasz_loss,
    compute_weighted_cross_entropy,
)


def test_lovasz_loss_of_hard_prediction_is_one_minus_miou():
    truth, predicted, valid = (
        torch.rand(3, 1, 1, 16, 16, generator=torch.manual_seed(0)) > 0.4
    ).unbind()
    ious = [
        (
            (expected_mask & actual_mask & valid).sum()
            / ((expected_mask | actual_mask) & valid).sum()
        )
        for expected_mask, actual_mask in [(truth, predicted), (~truth, ~predicted)]
    ]
    loss = compute_lovasz_loss(predicted * 80.0 - 40, truth.float(), valid.float())
    assert loss.item() == pytest.approx(1 - sum(ious).item() / 2, abs=1e-5)


def test_weighted_cross_entropy_matches_two_class_softmax():
    logits = torch.randn(2, 1, 8, 8, generator=torch.manual_seed(0))
    truth = (logits.roll(1) > 0.5).float()
    two_classes = torch.cat([torch.zeros_like(logits), logits], dim=1)
    expected = torch.nn.functional.cross_entropy(
        two_classes, truth[:, 0].long(), torch.tensor([1.0, 3])
    )
    assert compute_weighted_cross_entropy(
        logits, truth, torch.ones_like(truth), 3
    ) == pytest.approx(expected)


def test_edge_mask_covers_both_sides_of_boundary():
    assert compute_edge_mask(torch.tensor([[[[0.0, 0, 0, 1, 1, 1]]]])).flatten().tolist() == [
        0,
        0,
        1,
        1,
        0,
        0,
    ]


def test_jaccard_loss_averages_images_with_fire():
    truth, logits = torch.zeros(2, 1, 4, 4), torch.full((2, 1, 4, 4), -30.0)
    truth[0, 0, :2], logits[:, 0, 1:3] = 1, 30
    assert compute_jaccard_loss(logits, truth, torch.ones_like(truth)) == pytest.approx(2 / 3)
    assert compute_jaccard_loss(logits, truth, truth) == pytest.approx(1 / 2)


def test_false_region_loss_ignores_frame_size_and_frames_with_fire():
    for side in (16, 128):
        logits = torch.full((2, 1, side, side), -30.0)
        logits[:, 0, 4:8, 8:12] = 20
        fire_free = torch.tensor([True, False]).view(2, 1, 1, 1).expand_as(logits)
        assert compute_false_region_loss(logits, fire_free) == pytest.approx(10)


def test_false_region_loss_is_not_cancelled_by_a_checkerboard():
    logits = torch.tensor([[20.0, -40], [-40, 20]]).repeat(1, 1, 4, 4)
    loss = compute_false_region_loss(logits, torch.ones_like(logits, dtype=torch.bool))
    assert loss == pytest.approx(10)
