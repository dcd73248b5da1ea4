"""Telling thermal images from photos by their content."""

import cv2
import numpy as np
import pytest

from wildfire_edge.imaging.file_probe import probe_image_file
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.imaging.palettes import is_palette_image


@pytest.mark.parametrize("name", ["WINTER", "SPRING", "COOL", "PARULA", "VIRIDIS"])
def test_image_in_an_unknown_palette_is_thermal(name, scene, tmp_path):
    levels = cv2.equalizeHist(scene[1].clip(0, 60).astype(np.uint8) * 4)
    image = cv2.applyColorMap(levels, getattr(cv2, f"COLORMAP_{name}"))[..., ::-1]
    write_image(tmp_path / "0001.jpg", image)
    assert not is_palette_image(image)
    assert probe_image_file(tmp_path / "0001.jpg") == "palette"


def test_real_photos_are_seldom_classified_as_thermal(real_data):
    paths = sorted(real_data.glob("open/[aef]*/**/*.jpg"))[1::6]
    contents = [probe_image_file(path) for path in paths]
    assert len(paths) > 400
    assert contents.count("palette") <= 0.01 * len(paths)
