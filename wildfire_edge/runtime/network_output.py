"""The network's output for one frame."""

from dataclasses import dataclass

import numpy as np

LEVELS_PER_LOGIT = 32
"""The logit quantization scale. Must match frame.cu. Level 255 is 8 logits over the threshold."""
_LOGIT_OFFSETS = np.arange(256).clip(1) / LEVELS_PER_LOGIT


@dataclass(frozen=True, eq=False)
class NetworkOutput:
    """A mask and quantized logits. It owns its arrays, so it stays valid after the next frame."""

    mask: np.ndarray
    """(height, width) bool."""
    levels: np.ndarray
    """(height, width) uint8: 32 * (logit - `logit_threshold`). Undefined outside the mask."""
    logit_threshold: float = 0.0

    def get_probabilities(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the fire probability at pixels (x, y), which must be inside the mask."""
        probabilities = 1 / (1 + np.exp(-_LOGIT_OFFSETS - self.logit_threshold))
        return probabilities[self.levels[y, x]]
