"""Detect frozen cameras and static scenes."""

import cv2
import numpy as np

from wildfire_edge.core.frames import NS_PER_MS, get_image_size

FROZEN_AFTER_NS = 300 * NS_PER_MS
STATIC_AFTER_NS = 1000 * NS_PER_MS
_MAX_NORMAL_REPEATS = 2  # A Lepton sends each frame three times.
_CODEC_NOISE_LEVELS = 3
_BLOCK_SIZE = 16


class FrozenFrameDetector:
    """A detector of sustained bit-identical frames, which sensor noise otherwise rules out."""

    def __init__(self) -> None:
        self.is_frozen = False
        self.change_count = 0
        self._last_content: np.ndarray | None = None
        self._changed_ns = self._repeat_count = 0

    def update(self, content: np.ndarray, time_ns: int) -> bool:
        """Update `is_frozen` and return whether `content` differs from the previous frame."""
        if self._last_content is not None and _are_identical(content, self._last_content):
            self._repeat_count += 1
            has_timed_out = time_ns - self._changed_ns >= FROZEN_AFTER_NS
            self.is_frozen = has_timed_out and self._repeat_count > _MAX_NORMAL_REPEATS
            return False
        self.change_count += self._last_content is not None
        self._last_content, self._changed_ns = content, time_ns
        self._repeat_count, self.is_frozen = 0, False
        return True


class StaticSceneDetector:
    """A detector of unchanging lossy video, where a freeze and a static scene look the same."""

    def __init__(self) -> None:
        self.is_static = False
        self._block_means: np.ndarray | None = None
        self._changed_ns = 0

    def update(self, content: np.ndarray, time_ns: int) -> None:
        """Update `is_static` by comparing block means with those of the last changed frame."""
        column_count, row_count = (max(1, side // _BLOCK_SIZE) for side in get_image_size(content))
        cropped = content[: row_count * _BLOCK_SIZE : 2, : column_count * _BLOCK_SIZE]
        means = cv2.resize(cropped, (column_count, row_count), interpolation=cv2.INTER_AREA)
        is_same_size = self._block_means is not None and self._block_means.shape == means.shape
        if not is_same_size or cv2.absdiff(means, self._block_means).max() > _CODEC_NOISE_LEVELS:
            self._block_means, self._changed_ns = means, time_ns
        self.is_static = time_ns - self._changed_ns >= STATIC_AFTER_NS


def _are_identical(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    # Compare a few middle rows first, which rejects most frames cheaply.
    middle = slice(len(first) // 2, len(first) // 2 + max(1, len(first) // 64))
    equal_nan = first.dtype.kind == "f"
    return all(
        np.array_equal(first[rows], second[rows], equal_nan) for rows in (middle, slice(None))
    )
