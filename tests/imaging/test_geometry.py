"""Tests for the grid transforms, the remap tables and the resampling that uses them."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge import Rig, ThermalUnits, WildfireError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.imaging.geometry import build_geometry, get_pixel_centers, is_inside_frame
from wildfire_edge.imaging.preprocess import InputTensors, align_rgb, align_tir
from wildfire_edge.imaging.remap_tables import build_remap_tables
from wildfire_edge.runtime.input_validation import InputValidator
from wildfire_edge.simulation import Flight, SimulatedCamera

GRID = (640, 512)
SMALL_GRID = (96, 64)
frame_sizes = st.tuples(st.integers(30, 400), st.integers(30, 400))


def test_geometry_centers_1080p_frame_in_thermal_view():
    for tir_size, tir_rows in (((640, 512), 512), ((160, 120), 480)):
        geometry = build_geometry(GRID, (1920, 1080), tir_size, Rig())
        corners = geometry.rgb.to_grid([[-0.5, -0.5], [1919.5, 1079.5]])
        assert corners == pytest.approx(np.array([[-0.5, 75.5], [639.5, 435.5]]))
        tables = build_remap_tables(geometry)
        assert tables.rgb.covered.sum() == 640 * 360
        assert tables.tir.covered.sum() == 640 * tir_rows


@given(frame_sizes)
def test_tir_table_samples_every_thermal_pixel(size):
    table = build_remap_tables(build_geometry(SMALL_GRID, None, size, Rig())).tir
    sampled = np.zeros(size[::-1], bool)
    x, y = table.corners[table.covered].T
    for dy, dx in np.ndindex(table.window, table.window):
        sampled[y + dy, x + dx] = True
    assert sampled.all()


@given(frame_sizes, st.floats(0, 0.999), st.floats(0, 0.999))
def test_align_tir_preserves_value_and_position_of_hot_pixel(size, x_fraction, y_fraction):
    geometry = build_geometry(SMALL_GRID, None, size, Rig())
    x, y = int(x_fraction * size[0]), int(y_fraction * size[1])
    frame = np.full(size[::-1], 20, np.float32)
    frame[y, x] = 400
    hot = align_tir(frame, build_remap_tables(geometry).tir) == 400
    assert np.abs(np.argwhere(hot).mean(axis=0)[::-1] - geometry.tir.to_grid([x, y])).max() < 1.5
    assert geometry.tir.to_camera_conservative(hot)[
        max(y - 3, 0) : y + 4, max(x - 3, 0) : x + 4
    ].any()


@given(frame_sizes, st.floats(0, 0.999), st.floats(0, 0.999))
def test_grid_transform_keeps_every_mask_pixel(size, x_fraction, y_fraction):
    geometry = build_geometry(SMALL_GRID, size, None, Rig())
    cells = np.argwhere(build_remap_tables(geometry).rgb.covered)
    mask = np.zeros(SMALL_GRID[::-1], bool)
    mask[tuple(cells[int(x_fraction * y_fraction * len(cells))])] = 1
    assert geometry.rgb.to_camera_conservative(mask).any()


@pytest.mark.parametrize("size", [(600, 480), (320, 256), (700, 560), (1920, 1536)])
def test_grid_transform_preserves_mask_position_and_area(size):
    transform = build_geometry(GRID, size, None, Rig()).rgb
    mask = cv2.circle(np.zeros(GRID[::-1], np.uint8), (201, 333), 40, 1, -1).view(bool)
    resampled = transform.to_camera_conservative(mask)
    assert np.argwhere(resampled).mean(axis=0)[::-1] == pytest.approx(
        transform.from_grid([201, 333]), abs=0.2
    )
    assert resampled.sum() == pytest.approx(mask.sum() * transform.pixels_per_cell**2, rel=0.04)


@given(frame_sizes)
def test_rgb_table_covers_whole_frame_of_single_camera(size):
    geometry = build_geometry(SMALL_GRID, size, None, Rig())
    covered = build_remap_tables(geometry).rgb.covered
    assert geometry.rgb.to_camera(covered).all()


@pytest.mark.parametrize("size", [(1280, 720), (1920, 1080), (2701, 1519), (3840, 2160)])
def test_align_rgb_samples_every_pixel(size):
    table = build_remap_tables(build_geometry(GRID, size, None, Rig())).rgb
    energy = 255 * 4 / (size[0] / 640) ** 2
    for shift in range(12):
        frame = np.zeros((size[1], size[0], 3), np.uint8)
        frame[300 + shift : 302 + shift, 500 + shift : 502 + shift] = 255
        assert 0.4 * energy < align_rgb(frame, table)[..., 0].sum() < 2 * energy


def make_distorted_rig(tir_size, k1, tilt):
    """Return a 4K RGB rig whose thermal camera's distortion and tilt stretch the grid's edges."""
    tir = SimulatedCamera(tir_size, 60, k1=k1, mount_deg=(tilt, tilt, 3))
    return Flight.rig.fget(SimpleNamespace(rgb=SimulatedCamera((3840, 2160), 66), tir=tir))


@given(
    st.tuples(st.integers(80, 1400), st.integers(60, 1100)),
    st.sampled_from([0, -0.1, -0.2]),
    st.sampled_from([(0.0, 0.0), (1.0, 1.0), (0.0, 1.0)]) | st.tuples(*[st.floats(0, 1)] * 2),
    st.sampled_from([np.uint16, np.float32]),
)
def test_input_tensors_preserve_peak_of_2x2_hot_spot(size, k1, position, dtype):
    manifest = Manifest(architecture="bfcnet-nano", input_size=(320, 256), trained=True)
    x, y = (round(fraction * (side - 2)) for fraction, side in zip(position, size, strict=True))
    celsius = np.full(size[::-1], 20, dtype)
    celsius[y : y + 2, x : x + 2] = 400
    validator = InputValidator(manifest, make_distorted_rig(size, k1, 4), ThermalUnits())
    validated = validator.validate(np.zeros((54, 96, 3), np.uint8), celsius)
    tensors = InputTensors.empty(manifest.input_size, manifest.normalisation)
    tensors.set_tir(validated.inputs.thermal, validated.inputs.tables.tir)
    hot = tensors.tir[0, 0] > (449 / 650) ** 0.5
    assert validated.coverage[hot].all()
    expected = validated.geometry.tir.to_grid([x + 0.5, y + 0.5])
    assert np.abs(np.argwhere(hot).mean(axis=0)[::-1] - expected).max() < 1.5


@pytest.mark.parametrize(
    ("grid", "rig"),
    [
        (GRID, Rig()),
        ((512, 512), Rig()),
        (GRID, make_distorted_rig(GRID, 0, 0)),
        (GRID, make_distorted_rig(GRID, -0.3, 0)),
        (GRID, make_distorted_rig(GRID, -0.25, 12)),
    ],
)
def test_align_rgb_preserves_small_flame_in_4k_frame_at_every_offset(grid, rig):
    """Place 3x3 flames 61 pixels apart, so that they cover every sampling phase."""
    geometry = build_geometry(grid, (3840, 2160), GRID, rig)
    table = build_remap_tables(geometry).rgb
    interior = cv2.erode(table.covered.view(np.uint8), np.ones((5, 5)), borderValue=0)
    for shift in range(0, 61, 5):
        frame = np.zeros((2160, 3840, 3), np.uint8)
        flames = np.mgrid[shift:3837:61, shift:2157:61].reshape(2, -1).T
        for dy, dx in np.ndindex(3, 3):
            frame[flames[:, 1] + dy, flames[:, 0] + dx] = 255
        neighborhood_sum = cv2.boxFilter(
            align_rgb(frame, table)[..., 0], cv2.CV_32F, (5, 5), normalize=False
        )
        cells = geometry.rgb.to_grid(flames + 1)
        x, y = cells[is_inside_frame(cells, grid, 0)].round().astype(int).T
        brightness = neighborhood_sum[y, x][interior[y, x] > 0]
        assert len(brightness) > 500
        assert brightness.min() > 0.15 * 255 * 9 / geometry.rgb.pixels_per_cell**2


@pytest.mark.parametrize("rgb_size", [(960, 540), (1920, 1080)])
def test_geometry_aligns_rays_of_simulated_cameras(rgb_size):
    flight = Flight(0)
    transform = build_geometry(GRID, rgb_size, (640, 512), flight.rig).rgb
    pose = flight.get_pose(0)
    rgb_points = (transform.from_grid(get_pixel_centers(GRID)[64:448]) + 0.5) * 960 / rgb_size[
        0
    ] - 0.5
    rgb_rays = cv2.remap(
        flight.rgb.compute_rays(pose), rgb_points.astype(np.float32), None, cv2.INTER_LINEAR
    )
    angular_error = np.linalg.norm(
        np.cross(rgb_rays, flight.tir.compute_rays(pose)[64:448]), axis=2
    )
    assert angular_error.max() * flight.tir.lens.fx < 0.1


def test_geometry_rejects_uncalibrated_aspect_ratio():
    with pytest.raises(WildfireError, match="calibrated at 960x540, but the frame is 640x480"):
        build_geometry(GRID, (640, 480), (640, 512), Flight(0).rig)
