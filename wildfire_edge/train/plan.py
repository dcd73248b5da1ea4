"""Resolve settings into a training plan: the data split, the step count and the manifest."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from wildfire_edge.core.architectures import DEFAULT_INPUT_SIZES, Cameras
from wildfire_edge.core.atomic_write import ensure_directory
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Manifest, Size, check_input_size, get_default_normalization
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.core.sampling import sample_evenly
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.data.audit import AuditedFrame, audit_dataset
from wildfire_edge.data.discovery import (
    RUN_SCRATCH,
    DiscoveredDataset,
    contains_images,
    find_examples,
)
from wildfire_edge.data.example import Example
from wildfire_edge.data.options import DataOptions
from wildfire_edge.data.splits import remove_held_out_duplicates, split_frames
from wildfire_edge.data.video_extraction import extract_frames, find_videos
from wildfire_edge.evaluation.predictors import supports_cameras
from wildfire_edge.simulation.dataset import write_dataset
from wildfire_edge.sources.files.filename_matching import list_images
from wildfire_edge.train.settings import TrainingSettings

log = logging.getLogger(__name__)

DEFAULT_STEPS = 2000
SIMULATED_DIRECTORY = "simulated"
_REPLAY_SEED, _REPLAY_HELD_OUT_FRACTION = 2**31, 0.2


@dataclass(frozen=True)
class TrainingPlan:
    """The examples, the length and the output manifest of a run."""

    manifest: Manifest
    labelled: list[Example]
    unlabelled: list[Example]
    """Empty unless a consistency loss or a teacher uses them."""
    held_out: list[Example]
    uses_pcc: bool
    uses_weak_to_strong: bool
    steps: int
    epoch_steps: int
    replay: list[Example]
    """Simulated frames on which the initial model's outputs are kept. Empty without one."""
    replay_held_out: list[Example]


def build_plan(
    settings: TrainingSettings,
    output_directory: Path,
    initial_manifest: Manifest | None = None,
    track_progress: ProgressCallback = ignore_progress,
) -> TrainingPlan:
    """Audit and split the data.

    `initial_manifest` is that of the checkpoint to fine-tune. Simulated and extracted frames are
    written under `output_directory`. Raise WildfireError if the data cannot train a model.
    """
    manifest = initial_manifest or Manifest(
        architecture=settings.model,
        options=settings.network,
        input_size=DEFAULT_INPUT_SIZES[settings.model],
        normalisation=get_default_normalization(settings.model),
        trained=True,
    )
    size = settings.size or manifest.input_size
    check_input_size(size)
    check_input_size((settings.crop or size[0],) * 2)
    training, held_out = _load_and_split_frames(settings, size, output_directory, track_progress)
    camera = "rgb" if manifest.architecture == "limnet" else manifest.options.get("camera", "both")
    if camera != "both":
        training, held_out = (
            _filter_by_camera(frames, str(camera)) for frames in (training, held_out)
        )

    labelled = [frame for frame in training if frame.fire_fraction is not None]
    order = np.random.default_rng([settings.seed, 2]).permutation(len(labelled))
    kept = set(order[: math.ceil(settings.labelled_share * len(labelled))].tolist())
    labelled = [frame for index, frame in enumerate(labelled) if index in kept]
    if not settings.teacher:
        _require_fire(labelled)
    labelled_set = set(labelled)
    unlabelled = [frame for frame in training if frame not in labelled_set]
    uses_pcc, uses_weak_to_strong = settings.select_consistency_losses(bool(unlabelled))
    unlabelled = unlabelled if uses_pcc or uses_weak_to_strong or settings.teacher else []

    if not labelled and not unlabelled:
        raise WildfireError(
            "Every frame is held out, so none is left to train on. Add training data."
        )

    supervised = labelled + (unlabelled if settings.teacher else [])
    manifest = _record_supported_inputs(
        manifest.replace(input_size=size), supervised, str(camera), settings
    )
    replay: list[Example] = []
    replay_held_out: list[Example] = []
    if initial_manifest and settings.replay.enabled:
        replay, replay_held_out = _simulate_replay_frames(
            settings, initial_manifest, output_directory, track_progress
        )
        kinds = {*manifest.thermal_kinds, *initial_manifest.thermal_kinds}
        manifest = manifest.replace(
            cameras=tuple(sorted({*manifest.cameras, *initial_manifest.cameras})),
            thermal_kinds=tuple(kind for kind in ThermalKind if kind in kinds),
        )
    epoch_steps = math.ceil(settings.copies * len(training) / settings.batch_size)
    steps = settings.max_steps or (settings.epochs or 0) * epoch_steps or DEFAULT_STEPS
    return TrainingPlan(
        manifest,
        [frame.example for frame in labelled],
        [replace(frame.example, label=None) for frame in unlabelled],
        _select_evaluable(held_out, manifest),
        uses_pcc,
        uses_weak_to_strong,
        steps,
        epoch_steps,
        replay,
        replay_held_out,
    )


def _simulate_replay_frames(
    settings: TrainingSettings,
    manifest: Manifest,
    output_directory: Path,
    track_progress: ProgressCallback,
) -> tuple[list[Example], list[Example]]:
    """Return unlabelled training and labelled held-out frames with the cameras of `manifest`."""
    write = partial(
        write_dataset,
        frame_count=settings.replay.frames,
        seed=_REPLAY_SEED,
        track_progress=track_progress,
    )
    directory = ensure_directory(output_directory / RUN_SCRATCH / "replay", write)
    frames = audit_dataset(find_examples(directory, DataOptions(), manifest.input_size))
    training, held_out = split_frames(frames, _REPLAY_HELD_OUT_FRACTION, 0)
    examples = [
        replace(
            example,
            label=None,
            rgb=None if manifest.cameras == ("tir",) else example.rgb,
            tir=None if manifest.cameras == ("rgb",) else example.tir,
        )
        for frame in training
        if supports_cameras(manifest, (example := frame.example).cameras)
    ]
    return examples, _select_evaluable(held_out, manifest)


def _load_and_split_frames(
    settings: TrainingSettings, size: Size, output_directory: Path, track_progress: ProgressCallback
) -> tuple[list[AuditedFrame], list[AuditedFrame]]:
    def read_dataset(directory: Path, options: DataOptions = settings) -> list[AuditedFrame]:
        return audit_dataset(
            _limit_unlabelled(find_examples(directory, options, size), settings.most_unlabelled),
            track_progress,
        )

    training, held_out = (
        [],
        [frame for directory in settings.validation for frame in read_dataset(directory)],
    )
    held_out_fraction = 0 if settings.validation else settings.hold_out
    for directory in settings.data:
        dataset_training, dataset_held_out = split_frames(
            read_dataset(directory), held_out_fraction, settings.split_seed
        )
        training += dataset_training
        held_out += dataset_held_out
    if settings.simulate:
        photos = list_images(settings.backgrounds) if settings.backgrounds else ()
        write_simulated = partial(
            write_dataset,
            frame_count=settings.simulate,
            seed=settings.seed,
            backgrounds=photos,
            track_progress=track_progress,
        )
        frames = read_dataset(
            ensure_directory(output_directory / SIMULATED_DIRECTORY, write_simulated),
            DataOptions(stretch=settings.stretch),
        )
        # If there are real frames, hold out only those.
        dataset_training, dataset_held_out = split_frames(
            frames, 0 if settings.data else held_out_fraction, settings.split_seed
        )
        training += dataset_training
        held_out += dataset_held_out

    for index, path in enumerate(settings.unlabelled):
        videos = find_videos(path) if path.exists() else []
        directories = [path] if not videos or contains_images(path) else []
        for video_index, pair in enumerate(videos):
            extract = partial(
                extract_frames,
                pair,
                interval_s=settings.video_every_s,
                track_progress=track_progress,
            )
            directories.append(
                ensure_directory(
                    output_directory / RUN_SCRATCH / f"video-{index}-{video_index}", extract
                )
            )
        for directory in directories:
            dataset = find_examples(directory, settings, size)
            known_paths = {frame.example.path for frame in (*training, *held_out)}
            new_examples = (
                example for example in dataset.examples if example.path not in known_paths
            )
            unlabelled = replace(
                dataset,
                examples=[replace(example, label=None, split=None) for example in new_examples],
            )
            frames = audit_dataset(
                _limit_unlabelled(unlabelled, settings.most_unlabelled), track_progress
            )
            training += remove_held_out_duplicates(frames, held_out)

    held_out_paths = {frame.example.path for frame in held_out}
    if leaked := [
        frame
        for frame in training
        if frame.example.path in held_out_paths and frame.fire_fraction is not None
    ]:
        log.warning(
            "%d validation frames are also training frames, so scores are optimistic.", len(leaked)
        )
    return training, held_out


def _limit_unlabelled(dataset: DiscoveredDataset, max_count: int) -> DiscoveredDataset:
    unlabelled = [
        example for example in dataset.examples if not example.label and example.split != "held-out"
    ]
    if len(unlabelled) <= max_count:
        return dataset
    log.info(
        "Sampling %d of the %d unlabelled frames in %s.",
        max_count,
        len(unlabelled),
        dataset.directory,
    )
    dropped = {example.path for example in unlabelled} - {
        example.path for example in sample_evenly(unlabelled, max_count)
    }
    return replace(
        dataset, examples=[example for example in dataset.examples if example.path not in dropped]
    )


def _filter_by_camera(frames: Sequence[AuditedFrame], camera: str) -> list[AuditedFrame]:
    usable = [frame for frame in frames if getattr(frame.example, camera)]
    if skipped_count := len(frames) - len(usable):
        log.warning(
            "This network uses only %s. Skipping %d frames without it.", camera, skipped_count
        )
    return usable


def _require_fire(labelled: Sequence[AuditedFrame]) -> None:
    if not labelled:
        raise WildfireError(
            "Expected `data` to contain masks/ or polygons; found no labelled frame. Boxes "
            "cannot be used for training. Label temperatures with `label_above=150`, or "
            "unlabelled frames with a `teacher`."
        )
    if not any(frame.fire_fraction for frame in labelled):
        raise WildfireError(
            "No training mask marks any fire, so the model would never report one. Fire is any "
            "nonzero mask value, or as mapped by `classes`. Boxes cannot be used for training."
        )


def _record_supported_inputs(
    manifest: Manifest, frames: Sequence[AuditedFrame], camera: str, settings: TrainingSettings
) -> Manifest:
    """Return the manifest with the cameras and thermal kinds that training covers."""
    augment = settings.augment
    cameras: set[Cameras] = {frame.example.cameras for frame in frames}
    if "both" in cameras:
        cameras |= {"tir"} if augment.drop_rgb else set()
        cameras |= {"rgb"} if augment.drop_tir else set()
    kinds = {frame.thermal_kind for frame in frames if camera != "rgb"}
    if augment.thermal_kinds and ThermalKind.TEMPERATURE in kinds:
        kinds = set(ThermalKind)
    return manifest.replace(
        thermal_kinds=tuple(kind for kind in ThermalKind if kind in kinds),
        cameras=tuple(sorted(cameras)) if camera == "both" else (camera,),
    )


def _select_evaluable(frames: Sequence[AuditedFrame], manifest: Manifest) -> list[Example]:
    labelled = [frame for frame in frames if frame.example.label or frame.example.boxes]
    usable = [
        frame.example
        for frame in labelled
        if supports_cameras(manifest, frame.example.cameras)
        and (not manifest.thermal_kinds or frame.thermal_kind in (None, *manifest.thermal_kinds))
    ]
    if skipped_count := len(labelled) - len(usable):
        log.warning(
            "Skipping %d held-out frames whose cameras or thermal kind are not in the training "
            "data.",
            skipped_count,
        )
    return usable
