"""Thermal files in cameras' formats, from the file to the result."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from tests.support.thermal_sweep import convert_to_levels
from wildfire_edge import Segmenter, observe, open_feed, read_tir
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.imaging.palettes import get_palette_colors

CELSIUS = np.random.default_rng(0).normal(20, 1.5, (256, 320))
CELSIUS[100:112, 200:212] = np.linspace(300, 449.9, 144).reshape(12, 12)
LEVELS = (255 * (CELSIUS - CELSIUS.min()) / np.ptp(CELSIUS)).astype(np.uint8)


def segment_files(*, tir_units=None, **sources):
    with Segmenter(backend="cpu", tir_units=tir_units) as segmenter:
        return [observation.result for observation in observe(segmenter, open_feed(**sources))]


def is_all_clear(result):
    return result.state == "ok" and not result.shows_fire


def test_orthophoto_gives_a_hot_spot_and_coverage_excludes_transparent_pixels():
    alpha = np.full(CELSIUS.shape, 65535)
    alpha[:, :80] = 0
    bands = np.dstack([((CELSIUS + 273.15) / 0.04).round(), alpha]).astype(np.uint16)
    options = {"photometric": "minisblack", "extrasamples": ["unassalpha"], "tile": (128, 128)}
    tifffile.imwrite("a.tif", bands, compression="zlib", **options)
    (result,) = segment_files(tir="a.tif", tir_units="scale=0.04,offset=-273.15")
    assert result.hot_spots[0].peak_c == pytest.approx(449.9, abs=0.05)
    assert result.seen.mean() == pytest.approx(0.75, abs=0.02)
    assert not result.seen[:, :10].any()
    assert segment_files(tir="a.tif")[0].shows_fire


@pytest.mark.parametrize("name", ["a.csv", "a.npy", "IRX_0001.TIFF"])
def test_temperature_file_gives_a_hot_spot_with_no_options(name):
    np.savetxt("a.csv", CELSIUS, "%.2f", ",")
    np.save("a.npy", CELSIUS)
    tifffile.imwrite("IRX_0001.TIFF", ((CELSIUS + 273.15) * 10).round().astype(np.uint16))
    with Segmenter(backend="cpu") as segmenter:
        direct_result = segmenter(tir=read_tir(name))
    for result in (*segment_files(tir=name), direct_result):
        assert result.hot_spots[0].peak_c == pytest.approx(449.9, abs=0.1)


def test_black_hot_image_shows_its_fire_if_tagged_and_is_degraded_otherwise():
    exif = Image.Exif()
    exif[ExifTags.Base.Make], exif[ExifTags.Base.ImageDescription] = "DJI", "BlackHot"
    Image.fromarray(~LEVELS).save("tagged.jpg", exif=exif)
    Image.fromarray(~LEVELS).save("untagged.jpg")
    assert segment_files(tir="tagged.jpg")[0].shows_fire
    assert "tir_palette_unknown" in segment_files(tir="untagged.jpg")[0].flags


@pytest.mark.parametrize("palette", ["inferno", "rainbow"])
def test_palette_image_passed_as_rgb_gives_no_all_clear(palette):
    terrain = np.linspace(20, 90, LEVELS.shape[1]).astype(np.uint8)
    write_image(Path("a.jpg"), get_palette_colors(palette)[np.maximum(LEVELS, terrain)])
    assert "rgb_false_color" in segment_files(rgb="a.jpg")[0].flags


def test_real_dji_rjpegs_are_read_and_only_an_engine_exhaust_is_hot(real_data):
    paths = sorted((real_data / "formats/dji-rjpeg").iterdir())
    results = dict(zip(paths, segment_files(tir=paths[0].parent), strict=True))
    assert all(result.state == "ok" for result in results.values())
    peaks_c = {
        path.stem: result.hot_spots[0].peak_c
        for path, result in results.items()
        if result.shows_fire
    }
    assert peaks_c == {"H30T_2": pytest.approx(160.2, abs=0.1)}


def test_real_on_screen_text_is_not_fire(real_data):
    (result,) = segment_files(tir=real_data / "formats/failing/on-screen-text/wall.bmp")
    assert is_all_clear(result)


def test_real_hot_iron_clips_have_one_palette(real_data):
    paths = sorted((real_data / "evaluate-only/fire-palette-clips").iterdir())[::3]
    results = [result for path in paths for result in segment_files(tir=path)]
    assert {result.tir_units.palette for result in results} == {"hot-iron"}
    assert not any(map(is_all_clear, results))


def test_real_fire_in_black_hot_gives_no_all_clear(real_data):
    paths = sorted((real_data / "evaluate-only/flame3/celsius").iterdir())
    assert paths
    with Segmenter(backend="cpu") as segmenter:
        for index, path in enumerate(paths * 6):
            levels, agc = convert_to_levels(read_tir(path), np.random.default_rng(index))
            segmenter.expect("tir")
            assert not is_all_clear(segmenter(tir=~levels)), (path.name, agc)
