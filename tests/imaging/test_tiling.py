"""Tests for tile planning and scheduling, and for the extended grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge.core.lens import Lens
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.geometry import build_geometry, get_pixel_centers
from wildfire_edge.imaging.tiling.plan import MIN_OVERLAP_PX, ThermalView, plan_tiles
from wildfire_edge.imaging.tiling.schedule import FOLLOW_FRAMES, TileScheduler

GRID = (160, 128)


def build_plan(rgb_size, tir_size=None, rig=None):
    geometry = build_geometry(GRID, rgb_size, tir_size, rig or Rig())
    view = ThermalView.from_geometry(geometry, None)
    return plan_tiles(geometry, view, is_fused=tir_size is not None)


@given(st.integers(250, 2000), st.integers(40, 2000), st.floats(0, 1), st.floats(0, 1))
def test_small_flame_is_contained_in_one_detail_tile(width, height, x_fraction, y_fraction):
    first = np.round((np.array([width, height]) - MIN_OVERLAP_PX) * (x_fraction, y_fraction))
    corners = np.array([first, first + MIN_OVERLAP_PX - 1])
    details = build_plan((width, height)).details
    assert any(tile.contains(corners).all() for tile in details)
    assert len({id(tile.tables.rgb.corners) for tile in details}) == 1


def test_plan_is_empty_where_grid_or_calibrated_thermal_view_suffices():
    rig = Rig(
        rgb={"resolution": (480, 270)},
        tir={"resolution": GRID},
        tir_to_rgb=((3, 0, 1), (0, 3, -56), (0, 0, 1)),
    )
    assert not build_plan((480, 270), GRID, rig).tiles
    assert not build_plan(GRID, GRID).tiles
    assert not build_plan((200, 150)).tiles
    assert build_plan((480, 270), GRID).overview


@pytest.mark.parametrize(
    ("rgb_size", "rig_fov_deg", "metadata_fov_deg", "alignment", "pixels_per_cell"),
    [
        ((640, 480), (None, None), (None, None), "assumed", 4),
        ((640, 480), (None, None), (90, None), "assumed", 4),
        ((640, 480), (None, None), (90, 53.13), "nominal", 2),
        ((640, 480), (90, None), (20, 53.13), "nominal", 2),
        (GRID, (None, None), (None, None), "calibrated", 1),
        (GRID, (None, None), (90, 53.13), "assumed", 1),  # Cropped, with the original EXIF tags.
        (GRID, (90, 53.13), (None, None), "nominal", 0.5),
    ],
)
def test_fields_of_view_scale_cameras_without_calibration(
    rgb_size, rig_fov_deg, metadata_fov_deg, alignment, pixels_per_cell
):
    rig = Rig(rgb={"fov_deg": rig_fov_deg[0]}, tir={"fov_deg": rig_fov_deg[1]})
    geometry = build_geometry(GRID, rgb_size, GRID, rig, metadata_fov_deg)
    assert geometry.alignment == alignment
    assert geometry.rgb.pixels_per_cell == pytest.approx(pixels_per_cell, rel=1e-4)


@given(st.floats(-0.35, 0.2), st.floats(-0.05, 0.3), st.floats(-0.003, 0.003))
def test_extrapolated_lens_is_unchanged_in_frame_and_invertible_outside(k1, k2, tangential):
    distortion = (k1, k2, tangential, -tangential)
    lens = Lens(fx=800, fy=800, cx=322, cy=250, distortion=distortion)
    extrapolated, pixels = lens.extrapolate((640, 512)), get_pixel_centers((640, 512))[::73, ::71]
    assert extrapolated.undistort(pixels) == pytest.approx(lens.undistort(pixels), abs=0.01)
    distant = (pixels - 300) * 12
    assert extrapolated.undistort(extrapolated.distort(distant)) == pytest.approx(distant, abs=0.1)


def test_extended_grid_is_finite_where_rgb_lens_model_is_undefined():
    rgb_lens = Lens(fx=300, fy=300, cx=320, cy=240, distortion=(-0.3, 0, 0, 0))
    tir_lens = Lens.from_fov(GRID, 40)
    rig = Rig(
        rgb={"resolution": (640, 480), "lens": rgb_lens}, tir={"resolution": GRID, "lens": tir_lens}
    )
    geometry, corner = build_geometry(GRID, (640, 480), GRID, rig), np.zeros((1, 2))
    assert np.isnan(geometry.rgb.to_grid(corner)).all()
    (point,) = geometry.rgb.to_extended_grid(corner)
    assert (geometry.extent[:2] <= point).all()
    assert (point < 0).all()


@given(st.integers(1, 8), st.sets(st.integers(0, 19), max_size=6))
def test_scheduler_is_bounded_and_starves_no_tile(limit, burning_indices):
    plan = build_plan((640, 400), GRID)
    burning = {plan.details[index] for index in burning_indices}
    scheduler, visited = TileScheduler(plan), set()
    for _ in range(3 * len(plan.details)):
        tiles = scheduler.select_tiles(limit, 60)
        assert 1 <= len(tiles) <= limit
        scheduler.record(tiles, burning)
        visited.update(tiles)
    assert visited == set(plan.tiles)


def test_scheduler_follows_each_small_fire_on_consecutive_frames():
    plan = build_plan((640, 400), GRID)
    scheduler, burning = TileScheduler(plan), set(plan.details[2:5])
    history = []
    for _ in range(25):
        history.append(scheduler.select_tiles("auto", 60))
        scheduler.record(history[-1], burning)
    assert all(plan.overview in tiles and len(tiles) <= 3 for tiles in history)
    for tile in burning:
        assert "1" * FOLLOW_FRAMES in "".join(str(int(tile in tiles)) for tiles in history)
