"""Tests for resampling frames onto the grid."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge import Rig
from wildfire_edge.core.manifest import Normalization
from wildfire_edge.imaging.geometry import build_geometry, get_pixel_centers
from wildfire_edge.imaging.preprocess import InputTensors, align_rgb
from wildfire_edge.imaging.remap_tables import build_remap_tables
from wildfire_edge.imaging.thermal_frame import build_thermal_frame

NOISE = np.random.default_rng(0).integers(0, 256, 3_000_000, np.uint8)


@given(st.floats(0.8, 9), st.floats(-200, 500), st.floats(-200, 300))
def test_align_rgb_on_crop_matches_full_frame_reduction(scale, left, top):
    size, grid = (803, 601), (96, 64)
    left, top = max(left, -40 * scale), max(top, -30 * scale)
    matrix = [[scale, 0.1, left], [-0.1, scale, top], [0, 0, 1]]
    rig = Rig(rgb={"resolution": size}, tir={"resolution": grid}, tir_to_rgb=matrix)
    geometry = build_geometry(grid, size, grid, rig)
    table, frame = build_remap_tables(geometry).rgb, NOISE[: 803 * 601 * 3].reshape(601, 803, 3)

    block = 2**table.halvings
    reduced = cv2.copyMakeBorder(frame, 0, -601 % block, 0, -803 % block, cv2.BORDER_REPLICATE)
    for _ in range(table.halvings):
        reduced = cv2.resize(reduced, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    positions = (geometry.rgb.from_grid(get_pixel_centers(grid)) + 0.5) / block - 0.5
    positions = positions.clip(0, np.subtract(reduced.shape[1::-1], 1)).astype(np.float32)
    maps = cv2.convertMaps(positions, None, cv2.CV_16SC2)
    expected = cv2.remap(reduced, *maps, cv2.INTER_LINEAR) * table.covered[..., None]
    assert np.array_equal(align_rgb(frame, table), expected)
    assert np.array_equal(align_rgb(frame[..., ::-1], table), expected[..., ::-1])
    assert np.array_equal(align_rgb(frame[..., 1], table), expected[..., 1])


def encode_thermal(pixels, encoding):
    tensors = InputTensors.empty(pixels.shape[::-1], Normalization(thermal_encoding=encoding))
    frame = build_thermal_frame(pixels, None)
    tensors.set_aligned_tir(frame, frame.values, None)
    return tensors.tir[0]


@pytest.mark.parametrize(("gain", "offset"), [(20, 30000), (25, 8000), (100, 2000)])
def test_terrain_encoding_of_counts_is_invariant_to_gain_and_offset(gain, offset):
    celsius = np.random.default_rng(0).normal(20, 2, (256, 320))
    celsius[:150] += 300
    expected = (0.25 + np.arcsinh((celsius - 20) / 4) / 10).clip(0.02, 1)
    planes = encode_thermal((offset + gain * celsius).astype(np.uint16), "terrain")
    np.testing.assert_allclose(planes[1], expected, atol=0.015)
    assert not planes[[0, 2]].any()


def test_terrain_encoding_of_agc_image_fills_one_plane():
    levels = np.tile(np.arange(256, dtype=np.uint8), (32, 1))
    planes = encode_thermal(levels, "terrain")
    expected = 1 - 0.96 * np.arcsinh((255 - levels) / 32) / np.arcsinh(255 / 32)
    np.testing.assert_allclose(planes[2], expected, atol=1e-6)
    assert not planes[:2].any()


def test_temperature_encoding_is_the_same_under_both_encodings():
    celsius = np.linspace(-60, 700, 64 * 64, dtype=np.float32).reshape(64, 64)
    np.testing.assert_array_equal(
        *(encode_thermal(celsius, name) for name in ("median", "terrain"))
    )
