"""Add the intrinsics of a CameraInfo message to a rig. This module does not import rclpy."""

import math
from typing import Any

import numpy as np
from pydantic import ValidationError

from wildfire_edge.calibration.external_formats import LENS_MODELS
from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.lens import Lens
from wildfire_edge.core.rig import Rig


def apply_camera_info(rig: Rig, camera: CameraName, message: Any, *, is_rectified: bool) -> Rig:
    """Return `rig` with the message's intrinsics for `camera`. The rig's own take precedence.

    With `is_rectified`, the images are undistorted, and the projection matrix describes them.

    Raises:
        WildfireError: The message does not describe the camera's images.
    """
    settings = select_camera(rig, camera)
    if settings.lens or settings.fov_deg:
        return rig
    size, roi = (message.width, message.height), message.roi
    if settings.crop or (roi.width, roi.height) not in ((0, 0), size):
        raise WildfireError("the images are cropped")
    if not message.k[0]:
        raise WildfireError("the camera is uncalibrated")
    distortion = tuple(message.d) if any(message.d) and not is_rectified else ()
    model = "pinhole" if is_rectified else LENS_MODELS.get(message.distortion_model or "none")
    if model is None:
        raise WildfireError(f"distortion_model={message.distortion_model!r} is unsupported")
    matrix = np.reshape(message.p, (3, 4))[:, :3] if is_rectified else np.reshape(message.k, (3, 3))
    try:
        lens = Lens.from_matrix(matrix, distortion, model)
        if not rig.is_aligned:
            return rig.with_camera(camera, lens=lens, resolution=size)
        # The rig's homography was fitted without this lens, so undistortion would invalidate it.
        return rig.with_camera(camera, fov_deg=math.degrees(2 * math.atan(size[0] / 2 / lens.fx)))
    except ValidationError as error:
        raise WildfireError(format_validation_error(error)) from error
