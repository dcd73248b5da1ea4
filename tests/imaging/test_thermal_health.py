"""A thermal camera that cannot see, or contradicts its units, never gives `ok` with no fire."""

import cv2
import numpy as np
import pytest

from tests.support.sample_images import RGB_IMAGE
from tests.support.thermal_scenes import make_fire_scene, make_terrain, to_counts
from tests.support.thermal_sweep import convert_to_levels, sample_fire_frame
from wildfire_edge import Flag, Segmenter, State, ThermalUnits, WildfireError
from wildfire_edge.core.frames import Frame
from wildfire_edge.imaging.image_io import read_tir
from wildfire_edge.imaging.palettes import get_palette_colors
from wildfire_edge.imaging.thermal_agc import has_large_hot_area
from wildfire_edge.imaging.thermal_stream import ThermalStream
from wildfire_edge.sources.frame_layout import load_profiles
from wildfire_edge.sources.sync.pair_builder import decode_pair

NOISE = np.random.default_rng(0).standard_normal((512, 640)).astype(np.float32)


def add_stuck_pixel(pixels, value):
    pixels[200, 300] = value
    return pixels


def make_caption_frame(text="NO SIGNAL", scale=2.0):
    image = np.full((512, 640), 16, np.uint8)
    return cv2.putText(image, text, (100, 260), cv2.FONT_HERSHEY_SIMPLEX, scale, 235, 2)


BLIND_FRAMES = {
    "capped, temperatures": 25 + 0.06 * NOISE,
    "capped, noisy sensor": 25 + 0.15 * NOISE,
    "capped, counts": to_counts(NOISE, 2),
    "capped, stretched by AGC": (128 + 25 * NOISE).clip(0, 255).astype(np.uint8),
    "stuck pixel, temperatures": add_stuck_pixel(np.full((512, 640), 25, np.float32), 600),
    "stuck pixel, counts": add_stuck_pixel(to_counts(NOISE, 0), 16383),
    "stuck pixel, 8-bit": add_stuck_pixel(np.zeros((512, 640), np.uint8), 255),
    "caption": make_caption_frame(),
    "small caption": make_caption_frame("No video input", 0.8),
}


def is_all_clear(result):
    return result.state is State.OK and not result.shows_fire


@pytest.fixture(scope="module")
def flames_rgb(scene):
    return scene[0]


@pytest.mark.parametrize("name", BLIND_FRAMES)
def test_blind_thermal_is_blind_alone_and_never_overrules_rgb(segment, flames_rgb, name):
    alone = segment(tir=BLIND_FRAMES[name])
    assert alone.state is State.BLIND
    assert alone.shows_fire is None
    paired = segment(flames_rgb, BLIND_FRAMES[name])
    assert paired.state is State.DEGRADED
    assert Flag.TIR_BLANK in paired.flags
    assert paired.fire_pixels > 0


def test_small_fire_on_uniform_background_is_not_blank():
    celsius, image = 25 + 0.06 * NOISE, make_caption_frame()
    celsius[50:52, 50:52] = 300
    cv2.circle(image, (300, 400), 12, 255, -1)
    for pixels in (celsius, to_counts(celsius), image):
        assert not ThermalStream().read_frame(pixels).is_blank


@pytest.mark.parametrize(
    ("is_counts", "value"), [(False, np.nan), (False, np.inf), (False, 0), (True, 0)]
)
def test_small_invalid_region_is_excluded_from_coverage(segment, is_counts, value):
    pixels = to_counts(make_terrain()) if is_counts else make_terrain()
    pixels[100:104, 200:204] = value
    result = segment(tir=pixels)
    assert Flag.TIR_GAPS in result.flags
    assert not result.seen[100:104, 200:204].any()


def test_isolated_dead_pixels_and_true_zeros_do_not_degrade():
    dead_pixels = make_terrain()
    dead_pixels[::200, ::200] = np.nan
    for pixels in (dead_pixels, make_terrain(0).round(1), make_terrain(7).round()):
        assert not ThermalStream().read_frame(pixels).flags


def test_large_invalid_region_is_marked_as_fire_or_excluded_from_coverage(segment, flames_rgb):
    celsius = make_terrain()
    celsius[40:-40, 40:-40] = np.nan
    result = segment(flames_rgb, celsius)
    assert result.state is State.DEGRADED
    assert not (result.seen & ~result.mask)[40:-40, 40:-40].any()


@pytest.mark.parametrize(
    ("pixels", "units"),
    [
        (make_terrain() + 273.15, "celsius"),
        (make_terrain(45) * 1.8 + 32, None),
        (to_counts(make_terrain(), 100, 27315), "lepton-low-gain"),
        (to_counts(make_terrain(), 25, 21500), "boson-high-gain"),
        (to_counts(make_fire_scene(0), 100, 27315), "boson-high-gain"),
    ],
)
def test_frames_that_contradict_the_units_are_flagged_implausible(pixels, units):
    profile = load_profiles().get(units)
    units = profile.units if profile else units and ThermalUnits.parse(units)
    healthy = (units or ThermalUnits()).from_celsius(make_terrain()).astype(pixels.dtype)
    stream = ThermalStream(units)
    for frame in (healthy, pixels, pixels, healthy):
        thermal_result = stream.read_frame(frame)
        assert (Flag.TIR_IMPLAUSIBLE in thermal_result.flags) is (frame is pixels)
        assert thermal_result.can_overrule_rgb is (frame is healthy)


def test_agc_image_under_16_bit_profile_is_rejected(segment):
    units = load_profiles()["boson-high-gain"].units
    pair = decode_pair("frame", None, Frame(0, lambda: RGB_IMAGE[..., 0], units=units))
    with pytest.raises(WildfireError, match="8-bit picture"):
        segment(tir=pair.tir, source_units=pair.tir_units)


@pytest.mark.parametrize("palette", ["inferno", "rainbow"])
def test_false_color_image_as_rgb_is_never_ok(segment, palette):
    levels, _ = convert_to_levels(make_fire_scene(0), np.random.default_rng(0))
    result = segment(get_palette_colors(palette)[levels])
    assert Flag.RGB_FALSE_COLOR in result.flags
    assert result.state is not State.OK


def test_saturated_agc_image_has_hot_spots(segment):
    celsius = make_terrain()
    celsius[:100] = 450
    (hot_spot,) = segment(tir=cv2.normalize(celsius, None, 0, 255, 32, cv2.CV_8U)).hot_spots
    assert hot_spot.tir_box == (0, 0, 640, 100)
    assert hot_spot.clipped


def test_fire_over_most_of_an_agc_image_gives_no_all_clear(segment):
    celsius = make_terrain()
    celsius[:307] = make_terrain(450)[:307]
    assert not is_all_clear(segment(tir=cv2.normalize(celsius, None, 0, 255, 32, cv2.CV_8U)))


@pytest.mark.parametrize("has_letterbox", [False, True])
def test_agc_image_with_headroom_is_not_degraded(has_letterbox):
    image = make_terrain(120, 25).clip(0, 255).astype(np.uint8)
    if has_letterbox:
        image[:, :80] = image[:, -80:] = 0
    assert not ThermalStream().read_frame(image).flags


@pytest.mark.parametrize("edge", [np.s_[0, 200:500], np.s_[100:400, 0]])
def test_partly_black_first_line_does_not_suggest_black_hot(edge):
    image = make_terrain(120, 25).clip(0, 255).astype(np.uint8)
    image[:, -80:] = image[edge] = 0
    assert Flag.TIR_PALETTE_UNKNOWN not in ThermalStream().read_frame(image).flags


@pytest.mark.parametrize("scene_seed", range(4))
def test_fire_with_random_sensor_models_gives_no_all_clear(segment, scene_seed):
    celsius = make_fire_scene(scene_seed)
    for seed in range(15):
        pixels, description = sample_fire_frame(celsius, np.random.default_rng([scene_seed, seed]))
        segment.expect("tir")
        assert not is_all_clear(segment(tir=pixels)), description


@pytest.mark.parametrize("fire_fraction", [0.3, 0.52, 0.7, 0.88])
@pytest.mark.parametrize("is_black_hot", [False, True])
def test_large_fire_in_8_bits_gives_no_all_clear_if_the_network_misses_it(
    fire_fraction, is_black_hot
):
    celsius = make_terrain()
    flames = celsius[: int(fire_fraction * len(celsius))]
    flames[:] = np.random.default_rng(0).normal(240, 12, flames.shape)
    levels = cv2.normalize(celsius, None, 0, 235, cv2.NORM_MINMAX, cv2.CV_8U)
    with Segmenter(backend="cpu", threshold=1 - 1e-15) as segment:
        assert not is_all_clear(segment(tir=235 - levels if is_black_hot else levels))


@pytest.mark.parametrize("fire_width", [180, 300, 460])
@pytest.mark.parametrize("cell_side", [1, 4])
def test_turbulent_fire_under_plateau_agc_gives_no_all_clear_if_the_network_misses_it(
    fire_width, cell_side
):
    """The fire's levels continue the terrain's, so the histogram has no gap."""
    levels = make_terrain(110, 25).clip(30, 170).astype(np.uint8)
    flames = levels[:, :fire_width]
    noise = np.random.default_rng(0).integers(150, 240, np.floor_divide(flames.shape, cell_side))
    flames[:] = cv2.resize(
        noise.astype(np.uint8), flames.shape[::-1], None, 0, 0, cv2.INTER_NEAREST
    )
    with Segmenter(backend="cpu", threshold=1 - 1e-15) as segment:
        assert Flag.TIR_AGC_AMBIGUOUS in segment(tir=levels).flags


def test_real_fire_with_random_sensor_models_gives_no_all_clear(segment, real_data):
    paths = sorted((real_data / "evaluate-only/flame3/celsius").iterdir())
    assert paths
    for index, path in enumerate(paths):
        celsius = np.asarray(read_tir(path))
        for seed in range(25):
            pixels, description = sample_fire_frame(celsius, np.random.default_rng([index, seed]))
            segment.expect("tir")
            assert not is_all_clear(segment(tir=pixels)), f"{path.name}: {description}"


@pytest.mark.parametrize(
    "directory",
    [
        "open/thermal-no-fire",
        "open/thermal-fire/images",
        "evaluate-only/road-no-fire/tir",
        "evaluate-only/street-no-fire/tir",
    ],
)
def test_healthy_real_frames_are_not_degraded(segment, real_data, directory):
    def is_degraded(pixels):
        reading = ThermalStream().read_frame(pixels)
        if not has_large_hot_area(reading.frame):  # Only then does the state depend on the network.
            return bool(reading.flags)
        segment.expect("tir")
        return segment(tir=pixels).state is not State.OK

    paths = sorted((real_data / directory).iterdir())
    degraded = [path.name for path in paths if is_degraded(read_tir(path))]
    assert paths
    assert len(degraded) <= 0.02 * len(paths), degraded


def test_hot_spot_c_sets_the_threshold():
    celsius = make_terrain()
    celsius[10:13, 10:13], celsius[50, 50] = 61, 59
    with Segmenter(backend="cpu", hot_spot_c=60) as segment:
        assert [(spot.area, spot.peak_c) for spot in segment(tir=celsius).hot_spots] == [(9, 61)]


@pytest.mark.parametrize("value", [np.nan, 5, 1e4, "60", None])
def test_invalid_hot_spot_c_is_rejected(value):
    with pytest.raises(WildfireError, match="`hot_spot_c` must be a temperature from 30 to 1500"):
        Segmenter(hot_spot_c=value)


def test_result_keeps_no_reference_to_the_callers_buffer(segment):
    assert segment(tir=make_terrain()).temperatures.values is None
    celsius = make_fire_scene(0)
    result, peak_c = segment(tir=celsius), celsius.max()
    celsius[:] = 0
    assert max(spot.peak_c for spot in result.hot_spots) == pytest.approx(peak_c, abs=0.1)
