"""The custom operator's interface, shared by the exporter, the plugin and the kernels."""

import numpy as np

NAME = "WildfireClmAttention"
VERSION = "1"
DOMAIN = "wildfire_edge"
REMAINDER_GAIN = 2048
"""Must match clm.cu."""


def split_weight(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the operator's third and fourth inputs, which follow the RGB and thermal features.

    They are W ÷ gain as (2, channels, channels) FP16 values and remainders, and the gain as FP32.
    The gain is a power of two that brings every row's absolute sum to 1 or less, so W times any
    FP16 features still fits FP16.
    """
    max_row_sum = max(float(np.abs(weight).sum(axis=1).max()), 1e-20)
    gain = 2.0 ** np.ceil(np.log2(max_row_sum * 1.01))
    scaled = weight.astype(np.float64) / gain
    values = scaled.astype(np.float16)
    remainders = ((scaled - values) * REMAINDER_GAIN).astype(np.float16)
    return np.stack([values, remainders]), np.array([gain], np.float32)


def get_workspace_layout(channels: int, tokens: int) -> tuple[int, int, int]:
    """Return the padded token count, and the sizes in bytes of the projection and the scores."""
    padded_tokens = -(-tokens // 32) * 32
    return padded_tokens, 2 * padded_tokens * channels * 2, 2 * padded_tokens * padded_tokens * 4
