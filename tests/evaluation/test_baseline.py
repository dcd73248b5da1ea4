import pytest

from wildfire_edge import read_rgb
from wildfire_edge.data.labels import read_mask
from wildfire_edge.evaluation.baseline import apply_color_rule
from wildfire_edge.evaluation.metrics import (
    MetricCounts,
    score_against_mask,
)


def test_color_rule_matches_published_iou(real_data):
    directory = real_data / "open/ground-flames"
    pairs = zip(sorted(directory.glob("images/*")), sorted(directory.glob("masks/*")), strict=True)
    counts = (
        score_against_mask(apply_color_rule(read_rgb(image_path)), read_mask(mask_path).fire, None)
        for image_path, mask_path in pairs
    )
    assert sum(counts, MetricCounts()).compute_scores()["fire_iou"] == pytest.approx(0.50, abs=0.04)
