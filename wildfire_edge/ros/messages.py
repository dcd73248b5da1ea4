"""Convert observations to standard ROS messages. docs/ros.md specifies them."""

from array import array

import numpy as np
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Header

from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.sinks.overlay import draw_overlay
from wildfire_edge.sources.push_feed import PushedPair

MASK_FIRE, MASK_NOT_COVERED = 255, 127
"""The mask's values, in addition to 0 for a pixel that was searched and shows no fire."""
_FLOAT_FIELDS = ("x", "y", "z", "width", "height", "confidence", "peak_c")
_INTEGER_FIELDS = ("track_id", "is_confirmed", "is_hot_spot", "is_clipped")
_REGION_DTYPE = np.dtype(
    [*((name, "<f4") for name in _FLOAT_FIELDS), *((name, "<i4") for name in _INTEGER_FIELDS)]
)
_REGION_FIELDS = [
    PointField(
        name=name,
        offset=4 * index,
        datatype=PointField.FLOAT32 if name in _FLOAT_FIELDS else PointField.INT32,
        count=1,
    )
    for index, name in enumerate((*_FLOAT_FIELDS, *_INTEGER_FIELDS))
]


def get_source_header(observation: Observation, camera: CameraName) -> Header | None:
    """Return the header of the image of `camera` that the observation used, or None."""
    pair = observation.pair
    is_used = pair.has_frame(camera) and select_camera(observation.result.geometry, camera)
    return pair.metadata.get(camera) if is_used and isinstance(pair, PushedPair) else None


def build_mask_message(observation: Observation, camera: CameraName) -> Image | None:
    """Return the mono8 mask of one camera's image, or None if the observation has no such image."""
    if (header := get_source_header(observation, camera)) is None:
        return None
    result = observation.result
    pixels = (~result.seen_on(camera)).view(np.uint8) * np.uint8(MASK_NOT_COVERED)
    if result.fire_area and (mask := result.mask_on(camera)) is not None:
        pixels |= mask.view(np.uint8) * np.uint8(MASK_FIRE)
    return _build_image_message(header, pixels, "mono8")


def build_regions_message(observation: Observation, camera: CameraName) -> PointCloud2 | None:
    """Return one point for each region and hot spot in one camera's image.

    Return None for a blind result with no hot spot, because an empty list means "no fire".
    """
    header, result = get_source_header(observation, camera), observation.result
    if header is None or result.shows_fire is None:
        return None
    track_by_region = observation.get_tracks_by_region()
    rows = []
    for region in (*(result.regions or ()), *(result.hot_spots or ())):
        if (box := region.rgb_box if camera == "rgb" else region.tir_box) is None:
            continue
        (left, top, right, bottom), track = box, track_by_region.get(region)
        geometry = ((left + right) / 2, (top + bottom) / 2, 0, right - left, bottom - top)
        values = (
            np.nan if value is None else value for value in (region.confidence, region.peak_c)
        )
        identity = (track.id, track.confirmed) if track else (-1, False)
        rows.append((*geometry, *values, *identity, region.confidence is None, region.clipped))
    if not rows and result.mask is None:
        return None
    return PointCloud2(
        header=header,
        height=1,
        width=len(rows),
        fields=_REGION_FIELDS,
        point_step=_REGION_DTYPE.itemsize,
        row_step=_REGION_DTYPE.itemsize * len(rows),
        data=_copy_to_byte_array(np.array(rows, _REGION_DTYPE)),
    )


def build_overlay_message(observation: Observation, default_header: Header) -> Image:
    """Return the rgb8 overlay. It has `default_header` if the observation has no image."""
    header = get_source_header(observation, "tir") or get_source_header(observation, "rgb")
    pixels = draw_overlay(observation.pair, observation.result)
    return _build_image_message(header or default_header, pixels, "rgb8")


def _build_image_message(header: Header, pixels: np.ndarray, encoding: str) -> Image:
    return Image(
        header=header,
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        step=pixels[0].nbytes,
        data=_copy_to_byte_array(pixels),
    )


def _copy_to_byte_array(values: np.ndarray) -> array:
    """Return an array.array, the only type that Humble does not validate element by element."""
    return array("B", values.tobytes())
