"""The result of a fit, and helpers that all calibration methods share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wildfire_edge.calibration.correspondences import Correspondences
from wildfire_edge.calibration.frame_set import FrameSet
from wildfire_edge.calibration.overlay import OverlayColumn
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Camera, Residuals, Rig
from wildfire_edge.imaging.geometry import build_calibration_scaling, build_rgb_to_thermal_transform

_REFERENCE_SIDE = 640


class UnreliableFitError(WildfireError):
    """The data do not constrain the calibration. The message describes what to capture instead."""


@dataclass(frozen=True, eq=False)
class CalibrationResult:
    """A fitted rig with the data and the error estimates of its fit."""

    rig: Rig
    frame_set: FrameSet
    matches: Correspondences
    """The correspondences on which the residuals were measured."""
    held_out_description: str
    """What cross-validation held out, for log messages: "frames", "points" and so on."""
    uncertainty_px: float
    """Standard error of the transform, averaged over the shared field of view."""
    offset_s: float = 0.0
    """The offset to add to the thermal timestamps of `frame_set`."""
    offset_error_s: float = float("inf")
    overlay_rig: Rig | None = None
    """Replaces `rig` in the overlay if the frames were not captured at the working distance."""

    def compute_errors_px(self, rig: Rig) -> np.ndarray:
        """Return the error of `rig` on each of `matches`, in thermal pixels."""
        transform = build_rgb_to_thermal_transform(
            rig, self.frame_set.rgb_size, self.frame_set.tir_size
        )
        return compute_norms(self.matches.compute_errors(transform, self.offset_s))

    def build_overlay_columns(self, **rigs: Rig) -> dict[str, OverlayColumn]:
        """Return an overlay column for each rig, titled with its keyword."""
        return {
            title: OverlayColumn(self.frame_set, rig, self.offset_s) for title, rig in rigs.items()
        }


def compute_norms(errors: np.ndarray) -> np.ndarray:
    """Return the norms of (..., 2) errors.

    NaN, from outside a lens model's domain, becomes 9999.
    """
    return np.nan_to_num(np.linalg.norm(errors, axis=-1), nan=9999)


def summarize_errors(method: Any, errors_px: np.ndarray) -> Residuals:
    """Return the count, median and 90th percentile of `errors_px`, as a rig file stores them."""
    median, p90 = np.quantile(errors_px, [0.5, 0.9]).round(3).tolist()
    return Residuals(method=method, count=errors_px.size, median_px=median, p90_px=p90)


def compute_threshold_scale(tir_size: Size) -> float:
    """Return the factor, at least 0.5, that scales thresholds for 640 px frames to `tir_size`."""
    return max(0.5, max(tir_size) / _REFERENCE_SIDE)


def reset_alignment(rig: Rig, rgb_size: Size, tir_size: Size) -> Rig:
    """Return `rig` without its transform, and with its intrinsics rescaled to the given sizes."""
    cameras = {
        "rgb": _rescale_camera("rgb", rig.rgb, rgb_size),
        "tir": _rescale_camera("tir", rig.tir, tir_size),
    }
    return rig.replace_fields(**cameras, tir_to_rgb=None, pose=None, residuals=None)


def _rescale_camera(name: CameraName, camera: Camera, size: Size) -> dict[str, object]:
    lens = camera.lens
    if lens and camera.resolution != size:
        matrix = np.linalg.solve(build_calibration_scaling(name, camera, size).matrix, lens.matrix)
        lens = lens.from_matrix(matrix, lens.distortion, lens.model)
    return {"resolution": size, "lens": lens, "bend": None}
