"""Image files as sources: each is read correctly, or rejected with the cause."""

import struct
import tracemalloc
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support.flir_files import write_flir_rjpeg
from tests.support.helpers import read_frame_log, run_cli, write_video
from tests.support.sample_images import (
    CELSIUS_IMAGE,
    COUNTS_IMAGE,
    FULL_RANGE_COUNTS,
    GRAY_IMAGE,
    RGB_IMAGE,
)
from wildfire_edge import Rig, WildfireError, open_feed, read_rgb, read_tir
from wildfire_edge.imaging.image_io import encode_image, write_image

JPEG_BYTES = encode_image(RGB_IMAGE, ".jpg")


def test_read_tir_preserves_16_bit_and_float_values():
    celsius = FULL_RANGE_COUNTS.astype(np.float32) / 100
    write_image(Path("a.png"), FULL_RANGE_COUNTS)
    write_image(Path("b.png"), np.dstack([FULL_RANGE_COUNTS] * 3))
    Image.fromarray(FULL_RANGE_COUNTS.astype(">u2")).save("c.tif")
    Image.fromarray(celsius).save("d é.TIFF", compression="tiff_lzw")
    for name in ("a.png", "b.png", "c.tif"):
        assert np.array_equal(read_tir(name), FULL_RANGE_COUNTS), name
    assert np.array_equal(read_tir("d é.TIFF"), celsius)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff"])
def test_readers_apply_exif_orientation(name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    gray = cv2.resize((FULL_RANGE_COUNTS[:3, :5] >> 8).astype(np.uint8), (50, 30))
    Image.fromarray(gray).save(name, exif=exif)
    for pixels in (read_rgb(name), read_tir(name)):
        assert np.abs(np.atleast_3d(pixels)[..., 0] - np.rot90(gray, -1).astype(int)).max() < 12


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff"])
@pytest.mark.parametrize("kept_fraction", [0, 0.6])
def test_readers_reject_truncated_file(scene, name, kept_fraction):
    path = Path(name)
    write_image(path, scene[0])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    for read_image in (read_rgb, read_tir):
        with pytest.raises(WildfireError, match=name):
            read_image(path)


def test_read_tir_rejects_multipage_tiff_but_accepts_thumbnail():
    cv2.imwritemulti("stack.tif", [FULL_RANGE_COUNTS, FULL_RANGE_COUNTS])
    cv2.imwritemulti("thumbnail.tif", [FULL_RANGE_COUNTS, FULL_RANGE_COUNTS[:8, :8]])
    assert np.array_equal(read_tir("thumbnail.tif"), FULL_RANGE_COUNTS)
    with pytest.raises(WildfireError, match="several pages"):
        read_tir("stack.tif")


@pytest.mark.parametrize(
    ("mode", "name"),
    [("CMYK", "a.JPG"), ("CMYK", "a.tif"), ("RGBA", "a.png"), ("RGBA", "a.webp"), ("P", "a.bmp")],
)
def test_readers_convert_any_color_mode(mode, name):
    for read_image, pixels in ((read_rgb, RGB_IMAGE), (read_tir, np.dstack([GRAY_IMAGE] * 3))):
        image = Image.fromarray(pixels)
        image.convert(mode, palette=Image.Palette.ADAPTIVE).save(name, quality=95)
        assert np.abs(read_image(name) - pixels.astype(int)).mean() < 12


def test_readers_detect_format_and_dtype_from_content():
    Path("counts.jpg").write_bytes(encode_image(COUNTS_IMAGE, ".png"))
    write_image(Path("rgb48.tif"), RGB_IMAGE * np.uint16(257))
    write_image(Path("float64.tif"), CELSIUS_IMAGE.astype(np.float64))
    assert np.array_equal(read_tir("counts.jpg"), COUNTS_IMAGE)
    assert np.array_equal(read_rgb("rgb48.tif"), RGB_IMAGE)
    assert np.array_equal(read_tir("float64.tif"), CELSIUS_IMAGE)


@pytest.mark.parametrize("optimize", [False, True])  # An optimized file is mostly zero bytes.
def test_read_tir_accepts_mostly_uniform_jpeg(optimize):
    image = Image.new("L", (1024, 1024))
    image.paste(Image.fromarray(GRAY_IMAGE), (864, 904))
    image.save("a.jpg", optimize=optimize)
    assert read_tir("a.jpg").shape == (1024, 1024, 3)


def encode_pages(name, *pages, **options):
    first_page, *other_pages = map(Image.fromarray, pages)
    first_page.save(name, save_all=True, append_images=other_pages, **options)
    return Path(name).read_bytes()


def build_png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 0, 0, 0, 0)
    header = b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + struct.pack(">I", zlib.crc32(chunk))
    return header + b"\0\0\0\0IDAT"


def build_truncated_mp4():
    return write_video(Path("b.mp4"), [RGB_IMAGE], 9, None, "mpeg4").read_bytes()[:900]


def zero_1024_bytes(content, offset):
    return content[:offset] + bytes(1024) + content[offset + 1024 :]


def build_corrupt_tiff():
    return zero_1024_bytes(encode_pages("b.tif", GRAY_IMAGE, compression="tiff_lzw"), 8)


@pytest.mark.parametrize("camera", ["rgb", "tir"])
@pytest.mark.parametrize(
    ("name", "build_content", "message"),
    [
        ("a.jpg", bytes, "it is empty"),
        ("a.mp4", bytes, "it is empty"),
        ("a.jpg", lambda: JPEG_BYTES[:2000] + bytes(50_000), "truncated"),
        ("a.jpg", lambda: zero_1024_bytes(JPEG_BYTES, 2000), "part of it is lost"),
        ("a.tif", build_corrupt_tiff, "a.tif"),
        ("a.tif", lambda: encode_pages("b.tif", RGB_IMAGE[:30, :40], RGB_IMAGE), "several pages"),
        ("a.png", lambda: encode_pages("b.png", RGB_IMAGE, ~RGB_IMAGE), "animation"),
        ("a.DNG", lambda: encode_pages("b.tif", RGB_IMAGE), "DNG is not read: convert it to JPEG"),
        ("a.irg", lambda: JPEG_BYTES, "convert it to float TIFF"),
        ("a.txt", lambda: b"Ridge, second flight\n" * 300, "unsupported format"),
        ("a.MP4", build_truncated_mp4, "no index"),
        ("a.y4m", lambda: b"YUV4MPEG2 W17000 H16 F9:1\nFRAME\n", "over the limit"),
        ("a.y4m", lambda: b"YUV4MPEG2 W14000 H14000 F9:1\nFRAME\n", "over the limit"),
        ("a.png", lambda: build_png_header(17_000, 10), "over the limit of 16384"),
        ("a.png", lambda: build_png_header(13_000, 13_000), "160 megapixels"),
        ("a.png", lambda: build_png_header(16_000, 16_000), "160 megapixels"),
    ],
)
def test_open_feed_reports_cause_of_unreadable_file(camera, name, build_content, message):
    Path(name).write_bytes(build_content())
    with pytest.raises(WildfireError, match=message):  # noqa: PT012
        pair = next(iter(open_feed(**{camera: name})))
        raise WildfireError(*pair.error_messages or [""])


@pytest.mark.parametrize(("name", "read_file"), [("a.tif", read_tir), ("rig.yaml", Rig.load)])
def test_oversized_file_is_rejected_before_reading(name, read_file):
    with Path(name).open("wb") as file:
        file.truncate(2**30 + 1)
    tracemalloc.start()
    with pytest.raises(WildfireError, match=r"over 1024 MiB|up to 256 KiB"):
        read_file(name)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**20


def test_wf_run_accepts_48_megapixel_photo(scene):
    photo = cv2.resize(scene[0], (8000, 6000), interpolation=cv2.INTER_NEAREST)
    write_image(Path("a.jpg"), photo, 60)
    write_image(Path("a.tif"), scene[1])
    run_cli("run", "--rgb", "a.jpg", "--tir", "a.tif", "--out", "out")
    assert read_frame_log(Path("out"))[0]["state"] == "ok"
    assert Image.open("out/masks/a.png").size == (8000, 6000)


def test_read_rgb_rejects_thermal_files():
    write_image(Path("a.png"), np.dstack([COUNTS_IMAGE] * 3))
    for path in ("a.png", write_flir_rjpeg(Path("a.jpg"), CELSIUS_IMAGE[:20, :30])):
        with pytest.raises(WildfireError, match="not swapped"):
            read_rgb(path)
