"""Connected components of a mask, and their outlines and statistics."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from tests.support.results import make_result


@given(arrays(bool, (12, 16)))
def test_regions_partition_the_mask_and_outlines_follow_pixel_edges(mask):
    celsius = np.arange(mask.size, dtype=np.float32).reshape(mask.shape) / 2
    regions = make_result(celsius, mask).regions
    assert len(regions) == cv2.connectedComponents(mask.view(np.uint8))[0] - 1
    assert len(set(regions)) == len(regions)  # Tracks are joined to regions by value.
    assert sum(region.area for region in regions) == mask.sum()
    for region in regions:
        x, y = region.pixels.T
        assert mask[y, x].all()
        assert region.box == (x.min(), y.min(), x.max() + 1, y.max() + 1)
        assert region.peak_c == celsius[y, x].max()
        outline, centers = region.outline.astype(np.float32), region.pixels + 0.5
        assert cv2.contourArea(outline) > 0
        assert min(cv2.pointPolygonTest(outline, center, True) for center in centers) > -1
        assert np.abs(outline[:, None] - centers).max(2).min(1).max() == 0.5


def test_hot_spot_outline_is_in_grid_coordinates():
    celsius = np.full((64, 80), 20, np.float32)
    celsius[10:12, 30:33] = np.arange(300, 306).reshape(2, 3)
    (spot,) = make_result(celsius, None, grid_size=(320, 256)).hot_spots
    assert sorted(spot.outline.round(3).tolist()) == [[120, 40], [120, 48], [132, 40], [132, 48]]
    assert spot.area == 6
    assert spot.peak_c == 305
    assert spot.confidence is None


def test_region_confidence_and_peak_are_unaffected_by_later_frames(segment, scene):
    rgb, original_celsius = scene[:2]
    celsius = original_celsius.copy()
    result = segment(rgb, celsius)
    probability = 1 / (1 + np.exp(-segment._backend.get_logits().astype(float)))
    celsius[:] = 20 + celsius[::-1] / 100
    segment(rgb, celsius)
    assert len({region.confidence for region in result.regions}) > 1
    for region in result.regions:
        x, y = region.pixels.T
        assert region.confidence == pytest.approx(probability[y, x].mean(), abs=0.009)
        assert region.peak_c == pytest.approx(original_celsius[y, x].max(), abs=0.051)
    assert {region.peak_c for region in segment(rgb).regions} == {None}
