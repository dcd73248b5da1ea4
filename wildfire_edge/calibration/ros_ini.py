"""Parse ost.txt, the INI-style file that the ROS camera_calibration package writes.

Each camera has an [image] section followed by a section named after the camera. A key is a line of
text, and its value is the numbers on the following lines. A stereo file holds two such cameras.
"""

import re
from typing import Any

_CAMERA_INFO_KEYS = {
    "width": "image_width",
    "height": "image_height",
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
    "rectification": "rectification_matrix",
    "projection": "projection_matrix",
}
_IMAGE_SECTION = re.compile(r"^[ \t]*\[image\][ \t]*$", re.MULTILINE)


def is_ros_ini(text: str) -> bool:
    """Return whether `text` has the [image] section of an ost.txt file."""
    return _IMAGE_SECTION.search(text) is not None


def parse_ros_ini(text: str) -> list[dict[str, Any]]:
    """Return each camera with the keys of camera_info YAML. Raise ValueError on invalid text."""
    return [_parse_camera(block) for block in _IMAGE_SECTION.split(text)[1:]]


def _parse_camera(block: str) -> dict[str, Any]:
    camera: dict[str, Any] = {}
    values: list[float] = []
    for raw_line in block.splitlines():
        line = raw_line.partition("#")[0].strip()
        if line in _CAMERA_INFO_KEYS:
            camera[_CAMERA_INFO_KEYS[line]] = values = []
        elif line.startswith("[") and line.endswith("]"):
            camera["camera_name"] = line[1:-1]
        else:
            try:
                values.extend(map(float, line.split()))
            except ValueError:
                raise ValueError(
                    f"expected numbers or one of the keys {', '.join(_CAMERA_INFO_KEYS)}; "
                    f"found '{line[:80]}'"
                ) from None
    if "camera_matrix" not in camera:
        raise ValueError("expected the key 'camera matrix' after each [image] section")
    return camera
