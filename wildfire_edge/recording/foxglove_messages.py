"""Encode images and positions as Foxglove protobuf messages, and decode the images."""

import re

import cv2
import numpy as np
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.LocationFix_pb2 import LocationFix
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.timestamp_pb2 import Timestamp

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.pose import Pose
from wildfire_edge.imaging.image_io import encode_image
from wildfire_edge.recording.schemas import FlightEntry, HealthEntry

FLIGHT_TOPIC, HEALTH_TOPIC, MASK_TOPIC, POSE_TOPIC = "/flight", "/health", "/mask", "/pose"
IMAGE_TOPICS: dict[CameraName, str] = {"rgb": "/rgb", "tir": "/thermal"}
UNCOVERED_GRAY_LEVEL = 128
_OPENCV_TYPE_BY_DTYPE_KIND = {"u": "U", "i": "S", "f": "F"}

MessagesByTopic = dict[str, bytes]


def _collect_descriptors(file: FileDescriptor) -> dict[str, FileDescriptor]:
    """Return a proto file and its transitive imports by name, dependencies first."""
    descriptors: dict[str, FileDescriptor] = {}
    for dependency in file.dependencies:
        descriptors |= _collect_descriptors(dependency)
    return descriptors | {file.name: file}


def _build_protobuf_schema(
    message_type: type[CompressedImage | RawImage | LocationFix],
) -> tuple[str, str, bytes]:
    descriptor_set = FileDescriptorSet()
    for file in _collect_descriptors(message_type.DESCRIPTOR.file).values():
        descriptor_set.file.add().ParseFromString(file.serialized_pb)
    return message_type.DESCRIPTOR.full_name, "protobuf", descriptor_set.SerializeToString()


SCHEMA_BY_TOPIC = {
    FLIGHT_TOPIC: ("wildfire_edge.Flight", "jsonschema", FlightEntry.build_json_schema()),
    HEALTH_TOPIC: ("wildfire_edge.Health", "jsonschema", HealthEntry.build_json_schema()),
    IMAGE_TOPICS["rgb"]: _build_protobuf_schema(CompressedImage),
    IMAGE_TOPICS["tir"]: _build_protobuf_schema(RawImage),
    MASK_TOPIC: _build_protobuf_schema(CompressedImage),
    POSE_TOPIC: _build_protobuf_schema(LocationFix),
}
"""The name, encoding and definition of each topic's MCAP schema."""


def _to_timestamp(time_ns: int) -> Timestamp:
    return Timestamp(seconds=time_ns // NS_PER_S, nanos=time_ns % NS_PER_S)


def encode_rgb(pixels: np.ndarray, time_ns: int) -> bytes:
    """Serialize an (H, W, 3) uint8 RGB frame as a JPEG CompressedImage."""
    jpeg = encode_image(pixels, ".jpg")
    return CompressedImage(
        timestamp=_to_timestamp(time_ns), frame_id="rgb", format="jpeg", data=jpeg
    ).SerializeToString()


def encode_mask(mask: np.ndarray | None, coverage_mask: np.ndarray, time_ns: int) -> bytes:
    """Serialize a mask as a PNG CompressedImage: 255 fire, 0 no fire and 128 not covered.

    A blind frame (`mask=None`) is encoded too, or a viewer would keep showing the previous mask.
    """
    levels = (~coverage_mask).view(np.uint8) * np.uint8(UNCOVERED_GRAY_LEVEL)
    if mask is not None:
        levels[mask] = 255
    png = encode_image(levels, ".png")
    return CompressedImage(
        timestamp=_to_timestamp(time_ns), frame_id="grid", format="png", data=png
    ).SerializeToString()


def encode_tir(pixels: np.ndarray, time_ns: int) -> bytes:
    """Serialize a thermal frame losslessly as a little-endian RawImage of the same dtype."""
    (height, width), channel_count = pixels.shape[:2], pixels[0, 0].size
    opencv_type = _OPENCV_TYPE_BY_DTYPE_KIND[pixels.dtype.kind]
    encoding = f"{8 * pixels.itemsize}{opencv_type}C{channel_count}"
    return RawImage(
        timestamp=_to_timestamp(time_ns),
        frame_id="tir",
        width=width,
        height=height,
        encoding={"8UC3": "rgb8"}.get(encoding, encoding),  # Foxglove displays 8UC3 as BGR.
        step=width * channel_count * pixels.itemsize,
        data=pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes(),
    ).SerializeToString()


def encode_pose(pose: Pose, time_ns: int) -> bytes:
    """Serialize a pose's position as a LocationFix. An unknown altitude is NaN."""
    return LocationFix(
        timestamp=_to_timestamp(time_ns),
        frame_id="aircraft",
        latitude=pose.latitude_deg,
        longitude=pose.longitude_deg,
        altitude=float("nan") if pose.above_sea_m is None else pose.above_sea_m,
        position_covariance=[0.0] * 9,
    ).SerializeToString()


def decode_frame(camera: CameraName, message: bytes) -> np.ndarray:
    """Decode a message written by `encode_rgb` or `encode_tir`."""
    if camera == "rgb":
        jpeg = np.frombuffer(CompressedImage.FromString(message).data, np.uint8)
        return cv2.cvtColor(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)
    image = RawImage.FromString(message)
    bits, kind, channels = re.split("([USF])C", image.encoding.replace("rgb8", "8UC3"))
    dtype = f"<{kind.lower().replace('s', 'i')}{int(bits) // 8}"
    pixels = np.frombuffer(image.data, dtype).reshape(image.height, image.width, int(channels))
    return pixels[..., 0] if channels == "1" else pixels
