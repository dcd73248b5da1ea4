"""Encode the true exposure time in one thermal pixel, where no clock fault can alter it."""

import math

import numpy as np

_BASE_C, _CELSIUS_PER_SECOND, _WRAP_PERIOD_S = 20.0, 0.01, 500.0


def encode_exposure_time(celsius: np.ndarray, monotonic_s: float) -> None:
    """Write `monotonic_s` into pixel (0, 0), as a plausible ground temperature."""
    celsius[0, 0] = _BASE_C + _CELSIUS_PER_SECOND * (monotonic_s % _WRAP_PERIOD_S)


def decode_exposure_time(celsius: np.ndarray | None, now_s: float) -> float:
    """Return the encoded monotonic time that is nearest to `now_s`, or NaN without a frame."""
    if celsius is None:
        return math.nan
    wrapped_s = (float(celsius[0, 0]) - _BASE_C) / _CELSIUS_PER_SECOND
    return now_s + math.remainder(wrapped_s - now_s, _WRAP_PERIOD_S)
