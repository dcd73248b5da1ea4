"""Measure activation ranges on calibration frames for INT8 quantization."""

from collections.abc import Iterable, Sequence

import numpy as np

METHODS = {"min-max": 0.0, "99.999th percentile": 1e-5, "99.99th percentile": 1e-4}
"""For each method, the fraction of a frame's values that it clips at each end."""

ActivationRanges = dict[str, tuple[float, float]]


def measure_ranges(
    tensors: Sequence[str], frames: Iterable[Sequence[np.ndarray]]
) -> dict[str, ActivationRanges]:
    """Return {method: {tensor name: (low, high)}}. Each frame holds one array per tensor.

    Percentiles are computed per frame, so that frames without fire do not shrink the range.
    """
    clip_fractions = np.array(list(METHODS.values()))
    lows, highs = np.zeros((2, len(tensors), len(METHODS)))
    for frame in frames:
        for index, values in enumerate(frame):
            highs[index] = np.maximum(
                highs[index], _compute_upper_quantiles(values, clip_fractions)
            )
            if values.min() < 0:
                lows[index] = np.minimum(
                    lows[index], -_compute_upper_quantiles(-values, clip_fractions)
                )
    return {
        method: {
            name: (float(lows[index, column]), float(highs[index, column]))
            for index, name in enumerate(tensors)
        }
        for column, method in enumerate(METHODS)
    }


def _compute_upper_quantiles(values: np.ndarray, clip_fractions: np.ndarray) -> np.ndarray:
    clipped_counts = (clip_fractions * values.size).astype(int)
    partition_index = values.size - 1 - clipped_counts.max()
    return np.sort(np.partition(values, partition_index, axis=None)[partition_index:])[::-1][
        clipped_counts
    ]
