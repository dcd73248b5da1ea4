"""Subscribe to a topic with whichever supported type its publisher has."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import QoSProfile

from wildfire_edge.core.errors import WildfireError


class TopicInput:
    """A subscription that is created once its topic has a publisher of one of `type_names`."""

    def __init__(
        self,
        node: Node,
        topic: str,
        type_names: Sequence[str],
        callback: Callable[[Any], None],
        qos: QoSProfile,
    ) -> None:
        try:
            self.topic = node.resolve_topic_name(topic)
        except (InvalidTopicNameException, RuntimeError) as error:
            raise WildfireError(f"{topic!r} is not a valid topic name.") from error
        self.error: str | None = "no publisher"
        """Why no message has been received, or None once one has."""
        self._node, self._name, self._type_names = node, topic, type_names
        self._callback, self._qos = callback, qos
        self._is_subscribed = False

    def subscribe_if_advertised(self) -> None:
        """Look up the topic's publishers, and subscribe if one has a supported type."""
        if self._is_subscribed:
            return
        for publisher in self._node.get_publishers_info_by_topic(self._name):
            if publisher.topic_type not in self._type_names:
                self.error = f"expected {' or '.join(self._type_names)}, got {publisher.topic_type}"
                continue
            package, _, class_name = publisher.topic_type.split("/")
            message_type = getattr(import_module(f"{package}.msg"), class_name)
            self.error, self._is_subscribed = "no message received", True
            self._node.create_subscription(
                message_type, self._name, self._handle_message, self._qos
            )
            return

    def _handle_message(self, message: Any) -> None:
        self.error = None
        self._callback(message)
