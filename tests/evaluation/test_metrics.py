import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.evaluation.masks import make_square_mask
from tests.support.helpers import compute_iou
from wildfire_edge.evaluation.metrics import (
    MetricCounts,
    classify_flame_size,
    score_against_boxes,
    score_against_mask,
)


def test_metrics_match_worked_example():
    fire = make_square_mask((0, 0, 10), (20, 20, 3), (38, 0, 1))  # 1 px is below MIN_FIRE_PIXELS
    # The 9 px square is too small to count as a false alarm.
    predicted = make_square_mask((0, 5, 10), (30, 30, 4), (15, 30, 3))
    assert score_against_mask(predicted, fire, None).compute_scores() == pytest.approx(
        {
            "frames": 1,
            "blind_frames": 0,
            "fire_iou": 50 / 185,
            "f1": 100 / 235,
            "miou": (50 / 185 + 1415 / 1550) / 2,
            "fires": 2,
            "fires_found": 1,
            "false_alarms_per_frame": 1,
        }
    )
    assert score_against_mask(predicted, fire, make_square_mask((28, 28, 9))).false_alarms == 0
    box_counts = score_against_boxes(predicted, [(0, 0, 0.25, 0.25), (0.5, 0.5, 0.575, 0.575)])
    assert box_counts == MetricCounts(frames=1, fires=2, fires_found=1, false_alarms=1)
    assert box_counts.compute_scores()["fire_iou"] is None


@given(st.integers(0, 999))
def test_metrics_pool_pixels_across_frames(seed):
    rng = np.random.default_rng(seed)
    predicted, fire, ignored = rng.random((3, 4, 9, 9)) < rng.random((3, 4, 1, 1)) * 0.9
    total = sum(map(score_against_mask, predicted, fire, ignored), MetricCounts()).compute_scores()
    ious = (
        compute_iou(predicted & ~ignored, fire & ~ignored),
        compute_iou(~predicted & ~ignored, ~fire & ~ignored),
    )
    assert total["fire_iou"] == pytest.approx(ious[0])
    assert total["miou"] == pytest.approx(np.mean(ious))
    assert total["f1"] == pytest.approx(2 * ious[0] / (1 + ious[0]))


def test_flame_size_classes_match_paper():
    fractions = (0, 1e-6, 0.01, 0.011, 0.07, 0.12, 0.16, 1)
    assert [classify_flame_size(fraction) for fraction in fractions] == [
        "no fire",
        "S1",
        "S1",
        "S2",
        "S3",
        "S4",
        "S5",
        "S5",
    ]
