"""Build a rig from cameras that another tool calibrated."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wildfire_edge.calibration.external_formats import ImportedCamera
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Rig

_ROLE_PATTERNS: dict[CameraName, str] = {
    "rgb": r"rgb|colou?r|visible|(?<![a-z])eo(?![a-z])",
    "tir": r"thermal|lwir|boson|lepton|(?<![a-z])t?ir(?![a-z])",
}
_MAX_UNITLESS_BASELINE = 0.5


def assign_camera_roles(
    cameras: Sequence[ImportedCamera], requested_names: Mapping[CameraName, str | None]
) -> dict[CameraName, ImportedCamera]:
    """Identify the RGB and the thermal camera by `requested_names`, or else by their metadata.

    The order of `cameras` is never used. Raise WildfireError if the roles are ambiguous.
    """
    listing = ", ".join(
        f"{camera.name} ({camera.description})" if camera.description else camera.name
        for camera in cameras
    )
    assigned: dict[CameraName, ImportedCamera] = {}
    for role, name in requested_names.items():
        if name is not None:
            candidates = [
                camera
                for camera in cameras
                if name in (camera.name, camera.name.rpartition(":")[2])
            ]
            if len(candidates) != 1:
                raise WildfireError(
                    f"Expected `{role}_camera` to be one of {listing}; found {name}."
                )
            assigned[role] = candidates[0]
    for role in (role for role in _ROLE_PATTERNS if role not in assigned):
        candidates = [
            camera
            for camera in cameras
            if _infer_role(camera) == role and camera not in assigned.values()
        ]
        if len(candidates) == 1:
            assigned[role] = candidates[0]
    unassigned = [camera for camera in cameras if camera not in assigned.values()]
    if len(assigned) == len(unassigned) == 1:
        assigned["rgb" if "tir" in assigned else "tir"] = unassigned[0]
    if len(set(assigned.values())) < min(2, len(cameras)):
        raise WildfireError(
            f"Cannot identify the thermal and the RGB camera among {listing}. Set `tir_camera`, "
            "`rgb_camera` or both."
        )
    return assigned


def _infer_role(camera: ImportedCamera) -> CameraName | None:
    """Infer the role from the description, then from the name, which may mention both cameras."""
    for text in (camera.description, camera.name.rpartition(":")[2]):
        roles = [
            role for role, pattern in _ROLE_PATTERNS.items() if re.search(pattern, text.lower())
        ]
        if len(roles) == 1:
            return roles[0]
    return None


def build_imported_rig(
    rig: Rig,
    cameras: Mapping[CameraName, ImportedCamera],
    sizes: Mapping[CameraName, Size | None],
    distance_m: float,
    unit_m: float | None,
) -> Rig:
    """Return `rig` with the intrinsics of `cameras`, and their extrinsics if they have any.

    `sizes` supplies resolutions that the files lack. `unit_m` is the unit of the translation.
    """
    changes: dict[str, Any] = {"rgb": {"bend": None}, "tir": {"bend": None}}
    for role, camera in cameras.items():
        changes[role] |= {
            "resolution": _resolve_size(role, camera, sizes.get(role)),
            "lens": camera.lens,
        }
        if camera.time_offset_ms is not None:
            changes[role]["time_offset_ms"] = camera.time_offset_ms
    pose = (
        _compute_relative_pose(cameras["rgb"], cameras["tir"], unit_m)
        if len(cameras) == 2
        else None
    )
    pose = pose and pose | {"distance_m": distance_m}
    return rig.replace_fields(**changes, tir_to_rgb=None, pose=pose, residuals=None)


def _resolve_size(role: CameraName, camera: ImportedCamera, requested: Size | None) -> Size:
    """Return the resolution in the file, or `requested` if that one is missing or implausible."""
    lens, stored = camera.lens, camera.size

    def is_centered(size: Size) -> bool:
        return 0.2 < lens.cx / size[0] < 0.8 and 0.2 < lens.cy / size[1] < 0.8

    if requested and stored and requested != stored and is_centered(stored):
        raise WildfireError(
            f"{camera.name} was calibrated at {stored[0]}x{stored[1]}, but `{role}_size` is "
            f"{requested[0]}x{requested[1]}. Omit it: the intrinsics are rescaled automatically "
            "for frames of the same aspect ratio."
        )
    if (size := requested or stored) is None:
        raise WildfireError(
            f"The file does not specify the resolution of {camera.name}. Set `{role}_size` to its "
            "width and height."
        )
    if not is_centered(size):
        raise WildfireError(
            f"The principal point of {camera.name}, ({lens.cx:.0f}, {lens.cy:.0f}), is far from "
            f"the center of a {size[0]}x{size[1]} frame. Set `{role}_size` to the actual "
            "resolution."
        )
    return size


def _compute_relative_pose(
    rgb: ImportedCamera, tir: ImportedCamera, unit_m: float | None
) -> dict[str, Any] | None:
    if rgb.to_reference is None or tir.to_reference is None:
        return None
    if rgb.reference_frame != tir.reference_frame or np.array_equal(
        rgb.to_reference, tir.to_reference
    ):
        return None  # The cameras were calibrated separately.
    tir_to_rgb = np.linalg.pinv(rgb.to_reference) @ tir.to_reference
    baseline = np.linalg.norm(tir_to_rgb[:3, 3])
    if unit_m is None and not tir.is_in_meters and baseline > _MAX_UNITLESS_BASELINE:
        raise WildfireError(
            f"The baseline is {baseline:.3g}, in a unit that the file does not specify. Set "
            "`unit_mm` to the length of that unit: 1 for mm, 10 for cm, or the side of a "
            "checkerboard square."
        )
    translation_m = tir_to_rgb[:3, 3] * (unit_m or 1)
    return {"rotation": tir_to_rgb[:3, :3].tolist(), "translation_m": translation_m.tolist()}
