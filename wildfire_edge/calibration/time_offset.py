"""Jointly estimate the time offset and the alignment of moving cameras."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from wildfire_edge.calibration.align import MAX_SAMPLES, align
from wildfire_edge.calibration.capture import VideoClip, drop_blank_samples
from wildfire_edge.calibration.motion import (
    MAX_OFFSET_S,
    estimate_offset_from_motion,
    has_varying_speed,
)
from wildfire_edge.calibration.result import (
    CalibrationResult,
    UnreliableFitError,
    compute_norms,
    compute_threshold_scale,
)
from wildfire_edge.calibration.warp import build_rig_transform
from wildfire_edge.core.rig import Rig

log = logging.getLogger(__name__)

MAX_OFFSET_ERROR_S = 0.01
MIN_MOTION_ONLY_DURATION_S = 9.0  # In shorter clips, unrelated motion can correlate by chance.
_CONVERGENCE_TOLERANCE_S = 0.02
_MAX_ITERATIONS = 3
_TYPICAL_OFFSET_S = 0.1
_MAX_MOTION_ERROR_PX = 2.0
MOTION_INSTRUCTIONS = (
    "Pan and tilt the cameras irregularly, about once per second, for 10 s or more, facing a "
    "scene with detail in both."
)


def align_clip(clip: VideoClip, rig: Rig) -> CalibrationResult:
    """Estimate the alignment and the time offset of a clip.

    Image motion gives the initial offset. The dependence of the match errors on image velocity
    refines it. Raise UnreliableFitError if the offset cannot be separated from a translation.
    """
    motion_estimate = estimate_offset_from_motion(clip.rgb.motion, clip.tir.motion)
    # At low image velocity, the estimate has a larger error than assuming zero offset.
    offset_s = (
        motion_estimate[0]
        if motion_estimate and motion_estimate[1] < _TYPICAL_OFFSET_S / 2
        else 0.0
    )
    fit_time = has_varying_speed(clip.rgb.motion, clip.tir.motion)
    for _ in range(_MAX_ITERATIONS):
        frame_set = drop_blank_samples(clip.build_frame_set(offset_s, MAX_SAMPLES))
        result = align(frame_set, rig, offset_s, fit_time=fit_time)
        step_s, offset_s = result.offset_s - offset_s, result.offset_s
        if abs(step_s) < _CONVERGENCE_TOLERANCE_S:
            break
    error_s = result.offset_error_s if abs(step_s) < _CONVERGENCE_TOLERANCE_S else abs(step_s)
    if motion_estimate and np.isinf(error_s):
        error_s = motion_estimate[1]
    speed = compute_norms(result.matches.velocity.mean(axis=0))
    motion_error_px = (
        speed / build_rig_transform(result.rig).pixels_per_cell * min(error_s, _TYPICAL_OFFSET_S)
    )
    if motion_error_px > _MAX_MOTION_ERROR_PX * compute_threshold_scale(result.frame_set.tir_size):
        raise UnreliableFitError(
            "The cameras move at constant velocity, so a time offset cannot be distinguished "
            f"from a translation of up to {motion_error_px:.1f} px. {MOTION_INSTRUCTIONS}"
        )
    return replace(result, offset_error_s=error_s)


def estimate_time_offset(clip: VideoClip, rig: Rig) -> tuple[float, float, Rig]:
    """Return the offset to add to thermal timestamps, its standard error and a rig for the overlay.

    Both are in seconds. Raise UnreliableFitError if the error exceeds MAX_OFFSET_ERROR_S.
    """
    result = None
    with suppress(UnreliableFitError):  # The cameras may share motion but no edges.
        result = align_clip(clip, rig)
    if result and result.offset_error_s <= MAX_OFFSET_ERROR_S:
        return result.offset_s, result.offset_error_s, result.rig
    motion_estimate = estimate_offset_from_motion(clip.rgb.motion, clip.tir.motion)
    overlap_s = min(np.ptp(buffer.motion.times_s) for buffer in (clip.rgb, clip.tir))
    is_reliable = result or overlap_s >= MIN_MOTION_ONLY_DURATION_S
    if motion_estimate and is_reliable and motion_estimate[1] <= MAX_OFFSET_ERROR_S:
        if not result:
            log.warning(
                "Edge matching failed, so the offset is estimated from motion alone. Check in "
                "the overlay that the frames of both cameras correspond."
            )
        return *motion_estimate, result.rig if result else rig
    raise UnreliableFitError(
        f"The motion does not determine the time offset to within {1e3 * MAX_OFFSET_ERROR_S:.0f} "
        f"ms. {MOTION_INSTRUCTIONS} Recordings must start within {MAX_OFFSET_S:.0f} s of each "
        "other."
    )
