"""Align the cameras from manually selected point correspondences."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from wildfire_edge.calibration.correspondences import Correspondences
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
    Warp,
    compute_hull_coverage,
    compute_jackknife_error_px,
    estimate_similarity,
)
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.text_io import read_table
from wildfire_edge.imaging.geometry import is_inside_frame

log = logging.getLogger(__name__)

COLUMNS = ("rgb_x", "rgb_y", "tir_x", "tir_y")
_MIN_POINTS = 4
_MIN_INLIERS_WITH_OUTLIER = 6
_MAX_FOLDS = 12
_MIN_COVERAGE = 0.08
_POINT_WEIGHT = 4.0  # Relative to a tile's correlation, which is at most 1.
# In pixels, for a thermal frame 640 px wide.
_CLICK_ERROR_PX = 2.0
_MAX_ERROR_PX = 5.0
_HINT = "Select 8 or more sharp, distant features that extend to the corners of the thermal frame."


def read_points(path: Path) -> dict[int, list[float]]:
    """Read a CSV file of correspondences as {line number: values in the order of COLUMNS}."""
    points = {}
    for line_number, cells in read_table(path, COLUMNS, _normalize_column_name)[1]:
        try:
            points[line_number] = [_parse_number(cells[column]) for column in COLUMNS]
        except (ValueError, KeyError):
            raise WildfireError(
                f"{path}, line {line_number}: expected one number under each of "
                f"{', '.join(COLUMNS)}; found '{', '.join(cells.values())[:80]}'. "
                "Write numbers as 1234.5."
            ) from None
    return points


def _parse_number(cell: str) -> float:
    if re.fullmatch(r"[1-9],\d{3}", cell):
        raise ValueError("the comma is either a thousands or a decimal separator")
    return float(cell.replace(",", "."))


def _normalize_column_name(cell: str) -> str:
    name = re.sub(r"[^a-z]+", "_", cell.lower()).strip("_").removesuffix("_px")
    return re.sub(r"^(thermal|ir)_", "tir_", name)


def fit_points(points: dict[int, list[float]], frame_set: FrameSet, rig: Rig) -> CalibrationResult:
    """Fit the simplest warp model that predicts each point from the others.

    Raise UnreliableFitError if the points are too few, clustered or inconsistent, and WildfireError
    if one is outside its frame.
    """
    # Remove duplicates, which would leak between cross-validation folds.
    distinct = {tuple(row): line for line, row in points.items()}
    if len(distinct) < _MIN_POINTS:
        raise UnreliableFitError(
            f"Expected {_MIN_POINTS} or more points, not counting duplicates; found "
            f"{len(distinct)}. {_HINT}"
        )
    line_numbers, table = np.array(list(distinct.values())), np.array(list(distinct))
    rgb, tir = table[:, :2], table[:, 2:]
    for name, coordinates, size in (
        ("RGB", rgb, frame_set.rgb_size),
        ("thermal", tir, frame_set.tir_size),
    ):
        if (outside := np.flatnonzero(~is_inside_frame(coordinates, size, 1.01))).size:
            line_number, point = line_numbers[outside[0]], tuple(coordinates[outside[0]].tolist())
            raise WildfireError(
                f"Line {line_number}: {point} is outside the {size[0]}x{size[1]} {name} frame. "
                "Use pixel coordinates with the origin at the top left."
            )

    base, threshold_scale = (
        reset_alignment(rig, frame_set.rgb_size, frame_set.tir_size),
        compute_threshold_scale(frame_set.tir_size),
    )
    matches = replace(
        Correspondences.from_points(rgb, tir), correlation=np.full(len(rgb), _POINT_WEIGHT)
    )
    folds, scale_px = np.arange(len(rgb)) % _MAX_FOLDS, _CLICK_ERROR_PX * threshold_scale
    warp = Warp.from_matrix(base, estimate_similarity(base, rgb, tir))
    if (coverage := compute_hull_coverage(tir, warp.transform)) < _MIN_COVERAGE:
        raise UnreliableFitError(f"The points enclose only {coverage:.0%} of the view. {_HINT}")
    # Require redundant equations: an exactly determined model fits any outlier.
    models = [model for model in CANDIDATE_MODELS if len(model) <= 2 * (len(rgb) - 1)]
    warp, fold_warps, errors = warp.fit_best_model(matches, folds, scale_px, models)

    errors_px, max_error_px = compute_norms(errors), _MAX_ERROR_PX * threshold_scale
    residuals = summarize_errors("points", errors_px)
    outliers = np.flatnonzero(errors_px > 2 * max_error_px)
    uncertainty_px = compute_jackknife_error_px(
        warp.transform, [fit.transform for fit in fold_warps]
    )
    if max(residuals.median_px, uncertainty_px) > max_error_px or (
        outliers.size and len(rgb) - outliers.size < _MIN_INLIERS_WITH_OUTLIER
    ):
        raise UnreliableFitError(
            f"The points are inconsistent: line {line_numbers[errors_px.argmax()]} is "
            f"{errors_px.max():.1f} px from the position that the others predict. Check that "
            f"line. {_HINT}"
        )
    for index in outliers:
        log.warning(
            "Line %d is an outlier, with an error of %.0f px.",
            line_numbers[index],
            errors_px[index],
        )
    if np.linalg.det(warp.initial_matrix) < 0:
        log.warning(
            "The points imply that one image is mirrored. If it is not, check the x and y columns."
        )
    return CalibrationResult(
        warp.rig.replace_fields(residuals=residuals), frame_set, matches, "points", uncertainty_px
    )
