"""Validate RGB frames, and detect blank, dark, featureless, grayscale and false-color ones."""

import cv2
import numpy as np

from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import RgbPixels
from wildfire_edge.core.health import Flag
from wildfire_edge.imaging.palettes import is_palette_image

_MAX_BLANK_RANGE = 16
_MAX_FEATURELESS_RANGE = 6
_DARK_MEAN_THRESHOLD = 12
_MAX_GRAY_CHANNEL_DIFFERENCE = 3  # YUV conversion adds a slight tint.
_RUN_LENGTH = 8  # Averaging keeps a covered lens's sensor noise from counting as detail.


def check_rgb(pixels: RgbPixels) -> Flag | None:
    """Return the flag for a frame that cannot show flame reliably, or None for a normal frame.

    Raises FrameError unless `pixels` is (height, width, 3) uint8.
    """
    _check_format(pixels)
    rows = pixels[:: max(1, pixels.shape[0] // 16)]
    samples = _sample_mean_colors(rows)
    sorted_samples = np.sort(samples.reshape(-1, 3), axis=0, kind="stable")
    outlier_count = len(sorted_samples) // 20  # For example, the text on a "no signal" screen
    is_featureless = (
        sorted_samples[-1 - outlier_count] - sorted_samples[outlier_count]
    ).max() <= _MAX_FEATURELESS_RANGE
    # Scan all pixels for a small flame only if the sampled rows are uniform.
    if is_featureless and _is_blank(pixels[:]):
        return Flag.RGB_BLANK
    if sorted_samples.mean() < _DARK_MEAN_THRESHOLD:
        return Flag.RGB_DARK
    if is_featureless:
        return Flag.RGB_FEATURELESS
    # The network needs color to detect flame.
    is_gray = (
        cv2.norm(sorted_samples[:, :2], sorted_samples[:, 1:], cv2.NORM_INF)
        <= _MAX_GRAY_CHANNEL_DIFFERENCE
    )
    if is_gray and np.ptp(rows, axis=2).max() <= _MAX_GRAY_CHANNEL_DIFFERENCE:
        return Flag.RGB_GREY
    return (
        Flag.RGB_FALSE_COLOR if is_palette_image(rows[:, :: max(1, rows.shape[1] // 24)]) else None
    )


def is_rgb_blank(pixels: RgbPixels) -> bool:
    """Return whether `check_rgb` gives RGB_BLANK. For most frames, this reads only one row."""
    _check_format(pixels)
    height, width, _ = pixels.shape
    row = pixels[height // 2 : height // 2 + 1]
    return _is_blank(row[:, :: max(1, width // 24)]) and check_rgb(pixels) is Flag.RGB_BLANK


def _check_format(pixels: RgbPixels) -> None:
    if pixels.dtype != np.uint8 or len(pixels.shape) != 3 or pixels.shape[2] != 3:
        raise FrameError(
            "rgb",
            "Expected an RGB frame of uint8 with shape (height, width, 3); found "
            f"{pixels.dtype} {tuple(pixels.shape)}. Convert it, and check that the RGB and "
            "thermal frames are not swapped.",
        )


def _sample_mean_colors(rows: np.ndarray) -> np.ndarray:
    """Return the mean colors of short pixel runs, evenly spaced along each row."""
    run_length = min(_RUN_LENGTH, rows.shape[1])
    stride = max(run_length, rows.shape[1] // 24)
    runs_per_row = rows.shape[1] // stride
    runs = rows[:, : runs_per_row * stride].reshape(len(rows), runs_per_row, stride, 3)[
        :, :, :run_length
    ]
    flat = np.ascontiguousarray(runs).reshape(1, -1, 3)
    return cv2.resize(flat, (flat.shape[1] // run_length, 1), interpolation=cv2.INTER_AREA)


def _is_blank(pixels: np.ndarray) -> bool:
    # Reducing over rows first keeps NumPy on its vectorised path.
    channel_ranges = pixels.max(axis=0).max(axis=0) - pixels.min(axis=0).min(axis=0)
    return bool(channel_ranges.max() <= _MAX_BLANK_RANGE)
