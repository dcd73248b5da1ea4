"""Find the examples in a directory tree, and infer their metadata from directory names."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Rig
from wildfire_edge.data.example import Example
from wildfire_edge.data.frames_csv import FRAMES_CSV, SPLITS, apply_frames_csv
from wildfire_edge.data.labels import NoFireLabel, ThresholdLabel
from wildfire_edge.data.layouts import LayoutScan, find_role_directories, list_entries, read_layout
from wildfire_edge.data.options import DataOptions
from wildfire_edge.imaging.image_validation import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

RUN_SETTINGS, RUN_SPLIT = "settings.json", "split.json"
RUN_SCRATCH = "scratch"
RUN_MARKER = f"{RUN_SCRATCH}/made-by-wf-train"
_MAX_DEPTH = 6
_METADATA_BY_DIRECTORY_NAME: dict[str, dict[str, Any]] = {
    **{name: {"split": split} for name, split in SPLITS.items()},
    **{name: {"source": name} for name in ("uav", "ground")},
    **{name: {"lighting": name} for name in ("day", "night")},
    "fire": {},
    "nofire": {},
}


@dataclass(frozen=True)
class DiscoveredDataset:
    """The examples under one directory, and the files that were not used."""

    directory: Path
    examples: list[Example]
    orphan_labels: list[Path]
    """Labels with no frame."""
    skipped_directories: list[Path]
    """Directories of images that match no layout."""


def find_examples(
    directory: Path, options: DataOptions | None = None, input_size: Size | None = None
) -> DiscoveredDataset:
    """Find all examples under a directory, without decoding any image.

    `input_size` is the resize target if `options.stretch` is set. Raise WildfireError if there is
    no example or an annotation file is invalid.
    """
    options, directory = options or DataOptions(), directory.resolve()
    scan = _scan_directory(directory, options, Rig(), _MAX_DEPTH)
    if not scan.examples:
        entry_names = ", ".join(path.name for path in list(list_entries(directory).values())[:8])
        raise WildfireError(
            f"Expected {directory} to contain frames, as rgb/, tir/ or both next to masks/, or in "
            f"another layout of docs/data.md; found {entry_names or 'nothing'}."
        )
    examples = []
    for metadata_path, example in scan.examples:
        example = _add_directory_metadata(example, metadata_path, directory)
        if example.tir and not example.label and options.label_above_c is not None:
            example = replace(example, label=ThresholdLabel(options.label_above_c))
        units = options.tir_units or example.rig.tir.units
        stretch_to = input_size if options.stretch else None
        examples.append(
            replace(example, units=units, stretch_to=stretch_to, dataset_path=str(directory))
        )
    return DiscoveredDataset(directory, examples, scan.orphan_labels, scan.skipped_directories)


def find_evaluation_examples(
    directories: Iterable[Path], options: DataOptions, input_size: Size
) -> list[Example]:
    """Return each dataset's validation and test examples, or all of them if it has no split."""
    examples = []
    for directory in directories:
        dataset = find_examples(directory, options, input_size)
        held_out = [example for example in dataset.examples if example.split == "held-out"]
        if held_out and len(held_out) < len(dataset.examples):
            log.info("Scoring only the val and test splits of %s.", dataset.directory)
        examples += held_out or dataset.examples
        if orphans := dataset.orphan_labels:
            log.warning("%d labels have no frame, such as %s", len(orphans), orphans[0])
    return examples


def contains_images(directory: Path) -> bool:
    """Return whether the directory tree contains an image file."""
    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in directory.rglob("[!.]*"))


def _scan_directory(directory: Path, options: DataOptions, rig: Rig, depth: int) -> LayoutScan:
    entries = list_entries(directory)
    rig = Rig.load(entries["rig.yaml"]) if "rig.yaml" in entries else rig
    scan = read_layout(directory, options.classes) or LayoutScan()
    scan.examples = [
        (metadata_path, replace(example, rig=rig)) for metadata_path, example in scan.examples
    ]
    roles = find_role_directories(directory)
    scanned = {*roles.values(), *{example.path.parent for _, example in scan.examples}}
    scanned_names = {part for path in scanned for part in path.relative_to(directory).parts[:1]}
    for child in entries.values() if depth else ():
        if not child.is_dir() or child.name in scanned_names or _is_training_run(child):
            continue
        # Other images next to rgb/ or masks/ may be overlays or converted copies of the frames.
        if roles and not (
            _normalize_name(child.name) in _METADATA_BY_DIRECTORY_NAME
            or find_role_directories(child)
        ):
            scan.skipped_directories += [child] if contains_images(child) else []
            continue
        child_scan = _scan_directory(child, options, rig, depth - 1)
        scan.examples += child_scan.examples
        scan.orphan_labels += child_scan.orphan_labels
        scan.skipped_directories += child_scan.skipped_directories
    if FRAMES_CSV in entries and scan.examples:
        metadata_paths, examples = zip(*scan.examples, strict=True)
        scan.examples = list(
            zip(metadata_paths, apply_frames_csv(examples, entries[FRAMES_CSV]), strict=True)
        )
    return scan


def _is_training_run(directory: Path) -> bool:
    return (directory / RUN_SETTINGS).exists() and (
        (directory / RUN_SPLIT).exists() or (directory / RUN_MARKER).exists()
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _add_directory_metadata(example: Example, metadata_path: Path, root: Path) -> Example:
    """Fill unset fields from directory names. An unrecognized name identifies a flight."""
    metadata: dict[str, Any] = {}
    flight_parts = []
    for part in metadata_path.relative_to(root).parts:
        word = _normalize_name(part)
        metadata |= _METADATA_BY_DIRECTORY_NAME.get(word, {})
        flight_parts += [] if word in _METADATA_BY_DIRECTORY_NAME else [part]
    metadata["flight"] = "/".join(flight_parts) or None
    if _normalize_name(metadata_path.name) == "nofire" and not example.boxes:
        metadata["label"] = NoFireLabel()
    return replace(
        example, **{key: value for key, value in metadata.items() if getattr(example, key) is None}
    )
