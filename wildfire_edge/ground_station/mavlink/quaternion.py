"""Convert MAVLink attitudes to and from SciPy rotations (body frame to north-east-down)."""

import math
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

_YAW_PITCH_ROLL = "ZYX"
_GIMBAL_LOCK_TOLERANCE_RAD = 1e-6


@cache
def load_scipy_transform() -> ModuleType:
    """Import and return scipy.spatial.transform, which is slow to import."""
    from scipy.spatial import transform

    return transform


def parse_quaternion(wxyz: Sequence[float]) -> "Rotation | None":
    """Convert a scalar-first quaternion.

    Return None if its norm is far from 1, as from a device that is still initializing.
    """
    w, x, y, z = wxyz
    if not 0.5 < math.hypot(w, x, y, z) < 2:
        return None
    return load_scipy_transform().Rotation.from_quat((x, y, z, w))


def parse_euler(yaw: float, pitch: float, roll: float) -> "Rotation | None":
    """Convert intrinsic yaw, pitch and roll in radians. Return None if any is not finite."""
    if not math.isfinite(yaw + pitch + roll):
        return None
    return load_scipy_transform().Rotation.from_euler(_YAW_PITCH_ROLL, (yaw, pitch, roll))


def convert_to_euler(rotation: "Rotation") -> tuple[float, float, float]:
    """Return yaw, pitch and roll in radians. At a pitch of +-90 degrees, roll is 0."""
    forward, right, _ = rotation.as_matrix().T
    # as_euler() warns at gimbal lock, which is the normal attitude of a nadir camera.
    if math.hypot(forward[0], forward[1]) < _GIMBAL_LOCK_TOLERANCE_RAD:
        return math.atan2(-right[0], right[1]), math.copysign(math.pi / 2, -forward[2]), 0.0
    yaw, pitch, roll = rotation.as_euler(_YAW_PITCH_ROLL).tolist()
    return yaw, pitch, roll


def apply_yaw(rotation: "Rotation", yaw: float) -> "Rotation":
    """Rotate by `yaw` radians about the vertical axis, clockwise as seen from above."""
    return load_scipy_transform().Rotation.from_rotvec((0.0, 0.0, yaw)) * rotation


def slerp(start: "Rotation", end: "Rotation", fraction: float) -> "Rotation":
    """Interpolate along the shortest arc at constant angular velocity."""
    rotation_vector = (start.inv() * end).as_rotvec()
    return start * load_scipy_transform().Rotation.from_rotvec(fraction * rotation_vector)
