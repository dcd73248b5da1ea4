"""ctypes bindings for the capture subset of linux/videodev2.h, tested against the header."""

import ctypes
import fcntl
from collections.abc import Iterator
from ctypes import c_char, c_long, c_uint8, c_uint32, c_ulong, c_void_p
from itertools import count
from typing import ClassVar, TypeVar

VIDEO_CAPTURE = 1  # Both V4L2_CAP_VIDEO_CAPTURE and V4L2_BUF_TYPE_VIDEO_CAPTURE.
STREAMING = 0x04000000
MEMORY_MMAP = 1
DISCRETE = 1
BUFFER_ERROR = 0x40
_BIG_ENDIAN = 1 << 31


def _declare_uint32_fields(*names: str) -> list[tuple[str, type]]:
    return [(name, c_uint32) for name in names]


class V4l2Capability(ctypes.Structure):
    """struct v4l2_capability."""

    _fields_: ClassVar = [
        ("driver", c_char * 16),
        ("card", c_char * 32),
        ("bus_info", c_char * 32),
        *_declare_uint32_fields("version", "capabilities", "device_caps"),
        ("reserved", c_uint32 * 3),
    ]


class V4l2FormatDescription(ctypes.Structure):
    """struct v4l2_fmtdesc."""

    _fields_: ClassVar = [
        *_declare_uint32_fields("index", "type", "flags"),
        ("description", c_char * 32),
        ("pixelformat", c_uint32),
        ("reserved", c_uint32 * 4),
    ]


class V4l2FrameSize(ctypes.Structure):
    """struct v4l2_frmsizeenum.

    `dimensions` is width and height for a discrete size; otherwise min, max and step of each.
    """

    _fields_: ClassVar = [
        *_declare_uint32_fields("index", "pixel_format", "type"),
        ("dimensions", c_uint32 * 8),
    ]


class V4l2FrameInterval(ctypes.Structure):
    """struct v4l2_frmivalenum, with the discrete interval or the minimum of a range."""

    _fields_: ClassVar = [
        *_declare_uint32_fields(
            "index", "pixel_format", "width", "height", "type", "numerator", "denominator"
        ),
        ("unused", c_uint32 * 6),
    ]


class V4l2Format(ctypes.Structure):
    """struct v4l2_format, with the `pix` member of its union."""

    _fields_: ClassVar = [
        ("type", c_uint32),
        ("alignment", c_void_p * 0),
        *_declare_uint32_fields(
            "width", "height", "pixelformat", "field", "bytesperline", "sizeimage"
        ),
        ("unused", c_uint8 * 176),
    ]


class V4l2StreamParameters(ctypes.Structure):
    """struct v4l2_streamparm, with the `capture` member of its union."""

    _fields_: ClassVar = [
        *_declare_uint32_fields("type", "capability", "capturemode", "numerator", "denominator"),
        ("unused", c_uint8 * 184),
    ]


class V4l2RequestBuffers(ctypes.Structure):
    """struct v4l2_requestbuffers."""

    _fields_: ClassVar = _declare_uint32_fields(
        "count", "type", "memory", "capabilities", "reserved"
    )


class V4l2Buffer(ctypes.Structure):
    """struct v4l2_buffer."""

    _fields_: ClassVar = [
        *_declare_uint32_fields("index", "type", "bytesused", "flags", "field"),
        ("seconds", c_long),
        ("microseconds", c_long),
        ("timecode", c_uint32 * 4),
        *_declare_uint32_fields("sequence", "memory"),
        ("offset", c_ulong),
        *_declare_uint32_fields("length", "reserved2", "request_fd"),
    ]


def _encode_request(number: int, argument: type, direction: int = 3) -> int:
    """Encode a request as the kernel's _IOC macro does. `direction`: 1 write, 2 read, 3 both."""
    return direction << 30 | ctypes.sizeof(argument) << 16 | ord("V") << 8 | number


REQUESTS = {
    "QUERYCAP": _encode_request(0, V4l2Capability, direction=2),
    "ENUM_FMT": _encode_request(2, V4l2FormatDescription),
    "S_FMT": _encode_request(5, V4l2Format),
    "REQBUFS": _encode_request(8, V4l2RequestBuffers),
    "QUERYBUF": _encode_request(9, V4l2Buffer),
    "QBUF": _encode_request(15, V4l2Buffer),
    "DQBUF": _encode_request(17, V4l2Buffer),
    "STREAMON": _encode_request(18, ctypes.c_int, direction=1),
    "S_PARM": _encode_request(22, V4l2StreamParameters),
    "ENUM_FRAMESIZES": _encode_request(74, V4l2FrameSize),
    "ENUM_FRAMEINTERVALS": _encode_request(75, V4l2FrameInterval),
}

ArgumentT = TypeVar("ArgumentT", bound=ctypes.Structure | ctypes.c_int)
StructT = TypeVar("StructT", bound=ctypes.Structure)


def ioctl(descriptor: int, request: str, argument: ArgumentT) -> ArgumentT:
    """Call VIDIOC_`request` and return `argument`, which the driver updates in place."""
    fcntl.ioctl(descriptor, REQUESTS[request], argument)
    return argument


def enumerate_ioctl(
    descriptor: int, request: str, struct_type: type[StructT], **fields: int
) -> Iterator[StructT]:
    """Yield the result of an enumeration ioctl for each index, until the driver rejects one."""
    for index in count():
        try:
            yield ioctl(descriptor, request, struct_type(index=index, **fields))
        except OSError:
            return


def decode_fourcc(code: int) -> str:
    """Convert a FourCC integer to text, with the suffix "-BE" for a big-endian format."""
    characters = (code & ~_BIG_ENDIAN).to_bytes(4, "little").decode("latin-1")
    return f"{characters}-BE" if code & _BIG_ENDIAN else characters


def encode_fourcc(name: str) -> int:
    """Convert FourCC text, with an optional "-BE" suffix, to its integer."""
    return int.from_bytes(name[:4].encode("latin-1"), "little") | (_BIG_ENDIAN if name[4:] else 0)
