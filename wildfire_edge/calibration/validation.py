"""Validate a rig against the correspondences of a new alignment."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wildfire_edge.calibration.output import save_overlay
from wildfire_edge.calibration.result import (
    CalibrationResult,
    compute_threshold_scale,
    summarize_errors,
)
from wildfire_edge.calibration.time_offset import MAX_OFFSET_ERROR_S
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.rig import Residuals, Rig

log = logging.getLogger(__name__)

_MAX_ERRORS_PX = (3.0, 6.0)
"""Median and 90th percentile for a frame 640 px wide, added in quadrature to the matching noise."""
_MAX_OFFSET_S = 0.02


@dataclass(frozen=True, eq=False)
class RigValidation:
    """The errors of a rig on new frames, and a new alignment of those frames to compare with."""

    rig: Rig
    residuals: Residuals
    new_alignment: CalibrationResult

    def require_valid(self) -> None:
        """Raise WildfireError if the rig is misaligned or its time offset is wrong."""
        require_aligned(self.new_alignment, self.residuals)
        require_synchronized(self.new_alignment)

    def save_overlay(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write a PNG file that shows the rig's alignment beside the new one."""
        columns = self.new_alignment.build_overlay_columns(
            saved=self.rig, refitted=self.new_alignment.rig
        )
        save_overlay(columns, Path(out), overwrite=overwrite)


def measure_residuals(result: CalibrationResult, rig: Rig, method: str) -> Residuals:
    """Return and log the errors of `rig` on the matches of `result`."""
    residuals = summarize_errors(method, result.compute_errors_px(rig))
    log.info("Error on these frames, in thermal pixels: %s.", residuals)
    return residuals


def require_aligned(result: CalibrationResult, residuals: Residuals) -> None:
    """Raise WildfireError if `residuals` are clearly larger than those of the new alignment."""
    noise_px = np.quantile(result.compute_errors_px(result.rig), [0.5, 0.9])
    limits_px = np.hypot(
        noise_px, np.multiply(_MAX_ERRORS_PX, compute_threshold_scale(result.frame_set.tir_size))
    )
    if (limits_px < (residuals.median_px, residuals.p90_px)).any():
        raise WildfireError(
            "The calibration does not fit these frames: its median error is "
            f"{residuals.median_px:.1f} px, and a new calibration's is {noise_px[0]:.1f} px. If "
            "the scene is at the working distance, run 'wf-calibrate align'."
        )


def require_synchronized(result: CalibrationResult) -> None:
    """Raise WildfireError if `result` reliably measured a remaining time offset above 20 ms."""
    if result.offset_error_s <= MAX_OFFSET_ERROR_S:
        log.info("Remaining time offset: %+.1f ms.", 1e3 * result.offset_s)
        if abs(result.offset_s) > _MAX_OFFSET_S:
            raise WildfireError(
                f"The cameras are not synchronized to within {1e3 * _MAX_OFFSET_S:.0f} ms. Run "
                "'wf-calibrate time'."
            )
