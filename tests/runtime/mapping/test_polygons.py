"""Mask tracing, and simplification of fire outlines and coverage."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge.geo.polygons import mask_to_polygon, simplify_preserving_parts
from wildfire_edge.runtime.mapping import coverage


@given(st.integers(0, 2**32), st.floats(0, 1))
def test_mask_to_polygon_covers_exactly_the_masks_pixels(seed, density):
    mask = np.random.default_rng(seed).random((12, 15)) < density
    polygon = mask_to_polygon(mask)
    rows, columns = np.indices(mask.shape) + 0.5
    assert polygon.is_valid
    assert (shapely.contains_xy(polygon, columns, rows) == mask).all()
    assert polygon.area == pytest.approx(mask.sum(), rel=0.2)


def test_repeated_simplification_keeps_small_parts_and_does_not_expand():
    rng, shape, points = np.random.default_rng(0), shapely.Polygon(), []
    for step in range(60):
        new_points = shapely.points(rng.uniform(0, (10, 50), (30, 2)) + np.array([10 * step, 0]))
        points += list(new_points)
        union = shapely.union_all([shape, *shapely.buffer(new_points, 0.1, quad_segs=1)])
        shape = simplify_preserving_parts(union, 300)
        assert shapely.get_num_coordinates(shape) <= 300
    assert shapely.distance(shape, points).max() < 5
    assert shapely.box(0, 0, 600, 50).buffer(0.2).contains(shape)


def test_ground_coverage_is_simplified_without_adding_area(monkeypatch):
    monkeypatch.setattr(coverage, "_MAX_LEVEL_VERTICES", 400)
    rng, ground_coverage = np.random.default_rng(0), coverage.GroundCoverage()
    centers = shapely.points(np.arange(640) * 9, rng.normal(0, 3, 640))
    footprints = shapely.buffer(centers, 40, quad_segs=3)
    for footprint in footprints:
        ground_coverage.add(footprint, 1)
    simplified, exact = ground_coverage.compute_union(), shapely.union_all(footprints)
    assert shapely.get_num_coordinates(simplified) < shapely.get_num_coordinates(exact) / 2
    assert (simplified - exact).area < 1e-3
    assert simplified.area > 0.8 * exact.area
