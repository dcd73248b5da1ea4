"""Score a model and the baseline on every labelled frame, at the label's resolution."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.core.sensitivity import DEFAULT_THRESHOLD
from wildfire_edge.core.threads import map_in_parallel
from wildfire_edge.data.audit import validate_labels
from wildfire_edge.data.example import Example
from wildfire_edge.data.labels import ThresholdLabel
from wildfire_edge.data.samples import (
    LoadedExample,
    build_example_geometry,
    classify_lighting,
    load_example,
    warp_mask_to_grid,
)
from wildfire_edge.evaluation.baseline import predict_baseline
from wildfire_edge.evaluation.metrics import (
    FLAME_SIZES,
    MetricCounts,
    classify_flame_size,
    score_against_boxes,
    score_against_mask,
)
from wildfire_edge.evaluation.predictors import Predictor, supports_cameras
from wildfire_edge.imaging.hot_spots import HOT_SPOT_THRESHOLD_C

log = logging.getLogger(__name__)

REPORT_VERSION = 1
PROBABILITY_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999)
GROUPINGS = ("source", "lighting", "size")


class FramePredictions(NamedTuple):
    """The model and baseline masks, in the pixels of the labelled camera."""

    loaded: LoadedExample
    camera: CameraName
    model: np.ndarray | None
    baseline: np.ndarray
    rule: str
    get_model_mask: Callable[[float], np.ndarray | None]
    """Returns the model's mask at a probability threshold within PROBABILITY_THRESHOLDS' range."""


@dataclass(frozen=True)
class FrameScore:
    """The model and baseline counts for one frame."""

    example: Example
    groups: dict[str, str]
    model: MetricCounts
    baseline: MetricCounts
    rule: str
    mask_values: tuple[str, ...]
    fire_fraction: float | None
    counts_by_threshold: dict[float, MetricCounts]
    """The model's counts at each probability threshold of the sweep, if there was one."""


@dataclass(frozen=True)
class Evaluation:
    """The per-frame scores of one model. `threshold_c` is the baseline's threshold."""

    manifest: Manifest
    frames: list[FrameScore]
    threshold_c: float

    def build_report(self) -> dict[str, Any]:
        """Return the JSON report that docs/evaluation.md describes."""
        groups: dict[str, dict[str, list[FrameScore]]] = {
            grouping: defaultdict(list) for grouping in GROUPINGS
        }
        for frame in self.frames:
            for grouping, name in frame.groups.items():
                groups[grouping][name].append(frame)
        order = list(FLAME_SIZES)

        def sort_groups(names: Sequence[str]) -> list[str]:
            return natsorted(
                names, key=lambda name: (order.index(name) if name in order else len(order), name)
            )

        return {
            "version": REPORT_VERSION,
            "model": self.manifest.model_id,
            "precision": self.manifest.precision,
            "baseline": sorted({frame.rule for frame in self.frames}),
            "labelled_by_threshold": sum(
                isinstance(frame.example.label, ThresholdLabel) for frame in self.frames
            ),
            "all": _sum_scores(self.frames),
            "threshold_curve": [
                {
                    "threshold": threshold,
                    **sum(
                        (frame.counts_by_threshold[threshold] for frame in self.frames),
                        MetricCounts(),
                    ).compute_scores(),
                }
                for threshold in self.frames[0].counts_by_threshold
            ],
            "by": {
                grouping: {
                    name: _sum_scores(frames_by_group[name])
                    for name in sort_groups(list(frames_by_group))
                }
                for grouping, frames_by_group in groups.items()
            },
            "frames": [
                {"path": str(frame.example.path), **frame.groups, **_sum_scores([frame])}
                for frame in self.frames
            ],
        }


def _sum_scores(frames: Sequence[FrameScore]) -> dict[str, dict[str, float | None]]:
    return {
        method: sum((getattr(frame, method) for frame in frames), MetricCounts()).compute_scores()
        for method in ("model", "baseline")
    }


def predict_example(predictor: Predictor, example: Example, threshold_c: float) -> FramePredictions:
    """Load an example and run the model and the baseline on it."""
    loaded = load_example(example)
    geometry, tables = build_example_geometry(example, loaded, predictor.manifest.input_size)
    label_camera = loaded.truth.camera if loaded.truth else None
    camera: CameraName = label_camera or ("tir" if loaded.rgb is None else "rgb")
    to_label_pixels = getattr(geometry, camera).to_camera_conservative
    predict = cache(partial(predictor, example, loaded))

    def get_model_mask(threshold: float) -> np.ndarray | None:
        # Quantized logits span 8 units, too few for both ends of the sweep in one pass.
        is_low = threshold < DEFAULT_THRESHOLD
        probabilities = predict(PROBABILITY_THRESHOLDS[0] if is_low else DEFAULT_THRESHOLD)
        return None if probabilities is None else to_label_pixels(probabilities >= threshold)

    baseline_prediction = predict_baseline(loaded, threshold_c)
    baseline_mask = baseline_prediction.mask
    if baseline_prediction.camera != camera:
        baseline_mask = to_label_pixels(
            warp_mask_to_grid(baseline_mask, baseline_prediction.camera, tables)
        )
    return FramePredictions(
        loaded,
        camera,
        get_model_mask(DEFAULT_THRESHOLD),
        baseline_mask,
        baseline_prediction.rule,
        get_model_mask,
    )


def evaluate_model(
    predictor: Predictor,
    examples: Sequence[Example],
    threshold_c: float = HOT_SPOT_THRESHOLD_C,
    track_progress: ProgressCallback = ignore_progress,
    *,
    sweep_thresholds: bool = False,
) -> Evaluation:
    """Score the examples that have a label or boxes, and skip the others.

    `sweep_thresholds` also scores the model at each of PROBABILITY_THRESHOLDS. Raise WildfireError
    if no example is labelled, or if one lacks a camera that the model needs.
    """
    example_count = len(examples)
    examples = [example for example in examples if example.label or example.boxes]
    if not examples:
        raise WildfireError(
            "Expected frames with masks, polygons or boxes; found none. See docs/data.md for the "
            "layouts. To label temperatures by a threshold, set `label_above=150`."
        )
    if unsupported := [
        example for example in examples if not supports_cameras(predictor.manifest, example.cameras)
    ]:
        raise WildfireError(
            f"{len(unsupported)} frames, such as {unsupported[0].path}, lack a camera that "
            "this model needs."
        )
    if unlabelled_count := example_count - len(examples):
        log.warning("%d frames have no label, so they are not scored.", unlabelled_count)

    def score_example(example: Example) -> FrameScore:
        predictions = predict_example(predictor, example, threshold_c)
        truth = predictions.loaded.truth

        def score_mask(mask: np.ndarray | None) -> MetricCounts:
            if truth:
                return score_against_mask(mask, truth.fire, truth.ignored)
            return score_against_boxes(mask, example.boxes)

        counts_by_threshold = {
            threshold: score_mask(predictions.get_model_mask(threshold))
            for threshold in (PROBABILITY_THRESHOLDS if sweep_thresholds else ())
        }
        fire_fraction = np.count_nonzero(truth.fire) / truth.fire.size if truth else None
        groups = {
            "source": example.source or Path(example.dataset_path).name,
            "lighting": classify_lighting(example, predictions.loaded) or "unknown",
            "size": "boxes" if fire_fraction is None else classify_flame_size(fire_fraction),
        }
        values = truth.values if truth else ()
        return FrameScore(
            example,
            groups,
            score_mask(predictions.model),
            score_mask(predictions.baseline),
            predictions.rule,
            values,
            fire_fraction,
            counts_by_threshold,
        )

    frames = list(
        track_progress(map_in_parallel(score_example, examples), "Scoring", len(examples))
    )
    validate_labels((frame.example, frame.mask_values, frame.fire_fraction) for frame in frames)
    return Evaluation(predictor.manifest, frames, threshold_c)
