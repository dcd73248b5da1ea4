"""Stereo bundle adjustment of both cameras' intrinsics, their extrinsics and the board poses."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from wildfire_edge.core.lens import Lens, LensModel
from wildfire_edge.core.manifest import Size

# Log focal length, log aspect ratio, cx, cy and five distortion coefficients.
_LENS_PARAMETER_COUNT = 9
_SHARED_PARAMETER_COUNT = 2 * _LENS_PARAMETER_COUNT + 6
# Prior standard deviations. They regularize distortion in corners that no view covers.
_PRIOR_STD = {
    "pinhole": np.array([99, 0.02, 0.05, 0.05, 1, 0.2, 0.002, 0.002, 0.05]),
    "fisheye": np.array([99, 0.02, 0.05, 0.05, 0.2, 0.05, 0.01, 0.005, 1]),
}
_NOISE_PX = 0.1
_FOCAL_LENGTHS = np.geomspace(0.3, 6, 12)  # Initial values to try, in frame widths.
_INVALID_POINT_PX = 1000.0
# Solve each step almost exactly: the problem is ill-conditioned, so inexact steps converge slowly.
_LSMR_OPTIONS = {"regularize": False, "atol": 1e-8, "btol": 1e-8, "maxiter": 2000}


@dataclass(frozen=True, eq=False)
class StereoBundle:
    """The observations and parameters of a stereo calibration.

    Camera 0 is RGB and camera 1 is thermal. A pose is a rotation vector and a translation.
    """

    object_points: np.ndarray
    """(n, 3) board points in meters."""
    sizes: tuple[Size, Size]
    models: tuple[LensModel, LensModel]
    image_points: np.ndarray
    """(view_count, 2, n, 2) detected points in both cameras."""
    shared_parameters: np.ndarray
    """Both cameras' intrinsics, then the pose from the RGB to the thermal camera frame."""
    poses: np.ndarray
    """(view_count, 6) poses from the board frame to the RGB camera frame."""

    @classmethod
    def initialize(
        cls,
        object_points: np.ndarray,
        sizes: tuple[Size, Size],
        models: tuple[LensModel, LensModel],
        image_points: np.ndarray,
    ) -> "StereoBundle":
        """Initialize each camera with PnP at the best of a range of focal lengths."""
        from scipy.spatial.transform import Rotation

        (rgb_lens, rgb_poses), (tir_lens, tir_poses) = (
            _initialize_camera(
                object_points, image_points[:, camera], sizes[camera], models[camera]
            )
            for camera in (0, 1)
        )
        rgb_points = _transform_points(rgb_poses, object_points).reshape(-1, 3)
        tir_points = _transform_points(tir_poses, object_points).reshape(-1, 3)
        rgb_mean, tir_mean = rgb_points.mean(axis=0), tir_points.mean(axis=0)
        rotation, _ = Rotation.align_vectors(tir_points - tir_mean, rgb_points - rgb_mean)
        translation = tir_mean - rotation.apply(rgb_mean)
        shared_parameters = np.r_[rgb_lens, tir_lens, rotation.as_rotvec(), translation]
        return cls(object_points, sizes, models, image_points, shared_parameters, rgb_poses)

    def get_lens(self, camera: int) -> Lens:
        """Return the intrinsics of the camera at index `camera`."""
        values = self.shared_parameters[:-6].reshape(2, _LENS_PARAMETER_COUNT)[camera]
        return _build_lens(values, self.sizes[camera], self.models[camera])

    @property
    def tir_to_rgb(self) -> tuple[np.ndarray, np.ndarray]:
        """The rotation matrix and the translation from the thermal to the RGB camera frame."""
        rotation = _compute_rotations(self.shared_parameters[-6:]).T
        return rotation, -rotation @ self.shared_parameters[-3:]

    @property
    def normals(self) -> np.ndarray:
        """(view_count, 3) board normals in the RGB camera frame."""
        return _compute_rotations(self.poses)[:, :, 2]

    def select_views(self, mask: np.ndarray) -> "StereoBundle":
        """Return the bundle of the views where the bool `mask` is set."""
        return replace(self, image_points=self.image_points[mask], poses=self.poses[mask])

    def compute_errors(self) -> np.ndarray:
        """Return the reprojection errors in pixels, in the shape of `image_points`."""
        rgb_points = _transform_points(self.poses, self.object_points)
        tir_points = _transform_points(self.shared_parameters[None, -6:], rgb_points)
        projected = [
            _project_points(self.get_lens(0), rgb_points),
            _project_points(self.get_lens(1), tir_points),
        ]
        return np.stack(projected, axis=1) - self.image_points

    def compute_held_out_errors(self, image_points: np.ndarray) -> np.ndarray:
        """Return (view_count, n, 2) thermal errors of new views, posed from RGB points only."""
        poses = _estimate_board_poses(self.get_lens(0), self.object_points, image_points[:, 0])
        return replace(self, image_points=image_points, poses=poses).compute_errors()[:, 1]

    def optimize(self, max_evaluations: int = 60) -> "StereoBundle":
        """Minimize the reprojection error, with weak priors on the intrinsics."""
        from scipy.optimize import least_squares

        prior_std = np.concatenate([_PRIOR_STD[model] for model in self.models])

        def with_values(values: np.ndarray) -> "StereoBundle":
            return replace(
                self,
                shared_parameters=values[:_SHARED_PARAMETER_COUNT],
                poses=values[_SHARED_PARAMETER_COUNT:].reshape(-1, 6),
            )

        def compute_residuals(values: np.ndarray) -> np.ndarray:
            errors = with_values(values).compute_errors().ravel()
            return np.r_[errors, _NOISE_PX * values[: 2 * _LENS_PARAMETER_COUNT] / prior_std]

        solution = least_squares(
            compute_residuals,
            np.r_[self.shared_parameters, self.poses.ravel()],
            jac_sparsity=self._build_jacobian_sparsity(),
            x_scale="jac",
            ftol=1e-5,
            max_nfev=max_evaluations,
            tr_options=_LSMR_OPTIONS,
        )
        return with_values(solution.x)

    def _build_jacobian_sparsity(self) -> np.ndarray:
        """Return a bool (residual, parameter) matrix of which parameters affect which residuals."""
        view_count, camera_rows = len(self.poses), self.image_points[0, 0].size
        is_rgb_parameter = np.arange(_SHARED_PARAMETER_COUNT) < _LENS_PARAMETER_COUNT
        shared_block = np.repeat([is_rgb_parameter, ~is_rgb_parameter], camera_rows, axis=0)
        pose_blocks = np.kron(np.eye(view_count, dtype=bool), np.ones((2 * camera_rows, 6), bool))
        reprojection = np.hstack([np.tile(shared_block, (view_count, 1)), pose_blocks])
        priors = np.eye(2 * _LENS_PARAMETER_COUNT, reprojection.shape[1], dtype=bool)
        return np.vstack([reprojection, priors])


def _initialize_camera(
    object_points: np.ndarray, image_points: np.ndarray, size: Size, model: LensModel
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lens parameters and board poses at the focal length with the lowest error."""
    trials = []
    for focal_length in _FOCAL_LENGTHS:
        values = np.r_[np.log(focal_length), np.zeros(_LENS_PARAMETER_COUNT - 1)]
        lens = _build_lens(values, size, model)
        poses = _estimate_board_poses(lens, object_points, image_points)
        errors = _project_points(lens, _transform_points(poses, object_points)) - image_points
        trials.append((float(np.abs(errors).mean()), values, poses))
    _, values, poses = min(trials, key=lambda trial: trial[0])
    return values, poses


def _estimate_board_poses(
    lens: Lens, object_points: np.ndarray, image_points: np.ndarray
) -> np.ndarray:
    """Return the (view_count, 6) poses from the board frame to the camera frame, by PnP."""
    undistorted = lens.undistort(image_points)
    poses = []
    for points in np.where(np.isfinite(undistorted), undistorted, image_points):
        _, rotation, translation = cv2.solvePnP(object_points, points, lens.matrix, None)
        poses.append(np.r_[rotation.ravel(), translation.ravel()])
    return np.array(poses)


def _build_lens(values: np.ndarray, size: Size, model: LensModel) -> Lens:
    focal, aspect = np.exp(values[:2].clip(-9, 9)) * (size[0], 1)
    x, y = np.subtract(size, 1) / 2 + values[2:4] * size[0]
    distortion = values[4:8] if model == "fisheye" else values[4:]
    return Lens.from_matrix(
        np.array([[focal, 0, x], [0, focal * aspect, y], [0, 0, 1]]), distortion, model
    )


def _compute_rotations(poses: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    return Rotation.from_rotvec(poses[..., :3]).as_matrix()


def _transform_points(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ _compute_rotations(poses).transpose(0, 2, 1) + poses[:, None, 3:]


def _project_points(lens: Lens, points: np.ndarray) -> np.ndarray:
    normalized = points[..., :2] / points[..., 2:].clip(1e-6)
    undistorted = normalized * (lens.fx, lens.fy) + (lens.cx, lens.cy)
    return np.nan_to_num(lens.distort(undistorted), nan=-_INVALID_POINT_PX)
