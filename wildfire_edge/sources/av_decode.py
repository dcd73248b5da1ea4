"""Convert PyAV frames to pixel arrays, for video files and network streams."""

import av
import numpy as np

from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.pixel_formats import convert_for_camera


def get_first_plane(frame: av.VideoFrame) -> np.ndarray:
    """Return a zero-copy (height, row bytes) uint8 view of plane 0, without the row padding."""
    rows = np.frombuffer(frame.planes[0], np.uint8).reshape(frame.height, -1)  # type: ignore[call-overload]
    video_format = frame.format
    bits_per_pixel = (
        video_format.components[0].bits
        if video_format.is_planar
        else video_format.padded_bits_per_pixel
    )
    return rows[:, : frame.width * -(-bits_per_pixel // 8)]


def _extract_gray16(frame: av.VideoFrame, layout: FrameLayout) -> np.ndarray | None:
    """Return one channel of a 16-bit RGB frame, or None if the channels differ within the crop."""
    rgb48 = frame.to_ndarray(format="rgb48le")
    left, top, width, height = layout.crop or (0, 0, frame.width, frame.height)
    cropped = rgb48[top : top + height, left : left + width]
    return rgb48[..., 0] if (cropped == cropped[..., :1]).all() else None


def convert_to_array(frame: av.VideoFrame, layout: FrameLayout) -> np.ndarray:
    """Convert `frame` to an upright (H, W, 3) uint8 RGB or (H, W) full-depth thermal array."""
    format_name = frame.format.name
    if format_name == "gray" or format_name.startswith("grayf"):
        pixels = frame.to_ndarray()
    elif format_name.startswith("gray") or (
        format_name == "yuyv422" and layout.is_y16_packed_as_yuyv
    ):
        # FFmpeg's conversion would rescale 10- to 14-bit values to 16 bits and change the units.
        dtype = ">u2" if format_name.endswith("be") else "<u2"
        pixels = get_first_plane(frame).view(dtype).astype(np.uint16)
    else:
        is_16_bit_tir = layout.camera == "tir" and frame.format.components[0].bits == 16
        gray16 = _extract_gray16(frame, layout) if is_16_bit_tir and frame.format.is_rgb else None
        pixels = frame.to_ndarray(format="rgb24") if gray16 is None else gray16
    upright = np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))
    return convert_for_camera(upright, layout.camera)
