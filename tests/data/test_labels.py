import cv2
import numpy as np
import pytest
from PIL import Image

from tests.data.datasets import COCO_POLYGON, FIRE, RGB_IMAGE, build_coco_json, write_files
from tests.support.helpers import compute_iou
from wildfire_edge import WildfireError
from wildfire_edge.data.audit import audit_dataset
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.labels import read_mask
from wildfire_edge.imaging.image_io import write_image


def test_smoke_class_is_not_read_as_fire(tmp_path):
    smoke = FIRE * np.uint8(125)
    write_files(
        tmp_path / "a",
        {"rgb/1.png": RGB_IMAGE, "rgb/2.png": RGB_IMAGE, "masks/1.png": FIRE, "masks/2.png": smoke},
    )
    with pytest.raises(WildfireError, match="125, 255"):
        audit_dataset(find_examples(tmp_path / "a"))
    write_files(
        tmp_path / "b",
        {"1.jpg": RGB_IMAGE, "a.json": build_coco_json([COCO_POLYGON], ["smoke"], ["1.jpg"])},
    )
    with pytest.raises(WildfireError, match="contains smoke"):
        find_examples(tmp_path / "b")
    write_files(
        tmp_path, {"three.jpg": np.where(np.arange(64) < 30, 125, 255 * FIRE).astype(np.uint8)}
    )
    with pytest.raises(WildfireError, match="other levels"):
        read_mask(tmp_path / "three.jpg")
    truth = read_mask(tmp_path / "three.jpg", {"125": "background", "255": "fire"})
    assert compute_iou(truth.fire, FIRE & (np.arange(64) >= 30)) > 0.97


def test_read_mask_is_independent_of_encoding(tmp_path):
    mask_0_1 = Image.fromarray(FIRE.astype(np.uint8))
    mask_0_255 = mask_0_1.point(lambda value: 255 * value)
    images = {
        "1.png": mask_0_1,
        "2.png": mask_0_255,
        "3.jpg": mask_0_255,
        "4.png": mask_0_255.convert("RGBA"),
    }
    images["5.png"] = Image.merge(
        "RGBA", [*Image.new("RGB", mask_0_1.size, "red").split(), mask_0_255]
    )
    images["6.png"], images["7.tif"] = Image.fromarray(FIRE), Image.fromarray(FIRE.astype("f4"))
    for number, palette in enumerate([(0, 0, 0, 128, 0, 0), (255, 255, 255, 255, 0, 0), (0,) * 6]):
        images[f"palette{number}.png"] = mask_0_1.convert("P")
        images[f"palette{number}.png"].putpalette(palette)
    for name, image in images.items():
        image.save(tmp_path / name)
        assert np.array_equal(read_mask(tmp_path / name).fire, FIRE), name

    Image.new("RGBA", mask_0_1.size, (255, 0, 0, 0)).save(tmp_path / "clear.png")
    assert not read_mask(tmp_path / "clear.png").fire.any()
    write_image(tmp_path / "smooth.png", cv2.GaussianBlur(np.asarray(mask_0_255), (5, 5), 1))
    assert compute_iou(read_mask(tmp_path / "smooth.png").fire, FIRE) > 0.97
