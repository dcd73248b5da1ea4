"""Run the ROS 2 node beside a simulated thermal camera, and print what it publishes.

python examples/ros_node.py   # needs a sourced ROS 2 installation
"""

from array import array
from itertools import cycle

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

from wildfire_edge.ros.node import WildfireNode
from wildfire_edge.simulation import Flight, SimulatedCamera

MASK_COUNT = 10
FRAME_PERIOD_S = 0.1
NAMESPACE = "example"


class SimulatedDrone(Node):
    """Publishes thermal images in °C, and prints the masks and the diagnostics."""

    def __init__(self) -> None:
        super().__init__("simulated_drone", namespace=NAMESPACE)
        self.mask_count = 0
        camera = SimulatedCamera((320, 256), 50)
        flight = Flight(2, camera, camera)
        self._frames = cycle([flight.shoot_tir(step * FRAME_PERIOD_S).celsius for step in range(4)])
        self._publisher = self.create_publisher(Image, "tir/image_raw", qos_profile_sensor_data)
        self.create_timer(FRAME_PERIOD_S, self._publish_image)
        self.create_subscription(Image, "wildfire_edge/tir/mask", self._print_mask, 5)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._print_diagnostics, 5)

    def _publish_image(self) -> None:
        celsius = next(self._frames)
        height, width = celsius.shape
        image = Image(height=height, width=width, encoding="32FC1", step=4 * width)
        image.header.stamp, image.header.frame_id = self.get_clock().now().to_msg(), "thermal"
        image.data = array("B", celsius.tobytes())
        self._publisher.publish(image)

    def _print_mask(self, mask: Image) -> None:
        self.mask_count += 1
        pixels = np.frombuffer(mask.data, np.uint8)
        fire_count, uncovered_count = (np.count_nonzero(pixels == value) for value in (255, 127))
        print(f"{mask.header.frame_id}: {fire_count} px of fire, {uncovered_count} px not covered")

    def _print_diagnostics(self, diagnostics: DiagnosticArray) -> None:
        print(" | ".join(status.message for status in diagnostics.status))


def main() -> None:
    """Run the example."""
    rclpy.init()
    drone = SimulatedDrone()
    parameters = [Parameter("rgb_topic", value="none"), Parameter("tir_units", value="celsius")]
    node = WildfireNode(namespace=NAMESPACE, parameter_overrides=parameters)
    executor = SingleThreadedExecutor()
    executor.add_node(drone)
    executor.add_node(node)
    try:
        while drone.mask_count < MASK_COUNT:
            executor.spin_once()
            if node.error:
                raise node.error
    finally:
        node.destroy_node()
        drone.destroy_node()
        rclpy.try_shutdown()


if __name__ == "__main__":
    main()
