"""Read the calibration files of Kalibr, ROS and OpenCV."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import ValidationError

from wildfire_edge.calibration.ros_ini import is_ros_ini, parse_ros_ini
from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.lens import Lens, LensModel
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.text_io import MIB, read_text
from wildfire_edge.core.yaml_io import parse_yaml

_MAX_FILE_BYTES = 8 * MIB  # OpenCV's samples store every detected corner.
LENS_MODELS: dict[str, LensModel] = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "none", "pinhole"), "pinhole"),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), "fisheye"),
}
# OpenCV has no standard key names. The prefix or suffix of a key, such as the 1 of M1, is the tag
# that identifies its camera.
_TAG_PATTERN = r"(|[0-2lr]|left|right|rgb|colou?r|visible|thermal|t?ir)"
_MATRIX_PATTERN = "cameramatrix|cameramat|intrinsicmatrix|intrinsics?|mtx|k|m"
_DISTORTION_PATTERN = "dist(?:ortion)?(?:coeff?(?:icient)?s?)?|d"
_SIZE_PATTERN = "imagesize|size|resolution"


@dataclass(frozen=True, eq=False)
class ImportedCamera:
    """One camera of an external calibration file."""

    name: str
    """The name that selects it: Kalibr's camN, or the file's stem with an optional ":tag"."""
    description: str
    """Its ROS topic or camera name, which may identify it as thermal or RGB."""
    lens: Lens
    size: Size | None
    to_reference: np.ndarray | None = None
    """4x4 transform from the camera frame to `reference_frame`."""
    reference_frame: object = None
    """An identifier that is equal for cameras that were calibrated together."""
    is_in_meters: bool = True
    time_offset_ms: float | None = None


def read_cameras(paths: Sequence[Path], lens_model: LensModel | None) -> list[ImportedCamera]:
    """Read all cameras in `paths`. `lens_model` applies to files that specify no model."""
    documents = {path: _read_document(path) for path in paths}
    # OpenCV's stereo sample writes R and T to a file of their own.
    extrinsics_paths = [
        path
        for path, document in documents.items()
        if "cam0" not in document and not _find_camera_tags(document)
    ]
    extrinsics = {key: value for path in extrinsics_paths for key, value in documents[path].items()}
    for path in extrinsics_paths:
        if len(extrinsics_paths) == len(paths) or _find_extrinsics(documents[path]) is None:
            raise WildfireError(
                f"Expected a Kalibr chain (cam0), ROS camera_info or OpenCV's camera_matrix, K or "
                f"M1 in {path}; found the keys {', '.join(list(documents[path])[:8])}."
            )
    cameras = []
    stems_differ = len({path.stem for path in documents}) == len(documents)  # ROS saves ost.yaml
    for path in (path for path in documents if path not in extrinsics_paths):
        document, name = extrinsics | documents[path], path.stem if stems_differ else str(path)
        try:
            cameras += (
                _parse_kalibr(document)
                if "cam0" in document
                else _parse_matrices(name, document, lens_model)
            )
        except ValidationError as error:
            raise WildfireError(f"{path}: {format_validation_error(error)}.") from error
        except KeyError as error:
            raise WildfireError(f"{path}: expected the key {error}; found none.") from error
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise WildfireError(f"{path}: {error}.") from error
    if extrinsics_paths and all(camera.is_in_meters for camera in cameras):
        raise WildfireError(
            f"The direction of R and T in {extrinsics_paths[0]} is ambiguous. Put both cameras in "
            "one file as M1, D1, M2 and D2, in the order of the stereoCalibrate arguments."
        )
    return cameras


def _read_document(path: Path) -> dict[str, Any]:
    """Parse a file, normalizing its top-level keys to lowercase letters and digits."""
    text = read_text(path, "calibration file", _MAX_FILE_BYTES).lstrip()
    if is_ros_ini(text):
        try:
            document = _merge_ros_cameras(parse_ros_ini(text))
        except ValueError as error:
            raise WildfireError(f"Cannot read {path} as a ROS ost.txt file: {error}.") from error
    elif "opencv-matrix" not in text:
        document = parse_yaml(text.replace("%YAML:1.0", ""), str(path))
    else:
        try:
            storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            document = _convert_opencv_node(storage.root())
        except (cv2.error, SystemError, RecursionError, UnicodeError) as error:
            reason = " ".join(str(error.__cause__ or error).split())
            raise WildfireError(f"Cannot read {path} as OpenCV's YAML or XML: {reason}") from error
    if not isinstance(document, dict):
        raise WildfireError(f"Expected a Kalibr, ROS or OpenCV calibration; {path} has no keys.")
    return {re.sub(r"[\W_]", "", str(key).lower()): value for key, value in document.items()}


def _merge_ros_cameras(cameras: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return one document. A stereo file lists the left camera first; its keys get that tag."""
    if len(cameras) > 2:
        raise ValueError(f"expected one or two cameras; found {len(cameras)}")
    tags = ("left", "right") if len(cameras) == 2 else ("",)
    return {
        key + tag: value
        for tag, camera in zip(tags, cameras, strict=True)
        for key, value in camera.items()
    }


def _convert_opencv_node(node: Any) -> Any:
    if node.isMap():
        return {key: _convert_opencv_node(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_convert_opencv_node(node.at(index)) for index in range(node.size())]
    return node.string() if node.isString() else node.real()


def _parse_numbers(value: Any, label: str, *valid_counts: int) -> np.ndarray:
    numbers = np.array(value["data"] if isinstance(value, dict) else value, float).ravel()
    if (valid_counts and numbers.size not in valid_counts) or not np.isfinite(numbers).all():
        expected = " or ".join(map(str, valid_counts)) or "only"
        raise ValueError(f"expected {expected} numbers in {label}; found {numbers.tolist()[:16]}")
    return numbers


def _parse_lens_model(name: object) -> LensModel:
    if (model := LENS_MODELS.get(str(name).lower())) is None:
        raise ValueError(f"expected a distortion model of {', '.join(LENS_MODELS)}; found '{name}'")
    return model


def _parse_size(value: Any) -> Size:
    width, height = _parse_numbers(value, "the image size", 2).astype(int).tolist()
    if min(width, height) < 1:
        raise ValueError(f"expected the image size in pixels; found {width}x{height}")
    return width, height


def _parse_kalibr(document: dict[str, Any]) -> list[ImportedCamera]:
    cameras: list[ImportedCamera] = []
    to_reference, reference_frame = np.eye(4), object()
    names = list(takewhile(document.__contains__, (f"cam{index}" for index in count())))
    for name in names:
        fields = document[name]
        if fields["camera_model"] != "pinhole":
            raise ValueError(
                f"expected camera_model pinhole for {name}; found {fields['camera_model']}. Run "
                "Kalibr with pinhole-radtan or pinhole-equi"
            )
        fx, fy, cx, cy = _parse_numbers(fields["intrinsics"], f"{name}.intrinsics", 4).tolist()
        distortion = _parse_numbers(
            fields.get("distortion_coeffs", []), f"{name}.distortion_coeffs"
        )
        model = _parse_lens_model(fields["distortion_model"])
        lens = Lens(model=model, fx=fx, fy=fy, cx=cx, cy=cy, distortion=distortion.tolist())
        if cameras:
            from_previous = _parse_numbers(fields["T_cn_cnm1"], f"{name}.T_cn_cnm1", 16).reshape(
                4, 4
            )
            to_reference = to_reference @ np.linalg.inv(from_previous)
        shift_s = fields.get("timeshift_cam_imu")
        offset_ms = None if shift_s is None else 1e3 * float(shift_s)
        description, size = str(fields.get("rostopic", "")), _parse_size(fields["resolution"])
        cameras.append(
            ImportedCamera(
                name, description, lens, size, to_reference, reference_frame, True, offset_ms
            )
        )
    return cameras


def _find_by_tag(document: dict[str, Any], pattern: str) -> dict[str, Any]:
    """Return {camera tag: value} for the keys that match `pattern`."""
    matches = {
        key: re.fullmatch(f"{_TAG_PATTERN}(?:{pattern}){_TAG_PATTERN}", key) for key in document
    }
    return {match[1] + match[2]: document[key] for key, match in matches.items() if match}


def _find_camera_tags(document: dict[str, Any]) -> list[str]:
    return sorted(
        tag
        for tag, value in _find_by_tag(document, _MATRIX_PATTERN).items()
        if isinstance(value, dict | list)
    )


def _find_extrinsics(document: dict[str, Any]) -> tuple[Any, Any] | None:
    rotation = _find_by_tag(document, "r|rotation(?:matrix)?|rot").get("")
    translation = _find_by_tag(document, "t|translation(?:vector)?|trans").get("")
    return None if rotation is None or translation is None else (rotation, translation)


def _parse_matrices(
    stem: str, document: dict[str, Any], model: LensModel | None
) -> list[ImportedCamera]:
    """Parse ROS camera_info, or the OpenCV matrices of one or two cameras."""
    cameras, tags = [], _find_camera_tags(document)
    for tag in tags:
        matrix = _parse_numbers(
            _find_by_tag(document, _MATRIX_PATTERN)[tag], "the camera matrix", 9
        ).reshape(3, 3)
        if not np.allclose(matrix[[0, 1, 2, 2, 2], [1, 0, 0, 1, 2]], (0, 0, 0, 0, 1), atol=1e-2):
            raise ValueError(f"expected [fx, 0, cx, 0, fy, cy, 0, 0, 1]; found {matrix.ravel()}")
        if tag not in (distortions := _find_by_tag(document, _DISTORTION_PATTERN)):
            raise KeyError(f"distortion_coefficients{tag}")
        lens = _build_lens(
            matrix, _parse_numbers(distortions[tag], "the distortion"), document, model
        )
        name, description = (
            f"{stem}:{tag}" if tag else stem,
            str(document.get(f"cameraname{tag}", document.get("cameraname", ""))),
        )
        cameras.append(
            ImportedCamera(
                name,
                description,
                lens,
                _find_size(document, tag),
                *_parse_rectified_pose(document, tag),
            )
        )
    if len(cameras) != 2 or (pose := _find_extrinsics(document)) is None:
        return cameras
    if not re.fullmatch(r"[0-2lr]|left|right", tags[0]):
        raise ValueError(
            f"the direction of R and T between {tags[0]} and {tags[1]} is ambiguous. Name the "
            "matrices M1, D1, M2 and D2, in the order of the stereoCalibrate arguments"
        )
    rotation, first_to_second = _parse_numbers(pose[0], "R", 3, 9), np.eye(4)
    first_to_second[:3, :3] = (
        rotation.reshape(3, 3) if rotation.size == 9 else cv2.Rodrigues(rotation)[0]
    )
    first_to_second[:3, 3] = _parse_numbers(pose[1], "T", 3)
    transforms = zip(cameras, (first_to_second, np.eye(4)), strict=True)
    return [
        replace(camera, to_reference=to_reference, reference_frame=stem, is_in_meters=False)
        for camera, to_reference in transforms
    ]


def _build_lens(
    matrix: np.ndarray, distortion: np.ndarray, document: dict[str, Any], model: LensModel | None
) -> Lens:
    if "distortionmodel" in document:
        model = _parse_lens_model(document["distortionmodel"])
    elif "fisheyemodel" in document:
        model = "fisheye" if float(document["fisheyemodel"]) else "pinhole"
    elif len(distortion) != 4:
        model = "pinhole"
    elif model is None:
        raise ValueError(
            "four distortion coefficients fit both lens models, and the file does not specify "
            "one. Set `lens_model='pinhole'` or `lens_model='fisheye'`"
        )
    max_coefficients = 4 if model == "fisheye" else 8
    if distortion[max_coefficients:].any():
        raise ValueError(
            f"expected up to {max_coefficients} coefficients for a {model} lens; found "
            f"{len(distortion)}. Calibrate without the thin-prism and tilt terms"
        )
    return Lens.from_matrix(matrix, distortion[:max_coefficients], model)


def _find_size(document: dict[str, Any], tag: str) -> Size | None:
    widths, heights = (_find_by_tag(document, f"(?:image)?{side}") for side in ("width", "height"))
    sizes = _find_by_tag(document, _SIZE_PATTERN) | {
        key: (widths[key], heights[key]) for key in widths if key in heights
    }
    return (
        _parse_size(sizes[tag]) if tag in sizes else _parse_size(sizes[""]) if "" in sizes else None
    )


def _parse_rectified_pose(document: dict[str, Any], tag: str) -> tuple[np.ndarray | None, object]:
    """Return the transform to the rectified frame of a ROS stereo pair, and that frame's ID.

    The ID is the rectified focal length, which is equal in the two files of a stereo pair.
    """
    rectification = document.get(f"rectificationmatrix{tag}", document.get("r"))
    projection = document.get(f"projectionmatrix{tag}", document.get("p"))
    if rectification is None or projection is None:
        return None, None
    projection, to_reference = (
        _parse_numbers(projection, "the projection", 12).reshape(3, 4),
        np.eye(4),
    )
    to_reference[:3, :3] = _parse_numbers(rectification, "the rectification", 9).reshape(3, 3)
    to_reference[:2, 3] = -projection[:2, 3] / np.diag(projection)[:2].clip(1e-9)
    return to_reference, round(projection[1, 1], 2)
