"""Pairing the images of one or two directories."""

from pathlib import Path

import pytest
from PIL import ExifTags, Image

from tests.support.sample_images import GRAY_IMAGE, RGB_IMAGE
from wildfire_edge import Pairing, WildfireError, open_feed
from wildfire_edge.imaging.image_io import write_image


def test_open_feed_splits_memory_card_directory_by_filename(caplog):
    for index in (1, 2):
        for view, pixels in (("W", RGB_IMAGE), ("Z", ~RGB_IMAGE), ("T", GRAY_IMAGE)):
            write_image(Path(f"card/DJI_2024051710301{index}_000{index}_{view}.png"), pixels)

    def list_pairs(**sources):
        return [
            (pair.name[-3:], pair.has_frame("rgb"), pair.has_frame("tir"))
            for pair in open_feed(**sources)
        ]

    assert list_pairs(rgb="card", tir="card")[:2] == [("1_W", True, True), ("1_Z", True, False)]
    assert list_pairs(tir="card") == [("1_T", False, True), ("2_T", False, True)]
    assert [name for name, *_ in list_pairs(rgb="card")] == ["1_W", "1_Z", "2_W", "2_Z"]
    assert "Excluded from `rgb`" in caplog.text


def test_time_pairing_gives_unique_names_to_files_with_equal_stems():
    for camera, pixels, second in (("rgb", RGB_IMAGE, 10), ("tir", GRAY_IMAGE, 40)):
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {
            ExifTags.Base.DateTimeOriginal: f"2026:08:01 12:00:{second}",
            ExifTags.Base.SubsecTimeOriginal: "5\0\0",
        }
        Path(camera).mkdir()
        Image.fromarray(pixels).save(f"{camera}/1.jpg", exif=exif)
    feed = open_feed("rgb", "tir", None, Pairing(folders_by="time"))
    assert [pair.name for pair in feed] == ["1", "1~2"]


def test_open_feed_rejects_filenames_that_indicate_swapped_cameras():
    for name in ("DJI_1_T.png", "DJI_1_V.png"):
        write_image(Path(name), GRAY_IMAGE)
    with pytest.raises(WildfireError, match="named as thermal"):
        open_feed("DJI_1_T.png", "DJI_1_V.png")
