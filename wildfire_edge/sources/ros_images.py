"""Decode sensor_msgs Image and CompressedImage messages, from rclpy or from a bag."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import NS_PER_S, Frame
from wildfire_edge.imaging.raw_frame import OPENCV_MATRIX
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.pixel_formats import build_frame, convert_for_camera

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")

# Encoding -> (V4L2 FourCC, bytes per pixel). A GPU backend converts these formats itself.
_V4L2_ENCODINGS = {
    "rgb8": ("RGB3", 3),
    "bgr8": ("BGR3", 3),
    "bgra8": ("XR24", 4),
    "yuv422": ("UYVY", 2),
    "uyvy": ("UYVY", 2),
    "yuv422_yuy2": ("YUYV", 2),
    "yuyv": ("YUYV", 2),
    "nv12": ("NV12", 1),
}
_BAYER_CONVERSIONS = {
    "bayer_rggb8": cv2.COLOR_BayerRGGB2RGB,
    "bayer_bggr8": cv2.COLOR_BayerBGGR2RGB,
    "bayer_gbrg8": cv2.COLOR_BayerGBRG2RGB,
    "bayer_grbg8": cv2.COLOR_BayerGRBG2RGB,
}
# Encoding -> (NumPy type code, channel count, OpenCV conversion to RGB).
_ARRAY_ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    "mono8": ("u1", 1, None),
    "8UC1": ("u1", 1, None),
    "mono16": ("u2", 1, None),
    "16UC1": ("u2", 1, None),
    "32FC1": ("f4", 1, None),
    "rgba8": ("u1", 4, cv2.COLOR_RGBA2RGB),
    "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21),
    "nv24": ("u1", 1, None),
    **{encoding: ("u1", 1, conversion) for encoding, conversion in _BAYER_CONVERSIONS.items()},
}
_STORED_ROWS_PER_ROW = {"nv12": 1.5, "nv21": 1.5, "nv24": 3}


def get_stamp_ns(message: Any) -> int:
    """Return the timestamp in a message's header, in nanoseconds."""
    return message.header.stamp.sec * NS_PER_S + message.header.stamp.nanosec


def build_message_frame(message: Any, layout: FrameLayout) -> Frame:
    """Wrap an Image or a CompressedImage in a lazily decoded Frame, without copying its data.

    The timestamp comes from the header. Its `decode` raises FrameError if the message is invalid
    or its encoding is unsupported. The layout's crop and profile are not applied.
    """
    stamp_ns, camera = get_stamp_ns(message), layout.camera
    content = np.frombuffer(message.data, np.uint8)
    decode: Callable[[], np.ndarray]
    if hasattr(message, "format"):
        decode = partial(_decode_compressed, content, message.format, camera)
    elif reason := _describe_invalid_layout(message, content.size):
        return build_unreadable_frame(stamp_ns, camera, f"The {camera} Image message {reason}")
    elif message.encoding in _V4L2_ENCODINGS:
        fourcc, size = _V4L2_ENCODINGS[message.encoding][0], (message.width, message.height)
        return build_frame(stamp_ns, content, fourcc, size, message.step, layout)
    else:
        decode = partial(_decode_array, content, message, camera)
    return Frame(stamp_ns, decode, content)


def build_unreadable_frame(captured_ns: int, camera: CameraName, reason: str) -> Frame:
    """Return a frame whose `decode` raises FrameError with the message `reason`."""

    def raise_error() -> np.ndarray:
        raise FrameError(camera, reason)

    return Frame(captured_ns, raise_error)


def _describe_invalid_layout(message: Any, byte_count: int) -> str | None:
    encoding, width, height, step = message.encoding, message.width, message.height, message.step
    if encoding in _V4L2_ENCODINGS:
        bytes_per_pixel = _V4L2_ENCODINGS[encoding][1]
    elif encoding in _ARRAY_ENCODINGS:
        type_code, channel_count, _ = _ARRAY_ENCODINGS[encoding]
        bytes_per_pixel = np.dtype(type_code).itemsize * channel_count
    else:
        hint = " It does not state the channel order." if encoding in ("8UC3", "8UC4") else ""
        supported = ", ".join([*_V4L2_ENCODINGS, *_ARRAY_ENCODINGS])
        return f"has the unsupported encoding {encoding!r}.{hint} Publish one of {supported}."
    expected_count = step * height * _STORED_ROWS_PER_ROW.get(encoding, 1)
    if width and height and step >= width * bytes_per_pixel and byte_count == expected_count:
        return None
    return (
        f"is inconsistent: {width}x{height} {encoding} with step={step} and {byte_count} bytes. "
        f"Expected a step of at least {width * bytes_per_pixel}, and {expected_count:.0f} bytes."
    )


def _decode_array(content: np.ndarray, message: Any, camera: CameraName) -> np.ndarray:
    type_code, channel_count, conversion = _ARRAY_ENCODINGS[message.encoding]
    dtype = np.dtype((">" if message.is_bigendian else "<") + type_code)
    width, height = message.width, message.height
    try:
        rows = content.reshape(-1, message.step)
        if message.encoding == "nv24":
            chroma = rows[height:].reshape(height, -1, 2)
            yuv = np.dstack([rows[:height, :width], chroma[:, :width]])
            return cv2.transform(yuv, OPENCV_MATRIX.affine)
        samples = rows[:, : width * channel_count * dtype.itemsize].view(dtype)
        # A message's data may start at any byte offset, and OpenCV needs aligned, native values.
        pixels = np.require(samples, dtype.newbyteorder("="), ("C", "A"))
        if conversion is not None:
            return cv2.cvtColor(pixels.reshape(-1, width, channel_count), conversion)
    except (ValueError, cv2.error) as error:
        raise FrameError(
            camera, f"The {camera} Image message has an invalid size for {message.encoding}."
        ) from error
    return convert_for_camera(pixels, camera)


def _decode_compressed(content: np.ndarray, format_text: str, camera: CameraName) -> np.ndarray:
    """Decode the formats of compressed_image_transport: "ENCODING; CODEC compressed [ORDER]"."""
    try:
        pixels = cv2.imdecode(content, cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise FrameError(
            camera,
            f"Cannot decode the {camera} CompressedImage message with format={format_text!r}. "
            "Expected a complete JPEG, PNG or TIFF image.",
        )
    if pixels.ndim == 2:
        if conversion := _BAYER_CONVERSIONS.get(format_text.partition(";")[0]):
            return cv2.cvtColor(pixels, conversion)
        return convert_for_camera(pixels, camera)
    if pixels.dtype != np.uint8:
        raise FrameError(
            camera,
            f"Expected 8-bit color in the {camera} CompressedImage message; got {pixels.dtype}.",
        )
    is_rgb_order = "compressed rgb" in format_text
    return cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB if is_rgb_order else cv2.COLOR_BGRA2RGB)
