"""Calibrate both cameras' intrinsics and their extrinsics from views of a target."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.calibration.bundle_adjustment import StereoBundle
from wildfire_edge.calibration.capture import require_constant_size
from wildfire_edge.calibration.coarse_search import ROTATED_OR_MIRRORED, UPRIGHT
from wildfire_edge.calibration.correspondences import Correspondences
from wildfire_edge.calibration.edges import limit_image_size, read_thermal_values
from wildfire_edge.calibration.frame_set import FrameSet, StereoSample
from wildfire_edge.calibration.result import (
    CalibrationResult,
    UnreliableFitError,
    compute_norms,
    compute_threshold_scale,
    summarize_errors,
)
from wildfire_edge.calibration.target_detection import detect_board
from wildfire_edge.calibration.warp import (
    build_rig_transform,
    compute_jackknife_error_px,
    make_point_grid,
)
from wildfire_edge.core.calibration_target import CalibrationTarget, TargetPattern
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.core.lens import LensModel
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import MAX_BASELINE_M, Rig
from wildfire_edge.core.thermal_units import ThermalUnits

log = logging.getLogger(__name__)

MIN_VIEWS, MAX_VIEWS = 8, 40
_FOLD_COUNT = 6
_DETECTION_INTERVAL_S = 0.25
# In thermal frame widths.
_MAX_SPEED_PER_S = 0.02
_MIN_VIEW_DISTANCE = 0.04
# In pixels, for a thermal frame 640 px wide.
_MAX_MEDIAN_ERROR_PX = 1.0
_MAX_UNCERTAINTY_PX = 1.5
_MIN_TILT_RANGE_DEG = 15.0
_HINT = (
    "Hold the board still in 15 or more poses: near and far, out to the corners of the thermal "
    "view, and tilted by about 30° each way."
)


@dataclass(frozen=True, eq=False)
class TargetDetection:
    """One view of the target, detected in both cameras."""

    name: str
    points: np.ndarray
    """(2, n, 2) pixel coordinates in the RGB frame and in the thermal frame."""
    sizes: tuple[Size, Size]
    sample: StereoSample


def collect_detections(
    pairs: Iterable[FramePair],
    board: CalibrationTarget,
    units: ThermalUnits | None,
    *,
    require_stationary: bool,
) -> list[TargetDetection]:
    """Detect `board` in both frames of each pair, and return up to MAX_VIEWS distinct views.

    `require_stationary` skips views in which the board moves, so that the cameras need not be
    synchronized. Raise UnreliableFitError if there are fewer than MIN_VIEWS.
    """
    detections: list[TargetDetection] = []
    skipped: Counter[str] = Counter()
    last_s, last_points, rgb_size, tir_size = -np.inf, None, None, None
    for pair in pairs:
        assert pair.rgb is not None
        assert pair.tir is not None
        rgb_size = require_constant_size("rgb", rgb_size, pair.rgb, pair.name)
        tir_size = require_constant_size("tir", tir_size, pair.tir, pair.name)
        now_s, width = (pair.captured_ns or 0) / NS_PER_S, pair.tir.shape[1]
        if require_stationary and now_s - last_s < _DETECTION_INTERVAL_S:
            continue
        values = read_thermal_values(pair.tir, units)
        tir = detect_board(values, board)
        max_shift_px = _MAX_SPEED_PER_S * width * (now_s - last_s)
        is_moving = require_stationary and (
            last_points is None or _compute_view_distance(tir, last_points) > max_shift_px
        )
        last_s, last_points = now_s, tir
        if tir is None:
            skipped["not found in thermal"] += 1
        elif is_moving:
            skipped["moving"] += 1
        elif any(
            _compute_view_distance(tir, detection.points[1]) < _MIN_VIEW_DISTANCE * width
            for detection in detections
        ):
            skipped["similar to an earlier view"] += 1
        elif (rgb := detect_board(cv2.cvtColor(pair.rgb, cv2.COLOR_RGB2GRAY), board)) is None:
            skipped["not found in RGB"] += 1
        else:
            normalized = cv2.normalize(values, None, 0, 255, cv2.NORM_MINMAX)
            sample, sizes = (
                StereoSample(limit_image_size(pair.rgb, 1280), normalized),
                (rgb_size, tir_size),
            )
            detections.append(TargetDetection(pair.name, np.stack([rgb, tir]), sizes, sample))
            if require_stationary:
                log.info("Captured view %d. Move the board.", len(detections))
            if len(detections) == MAX_VIEWS:
                break
    reasons = "".join(f"; {count} {reason}" for reason, count in skipped.most_common())
    if len(detections) < MIN_VIEWS:
        feature_name = (
            "inner corners, not squares"
            if board.pattern is TargetPattern.CHECKERBOARD
            else "circles"
        )
        raise UnreliableFitError(
            f"Expected {MIN_VIEWS} or more views of the board; found {len(detections)}{reasons}. "
            f"`size` {board.columns}x{board.rows} must count {feature_name}, and all must be "
            f"visible to both cameras. {_HINT}"
        )
    log.info("Views of the board: %d%s.", len(detections), reasons)
    return detections


def _compute_view_distance(points: np.ndarray | None, other_points: np.ndarray) -> float:
    """Return the directed Hausdorff distance, which is independent of point order."""
    if points is None:
        return np.inf
    return float(np.linalg.norm(points[:, None] - other_points, axis=2).min(axis=1).max())


def fit_board(
    detections: Sequence[TargetDetection],
    board: CalibrationTarget,
    rig: Rig,
    distance_m: float,
    models: tuple[LensModel, LensModel] = ("pinhole", "pinhole"),
) -> CalibrationResult:
    """Fit a rig for scenes at `distance_m` by bundle adjustment, dropping outlier views.

    `models` are the RGB and the thermal lens model. Raise UnreliableFitError if the held-out
    reprojection error or the uncertainty is too large.
    """
    sizes, threshold_scale = detections[0].sizes, compute_threshold_scale(detections[0].sizes[1])
    image_points = _match_point_order(
        np.stack([detection.points for detection in detections]), board
    )
    bundle = StereoBundle.initialize(
        np.c_[board.points, 0 * board.points[:, 0]], sizes, models, image_points
    ).optimize()
    inliers = list(detections)
    while len(inliers) > MIN_VIEWS:
        errors_px = compute_norms(bundle.compute_errors()[:, 1]).mean(axis=1)
        outlier_index = int(errors_px.argmax())
        if errors_px[outlier_index] < max(3 * np.median(errors_px), 0.3 * threshold_scale):
            break
        log.warning(
            "%s is excluded: its reprojection error is an outlier.", inliers.pop(outlier_index).name
        )
        bundle = bundle.select_views(np.arange(len(errors_px)) != outlier_index).optimize()

    folds = np.arange(len(inliers)) % _FOLD_COUNT
    fold_bundles = [
        bundle.select_views(folds != fold).optimize(max_evaluations=8)
        for fold in range(_FOLD_COUNT)
    ]
    errors = [
        fit.compute_held_out_errors(bundle.image_points[folds == fold])
        for fold, fit in enumerate(fold_bundles)
    ]
    residuals = summarize_errors("board", compute_norms(np.concatenate(errors)))
    if residuals.median_px > _MAX_MEDIAN_ERROR_PX * threshold_scale:
        raise UnreliableFitError(
            f"The median reprojection error on held-out views is {residuals.median_px:.1f} px; "
            f"the limit is {_MAX_MEDIAN_ERROR_PX * threshold_scale:.1f} px. The board must be "
            "flat and stationary, and neither image mirrored. For a very wide lens, set "
            "`fisheye`."
        )
    _require_tilt_range(bundle)
    fitted_rig = _build_rig(bundle, rig, distance_m).replace_fields(residuals=residuals)
    fold_transforms = [
        build_rig_transform(_build_rig(fit, rig, distance_m)) for fit in fold_bundles
    ]
    uncertainty_px = compute_jackknife_error_px(build_rig_transform(fitted_rig), fold_transforms)
    _require_invertible_distortion(bundle, fitted_rig)
    if uncertainty_px > _MAX_UNCERTAINTY_PX * threshold_scale:
        raise UnreliableFitError(
            f"The alignment at {distance_m:g} m has a standard error of {uncertainty_px:.1f} px; "
            f"the limit is {_MAX_UNCERTAINTY_PX * threshold_scale:.1f} px. {_HINT}"
        )
    # The rig is for distant scenes, so parallax would misalign the nearby board. Draw the overlay
    # with the homography of the most frontal view instead.
    overlay_view = int(np.abs(bundle.normals[:, 2]).argmax())
    overlay_rig = _build_rig(bundle, rig, distance_m, overlay_view)
    matches = Correspondences.from_points(*bundle.image_points[overlay_view])
    frame_set = FrameSet([inliers[overlay_view].sample], *sizes)
    return CalibrationResult(
        fitted_rig, frame_set, matches, "views", uncertainty_px, overlay_rig=overlay_rig
    )


def _match_point_order(image_points: np.ndarray, board: CalibrationTarget) -> np.ndarray:
    """Reorder the thermal points of each view to correspond to the RGB points.

    A symmetric board can be detected starting from more than one corner.
    """
    orientations, points = (*UPRIGHT, *ROTATED_OR_MIRRORED), board.points
    distances = (
        np.linalg.norm((points @ matrix)[:, None] - points, axis=2) for matrix in orientations
    )
    orders = [matrix.argmin(axis=1) for matrix in distances if matrix.min(axis=1).max() < 1e-9]
    trials = []
    for orientation in (matrix for matrix in orientations if np.linalg.det(matrix) > 0):
        trial = image_points.copy()
        for rgb, tir in trial:
            centered = (rgb - rgb.mean(axis=0)) @ orientation
            tir[:] = tir[max(orders, key=lambda order: (tir[order] * centered).sum())]
        rgb, tir = (trial[:, camera].reshape(-1, 2) for camera in (0, 1))
        squared_error = np.linalg.lstsq(np.c_[rgb, np.ones(len(rgb))], tir, rcond=None)[1].sum()
        trials.append((squared_error, trial))
    return min(trials, key=lambda item: item[0])[1]


def _require_tilt_range(bundle: StereoBundle) -> None:
    """Raise if the views are nearly parallel, which confounds focal length with distance."""
    range_deg = np.degrees(np.arccos(np.abs(bundle.normals @ bundle.normals.T).min().clip(0, 1)))
    if range_deg < _MIN_TILT_RANGE_DEG:
        raise UnreliableFitError(
            f"The board's tilt changes by only {range_deg:.0f}°; the minimum is "
            f"{_MIN_TILT_RANGE_DEG:.0f}°. {_HINT}"
        )


def _require_invertible_distortion(bundle: StereoBundle, rig: Rig) -> None:
    """Raise if a distortion polynomial is not monotonic out to the corners of the frame."""
    grids = [make_point_grid(size) for size in bundle.sizes]
    is_singular = any(
        np.isnan(bundle.get_lens(camera).undistort(grids[camera])).any() for camera in (0, 1)
    )
    if is_singular and np.isnan(build_rig_transform(rig).from_grid(grids[1])).any():
        raise UnreliableFitError(
            f"The fitted distortion is not invertible at the corners of the frame. {_HINT} For a "
            "very wide lens, set `fisheye`."
        )


def _build_rig(bundle: StereoBundle, rig: Rig, distance_m: float, view: int | None = None) -> Rig:
    """Build the rig for `distance_m`, or for the plane of the board in the view at index `view`."""
    rotation, translation_m = bundle.tir_to_rgb
    if (baseline_m := np.linalg.norm(translation_m)) > MAX_BASELINE_M:
        raise UnreliableFitError(
            f"The fitted baseline is {baseline_m:.1f} m; the limit is {MAX_BASELINE_M:g} m. "
            "Check `spacing_mm`."
        )
    rgb, tir = (
        {"resolution": bundle.sizes[camera], "lens": bundle.get_lens(camera), "bend": None}
        for camera in (0, 1)
    )
    if view is None:
        pose = {"rotation": rotation.tolist(), "translation_m": translation_m.tolist()}
        return rig.replace_fields(
            rgb=rgb, tir=tir, tir_to_rgb=None, pose=pose | {"distance_m": distance_m}
        )
    normal = bundle.normals[view]
    plane_distance_m = normal @ (bundle.poses[view, 3:] - translation_m)
    homography = rotation + np.outer(translation_m, normal @ rotation) / plane_distance_m
    matrix = bundle.get_lens(0).matrix @ homography @ np.linalg.inv(bundle.get_lens(1).matrix)
    return rig.replace_fields(rgb=rgb, tir=tir, tir_to_rgb=matrix.tolist(), pose=None)
