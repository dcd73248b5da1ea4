"""Unpack V4L2 and GStreamer buffers. Pixel formats are identified by V4L2 FourCC."""

from contextlib import suppress
from functools import partial

import cv2
import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import Frame
from wildfire_edge.core.manifest import Size
from wildfire_edge.imaging.raw_frame import RAW_FORMATS, RawFrame
from wildfire_edge.sources.frame_layout import FrameLayout

GRAY16_DTYPES = {"Y16 ": "<u2", "Y16 -BE": ">u2", "Y14 ": "<u2", "Y12 ": "<u2", "Y10 ": "<u2"}
"""NumPy dtype of each grayscale format that is stored in 16 bits."""
COMPRESSED_FORMATS = ("MJPG", "JPEG")
SUPPORTED_FORMATS = frozenset({*GRAY16_DTYPES, *COMPRESSED_FORMATS, *RAW_FORMATS, "GREY"})


def build_frame(
    captured_ns: int, content: np.ndarray, fourcc: str, size: Size, stride: int, layout: FrameLayout
) -> Frame:
    """Wrap the flat uint8 buffer `content` in a lazily decoded Frame. `stride` is in bytes."""
    raw = None
    if layout.camera == "rgb" and fourcc in RAW_FORMATS:
        with suppress(FrameError):  # unpack_pixels raises it if this frame is decoded.
            raw = RawFrame(content, fourcc, size, stride)
    decode = partial(unpack_pixels, content, fourcc, size, stride, layout)
    return Frame(captured_ns, decode, content, raw=raw)


def unpack_pixels(
    content: np.ndarray, fourcc: str, size: Size, stride: int, layout: FrameLayout
) -> np.ndarray:
    """Decode a buffer to (H, W, 3) uint8 RGB, or to (H, W) thermal values at full bit depth.

    Raise FrameError if the buffer is truncated or corrupt.
    """
    actual_fourcc = "Y16 " if fourcc == "YUYV" and layout.is_y16_packed_as_yuyv else fourcc
    try:
        pixels = _decode_buffer(content, actual_fourcc, size, stride)
    except (ValueError, cv2.error, FrameError):
        pixels = None
    if pixels is None:
        raise FrameError(
            layout.camera, f"The {layout.camera} camera sent a damaged {fourcc} frame."
        )
    return convert_for_camera(pixels, layout.camera)


def convert_for_camera(pixels: np.ndarray, camera: CameraName) -> np.ndarray:
    """Expand the RGB camera's grayscale frames to three channels; return others unchanged.

    Raise FrameError if such a frame is not uint8.
    """
    if camera == "tir" or pixels.ndim == 3:
        return pixels
    if pixels.dtype != np.uint8:
        raise FrameError(
            "rgb",
            f"Expected 8-bit color frames from `rgb`; got single-channel {pixels.dtype}, which is "
            "a thermal format. Check that `rgb` and `tir` are not swapped.",
        )
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def _decode_buffer(content: np.ndarray, fourcc: str, size: Size, stride: int) -> np.ndarray | None:
    width, height = size
    if fourcc in COMPRESSED_FORMATS:
        bgr = cv2.imdecode(content, cv2.IMREAD_COLOR)
        return None if bgr is None else cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
    if fourcc in RAW_FORMATS:
        return RawFrame(content, fourcc, size, stride)[:]
    rows = content[: height * stride].reshape(height, stride)
    if fourcc in GRAY16_DTYPES:
        return rows.view(GRAY16_DTYPES[fourcc])[:, :width].astype(np.uint16, copy=False)
    return rows[:, :width]
