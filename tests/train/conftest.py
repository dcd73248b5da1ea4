import pytest

from wildfire_edge.imaging.image_io import write_image


@pytest.fixture
def dataset(tmp_path, scene):
    for index, (top, left) in enumerate([(230, 190), (280, 180), (280, 300), (0, 0)]):
        for name, image in zip(("rgb/{}.jpg", "tir/{}.tiff", "masks/{}.png"), scene, strict=True):
            write_image(tmp_path / "data" / name.format(index), image[top:, left:][:96, :128])
    return tmp_path / "data"
