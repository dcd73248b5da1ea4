"""Align still image pairs whose sizes may differ from pair to pair."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np

from wildfire_edge.calibration.align import FOLD_COUNT, align
from wildfire_edge.calibration.capture import drop_blank_samples
from wildfire_edge.calibration.edges import resize_image, scale_size
from wildfire_edge.calibration.frame_set import FrameSet, StereoSample
from wildfire_edge.calibration.result import (
    CalibrationResult,
    UnreliableFitError,
    compute_threshold_scale,
)
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import get_image_size
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.geometry import build_calibration_scaling

log = logging.getLogger(__name__)

_RESHAPE_HYPOTHESES = {
    "cropped around the center": 0.5,
    "cropped from the top left": 0.0,
    "stretched": None,
}
"""Possible causes of a differing aspect ratio, each with the relative position of its anchor."""
# For a thermal frame 640 px wide. Stricter than in `align`, because the hypothesis is unverified.
_MAX_MEDIAN_ERROR_PX = 3.0


def align_images(pairs: Sequence[FrameSet], rig: Rig) -> CalibrationResult:
    """Estimate a rig for the most common aspect ratio in `pairs`, which hold one sample each."""
    reference = _select_reference_pair(pairs, rig)
    reference_rig = _make_rig_with_resolutions(reference)
    compatible = replace(
        reference,
        samples=[pair.samples[0] for pair in pairs if _has_compatible_shape(reference_rig, pair)],
    )
    if len(compatible.samples) == len(pairs):
        return align(drop_blank_samples(compatible), rig)
    log.warning(
        "The images differ in aspect ratio. The rig is for %dx%d RGB with %dx%d thermal, which "
        "matches %d of %d pairs; wf-run will reject the others.",
        *compatible.rgb_size,
        *compatible.tir_size,
        len(compatible.samples),
        len(pairs),
    )
    if len(compatible.samples) < FOLD_COUNT and (result := _align_reshaped(pairs, reference, rig)):
        return result
    log.info("The other pairs are excluded.")
    return align(drop_blank_samples(compatible), rig)


def _make_rig_with_resolutions(pair: FrameSet) -> Rig:
    return Rig().replace_fields(
        rgb={"resolution": pair.rgb_size}, tir={"resolution": pair.tir_size}
    )


def _has_compatible_shape(rig: Rig, pair: FrameSet) -> bool:
    """Return whether the runtime can rescale `rig` to the frame sizes of `pair`."""
    try:
        build_calibration_scaling("rgb", rig.rgb, pair.rgb_size)
        build_calibration_scaling("tir", rig.tir, pair.tir_size)
    except FrameError:
        return False
    return True


def _select_reference_pair(pairs: Sequence[FrameSet], rig: Rig) -> FrameSet:
    """Rank pairs by common aspect ratio, then compatibility with `rig`, then median size."""
    median_sizes = np.median([other.rgb_size + other.tir_size for other in pairs], axis=0)

    def rank(pair: FrameSet) -> tuple[int, bool, float]:
        pair_rig, deviation = (
            _make_rig_with_resolutions(pair),
            np.abs(median_sizes - (pair.rgb_size + pair.tir_size)),
        )
        return (
            sum(_has_compatible_shape(pair_rig, other) for other in pairs),
            _has_compatible_shape(rig, pair),
            -deviation.sum(),
        )

    return max(pairs, key=rank)


def _align_reshaped(
    pairs: Sequence[FrameSet], reference: FrameSet, rig: Rig
) -> CalibrationResult | None:
    """Align all pairs under the hypothesis with the lowest held-out error, or return None."""
    fits = []
    for hypothesis, anchor in _RESHAPE_HYPOTHESES.items():
        samples = [_reshape_sample(pair, reference, anchor) for pair in pairs]
        with suppress(UnreliableFitError):
            result = align(
                drop_blank_samples(replace(reference, samples=samples)), rig, upright_only=True
            )
            assert result.rig.residuals
            fits.append((result.rig.residuals.median_px, hypothesis, result))
    if not fits or min(fits)[0] > _MAX_MEDIAN_ERROR_PX * compute_threshold_scale(
        reference.tir_size
    ):
        return None
    _, hypothesis, result = min(fits)
    log.info("The other pairs fit best as %s, and are included that way.", hypothesis)
    return result


def _reshape_sample(pair: FrameSet, reference: FrameSet, anchor: float | None) -> StereoSample:
    sample = pair.samples[0]
    if anchor is None:  # Samples are resized wherever they are used.
        return sample
    rgb = _crop_or_pad(sample.rgb, pair.rgb_size, reference.rgb_size, anchor)
    return StereoSample(rgb, _crop_or_pad(sample.tir, pair.tir_size, reference.tir_size, anchor))


def _crop_or_pad(image: np.ndarray, size: Size, target_size: Size, anchor: float) -> np.ndarray:
    """Crop or pad a frame of `size` to `target_size`. `image` may be a downscaled copy of it."""
    factor = image.shape[1] / size[0]
    canvas_size = scale_size(target_size, factor)
    translation = np.c_[np.eye(2), anchor * np.subtract(canvas_size, get_image_size(image))]
    output = cv2.warpAffine(image, translation, canvas_size, borderMode=cv2.BORDER_REPLICATE)
    is_padding = cv2.warpAffine(np.ones(image.shape[:2], np.uint8), translation, canvas_size) == 0
    # Blur the padding: a constant or replicated border would match between cameras.
    output[is_padding] = resize_image(resize_image(output, (12, 12)), canvas_size)[is_padding]
    return output
