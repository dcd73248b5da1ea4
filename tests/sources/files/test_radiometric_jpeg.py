"""FLIR and DJI radiometric JPEGs as thermal sources."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support.flir_files import write_flir_rjpeg
from tests.support.helpers import run_cli
from wildfire_edge import WildfireError, read_rgb, read_tir
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.imaging.tagged_array import get_embedded_units

CELSIUS = np.linspace(-10, 150, 600).reshape(20, 30)


def test_read_tir_converts_to_celsius_and_applies_orientation():
    actual = read_tir(write_flir_rjpeg("a.jpg", CELSIUS, orientation=6))
    assert actual == pytest.approx(np.rot90(CELSIUS, -1), abs=0.05)


@pytest.mark.parametrize("truncate_at", [10, 70, 500, 1200])
def test_read_tir_rejects_truncated_radiometric_data(truncate_at):
    with pytest.raises(WildfireError, match=r"a\.jpg"):
        read_tir(write_flir_rjpeg("a.jpg", CELSIUS, truncate_at=truncate_at))


def test_read_tir_reads_real_radiometric_jpegs(real_data):
    directory = real_data / "formats/radiometric-jpeg"
    e40, xt2 = read_tir(directory / "flir_e40.jpg"), read_tir(directory / "dji_xt2.jpg")
    # The reference values are from the flyr package.
    assert (e40.min(), e40.max()) == pytest.approx((17.88, 24.70), abs=0.05)
    assert xt2.shape == (512, 640)
    assert xt2.dtype == np.float32
    assert 15 < xt2.min() < xt2.max() < 100
    assert "4 ok" in run_cli("run", "--tir", directory)


def write_dji_rjpeg(path, plane, model, *, make="DJI", description="default", orientation=1):
    """Write a JPEG with `plane` split across APP3 segments, and a preview of another size."""
    content = plane.astype("<u2").tobytes()
    chunks = [content[start : start + 65532] for start in range(0, len(content), 65532)]
    segments = b"".join(b"\xff\xe3" + struct.pack(">H", len(chunk) + 2) + chunk for chunk in chunks)
    exif = Image.Exif()
    exif[ExifTags.Base.Make], exif[ExifTags.Base.Model] = make, model + "\0\0"
    exif[ExifTags.Base.ImageDescription], exif[ExifTags.Base.Orientation] = description, orientation
    Image.new("RGB", (80, 64)).save(path, exif=exif, extra=segments)
    return path


def build_kelvin_plane(shape=(512, 640)):
    """Return 20 °C terrain with a 450 °C fire, in 1/64 K quantized to 1/16 K."""
    celsius = np.random.default_rng(0).normal(20, 1, shape)
    celsius[100:120, 200:230] = 450
    return ((celsius + 273.15) * 16).round().astype(np.uint16) * 4


@pytest.mark.parametrize("model", ["M30T", "M3T", "M4T", "MAVIC2-ENTERPRISE-ADVANCED"])
def test_dji_plane_in_kelvin_is_read_as_celsius(model):
    plane = build_kelvin_plane()
    path = write_dji_rjpeg("a.jpg", plane, model, description="BlackHot", orientation=3)
    assert np.allclose(read_tir(path), plane[::-1, ::-1] / 64 - 273.15, atol=1e-3)
    with pytest.raises(WildfireError, match="not swapped"):
        read_rgb(path)


@pytest.mark.parametrize(
    ("model", "plane"),
    [
        ("ZH20T", build_kelvin_plane()),
        ("future model", build_kelvin_plane((1024, 1280))),
        ("M30T", build_kelvin_plane() // 4),
        ("M30T", build_kelvin_plane() // 16 * 4),
    ],
)
def test_dji_plane_with_unknown_scale_is_read_as_counts(model, plane):
    pixels = read_tir(write_dji_rjpeg("a.jpg", plane, model))
    assert np.array_equal(pixels, plane)
    assert get_embedded_units(pixels).kind is ThermalKind.COUNTS


def test_app3_segments_of_other_files_are_ignored():
    other_maker = write_dji_rjpeg("a.jpg", build_kelvin_plane(), "M3T", make="Canon")
    other_size = write_dji_rjpeg("b.jpg", build_kelvin_plane()[:100], "M3T")
    assert read_rgb(other_maker).shape == read_rgb(other_size).shape == (64, 80, 3)


def test_dji_palette_name_stays_attached_to_views_but_not_to_arithmetic():
    pixels = read_tir(write_dji_rjpeg("a.jpg", np.zeros(0), "M4T", description="BlackHot"))
    assert get_embedded_units(pixels[4:, 4:].copy()).palette == "black-hot"
    assert get_embedded_units(255 - pixels) is None
    assert get_embedded_units(pixels.astype(np.float32)) is None
    assert type(pixels.max()) is np.uint8
