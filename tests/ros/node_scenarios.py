"""Tests that need rclpy. test_node.py runs them in a network namespace."""

import json
import signal
import socket
import subprocess
import time
from array import array
from collections import defaultdict
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import Quaternion, QuaternionStamped
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, NavSatFix, NavSatStatus, PointCloud2
from std_msgs.msg import Float64, Header, String

from wildfire_edge import Segmenter
from wildfire_edge.ros.node import WildfireNode
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.tir_render import to_centikelvin

PACKAGE_DIRECTORY = Path(__file__).parents[2] / "ros"
TIMEOUT_S = 60
FRAME_PERIOD_S = 0.15
CAMERA = SimulatedCamera((320, 256), 50)


class Peer:
    """A node that publishes the inputs, and stores the messages of the subscribed topics."""

    def __init__(self):
        self.node, self.executor = rclpy.create_node("peer"), SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.messages, self._publishers = defaultdict(list), {}
        self.subscribe("/diagnostics", DiagnosticArray)

    def subscribe(self, topic, message_type):
        name = topic if topic.startswith("/") else f"/wildfire_edge/{topic}"
        self.node.create_subscription(message_type, name, self.messages[topic].append, 100)

    def publish(self, topic, message):
        if topic not in self._publishers:
            self._publishers[topic] = self.node.create_publisher(
                type(message), topic, qos_profile_sensor_data
            )
        self._publishers[topic].publish(message)

    def get_status(self, name):
        statuses = self.messages["/diagnostics"][-1].status if self.messages["/diagnostics"] else ()
        return next((s for s in statuses if s.name == f"wildfire_edge: {name}"), DiagnosticStatus())

    def spin_until(self, condition, publish=lambda stamp, index: None):
        """Call `publish` once per frame period until `condition()` is true."""
        deadline_s = time.monotonic() + TIMEOUT_S
        for index in count():
            if condition():
                return
            assert time.monotonic() < deadline_s, self.messages["/diagnostics"][-1:]
            publish(self.node.get_clock().now().to_msg(), index)
            next_frame_s = time.monotonic() + FRAME_PERIOD_S
            while (remaining_s := next_frame_s - time.monotonic()) > 0 and not condition():
                self.executor.spin_once(remaining_s)


@pytest.fixture(scope="module")
def frame_pairs():
    """Two consecutive pairs of RGB pixels and temperatures in °C."""
    flight = Flight(2, CAMERA, CAMERA, light="day")
    return [(flight.shoot_rgb(t).pixels, flight.shoot_tir(t).celsius) for t in (1.0, 1.05)]


@pytest.fixture
def peer():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    rclpy.init()
    peer = Peer()
    yield peer
    peer.node.destroy_node()
    rclpy.shutdown()


@pytest.fixture
def start_node(peer):
    with ExitStack() as stack:

        def create_node(**values):
            overrides = [Parameter(name, value=value) for name, value in values.items()]
            node = WildfireNode(parameter_overrides=[*overrides, Parameter("backend", value="cpu")])
            stack.callback(node.destroy_node)
            peer.executor.add_node(node)

        yield create_node


def create_image(pixels, encoding, stamp, frame_id):
    return Image(
        header=Header(stamp=stamp, frame_id=frame_id),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        step=pixels[0].nbytes,
        data=array("B", pixels.tobytes()),
    )


def read_pixels(message):
    return (
        np.frombuffer(message.data, np.uint8).reshape(message.height, message.width, -1).squeeze()
    )


def read_points(message):
    formats = {7: "<f4", 5: "<i4"}
    dtype = {field.name: (formats[field.datatype], field.offset) for field in message.fields}
    return np.frombuffer(message.data, np.dtype(dtype), message.width)


def test_outputs_match_segmenter_and_follow_camera_loss(peer, start_node, frame_pairs):
    start_node(tir_units="centikelvin")
    peer.subscribe("tir/mask", Image)
    peer.subscribe("rgb/mask", Image)
    peer.subscribe("tir/regions", PointCloud2)
    peer.subscribe("overlay", Image)
    index_by_stamp = {}

    def publish_rgb(stamp, index):
        index_by_stamp[str(stamp)] = index % 2
        bgr = frame_pairs[index % 2][0][..., ::-1]
        peer.publish("rgb/image_raw", create_image(bgr, "bgr8", stamp, "rgb_optical"))

    def publish_pair(stamp, index):
        publish_rgb(stamp, index)
        counts = to_centikelvin(frame_pairs[index % 2][1])
        peer.publish("tir/image_raw", create_image(counts, "mono16", stamp, "tir_optical"))

    def find_fused_messages():
        topics = ("tir/mask", "rgb/mask", "tir/regions", "overlay")
        by_stamp = [{str(m.header.stamp): m for m in peer.messages[topic]} for topic in topics]
        stamps = sorted(set.intersection(*map(set, by_stamp)))
        return stamps and [messages[stamps[0]] for messages in by_stamp]

    peer.spin_until(find_fused_messages, publish_pair)
    tir_mask, rgb_mask, regions, overlay = find_fused_messages()
    rgb, celsius = frame_pairs[index_by_stamp[str(tir_mask.header.stamp)]]
    with Segmenter(backend="cpu", tir_units="centikelvin") as segmenter:
        expected = segmenter(rgb, to_centikelvin(celsius))
    for camera, mask in (("tir", tir_mask), ("rgb", rgb_mask)):
        assert (mask.header.frame_id, mask.encoding) == (f"{camera}_optical", "mono8")
        np.testing.assert_array_equal(read_pixels(mask) == 255, expected.mask_on(camera))
    points = read_points(regions)
    assert len(points) == len(expected.regions) + len(expected.hot_spots)
    assert points["is_hot_spot"].sum() == len(expected.hot_spots) > 0
    left, _, right, _ = expected.regions[0].tir_box
    assert points[0]["x"] == pytest.approx((left + right) / 2)
    assert points[0]["peak_c"] == pytest.approx(expected.regions[0].peak_c)
    assert read_pixels(overlay).shape[2] == 3

    peer.spin_until(lambda: peer.get_status("cameras").message == "cameras ok", publish_pair)
    assert peer.get_status("fire").level == DiagnosticStatus.WARN
    assert peer.get_status("fire").message.startswith("FIRE")
    peer.spin_until(
        lambda: "degraded: tir_stalled" in peer.get_status("cameras").message, publish_rgb
    )
    peer.spin_until(lambda: peer.get_status("cameras").level == DiagnosticStatus.ERROR)
    assert peer.get_status("fire").level == DiagnosticStatus.STALE


def test_blank_image_gives_an_uncovered_mask_and_no_regions(peer, start_node):
    start_node(tir_topic="none", use_sim_time=True)
    peer.subscribe("rgb/mask", Image)
    peer.subscribe("rgb/regions", PointCloud2)

    def publish_black_image(stamp, index):
        pixels = np.full((256, 320, 3), index % 2, np.uint8)
        peer.publish("rgb/image_raw", create_image(pixels, "rgb8", stamp, "rgb_optical"))

    peer.spin_until(lambda: len(peer.messages["rgb/mask"]) > 2, publish_black_image)
    assert np.unique(read_pixels(peer.messages["rgb/mask"][-1])).tolist() == [127]
    assert peer.messages["rgb/regions"] == []
    assert peer.get_status("cameras").level == DiagnosticStatus.ERROR


@pytest.mark.parametrize("uses_dem", [False, True])
def test_fire_is_geolocated_from_compressed_images(peer, start_node, tmp_path, uses_dem):
    np.full((1201, 1201), 520, ">i2").tofile(tile_path := tmp_path / "N44E009.hgt")
    dem_parameters = {"dem": str(tile_path), "takeoff_elevation_m": 500}
    start_node(
        rgb_topic="",
        tir_topic="thermal/compressed",
        tir_info_topic="thermal/camera_info",
        tir_units="centikelvin",
        position_topic="fix",
        attitude_topic="attitude",
        height_topic="height",
        mount_deg=[0, -90, 0],
        **(dem_parameters if uses_dem else {"ground_height_m": 20}),
    )
    peer.subscribe("fires", NavSatFix)
    peer.subscribe("map", String)
    rng = np.random.default_rng(0)
    info = CameraInfo(
        width=320, height=256, k=[400.0, 0.0, 160.0, 0.0, 400.0, 128.0, 0.0, 0.0, 1.0]
    )

    def publish_inputs(stamp, _):
        header, celsius = Header(stamp=stamp), rng.normal(20, 1, (256, 320))
        # 80 pixels ahead of the center: 20 m, from a height of 100 m.
        celsius[43:53, 155:165] = 300
        png = cv2.imencode(".png", to_centikelvin(celsius))[1]
        fix = NavSatFix(header=header, status=NavSatStatus(status=0), latitude=44.2, longitude=9.5)
        peer.publish("thermal/camera_info", info)
        peer.publish("height", Float64(data=120.0))
        peer.publish("fix", fix)
        peer.publish("attitude", QuaternionStamped(header=header, quaternion=Quaternion(w=1.0)))
        peer.publish(
            "thermal/compressed",
            CompressedImage(header=header, format="png", data=array("B", png.tobytes())),
        )

    peer.spin_until(lambda: peer.messages["fires"] and peer.messages["map"], publish_inputs)
    fire = peer.messages["fires"][0]
    assert (fire.longitude - 9.5) * 79_900 == pytest.approx(20, abs=1)  # Zero ENU yaw is east.
    assert (fire.latitude - 44.2) * 111_100 == pytest.approx(0, abs=1)
    assert fire.header.frame_id == "fire_1"
    assert fire.position_covariance[0] > 0
    assert json.loads(peer.messages["map"][-1].data)["type"] == "FeatureCollection"
    peer.spin_until(lambda: peer.get_status("geolocation").message == "ok", publish_inputs)


def start_process(*parameters):
    """Start the package's executable with the arguments that the launch file gives it."""
    options = [option for parameter in parameters for option in ("-p", parameter)]
    parameter_file = PACKAGE_DIRECTORY / "config/wildfire.yaml"
    command = [PACKAGE_DIRECTORY / "scripts/wildfire_node", "--ros-args", "--params-file"]
    return subprocess.Popen([*command, parameter_file, *options], stderr=subprocess.PIPE, text=True)


def test_process_reports_blindness_without_images_and_at_exit(peer):
    process = start_process("backend:=cpu")
    try:
        peer.publish("tir/image_raw", String())
        peer.spin_until(lambda: "rgb_lost tir_lost" in peer.get_status("cameras").message)
        cameras = peer.get_status("cameras")
        assert cameras.level == DiagnosticStatus.ERROR
        assert "/rgb/image_raw: no publisher" in cameras.message
        assert "got std_msgs/msg/String" in cameras.message
        process.send_signal(signal.SIGINT)
        peer.spin_until(lambda: peer.get_status("fire").message.endswith("the node has stopped"))
        assert process.wait(TIMEOUT_S) == 0
    finally:
        process.kill()
    assert "Traceback" not in process.communicate()[1]


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [("model:=missing.onnx", "missing.onnx"), ("rgb_topic:=a b", "not a valid topic name")],
)
def test_process_exits_with_the_reason(peer, parameter, expected):
    process = start_process(parameter)
    try:
        error_output = process.communicate(timeout=TIMEOUT_S)[1]
    finally:
        process.kill()
    assert process.returncode == 1
    assert expected in error_output
    assert "Traceback" not in error_output
