"""Hot spots and terrain estimates in raw counts, across gains, offsets and scenes."""

import numpy as np
import pytest

from tests.support.thermal_scenes import HEIGHT, add_clear_sky, make_terrain, to_counts
from wildfire_edge import Flag
from wildfire_edge.imaging.thermal_stream import ThermalStream


def read_hot_mask(counts, stream=None):
    stream = stream or ThermalStream()
    thermal_result = stream.read_frame(counts)
    return thermal_result, stream.find_hot_pixels(thermal_result.frame).hot_mask


@pytest.mark.parametrize("seed", range(24))
def test_hot_spots_do_not_depend_on_gain_offset_or_fire_fraction(seed):
    rng = np.random.default_rng(seed)
    celsius = make_terrain(20, rng.uniform(1, 3), seed)
    is_fire = np.zeros(celsius.shape, bool)
    fraction = [0, 0.95, rng.uniform(0, 0.95)][min(seed % 6, 2)]
    is_fire[: int(fraction * HEIGHT)] = True
    is_fire = is_fire[::-1] if seed % 4 == 3 else is_fire
    celsius = np.where(is_fire, make_terrain(450, 60, seed + 1).clip(200), celsius)
    gain, offset = rng.uniform(5, 40), rng.uniform(2000, 30000)
    thermal_result, hot_mask = read_hot_mask(to_counts(celsius, gain, offset))
    assert np.array_equal(hot_mask, is_fire)
    assert (thermal_result.frame.terrain.level - offset) / gain == pytest.approx(20, abs=2)


@pytest.mark.parametrize("sky_fraction", [0.2, 0.4, 0.55, 0.8])
def test_clear_sky_neither_causes_nor_hides_hot_spots(sky_fraction):
    celsius = add_clear_sky(make_terrain(35), sky_fraction)
    thermal_result, hot_mask = read_hot_mask(to_counts(celsius))
    assert not hot_mask.any()
    assert not thermal_result.flags
    celsius[480:484, 100:104] = 180
    assert read_hot_mask(to_counts(celsius))[1].sum() == 16


@pytest.mark.parametrize("has_gradient", [True, False])
def test_ground_under_cold_sky_is_not_fire(segment, has_gradient):
    celsius = add_clear_sky(make_terrain(35), 0.58)
    if not has_gradient:
        celsius[:296] = np.random.default_rng(0).normal(-40, 0.3, (296, 640))
    result = segment(tir=to_counts(celsius))
    assert result.shows_fire is False
    assert (Flag.TIR_TERRAIN_UNKNOWN in result.flags) is not has_gradient


def test_land_beside_cold_water_is_not_a_hot_spot():
    celsius = make_terrain(35)
    celsius[:, :350] = np.random.default_rng(0).normal(10, 0.06, (HEIGHT, 350))
    thermal_result, hot_mask = read_hot_mask(to_counts(celsius))
    assert not hot_mask.any()
    assert thermal_result.flags == {Flag.TIR_TERRAIN_UNKNOWN}


@pytest.mark.parametrize("rows", [np.s_[:307], np.s_[-307:]])
@pytest.mark.parametrize(("fire_c", "gain", "offset"), [(450, 25, 8000), (140, 100, 27315)])
def test_uniform_fire_over_most_of_the_frame_is_reported(segment, rows, fire_c, gain, offset):
    celsius = make_terrain()
    celsius[rows] = fire_c
    assert segment(tir=to_counts(celsius, gain, offset)).hot_spots[0].area == 307 * 640


def test_small_fire_with_large_offset_is_reported(segment):
    celsius = make_terrain(spread_c=4)
    celsius[100:120, 200:220] = make_terrain(180)[:20, :20]
    result = segment(tir=to_counts(celsius, 20, 30000))
    (hot_spot,) = result.hot_spots
    assert hot_spot.tir_box == (200, 100, 220, 120)
    assert hot_spot.peak_c is None
    assert "1 hot spot, far above the terrain" in result.summary()


@pytest.mark.parametrize("full_scale", [4095, 16383, 65535, 15000])
def test_saturated_counts_are_hot_spots_at_any_bit_depth(segment, full_scale):
    counts = to_counts(make_terrain(0, 4), 30, full_scale - 1883)
    counts[50:70, 50:70] = full_scale
    result = segment(tir=counts)
    assert [(spot.area, spot.clipped) for spot in result.hot_spots] == [(400, True)]
    assert Flag.TIR_CLIPPED in result.flags


@pytest.mark.parametrize("offset", range(4))
def test_tiny_fire_on_large_sensor_is_reported(offset):
    celsius = np.tile(make_terrain(), (2, 2))
    celsius[601 + offset : 603 + offset, 700 + offset : 702 + offset] = 300
    assert read_hot_mask(to_counts(celsius))[1].sum() == 4


def test_terrain_is_held_while_fire_fills_the_frame():
    stream = ThermalStream()
    for fraction in (0, 0.3, 0.9, 1, 1, 1, 0.5, 0):
        celsius, row_count = make_terrain(), int(fraction * HEIGHT)
        celsius[:row_count] = make_terrain(450, 40, seed=1)[:row_count]
        thermal_result, hot_mask = read_hot_mask(to_counts(celsius), stream)
        assert hot_mask.sum() == row_count * 640
        assert (Flag.TIR_TERRAIN_UNKNOWN in thermal_result.flags) is (fraction == 1)


def test_offset_change_on_a_stream_is_not_fire():
    stream = ThermalStream()
    for offset in (8000, 20000, 3000):
        thermal_result, hot_mask = read_hot_mask(to_counts(make_terrain(), offset=offset), stream)
        assert not hot_mask.any()
        assert not thermal_result.flags
