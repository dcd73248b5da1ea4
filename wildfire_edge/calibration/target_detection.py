"""Detect a calibration target of either polarity, in images as small as 160x120."""

from collections.abc import Iterator

import cv2
import numpy as np

from wildfire_edge.calibration.edges import rescale_points, resize_image, scale_size
from wildfire_edge.core.calibration_target import CalibrationTarget, TargetPattern
from wildfire_edge.core.frames import get_image_size

_SEARCH_SIDES = (640, 1280)
_SAMPLES_PER_RADIUS = 6
_REFINEMENT_ITERATIONS = 6
_MAX_ASYMMETRY = 0.5


def detect_board(image: np.ndarray, board: CalibrationTarget) -> np.ndarray | None:
    """Return the (n, 2) points of `board` in a grayscale image, or None if it is not found.

    The order is that of `board.points`, up to the board's symmetry.
    """
    image = image.astype(np.float32)
    for search_image in _iter_search_images(image):
        if (initial_points := _detect_grid(search_image, board)) is not None:
            initial_points = rescale_points(
                initial_points.reshape(-1, 2).astype(float),
                get_image_size(search_image),
                get_image_size(image),
            )
            if (points := _refine_by_symmetry(image, initial_points, board)) is not None:
                return points
    return None


def _iter_search_images(image: np.ndarray) -> Iterator[np.ndarray]:
    """Yield uint8 versions of `image` at the sizes that OpenCV's detectors work best on."""
    longer_side = max(image.shape)
    for side in _SEARCH_SIDES[: 1 + (longer_side > _SEARCH_SIDES[0])]:
        resized_image = resize_image(image, scale_size(get_image_size(image), side / longer_side))
        low, high = np.quantile(resized_image[::4, ::4], [0.005, 0.995])
        yield ((resized_image - low) * (255 / max(high - low, 1e-6))).clip(0, 255).astype(np.uint8)
        # Normalize local contrast, for uneven heating or a hot object that dominates the range.
        detail = resized_image - cv2.blur(resized_image, (side // 8,) * 2)
        strength = cv2.blur(np.abs(detail), (side // 8,) * 2)
        normalized = 128 + 70 * detail / (strength + 0.3 * np.median(strength) + 1e-6)
        yield normalized.clip(0, 255).astype(np.uint8)


def _detect_grid(search_image: np.ndarray, board: CalibrationTarget) -> np.ndarray | None:
    shape = board.columns, board.rows
    if board.pattern is TargetPattern.CHECKERBOARD:
        is_found, points = cv2.findChessboardCornersSB(search_image, shape)
        return points if is_found else None
    parameters = cv2.SimpleBlobDetector_Params()
    parameters.maxArea, parameters.minConvexity = search_image.size / len(board.points), 0.85
    blob_detector = cv2.SimpleBlobDetector_create(parameters)
    is_staggered = board.pattern is TargetPattern.STAGGERED_CIRCLES
    layout = cv2.CALIB_CB_ASYMMETRIC_GRID if is_staggered else cv2.CALIB_CB_SYMMETRIC_GRID
    for polarity_image in (search_image, ~search_image):
        for method in (0, cv2.CALIB_CB_CLUSTERING):
            try:
                is_found, points = cv2.findCirclesGrid(
                    polarity_image, shape, None, layout | method, blob_detector
                )
            except cv2.error:  # Some OpenCV versions raise if there are too few blobs.
                continue
            if is_found:
                return points
    return None


def _refine_by_symmetry(
    image: np.ndarray, initial_points: np.ndarray, board: CalibrationTarget
) -> np.ndarray | None:
    """Move each point to the local center of 180° rotational symmetry. Return None on failure.

    Corners and circles both have this symmetry regardless of polarity, blur and heat diffusion.
    Rotating in the board plane instead of the image plane avoids perspective bias.
    """
    to_image, _ = cv2.findHomography(board.points, initial_points)
    if to_image is None:
        return None
    steps = (np.arange(-_SAMPLES_PER_RADIUS, _SAMPLES_PER_RADIUS) + 0.5) / _SAMPLES_PER_RADIUS
    half_disc = np.array([(x, y) for x in steps for y in steps if y > 0 and x * x + y * y < 1])
    board_offsets = half_disc * 0.5 * board.min_point_distance_m
    centers, *sample_points = (
        cv2.perspectiveTransform(board.points[:, None] + sign * board_offsets, to_image)
        for sign in (0, 1, -1)
    )
    sample_px = np.linalg.norm(sample_points[0] - centers, axis=2).max() / _SAMPLES_PER_RADIUS
    blurred = cv2.GaussianBlur(image, (0, 0), max(0.6, 0.6 * sample_px))
    gradients = (cv2.Sobel(blurred, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    channels = cv2.merge([*gradients, blurred])
    brightness_basis = np.broadcast_to(half_disc, centers.shape)  # Also fit a brightness gradient.

    points = initial_points
    for _ in range(_REFINEMENT_ITERATIONS):
        forward, backward = (
            cv2.remap(channels, coordinates, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for coordinates in (
                (points[:, None] + side_points - centers).astype(np.float32)
                for side_points in sample_points
            )
        )
        difference = (forward - backward).astype(float)
        step = (
            np.linalg.pinv(np.dstack([difference[..., :2], brightness_basis])) @ difference[..., 2:]
        )
        points = points - step[:, :2, 0]
    asymmetry = (difference[..., 2] - (brightness_basis @ step[:, 2:])[..., 0]).std(axis=1)
    is_symmetric = asymmetry < _MAX_ASYMMETRY * (forward + backward)[..., 2].std(axis=1)
    is_near_initial = (
        np.linalg.norm(points - initial_points, axis=1) < _SAMPLES_PER_RADIUS * sample_px / 2
    )
    return points if (is_symmetric & is_near_initial).all() else None
