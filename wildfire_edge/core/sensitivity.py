"""Validate the settings that trade detections against false alarms and speed."""

import math
from numbers import Integral, Real
from typing import Literal

from wildfire_edge.core.errors import WildfireError

DEFAULT_THRESHOLD = 0.5
TileLimit = Literal["auto", "all"] | int
SENSITIVITY_NAMES = ("threshold", "min_area", "hot_spot_c", "tiles")
"""The Segmenter arguments that a recording stores, and that a replay reuses."""


def parse_tile_limit(value: object) -> TileLimit:
    """Return "auto", "all" or a count, which may be given as text. Raise WildfireError if not."""
    text = str(value).strip().lower() if isinstance(value, str | Integral) else ""
    if text.isdecimal():
        return int(text)
    if text not in ("auto", "all"):
        raise WildfireError(f"`tiles` must be auto, all or an integer >= 0, got {value!r}.")
    return "auto" if text == "auto" else "all"


def convert_threshold_to_logit(threshold: object) -> float:
    """Return the logit of a probability threshold. Raise WildfireError if it is out of range."""
    if not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
        raise WildfireError(f"`threshold` must be above 0 and below 1, got {threshold!r}.")
    return math.log(float(threshold) / (1 - float(threshold)))


def check_min_area(min_area: object) -> None:
    """Raise WildfireError unless `min_area` is a positive integer."""
    if not (isinstance(min_area, Integral) and int(min_area) >= 1):
        raise WildfireError(f"`min_area` must be an integer >= 1, got {min_area!r}.")
