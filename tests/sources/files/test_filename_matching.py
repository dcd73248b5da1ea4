"""Listing image files and matching them by filename."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge import WildfireError
from wildfire_edge.sources.files.filename_matching import list_images, match_by_name


@pytest.mark.parametrize(
    ("rgb", "tir", "is_pair"),
    [
        ("Frame 1.JPG", "frame 1.tiff", True),
        ("DJI_0007_W.JPG", "DJI_0007_T.JPG", True),
        ("DJI_20240517103012_0002_W.JPG", "DJI_20240517103013_0002_T.JPG", True),
        ("DJI_20240517103012_0002_W.JPG", "DJI_20240518103012_0002_T.JPG", False),
        ("MAX_0001.JPG", "IRX_0001.TIFF", True),
        ("254p RGB Frame (3).jpg", "254p Thermal Frame (3).jpg", True),
        ("cafe\u0301.jpg", "caf\u00e9.png", True),
        ("frame1.jpg", "frame10.tiff", False),
        ("north_1.jpg", "south_1.tiff", False),
    ],
)
def test_match_by_name_follows_camera_naming_conventions(rgb, tir, is_pair):
    assert bool(match_by_name([Path(rgb)], [Path(tir)])) == is_pair


@given(st.sets(st.integers(0, 30)), st.sets(st.integers(0, 30)))
def test_match_by_name_is_unaffected_by_missing_files(rgb_indices, tir_indices):
    rgb = {index: Path(f"{index}_W.jpg") for index in rgb_indices}
    tir = {index: Path(f"{index}_T.tif") for index in tir_indices}
    matches = match_by_name(list(rgb.values()), list(tir.values()))
    assert matches == {rgb[index]: tir[index] for index in rgb_indices & tir_indices}


def test_list_images_sorts_naturally_and_skips_hidden_and_sidecar_files(tmp_path):
    for name in ("f10.PNG", "f2.png", "._f2.png", "Thumbs.db"):
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == ["f2.png", "f10.PNG"]


def test_list_images_rejects_duplicate_stems(tmp_path):
    for name in ("f2.png", "f2.tiff"):
        (tmp_path / name).touch()
    with pytest.raises(WildfireError, match="share a name"):
        list_images(tmp_path)
