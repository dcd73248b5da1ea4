"""Decoding of ROS image and pose messages."""

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.ros_bags import (
    START_NS,
    create_compressed_image,
    create_fix,
    create_image,
    create_imu,
    create_message,
)
from wildfire_edge import Attitude, NoPose
from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.pose import compute_rotation_matrix
from wildfire_edge.imaging.image_io import encode_image
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.ros_images import build_message_frame
from wildfire_edge.sources.ros_poses import PoseAssembler, convert_orientation

ORANGE = np.full((16, 24, 3), (230, 120, 20), np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
COUNTS = np.random.default_rng(1).integers(0, 2**16, (16, 24), np.uint16)


def decode_message(message, camera="rgb"):
    return build_message_frame(message, FrameLayout(camera)).decode()


def convert_with_ffmpeg(pixel_format):
    """Return the bytes of ORANGE in a YUV format, with no row padding."""
    frame = av.VideoFrame.from_ndarray(ORANGE, "rgb24").reformat(format=pixel_format)
    codec = av.CodecContext.create("rawvideo", "w")
    codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, pixel_format
    return np.frombuffer(bytes(codec.encode(frame)[0]), np.uint8)


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("encoding", "channels"),
    [("rgb8", [0, 1, 2]), ("bgr8", [2, 1, 0]), ("rgba8", [0, 1, 2, 0]), ("bgra8", [2, 1, 0, 0])],
)
def test_color_encodings_decode_to_rgb(encoding, channels, padding):
    message = create_image(NOISE[..., channels], encoding, padding=padding)
    np.testing.assert_array_equal(decode_message(message), NOISE)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("encoding", "dtype"),
    [("mono8", "u1"), ("mono16", "<u2"), ("16UC1", ">u2"), ("32FC1", "<f4"), ("32FC1", ">f4")],
)
def test_thermal_encodings_keep_their_values(encoding, dtype, padding):
    expected = COUNTS.astype(dtype)
    pixels = decode_message(create_image(expected, encoding, padding=padding), "tir")
    np.testing.assert_array_equal(pixels, expected)
    assert pixels.dtype == expected.dtype.newbyteorder("=")


@pytest.mark.parametrize(
    ("encoding", "pixel_format", "step"),
    [
        ("yuv422", "uyvy422", 48),
        ("uyvy", "uyvy422", 48),
        ("yuv422_yuy2", "yuyv422", 48),
        ("yuyv", "yuyv422", 48),
        ("nv12", "nv12", 24),
        ("nv21", "nv21", 24),
        ("nv24", "nv24", 24),
    ],
)
def test_yuv_encodings_agree_with_ffmpeg(encoding, pixel_format, step):
    message = create_image(ORANGE, encoding, step=step, data=convert_with_ffmpeg(pixel_format))
    np.testing.assert_allclose(decode_message(message), ORANGE, atol=3)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_mosaics_are_demosaiced(pattern):
    cell = ORANGE[0, 0, ["rgb".index(color) for color in pattern]].reshape(2, 2)
    mosaic, encoding = np.tile(cell, (8, 12)), f"bayer_{pattern}8"
    compressed = create_compressed_image(
        encode_image(mosaic, ".png"), f"{encoding}; png compressed "
    )
    np.testing.assert_array_equal(decode_message(create_image(mosaic, encoding)), ORANGE)
    np.testing.assert_array_equal(decode_message(compressed), ORANGE)


@pytest.mark.parametrize(
    ("format_text", "stored", "suffix"),
    [
        ("jpeg", ORANGE, ".jpg"),
        ("rgb8; jpeg compressed bgr8", ORANGE, ".jpg"),
        ("rgb8; png compressed rgb8", np.ascontiguousarray(ORANGE[..., ::-1]), ".png"),
    ],
)
def test_compressed_color_decodes_to_rgb(format_text, stored, suffix):
    message = create_compressed_image(encode_image(stored, suffix), format_text)
    np.testing.assert_allclose(decode_message(message), ORANGE, atol=3)


def test_compressed_thermal_keeps_16_bits():
    message = create_compressed_image(encode_image(COUNTS, ".png"), "mono16; png compressed ")
    np.testing.assert_array_equal(decode_message(message, "tir"), COUNTS)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (create_image(NOISE, "8UC3"), "channel order"),
        (create_image(NOISE, "rgb8", height=15), "24x15 rgb8 with step=72 and 1152 bytes"),
        (create_image(NOISE, "rgba8"), "a step of at least 96"),
        (create_image(COUNTS, "mono16"), "not swapped"),
        (create_compressed_image(b"", "jpeg"), "Cannot decode"),
        (create_compressed_image(b"\0\0\0\1h264", "h264"), "format='h264'"),
        (create_compressed_image(encode_image(NOISE, ".jpg")[:-200], "jpeg"), "complete JPEG"),
        (create_compressed_image(cv2.imencode(".png", NOISE.astype("u2"))[1], "png"), "8-bit"),
    ],
)
def test_invalid_message_raises_when_decoded(message, expected):
    frame = build_message_frame(message, FrameLayout("rgb"))
    with pytest.raises(FrameError, match=expected):
        frame.decode()


@given(
    st.sampled_from(["rgb8", "yuyv", "nv12", "nv21", "nv24", "mono16", "32FC1", "bayer_rggb8"]),
    st.integers(0, 5),
    st.integers(0, 5),
    st.integers(0, 20),
    st.sampled_from([1, 1.5, 3]),
)
def test_any_dimensions_give_an_image_or_frame_error(encoding, width, height, step, row_ratio):
    data = np.zeros(int(step * height * row_ratio), np.uint8)
    message = create_image(NOISE, encoding, width=width, height=height, step=step, data=data)
    try:
        pixels = decode_message(message, "tir")
    except FrameError:
        return
    assert pixels.shape[:2] == (height, width)


@given(st.floats(-180, 180), st.floats(-90, 90) | st.just(-90.0), st.floats(-180, 180))
def test_orientation_converts_to_the_same_rotation(yaw_deg, pitch_deg, roll_deg):
    attitude = convert_orientation(
        create_imu(0, yaw_deg, pitch_deg, roll_deg).orientation, "gimbal"
    )
    expected = compute_rotation_matrix(Attitude(yaw_deg, pitch_deg, roll_deg, "gimbal"))
    np.testing.assert_allclose(compute_rotation_matrix(attitude), expected, atol=1e-6)


def test_identity_orientation_faces_east():
    quaternion = create_message("geometry_msgs/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0)
    assert convert_orientation(quaternion, "airframe") == Attitude(90, 0, 0, "airframe")


def create_assembler(**options):
    poses = []
    return PoseAssembler(lambda pose, _: poses.append(pose), **options), poses


def test_attitude_waits_for_the_next_position():
    assembler, poses = create_assembler(takeoff_altitude_m=900.0)
    assembler.add_position(create_fix(START_NS, latitude=44.0), 0)
    assembler.add_attitude(create_imu(START_NS + 10**8, yaw_deg=30))
    assert poses == []
    assembler.add_position(create_fix(START_NS + 4 * 10**8, latitude=44.4, altitude=1040.0), 0)
    (pose,) = poses
    assert pose.latitude_deg == pytest.approx(44.1)
    assert pose.above_takeoff_m == pytest.approx(110)
    assert pose.above_sea_m is None
    assert pose.position_error_m == 3
    assert pose.attitude.yaw_deg == pytest.approx(30)


@pytest.mark.parametrize(("age_ns", "expected_m"), [(10**8, 80.0), (2 * 10**9, None)])
def test_only_a_recent_height_is_used(age_ns, expected_m):
    assembler, poses = create_assembler()
    assembler.add_height(create_message("std_msgs/Float64", data=80.0), 0)
    assembler.add_position(create_fix(START_NS), age_ns)
    assembler.add_attitude(create_imu(START_NS))
    assert poses[0].above_takeoff_m == expected_m


def test_position_without_fix_gives_no_pose():
    assembler, poses = create_assembler()
    assembler.add_position(create_fix(START_NS, status=-1), 0)
    assembler.add_attitude(create_imu(START_NS))
    assert poses == [NoPose("the GNSS receiver has no fix")]


def test_imu_without_orientation_gives_no_attitude():
    assembler, poses = create_assembler()
    message = create_imu(START_NS)
    message.orientation_covariance[0] = -1
    assembler.add_position(create_fix(START_NS), 0)
    assembler.add_attitude(message)
    assert poses[0].attitude is None
