"""Targetless RGB-thermal registration from edges that both cameras observe."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from wildfire_edge.calibration.coarse_search import (
    ROTATED_OR_MIRRORED,
    UPRIGHT,
    search_initial_transforms,
)
from wildfire_edge.calibration.correspondences import Correspondences, match_tiles
from wildfire_edge.calibration.edges import scale_size
from wildfire_edge.calibration.frame_set import FrameSet
from wildfire_edge.calibration.result import (
    CalibrationResult,
    UnreliableFitError,
    compute_norms,
    compute_threshold_scale,
    reset_alignment,
    summarize_errors,
)
from wildfire_edge.calibration.warp import (
    CANDIDATE_MODELS,
    FULL_MODEL,
    SIMILARITY,
    TIME_OFFSET,
    ParameterIndices,
    Warp,
    compute_disagreement_px,
    compute_hull_coverage,
    compute_jackknife_error_px,
    estimate_similarity,
    make_point_grid,
)
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.geometry import build_rgb_to_thermal_transform

MAX_SAMPLES = 24
FOLD_COUNT = 4
_MAX_ITERATIONS = 5
_MIN_MATCHES = 16
_MIN_COVERAGE = 0.2
_SEARCH_RADIUS = 6
_VALIDATION_SEARCH_RADIUS = 12  # Large enough that random matches have errors of about 9 px.
# Thresholds in pixels, for a thermal frame 640 px wide.
_MAX_MEDIAN_ERROR_PX = 5.0
_MAX_UNCERTAINTY_PX = 3.0
_HINT = (
    "Record scenes with sharp detail across the whole frame of both cameras (buildings, trees, "
    "roads), at least 20 m away, in daylight and from several directions. Or use 'wf-calibrate "
    "points'."
)


def align(
    frame_set: FrameSet,
    rig: Rig,
    offset_s: float = 0.0,
    *,
    fit_time: bool = False,
    upright_only: bool = False,
) -> CalibrationResult:
    """Estimate the thermal-to-RGB transform, keeping the intrinsics of `rig`.

    `offset_s` is added to the thermal timestamps, and is refined if `fit_time` is set.
    `upright_only` skips the search for 90° rotations and mirroring. Raise UnreliableFitError if no
    transform passes cross-validation.
    """
    frame_set = frame_set.subsample(MAX_SAMPLES)
    base = reset_alignment(rig, frame_set.rgb_size, frame_set.tir_size)
    time_parameters = TIME_OFFSET if fit_time and len(frame_set.samples) >= 2 * FOLD_COUNT else ()
    errors = []
    for initial_matrix in _iter_initial_transforms(frame_set, rig, base, upright_only):
        try:
            return _refine(
                frame_set, Warp.from_matrix(base, initial_matrix, offset_s), time_parameters
            )
        except UnreliableFitError as error:
            errors.append(error)
    raise errors[0]


def _refine(
    frame_set: FrameSet, warp: Warp, time_parameters: ParameterIndices
) -> CalibrationResult:
    """Refine an initial transform coarse to fine, then validate it."""
    finest_side = int(np.clip(max(frame_set.tir_size), 320, 640))
    tile_size = 64 if finest_side > 320 else 40
    parameters = FULL_MODEL + time_parameters
    warp = _match_and_fit(frame_set, warp, SIMILARITY, side=160, tile_size=32, max_iterations=1)
    warp = _match_and_fit(frame_set, warp, parameters, side=160, tile_size=32)
    warp = _match_and_fit(frame_set, warp, parameters, side=320, tile_size=40)
    if finest_side > 320:
        warp = _match_and_fit(
            frame_set, warp, parameters, side=finest_side, tile_size=tile_size, max_iterations=2
        )
    size = scale_size(frame_set.tir_size, finest_side / max(frame_set.tir_size))
    matches = match_tiles(
        frame_set, warp.transform, warp.offset_s, size, tile_size, _VALIDATION_SEARCH_RADIUS
    )
    return _fit_and_validate(frame_set, warp, matches, time_parameters)


def _iter_initial_transforms(
    frame_set: FrameSet, rig: Rig, base: Rig, upright_only: bool
) -> Iterator[np.ndarray]:
    """Lazily yield initial 3x3 matrices from undistorted thermal to undistorted RGB pixels."""
    tir_points = make_point_grid(frame_set.tir_size, fraction=0.7)

    def iter_searched(orientations: tuple[np.ndarray, ...]) -> Iterator[np.ndarray]:
        for matrix in search_initial_transforms(frame_set, orientations):
            yield tir_points @ matrix[:2, :2].T + matrix[:2, 2]

    def iter_from_rig() -> Iterator[np.ndarray]:
        with suppress(FrameError):  # The rig has a different aspect ratio.
            if rig.is_aligned:
                yield build_rgb_to_thermal_transform(
                    rig, frame_set.rgb_size, frame_set.tir_size
                ).from_grid(tir_points)

    rotated = () if upright_only else iter_searched(ROTATED_OR_MIRRORED)
    for rgb_points in chain(iter_searched(UPRIGHT), iter_from_rig(), rotated):
        yield estimate_similarity(base, rgb_points, tir_points)


def _match_and_fit(
    frame_set: FrameSet,
    warp: Warp,
    parameters: ParameterIndices,
    *,
    side: int,
    tile_size: int,
    max_iterations: int = _MAX_ITERATIONS,
) -> Warp:
    """Alternate matching and fitting, with frames resized to `side`, until the warp converges.

    Each iteration brings more of a distorted frame's corners within the search radius.
    """
    pixel_size = max(frame_set.tir_size) / side
    size = scale_size(frame_set.tir_size, 1 / pixel_size)
    for _ in range(max_iterations):
        matches = match_tiles(
            frame_set, warp.transform, warp.offset_s, size, tile_size, _SEARCH_RADIUS
        )
        if len(matches) < len(FULL_MODEL):
            raise UnreliableFitError(
                f"The RGB and thermal images have no detail in common. {_HINT}"
            )
        previous, warp = warp, warp.fit(matches, parameters, pixel_size)
        if compute_disagreement_px(warp.transform, previous.transform).max() < pixel_size:
            break
    return warp


def _fit_and_validate(
    frame_set: FrameSet, warp: Warp, matches: Correspondences, time_parameters: ParameterIndices
) -> CalibrationResult:
    """Select a warp model, measure its cross-validated error and fit it to all matches."""
    folds, held_out_description = _assign_folds(frame_set, matches)
    # Select by tile correlation: selecting by residual would bias the reported error.
    is_confident = matches.correlation >= (np.median(matches.correlation) if len(matches) else 0)
    if is_confident.sum() < _MIN_MATCHES or len(np.unique(folds)) < 2:
        raise UnreliableFitError(f"The RGB and thermal images have too few matching tiles. {_HINT}")
    threshold_scale = compute_threshold_scale(frame_set.tir_size)
    median_px = np.median(
        compute_norms(matches[is_confident].compute_errors(warp.transform, warp.offset_s))
    )
    # Fail early: a wrong initialization is not worth refining.
    _require_small_error(median_px, threshold_scale)
    scale_px = float(np.clip(1.5 * median_px, 0.3 * threshold_scale, 2 * threshold_scale))
    models = [model + time_parameters for model in CANDIDATE_MODELS]
    warp, fold_warps, errors = warp.fit_best_model(matches, folds, scale_px, models)

    residuals = summarize_errors("align", compute_norms(errors[is_confident]))
    _require_small_error(residuals.median_px, threshold_scale)
    inliers = matches.tir[compute_norms(errors) < _MAX_MEDIAN_ERROR_PX * threshold_scale / 2]
    if (coverage := compute_hull_coverage(inliers, warp.transform)) < _MIN_COVERAGE:
        raise UnreliableFitError(
            f"The matches cover only {coverage:.0%} of the cameras' shared field of view; the "
            f"minimum is {_MIN_COVERAGE:.0%}. {_HINT}"
        )
    uncertainty_px = compute_jackknife_error_px(
        warp.transform, [fit.transform for fit in fold_warps]
    )
    if uncertainty_px > _MAX_UNCERTAINTY_PX * threshold_scale:
        raise UnreliableFitError(
            f"The alignment has a standard error of {uncertainty_px:.1f} px; the limit is "
            f"{_MAX_UNCERTAINTY_PX * threshold_scale:.1f} px. {_HINT}"
        )
    rig = warp.rig.replace_fields(residuals=residuals)
    result = CalibrationResult(
        rig, frame_set, matches[is_confident], held_out_description, uncertainty_px, warp.offset_s
    )
    if not time_parameters:
        return result
    error_s = np.std([fit.offset_s for fit in fold_warps]) * np.sqrt(len(fold_warps) - 1)
    return replace(result, offset_error_s=float(error_s))


def _require_small_error(median_px: float, threshold_scale: float) -> None:
    if median_px > _MAX_MEDIAN_ERROR_PX * threshold_scale:
        raise UnreliableFitError(
            f"No alignment fits: the best has a median error of {median_px:.1f} px; the limit is "
            f"{_MAX_MEDIAN_ERROR_PX * threshold_scale:.1f} px. Check that both sources were "
            f"captured at the same time. {_HINT}"
        )


def _assign_folds(frame_set: FrameSet, matches: Correspondences) -> tuple[np.ndarray, str]:
    """Return each match's cross-validation fold, and a description of what the folds are.

    Folds are runs of consecutive frames. Frames of a single view are not independent, so with too
    few distinct views the folds are image regions.
    """
    if len(frame_set.distinct_samples) >= FOLD_COUNT:
        return matches.sample_index * FOLD_COUNT // len(frame_set.samples), "frames"
    column, row = (matches.tir * 4 // frame_set.tir_size).astype(int).T
    return (column + 2 * row) % FOLD_COUNT, "image regions"
