"""Convert regions to polygons on the network grid."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wildfire_edge.geo.polygons import mask_to_polygon
from wildfire_edge.runtime.regions import Region

_ALIASING_TOLERANCE_PX = 0.75  # Just enough to straighten a rasterized diagonal edge.


def region_to_polygon(region: Region) -> BaseGeometry:
    """Return a region's polygon on the grid. Unlike `region.outline`, it includes holes."""
    origin, size = region.pixels.min(axis=0), np.ptp(region.pixels, axis=0) + 1
    if region.area == size.prod():
        return shapely.box(*region.box)
    mask = np.zeros(size[::-1], bool)
    mask[tuple((region.pixels - origin).T[::-1])] = True
    shape = mask_to_polygon(mask)
    if size.min() > 8:  # Simplification would distort the area of a smaller region.
        shape = shape.simplify(_ALIASING_TOLERANCE_PX)
    # Scale to region.box, because a hot spot's pixels are in sensor coordinates.
    box_min, box_max = np.reshape(region.box, (2, 2))
    return shapely.transform(shape, lambda points: box_min + points * (box_max - box_min) / size)


def compute_grid_area(region: Region) -> float:
    """Return a region's area in grid pixels. A hot spot's `area` is in sensor pixels."""
    if region.confidence is not None:
        return region.area
    left, top, right, bottom = region.box
    box_pixel_count = int((np.ptp(region.pixels, axis=0) + 1).prod())
    return (right - left) * (bottom - top) * region.area / box_pixel_count
