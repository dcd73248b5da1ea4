import numpy as np
import pytest

from tests.data.datasets import (
    CELSIUS,
    COCO_POLYGON,
    FIRE,
    GRAY,
    LAYOUTS,
    POLYGON,
    RGB_IMAGE,
    build_coco_json,
    build_labelme_json,
    summarize_examples,
    write_files,
)
from wildfire_edge import WildfireError
from wildfire_edge.data.audit import audit_dataset
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.options import DataOptions
from wildfire_edge.data.samples import load_example


@pytest.mark.parametrize("name", LAYOUTS)
def test_find_examples_reads_each_layout(name, tmp_path):
    files, expected = LAYOUTS[name]
    assert summarize_examples(write_files(tmp_path / "données 1", files)) == expected


def test_label_above_c_labels_temperature_frames(tmp_path):
    write_files(tmp_path, LAYOUTS["FLAME 3"][0])
    assert summarize_examples(tmp_path, label_above_c=150) == [
        ("both", "fire"),
        ("both", "no fire"),
    ]


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        (
            {"images/img_rgb_(1).png": RGB_IMAGE, "images/img_ir_(1).png": GRAY}
            | {"images/img_gt_(1).png": np.where(FIRE, 255, 125 * (GRAY > 200)).astype(np.uint8)},
            "255=fire, 125=background",
        ),
        (
            {"images/1.png": RGB_IMAGE}
            | {"masks/1.png": np.where(FIRE, 1, 255 * (GRAY > 250)).astype(np.uint8)},
            "1=fire,255=ignore",
        ),
        (
            {"images/1.png": RGB_IMAGE}
            | {
                "masks/1.png": 255
                * np.dstack([FIRE, ~FIRE & (GRAY > 200), FIRE & False]).astype("u1")
            },
            "#FF0000=fire,#00ff00=background",
        ),
        (
            {"images/1.jpg": RGB_IMAGE, "labels/1.txt": f"1 {POLYGON}\n0 0 0 1 0 1 .1"}
            | {"labels/classes.txt": "smoke\nfire\n"},
            "fire=fire,smoke=background",
        ),
        (
            {"1.jpg": RGB_IMAGE}
            | {
                "a.json": build_coco_json(
                    [COCO_POLYGON, {"category_id": 4, "bbox": [0, 0, 9, 9]}],
                    ("Fire", "Smoke"),
                    ["1.jpg"],
                )
            },
            {"Fire": "fire", 4: "background"},
        ),
    ],
)
def test_multiple_classes_require_class_map(files, classes, tmp_path):
    write_files(tmp_path, files)
    with pytest.raises(WildfireError, match="`classes`"):
        summarize_examples(tmp_path)
    assert summarize_examples(tmp_path, classes=classes)[0][1] == "fire"


def test_class_indices_that_conflict_are_rejected(tmp_path):
    files = {"images/1.jpg": RGB_IMAGE, "labels/1.txt": f"0 {POLYGON}"}
    write_files(tmp_path / "named", files | {"obj.names": "fire\nsmoke"})
    with pytest.raises(WildfireError, match="class 0 is 'fire'"):
        summarize_examples(tmp_path / "named", classes="1=fire,0=background")
    write_files(tmp_path / "flights/a", files)
    write_files(tmp_path / "flights/b", files | {"labels/1.txt": f"1 {POLYGON}"})
    with pytest.raises(WildfireError, match="contains 0, 1"):
        audit_dataset(find_examples(tmp_path / "flights"))


def test_find_examples_reports_unused_files(tmp_path):
    files = {
        "images/Ridge/1.jpg": RGB_IMAGE,
        "masks/ridge/1.png": FIRE,
        "overlays/1.jpg": RGB_IMAGE,
    }
    files |= {"no fire/2.jpg": RGB_IMAGE, "lake/rgb/3.jpg": RGB_IMAGE, "lake/settings.json": "{}"}
    dataset = find_examples(write_files(tmp_path, files))
    assert sorted(example.path.stem for example in dataset.examples) == ["1", "2", "3"]
    assert [path.name for path in (*dataset.orphan_labels, *dataset.skipped_directories)] == [
        "1.png",
        "overlays",
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images/1.jpg": RGB_IMAGE, "labels/1.txt": "0 8 8 56 12 20 40"}, "1.txt, line 1"),
        ({"images/1.jpg": RGB_IMAGE, "labels/1.txt": "0.5 .5 .5 .1 .1"}, "a class number"),
        (
            {"1.jpg": RGB_IMAGE, "a.json": build_coco_json([], files=["1.jpg"] * 2)},
            "same id or file name",
        ),
        (
            {"1.jpg": RGB_IMAGE, "1.json": build_labelme_json("fire").replace("56", "1e99")},
            "points.1.0",
        ),
        ({"1.jpg": RGB_IMAGE, "1.json": build_labelme_json("smoke")}, "contains smoke"),
        (
            {"1.jpg": RGB_IMAGE, "1.txt": f"0 {POLYGON}", "data.yaml": "names: {'0': smoke}"},
            "contains smoke",
        ),
        (
            {"1.jpg": RGB_IMAGE, "a.json": build_coco_json([{"image_id": 99, **COCO_POLYGON}])},
            "as COCO",
        ),
        ({"rgb/a.jpg": RGB_IMAGE, "tir/b.png": GRAY}, "none match"),
        (
            {
                "1.jpg": RGB_IMAGE,
                "a.json": build_coco_json([COCO_POLYGON]),
                "b.json": build_coco_json([]),
            },
            "both label",
        ),
        (
            {"images/1.jpg": RGB_IMAGE, "labels/1.txt": "", "data.yaml": "names: 2"},
            "list its classes",
        ),
        ({"notes.txt": "x"}, "found notes.txt"),
        (
            {"rgb/1.jpg": RGB_IMAGE, "frames.csv": "name,weather\n1,fog"},
            "any of the columns flight",
        ),
        ({"rgb/1.jpg": RGB_IMAGE, "frames.csv": "name,flight\n2,a"}, "such as 2"),
    ],
)
def test_find_examples_rejects_invalid_data(files, message, tmp_path):
    with pytest.raises(WildfireError, match=message):
        find_examples(write_files(tmp_path, files))


def test_find_examples_infers_metadata_from_directories(tmp_path):
    write_files(tmp_path, {"UAV/night/test/ridge/rgb/1.jpg": RGB_IMAGE, "cover.jpg": RGB_IMAGE})
    example = find_examples(tmp_path).examples[1]
    assert example.source == "uav"
    assert example.lighting == "night"
    assert example.split == "held-out"
    assert example.flight == "ridge"


def test_label_above_c_marks_pixels_at_or_above_threshold(tmp_path):
    write_files(tmp_path, {"tir/1.tiff": CELSIUS})
    (example,) = find_examples(tmp_path, DataOptions(label_above_c=300)).examples
    assert np.array_equal(load_example(example).truth.fire, CELSIUS >= 300)
