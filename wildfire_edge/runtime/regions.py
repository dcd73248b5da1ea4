"""Extract connected regions from fire masks and hot-spot masks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import cv2
import numpy as np

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.core.camera import CameraName
from wildfire_edge.imaging.geometry import Geometry, GridTransform, find_set_pixels
from wildfire_edge.imaging.hot_spots import TemperatureMap
from wildfire_edge.imaging.preprocess import align_tir
from wildfire_edge.imaging.remap_tables import build_remap_tables
from wildfire_edge.imaging.tiling.merging import MergedFire, sample_mask
from wildfire_edge.runtime.network_output import NetworkOutput

Box = tuple[float, float, float, float]
"""(left, top, right, bottom) in pixel-edge coordinates: pixel (0, 0) is the box (0, 0, 1, 1)."""
SearchPass = Literal["grid", "overview", "detail"]
_SEARCH_PASSES: tuple[SearchPass, ...] = ("grid", "overview", "detail")

_SIMPLIFY_TOLERANCE_PX = 0.75  # Just enough to remove pixel stair-stepping.
_MAX_UNSIMPLIFIED_VERTICES = 12


@dataclass(frozen=True)
class Region:
    """One 8-connected component of the fire mask or the hot-spot mask.

    Grid coordinates are negative, or exceed the grid's size, for fire outside the thermal view.
    """

    area: int
    """The area in grid pixels; for a hot spot, in the thermal sensor's pixels."""
    box: Box
    """The bounding box on the grid."""
    rgb_box: Box | None
    """The bounding box in RGB pixels. None if it is outside the frame or the camera is absent."""
    tir_box: Box | None
    confidence: float | None
    """The mean fire probability, from the threshold to 1. None for a hot spot."""
    peak_c: float | None
    """The maximum temperature. None without temperatures."""
    clipped: bool
    """Whether the sensor is saturated, which makes `peak_c` a lower bound."""
    pixels: np.ndarray = field(repr=False, compare=False)
    """(area, 2) x and y: grid pixels, or thermal sensor pixels for a hot spot."""
    _sensor: GridTransform | None = field(repr=False, compare=False)
    cameras: tuple[CameraName, ...] = ("tir",)
    """The cameras whose pixels it was detected in."""
    found_by: SearchPass = "grid"
    """The coarsest inference pass that detected it: the grid, the overview or a detail tile."""

    @locked_cached_property
    def outline(self) -> np.ndarray:
        """(vertices, 2) outer contour on the grid, in pixel-edge coordinates, within one pixel."""
        origin = self.pixels.min(axis=0)
        x, y = (self.pixels - origin).T
        component_mask = np.zeros((y.max() + 1, x.max() + 1), np.uint8)
        component_mask[y, x] = 1
        # findContours returns pixel centers. After 2x upscaling, each maps to a pixel corner.
        doubled = cv2.resize(component_mask, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        (contour,), _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        vertices = (contour[:, 0] + 1) // 2
        vertices = vertices[(vertices != np.roll(vertices, 1, axis=0)).any(axis=1)]
        if len(vertices) > _MAX_UNSIMPLIFIED_VERTICES:
            simplified = cv2.approxPolyDP(vertices, _SIMPLIFY_TOLERANCE_PX, True)[:, 0]
            vertices = simplified if len(simplified) > 2 else vertices
        vertices = (vertices + origin).astype(float)
        return self._sensor.to_grid(vertices - 0.5) + 0.5 if self._sensor else vertices


def find_regions(
    output: NetworkOutput,
    temperatures: TemperatureMap | None,
    geometry: Geometry,
    cameras: tuple[CameraName, ...],
    tile_fire: MergedFire,
) -> tuple[Region, ...]:
    """Return the components of a mask and of `tile_fire`.

    The two are joined only where a fire continues past the grid's coverage.

    `cameras` are those that the mask was made from. See `Result.regions` for the order.
    """
    joined = tile_fire.select_cells(tile_fire.is_continuation)
    separate = tile_fire.select_cells(~tile_fire.is_continuation)
    regions: tuple[Region, ...] = ()
    if output.mask.any():
        regions += _find_joined_regions(output, temperatures, geometry, cameras, joined)
    if len(separate.cells):
        empty_output = replace(output, mask=np.zeros_like(output.mask))
        regions += _find_joined_regions(empty_output, None, geometry, cameras, separate)
    return regions


def _find_joined_regions(
    output: NetworkOutput,
    temperatures: TemperatureMap | None,
    geometry: Geometry,
    cameras: tuple[CameraName, ...],
    tile_fire: MergedFire,
) -> tuple[Region, ...]:
    components = _ConnectedComponents(*tile_fire.extend_mask(output.mask))
    is_on_grid = sample_mask(output.mask, components.pixels)
    x, y = components.pixels[is_on_grid].T
    probabilities, pass_indices = np.empty(len(is_on_grid)), np.zeros(len(is_on_grid), int)
    probabilities[is_on_grid] = output.get_probabilities(x, y)
    # The tiles' cells are in raster order, so sort the components' pixels in the same way.
    indices = np.flatnonzero(~is_on_grid)
    indices = indices[np.lexsort(components.pixels[indices].T)]
    probabilities[indices] = tile_fire.probabilities
    pass_indices[indices] = 2 - tile_fire.is_in_overview

    thermal_values, table = None, build_remap_tables(geometry).tir
    if temperatures and temperatures.values is not None and table:
        thermal_values = np.full(len(is_on_grid), -np.inf)
        thermal_values[is_on_grid] = align_tir(temperatures.values, table)[y, x]
    # Average only the grid's pixels of a region that has any: those fuse both cameras.
    has_grid_pixels = components.reduce(np.logical_or, is_on_grid)
    weights = (is_on_grid | ~np.repeat(has_grid_pixels, components.areas)).astype(float)
    confidences = components.reduce(np.add, probabilities * weights) / components.reduce(
        np.add, weights
    )
    passes = [_SEARCH_PASSES[index] for index in components.reduce(np.minimum, pass_indices)]
    return components.build_regions(
        geometry, None, confidences.round(3).tolist(), temperatures, thermal_values, cameras, passes
    )


def find_hot_spots(temperatures: TemperatureMap, geometry: Geometry) -> tuple[Region, ...]:
    """Return the connected components of a non-empty hot-spot mask, largest first."""
    components = _ConnectedComponents(temperatures.hot_mask, np.zeros(2, int))
    count, (x, y) = len(components.areas), components.pixels.T
    values = None if temperatures.values is None else temperatures.values[y, x]
    return components.build_regions(
        geometry,
        geometry.tir,
        [None] * count,
        temperatures,
        values,
        ("tir",),
        [_SEARCH_PASSES[0]] * count,
    )


class _ConnectedComponents:
    """The set pixels of a non-empty mask, grouped by connected component."""

    def __init__(self, mask: np.ndarray, origin: np.ndarray) -> None:
        # Label only the bounding box: the cost is per pixel, and fire is usually a small area.
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        crop = mask[top : top + height, left : left + width]
        _, labels = cv2.connectedComponents(crop.view(np.uint8), connectivity=8)
        points = find_set_pixels(crop)
        point_labels = labels[points[:, 1], points[:, 0]]
        self.pixels = points[point_labels.argsort(kind="stable")] + (left, top) + origin
        self.areas = np.bincount(point_labels)[1:]
        self._starts = self.areas.cumsum() - self.areas

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce per-pixel `values` to one value per component."""
        return operation.reduceat(values, self._starts)

    def build_regions(
        self,
        geometry: Geometry,
        sensor: GridTransform | None,
        confidences: list[float | None],
        temperatures: TemperatureMap | None,
        thermal_values: np.ndarray | None,
        cameras: tuple[CameraName, ...],
        passes: list[SearchPass],
    ) -> tuple[Region, ...]:
        """Build the regions. The mask is in `sensor` pixels, or else on the grid."""
        first, last = (self.reduce(bound, self.pixels) for bound in (np.minimum, np.maximum))
        boxes = np.hstack([first, last + 1]).astype(float)
        boxes = _transform_boxes(boxes, sensor.to_grid) if sensor else boxes
        peaks: list[tuple[float | None, bool]] = [(None, False)] * len(boxes)
        if temperatures and thermal_values is not None:
            max_values = self.reduce(np.maximum, thermal_values).tolist()
            peaks = [temperatures.convert_peak(value) for value in max_values]
        columns = zip(
            self.areas.tolist(),
            map(tuple, boxes.round(1).tolist()),
            _map_boxes_to_camera(geometry.rgb, boxes),
            _map_boxes_to_camera(geometry.tir, boxes),
            confidences,
            peaks,
            np.split(self.pixels, self._starts[1:]),
            passes,
            strict=True,
        )
        regions = []
        for area, box, rgb_box, tir_box, confidence, (peak_c, clipped), pixels, found_by in columns:
            in_view = tuple(name for name in cameras if name == "tir" or rgb_box) or cameras
            supporting: tuple[CameraName, ...] = in_view if found_by == "grid" else ("rgb",)
            regions.append(
                Region(
                    area,
                    box,
                    rgb_box,
                    tir_box,
                    confidence,
                    peak_c,
                    clipped,
                    pixels,
                    sensor,
                    supporting,
                    found_by,
                )
            )
        return tuple(sorted(regions, key=lambda region: (region.found_by != "grid", -region.area)))


def _transform_boxes(
    boxes: np.ndarray, transform_points: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    corners = transform_points(boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] - 0.5) + 0.5
    return np.hstack([np.fmin.reduce(corners, axis=1), np.fmax.reduce(corners, axis=1)])


def _map_boxes_to_camera(transform: GridTransform | None, boxes: np.ndarray) -> list[Box | None]:
    if transform is None:
        return [None] * len(boxes)
    transformed = _transform_boxes(boxes, transform.from_grid).clip(0, transform.size * 2).round(1)
    return [
        tuple(box) if box[0] < box[2] and box[1] < box[3] else None for box in transformed.tolist()
    ]
