"""Tests for palette detection and inversion."""

from typing import get_args

import cv2
import numpy as np
import pytest

from wildfire_edge import read_rgb, read_tir
from wildfire_edge.core.thermal_units import Palette
from wildfire_edge.imaging.palette_curves import get_palette_curves
from wildfire_edge.imaging.palettes import (
    convert_to_gray,
    detect_palette,
    get_palette_colors,
    is_palette_image,
    match_palette,
)

LEVELS = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8), (320, 240))


def compress_jpeg(image):
    return cv2.imdecode(cv2.imencode(".jpg", image[..., ::-1])[1], 1)[..., ::-1].copy()


@pytest.mark.parametrize("palette", ["white-hot", "inferno", "ironbow", "rainbow"])
def test_palette_is_detected_and_inverted_after_jpeg_compression(palette):
    image = compress_jpeg(get_palette_colors(palette)[LEVELS])
    assert detect_palette(image) == palette
    assert np.abs(convert_to_gray(image, palette).astype(int) - LEVELS).mean() < 2


@pytest.mark.parametrize("curve", get_palette_curves(), ids=lambda curve: curve.palette)
def test_every_curve_is_detected_and_inverted(curve):
    image = compress_jpeg(curve.colors[LEVELS])
    match = match_palette(image)
    assert match.curve is curve
    assert match.is_certain
    max_error = 20 if curve.palette == "medical" else 4  # Its bands are 25 levels wide.
    assert np.abs(match.convert_to_levels(image).astype(int) - LEVELS).mean() < max_error


def test_every_palette_name_has_its_own_colors():
    names = get_args(Palette)
    assert len({get_palette_colors(name).tobytes() for name in names}) == len(names)


@pytest.mark.parametrize("palette", ["inferno", "ironbow", "rainbow", "rainbow-hc", "lava"])
def test_false_color_image_is_distinguished_from_a_photo(palette, scene):
    assert is_palette_image(compress_jpeg(get_palette_colors(palette)[LEVELS]))
    assert not is_palette_image(get_palette_colors("white-hot")[LEVELS])
    assert not is_palette_image(scene[0])


def test_real_photos_of_flames_are_not_false_color(real_data):
    paths = sorted(real_data.glob("evaluate-only/bowfire/images/*"))[::4]
    assert paths
    assert not any(is_palette_image(read_rgb(path)) for path in paths)


def test_palette_is_detected_in_real_images(real_data):
    for pattern, palette in {
        "evaluate-only/flame3/palette/*": "inferno",
        "open/thermal-fire/images/cap_1*": "white-hot",
        "open/thermal-no-fire/0_100*": "white-hot",
    }.items():
        assert {detect_palette(read_tir(path)) for path in real_data.glob(pattern)} == {palette}
