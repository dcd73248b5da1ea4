"""Time the ROS 2 node, from image messages to the mask message, against Segmenter on the CPU.

python benchmarks/ros_latency.py [--frames N] [--rgb-size WxH]   # needs rclpy

Each round calls a Segmenter on a simulated pair, and then sends the same pair to the node, which
runs in its own process. The node's time covers taking and deserializing both messages,
synchronization, inference, and building and publishing the thermal camera's mask. The round trip
adds the publisher's serialization and DDS's transport in both directions.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from array import array
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.publisher import Publisher
from sensor_msgs.msg import Image

from wildfire_edge import Rig, Segmenter
from wildfire_edge.ros.process import run_node
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.tir_render import to_centikelvin
from wildfire_edge.sources.ros_images import get_stamp_ns

MAX_OVERHEAD = 0.25
TIR_SIZE, FOV_DEG = (640, 512), 50
WARM_UP_ROUNDS = 10
IDLE_S = 0.08  # Lets the other side's background work, such as tracking, finish.
REPLY_TIMEOUT_S = 2.0
MAX_TIMEOUT_COUNT = 60
QUEUE_DEPTH = 5


def run_instrumented_node() -> int:
    """Run the node, and print each mask's timestamp and its time in the node, in milliseconds."""
    take_subscription, publish = SingleThreadedExecutor._take_subscription, Publisher.publish
    take_times_s: dict[str, tuple[float, float]] = {}

    def take_message_timed(executor: SingleThreadedExecutor, subscription: Any) -> Any:
        start_s = time.perf_counter()
        taken = take_subscription(executor, subscription)
        take_times_s[subscription.topic_name] = start_s, time.perf_counter() - start_s
        return taken

    def publish_message_timed(publisher: Publisher, message: Any) -> None:
        publish(publisher, message)
        if isinstance(message, Image) and len(take_times_s) == 2:
            (_, first_duration_s), (last_start_s, _) = sorted(take_times_s.values())
            elapsed_s = first_duration_s + time.perf_counter() - last_start_s
            print(get_stamp_ns(message), 1e3 * elapsed_s, flush=True)

    SingleThreadedExecutor._take_subscription, Publisher.publish = (
        take_message_timed,
        publish_message_timed,
    )
    return run_node()


class CameraNode:
    """Publishes image pairs, and waits for each mask."""

    def __init__(self) -> None:
        self._node, self._executor = Node("cameras"), SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._publishers = [
            self._node.create_publisher(Image, f"{camera}/image_raw", QUEUE_DEPTH)
            for camera in ("rgb", "tir")
        ]
        self._masks: list[Image] = []
        topic = "wildfire_edge/tir/mask"
        self._node.create_subscription(Image, topic, self._masks.append, QUEUE_DEPTH)

    def send_pair(self, images: tuple[Image, Image]) -> float | None:
        """Timestamp and publish `images`. Return the round trip in ms, or None on timeout."""
        stamp = self._node.get_clock().now().to_msg()
        self._masks.clear()
        start_s = time.perf_counter()
        for publisher, image in zip(self._publishers, images, strict=True):
            image.header.stamp = stamp
            publisher.publish(image)
        while not any(mask.header.stamp == stamp for mask in self._masks):
            if (remaining_s := start_s + REPLY_TIMEOUT_S - time.perf_counter()) <= 0:
                return None
            self._executor.spin_once(remaining_s)
        return 1e3 * (time.perf_counter() - start_s)


def create_image(pixels: np.ndarray, encoding: str) -> Image:
    """Return an Image message with no timestamp."""
    height, width = pixels.shape[:2]
    data = array("B", pixels.tobytes())
    return Image(height=height, width=width, encoding=encoding, step=pixels[0].nbytes, data=data)


def render_frames(rgb_size: tuple[int, int]) -> tuple[Rig, list[tuple[np.ndarray, np.ndarray]]]:
    """Return a calibrated rig and three pairs that show a fire. RGB is rendered small."""
    tir_camera = SimulatedCamera(TIR_SIZE, FOV_DEG)
    rgb_camera = SimulatedCamera((640, 640 * rgb_size[1] // rgb_size[0]), FOV_DEG)
    flight, frames = Flight(2, rgb_camera, tir_camera, light="day"), []
    for time_s in (1.0, 1.1, 1.2):
        rgb = cv2.resize(flight.shoot_rgb(time_s).pixels, rgb_size)
        frames.append((rgb, to_centikelvin(flight.shoot_tir(time_s).celsius)))
    return flight.rig, frames


def measure_rounds(rgb_size: tuple[int, int], round_count: int) -> tuple[np.ndarray, int]:
    """Return (rounds, 3) ms for Segmenter, the node and the round trip, and the timeout count."""
    rig, frames = render_frames(rgb_size)
    messages = [(create_image(rgb, "rgb8"), create_image(tir, "mono16")) for rgb, tir in frames]
    rounds: list[tuple[float, int, float]] = []
    timeout_count = 0
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rig.save(rig_path := directory / "rig.yaml")
        command = [sys.executable, __file__, "--ros-args"]
        for value in (
            "backend:=cpu",
            "tir_units:=centikelvin",
            "reliable:=true",
            f"rig:={rig_path}",
        ):
            command += ["-p", value]
        log_file = stack.enter_context((directory / "times.txt").open("w"))
        process = stack.enter_context(subprocess.Popen(command, stdout=log_file))
        stack.callback(process.terminate)
        segmenter = stack.enter_context(Segmenter(backend="cpu", rig=rig, tir_units="centikelvin"))
        cameras = CameraNode()
        for pair, images in cycle(zip(frames, messages, strict=True)):
            time.sleep(IDLE_S)
            start_s = time.perf_counter()
            segmenter(*pair)
            segmenter_ms = 1e3 * (time.perf_counter() - start_s)
            time.sleep(IDLE_S)
            if (round_trip_ms := cameras.send_pair(images)) is not None:
                rounds.append((segmenter_ms, get_stamp_ns(images[0]), round_trip_ms))
            elif (timeout_count := timeout_count + 1) > MAX_TIMEOUT_COUNT:
                sys.exit("The node does not reply.")
            if len(rounds) <= WARM_UP_ROUNDS:
                timeout_count *= not rounds
            if len(rounds) == WARM_UP_ROUNDS + round_count:
                break
        process.terminate()
        process.wait()
        node_ms = dict(map(str.split, (directory / "times.txt").read_text().splitlines()))
    rows = [
        (segmenter_ms, float(node_ms[str(stamp_ns)]), round_trip_ms)
        for segmenter_ms, stamp_ns, round_trip_ms in rounds[WARM_UP_ROUNDS:]
    ]
    return np.array(rows), timeout_count


def main() -> int:
    """Print the timings. Return 1 if the node's overhead exceeds MAX_OVERHEAD."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--rgb-size", default="1920x1080")
    arguments = parser.parse_args()
    rclpy.init(args=[])
    width, height = map(int, arguments.rgb_size.split("x"))
    times_ms, timeout_count = measure_rounds((width, height), arguments.frames)
    print(f"{width}x{height} rgb8, 640x512 mono16: {len(times_ms)} rounds, {timeout_count} lost")
    print(f"{'ms':<12}{'p10':>8}{'median':>8}{'p90':>8}{'added':>8}")
    percentiles = np.percentile(times_ms, [10, 50, 90], axis=0).T
    overheads = percentiles[:, 1] / percentiles[0, 1] - 1
    names = ("Segmenter", "Node", "Round trip")
    for name, (p10, median, p90), overhead in zip(names, percentiles, overheads, strict=True):
        print(f"{name:<12}{p10:8.1f}{median:8.1f}{p90:8.1f}{overhead:8.0%}")
    return int(overheads[1] > MAX_OVERHEAD)


if __name__ == "__main__":
    sys.exit(run_instrumented_node() if "--ros-args" in sys.argv else main())
