"""Tests for thermal units, plausibility checks and hot spots."""

import numpy as np
import pytest

from wildfire_edge import Flag, Segmenter, State, ThermalUnits, WildfireError
from wildfire_edge.core.manifest import Normalization
from wildfire_edge.imaging.thermal_frame import build_thermal_frame


def make_ambient_frame(shape=(512, 640)):
    return np.random.default_rng(0).normal(20, 1, shape).astype(np.float32)


def normalize_thermal(pixels, units=None):
    frame = build_thermal_frame(pixels, units and ThermalUnits.parse(units))
    encoding = frame.get_input_encoding(Normalization())
    return frame.values * encoding.gain + encoding.bias


@pytest.mark.parametrize(
    ("units", "encode"),
    [
        ("Kelvin", lambda celsius: celsius + 273.15),
        ("fahrenheit", lambda celsius: celsius * 1.8 + 32),
        ("centikelvin", lambda celsius: ((celsius + 273.15) * 100).round().astype(">u2")),
        (
            "scale=0.04, offset=-273.15",
            lambda celsius: ((celsius + 273.15) * 25).round().astype("u2"),
        ),
        ("scale=0.1", lambda celsius: (celsius * 10).round().astype("i2")),
    ],
)
def test_build_thermal_frame_gives_same_input_for_every_temperature_encoding(units, encode):
    celsius = make_ambient_frame() - 25
    celsius[5, 5] = 300
    assert (
        np.abs(normalize_thermal(encode(celsius), units) - normalize_thermal(celsius)).max() < 1e-4
    )


def test_input_encoding_does_not_stretch_contrast_of_counts():
    celsius = make_ambient_frame()
    celsius[:20, :20] = 55
    for gain in (10, 100):
        counts = ((celsius + 273.15) * gain).astype(np.uint16)
        assert normalize_thermal(counts).max() == pytest.approx(
            normalize_thermal(celsius).max(), abs=0.002
        )


@pytest.mark.parametrize(
    ("pixels", "units", "message"),
    [
        (make_ambient_frame() + 273.15, None, "not a plausible scene"),
        (make_ambient_frame() * 400, None, "not a plausible scene"),
        (
            (make_ambient_frame() - 10) / 20 * (make_ambient_frame() > 18),
            None,
            "not a plausible scene",
        ),
        ((make_ambient_frame() * 400).astype("u2"), "centikelvin", "not a plausible scene"),
        ((make_ambient_frame() * 100).astype("u2"), "centikelvin", "not a plausible scene"),
        (make_ambient_frame().astype("u1"), "celsius", "need 16-bit or float"),
        (make_ambient_frame(), "ironbow", "but the frame is float32"),
        ((make_ambient_frame() * 10).astype("u2"), None, "too low for raw counts"),
        (np.full((512, 640), 295.0), None, "not a plausible scene"),
        ((make_ambient_frame() - 20).astype("i2"), None, "never negative"),
        (make_ambient_frame(), "celcius", "expected celsius"),
        (make_ambient_frame(), "counts,ceiling=150", "temperatures only"),
    ],
)
def test_build_thermal_frame_rejects_wrong_units(pixels, units, message):
    with pytest.raises(WildfireError, match=message):
        normalize_thermal(pixels, units)


def test_build_thermal_frame_inverts_black_hot():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    assert np.array_equal(normalize_thermal(255 - levels, "black-hot"), normalize_thermal(levels))


@pytest.mark.parametrize("rows", [3, 200])
def test_build_thermal_frame_maps_red_isotherm_to_maximum(rows):
    image = np.dstack([(make_ambient_frame() * 5).astype(np.uint8)] * 3)
    image[:rows] = (230, 20, 10)
    normalized = normalize_thermal(image)
    assert normalized[:rows].min() == pytest.approx(1)
    assert normalized[rows:].max() < 0.6


def test_segmenter_excludes_zero_counts_from_coverage(segment):
    counts = ((make_ambient_frame() + 273) * 30).astype(np.uint16)
    counts[:360] = 0
    result = segment(tir=counts)
    assert result.state is State.DEGRADED
    assert result.fire_pixels == 0
    assert not result.seen[:360].any()


def test_hot_spots_use_sensor_resolution(segment):
    celsius = make_ambient_frame((1024, 1280))
    celsius[701, 903], celsius[10:12, 10:13], celsius[500, 500] = 412.5, 150, 149.9
    celsius[10, 10] = 151
    large, small = segment(tir=celsius).hot_spots
    assert large.area == 6
    assert large.tir_box == (10, 10, 13, 12)
    assert large.peak_c == 151
    assert small.area == 1
    assert small.box == (451.5, 350.5, 452, 351)
    assert small.peak_c == 412.5


@pytest.mark.parametrize(("ceiling", "units"), [(135, None), (110, "celsius,ceiling=110")])
def test_hot_spots_are_found_on_saturated_sensor(ceiling, units):
    celsius = make_ambient_frame()
    celsius[100:103, 100:103] = ceiling
    result = Segmenter(backend="cpu", tir_units=units)(tir=celsius)
    assert [(spot.area, spot.clipped) for spot in result.hot_spots] == [(9, True)]
    assert Flag.TIR_CLIPPED in result.flags
    assert f"at least {ceiling} °C" in result.summary()


def test_hot_spots_filling_frame_are_not_flagged_blank(segment):
    result = Segmenter(backend="cpu", tir_units="centikelvin")(tir=np.full((120, 160), 65535, "u2"))
    assert result.state is State.OK
    assert result.hot_spots[0].area == 160 * 120


def test_hot_spots_are_none_without_temperatures(segment):
    assert segment(tir=(make_ambient_frame() * 400).astype(np.uint16)).hot_spots is None
    assert segment(tir=make_ambient_frame()).hot_spots == ()
