"""The ROS 2 node: subscriptions push into a PushFeed, and a Pipeline's sinks publish."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.pose import NoPose, Pose
from wildfire_edge.core.rig import Rig
from wildfire_edge.ros.camera_info import apply_camera_info
from wildfire_edge.ros.diagnostics import DiagnosticsPublisher, NodeStatus, build_blind_snapshot
from wildfire_edge.ros.messages import (
    build_mask_message,
    build_overlay_message,
    build_regions_message,
)
from wildfire_edge.ros.parameters import NodeParameters
from wildfire_edge.ros.subscriptions import TopicInput
from wildfire_edge.ros.topic_sink import TopicSink
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.pipeline import IncompleteRunError, Pipeline
from wildfire_edge.runtime.segmenter import Segmenter
from wildfire_edge.runtime.sink import Sink
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.push_feed import PushFeed
from wildfire_edge.sources.ros_images import IMAGE_TYPES, build_message_frame
from wildfire_edge.sources.ros_poses import (
    ATTITUDE_TYPES,
    HEIGHT_TYPES,
    POSITION_TYPES,
    PoseAssembler,
)

if TYPE_CHECKING:
    from wildfire_edge.ros.fire_sink import FireTopicSink

log = logging.getLogger(__name__)

_DISCOVERY_INTERVAL_S = 0.2
_STOP_TIMEOUT_S = 3.0
_QUEUE_DEPTH = 5


class WildfireNode(Node):
    """Segments fire in two image topics. docs/ros.md lists its parameters and topics.

    The model is loaded and run on other threads, so any executor can spin this node. Call
    `destroy_node` to stop it.

    Args:
        node_name: The node's name. It and `node_options` are passed to `rclpy.node.Node`.

    Raises:
        WildfireError: A parameter or the rig file is invalid.
    """

    def __init__(self, node_name: str = "wildfire_edge", **node_options: Any) -> None:
        super().__init__(node_name, **node_options)
        self.error: Exception | None = None
        """The failure that stopped inference, such as an unusable model. The node is then blind."""
        self._settings = self._declare_settings()
        self._rig = self._settings.load_rig()
        self._feed = self._create_feed(self._rig)
        self._pipeline: Pipeline | None = None
        self._is_stopping = False
        self._feed_lock = threading.Lock()
        self._cameras_with_info: set[CameraName] = set()
        self._inputs: list[TopicInput] = []
        self._add_camera_inputs()
        self._sinks = self._create_image_sinks()
        self._fire_sink = self._set_up_geolocation() if self._settings.position_topic else None
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(_DISCOVERY_INTERVAL_S, self._discover_publishers, clock=steady_clock)
        self._diagnostics = DiagnosticsPublisher(self, self._get_status)
        self._thread = threading.Thread(
            target=self._run_until_stopped, name="ros pipeline", daemon=True
        )
        self._thread.start()

    def destroy_node(self) -> None:
        """Stop the pipeline, publish that the node is blind, and destroy the node."""
        with self._feed_lock:
            self._is_stopping = True
            self._feed.close()
        self._diagnostics.close()
        self._thread.join(_STOP_TIMEOUT_S)
        super().destroy_node()

    def _declare_settings(self) -> NodeParameters:
        # With dynamic typing, an integer is accepted for a float, and "" can mean unset.
        descriptor = partial(ParameterDescriptor, read_only=True, dynamic_typing=True)
        parameters = [
            self.declare_parameter(
                name, "" if field.default is None else field.default, descriptor()
            )
            for name, field in NodeParameters.model_fields.items()
        ]
        return NodeParameters.parse({parameter.name: parameter.value for parameter in parameters})

    def _add_input(
        self,
        topic: str,
        type_names: Sequence[str],
        callback: Callable[[Any], None],
        qos: QoSProfile,
    ) -> None:
        self._inputs.append(TopicInput(self, topic, type_names, callback, qos))

    def _add_camera_inputs(self) -> None:
        settings, sensor_qos = self._settings, qos_profile_sensor_data
        image_qos = QoSProfile(depth=_QUEUE_DEPTH) if settings.reliable else sensor_qos
        for camera, topic in settings.image_topics.items():
            push_image = partial(self._push_image, FrameLayout.from_rig(camera, self._rig))
            self._add_input(topic, IMAGE_TYPES, push_image, image_qos)
        for camera, topic in settings.info_topics.items():
            apply_info = partial(self._apply_camera_info, camera)
            self._add_input(topic, ["sensor_msgs/msg/CameraInfo"], apply_info, sensor_qos)

    def _create_image_sinks(self) -> list[Sink]:
        def build_overlay(observation: Observation) -> Image:
            return build_overlay_message(observation, Header(stamp=self.get_clock().now().to_msg()))

        outputs: list[tuple[type, str, Callable[[Observation], object]]] = [
            (message_type, f"~/{camera}/{name}", partial(build_message, camera=camera))
            for message_type, name, build_message in (
                (Image, "mask", build_mask_message),
                (PointCloud2, "regions", build_regions_message),
            )
            for camera in reversed(self._settings.image_topics)
        ]
        return [
            TopicSink(
                self.create_publisher(message_type, topic, _QUEUE_DEPTH),
                build_message,
                is_inline=topic == "~/tir/mask",
            )
            for message_type, topic, build_message in [
                *outputs,
                (Image, "~/overlay", build_overlay),
            ]
        ]

    def _set_up_geolocation(self) -> "FireTopicSink":
        with require_extra("flight", "Geolocation"):
            from wildfire_edge.ros.fire_sink import FireTopicSink

        settings = self._settings
        poses = PoseAssembler(self._push_pose, settings.attitude_of, settings.takeoff_altitude_m)
        for topic, type_names, callback in (
            (settings.position_topic, POSITION_TYPES, _wrap_with_receive_time(poses.add_position)),
            (settings.height_topic, HEIGHT_TYPES, _wrap_with_receive_time(poses.add_height)),
            (settings.attitude_topic, ATTITUDE_TYPES, poses.add_attitude),
        ):
            if topic:
                self._add_input(topic, type_names, callback, qos_profile_sensor_data)
        self._sinks.append(sink := FireTopicSink(self, settings))
        return sink

    def _discover_publishers(self) -> None:
        for topic_input in self._inputs:
            topic_input.subscribe_if_advertised()

    def _push_image(self, layout: FrameLayout, message: Any) -> None:
        self._feed.push_frame(layout.camera, build_message_frame(message, layout), message.header)

    def _push_pose(self, pose: Pose | NoPose, timestamp_ns: int) -> None:
        self._feed.push_pose(pose, timestamp_ns)

    def _apply_camera_info(self, camera: CameraName, message: Any) -> None:
        """Use a camera's first CameraInfo. A rig is immutable, so this restarts the pipeline."""
        if camera in self._cameras_with_info:
            return
        self._cameras_with_info.add(camera)
        image_topic = self.resolve_topic_name(self._settings.image_topics[camera])
        try:
            rig = apply_camera_info(
                self._rig, camera, message, is_rectified="image_rect" in image_topic
            )
        except WildfireError as error:
            log.warning("Ignoring the %s CameraInfo: %s.", camera, error)
            return
        with self._feed_lock:
            if rig != self._rig and not self._is_stopping:
                log.info("Using the intrinsics of the %s CameraInfo.", camera)
                previous_feed, self._rig, self._feed = self._feed, rig, self._create_feed(rig)
                previous_feed.close()

    def _create_feed(self, rig: Rig) -> PushFeed:
        return PushFeed(self._settings.cameras, rig, self._settings.pairing)

    def _run_until_stopped(self) -> None:
        try:
            while not self._is_stopping:
                self._run_pipeline(self._feed)
        except Exception as error:
            log.error("%s", error if isinstance(error, WildfireError) else repr(error))
            self.error = error

    def _run_pipeline(self, feed: PushFeed) -> None:
        settings = self._settings
        with Segmenter(
            settings.model, backend=settings.backend, rig=feed.rig, tir_units=settings.tir_units
        ) as segmenter:
            log.info(
                "Model: %s, on %s.", segmenter.manifest.model_id, segmenter.backend_description
            )
            for note in segmenter.backend_notes:
                log.warning("%s", note)
            locator = self._fire_sink.create_locator(feed.rig) if self._fire_sink else None
            self._pipeline = Pipeline(feed, segmenter, self._sinks, locator=locator)
            try:
                self._pipeline.run()
            except IncompleteRunError as error:  # The feed has ended, and is replaced if needed.
                log.warning("%s", error)
            finally:
                self._pipeline = None

    def _get_status(self) -> NodeStatus:
        pipeline, fire_sink = self._pipeline, self._fire_sink
        if self.error or self._is_stopping:
            snapshot = build_blind_snapshot(str(self.error or "the node has stopped"))
        elif pipeline is None:
            snapshot = build_blind_snapshot("loading the model")
        else:
            snapshot = pipeline.stats.get_snapshot()
        return NodeStatus(
            snapshot,
            {source.topic: source.error for source in self._inputs if source.error},
            has_geolocation=fire_sink is not None,
            geolocation_failure=fire_sink.failure_reason if fire_sink else None,
        )


def _wrap_with_receive_time(handler: Callable[[Any, int], None]) -> Callable[[Any], None]:
    return lambda message: handler(message, time.monotonic_ns())
