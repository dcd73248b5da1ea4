"""Find and erase the text, icons and color bar that a camera draws on an 8-bit thermal image.

A false positive would erase a fire, so each rule requires a pixel-exact regularity that
hot objects lack: a shared baseline, straight edges or a monotonic ramp.
"""

from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

MIN_GRAPHICS_LEVEL = 176
"""Darker graphics are ignored, because they do not look like fire."""
_MIN_GLYPH_HEIGHT = 7
_MAX_GLYPH_HEIGHT_FRACTION = 0.1
_MIN_GLYPH_COUNT = 3
_MAX_GLYPH_CANDIDATES = 500
_MAX_STROKE_TO_HEIGHT_RATIO = 0.25
_MAX_LINE_GAP_TO_HEIGHT_RATIO = 1.0
_MAX_GLYPH_PEAK_DIFFERENCE = 24
_MIN_TEXT_CONTRAST = 64
_MARGIN_FRACTION = 0.15
_MIN_STRAIGHT_EDGE_FRACTION = 0.75
_MIN_CROSSHAIR_SIDE, _MAX_CROSSHAIR_SIDE = 9, 64
_MIN_BAR_WIDTH = 4
_MIN_BAR_HEIGHT_FRACTION = 0.2
_MIN_BAR_LEVEL_RANGE = 160
_MAX_BAR_LEVEL_ERROR = 16
_PADDING = 2


class _Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def get_slices(self, padding: int = 0) -> tuple[slice, slice]:
        return (
            slice(max(self.top - padding, 0), self.bottom + padding),
            slice(max(self.left - padding, 0), self.right + padding),
        )


@dataclass(frozen=True)
class OnScreenGraphics:
    """The positions of a frame's graphics, which stay valid while the digits change."""

    text_lines: tuple[_Box, ...]
    symbols: tuple[_Box, ...]
    """Icons, crosshairs and color bars."""
    mask: np.ndarray
    """(height, width) bool mask of the boxes of all graphics."""

    def erase(self, levels: np.ndarray, background_level: int) -> np.ndarray:
        """Return a copy of `levels` without the graphics. A fire wider than a stroke is kept."""
        erased = levels.copy()
        for box in self.symbols:
            erased[box.get_slices(_PADDING)] = background_level
        for box in self.text_lines:
            region = erased[box.get_slices(_PADDING)]
            # The lower limit removes a dark outline, which would look like a black-hot fire.
            region[:] = _remove_strokes(region, box.height, _PADDING).clip(background_level)
        return erased


def find_on_screen_graphics(levels: np.ndarray) -> OnScreenGraphics | None:
    """Find the graphics in (height, width) uint8 white-hot `levels`, or return None."""
    bright = cv2.threshold(levels, MIN_GRAPHICS_LEVEL - 1, 1, cv2.THRESH_BINARY)[1]
    # Tracing contours takes less than half the time of labeling components.
    contours, hierarchy = cv2.findContours(bright, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    stats = np.array([*map(cv2.boundingRect, compress(contours, hierarchy[0, :, 3] < 0))])
    boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:]])
    large_boxes = [_Box(*box) for box in boxes[stats[:, 3] >= _MIN_GLYPH_HEIGHT].tolist()]
    text_lines = _find_text_lines(levels, large_boxes, boxes)
    symbols = [bar for box in large_boxes if (bar := _match_color_bar(levels, bright, box))]
    symbols += [box for box in large_boxes if _is_crosshair(bright, box)]
    if text_lines:
        symbols += [box for box in large_boxes if _is_icon(bright, box)]
    if not (text_lines or symbols):
        return None
    mask = np.zeros(levels.shape, bool)
    for box in (*text_lines, *symbols):
        mask[box.get_slices(_PADDING)] = True
    return OnScreenGraphics(tuple(text_lines), tuple(symbols), mask)


def _remove_strokes(region: np.ndarray, text_height: int, margin: int = 0) -> np.ndarray:
    side = (round(_MAX_STROKE_TO_HEIGHT_RATIO * text_height) + margin + 1) | 1
    return cv2.morphologyEx(region, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))


def _is_thin(levels: np.ndarray, box: _Box) -> bool:
    """Return whether a component is all thin strokes, much brighter than their surroundings."""
    region = levels[box.get_slices(_PADDING)]
    remainder = int(_remove_strokes(region, box.height).max())
    return remainder < MIN_GRAPHICS_LEVEL and int(region.max()) - remainder >= _MIN_TEXT_CONTRAST


def _find_text_lines(levels: np.ndarray, boxes: list[_Box], all_boxes: np.ndarray) -> list[_Box]:
    """Find runs of thin components with the same top, baseline and brightness."""
    max_height = _MAX_GLYPH_HEIGHT_FRACTION * min(levels.shape)
    candidates = sorted(box for box in boxes if box.height <= max_height)[:_MAX_GLYPH_CANDIDATES]
    runs: list[list[_Box]] = []
    for box in candidates:
        run = next((run for run in runs if _continues_run(run, box)), None)
        if run is None:
            runs.append([box])
        else:
            run.append(box)
    lines = []
    for run in (run for run in runs if len(run) >= _MIN_GLYPH_COUNT):
        glyphs = [box for box in run if _is_thin(levels, box)]
        peaks = np.array([levels[box.get_slices()].max() for box in glyphs], int)
        if (peaks >= peaks.max(initial=0) - _MAX_GLYPH_PEAK_DIFFERENCE).sum() >= _MIN_GLYPH_COUNT:
            line = _Box(glyphs[0].left, glyphs[0].top, glyphs[-1].right, glyphs[0].bottom)
            lines.append(_extend_line(line, all_boxes))
    return lines


def _continues_run(run: list[_Box], box: _Box) -> bool:
    return (
        abs(box.top - run[0].top) <= 1
        and abs(box.bottom - run[0].bottom) <= 1
        and 0 <= box.left - run[-1].right <= 1.5 * box.height
    )


def _extend_line(line: _Box, boxes: np.ndarray) -> _Box:
    """Extend a line over the adjacent lowercase letters, punctuation and units."""
    tolerance, max_gap = line.height // 3, _MAX_LINE_GAP_TO_HEIGHT_RATIO * line.height
    boxes = boxes[(boxes[:, 1] >= line.top - tolerance) & (boxes[:, 3] <= line.bottom + tolerance)]
    while True:
        adjacent = boxes[
            (boxes[:, 2] >= line.left - max_gap) & (boxes[:, 0] <= line.right + max_gap)
        ]
        extended = _Box(
            *adjacent[:, :2].min(axis=0).tolist(), *adjacent[:, 2:].max(axis=0).tolist()
        )
        if extended == line:
            return line
        line = extended


def _is_in_margin(box: _Box, shape: tuple[int, ...], *, sides_only: bool) -> bool:
    margin_y, margin_x = (_MARGIN_FRACTION * side for side in shape)
    is_at_side = box.right <= margin_x or box.left >= shape[1] - margin_x
    is_at_top_or_bottom = box.bottom <= margin_y or box.top >= shape[0] - margin_y
    return is_at_side or (is_at_top_or_bottom and not sides_only)


def _is_icon(bright: np.ndarray, box: _Box) -> bool:
    """Return whether a small component in the margin is a rectangular outline, like a battery."""
    region = bright[box.get_slices()]
    if not (
        _is_in_margin(box, bright.shape, sides_only=False)
        and max(region.shape) <= _MARGIN_FRACTION * max(bright.shape)
        and min(region.shape) >= _MIN_GLYPH_HEIGHT
    ):
        return False
    rows, columns = (region.mean(axis=axis) >= _MIN_STRAIGHT_EDGE_FRACTION for axis in (1, 0))
    is_hollow = not region[_PADDING:-_PADDING, region.shape[1] // 4 : -_PADDING].all()
    has_side = columns[:2].any() or columns[-2:].any()
    return bool(rows[:2].any() and rows[-2:].any() and has_side and is_hollow)


def _is_crosshair(bright: np.ndarray, box: _Box) -> bool:
    """Return whether a small component is exactly two thin, straight, centered bars."""
    width = box.right - box.left
    if abs(width - box.height) > 1 or not _MIN_CROSSHAIR_SIDE <= width <= _MAX_CROSSHAIR_SIDE:
        return False
    region = bright[box.get_slices()].view(bool)
    rows, columns = region.min(axis=1), region.min(axis=0)
    return np.array_equal(region, rows[:, None] | columns) and all(
        bar[len(bar) // 2] and bar.mean() <= _MAX_STROKE_TO_HEIGHT_RATIO for bar in (rows, columns)
    )


def _match_color_bar(levels: np.ndarray, bright: np.ndarray, box: _Box) -> _Box | None:
    """Return the vertical color bar whose hot end is the component in `box`, or None."""
    if not (
        box.right - box.left >= _MIN_BAR_WIDTH
        and _is_in_margin(box, levels.shape, sides_only=True)
        and bright[box.get_slices()].mean() >= _MIN_STRAIGHT_EDGE_FRACTION
    ):
        return None
    top = box.top + _PADDING
    rows = levels[top:, box.left + 1 : box.right - 1].astype(int)
    ramp = np.median(rows, axis=1)
    is_ramp = (np.abs(rows - ramp[:, None]).mean(axis=1) <= _MAX_BAR_LEVEL_ERROR / 2) & (
        np.abs(np.diff(ramp, prepend=ramp[0])) <= _MAX_BAR_LEVEL_ERROR
    )
    is_ramp &= ramp <= np.minimum.accumulate(ramp) + _MAX_BAR_LEVEL_ERROR
    length = int(np.append(is_ramp, False).argmin())
    length = int(ramp[:length].argmin()) + 1 if length else 0
    if length < _MIN_BAR_HEIGHT_FRACTION * levels.shape[0]:
        return None
    linearity_error = np.abs(ramp[:length] - np.linspace(ramp[0], ramp[length - 1], length)).mean()
    if ramp[0] - ramp[length - 1] < _MIN_BAR_LEVEL_RANGE or linearity_error > _MAX_BAR_LEVEL_ERROR:
        return None
    return box._replace(bottom=top + length)
