"""A parametric thermal-to-RGB warp (homography, radial distortion, time offset) and its fitting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from wildfire_edge.calibration.correspondences import Correspondences
from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.lens import Lens
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.geometry import (
    GridTransform,
    build_rgb_to_thermal_transform,
    get_pixel_centers,
    is_inside_frame,
)

ParameterIndices = tuple[int, ...]
SIMILARITY: ParameterIndices = (0, 1, 2, 3)
_AFFINE, _PERSPECTIVE, _K1, _K2 = (4, 5), (6, 7), (8,), (9,)
TIME_OFFSET: ParameterIndices = (10,)
HOMOGRAPHY = SIMILARITY + _AFFINE + _PERSPECTIVE
FULL_MODEL = HOMOGRAPHY + _K1 + _K2
CANDIDATE_MODELS = (
    SIMILARITY,
    SIMILARITY + _K1,
    SIMILARITY + _AFFINE,
    SIMILARITY + _PERSPECTIVE + _K1,
    HOMOGRAPHY,
    HOMOGRAPHY + _K1,
    FULL_MODEL,
)
"""The models that `Warp.fit_best_model` compares, from simplest to most complex."""
# Prior standard deviation of each parameter. It regularizes those that the matches do not
# constrain.
_PRIOR_STD = np.array([9, 9, 9, 9, 0.02, 0.01, 0.03, 0.03, 0.1, 0.03, 9])
_MAX_LOSS_RATIO = 0.98


@dataclass(frozen=True, eq=False)
class Warp:
    """An initial homography and the parameters of a correction to it."""

    base: Rig
    """The rig to align. It must have both resolutions. Its intrinsics are kept."""
    initial_matrix: np.ndarray
    """The 3x3 thermal-to-RGB matrix that `values` corrects."""
    values: np.ndarray
    """x, y, scale, rotation, stretch, shear, two perspective terms, k1, k2 and the time offset."""

    @classmethod
    def from_matrix(cls, base: Rig, initial_matrix: np.ndarray, offset_s: float = 0.0) -> "Warp":
        """Create a warp that equals `initial_matrix`, with no distortion."""
        return cls(base, initial_matrix, np.r_[np.zeros(len(_PRIOR_STD) - 1), offset_s])

    @property
    def offset_s(self) -> float:
        """The offset to add to thermal timestamps."""
        return float(self.values[TIME_OFFSET[0]])

    @cached_property
    def rig(self) -> Rig:
        """`base` with this warp as its alignment."""
        x, y, scale, angle, stretch, shear, tilt_x, tilt_y, k1, k2, _ = self.values.tolist()
        correction = [
            [1 + scale + stretch, shear - angle, x],
            [shear + angle, 1 + scale - stretch, y],
            [tilt_x, tilt_y, 1],
        ]
        assert self.base.tir.resolution
        to_pixels, from_pixels = _compute_normalization(self.base.tir.resolution)
        matrix = self.initial_matrix @ to_pixels @ correction @ from_pixels
        rows = tuple(map(tuple, (matrix / abs(matrix[2, 2])).tolist()))
        update: dict[str, object] = {"tir_to_rgb": rows, "pose": None}
        # Attribute the distortion to a camera without calibrated intrinsics, preferably thermal.
        name: CameraName = "rgb" if self.base.tir.lens else "tir"
        camera = select_camera(self.base, name)
        if not camera.lens and (k1 or k2):
            # Center the second coefficient on k1², which is typical of real lenses and keeps the
            # distortion monotonic.
            update[name] = camera.model_copy(update={"bend": (k1, k1**2 + k2)})
        return self.base.model_copy(update=update)

    @cached_property
    def transform(self) -> GridTransform:
        """The mapping between thermal and RGB pixels."""
        return build_rig_transform(self.rig)

    def fit(
        self, matches: Correspondences, parameters: ParameterIndices, scale_px: float
    ) -> "Warp":
        """Fit `parameters` to `matches`, and reset the other spatial parameters to zero."""
        from scipy.optimize import least_squares

        free = list(parameters)
        fixed = np.where(np.arange(len(_PRIOR_STD)) == TIME_OFFSET[0], self.values, 0)

        def apply_update(update: np.ndarray) -> "Warp":
            values = fixed.copy()
            values[free] = self.values[free] + update
            return replace(self, values=values)

        def compute_residuals(update: np.ndarray) -> np.ndarray:
            warp = apply_update(update)
            errors = matches.compute_errors(warp.transform, warp.offset_s)
            priors = 0.5 * warp.values[free] / _PRIOR_STD[free]
            return np.r_[matches.weight_errors(errors, scale_px).ravel(), priors]

        # Solve for an update from zero. SciPy's initial trust radius is the norm of a nonzero
        # starting point, which is too small for these parameters.
        solution = least_squares(compute_residuals, np.zeros(len(free)), ftol=3e-4, max_nfev=11)
        return apply_update(solution.x)

    def cross_validate(
        self,
        matches: Correspondences,
        folds: np.ndarray,
        parameters: ParameterIndices,
        scale_px: float,
    ) -> tuple[list["Warp"], np.ndarray]:
        """Return one fit per held-out fold, and the (n, 2) held-out error of each match."""
        fits, errors = [], np.empty_like(matches.tir)
        for fold in np.unique(folds):
            fits.append(fit := self.fit(matches[folds != fold], parameters, scale_px))
            errors[folds == fold] = matches[folds == fold].compute_errors(
                fit.transform, fit.offset_s
            )
        return fits, errors

    def fit_best_model(
        self,
        matches: Correspondences,
        folds: np.ndarray,
        scale_px: float,
        models: Sequence[ParameterIndices],
    ) -> tuple["Warp", list["Warp"], np.ndarray]:
        """Fit the simplest of `models`, unless another has a clearly lower held-out loss.

        Return the fit to all matches, followed by the results of `cross_validate` for its model.
        """
        best, best_loss = None, np.inf
        for model in models:
            full_fit = self.fit(matches, model, scale_px)
            fold_fits, errors = full_fit.cross_validate(matches, folds, model, scale_px)
            loss = float((matches.weight_errors(errors, scale_px) ** 2).sum())
            if best is None or loss < _MAX_LOSS_RATIO * best_loss:
                best, best_loss = (full_fit, fold_fits, errors), loss
        assert best is not None
        return best


@lru_cache(maxsize=4)
def _compute_normalization(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the 3x3 matrix to pixels from coordinates with unit half-diagonal, and its inverse."""
    to_pixels = Lens.from_radial_distortion(size, 0, 0).matrix
    return to_pixels, np.linalg.inv(to_pixels)


def build_rig_transform(rig: Rig) -> GridTransform:
    """Build the runtime's thermal-to-RGB mapping at the resolutions of `rig`."""
    assert rig.rgb.resolution
    assert rig.tir.resolution
    return build_rgb_to_thermal_transform(rig, rig.rgb.resolution, rig.tir.resolution)


def estimate_similarity(base: Rig, rgb: np.ndarray, tir: np.ndarray) -> np.ndarray:
    """Fit a 3x3 similarity, with reflection allowed, from undistorted `tir` to `rgb` points."""
    rgb, tir = (
        camera.lens.undistort(points) if camera.lens else points
        for camera, points in ((base.rgb, rgb), (base.tir, tir))
    )
    is_finite = np.isfinite(rgb + tir).all(axis=1)
    if not is_finite.any():
        return np.eye(3)
    rgb_mean, tir_mean = rgb[is_finite].mean(axis=0), tir[is_finite].mean(axis=0)
    rgb, tir = rgb[is_finite] - rgb_mean, tir[is_finite] - tir_mean
    u, singular_values, vt = np.linalg.svd(rgb.T @ tir)
    linear = u @ vt * (singular_values.sum() + 1e-9) / ((tir**2).sum() + 1e-9)
    return np.vstack([np.c_[linear, rgb_mean - linear @ tir_mean], (0, 0, 1)])


def make_point_grid(size: Size, fraction: float = 1.0) -> np.ndarray:
    """Return an (n, 2) grid of points that spans the central `fraction` of a frame."""
    unit_grid = (get_pixel_centers((24, 20)).reshape(-1, 2) + 0.5) / (24, 20)
    return (0.5 + fraction * (unit_grid - 0.5)) * size - 0.5


def compute_hull_coverage(tir_points: np.ndarray, transform: GridTransform) -> float:
    """Return the fraction of the shared field of view inside the convex hull of `tir_points`."""
    if len(tir_points) < 3:
        return 0.0
    overlap_fraction = is_inside_frame(
        transform.from_grid(make_point_grid(transform.grid_size)), transform.size
    ).mean()
    area = cv2.contourArea(cv2.convexHull(tir_points.astype(np.float32)))
    return float(area / np.prod(transform.grid_size) / max(overlap_fraction, 0.01))


def compute_disagreement_px(transform: GridTransform, other: GridTransform) -> np.ndarray:
    """Return two mappings' distances over the shared field of view, in thermal pixels."""
    points = make_point_grid(transform.grid_size)
    rgb_points = transform.from_grid(points)
    is_shared = is_inside_frame(rgb_points, transform.size)
    distances = np.linalg.norm(other.to_grid(rgb_points[is_shared]) - points[is_shared], axis=1)
    return (
        np.nan_to_num(distances, nan=max(transform.grid_size))
        if is_shared.any()
        else np.array([np.inf])
    )


def compute_jackknife_error_px(
    full_fit: GridTransform, fold_fits: Sequence[GridTransform]
) -> float:
    """Return the jackknife standard error of a mapping, averaged over the shared field of view."""
    squared = np.mean([compute_disagreement_px(full_fit, fit) ** 2 for fit in fold_fits], axis=0)
    return float(np.sqrt((len(fold_fits) - 1) * squared).mean())
