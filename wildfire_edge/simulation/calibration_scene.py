"""Render a heated calibration target in random poses for an RGB-thermal stereo pair."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.core.calibration_target import CalibrationTarget, TargetPattern
from wildfire_edge.core.rig import Camera, RelativePose, Rig, ThermalCamera
from wildfire_edge.imaging.geometry import is_inside_frame
from wildfire_edge.simulation.camera import SimulatedCamera
from wildfire_edge.simulation.textures import generate_fractal_noise

_BOARD_MARGIN = 1.7  # Blank border around the outer points, in point spacings.


@dataclass(frozen=True)
class CalibrationScene:
    """A calibration target and two cameras with a known baseline."""

    board: CalibrationTarget
    rgb: SimulatedCamera
    tir: SimulatedCamera
    baseline_m: tuple[float, float, float] = (0.05, 0.004, -0.01)
    """Position of the thermal camera in the RGB camera frame."""
    marks_are_hot: bool = True
    max_tilt_deg: float = 35.0

    @property
    def rig(self) -> Rig:
        """The ground-truth calibration."""
        rotation = (self.rgb.mount.T @ self.tir.mount).tolist()
        return Rig(
            rgb=Camera(resolution=self.rgb.size, lens=self.rgb.lens),
            tir=ThermalCamera(resolution=self.tir.size, lens=self.tir.lens),
            pose=RelativePose(rotation=rotation, translation_m=self.baseline_m),
        )

    def render_views(self, seed: int, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield `count` pairs of uint8 RGB and float32 °C images that show the whole target."""
        rng = np.random.default_rng(seed)
        for _ in range(count):
            board_to_rgb, board_to_tir = self._sample_board_pose(rng)
            mark_coverage, board_coverage = self._render_board(self.rgb, board_to_rgb)
            gray = board_coverage * (215 - 175 * mark_coverage) + (1 - board_coverage) * (
                110 + 30 * _generate_clutter(rng, board_coverage)
            )
            gray = cv2.GaussianBlur(
                gray * (1 + 0.1 * _generate_gradient(rng, board_coverage)), (0, 0), 0.8
            )
            gray += 2 * rng.standard_normal(gray.shape, np.float32)

            mark_coverage, board_coverage = self._render_board(self.tir, board_to_tir)
            heating_c = (mark_coverage if self.marks_are_hot else 1 - mark_coverage) * (
                8 + 2 * _generate_gradient(rng, board_coverage)
            )
            celsius = 20 + board_coverage * (
                5 + heating_c + 2 * _generate_gradient(rng, board_coverage)
            )
            celsius = cv2.GaussianBlur(
                celsius + (1 - board_coverage) * _generate_clutter(rng, board_coverage), (0, 0), 0.9
            )
            celsius += 0.15 * rng.standard_normal(board_coverage.shape, np.float32)
            celsius += 0.08 * rng.standard_normal(board_coverage.shape[1], np.float32)
            yield np.dstack([gray.clip(0, 255).astype(np.uint8)] * 3), celsius

    def _sample_board_pose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a 3x3 matrix per camera from board coordinates (x, y, 1) to its camera frame."""
        points, lens = self.board.points, self.tir.lens
        half_extent_m = np.abs(points).max(axis=0) + self.board.spacing_m
        outline = (
            np.array([[-1, 1, 1, -1], [-1, -1, 1, 1], [1, 1, 1, 1]]) * np.c_[[*half_extent_m, 1]]
        )
        while True:
            angles = rng.uniform(-1, 1, 3) * (self.max_tilt_deg, self.max_tilt_deg, 25)
            distance_m = lens.fx * 2 * half_extent_m[0] / (rng.uniform(0.4, 0.8) * self.tir.size[0])
            center_ray = np.linalg.solve(lens.matrix, [*(rng.random(2) * self.tir.size), 1])
            board_to_tir = np.c_[
                cv2.Rodrigues(np.radians(angles))[0][:, :2], center_ray * distance_m
            ]
            board_to_rgb = self.rgb.mount.T @ self.tir.mount @ board_to_tir
            board_to_rgb[:, 2] += self.baseline_m
            if _is_in_view(self.rgb, board_to_rgb @ outline) and _is_in_view(
                self.tir, board_to_tir @ outline
            ):
                return board_to_rgb, board_to_tir

    def _render_board(
        self, camera: SimulatedCamera, board_to_camera: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fraction of each pixel covered by dark marks, and by the board."""
        board = self.board
        to_spacings = np.diag([1, 1, board.spacing_m]) @ np.linalg.inv(board_to_camera)
        x, y, depth = cv2.split(cv2.transform(camera.camera_frame_rays, to_spacings))
        x, y = x / depth, y / depth
        pixel_size = camera.lens.fx**-1 * float(board_to_camera[2, 2]) / board.spacing_m
        half_x, half_y = (board.points.max(axis=0) / board.spacing_m).tolist()

        def antialias(distance: np.ndarray) -> np.ndarray:
            return (0.5 + distance / pixel_size).clip(0, 1)

        def draw_rectangle(margin: float) -> np.ndarray:
            return antialias(np.minimum(half_x - np.abs(x), half_y - np.abs(y)) + margin) * (
                depth > 0
            )

        grid_x, grid_y = x + half_x, y + half_y
        if board.pattern is TargetPattern.CHECKERBOARD:
            square_waves = [
                2 * antialias(0.5 - np.abs((coordinate + 0.5) % 2 - 1)) - 1
                for coordinate in (grid_x, grid_y)
            ]
            return (1 + square_waves[0] * square_waves[1]) / 2 * draw_rectangle(1), draw_rectangle(
                _BOARD_MARGIN
            )
        row_step = 0.5 if board.pattern is TargetPattern.STAGGERED_CIRCLES else 1
        row = np.round(grid_y / row_step).clip(0, board.rows - 1)
        grid_x = grid_x - row * row_step % 1
        column = np.round(grid_x).clip(0, board.columns - 1)
        center_distance = np.hypot(grid_x - column, grid_y - row * row_step)
        return antialias(
            0.3 * board.min_point_distance_m / board.spacing_m - center_distance
        ), draw_rectangle(1)


def _is_in_view(camera: SimulatedCamera, corners: np.ndarray) -> bool:
    projected = camera.lens.matrix @ corners
    return bool(
        is_inside_frame(camera.lens.distort((projected[:2] / projected[2]).T), camera.size).all()
    )


def _generate_clutter(rng: np.random.Generator, reference: np.ndarray) -> np.ndarray:
    return cv2.resize(
        generate_fractal_noise(rng, 64), reference.shape[::-1], interpolation=cv2.INTER_CUBIC
    )


def _generate_gradient(rng: np.random.Generator, reference: np.ndarray) -> np.ndarray:
    """Generate a smooth illumination or heating gradient in [-1, 1]."""
    return cv2.resize(rng.uniform(-1, 1, (2, 2)).astype(np.float32), reference.shape[::-1])
