"""A sink that publishes one message for each observation."""

from collections.abc import Callable

from rclpy.publisher import Publisher

from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext


class TopicSink:
    """Publishes what `build_message` returns, unless it is None or the topic has no subscriber.

    With `is_inline`, it runs on the inference thread, which saves a thread switch.
    """

    def __init__(
        self,
        publisher: Publisher,
        build_message: Callable[[Observation], object],
        *,
        is_inline: bool = False,
    ) -> None:
        self.queue_size = 0 if is_inline else 2
        self.name = f"topic {publisher.topic_name}"
        self._publisher, self._build_message = publisher, build_message

    def open(self, context: RunContext) -> None:
        """Do nothing: the node owns the publisher."""

    def write(self, observation: Observation) -> None:
        """Build and publish the observation's message."""
        if not self._publisher.get_subscription_count():
            return
        if (message := self._build_message(observation)) is not None:
            self._publisher.publish(message)

    def close(self) -> None:
        """Do nothing: the node owns the publisher."""
