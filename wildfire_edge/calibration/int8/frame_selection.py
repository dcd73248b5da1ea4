"""Select frames for INT8 range calibration, and separate frames for its accuracy check."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.core.sampling import sample_evenly
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.example import Example
from wildfire_edge.data.options import DataOptions
from wildfire_edge.data.samples import (
    LoadedExample,
    Sample,
    build_sample,
    classify_lighting,
    load_example,
)
from wildfire_edge.imaging.hot_spots import build_temperature_map
from wildfire_edge.runtime.backends.base import NetworkFunction

log = logging.getLogger(__name__)

MAX_SCANNED_FRAMES = 300
MAX_SELECTED_FRAMES = 48
_MIN_FRAMES_TO_SPLIT = 8
_MIN_FIRE_LOGIT, _MIN_FIRE_PIXELS = 4.0, 16
_MAX_AGC_BACKGROUND_WITH_FIRE = 80
_COUNTS_FIRE_C = 120.0


@dataclass(frozen=True)
class SelectedFrames:
    """Samples for measuring activation ranges and for checking the quantized model."""

    calibration_samples: list[Sample]
    validation_samples: list[Sample]
    """Disjoint from the calibration samples, unless there are too few frames to split."""


def select_calibration_frames(
    directory: Path,
    options: DataOptions | None,
    manifest: Manifest,
    network: NetworkFunction,
    track_progress: ProgressCallback = ignore_progress,
) -> SelectedFrames:
    """Select frames from `directory`, stratified by fire presence and lighting.

    Raise WildfireError if no frame contains fire.
    """
    examples = sample_evenly(find_examples(directory, options).examples, MAX_SCANNED_FRAMES)
    groups: dict[tuple[bool, str], list[Example]] = defaultdict(list)
    for example in track_progress(examples, "Scanning frames for fire", len(examples)):
        loaded = load_example(example)
        sample = build_sample(example, loaded, manifest)
        lighting = classify_lighting(example, loaded)
        lighting_label = f" by {lighting}" if lighting else ""
        groups[_contains_fire(loaded, sample, manifest, network), lighting_label].append(example)
    if not any(has_fire for has_fire, _ in groups):
        raise WildfireError(
            f"Expected some frames with fire in {directory}; found none in {len(examples)}. INT8 "
            "ranges from such a set would clip every fire. Add frames of fire from your cameras, "
            "or label it in masks/."
        )

    # Sample each group evenly. Larger groups take the quota that smaller ones cannot fill.
    selected, remaining = {}, MAX_SELECTED_FRAMES
    for index, key in enumerate(sorted(groups, key=lambda key: len(groups[key]))):
        selected[key] = sample_evenly(groups[key], remaining // (len(groups) - index))
        remaining -= len(selected[key])
    counts = (
        f"{len(selected[key])} {'with' if key[0] else 'without'} fire{key[1]}"
        for key in sorted(selected)
    )
    log.info("Calibration frames: %s.", ", ".join(counts))

    if all(has_fire for has_fire, _ in groups):
        log.warning(
            "Every frame contains fire, so false positives are checked on simulated frames only."
        )

    def load_interleaved(example_groups: list[list[Example]]) -> list[Sample]:
        interleaved = filter(None, chain.from_iterable(zip_longest(*example_groups)))
        return [build_sample(example, load_example(example), manifest) for example in interleaved]

    fire_first = [selected[key] for key in sorted(selected, reverse=True)]
    if MAX_SELECTED_FRAMES - remaining < _MIN_FRAMES_TO_SPLIT:
        log.info("Too few frames to split: the accuracy check reuses the calibration frames.")
        return SelectedFrames(samples := load_interleaved(fire_first), samples)
    halves = [group[::2] for group in fire_first], [group[1::2] or group for group in fire_first]
    return SelectedFrames(*map(load_interleaved, halves))


def _contains_fire(
    loaded: LoadedExample,
    sample: Sample,
    manifest: Manifest,
    network: NetworkFunction,
) -> bool:
    """Decide by the label if there is one, else by thermal values, else by the FP32 model."""
    thermal = loaded.thermal
    if loaded.truth:
        return bool(sample.mask.any())
    if temperatures := build_temperature_map(thermal):
        return bool(temperatures.hot_indices.size)
    if thermal and thermal.units.kind is ThermalKind.COUNTS:
        scale, offset = thermal.get_celsius_scaling(manifest.normalisation)
        return thermal.max_value * scale + offset >= _COUNTS_FIRE_C
    # AGC darkens the background of a fire. On a bright background, a detection is likely a false
    # positive.
    if thermal and thermal.background > _MAX_AGC_BACKGROUND_WITH_FIRE:
        return False
    logits = network(sample.rgb[None], sample.tir[None])
    return bool(np.count_nonzero(logits > _MIN_FIRE_LOGIT) >= _MIN_FIRE_PIXELS)
