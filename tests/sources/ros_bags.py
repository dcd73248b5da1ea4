"""Build real ROS messages with rosbags, and write them to bags."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

START_NS = 1_790_000_000 * 10**9
ROS2_TYPES = get_typestore(Stores.ROS2_HUMBLE)
STORAGE_FORMATS = ["ros1", "mcap", "sqlite3"]


def create_message(type_name, **fields):
    return ROS2_TYPES.types[type_name.replace("/", "/msg/")](**fields)


def create_header(stamp_ns):
    stamp = create_message(
        "builtin_interfaces/Time", sec=stamp_ns // 10**9, nanosec=stamp_ns % 10**9
    )
    return create_message("std_msgs/Header", stamp=stamp, frame_id="camera")


def create_image(pixels, encoding, stamp_ns=START_NS, *, padding=0, **overrides):
    """Return an Image whose rows are those of `pixels`, each followed by `padding` bytes."""
    rows = np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, [(0, 0), (0, padding)])
    fields = {
        "header": create_header(stamp_ns),
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "encoding": encoding,
        "is_bigendian": int(pixels.dtype.byteorder == ">"),
        "step": rows.shape[1],
        "data": rows.ravel(),
    }
    return create_message("sensor_msgs/Image", **fields | overrides)


def create_compressed_image(content, format_text, stamp_ns=START_NS):
    return create_message(
        "sensor_msgs/CompressedImage",
        header=create_header(stamp_ns),
        format=format_text,
        data=np.frombuffer(content, np.uint8),
    )


def create_fix(stamp_ns, latitude=44.2, longitude=-121.9, altitude=1000.0, status=0):
    return create_message(
        "sensor_msgs/NavSatFix",
        header=create_header(stamp_ns),
        status=create_message("sensor_msgs/NavSatStatus", status=status, service=1),
        latitude=latitude,
        longitude=longitude,
        altitude=altitude,
        position_covariance=np.diag([4.0, 9.0, 25.0]).ravel(),
        position_covariance_type=2,
    )


def create_imu(stamp_ns, yaw_deg=0.0, pitch_deg=0.0, roll_deg=0.0):
    """Return an Imu for aircraft angles, converted from NED and FRD to ENU and FLU."""
    ned_to_enu, flu_to_frd = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]]), np.diag([1, -1, -1])
    attitude = Rotation.from_euler("ZYX", [yaw_deg, pitch_deg, roll_deg], degrees=True).as_matrix()
    x, y, z, w = Rotation.from_matrix(ned_to_enu @ attitude @ flu_to_frd).as_quat()
    zero = create_message("geometry_msgs/Vector3", x=0.0, y=0.0, z=0.0)
    return create_message(
        "sensor_msgs/Imu",
        header=create_header(stamp_ns),
        orientation=create_message("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w),
        orientation_covariance=np.zeros(9),
        angular_velocity=zero,
        angular_velocity_covariance=np.zeros(9),
        linear_acceleration=zero,
        linear_acceleration_covariance=np.zeros(9),
    )


def write_bag(path, entries, storage="mcap"):
    """Write (topic, receive time in ns, message) entries. Return the bag's path."""
    if storage == "ros1":
        path, types = path.with_suffix(".bag"), get_typestore(Stores.ROS1_NOETIC)
        writer, serialize = rosbag1.Writer(path), types.serialize_ros1
    else:
        plugin, types = rosbag2.StoragePlugin[storage.upper()], ROS2_TYPES
        writer, serialize = (
            rosbag2.Writer(path, version=8, storage_plugin=plugin),
            types.serialize_cdr,
        )
    connections = {}
    with writer:
        for topic, received_ns, message in sorted(entries, key=lambda entry: entry[1]):
            type_name = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, typestore=types)
            if storage == "ros1" and hasattr(message, "header"):
                message.header = types.types["std_msgs/msg/Header"](
                    0, message.header.stamp, message.header.frame_id
                )
            writer.write(connections[topic], received_ns, serialize(message, type_name))
    return path
