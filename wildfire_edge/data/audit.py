"""Validate every file of a dataset before training starts, and log dataset statistics."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import get_image_size
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.core.threads import map_in_parallel
from wildfire_edge.data.discovery import DiscoveredDataset
from wildfire_edge.data.example import Example
from wildfire_edge.data.labels import MaskFileLabel
from wildfire_edge.data.options import build_class_map_error
from wildfire_edge.data.polygons import PolygonLabel
from wildfire_edge.data.samples import load_example

log = logging.getLogger(__name__)

_THUMBNAIL_SIZE = (16, 16)
_BINS_PER_CHANNEL = 12
_MAX_ERRORS_SHOWN = 8


@dataclass(frozen=True, eq=False)
class AuditedFrame:
    """An example with the statistics computed from its decoded files."""

    example: Example
    sizes: str
    thermal_kind: ThermalKind | None
    fire_fraction: float | None
    """The fraction of pixels labelled as fire. None if the example has no mask."""
    mask_values: tuple[str, ...]
    thumbnail: np.ndarray
    """Zero mean and unit norm, so that the dot product of two thumbnails is their correlation."""
    color_histogram: np.ndarray
    """The square root of the color histogram (unit norm).

    It changes little when the camera pans.
    """


def audit_dataset(
    dataset: DiscoveredDataset, track_progress: ProgressCallback = ignore_progress
) -> list[AuditedFrame]:
    """Decode every example and log a summary. Raise WildfireError if any file is unusable."""
    results = map_in_parallel(_audit_example, dataset.examples)
    frames_or_errors = list(track_progress(results, "Checking data", len(dataset.examples)))
    frames = [item for item in frames_or_errors if isinstance(item, AuditedFrame)]
    errors = [item for item in frames_or_errors if isinstance(item, str)]
    for index, line in enumerate(_format_summary(dataset, frames, len(errors))):
        log.info("%s%s", "  " if index else "", line)
    if errors:
        details = "".join(f"\n  {error}" for error in errors[:_MAX_ERRORS_SHOWN])
        raise WildfireError(f"Fix or remove the {len(errors)} unusable frames:{details}")
    validate_labels((frame.example, frame.mask_values, frame.fire_fraction) for frame in frames)
    return frames


def validate_labels(frames: Iterable[tuple[Example, Sequence[str], float | None]]) -> None:
    """Reject a dataset with several unmapped classes or with inverted masks.

    Each item of `frames` is (example, mask values, fire fraction).
    """
    implicit_classes: dict[tuple[str, str], set[str]] = defaultdict(set)
    mostly_fire = defaultdict(list)
    for example, values, fire_fraction in frames:
        if isinstance(example.label, MaskFileLabel | PolygonLabel) and not example.label.classes:
            implicit_classes[example.dataset_path, example.label.kind].update(values)
            mostly_fire[example.dataset_path].append(
                fire_fraction is not None and fire_fraction > 0.5
            )
    # A dataset can have two classes even if each label has one: smoke in one file, fire in another.
    for (dataset_path, _), class_names in implicit_classes.items():
        if len({"255" if value == "1" else value for value in class_names}) > 1:
            raise build_class_map_error(
                f"{dataset_path}, over all its labels,", sorted(class_names)
            )
    for dataset_path, is_mostly_fire in mostly_fire.items():
        if np.mean(is_mostly_fire) > 0.5:
            raise WildfireError(
                f"Most masks in {dataset_path} mark more than half of the frame as fire, so "
                "they seem to be inverted. Set `classes` to '0=fire,255=background' or '255=fire'."
            )


def _audit_example(example: Example) -> AuditedFrame | str:
    """Return the example's statistics, or an error message if it cannot be loaded."""
    try:
        rgb, tir, thermal, truth = load_example(example)
    except WildfireError as error:
        return str(error)
    sizes = (get_image_size(frame) for frame in (rgb, tir) if frame is not None)
    image = thermal.values if thermal and rgb is None else rgb
    assert image is not None
    step = max(1, min(image.shape[:2]) // 128)
    image = np.atleast_3d(image[::step, ::step])
    resized = cv2.resize(image, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    levels = (image / max(image.max(), 255)).clip(0, 1) * (_BINS_PER_CHANNEL - 1e-3)
    bins = levels.astype(int) @ _BINS_PER_CHANNEL ** np.arange(image.shape[2])
    histogram = np.bincount(bins.ravel(), minlength=_BINS_PER_CHANNEL**3) / bins.size
    thumbnail = np.atleast_3d(resized).mean(axis=2, dtype=np.float32).ravel()
    thumbnail -= thumbnail.mean()
    return AuditedFrame(
        example,
        " + ".join(f"{width}x{height}" for width, height in sizes),
        thermal.units.kind if thermal else None,
        np.count_nonzero(truth.fire) / truth.fire.size if truth else None,
        truth.values if truth else (),
        thumbnail / max(np.linalg.norm(thumbnail), 1e-6),
        np.sqrt(histogram, dtype=np.float32),
    )


def _format_counts(names: Iterable[str]) -> str:
    counts = Counter(names).most_common()
    remainder = f", and {len(counts) - 4} more" if len(counts) > 4 else ""
    return ", ".join(f"{name} ({count})" for name, count in counts[:4]) + remainder


def _format_summary(
    dataset: DiscoveredDataset, frames: Sequence[AuditedFrame], error_count: int
) -> Iterable[str]:
    examples = dataset.examples
    yield f"{dataset.directory}: {len(examples)} frames" + (
        f", {error_count} unusable" if error_count else ""
    )
    yield f"cameras: {_format_counts(example.cameras for example in examples)}"
    yield f"sizes: {_format_counts(frame.sizes for frame in frames)}"
    if kinds := _format_counts(frame.thermal_kind.value for frame in frames if frame.thermal_kind):
        yield f"thermal: {kinds}"
    labels = (
        example.label.kind if example.label else "boxes only" if example.boxes else "none"
        for example in examples
    )
    yield f"labels: {_format_counts(labels)}"
    if values := _format_counts(value for frame in frames for value in frame.mask_values):
        yield f"nonzero mask values: {values}"
    if fractions := [frame.fire_fraction for frame in frames if frame.fire_fraction is not None]:
        fire_frame_count = np.count_nonzero(fractions)
        yield (
            f"fire: in {fire_frame_count} of {len(fractions)} labels, "
            f"{np.mean(fractions):.2%} of their pixels"
        )
    has_pairs = any(example.cameras == "both" for example in examples)
    unpaired = [example.path for example in examples if has_pairs and example.cameras != "both"]
    unmatched = {"unpaired frames": unpaired, "labels with no frame": dataset.orphan_labels}
    for description, paths in (
        unmatched | {"directories skipped": dataset.skipped_directories}
    ).items():
        if paths:
            names = ", ".join(path.name for path in paths[:3])
            yield f"{description}: {len(paths)}, such as {names}"
