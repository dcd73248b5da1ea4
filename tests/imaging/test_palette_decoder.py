"""Per-stream palette decisions, polarity and on-screen graphics."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from wildfire_edge import WildfireError, read_tir
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.palette_decoder import PaletteDecoder
from wildfire_edge.imaging.palettes import get_palette_colors
from wildfire_edge.imaging.tagged_array import attach_units

SIZE = (640, 512)
FIRE = np.s_[250:270, 300:330]


def build_terrain(seed=0, min_level=30, max_level=90):
    coarse = np.random.default_rng(seed).integers(min_level, max_level, (16, 20), np.uint8)
    return cv2.resize(coarse, SIZE)


def add_fire(levels, region=FIRE):
    burning = levels.copy()
    burning[region] = 255
    return burning


def draw_graphics(image, text="69.2°F 11:45", font_size=20):
    """Draw two lines of text, a battery icon and a crosshair in white."""
    canvas = Image.fromarray(image)
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(font_size)
    draw.text((12, 10), text, "white", font)
    draw.text((200, 470), "MAX 48.3 MIN 17.0", "white", font)
    draw.rectangle((590, 12, 625, 28), outline="white", width=2)
    draw.rectangle((606, 16, 621, 24), fill="white")
    draw.line((390, 150, 410, 150), "white")
    draw.line((400, 140, 400, 160), "white")
    return np.array(canvas)


@pytest.mark.parametrize("seed", range(20))
def test_black_hot_fire_is_ambiguous_and_white_hot_fire_is_not(seed):
    rng = np.random.default_rng(seed)
    min_level, side = rng.integers(0, 100), rng.integers(2, 200)
    terrain = build_terrain(seed, min_level, min_level + rng.integers(8, 60))
    levels = add_fire(terrain, np.s_[100 : 100 + side, 200 : 200 + side])
    assert not PaletteDecoder().decode(levels).is_ambiguous
    assert PaletteDecoder().decode(~levels).is_ambiguous


@pytest.mark.parametrize("source", ["declared", "embedded"])
def test_declared_or_embedded_polarity_is_applied_and_unambiguous(source):
    levels = add_fire(build_terrain())
    image = get_palette_colors("black-hot")[levels]
    if source == "declared":
        decoded = PaletteDecoder().decode(image, "black-hot")
    else:
        decoded = PaletteDecoder().decode(attach_units(image, ThermalUnits.parse("black-hot")))
    assert np.array_equal(decoded.levels, levels)
    assert (decoded.palette, decoded.is_ambiguous) == ("black-hot", False)


def test_pixels_override_stale_palette_metadata():
    image = get_palette_colors("inferno")[add_fire(build_terrain())]
    decoded = PaletteDecoder().decode(attach_units(image, ThermalUnits.parse("hot-iron")))
    assert decoded.palette == "inferno"


@pytest.mark.parametrize(
    ("actual", "declared"),
    [("rainbow", "white-hot"), ("white-hot", "ironbow"), ("arctic", "glowbow")],
)
def test_declared_palette_that_contradicts_the_colors_is_ambiguous(actual, declared):
    image = get_palette_colors(actual)[add_fire(build_terrain())]
    assert PaletteDecoder().decode(image, declared).is_ambiguous
    assert not PaletteDecoder().decode(image, actual).is_ambiguous


@pytest.mark.parametrize("colormap", ["VIRIDIS", "HSV", "TWILIGHT", "COOL", "OCEAN"])
def test_unknown_palette_keeps_the_fire_or_is_ambiguous(colormap):
    levels = add_fire(build_terrain(0, 10, 160))
    image = cv2.applyColorMap(levels, getattr(cv2, f"COLORMAP_{colormap}"))[..., ::-1]
    try:
        decoded = PaletteDecoder().decode(image)
    except WildfireError:
        return
    assert decoded.is_ambiguous or decoded.levels[FIRE].min() > 200


def test_sepia_is_read_by_brightness():
    levels = add_fire(build_terrain(0, 20, 200))
    image = (levels[..., None] * np.array([1.0, 0.8, 0.5])).astype(np.uint8)
    decoded = PaletteDecoder().decode(image)
    assert not decoded.is_ambiguous
    assert np.array_equal(decoded.levels, cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


def test_stream_keeps_its_palette_until_the_camera_changes_it():
    decoder, full_range = PaletteDecoder(), build_terrain(0, 0, 256)
    # Lava and glowbow have the same colors at these levels, so this frame matches both.
    hot_end = get_palette_colors("lava")[build_terrain(1, 195, 235)]
    for palette in ("glowbow", "lava", "glowbow"):
        assert decoder.decode(get_palette_colors(palette)[full_range]).palette == palette
        assert decoder.decode(hot_end).palette == palette
    assert decoder.decode(get_palette_colors("white-hot")[full_range]).palette == "white-hot"


def test_polarity_stays_ambiguous_until_white_hot_evidence():
    decoder, terrain = PaletteDecoder(), build_terrain(0, 120, 150)
    frames = [terrain, ~add_fire(~terrain), terrain, add_fire(terrain)]
    assert [decoder.decode(frame).is_ambiguous for frame in frames] == [False, True, True, False]


@pytest.mark.parametrize("palette", ["white-hot", "ironbow", "inferno"])
@pytest.mark.parametrize("font_size", [16, 24, 36])
def test_graphics_are_erased_and_fire_is_kept(palette, font_size):
    levels = add_fire(build_terrain())
    levels[128:384, 610:622] = np.linspace(255, 0, 256)[:, None]
    image = draw_graphics(get_palette_colors(palette)[levels], font_size=font_size)
    decoded = PaletteDecoder().decode(image)
    assert np.array_equal(decoded.levels >= 176, add_fire(build_terrain()) == 255)
    assert (decoded.palette, decoded.is_ambiguous) == (palette, False)
    assert decoded.graphics_mask.mean() < 0.1


def test_fire_behind_changing_text_is_kept():
    decoder, terrain = PaletteDecoder(), build_terrain()
    decoder.decode(draw_graphics(terrain))
    behind_text = np.s_[14:32, 40:60]
    levels = decoder.decode(draw_graphics(add_fire(terrain, behind_text), "68.7°F 11:46")).levels
    assert levels[behind_text].min() == 255
    assert levels[:40, 70:200].max() < 176


@pytest.mark.parametrize("seed", range(20))
def test_patchy_fire_is_never_erased(seed):
    rng = np.random.default_rng(seed)
    noise = cv2.GaussianBlur(rng.normal(size=SIZE[::-1]), (0, 0), rng.uniform(1, 6))
    fire = cv2.GaussianBlur((noise > rng.uniform(1, 3) * noise.std()) * 255.0, (0, 0), 0.7)
    levels = np.maximum(build_terrain(seed), fire.astype(np.uint8))
    assert PaletteDecoder().decode(levels).graphics_mask is None


@pytest.mark.parametrize("pattern", ["open/thermal-no-fire/*", "evaluate-only/*/tir/*"])
def test_real_white_hot_frames_are_not_ambiguous(real_data, pattern):
    decoder, paths = PaletteDecoder(), sorted(real_data.glob(pattern))[::4]
    assert np.mean([decoder.decode(read_tir(path)).is_ambiguous for path in paths]) <= 0.02


@pytest.mark.parametrize("seed", range(5))
def test_equalized_black_hot_fire_is_ambiguous(seed):
    levels = cv2.equalizeHist(add_fire(build_terrain(seed), np.s_[200:230, 100:500]))
    assert PaletteDecoder().decode(~levels).is_ambiguous
