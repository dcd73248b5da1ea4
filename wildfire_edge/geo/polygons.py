"""Convert masks to polygons, and simplify polygons to a vertex limit."""

from itertools import compress

import cv2
import numpy as np
import shapely
from shapely import Polygon
from shapely.geometry.base import BaseGeometry

EMPTY_POLYGON: BaseGeometry = Polygon()
_INITIAL_TOLERANCE = 0.25  # In the shape's units: meters or pixels.


def mask_to_polygon(mask: np.ndarray) -> BaseGeometry:
    """Trace an (H, W) bool mask along pixel edges, including its holes."""
    # Contours join pixel centers. After 2x upsampling, those lie 0.25 px inside the pixel edges.
    upsampled = cv2.resize(mask.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(upsampled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings: dict[int, list[np.ndarray]] = {}
    for index, contour in enumerate(contours):  # Each exterior ring precedes its holes.
        parent = hierarchy[0, index, 3]
        rings.setdefault(index if parent < 0 else parent, []).append(contour[:, 0] / 2 + 0.25)
    inset = shapely.MultiPolygon([(exterior, holes) for exterior, *holes in rings.values()])
    return inset.buffer(0.25, join_style="mitre")


def find_interior_point(shape: BaseGeometry) -> BaseGeometry:
    """Return the centroid if it is inside `shape`, or else a point inside its largest part."""
    if shape.contains(centroid := shape.centroid):
        return centroid
    parts = shapely.get_parts(shape)
    return parts[shapely.area(parts).argmax()].point_on_surface()


def fill_holes(shape: BaseGeometry) -> BaseGeometry:
    """Return the area inside the exterior rings of a polygon or multipolygon."""
    return shapely.union_all(shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(shape))))


def make_valid_polygon(shape: BaseGeometry) -> BaseGeometry:
    """Return a valid polygon or multipolygon, without any lines and points that `shape` has."""
    if isinstance(shape, Polygon | shapely.MultiPolygon) and shape.is_valid:
        return shape
    parts = shapely.get_parts(shapely.make_valid(shape))
    return shapely.union_all([EMPTY_POLYGON, *parts[shapely.area(parts) > 0]])


def simplify_inward(shape: BaseGeometry, max_vertices: int) -> BaseGeometry:
    """Simplify to at most `max_vertices`. The result is contained in `shape`."""
    simplified, tolerance = shape, _INITIAL_TOLERANCE
    while shapely.get_num_coordinates(simplified) > max_vertices:
        simplified = make_valid_polygon(shape.buffer(-tolerance, 1).simplify(0.7 * tolerance))
        tolerance *= 1.5
    return simplified


def simplify_preserving_parts(shape: BaseGeometry, max_vertices: int) -> BaseGeometry:
    """Simplify to at most `max_vertices` without dropping any part.

    Small parts are dilated until they merge. Large parts are not, or each call would enlarge them.
    """
    if shapely.get_num_coordinates(shape) <= max_vertices:
        return shape
    simplified, tolerance = shape, _INITIAL_TOLERANCE
    # Stop well below the limit, so that the next union does not exceed it again.
    while shapely.get_num_coordinates(simplified) > 0.6 * max_vertices:
        parts = shapely.get_parts(shape)
        is_small = shapely.area(parts) < tolerance**2
        dilated = shapely.buffer(parts[is_small], tolerance, quad_segs=1)
        parts[is_small] = shapely.intersection(dilated, shape.convex_hull)
        merged = _fill_small_holes(_merge_parts(parts), 4 * tolerance**2)
        simplified = make_valid_polygon(merged.simplify(tolerance / 2))
        tolerance *= 2
    return simplified


def _merge_parts(parts: np.ndarray) -> BaseGeometry:
    """Return the union of polygons. Only those that overlap go through the costly overlay."""
    parts = shapely.get_parts(parts)
    parts = parts[shapely.area(parts) > 0]
    first, second = shapely.STRtree(parts).query(parts, "intersects")
    is_overlapping = np.bincount(first[first != second], minlength=len(parts)) > 0
    overlay = shapely.get_parts(shapely.union_all(parts[is_overlapping]))
    return shapely.MultiPolygon([*parts[~is_overlapping], *overlay])


def _fill_small_holes(shape: BaseGeometry, max_area: float) -> BaseGeometry:
    parts = shapely.get_parts(shape)
    for index in np.flatnonzero(shapely.get_num_interior_rings(parts)):
        exterior, *holes = rings = shapely.get_rings(parts[index])
        is_large = np.atleast_1d(shapely.area(shapely.polygons(rings[1:])) > max_area)
        parts[index] = Polygon(exterior, list(compress(holes, is_large)))
    return _merge_parts(parts)  # A filled hole may have contained another part.
