"""16-bit rasters, temperature tables and their classification by content."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from tests.support.flir_files import encode_fff, write_flir_rjpeg
from tests.support.sample_images import GRAY_IMAGE, RGB_IMAGE
from wildfire_edge import WildfireError, read_rgb, read_tir
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.imaging.file_probe import probe_image_file
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.imaging.image_validation import apply_orientation
from wildfire_edge.imaging.palettes import get_palette_colors
from wildfire_edge.imaging.tagged_array import get_embedded_units

CELSIUS = np.random.default_rng(0).normal(20, 12, (40, 48)).round(2)
CELSIUS[10:14, 20:24] = 449.9
COUNTS = ((CELSIUS + 273.15) / 0.04).round().astype(np.uint16)
ALPHA = np.where(np.arange(48) < 6, 0, 65535).astype(np.uint16) * np.ones((40, 1), np.uint16)
MASKED_COUNTS = np.where(ALPHA > 0, COUNTS, np.nan)
ALPHA_OPTIONS = {"photometric": "minisblack", "extrasamples": ["unassalpha"]}


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "zstd"])
@pytest.mark.parametrize("layout", [{}, {"tile": (16, 16)}, {"bigtiff": True, "byteorder": ">"}])
@pytest.mark.parametrize("planar_config", ["contig", "separate"])
def test_tiff_with_alpha_keeps_16_bits_and_marks_transparent_pixels(
    compression, layout, planar_config
):
    bands = np.stack([COUNTS, ALPHA], axis=0 if planar_config == "separate" else 2)
    options = {"compression": compression, "planarconfig": planar_config, **layout}
    tifffile.imwrite("a.tif", bands, **options, **ALPHA_OPTIONS)
    pixels = read_tir("a.tif")
    assert np.array_equal(pixels, MASKED_COUNTS, equal_nan=True)
    assert get_embedded_units(pixels).kind is ThermalKind.COUNTS
    assert probe_image_file(Path("a.tif")) == "radiometric"


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_gray_rgba_image_keeps_16_bits_and_marks_transparent_pixels(name):
    pixels = np.dstack([COUNTS, COUNTS, COUNTS, ALPHA])
    (cv2.imwrite if name == "a.png" else tifffile.imwrite)(name, pixels)
    assert np.array_equal(read_tir(name), MASKED_COUNTS, equal_nan=True)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float16", "float32", "float64"])
def test_tiff_nodata_value_becomes_nan(dtype):
    values = np.where(ALPHA > 0, CELSIUS, 999).astype(dtype)
    tifffile.imwrite("a.tif", values, extratags=[(42113, "s", 0, "999")])
    expected = np.where(ALPHA > 0, values.astype(np.float32), np.nan)
    assert np.array_equal(read_tir("a.tif"), expected, equal_nan=True)


def test_tiff_with_a_second_data_band_is_rejected():
    options = ALPHA_OPTIONS | {"extrasamples": ["unspecified"]}
    tifffile.imwrite("a.tif", np.dstack([COUNTS, COUNTS]), **options)
    with pytest.raises(WildfireError, match="2 bands"):
        read_tir("a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_apply_orientation_matches_pillow(orientation):
    image = Image.fromarray(GRAY_IMAGE)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    assert np.array_equal(apply_orientation(GRAY_IMAGE, orientation), expected)


@pytest.mark.parametrize(
    ("name", "tags", "step_k", "expected_scale"),
    [
        ("IRX_0001.TIFF", [], 0.1, 0.1),
        ("a.tif", [(271, "s", 0, "Autel Robotics")], 0.1, 0.1),
        ("a.tif", [(700, "B", None, b"<Camera:TlinearGain>0.04</Camera:TlinearGain>")], 0.04, 0.04),
        ("a.tif", [(700, "B", None, b'Camera:TlinearGain="0.00"')], 0.04, None),
        ("IRX_0001.TIFF", [], 0.02, None),
        ("a.tif", [], 0.1, None),
    ],
)
def test_tiff_units_come_from_metadata(name, tags, step_k, expected_scale):
    values = ((CELSIUS + 273.15) / step_k).round().astype(np.uint16)
    tifffile.imwrite(name, values, extratags=tags)
    pixels = read_tir(name)
    units = get_embedded_units(pixels)
    assert np.array_equal(pixels, values)
    assert (units and units.scale) == expected_scale


def format_rows(delimiter=",", prefix="", suffix=""):
    return "".join(
        prefix.format(index) + delimiter.join(f"{value:.2f}" for value in row) + suffix + "\n"
        for index, row in enumerate(CELSIUS)
    )


CSV_VARIANTS = {
    "plain": format_rows(),
    "tabs": format_rows("\t"),
    "aligned": format_rows("   ", "  "),
    "decimal comma": format_rows(";").replace(".", ","),
    "quoted decimal comma": format_rows('"|"', '"', '"').replace(".", ",").replace("|", ","),
    "trailing delimiter": format_rows(suffix=",") + "\n\n",
    "pandas": "," + ",".join(map(str, range(48))) + "\n" + format_rows(prefix="{},"),
    "R": ",".join(f'"V{index + 1}"' for index in range(48)) + "\n" + format_rows(),
    "title": "File:,a.jpg\nEmissivity:,0.95\nUnit:,°C\n\nFrame 1" + format_rows(prefix=","),
    "padded title": "Unit: °C" + "," * 47 + "\n" + format_rows(),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_csv_variants_give_the_same_frame(variant, encoding):
    Path("a.csv").write_text(CSV_VARIANTS[variant], encoding, newline="\r\n")
    assert np.array_equal(read_tir("a.csv"), CELSIUS.astype(np.float32))
    assert probe_image_file(Path("a.csv")) == "radiometric"


def test_csv_title_sets_fahrenheit():
    Path("a.csv").write_text("Temperature [°F]\n" + format_rows(), "utf-8")
    assert get_embedded_units(read_tir("a.csv")).to_celsius(212) == pytest.approx(100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_rows()[:-100], "line 40 has 3\\d cells"),
        (format_rows().replace("449.90", "hot"), "line 11 has 'hot'"),
        ("pitch," * 47 + "yaw\n" + format_rows(), "line 1 has column names"),
        ("1,2,3\n" * 50, "at least 8x8"),
    ],
    ids=["truncated", "text cell", "flight log", "three columns"],
)
def test_invalid_csv_is_rejected_with_its_cause(text, message):
    Path("a.csv").write_text(text)
    assert probe_image_file(Path("a.csv")) is None
    with pytest.raises(WildfireError, match=message):
        read_tir("a.csv")


@pytest.mark.parametrize(
    "array", [CELSIUS, COUNTS.astype(">u2"), CELSIUS[None], np.asfortranarray(CELSIUS)]
)
def test_npy_frame_is_read_regardless_of_suffix(array):
    with Path("a.png").open("wb") as file:
        np.save(file, array)
    assert np.array_equal(read_tir("a.png"), array.squeeze())
    with pytest.raises(WildfireError, match="not swapped"):
        read_rgb("a.png")


class CreatesFileWhenUnpickled:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def encode_npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_npy(np.array([CreatesFileWhenUnpickled()])), "Python objects"),
        (encode_npy(np.array([CreatesFileWhenUnpickled()]))[128:], "its format is not"),
        (encode_npy(CELSIUS)[:-8], "truncated"),
        (encode_npy(np.zeros((2, 8, 8))), "Save each frame"),
    ],
    ids=["object array", "pickle", "truncated", "stack"],
)
def test_invalid_npy_is_rejected_and_never_unpickled(content, message):
    Path("a.npy").write_bytes(content)
    assert probe_image_file(Path("a.npy")) is None
    with pytest.raises(WildfireError, match=message):
        read_tir("a.npy")
    assert not Path("unpickled").exists()


def test_probe_classifies_files_by_content():
    write_image(Path("counts.png"), COUNTS)
    write_flir_rjpeg("flir.jpg", CELSIUS.clip(max=140))
    write_image(Path("inferno.jpg"), get_palette_colors("inferno")[GRAY_IMAGE])
    write_image(Path("photo.jpg"), RGB_IMAGE)
    write_image(Path("gray.png"), GRAY_IMAGE)
    Path("recording.seq").write_bytes(encode_fff(CELSIUS.clip(max=140)))
    Path("truncated.tif").write_bytes(b"II*\0\xff\xff")
    expected = {
        "counts.png": "radiometric",
        "flir.jpg": "radiometric",
        "inferno.jpg": "palette",
        "photo.jpg": "photo",
        "gray.png": "unknown",
        "recording.seq": None,
        "truncated.tif": None,
    }
    assert {name: probe_image_file(Path(name).rename("file")) for name in expected} == expected
