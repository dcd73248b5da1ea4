"""Read the supported dataset directory layouts, which docs/data.md describes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.text_io import read_text
from wildfire_edge.data.cvat_masks import LABEL_MAP_FILE, LabelMapMask, read_label_map
from wildfire_edge.data.example import Example, Split
from wildfire_edge.data.frames_csv import SPLITS
from wildfire_edge.data.json_labels import read_coco, read_labelme
from wildfire_edge.data.labels import MaskFileLabel, NoFireLabel
from wildfire_edge.data.options import ClassMap
from wildfire_edge.data.polygons import Annotation, read_yolo
from wildfire_edge.imaging.image_validation import IMAGE_SUFFIXES
from wildfire_edge.sources.files.filename_matching import (
    infer_role,
    list_images,
    match_by_name,
    tokenize_stem,
)

# Directory names by role, in priority order: the FLAME 3 and FLAME 2 names first.
ROLE_DIRECTORIES = {
    "rgb": ("rgb/corrected fov", "254p rgb images", "rgb", "images", "jpegimages"),
    "tir": (
        "thermal/celsius tiff",
        "254p thermal images",
        "tir",
        "celsius",
        "thermal",
        "ir",
        "nir",
    ),
    "mask": ("masks", "gt", "labels", "segmentationclass"),
}
_FLAME2_LABELS = "frame pair labels.txt"


@dataclass
class LayoutScan:
    """The result of scanning a directory."""

    examples: list[tuple[Path, Example]] = field(default_factory=list)
    """(metadata path, example) pairs. The metadata path of `a/images/val/1.jpg` is `a/val`."""
    orphan_labels: list[Path] = field(default_factory=list)
    """Labels with no frame."""
    skipped_directories: list[Path] = field(default_factory=list)
    """Directories of images that match no layout."""


def list_entries(directory: Path) -> dict[str, Path]:
    """Return the directory's non-hidden entries by case-folded name."""
    entries = sorted(directory.iterdir()) if directory.is_dir() else []
    return {
        path.name.casefold(): path
        for path in entries
        if not path.name.startswith((".", "__MACOSX"))
    }


def find_role_directories(directory: Path) -> dict[str, Path]:
    """Return the subdirectory for each role ("rgb", "tir", "mask") that exists."""

    def resolve_name(name: str) -> Path | None:
        path: Path | None = directory
        for part in name.split("/"):
            path = list_entries(path).get(part) if path else None
        return path if path and path.is_dir() else None

    candidates = {
        role: next(filter(None, map(resolve_name, names)), None)
        for role, names in ROLE_DIRECTORIES.items()
    }
    return {role: path for role, path in candidates.items() if path}


def read_layout(directory: Path, classes: ClassMap) -> LayoutScan | None:
    """Read the first layout that matches. Return None if none does at this level."""
    return (
        _read_coco_layout(directory, classes)
        or _read_role_layout(directory, classes)
        or _read_flat_layout(directory, classes)
    )


def _list_images_if_any(directory: Path | None) -> list[Path]:
    entries = list_entries(directory).values() if directory else ()
    has_images = any(path.suffix.lower() in IMAGE_SUFFIXES for path in entries)
    return list_images(directory) if directory and has_images else []


def _walk_directories(directory: Path) -> Iterator[Path]:
    yield directory
    for child in filter(Path.is_dir, list_entries(directory).values()):
        yield from _walk_directories(child)


def _match_examples(
    rgb_paths: Sequence[Path], tir_paths: Sequence[Path], annotations: Mapping[Path, Annotation]
) -> tuple[list[Example], list[Path]]:
    """Match frames and labels by name. Return the examples and the unmatched label paths."""
    tir_by_rgb = match_by_name(rgb_paths, tir_paths)
    if rgb_paths and tir_paths and not tir_by_rgb:
        raise WildfireError(
            f"Frames pair by file name, and none match: there are {rgb_paths[0]} "
            f"and {tir_paths[0]}."
        )
    paired = set(tir_by_rgb.values())
    examples = [Example(rgb, tir_by_rgb.get(rgb)) for rgb in rgb_paths]
    examples += [Example(None, tir) for tir in tir_paths if tir not in paired]
    labels = match_by_name([example.path for example in examples], list(annotations))
    labelled = [
        replace(example, **annotations[labels[example.path]]._asdict())
        if example.path in labels
        else example
        for example in examples
    ]
    return labelled, sorted(set(annotations) - set(labels.values()))


def _build_mask_annotations(
    files: Iterable[Path], classes: ClassMap, label_map: Mapping[int, str] | None = None
) -> dict[Path, Annotation]:
    if label_map:
        return {path: Annotation(LabelMapMask(path, label_map, classes)) for path in files}
    return {path: Annotation(MaskFileLabel(path, classes)) for path in files}


def _read_voc_splits(directory: Path) -> dict[str, Split]:
    """Return the split of each frame name in ImageSets/Segmentation/{train,val,test}.txt."""
    return {
        name.strip(): SPLITS[path.stem.casefold()]
        for path in _list_label_files(directory / "ImageSets/Segmentation")
        if path.stem.casefold() in SPLITS
        for name in read_text(path, "list of frames").splitlines()
    }


def _list_label_files(directory: Path, suffix: str = ".txt") -> list[Path]:
    entries = list_entries(directory).items()
    return [path for name, path in entries if name.endswith(suffix) and name != "classes.txt"]


def _read_role_layout(directory: Path, classes: ClassMap) -> LayoutScan | None:
    """Read rgb/, tir/ and masks/ or labels/, which may have parallel subdirectories."""
    roles = find_role_directories(directory)
    cameras = [roles[camera] for camera in ("rgb", "tir") if camera in roles]
    if len(roles) == 1 and cameras and _has_mixed_roles(_list_images_if_any(cameras[0])):
        return _read_flat_layout(cameras[0], classes, directory)
    if not cameras:
        return None
    label_directories = list(_walk_directories(roles["mask"])) if "mask" in roles else []
    is_voc_layout = "mask" in roles and roles["mask"].name.casefold() == "segmentationclass"
    label_map_path = list_entries(directory).get(LABEL_MAP_FILE) if is_voc_layout else None
    label_map = read_label_map(label_map_path) if label_map_path else None
    splits = _read_voc_splits(directory) if is_voc_layout else {}
    labels_by_directory = {
        subdirectory: _build_mask_annotations(_list_images_if_any(subdirectory), classes, label_map)
        for subdirectory in label_directories
    }
    text_files = [
        text_file
        for subdirectory in label_directories
        for text_file in _list_label_files(subdirectory)
    ]
    if text_files and not any(labels_by_directory.values()):
        for text_file, annotation in read_yolo(text_files, directory, classes).items():
            labels_by_directory[text_file.parent][text_file] = annotation
    label_root = roles.get("mask", cameras[0])  # LabelMe saves next to the frames by default
    if not any(labels_by_directory.values()):
        labels_by_directory = {subdirectory: {} for subdirectory in _walk_directories(label_root)}
        files = [
            file
            for subdirectory in labels_by_directory
            for file in _list_label_files(subdirectory, ".json")
        ]
        for file, annotation in read_labelme(files, directory, classes).items():
            labels_by_directory[file.parent][file] = annotation

    scan = LayoutScan()
    for relative_path in sorted(
        {
            subdirectory.relative_to(root)
            for root in roles.values()
            for subdirectory in _walk_directories(root)
        }
    ):
        rgb_paths, tir_paths = (
            _list_images_if_any(roles[camera] / relative_path) if camera in roles else []
            for camera in ("rgb", "tir")
        )
        if "tir" not in roles:
            tir_paths = [path for path in rgb_paths if infer_role(path) == "tir"]
            rgb_paths = [path for path in rgb_paths if infer_role(path) != "tir"]
        annotations = labels_by_directory.get(label_root / relative_path, {})
        examples, orphan_labels = _match_examples(rgb_paths, tir_paths, annotations)
        if frame_labels := list_entries(directory).get(_FLAME2_LABELS):
            examples = _apply_flame2_labels(examples, frame_labels)
        for example in examples:
            split = splits.get((relative_path / example.path.stem).as_posix())
            scan.examples.append((directory / relative_path, replace(example, split=split)))
        scan.orphan_labels += orphan_labels
    return scan


def _has_mixed_roles(image_paths: Iterable[Path]) -> bool:
    return len(set(map(infer_role, image_paths))) > 1


def _read_flat_layout(
    directory: Path, classes: ClassMap, metadata_path: Path | None = None
) -> LayoutScan | None:
    """Read one directory whose file names give the role, as in 001_rgb, 001_nir and 001_gt."""
    by_role = defaultdict(list)
    for path in _list_images_if_any(directory):
        by_role[infer_role(path)].append(path)
    if directory.name.casefold() in ROLE_DIRECTORIES["tir"] and not by_role["tir"]:
        by_role["tir"] = by_role.pop("rgb", [])
    if not (frames := by_role["rgb"] + by_role["tir"]):
        return None
    annotations = _build_mask_annotations(by_role["mask"], classes)
    if not annotations and (
        text_files := list(match_by_name(frames, _list_label_files(directory)).values())
    ):
        annotations = read_yolo(text_files, directory, classes)
    annotations = annotations or read_labelme(
        _list_label_files(directory, ".json"), directory, classes
    )
    examples, orphan_labels = _match_examples(by_role["rgb"], by_role["tir"], annotations)
    return LayoutScan(
        [(metadata_path or directory, example) for example in examples], orphan_labels
    )


def _apply_flame2_labels(examples: Sequence[Example], path: Path) -> list[Example]:
    """Apply FLAME 2's frame-level labels. Only "no fire" determines a pixel mask."""
    rows = re.findall(r"(?im)^[ \t]*(\d{1,9})\s+(\d{1,9})\s+([YN])", read_text(path, "label file"))
    if not rows:
        raise WildfireError(f"Expected lines of first frame, last frame and Y or N in {path}.")
    no_fire_ranges = [
        range(int(first), int(last) + 1) for first, last, fire in rows if fire in "Nn"
    ]

    def has_no_fire(example: Example) -> bool:
        numbers = re.findall(r"\d+", example.path.stem)
        return not example.label and any(
            int(last) in frame_range for last in numbers[-1:] for frame_range in no_fire_ranges
        )

    return [
        replace(example, label=NoFireLabel()) if has_no_fire(example) else example
        for example in examples
    ]


def _read_coco_layout(directory: Path, classes: ClassMap) -> LayoutScan | None:
    entries = list_entries(directory)
    annotation_entries = list_entries(entries["annotations"]) if "annotations" in entries else {}
    files = [
        path
        for name, path in (*entries.items(), *annotation_entries.items())
        if name.endswith(".json")
    ]
    annotations_by_file = {path: frames for path in files if (frames := read_coco(path, classes))}
    if not annotations_by_file:
        return None
    tir_directory = find_role_directories(directory).get("tir")
    tir_paths = (
        [tir for child in _walk_directories(tir_directory) for tir in _list_images_if_any(child)]
        if tir_directory
        else []
    )
    by_name = defaultdict(list)
    for image_path in {
        path for child in _walk_directories(directory) for path in _list_images_if_any(child)
    } - set(tir_paths):
        by_name[image_path.name].append(image_path)
    tir_by_rgb = match_by_name(
        [path for candidates in by_name.values() for path in candidates], tir_paths
    )

    scan = LayoutScan()
    listed_by: dict[Path, Path] = {}
    for file, frames in annotations_by_file.items():
        splits = [word for word in tokenize_stem(file) if word in SPLITS]
        for name, annotation in frames.items():
            candidates = by_name[name.name]
            if len(candidates) > 1:
                candidates = [
                    path for path in candidates if path.parts[-len(name.parts) :] == name.parts
                ]
            if len(candidates) > 1:
                candidates = [
                    path
                    for path in candidates
                    if splits and splits[0] in str(path.relative_to(directory))
                ]
            if len(candidates) == 1:
                if (first_file := listed_by.setdefault(candidates[0], file)) != file:
                    raise WildfireError(f"{first_file} and {file} both label {name}. Remove one.")
                example = Example(candidates[0], tir_by_rgb.get(candidates[0]), *annotation)
                metadata_path = directory.joinpath(
                    *splits[:1], *_get_coco_metadata_parts(candidates[0].relative_to(directory))
                )
                scan.examples.append((metadata_path, example))
            else:
                scan.orphan_labels.append(file / name.name)
    return scan


def _get_coco_metadata_parts(frame: Path) -> Iterator[str]:
    """Yield the frame's directory names, omitting `images` and reducing `val2017` to `val`."""
    for part in frame.parent.parts:
        if (word := part.casefold().rstrip("0123456789")) in SPLITS:
            yield word
        elif part.casefold() not in ROLE_DIRECTORIES["rgb"]:
            yield part
