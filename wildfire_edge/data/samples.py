"""Load examples and resample them to the network grid with the runtime's preprocessing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError, WildfireError
from wildfire_edge.core.frames import get_image_size
from wildfire_edge.core.manifest import Manifest, Size
from wildfire_edge.data.example import Example, GroundTruth
from wildfire_edge.imaging.geometry import Geometry, build_geometry
from wildfire_edge.imaging.preprocess import InputTensors, align_rgb, align_tir
from wildfire_edge.imaging.remap_tables import RemapTables, build_remap_tables
from wildfire_edge.imaging.thermal_frame import ThermalFrame, build_thermal_frame
from wildfire_edge.sources.files.image_directory import build_image_frame
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.sync.pair_builder import decode_pair

_MAX_NIGHT_LEVEL = 40


class LoadedExample(NamedTuple):
    """The decoded frames and ground truth of an example."""

    rgb: np.ndarray | None
    tir: np.ndarray | None
    """The thermal values as stored in the file."""
    thermal: ThermalFrame | None
    truth: GroundTruth | None
    """The ground truth, with `camera` always set."""


class Sample(NamedTuple):
    """Network inputs and targets, each (channels, height, width) float32.

    `valid` is 1 where the label is known, and all zeros for an unlabelled example.
    """

    rgb: np.ndarray
    tir: np.ndarray
    mask: np.ndarray
    valid: np.ndarray


@contextmanager
def add_path_to_errors(example: Example) -> Iterator[None]:
    """Convert a FrameError to a WildfireError that names the example's file."""
    try:
        yield
    except FrameError as error:
        raise WildfireError(f"{getattr(example, error.camera)}: {error}") from error


def load_example(example: Example) -> LoadedExample:
    """Decode an example's frames and label. Raise WildfireError if one is unusable."""
    paths: dict[CameraName, Path | None] = {"rgb": example.rgb, "tir": example.tir}
    with add_path_to_errors(example):
        frames = {
            camera: FrameLayout.from_rig(camera, example.rig).apply(build_image_frame(path, camera))
            for camera, path in paths.items()
            if path
        }
        pair = decode_pair("", frames.get("rgb"), frames.get("tir"))
        if pair.error_messages:
            raise WildfireError(pair.error_messages[0])
        rgb, tir, units = pair.rgb, pair.tir, example.units or pair.tir_units
        thermal = None if tir is None else build_thermal_frame(tir, units)
        truth = _load_truth(example, rgb, thermal)
        if size := example.stretch_to:
            rgb, tir = _resize(rgb, size), _resize(tir, size)
            thermal = None if tir is None else build_thermal_frame(tir, units)
            if truth:
                fire, ignored = (_resize(mask, size) for mask in truth[:2])
                truth = truth._replace(fire=fire, ignored=ignored)  # type: ignore[arg-type]
    return LoadedExample(rgb, tir, thermal, truth)


def _load_truth(
    example: Example, rgb: np.ndarray | None, thermal: ThermalFrame | None
) -> GroundTruth | None:
    """Load the label and assign it to the camera whose frame has its size, preferring RGB."""
    if example.label is None:
        return None
    frames: dict[CameraName, np.ndarray | None] = {
        "rgb": rgb,
        "tir": thermal.values if thermal else None,
    }
    sizes = {camera: get_image_size(frame) for camera, frame in frames.items() if frame is not None}
    truth = example.label.load_truth(next(iter(sizes.values())), thermal)
    matching_cameras = [
        camera for camera, size in sizes.items() if size == get_image_size(truth.fire)
    ]
    if not matching_cameras:
        expected = " or ".join(f"{width}x{height}" for width, height in sizes.values())
        raise WildfireError(
            f"Expected the label of {example.path} to have its frame's size, {expected}; found "
            f"{truth.fire.shape[1]}x{truth.fire.shape[0]}."
        )
    return truth._replace(camera=truth.camera or matching_cameras[0])


def _resize(image: np.ndarray | None, size: Size) -> np.ndarray | None:
    if image is None:
        return None
    if image.dtype == bool:
        return (
            cv2.resize(image.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA)
            > 127
        )
    # Interpolation would create temperatures that were never measured.
    interpolation = cv2.INTER_AREA if image.ndim == 3 else cv2.INTER_NEAREST_EXACT
    return cv2.resize(image, size, interpolation=interpolation)


def classify_lighting(example: Example, loaded: LoadedExample) -> str | None:
    """Return the example's lighting, or estimate "day" or "night" from the RGB frame.

    The estimate uses the median, which the fire's own light does not affect.
    """
    if example.lighting or loaded.rgb is None:
        return example.lighting
    step = max(1, len(loaded.rgb) // 64)
    return "night" if np.median(loaded.rgb[::step, ::step]) < _MAX_NIGHT_LEVEL else "day"


def build_example_geometry(
    example: Example, loaded: LoadedExample, grid_size: Size
) -> tuple[Geometry, RemapTables]:
    """Return the geometry and remap tables from the example's cameras to the grid."""
    rgb_size, tir_size = (None if frame is None else get_image_size(frame) for frame in loaded[:2])
    with add_path_to_errors(example):
        geometry = build_geometry(grid_size, rgb_size, tir_size, example.rig)
        return geometry, build_remap_tables(geometry)


def _warp_mask_levels(
    mask: np.ndarray, camera: CameraName | None, tables: RemapTables
) -> np.ndarray:
    levels, table = mask.view(np.uint8) * np.uint8(255), getattr(tables, str(camera))
    return align_rgb(levels, table) if camera == "rgb" else align_tir(levels, table)


def warp_mask_to_grid(
    mask: np.ndarray, camera: CameraName | None, tables: RemapTables
) -> np.ndarray:
    """Resample a bool mask from `camera`'s pixels to the network grid."""
    return _warp_mask_levels(mask, camera, tables) > 127


def warp_truth_to_grid(
    truth: GroundTruth | None, tables: RemapTables, grid_size: Size
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (fire, valid) masks on the grid.

    A fire smaller than a grid cell is marked invalid, so that it is not learned as background.
    """
    if truth is None:
        return np.zeros(grid_size[::-1], bool), np.zeros(grid_size[::-1], bool)
    levels = _warp_mask_levels(truth.fire, truth.camera, tables)
    fire = levels > 127
    _, components = cv2.connectedComponents(levels)
    subpixel_fires = (levels > 0) & ~np.isin(components, components[fire])
    valid = getattr(tables, str(truth.camera)).covered & ~subpixel_fires
    if truth.ignored is not None:
        valid &= ~warp_mask_to_grid(truth.ignored, truth.camera, tables)
    return fire & valid, valid


def build_sample(example: Example, loaded: LoadedExample, manifest: Manifest) -> Sample:
    """Preprocess an example for a model.

    A camera that the model does not use is zeroed. Raise WildfireError if the model was not trained
    on the example's thermal kind.
    """
    kinds = manifest.thermal_kinds
    if kinds and loaded.thermal and loaded.thermal.units.kind not in kinds:
        raise WildfireError(
            f"{example.tir} contains {loaded.thermal.units}, but {manifest.model_id} was trained "
            f"on {' or '.join(kind.value for kind in kinds)}. Correct `tir_units`, or use a model "
            "trained on this kind."
        )
    _, tables = build_example_geometry(example, loaded, manifest.input_size)
    tensors = InputTensors.empty(manifest.input_size, manifest.normalisation)
    tensors.set_rgb(None if manifest.cameras == ("tir",) else loaded.rgb, tables.rgb)
    tensors.set_tir(None if manifest.cameras == ("rgb",) else loaded.thermal, tables.tir)
    labels = warp_truth_to_grid(loaded.truth, tables, manifest.input_size)
    return Sample(tensors.rgb[0], tensors.tir[0], *(mask[None].astype("f4") for mask in labels))
