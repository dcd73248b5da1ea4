"""OpenCV registration baselines, with preprocessing that suits RGB-thermal pairs.

Each takes (RGB, thermal) pairs of one size and returns a 3x3 matrix from thermal to RGB pixels, or
None. Unlike wf-calibrate, they are given the range of scales and assume an affine warp.
"""

from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np

from wildfire_edge.calibration.edges import equalize_histogram, read_thermal_values

ImagePairs = Sequence[tuple[np.ndarray, np.ndarray]]
SCALES = (0.6, 1.6)
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-4)


def _to_grayscale(pair: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return both images as uint8, and a mask that excludes the thermal image's empty border."""
    values = read_thermal_values(pair[1], None)
    valid_mask = cv2.morphologyEx((values > 0).view(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9)))
    tir_gray = np.zeros(values.shape, np.uint8)
    tir_gray[valid_mask > 0] = equalize_histogram(values[valid_mask > 0][None])[0]
    return (
        cv2.cvtColor(pair[0], cv2.COLOR_RGB2GRAY),
        tir_gray,
        cv2.erode(valid_mask, np.ones((9, 9))),
    )


def _compute_gradient_magnitude(gray: np.ndarray, downscale: int) -> np.ndarray:
    """Return the locally normalized gradient magnitude, which ECC can match across modalities."""
    downscaled = cv2.resize(
        np.float32(gray), None, fx=1 / downscale, fy=1 / downscale, interpolation=cv2.INTER_AREA
    )
    magnitude = cv2.magnitude(
        *(cv2.Sobel(downscaled, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    )
    return magnitude / (cv2.GaussianBlur(magnitude, (0, 0), 6) + np.median(magnitude) + 1)


def _run_ecc(
    images: tuple, initial: np.ndarray, downscales: Sequence[int]
) -> tuple[float, np.ndarray]:
    """Run ECC coarse to fine. Return its score and, like `initial`, an RGB-to-thermal matrix."""
    score, matrix = -1.0, initial
    for downscale in downscales:
        to_level = (
            np.array([[1, 0, (1 - downscale) / 2], [0, 1, (1 - downscale) / 2], [0, 0, downscale]])
            / downscale
        )
        rgb, tir = (_compute_gradient_magnitude(gray, downscale) for gray in images[:2])
        mask = cv2.resize(images[2], tir.shape[::-1], interpolation=cv2.INTER_NEAREST)
        level_initial = np.float32(to_level @ matrix @ np.linalg.inv(to_level))[:2]
        with suppress(cv2.error):  # it did not converge
            score, level_matrix = cv2.findTransformECC(
                rgb, tir, level_initial, cv2.MOTION_AFFINE, _ECC_CRITERIA, mask, 3
            )
            matrix = np.linalg.inv(to_level) @ np.vstack([level_matrix, (0, 0, 1)]) @ to_level
    return score, matrix


def align_ecc(pairs: ImagePairs) -> np.ndarray:
    """Run pyramidal ECC from the identity on each pair, and return the median estimate."""
    matrices = [_run_ecc(_to_grayscale(pair), np.eye(3), (8, 4, 2, 1))[1] for pair in pairs]
    return np.linalg.inv(np.median(matrices, axis=0))


def align_ecc_after_search(pairs: ImagePairs) -> np.ndarray:
    """Run ECC from the scale, rotation and translation with the highest edge correlation."""
    gray_pairs, downscale, search_radius = [_to_grayscale(pair) for pair in pairs], 4, 26
    magnitudes = [
        (rgb - rgb.mean(), (tir - tir[mask > 0].mean()) * mask)
        for rgb, tir, mask in (
            (
                _compute_gradient_magnitude(rgb, downscale),
                _compute_gradient_magnitude(tir, downscale),
                mask[::downscale, ::downscale],
            )
            for rgb, tir, mask in gray_pairs
        )
    ]
    size, trials = magnitudes[0][0].shape[::-1], []
    for scale in np.geomspace(*SCALES, 21):
        for degrees in (-4, 0, 4):
            matrix = cv2.getRotationMatrix2D(np.divide(size, 2), degrees, scale)
            scores = sum(
                cv2.matchTemplate(
                    np.pad(tir, search_radius),
                    cv2.warpAffine(rgb, matrix, size),
                    cv2.TM_CCORR_NORMED,
                )
                for rgb, tir in magnitudes
            )
            _, peak_score, _, peak_location = cv2.minMaxLoc(scores)
            matrix[:, 2] = (matrix[:, 2] + peak_location - search_radius) * downscale
            trials.append((peak_score, np.vstack([matrix, (0, 0, 1)])))
    initial = max(trials, key=lambda trial: trial[0])[1]
    initial = np.median([_run_ecc(images, initial, (4, 2))[1] for images in gray_pairs], axis=0)
    return np.linalg.inv(
        np.median([_run_ecc(images, initial, (2, 1))[1] for images in gray_pairs], axis=0)
    )


def align_sift(pairs: ImagePairs) -> np.ndarray | None:
    """Match RootSIFT features after CLAHE in both polarities, with one RANSAC over all pairs."""
    detector, clahe = cv2.SIFT_create(3000, contrastThreshold=0.02), cv2.createCLAHE(3.0, (8, 8))

    def extract_features(gray: np.ndarray, mask: np.ndarray | None) -> tuple:
        points, descriptors = detector.detectAndCompute(clahe.apply(gray), mask)
        return points, np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(1))

    matches = []
    for rgb, tir, mask in map(_to_grayscale, pairs):
        rgb_keypoints, rgb_descriptors = extract_features(rgb, None)
        for polarity in (tir, ~tir):
            tir_keypoints, tir_descriptors = extract_features(polarity, mask)
            for best, second in cv2.BFMatcher().knnMatch(tir_descriptors, rgb_descriptors, k=2):
                source, target = tir_keypoints[best.queryIdx], rgb_keypoints[best.trainIdx]
                angle_deg = abs((source.angle - target.angle + 180) % 360 - 180)
                is_plausible = (
                    angle_deg < 20 and SCALES[0] / 1.3 < source.size / target.size < SCALES[1] * 1.3
                )
                if best.distance < 0.9 * second.distance and is_plausible:
                    matches.append((source.pt, target.pt))
    if len(matches) < 3:
        return None
    tir_points, rgb_points = np.float32(matches).transpose(1, 0, 2).copy()
    matrix, _ = cv2.estimateAffinePartial2D(
        tir_points, rgb_points, None, cv2.RANSAC, 3.0, 20000, 0.999
    )
    return None if matrix is None else np.vstack([matrix, (0, 0, 1)])
