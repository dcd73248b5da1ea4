import json

import cv2
import numpy as np
from pycocotools import mask as coco

from tests.support.helpers import compute_iou
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.options import DataOptions
from wildfire_edge.data.samples import load_example
from wildfire_edge.imaging.image_io import write_image

RNG = np.random.default_rng(0)
RGB_IMAGE = RNG.integers(0, 255, (48, 64, 3), np.uint8)
GRAY = RGB_IMAGE[..., 0].copy()
TRIANGLE = np.array([[8, 8], [56, 12], [20, 40]])
FIRE = cv2.fillPoly(np.zeros((48, 64), np.uint8), [TRIANGLE * 16 - 8], 1, shift=4).view(bool)
CELSIUS = np.where(FIRE, RNG.uniform(200, 400, FIRE.shape), 20 + GRAY / 50).astype(np.float32)
POLYGON = " ".join(f"{value:.4f}" for value in (TRIANGLE / (64, 48)).ravel())


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            write_image(directory / name, content)
        else:
            (directory / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
    return directory


def summarize_examples(directory, **options):
    """Return (cameras, label category) for each example."""

    def classify_label(example):
        truth = load_example(example).truth
        if truth is None:
            return "boxes" if example.boxes else None
        return (
            "no fire"
            if not truth.fire.any()
            else "fire"
            if compute_iou(truth.fire, FIRE) > 0.88
            else "?"
        )

    return [
        (example.cameras, classify_label(example))
        for example in find_examples(directory, DataOptions(**options)).examples
    ]


def build_coco_json(annotations, names=("fire",), files=("1.jpg", "2.jpg")):
    return json.dumps(
        {
            "images": [
                {"id": 7 * index, "file_name": name, "width": 64, "height": 48}
                for index, name in enumerate(files)
            ],
            "annotations": [
                {"image_id": 0, "category_id": 3, **annotation} for annotation in annotations
            ],
            "categories": [{"id": 3 + index, "name": name} for index, name in enumerate(names)],
        }
    )


def build_labelme_json(*labels, shape_type="polygon"):
    shape = {"points": TRIANGLE.tolist(), "shape_type": shape_type}
    shapes = [{"label": label, **shape} for label in labels]
    return json.dumps({"shapes": shapes, "imageWidth": 64, "imageHeight": 48, "imageData": None})


COCO_POLYGON = {"segmentation": [TRIANGLE.ravel().tolist()]}
COCO_RLE = coco.encode(np.asfortranarray(FIRE))
LAYOUTS = {
    "plain": (
        {"rgb/1.jpg": RGB_IMAGE, "tir/1.tiff": CELSIUS, "masks/1.png": FIRE},
        [("both", "fire")],
    ),
    "some masks": (
        {
            "images/1.jpg": RGB_IMAGE,
            "images/2.jpg": RGB_IMAGE,
            "masks/2_mask.png": FIRE,
            "Thumbs.db": "x",
        },
        [("rgb", None), ("rgb", "fire")],
    ),
    "FLAME 1": (
        {"Images/image_0.jpg": RGB_IMAGE, "Masks/image_0.png": FIRE.view(np.uint8)},
        [("rgb", "fire")],
    ),
    "FLAME 1 by class": (
        {"Training/Fire/a.jpg": RGB_IMAGE, "Training/No_Fire/a.jpg": RGB_IMAGE},
        [("rgb", None), ("rgb", "no fire")],
    ),
    "FLAME 2": (
        {
            **{f"254p RGB Images/254p RGB Frame ({index}).jpg": RGB_IMAGE for index in (1, 10)},
            **{f"254p Thermal Images/254p Thermal Frame ({index}).jpg": GRAY for index in (1, 10)},
            "Frame Pair Labels.txt": "Labels\r\n\r\nFirst\tLast\r\n1\t9\tNY\r\n10\t12\tY\tN\r\n",
        },
        [("both", "no fire"), ("both", None)],
    ),
    "FLAME 3": (
        {
            f"{kind}/{part}": content
            for kind in ("Fire", "No Fire")
            for part, content in {
                "RGB/Raw/00001.JPG": b"not read",
                "RGB/Corrected FOV/00001.jpg": RGB_IMAGE,
                "Thermal/Raw JPG/00001.JPG": b"not read",
                "Thermal/Celsius TIFF/00001.tiff": CELSIUS,
            }.items()
        },
        [("both", None), ("both", "no fire")],
    ),
    "Corsican": (
        {"001_rgb.png": RGB_IMAGE, "001_nir.png": GRAY, "001_gt.png": FIRE}
        | {"002_rgb.png": RGB_IMAGE, "002_gt.png": FIRE},
        [("both", "fire"), ("rgb", "fire")],
    ),
    "DJI": (
        {"images/DJI_1_W.jpg": RGB_IMAGE, "images/DJI_1_T.jpg": GRAY, "masks/DJI_1.png": FIRE},
        [("both", "fire")],
    ),
    "Rui": ({"rgb/1.png": RGB_IMAGE, "ir/1.png": GRAY, "masks/1.png": FIRE}, [("both", "fire")]),
    "D-Fire": (
        {f"train/images/{index}.jpg": RGB_IMAGE for index in "abc"}
        | {"train/labels/a.txt": "1 .5 .5 .2 .2\n0 .5 .2 .2 .2", "train/labels/b.txt": ""},
        [("rgb", None), ("rgb", "no fire"), ("rgb", None)],
    ),
    "YOLO": (
        {f"images/train/{index}.jpg": RGB_IMAGE for index in "abcd"}
        | {
            "labels/train/a.txt": f"\ufeff0 {POLYGON}\r\n\r\n",
            "labels/train/b.txt": f"0 {POLYGON}\n0 .5 .5 .1 .1",
            "labels/train/c.txt": "0 .1 .1 .5 .1 .5 .5 .1 .5 .1 .1",
            "labels/train/d.txt": "",
            "data.yaml": "names: [Fire]",
        },
        [("rgb", "fire"), ("rgb", "boxes"), ("rgb", "boxes"), ("rgb", "no fire")],
    ),
    "YOLO from Notepad": (
        {"a.jpg": RGB_IMAGE, "a.TXT": f"0 {POLYGON}".encode("utf-16")}
        | {
            "b.jpg": RGB_IMAGE,
            "b.txt": "".encode("utf-16"),
            "classes.txt": "Fire".encode("utf-16"),
        },
        [("rgb", "fire"), ("rgb", "no fire")],
    ),
    **{
        f"LabelMe in {labels}": (
            {f"{frames}/{name}.jpg": RGB_IMAGE for name in "abcd"}
            | {f"{labels}/a.json": build_labelme_json("Fire", "fire "), f"{labels}/d.json": "{}"}
            | {f"{labels}/b.json": build_labelme_json("fire", shape_type="rectangle")}
            | {f"{labels}/c.json": build_labelme_json()},
            [("rgb", "fire"), ("rgb", "boxes"), ("rgb", "no fire"), ("rgb", None)],
        )
        for frames, labels in ((".", "."), ("images", "images"), ("images", "labels"))
    },
    **{
        f"LabelMe {shape_type!r}": (
            {"a.jpg": RGB_IMAGE, "a.json": build_labelme_json("fire", shape_type=shape_type)},
            [("rgb", "fire")],
        )
        for shape_type in ("Polygon", "POLYGON", "polygon ")
    },
    "COCO": (
        {"val2017/1.jpg": RGB_IMAGE, "val2017/2.jpg": RGB_IMAGE}
        | {"annotations/instances_val2017.json": build_coco_json([COCO_POLYGON])},
        [("rgb", "fire"), ("rgb", "no fire")],
    ),
    "COCO RLE": (
        {"train/1.jpg": RGB_IMAGE, "train/2.jpg": RGB_IMAGE}
        | {
            "train/_annotations.coco.json": build_coco_json(
                [
                    {"segmentation": {"size": [48, 64], "counts": COCO_RLE["counts"].decode()}},
                    {"image_id": 7, "bbox": [1, 2, 30, 20], "segmentation": []},
                ]
            )
        },
        [("rgb", "fire"), ("rgb", "boxes")],
    ),
}
