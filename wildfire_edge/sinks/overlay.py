"""Draw a result: each camera's image with the fire marked, below a status bar."""

import unicodedata

import cv2
import numpy as np

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName, select_camera
from wildfire_edge.core.frames import FramePair, get_image_size
from wildfire_edge.core.health import State, get_missing_camera_flags
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.imaging.geometry import GridTransform
from wildfire_edge.imaging.thermal_frame import ThermalFrame, build_thermal_frame
from wildfire_edge.runtime.result import Result

DEFAULT_PANEL_HEIGHT = 512
BAR_HEIGHT = 48
_MIN_PANEL_WIDTH, _MAX_PANEL_WIDTH = 64, 1280
_MIN_OVERLAY_WIDTH = 640
FIRE_COLOR = (255, 0, 200)  # Magenta occurs in neither flames nor vegetation.
_HOT_SPOT_COLOR = (255, 235, 0)
STATE_COLORS = {State.OK: (30, 34, 40), State.DEGRADED: (150, 95, 0), State.BLIND: (170, 0, 0)}
_SMALL_REGION_AREA = 30
_MAX_CIRCLED_REGIONS = 10
_MAX_BOXED_HOT_SPOTS = 40
# A lookup table from the temperature above the background, in 1/32 K, to a gray level.
_LUT_STEPS_PER_KELVIN, _LUT_BACKGROUND_INDEX = 32, 1024
_LUT_KELVINS = (np.arange(2**16) - _LUT_BACKGROUND_INDEX) / _LUT_STEPS_PER_KELVIN
_TONE_MAP_LUT = (np.arcsinh(_LUT_KELVINS / 5) * 34 + 75).clip(0, 255).astype(np.uint8)


def draw_overlay(
    pair: FramePair, result: Result, panel_height: int = DEFAULT_PANEL_HEIGHT
) -> np.ndarray:
    """Return the status bar above the cameras' panels, as (height, width, 3) uint8 RGB."""
    panels = [
        panel
        for camera in CAMERA_NAMES
        if (panel := draw_panel(camera, pair, result, panel_height)) is not None
    ]
    body = cv2.hconcat(
        panels or [draw_placeholder("NO CAMERA", (_MIN_OVERLAY_WIDTH, panel_height))]
    )
    right_padding = max(0, _MIN_OVERLAY_WIDTH - body.shape[1])
    image = cv2.copyMakeBorder(body, BAR_HEIGHT, 0, 0, right_padding, cv2.BORDER_CONSTANT)
    image[:BAR_HEIGHT] = STATE_COLORS[result.state]
    draw_text(image, f"{result.summary()}  |  cameras {result.state}", (8, 20), 0.6)
    draw_text(image, "  ".join([pair.name, *result.flags]), (8, 40), 0.42)
    return image


def draw_panel(
    camera: CameraName,
    pair: FramePair,
    result: Result,
    panel_height: int = DEFAULT_PANEL_HEIGHT,
    *,
    annotate: bool = True,
) -> np.ndarray | None:
    """Return one camera's image as uint8 RGB, or None if the run has no such camera."""
    pixels, transform = select_camera(pair, camera), select_camera(result.geometry, camera)
    if transform is None and get_missing_camera_flags(camera).isdisjoint(result.flags):
        return None
    width, height = transform.size if transform else (_MIN_OVERLAY_WIDTH, DEFAULT_PANEL_HEIGHT)
    panel_width = np.clip(round(width * panel_height / height), _MIN_PANEL_WIDTH, _MAX_PANEL_WIDTH)
    size = int(panel_width), panel_height
    if pixels is None or (camera == "tir" and result.tir_units is None):
        return draw_placeholder(f"NO {'RGB' if camera == 'rgb' else 'THERMAL'} IMAGE", size)
    if camera == "rgb":
        panel = _resize_image(pixels, size)
    else:
        gray = tone_map_thermal(build_thermal_frame(pixels, result.tir_units))
        panel = cv2.cvtColor(_resize_image(gray, size), cv2.COLOR_GRAY2RGB)
    if annotate and transform:
        _annotate_panel(panel, transform, result, camera)
    return panel


def _resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Halve repeatedly before the final resize, which avoids aliasing at little cost."""
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size)


def tone_map_thermal(frame: ThermalFrame) -> np.ndarray:
    """Tone-map to uint8 with an asinh curve around the background, to show terrain and fire."""
    if frame.units.kind is ThermalKind.PICTURE:
        return frame.values
    is_counts = frame.units.kind is ThermalKind.COUNTS
    # Raw counts have no scale, so assume that they are proportional and the background is 293 K.
    kelvin_per_unit = 293 / max(frame.background, 1) if is_counts else frame.units.scale
    gain = kelvin_per_unit * _LUT_STEPS_PER_KELVIN
    offset = _LUT_BACKGROUND_INDEX - gain * frame.background
    indices = cv2.addWeighted(frame.values, gain, frame.values, 0, offset, dtype=cv2.CV_16U)
    return _TONE_MAP_LUT.take(indices)


def _annotate_panel(
    panel: np.ndarray, transform: GridTransform, result: Result, camera: CameraName
) -> None:
    scale = np.divide(get_image_size(panel), transform.size)
    _hatch_uncovered_area(panel, _compute_panel_coverage(panel, transform, result, camera))
    if result.mask is not None and result.fire_area:
        mask, origin = result.tiles.fire.extend_mask(result.mask)
        contours = _find_panel_contours(mask, transform, scale, tuple(origin.tolist()))
        filled = cv2.fillPoly(panel.copy(), contours, FIRE_COLOR)
        cv2.addWeighted(filled, 0.3, panel, 0.7, 0, panel)
        cv2.polylines(panel, contours, True, FIRE_COLOR)

    # Circle fires of a few pixels so that they are noticed, unless the circles would be clutter.
    small_regions = [region for region in result.regions or () if region.area < _SMALL_REGION_AREA]
    for region in small_regions if len(small_regions) <= _MAX_CIRCLED_REGIONS else ():
        if box := region.rgb_box if camera == "rgb" else region.tir_box:
            center = np.reshape(box, (2, 2)).mean(axis=0) * scale
            cv2.circle(panel, center.astype(int), 9, FIRE_COLOR, 1, cv2.LINE_AA)
    for hot_spot in (result.hot_spots or ())[:_MAX_BOXED_HOT_SPOTS] if camera == "tir" else ():
        corners = np.reshape(hot_spot.tir_box or (0, 0, 0, 0), (2, 2)) * scale + [[-3], [2]]
        cv2.rectangle(panel, *corners.astype(int), _HOT_SPOT_COLOR)


def _find_panel_contours(
    mask: np.ndarray, transform: GridTransform, scale: np.ndarray, origin: tuple[int, ...] = (0, 0)
) -> list[np.ndarray]:
    """Return the contours, in panel pixels, of a bool mask that starts at grid pixel `origin`."""
    contours, _ = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE, offset=origin
    )
    if not contours:
        return []
    points = (transform.from_grid(np.concatenate(contours)[:, 0]) + 0.5) * scale - 0.5
    polygons = np.split(points, np.cumsum([len(contour) for contour in contours])[:-1])
    polygons = [polygon[np.isfinite(polygon[:, 0])] for polygon in polygons]
    return [
        polygon.clip(-1e4, 1e4).round().astype(np.int32) for polygon in polygons if len(polygon)
    ]


def _compute_panel_coverage(
    panel: np.ndarray, transform: GridTransform, result: Result, camera: CameraName
) -> np.ndarray:
    """Return `result.seen_on(camera)` as uint8, drawn directly at the panel's resolution."""
    scale = np.divide(get_image_size(panel), transform.size)
    is_covered = np.zeros(panel.shape[:2], np.uint8)
    if camera == "tir" or not result.is_rgb_overlap_assumed:
        contours = _find_panel_contours(result.seen, transform, scale)
        cv2.fillPoly(is_covered, contours, 1)
        border_px = 2 * int(np.ceil(scale[0] * transform.pixels_per_cell))
        cv2.polylines(is_covered, contours, True, 1, border_px)
    for tile in result.tiles.covering if camera == "rgb" else ():
        corners = np.array([tile.origin, np.add(tile.origin, tile.transform.size)]) * scale
        cv2.rectangle(is_covered, *corners.astype(int), 1, cv2.FILLED)
    return is_covered


def _hatch_uncovered_area(panel: np.ndarray, is_covered: np.ndarray) -> None:
    if not is_covered.all():
        hatched = panel >> 1
        for x in range(-len(panel), panel.shape[1], 16):
            cv2.line(hatched, (x, len(panel)), (x + len(panel), 0), (110, 110, 110))
        cv2.copyTo(hatched, 1 - is_covered, panel)


def draw_placeholder(text: str, size: Size) -> np.ndarray:
    """Return a crossed-out gray placeholder. A black one could be mistaken for a night scene."""
    width, height = size
    panel = np.full((height, width, 3), 70, np.uint8)
    cv2.line(panel, (0, 0), (width, height), STATE_COLORS[State.BLIND], 3)
    cv2.line(panel, (0, height), (width, 0), STATE_COLORS[State.BLIND], 3)
    draw_text(panel, text, (max(4, width // 2 - 8 * len(text)), height // 5), 0.9)
    return panel


def draw_text(
    image: np.ndarray, text: str, origin: tuple[int, int], scale: float, thickness: int = 1
) -> None:
    """Draw white text on `image` in place. `origin` is the left end of the baseline."""
    # OpenCV 4's font has only ASCII glyphs.
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    font, white = cv2.FONT_HERSHEY_SIMPLEX, (255, 255, 255)
    cv2.putText(image, ascii_text, origin, font, scale, white, thickness, cv2.LINE_AA)
