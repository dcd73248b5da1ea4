"""Rule-based fire detection, the baseline that a model is compared with."""

from typing import NamedTuple

import cv2
import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.manifest import Normalization
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.data.labels import threshold_temperature
from wildfire_edge.data.samples import LoadedExample

AGC_THRESHOLD = 200
_MIN_CR_CB_DIFFERENCE = 40


class BaselinePrediction(NamedTuple):
    """A (height, width) bool mask in `camera`'s pixels, and the name of the rule that made it."""

    mask: np.ndarray
    camera: CameraName
    rule: str


def predict_baseline(loaded: LoadedExample, threshold_c: float) -> BaselinePrediction:
    """Threshold the thermal frame, or apply the color rule if there is none."""
    thermal = loaded.thermal
    if thermal is None:
        assert loaded.rgb is not None
        return BaselinePrediction(apply_color_rule(loaded.rgb), "rgb", "YCbCr colour rule")
    if thermal.units.kind is ThermalKind.PICTURE:
        return BaselinePrediction(
            thermal.values >= AGC_THRESHOLD, "tir", f"thermal grey level ≥ {AGC_THRESHOLD}"
        )
    if thermal.units.kind is ThermalKind.TEMPERATURE:
        return BaselinePrediction(
            threshold_temperature(thermal, threshold_c), "tir", f"≥ {threshold_c:g} °C"
        )
    scale, offset = thermal.get_celsius_scaling(Normalization())
    hot = thermal.values >= (threshold_c - offset) / scale
    return BaselinePrediction(hot, "tir", f"≥ {threshold_c:g} °C, estimated from counts")


def apply_color_rule(rgb: np.ndarray) -> np.ndarray:
    """Return the YCbCr fire mask of a (height, width, 3) uint8 RGB image.

    A fire pixel has Y and Cr above the frame mean, Cb below it, Y > Cb and Cr - Cb >= 40.
    """
    ycrcb = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)
    (luma, red, blue), means = cv2.split(ycrcb), cv2.mean(ycrcb)
    exceeds_mean = (luma > int(means[0])) & (red > int(means[1])) & (blue < int(np.ceil(means[2])))
    return exceeds_mean & (luma > blue) & (cv2.subtract(red, blue) >= _MIN_CR_CB_DIFFERENCE)
