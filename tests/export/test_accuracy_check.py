"""AccuracyCheck on synthetic logits."""

import numpy as np
import pytest

from wildfire_edge.data.samples import Sample
from wildfire_edge.export.accuracy_check import AccuracyCheck

ZEROS = np.zeros((1, 100, 100), np.float32)
LARGE_FIRE, SMALL_FIRE = (0, 0, 70), (90, 90, 2)


def make_logits(*squares):
    """Return 100x100 logits with fire in each (top, left, side) square."""
    logits = np.full((100, 100), -8, np.float32)
    for top, left, side in squares:
        logits[top : top + side, left : left + side] = 6
    return logits


def get_failures(expected, actual, precision, labels=None):
    """Check two fake networks that return the logits at the index stored in the RGB input."""
    samples = [
        Sample(ZEROS + index, ZEROS, labels[index][None] > 0, ZEROS + 1)
        if labels
        else Sample(ZEROS + index, ZEROS, ZEROS, ZEROS)
        for index in range(len(expected))
    ]
    check = AccuracyCheck(
        "test", lambda rgb, tir: expected[int(rgb.max())], samples, is_trained=True
    )
    report = check.evaluate_variant(lambda rgb, tir: actual[int(rgb.max())])
    return "; ".join(report.list_failures(precision))


def test_lost_small_fire_fails_despite_large_fire():
    expected = [make_logits(LARGE_FIRE, SMALL_FIRE)]
    assert get_failures(expected, expected, "int8") == ""
    failures = get_failures(expected, [make_logits(LARGE_FIRE)], "int8")
    assert failures == "0 of 1 small fires are retained (minimum 95%)"


def test_false_alarm_in_negative_frame_fails():
    expected = [make_logits(LARGE_FIRE), make_logits()]
    actual = [make_logits(LARGE_FIRE), make_logits((5, 5, 4))]
    failures = get_failures(expected, actual, "int8")
    assert failures == "1 of 1 frames without fire have a false alarm (maximum 0)"


def test_tiny_fp32_detection_may_grow_but_allows_no_new_false_alarm():
    expected = [make_logits(LARGE_FIRE), make_logits((40, 40, 3))]
    with_new_region = [expected[0], make_logits((40, 40, 3), (5, 5, 4))]
    assert "false alarm" in get_failures(expected, with_new_region, "int8")
    assert get_failures(expected, [expected[0], make_logits((40, 40, 4))], "int8") == ""


def test_mask_iou_limit_is_stricter_for_fp16_than_for_int8():
    expected = [make_logits(LARGE_FIRE)]
    side_69, side_68 = [make_logits((0, 0, 69))], [make_logits((0, 0, 68))]
    assert get_failures(expected, side_69, "int8") == ""
    assert "mask IoU is 0.9716 (minimum 0.99)" in get_failures(expected, side_69, "fp16")
    assert "mask IoU is 0.9437 (minimum 0.95)" in get_failures(expected, side_68, "int8")


def test_logit_failure_gives_value_and_limit():
    failures = get_failures([make_logits()], [make_logits() * 1.02], "fp16")
    assert failures == "the mean logit error is 2.00% (maximum 1.00%)"


def test_int8_is_scored_on_labels_when_available():
    expected, actual = [make_logits(LARGE_FIRE)], [make_logits((0, 0, 69))]
    failures = get_failures(expected, actual, "int8", labels=expected)
    assert "labels drops by 0.0284, from 1.0000 to 0.9716 (maximum 0.005)" in failures
    labels = [make_logits((0, 0, 28))]
    assert get_failures([make_logits((0, 0, 30))], labels, "int8", labels=labels) == ""


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_nan_logit_fails(precision):
    actual = make_logits()
    actual[3, 3] = np.nan
    assert "logit error is inf" in get_failures([make_logits()], [actual], precision)


def test_labels_missed_by_fp32_model_are_ignored():
    labels = [make_logits((80, 80, 10))]
    failures = get_failures([make_logits((0, 0, 10))], [make_logits()], "int8", labels=labels)
    assert "mask IoU is 0.0000" in failures
