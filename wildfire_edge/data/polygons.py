"""Rasterize polygon labels and read YOLO label files.

A frame gets a mask only if every fire in it has a polygon or a run-length mask.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.text_io import read_text
from wildfire_edge.core.yaml_io import read_yaml
from wildfire_edge.data.example import Box, GroundTruth, Label
from wildfire_edge.data.labels import NoFireLabel
from wildfire_edge.data.options import FIRE_CLASS_NAMES, ClassMap, ClassRole, build_class_map_error
from wildfire_edge.imaging.thermal_frame import ThermalFrame

log = logging.getLogger(__name__)

_YOLO_NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")
_COORDINATE_TOLERANCE = 0.05  # labelling tools allow points slightly outside the frame


class LabelShape(NamedTuple):
    """One annotated object."""

    category: int
    box: Box
    polygons: tuple[np.ndarray, ...] = ()
    """The vertices of each polygon: (points, 2), normalized to [0, 1]."""
    rle: dict[str, Any] | None = None
    """The COCO run-length encoding, if any."""

    @property
    def is_segmented(self) -> bool:
        """Whether the shape defines a mask. An axis-aligned four-corner polygon is only a box."""
        return bool(self.rle) or any(
            len(np.unique(points[:, 0])) > 2 or len(np.unique(points[:, 1])) > 2 or len(points) == 3
            for points in self.polygons
        )


class Annotation(NamedTuple):
    """One frame's label, or its bounding boxes if it has no mask."""

    label: Label | None
    boxes: tuple[Box, ...] = ()


@dataclass(frozen=True)
class PolygonLabel:
    """A label made of polygons or run-length masks."""

    fire: Sequence[LabelShape]
    ignored: Sequence[LabelShape]
    size: Size | None
    """The frame size stated in the annotation file."""
    classes: ClassMap
    kind = "polygons"

    def load_truth(self, size: Size, thermal: ThermalFrame | None) -> GroundTruth:
        """Rasterize the shapes. Fire takes precedence over ignored regions."""
        fire, ignored = (
            _rasterize_shapes(shapes, self.size or size) for shapes in (self.fire, self.ignored)
        )
        class_names = tuple({f"class {shape.category}" for shape in self.fire if not self.size})
        return GroundTruth(fire, ignored & ~fire if self.ignored else None, class_names)


def _rasterize_shapes(shapes: Iterable[LabelShape], size: Size) -> np.ndarray:
    with require_extra("polygons", "Reading polygons"):
        from pycocotools import mask as coco
    width, height = size
    combined = np.zeros((height, width), bool)
    for shape in shapes:
        if shape.rle:
            is_compressed = isinstance(shape.rle["counts"], str)
            rle = shape.rle if is_compressed else coco.frPyObjects(shape.rle, height, width)
        else:
            corners = np.array(shape.box)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
            polygons = [(points * size).ravel().tolist() for points in shape.polygons or [corners]]
            rle = coco.merge(coco.frPyObjects(polygons, height, width))
        try:
            mask = coco.decode(rle)
            # Truncated run lengths leave the rest of the mask uninitialized.
            if np.count_nonzero(mask) != coco.area(rle):
                raise ValueError
        except ValueError as error:
            raise WildfireError(
                "A COCO run-length mask is corrupt. Export the labels again."
            ) from error
        combined |= mask != 0
    return combined


def build_annotations(
    frames: Mapping[Path, Sequence[LabelShape]],
    names: Mapping[int, str],
    classes: ClassMap,
    location: Path,
    sizes: Mapping[Path, Size],
) -> dict[Path, Annotation]:
    """Convert each frame's shapes to an Annotation.

    `names` maps category indices to class names, and `location` is shown in errors. Raise
    WildfireError if a class is ambiguous or `classes` contradicts its name.
    """
    shapes = [shape for frame_shapes in frames.values() for shape in frame_shapes]
    class_names = {
        category: names.get(category, str(category)).casefold()
        for category in sorted({shape.category for shape in shapes})
    }
    roles: dict[int, ClassRole | None] = {
        category: classes.get(name) or classes.get(str(category))
        for category, name in class_names.items()
    }
    if (
        not classes
        and len(class_names) == 1
        and all(name.isdigit() or name in FIRE_CLASS_NAMES for name in class_names.values())
    ):
        roles = dict.fromkeys(class_names, "fire")
    for category, name in class_names.items():
        is_known = name in FIRE_CLASS_NAMES or name == "smoke"
        if (
            classes
            and is_known
            and name not in classes
            and (roles[category] == "fire") != (name in FIRE_CLASS_NAMES)
        ):
            raise build_class_map_error(
                f"{location}, whose class {category} is '{name}',", class_names.values()
            )
    if None in roles.values():
        error = build_class_map_error(location, class_names.values())
        if classes or any(shape.is_segmented for shape in shapes):
            raise error
        log.info("%s Its boxes are ignored until then.", error)
        return {
            frame: Annotation(None if frame_shapes else NoFireLabel())
            for frame, frame_shapes in frames.items()
        }

    def build_annotation(frame: Path) -> Annotation:
        fire, ignored = (
            [shape for shape in frames[frame] if roles[shape.category] == role]
            for role in ("fire", "ignore")
        )
        if not all(shape.is_segmented for shape in fire):
            return Annotation(None, tuple(shape.box for shape in fire))
        return Annotation(
            PolygonLabel(fire, ignored, sizes.get(frame), classes)
            if fire or ignored
            else NoFireLabel()
        )

    return {frame: build_annotation(frame) for frame in frames}


def read_yolo(files: Sequence[Path], root: Path, classes: ClassMap) -> dict[Path, Annotation]:
    """Return annotations by label file.

    Class names come from the nearest class list or data file, searching up to the parent of `root`.
    """
    frames = {path: list(_read_yolo_shapes(path)) for path in files}
    return build_annotations(frames, _read_yolo_names(files[0].parent, root), classes, root, {})


def _read_yolo_names(directory: Path, root: Path) -> dict[int, str]:
    for ancestor in (
        candidate
        for candidate in (directory, *directory.parents)
        if candidate.is_relative_to(root.parent)
    ):
        for path in filter(Path.exists, (ancestor / name for name in _YOLO_NAME_FILES)):
            if path.suffix == ".yaml":
                document = read_yaml(path, "YOLO data file")
                names = document.get("names") if isinstance(document, dict) else None
            else:
                names = read_text(path, "list of classes").splitlines()
            if not isinstance(names, dict | list):
                raise WildfireError(f"Expected {path} to list its classes under 'names'.")
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(key): str(name).strip() for key, name in pairs if str(key).isdecimal()}
    return {}


def _read_yolo_shapes(path: Path) -> Iterable[LabelShape]:
    for line_number, line in enumerate(read_text(path, "label file").splitlines(), start=1):
        if not line.strip():
            continue
        try:
            category, *values = map(float, line.split())
            points = np.array(values).reshape(-1, 2)
            is_inside = (np.abs(points - 0.5) <= 0.5 + _COORDINATE_TOLERANCE).all()
            if len(points) < 2 or not is_inside or category != abs(int(category)):
                raise ValueError
            if len(points) == 2:
                center, half_size = points[0], points[1] / 2
                yield LabelShape(
                    int(category),
                    compute_bounding_box([np.array([center - half_size, center + half_size])]),
                )
            else:
                yield LabelShape(int(category), compute_bounding_box([points]), (points,))
        except (ValueError, OverflowError) as error:
            raise WildfireError(
                f"{path}, line {line_number}: expected a class number and then a box or x y pairs "
                f"from 0 to 1; found {line[:40]!r}."
            ) from error


def compute_bounding_box(polygons: Sequence[np.ndarray]) -> Box:
    """Return the bounding box of normalized (points, 2) polygons, clipped to [0, 1]."""
    points = np.concatenate(polygons).clip(0, 1)
    return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
