"""Exhaustive search over scale, rotation and translation for an initial alignment."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from wildfire_edge.calibration.edges import (
    compute_edge_field,
    limit_image_size,
    rescale_points,
    resize_image,
    scale_size,
)
from wildfire_edge.calibration.frame_set import FrameSet
from wildfire_edge.core.frames import get_image_size
from wildfire_edge.core.sampling import sample_evenly

_MIN_FOV_RATIO, _MAX_FOV_RATIO = 0.18, 2.2
"""Range of the thermal field of view's width divided by the RGB field of view's."""
_SCALE_STEP = 1.04
_ROTATIONS_DEG = range(-12, 13, 3)
_THERMAL_SIDE = 112
_FFT_SIDE = 192
_MAX_SAMPLES = 10
_MAX_CANDIDATES = 2

UPRIGHT = (np.eye(2),)
ROTATED_OR_MIRRORED = tuple(
    np.diag(signs) @ axes
    for axes in (np.eye(2), np.eye(2)[::-1])
    for signs in ((1, 1), (-1, -1), (-1, 1), (1, -1))
)[1:]


def search_initial_transforms(
    frame_set: FrameSet, orientations: Sequence[np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield the most likely 3x3 matrices from thermal to RGB pixels, best first.

    `orientations` are the 2x2 rotations and reflections to try. Edge fields are cross-correlated by
    FFT and summed over the samples, which suppresses peaks that occur in only one scene.
    """
    size = scale_size(frame_set.tir_size, _THERMAL_SIDE / max(frame_set.tir_size))
    tir_fields = sample_evenly(list(frame_set.iter_thermal_edge_fields(size)), _MAX_SAMPLES)
    samples = sample_evenly(frame_set.samples, _MAX_SAMPLES)
    rgb_images = [
        limit_image_size(sample.rgb, round(_THERMAL_SIDE / _MIN_FOV_RATIO)) for sample in samples
    ]
    levels = []
    for fov_ratio in np.exp(np.arange(*np.log([_MIN_FOV_RATIO, _MAX_FOV_RATIO, _SCALE_STEP]))):
        rgb_size = scale_size(
            frame_set.rgb_size, _THERMAL_SIDE / fov_ratio / max(frame_set.rgb_size)
        )
        fields = [
            compute_edge_field(_crop_center(resize_image(rgb, rgb_size))) for rgb in rgb_images
        ]
        levels.append((rgb_size, *_compute_spectra(fields, np.eye(2))))

    candidates = []
    for rotation in (
        _make_rotation(degrees) @ orientation
        for orientation in orientations
        for degrees in _ROTATIONS_DEG
    ):
        spectra, energy = (term.conj() for term in _compute_spectra(tir_fields, rotation))
        for rgb_size, rgb_spectra, rgb_energy in levels:
            correlation = _ifft((rgb_spectra * spectra).sum(axis=0))
            # Random correlation grows with the square root of the overlap.
            overlap = _ifft(rgb_energy * energy)
            score = correlation / np.sqrt(overlap.clip(0.4 * overlap.max() + 1e-6))
            _, peak_score, _, peak_location = cv2.minMaxLoc(score)
            shift = (np.add(peak_location, _FFT_SIDE // 2) % _FFT_SIDE) - _FFT_SIDE // 2
            center = rescale_points(
                np.floor_divide(rgb_size, 2) + shift, rgb_size, frame_set.rgb_size
            )
            linear = (
                rotation * (size[0] / frame_set.tir_size[0]) * (frame_set.rgb_size[0] / rgb_size[0])
            )
            origin = rescale_points(np.floor_divide(size, 2), size, frame_set.tir_size)
            candidates.append(
                (peak_score, np.vstack([np.c_[linear, center - linear @ origin], (0, 0, 1)]))
            )
    return _iter_distinct(
        [matrix for _, matrix in sorted(candidates, key=lambda item: -item[0])], frame_set
    )


def _make_rotation(degrees: float) -> np.ndarray:
    return cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]


def _crop_center(image: np.ndarray) -> np.ndarray:
    left, top = (max(0, side // 2 - _FFT_SIDE // 2) for side in get_image_size(image))
    return image[top : top + _FFT_SIDE, left : left + _FFT_SIDE]


def _compute_spectra(
    fields: Sequence[np.ndarray], rotation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the FFT of each field, rotated and centered, and the FFT of their summed energy."""
    affine = np.c_[
        rotation, _FFT_SIDE // 2 - rotation @ np.floor_divide(get_image_size(fields[0]), 2)
    ]
    spectra, energy = [], np.zeros((_FFT_SIDE, _FFT_SIDE), np.float32)
    for field in fields:
        # Subtract the local mean so that edges correlate, not the dominant orientation.
        detail = field - cv2.blur(field, (9, 9))
        warped = cv2.warpAffine(detail, affine, (_FFT_SIDE, _FFT_SIDE)).view(np.complex64)[..., 0]
        if np.linalg.det(rotation) < 0:
            warped = warped.conj()
        spectra.append(_fft(warped * np.complex64(complex(*rotation[:, 0]) ** 2)))
        energy += np.abs(warped) ** 2
    return np.stack(spectra), _fft(energy.astype(np.complex64))


def _fft(values: np.ndarray) -> np.ndarray:
    return cv2.dft(values[..., None].view(np.float32)).view(np.complex64)[..., 0]


def _ifft(spectrum: np.ndarray) -> np.ndarray:
    return cv2.idft(spectrum[..., None].view(np.float32), flags=cv2.DFT_SCALE)[..., 0]


def _iter_distinct(matrices: Sequence[np.ndarray], frame_set: FrameSet) -> Iterator[np.ndarray]:
    """Yield the matrices that differ from all earlier ones by over 10% of the frame width."""
    width, height = frame_set.tir_size
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    accepted: list[np.ndarray] = []
    for matrix in matrices:
        distances = (
            np.abs(np.linalg.solve(other, matrix @ corners) - corners).max() for other in accepted
        )
        if all(distance > 0.1 * width for distance in distances):
            accepted.append(matrix)
            yield matrix
            if len(accepted) == _MAX_CANDIDATES:
                return
