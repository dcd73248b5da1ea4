"""Lens models with OpenCV's distortion coefficients and pixel convention (centers at integers)."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from pydantic import PositiveFloat, model_validator

from wildfire_edge.core.schema import Schema

LensModel = Literal["pinhole", "fisheye"]
_COEFFICIENT_COUNTS = {"pinhole": (0, 4, 5, 8), "fisheye": (0, 4)}
_TABLE_RADII = np.tan(np.linspace(0, np.radians(89), 8192))
_EXTRAPOLATION_MARGIN = 1.05  # Allows for tangential distortion at the frame's corners.


class Lens(Schema):
    """Camera intrinsics and distortion.

    Points are (..., 2) arrays of x and y in pixels. Points outside the model's valid range become
    NaN.
    """

    model: LensModel = "pinhole"
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """Pinhole: k1, k2, p1, p2[, k3[, k4, k5, k6]]. Fisheye: k1, k2, k3, k4."""

    @model_validator(mode="after")
    def _validate_coefficient_count(self) -> "Lens":
        valid_counts = _COEFFICIENT_COUNTS[self.model]
        if len(self.distortion) not in valid_counts:
            raise ValueError(
                f"a {self.model} lens has {' or '.join(map(str, valid_counts))} distortion "
                f"coefficients, found {len(self.distortion)}"
            )
        return self

    @classmethod
    def from_matrix(
        cls, matrix: np.ndarray, distortion: Iterable[float], model: LensModel
    ) -> "Lens":
        """Create a lens from a 3x3 camera matrix and distortion coefficients."""
        (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
        return cls(
            model=model, fx=fx, fy=fy, cx=cx, cy=cy, distortion=tuple(map(float, distortion))
        )

    @classmethod
    def from_fov(cls, size: tuple[int, int], horizontal_fov_deg: float) -> "Lens":
        """Create a distortion-free lens with square pixels and a centered principal point."""
        focal_length = float(size[0] / 2 / np.tan(np.radians(horizontal_fov_deg / 2)))
        return cls(fx=focal_length, fy=focal_length, cx=(size[0] - 1) / 2, cy=(size[1] - 1) / 2)

    @classmethod
    def from_radial_distortion(cls, size: tuple[int, int], k1: float, k2: float) -> "Lens":
        """Create radial distortion about the image center, with radius 1 at the corners."""
        half_diagonal = float(np.hypot(*size)) / 2
        center_x, center_y = (size[0] - 1) / 2, (size[1] - 1) / 2
        return cls(
            fx=half_diagonal, fy=half_diagonal, cx=center_x, cy=center_y, distortion=(k1, k2, 0, 0)
        )

    @property
    def matrix(self) -> np.ndarray:
        """The 3x3 camera matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def has_distortion(self) -> bool:
        """Whether the lens differs from an ideal pinhole."""
        return self.model == "fisheye" or any(self.distortion)

    def extrapolate(self, size: tuple[int, int]) -> "Lens":
        """Return a lens that equals this one in a frame of `size`, and is invertible outside it.

        A distortion polynomial is fitted inside the frame, and folds back or diverges outside.
        """
        half_sides = np.maximum((self.cx, self.cy), np.subtract(size, (self.cx, self.cy)))
        corner_radius = np.hypot(*(half_sides / (self.fx, self.fy)))
        radii, distorted_radii = self._build_radial_table()
        max_radius = np.interp(_EXTRAPOLATION_MARGIN * corner_radius, distorted_radii, radii)
        return _ExtrapolatedLens(**self.model_dump(), max_radius=float(max_radius))

    def distort(self, points: np.ndarray) -> np.ndarray:
        """Map ideal pinhole coordinates to distorted pixel coordinates."""
        ideal = (points - (self.cx, self.cy)) / (self.fx, self.fy)
        distorted = _remap_radii(
            ideal, *self._build_radial_table()
        ) + self._compute_tangential_shift(ideal)
        return distorted * (self.fx, self.fy) + (self.cx, self.cy)

    def undistort(self, points: np.ndarray) -> np.ndarray:
        """Map distorted pixel coordinates to ideal pinhole coordinates."""
        distorted = (points - (self.cx, self.cy)) / (self.fx, self.fy)
        radii, distorted_radii = self._build_radial_table()
        ideal = _remap_radii(distorted, distorted_radii, radii)
        if self.model == "pinhole" and any(self.distortion[2:4]):
            for _ in range(4):
                ideal = _remap_radii(
                    distorted - self._compute_tangential_shift(ideal), distorted_radii, radii
                )
        return ideal * (self.fx, self.fy) + (self.cx, self.cy)

    def _build_radial_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return ideal and distorted radii, truncated where the polynomial stops increasing."""
        k = (*self.distortion, *[0.0] * 8)
        if self.model == "fisheye":
            angles = np.arctan(_TABLE_RADII)
            distorted = angles * np.polyval((k[3], k[2], k[1], k[0], 1), angles**2)
        else:
            squared = _TABLE_RADII**2
            gain = np.polyval((k[4], k[1], k[0], 1), squared)
            distorted = _TABLE_RADII * gain / np.polyval((k[7], k[6], k[5], 1), squared)
        non_increasing = np.flatnonzero(np.diff(distorted) <= 0)
        end = non_increasing[0] + 1 if non_increasing.size else None
        return _TABLE_RADII[:end], distorted[:end]

    def _compute_tangential_shift(self, ideal: np.ndarray) -> np.ndarray | float:
        if self.model == "fisheye" or not any(self.distortion[2:4]):
            return 0.0
        p1, p2 = self.distortion[2:4]
        x, y = ideal[..., 0], ideal[..., 1]
        shift_x = 2 * p1 * x * y + p2 * (3 * x * x + y * y)
        shift_y = 2 * p2 * x * y + p1 * (3 * y * y + x * x)
        return np.stack([shift_x, shift_y], axis=-1)


class _ExtrapolatedLens(Lens):
    """A lens whose magnification is constant beyond the ideal, normalized radius `max_radius`."""

    max_radius: float

    def _build_radial_table(self) -> tuple[np.ndarray, np.ndarray]:
        radii, distorted_radii = super()._build_radial_table()
        count = max(2, int(np.searchsorted(radii, self.max_radius, side="right")))
        radii, distorted_radii = (
            np.append(column[:count], column[count - 1] * 1e6)
            for column in (radii, distorted_radii)
        )
        return radii, distorted_radii

    def _compute_tangential_shift(self, ideal: np.ndarray) -> np.ndarray | float:
        radius = np.hypot(ideal[..., :1], ideal[..., 1:])
        return super()._compute_tangential_shift(ideal / np.maximum(radius / self.max_radius, 1))


def _remap_radii(
    points: np.ndarray, source_radii: np.ndarray, target_radii: np.ndarray
) -> np.ndarray:
    radius = np.maximum(np.hypot(points[..., 0], points[..., 1]), 1e-12)
    return (
        points * (np.interp(radius, source_radii, target_radii, right=np.nan) / radius)[..., None]
    )
