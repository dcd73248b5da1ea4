"""Read COCO and LabelMe annotation files."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.rig import MAX_FRAME_SIDE
from wildfire_edge.core.text_io import MIB, read_text
from wildfire_edge.data.options import ClassMap
from wildfire_edge.data.polygons import (
    Annotation,
    LabelShape,
    build_annotations,
    compute_bounding_box,
)

MAX_JSON_BYTES = 1024 * MIB
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64).view(float).reshape(-1, 2)

_ImageSide = Annotated[int, Field(gt=0, le=MAX_FRAME_SIDE)]
_PixelCoordinate = Annotated[float, Field(ge=-MAX_FRAME_SIDE, le=2 * MAX_FRAME_SIDE)]


class _AnnotationModel(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _CocoImage(_AnnotationModel):
    id: str
    file_name: str
    width: _ImageSide
    height: _ImageSide


class _CocoRle(_AnnotationModel):
    size: tuple[int, int]
    counts: Annotated[str, Field(pattern="^[0-o]*[0-O]$")] | list[NonNegativeInt]


class _CocoObject(_AnnotationModel):
    image_id: str
    category_id: int
    bbox: list[_PixelCoordinate] = Field(default_factory=list)
    segmentation: list[list[_PixelCoordinate]] | _CocoRle | None = None


class _CocoCategory(_AnnotationModel):
    id: int
    name: str


class _CocoFile(_AnnotationModel):
    images: list[_CocoImage]
    annotations: list[_CocoObject]
    categories: list[_CocoCategory]


class _LabelMeShape(_AnnotationModel):
    label: str
    points: Annotated[list[tuple[_PixelCoordinate, _PixelCoordinate]], Field(min_length=1)]
    shape_type: str | None = None


class _LabelMeFile(_AnnotationModel):
    shapes: list[_LabelMeShape]
    width: _ImageSide = Field(alias="imageWidth")
    height: _ImageSide = Field(alias="imageHeight")


@contextmanager
def _open_json_document(path: Path, required_keys: set[str]) -> Iterator[dict[str, Any] | None]:
    """Yield the parsed document, or None if it lacks `required_keys`."""
    try:
        document = json.loads(read_text(path, "annotation file", MAX_JSON_BYTES))
        yield document if isinstance(document, dict) and required_keys <= document.keys() else None
    except (ValueError, RecursionError) as error:
        reason = format_validation_error(error)[:300]
        raise WildfireError(f"Cannot read {path} as COCO or LabelMe labels: {reason}.") from error


def read_coco(path: Path, classes: ClassMap) -> dict[Path, Annotation] | None:
    """Return annotations by image file name, or None if `path` is not a COCO file."""
    with _open_json_document(path, {"images", "annotations"}) as document:
        if document is None:
            return None
        coco = _CocoFile.model_validate(document)
        images = {image.id: image for image in coco.images}
        files = {
            key: Path(PureWindowsPath(image.file_name).as_posix()) for key, image in images.items()
        }
        if len(set(files.values())) < len(coco.images):
            raise ValueError("two images have the same id or file name, as in merged datasets")
        shapes = defaultdict(list)
        for annotation in coco.annotations:
            if annotation.image_id not in images:
                raise ValueError(
                    f"an annotation is for image {annotation.image_id}, which is not listed"
                )
            shapes[annotation.image_id].append(
                _convert_coco_shape(annotation, images[annotation.image_id])
            )
    sizes = {files[image.id]: (image.width, image.height) for image in coco.images}
    names = {category.id: category.name.strip() for category in coco.categories}
    return build_annotations(
        {files[key]: shapes[key] for key in files}, names, classes, path, sizes
    )


def _convert_coco_shape(annotation: _CocoObject, image: _CocoImage) -> LabelShape:
    size, segmentation = (image.width, image.height), annotation.segmentation
    if isinstance(segmentation, _CocoRle):
        is_complete = (
            isinstance(segmentation.counts, str) or sum(segmentation.counts) == size[0] * size[1]
        )
        if segmentation.size != size[::-1] or not is_complete:
            raise ValueError(f"the run-length mask size does not match {image.file_name}")
        return LabelShape(annotation.category_id, (0, 0, 1, 1), rle=segmentation.model_dump())
    polygons = tuple(
        np.reshape(coordinates, (-1, 2)) / size
        for coordinates in segmentation or ()
        if len(coordinates) >= 6
    )
    if not polygons and len(annotation.bbox) != 4:
        raise ValueError(f"an annotation of {image.file_name} has no polygon and no box")
    corners = polygons or [np.reshape(annotation.bbox, (2, 2)).cumsum(axis=0) / size]
    return LabelShape(annotation.category_id, compute_bounding_box(corners), polygons)


def read_labelme(files: Iterable[Path], root: Path, classes: ClassMap) -> dict[Path, Annotation]:
    """Return annotations by label file. Skip JSON files that are not LabelMe files."""
    documents = {}
    for path in files:
        with _open_json_document(path, {"shapes"}) as document:
            if document is not None:
                documents[path] = _LabelMeFile.model_validate(document)

    def get_class_name(shape: _LabelMeShape) -> str:
        return shape.label.strip().casefold()

    names = sorted({get_class_name(shape) for file in documents.values() for shape in file.shapes})
    sizes = {path: (file.width, file.height) for path, file in documents.items()}
    frames = {
        path: [
            _convert_labelme_shape(shape, names.index(get_class_name(shape)), sizes[path])
            for shape in file.shapes
        ]
        for path, file in documents.items()
    }
    return build_annotations(frames, dict(enumerate(names)), classes, root, sizes)


def _convert_labelme_shape(
    shape: _LabelMeShape, category: int, size: tuple[int, int]
) -> LabelShape:
    """Convert a polygon or circle to a polygon, and any other shape to its bounding box."""
    points = np.array(shape.points)
    shape_type = (shape.shape_type or "polygon").strip().casefold()
    if shape_type == "circle":
        points = points[0] + np.linalg.norm(points[-1] - points[0]) * _UNIT_CIRCLE
    is_polygon = shape_type in ("polygon", "circle") and len(points) > 2
    return LabelShape(
        category, compute_bounding_box([points / size]), (points / size,) if is_polygon else ()
    )
