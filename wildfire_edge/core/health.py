"""The health state of a result, and the flags that explain it."""

from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import Literal

from wildfire_edge.core.camera import CameraName


class _StringEnum(str, Enum):
    def __str__(self) -> str:
        return self.value


class State(_StringEnum):
    """The overall health of a result."""

    OK = "ok"
    """Every expected camera was used."""
    DEGRADED = "degraded"
    """There is a mask, but an expected input was missing or impaired."""
    BLIND = "blind"
    """There is no mask. This does not mean that there is no fire."""


class Flag(_StringEnum):
    """A condition that affects a result. docs/results.md defines each flag."""

    RGB_LOST = "rgb_lost"
    TIR_LOST = "tir_lost"
    RGB_STALLED = "rgb_stalled"
    TIR_STALLED = "tir_stalled"
    RGB_FROZEN = "rgb_frozen"
    TIR_FROZEN = "tir_frozen"
    RGB_STILL = "rgb_still"
    TIR_STILL = "tir_still"
    RGB_UNREADABLE = "rgb_unreadable"
    TIR_UNREADABLE = "tir_unreadable"
    RGB_BLANK = "rgb_blank"
    TIR_BLANK = "tir_blank"
    RGB_DARK = "rgb_dark"
    RGB_FEATURELESS = "rgb_featureless"
    RGB_GREY = "rgb_grey"
    RGB_FALSE_COLOR = "rgb_false_color"
    TIR_GAPS = "tir_gaps"
    TIR_IMPLAUSIBLE = "tir_implausible"
    TIR_TERRAIN_UNKNOWN = "tir_terrain_unknown"
    TIR_PALETTE_UNKNOWN = "tir_palette_unknown"
    TIR_AGC_AMBIGUOUS = "tir_agc_ambiguous"
    OUT_OF_SYNC = "out_of_sync"
    MODEL_NEEDS_CAMERA = "model_needs_camera"
    BACKEND_FAULT = "backend_fault"
    LATE = "late"
    NOT_RECORDED = "not_recorded"

    RGB_ONLY = "rgb_only"
    TIR_ONLY = "tir_only"
    UNCALIBRATED = "uncalibrated"
    TIR_CLIPPED = "tir_clipped"
    OUTSIDE_TIR_COVERAGE = "outside_tir_coverage"
    CLOCK_ESTIMATED = "clock_estimated"


_INDEX_BY_FLAG = {flag: index for index, flag in enumerate(Flag)}
INFORMATIONAL_FLAGS = frozenset(
    {
        Flag.RGB_ONLY,
        Flag.TIR_ONLY,
        Flag.UNCALIBRATED,
        Flag.TIR_CLIPPED,
        Flag.OUTSIDE_TIR_COVERAGE,
        Flag.CLOCK_ESTIMATED,
    }
)
"""Flags that can be set for a whole healthy flight, and so do not degrade the state."""


CameraCondition = Literal["lost", "stalled", "frozen", "still", "unreadable", "blank", "only"]
"""The conditions that have a flag for each camera."""


@cache
def get_camera_flag(camera: CameraName, condition: CameraCondition) -> Flag:
    """Return a camera's flag for `condition`: ("rgb", "lost") gives Flag.RGB_LOST."""
    return Flag(f"{camera}_{condition}")


@cache
def get_missing_camera_flags(camera: CameraName) -> frozenset[Flag]:
    """Return the flags that explain why a result has no frame from `camera`."""
    conditions: tuple[CameraCondition, ...] = ("lost", "stalled", "frozen", "unreadable")
    flags = {Flag.NOT_RECORDED, *(get_camera_flag(camera, condition) for condition in conditions)}
    return frozenset(flags | {Flag.OUT_OF_SYNC} if camera == "rgb" else flags)


def sort_flags(flags: Iterable[Flag]) -> tuple[Flag, ...]:
    """Return `flags` without repeats, in the order of their declaration."""
    return tuple(sorted(set(flags), key=_INDEX_BY_FLAG.__getitem__))


def compute_state(flags: Iterable[Flag], *, has_mask: bool) -> State:
    """Return BLIND without a mask, OK if all `flags` are informational, and otherwise DEGRADED."""
    if not has_mask:
        return State.BLIND
    return State.OK if INFORMATIONAL_FLAGS.issuperset(flags) else State.DEGRADED
