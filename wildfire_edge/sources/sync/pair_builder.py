"""Decode matched frames into a FramePair."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from wildfire_edge.core.camera import CAMERA_NAMES
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import NS_PER_MS, Frame, FramePair
from wildfire_edge.core.health import Flag
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.palettes import GRAY_PALETTES
from wildfire_edge.imaging.tagged_array import get_embedded_units

DEFAULT_MAX_SKEW_MS = 50.0


def find_nearest_frame(frame: Frame, candidates: Iterable[Frame]) -> Frame | None:
    """Return the candidate captured closest in time to `frame`, or None if there is none."""
    return min(
        candidates, key=lambda other: abs(other.captured_ns - frame.captured_ns), default=None
    )


def decode_pair(name: str, rgb: Frame | None, tir: Frame | None) -> FramePair:
    """Decode both frames. An unreadable frame is flagged, and the other frame is kept."""
    pair = FramePair(name, fov_deg=(rgb.fov_deg if rgb else None, tir.fov_deg if tir else None))
    for camera, frame in zip(CAMERA_NAMES, (rgb, tir), strict=True):
        try:
            pair = pair.with_frame(camera, (frame.raw or frame.decode()) if frame else None)
        except FrameError as error:
            pair = pair.mark_unreadable(error)
    # Float frames are in °C whatever the profile. An 8-bit frame keeps the profile's units, so
    # that it is rejected if the camera is not in the 16-bit mode that they describe.
    is_integer = pair.tir is not None and pair.tir.dtype in (np.uint8, np.uint16)
    profile_units = tir.units if tir and is_integer else None
    return replace(pair, tir_units=profile_units or _get_file_units(pair))


def _get_file_units(pair: FramePair) -> ThermalUnits | None:
    """Return the units in the thermal file's metadata, so that a recording stores them too."""
    units = None if pair.tir is None else get_embedded_units(pair.tir)
    # The name of a color palette may be stale, and the colors identify it anyway.
    return units if units and units.palette in (None, *GRAY_PALETTES) else None


def build_timed_pair(
    name: str, rgb: Frame | None, tir: Frame | None, max_skew_ms: float
) -> FramePair:
    """Decode a pair and set its capture time and skew.

    If the skew exceeds `max_skew_ms`, set Flag.OUT_OF_SYNC and keep only the thermal frame,
    because thermal infrared penetrates smoke.
    """
    skew_ms = (rgb.captured_ns - tir.captured_ns) / NS_PER_MS if rgb and tir else None
    if skew_ms is not None and abs(skew_ms) > max_skew_ms:
        pair = decode_pair(name, None, tir).without_frame("rgb", Flag.OUT_OF_SYNC)
    else:
        pair = decode_pair(name, rgb, tir)
    reference = tir or rgb
    return replace(pair, captured_ns=reference.captured_ns if reference else None, skew_ms=skew_ms)
