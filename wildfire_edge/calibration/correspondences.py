"""RGB-thermal point correspondences, and tile matching for approximately aligned frames."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import cv2
import numpy as np

from wildfire_edge.calibration.edges import (
    compute_edge_field,
    compute_rgb_map,
    remap_rgb,
    rescale_points,
)
from wildfire_edge.calibration.frame_set import FrameSet
from wildfire_edge.core.manifest import Size
from wildfire_edge.imaging.geometry import GridTransform

_MIN_CORRELATION = 0.1
_MIN_EDGE_STRENGTH = 0.15


@dataclass(frozen=True, eq=False)
class Correspondences:
    """Matched RGB and thermal points. Each array has one row per match."""

    rgb: np.ndarray
    tir: np.ndarray
    sample_index: np.ndarray
    correlation: np.ndarray
    """Normalized cross-correlation of the two tiles."""
    weight_matrix: np.ndarray
    """(n, 2, 2), with a largest eigenvalue of 1. A straight edge constrains only its normal."""
    velocity: np.ndarray
    """Velocity of the RGB point, in pixels per second."""
    skew_s: np.ndarray

    @classmethod
    def from_points(cls, rgb: np.ndarray, tir: np.ndarray) -> "Correspondences":
        """Create stationary, equally weighted correspondences from two (n, 2) arrays."""
        count = len(rgb)
        weight_matrix = np.broadcast_to(np.eye(2), (count, 2, 2))
        return cls(
            rgb, tir, np.arange(count), np.ones(count), weight_matrix, 0 * rgb, np.zeros(count)
        )

    def __len__(self) -> int:
        return len(self.rgb)

    def __getitem__(self, rows: np.ndarray) -> "Correspondences":
        return Correspondences(*(getattr(self, field.name)[rows] for field in fields(self)))

    def compute_errors(self, transform: GridTransform, offset_s: float = 0.0) -> np.ndarray:
        """Return (n, 2) errors in thermal pixels, with `offset_s` added to thermal timestamps."""
        at_thermal_time = self.rgb + self.velocity * (offset_s - self.skew_s)[:, None]
        return transform.to_grid(at_thermal_time) - self.tir

    def weight_errors(self, errors: np.ndarray, scale_px: float) -> np.ndarray:
        """Weight (n, 2) errors for least squares, down-weighting those well above `scale_px`."""
        weighted = np.einsum("nij,nj->ni", self.weight_matrix, errors)
        return _apply_cauchy_loss(weighted, scale_px) * (self.correlation[:, None] / scale_px)


def _apply_cauchy_loss(errors: np.ndarray, scale: float) -> np.ndarray:
    """Rescale (n, 2) errors so that their squared norms equal the Cauchy loss. NaN is an outlier.

    SciPy's loss="cauchy" would apply to x and y separately, and to the priors too.
    """
    errors = np.where(np.isfinite(errors), errors, 100 * scale)
    squared = (errors[:, :1] ** 2 + errors[:, 1:] ** 2) / scale**2 + 1e-12
    return errors * np.sqrt(np.log1p(squared) / squared)


def match_tiles(
    frame_set: FrameSet,
    transform: GridTransform,
    offset_s: float,
    size: Size,
    tile_size: int,
    search_radius: int,
) -> Correspondences:
    """Resample both frames to `size`, and match each RGB tile within `search_radius` pixels."""
    positions = compute_rgb_map(transform, size)
    rows = []
    for index, tir_field in enumerate(frame_set.iter_thermal_edge_fields(size)):
        sample = frame_set.samples[index]
        warped, covered = remap_rgb(
            sample.rgb, transform, sample.compensate_motion(positions, offset_s)
        )
        centers, shifts, correlation, weight_matrix = _find_correlation_peaks(
            compute_edge_field(warped, covered), tir_field, tile_size, search_radius
        )
        rgb = sample.compensate_motion(
            transform.from_grid(rescale_points(centers, size, frame_set.tir_size)), offset_s
        )
        tir = rescale_points(centers + shifts, size, frame_set.tir_size)
        velocity, ones = sample.compute_velocity(rgb), np.ones(len(rgb), int)
        rows.append(
            (rgb, tir, index * ones, correlation, weight_matrix, velocity, sample.skew_s * ones)
        )
    matches = Correspondences(*map(np.concatenate, zip(*rows, strict=True)))
    return matches[np.isfinite(matches.rgb).all(axis=1)]


def _find_correlation_peaks(
    rgb: np.ndarray, tir: np.ndarray, tile_size: int, search_radius: int
) -> Sequence[np.ndarray]:
    """Return the center, shift, correlation and weight matrix of each tile with a valid peak."""
    padded = cv2.copyMakeBorder(tir, *[search_radius] * 4, cv2.BORDER_CONSTANT)
    tops, lefts = (
        np.linspace(
            0,
            side - tile_size,
            max(0, round(1.4 * side / tile_size)) * (side > tile_size),
            dtype=int,
        )
        for side in rgb.shape[:2]
    )
    centers, shifts, peak_patches = [], [], []
    for top in tops:
        for left in lefts:
            template, tir_tile = (
                field[top : top + tile_size, left : left + tile_size] for field in (rgb, tir)
            )
            if min(cv2.norm(template), cv2.norm(tir_tile)) < _MIN_EDGE_STRENGTH * tile_size:
                continue
            window = padded[
                top : top + tile_size + 2 * search_radius,
                left : left + tile_size + 2 * search_radius,
            ]
            scores = cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED)
            _, peak_score, _, (x, y) = cv2.minMaxLoc(scores)
            if (
                peak_score > _MIN_CORRELATION
                and 0 < x < 2 * search_radius
                and 0 < y < 2 * search_radius
            ):
                centers.append((left + (tile_size - 1) / 2, top + (tile_size - 1) / 2))
                shifts.append((x - search_radius, y - search_radius))
                peak_patches.append(scores[y - 1 : y + 2, x - 1 : x + 2])
    neighborhoods = np.reshape(peak_patches, (-1, 3, 3)).astype(float)
    subpixel_offsets, weight_matrix = _refine_peaks(neighborhoods)
    return (
        np.reshape(centers, (-1, 2)),
        np.reshape(shifts, (-1, 2)) + subpixel_offsets,
        neighborhoods[:, 1, 1],
        weight_matrix,
    )


def _refine_peaks(neighborhoods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a paraboloid to each 3x3 neighborhood of a correlation peak.

    Return the subpixel offset of its maximum and the square root of its normalized curvature.
    """
    gradient = (
        np.c_[
            neighborhoods[:, 1, 2] - neighborhoods[:, 1, 0],
            neighborhoods[:, 2, 1] - neighborhoods[:, 0, 1],
        ]
        / 2
    )
    xx, yy = neighborhoods[:, 1] @ (-1, 2, -1), neighborhoods[:, :, 1] @ (-1, 2, -1)
    xy = (
        neighborhoods[:, 0, 2]
        + neighborhoods[:, 2, 0]
        - neighborhoods[:, 0, 0]
        - neighborhoods[:, 2, 2]
    ) / 4
    curvatures, axes = np.linalg.eigh(np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2))
    max_curvature = curvatures[:, 1:].clip(1e-9)
    steps = np.einsum("nij,ni->nj", axes, gradient) / np.maximum(curvatures, 0.05 * max_curvature)
    subpixel_offsets = np.einsum("nij,nj->ni", axes, steps).clip(-1, 1)
    return subpixel_offsets, np.einsum(
        "nij,nj,nkj->nik", axes, np.sqrt(curvatures.clip(0) / max_curvature), axes
    )
