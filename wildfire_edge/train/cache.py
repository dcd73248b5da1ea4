"""Cache training frames on disk, decoded and resampled to the grid.

Decoding a 4K JPEG takes much longer than a GPU training step.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import safetensors.numpy

from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.core.threads import map_in_parallel
from wildfire_edge.data.example import Example
from wildfire_edge.data.samples import build_example_geometry, load_example, warp_truth_to_grid
from wildfire_edge.imaging.preprocess import align_rgb, align_tir
from wildfire_edge.train.crop_sampling import (
    MaskPredictor,
    find_prediction_errors,
    sample_crop_centers,
)
from wildfire_edge.train.distillation import Teacher

FIRE, LABELLED, HAS_TEACHER, FIRE_FREE, IN_VIEW = 1, 2, 4, 8, 16
"""Bit flags of `CachedFrame.marks`. FIRE_FREE is set on labelled pixels of a fire-free frame."""
_MAX_BYTES_PER_PIXEL = 9


class CachedFrame(NamedTuple):
    """A frame on the grid, cropped to the cameras' coverage. Array field names are file keys."""

    marks: np.ndarray
    units: ThermalUnits | None
    label_camera: CameraName
    rgb: np.ndarray | None = None
    tir: np.ndarray | None = None
    teacher: np.ndarray | None = None
    """The teacher's fire probability, scaled to 0-255."""
    fires: np.ndarray | None = None
    mistakes: np.ndarray | None = None
    """(count, 2) crop centers (x, y) on fires and on prediction errors. None if there are none."""


def get_cache_path(directory: Path, index: int) -> Path:
    """Return the path of the cached frame at `index`."""
    return directory / f"{index}.frame"


def read_cached_frame(path: Path) -> CachedFrame:
    """Memory-map a cached frame."""
    # Torch tensors are memory-mapped, not copied, and a crop reads few of their pages.
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
        images = {name: file.get_tensor(name).numpy() for name in file.keys()}  # noqa: SIM118
    units = ThermalUnits.model_validate_json(metadata["units"]) if "tir" in images else None
    return CachedFrame(units=units, label_camera=metadata["label_camera"], **images)


def fill_cache(
    directory: Path,
    examples: Sequence[Example],
    shard: slice,
    manifest: Manifest,
    teacher: Teacher | None,
    track_progress: ProgressCallback = ignore_progress,
    predict_mask: MaskPredictor | None = None,
) -> None:
    """Cache the examples in this process's `shard`, skipping those already cached.

    The errors of `predict_mask` are stored as crop centers for hard example mining. Raise
    WildfireError if the disk has too little free space.
    """
    directory.mkdir(parents=True, exist_ok=True)
    missing = [
        index
        for index in range(len(examples))[shard]
        if not get_cache_path(directory, index).exists()
    ]
    bytes_per_pixel = _MAX_BYTES_PER_PIXEL if any(examples[index].tir for index in missing) else 5
    required_bytes = (
        len(missing) * (shard.step or 1) * bytes_per_pixel * np.prod(manifest.input_size)
    )
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise WildfireError(
            f"The frame cache needs up to {required_bytes / 1e9:.1f} GB in {directory}, but "
            f"{free_bytes / 1e9:.1f} GB are free. Choose another `output_directory`, or lower the "
            "most_unlabelled setting."
        )

    def write_frame(index: int) -> None:
        encoded = _encode_frame(examples[index], manifest, teacher, predict_mask)
        write_atomically(get_cache_path(directory, index), encoded)

    for _ in track_progress(
        map_in_parallel(write_frame, missing), "Preparing frames", len(missing)
    ):
        pass


def _encode_frame(
    example: Example,
    manifest: Manifest,
    teacher: Teacher | None,
    predict_mask: MaskPredictor | None,
) -> bytes:
    loaded = load_example(example)
    geometry, tables = build_example_geometry(example, loaded, manifest.input_size)
    fire, labelled = warp_truth_to_grid(loaded.truth, tables, manifest.input_size)
    images, metadata = {}, {"label_camera": str(loaded.truth.camera) if loaded.truth else "tir"}
    if tables.rgb and loaded.rgb is not None and manifest.cameras != ("tir",):
        images["rgb"], in_view = align_rgb(loaded.rgb, tables.rgb), tables.rgb.covered
    if tables.tir and loaded.thermal and manifest.cameras != ("rgb",):
        images["tir"], in_view = align_tir(loaded.thermal.values, tables.tir), tables.tir.covered
        units = loaded.thermal.units
        gray_units = ThermalUnits.parse("grey")  # the palette is already inverted to gray levels
        metadata["units"] = (gray_units if units.palette else units).model_dump_json()
    marks = fire * FIRE + labelled * LABELLED + in_view * IN_VIEW
    if loaded.truth and not loaded.truth.fire.any():
        marks += labelled * FIRE_FREE
    if teacher and (targets := teacher.compute_targets(example, loaded, geometry)):
        images["teacher"], marks = targets.probability, marks + targets.valid * HAS_TEACHER
    images["marks"] = (marks * in_view).astype(np.uint8)

    center_masks = {"fires": (fire | (images.get("teacher", 0) > 127)) & in_view}
    if predict_mask and loaded.truth:
        center_masks["mistakes"] = find_prediction_errors(
            predict_mask(example, loaded, tables), fire, labelled & in_view
        )

    left, top, width, height = cv2.boundingRect(in_view.view(np.uint8))
    roi = np.s_[top : top + height, left : left + width]
    arrays = {name: image[roi].copy() for name, image in images.items()}
    arrays |= {
        name: sample_crop_centers(image[roi]) for name, image in center_masks.items() if image.any()
    }
    return safetensors.numpy.save(arrays, metadata)
