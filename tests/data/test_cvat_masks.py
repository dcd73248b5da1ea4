import numpy as np
import pytest

from tests.data.datasets import FIRE, RGB_IMAGE, summarize_examples, write_files
from wildfire_edge import WildfireError
from wildfire_edge.data.discovery import find_examples

SMOKE = ~FIRE & (np.arange(64) < 6)
LABEL_MAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nFire:250,50,83::\nsmoke:9,9,9::\n"


def write_export(directory, *, label_map=LABEL_MAP, background=(0, 0, 0), smoke=False, fire=True):
    """Write a frame with the requested classes and a frame with only background."""
    empty = np.full((*FIRE.shape, 3), background, np.uint8)
    mask = empty.copy()
    mask[FIRE & fire], mask[SMOKE & smoke] = (250, 50, 83), (9, 9, 9)
    files = {"labelmap.txt": label_map, "ImageSets/Segmentation/default.txt": "a\nb\n"}
    for name, image in ("a", mask), ("b", empty):
        files[f"JPEGImages/{name}.jpg"] = RGB_IMAGE
        files[f"SegmentationClass/{name}.png"] = files[f"SegmentationObject/{name}.png"] = image
    return write_files(directory, files)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label_map": "\ufeff" + LABEL_MAP.replace("\n", "\r\n")},
        {"label_map": LABEL_MAP.replace("0,0,0", "255,255,255"), "background": (255, 255, 255)},
    ],
)
def test_cvat_export_pairs_frames_with_class_masks(options, tmp_path):
    expected = [("rgb", "fire"), ("rgb", "no fire")]
    assert summarize_examples(write_export(tmp_path, **options)) == expected


@pytest.mark.parametrize(("fire", "expected"), [(True, "fire"), (False, "no fire")])
def test_cvat_smoke_class_requires_class_map(fire, expected, tmp_path):
    write_export(tmp_path, smoke=True, fire=fire)
    with pytest.raises(WildfireError, match="contains smoke"):
        summarize_examples(tmp_path)
    assert summarize_examples(tmp_path, classes="fire=fire,smoke=background")[0][1] == expected


def test_cvat_subsets_set_the_split(tmp_path):
    subsets = {"ImageSets/Segmentation/Train.txt": "a\n", "ImageSets/Segmentation/Test.txt": "b\n"}
    examples = find_examples(write_files(write_export(tmp_path), subsets)).examples
    assert [example.split for example in examples] == ["train", "held-out"]


@pytest.mark.parametrize(
    ("label_map", "message"),
    [
        ("fire:1,2,3::", "#fa3253, which labelmap.txt does not list"),
        ("fire:red::", "line 1: expected NAME:R,G,B"),
        ("fire:256,0,0::", "line 1: expected NAME:R,G,B"),
        ("fire:250,50,83::\nsmoke:250,50,83::", "have the same color"),
    ],
)
def test_cvat_export_rejects_invalid_label_map(label_map, message, tmp_path):
    with pytest.raises(WildfireError, match=message):
        summarize_examples(write_export(tmp_path, label_map=label_map))
