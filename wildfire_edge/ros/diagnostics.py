"""Publish the node's state on /diagnostics, whether or not any image arrives."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from wildfire_edge.core.health import State

_POLL_INTERVAL_S = 0.2
_REPEAT_INTERVAL_S = 1.0
_QUEUE_DEPTH = 10
_LEVEL_BY_STATE = {
    State.OK: DiagnosticStatus.OK,
    State.DEGRADED: DiagnosticStatus.WARN,
    State.BLIND: DiagnosticStatus.ERROR,
}


@dataclass(frozen=True)
class NodeStatus:
    """The node's state at one time."""

    snapshot: Mapping[str, Any]
    """The return value of `PipelineStats.get_snapshot` or `build_blind_snapshot`."""
    error_by_topic: Mapping[str, str] = field(default_factory=dict)
    has_geolocation: bool = False
    geolocation_failure: str | None = None


def build_blind_snapshot(reason: str) -> dict[str, Any]:
    """Return the snapshot of a node whose pipeline is not running."""
    return {"state": State.BLIND, "summary": f"CANNOT SEE: {reason}", "flags": [], "fire": False}


class DiagnosticsPublisher:
    """Publishes `get_status()` within 0.2 s of a change of level, and at least once a second.

    It has its own thread, so that neither a paused ROS clock nor a busy executor can block it.
    """

    def __init__(self, node: Node, get_status: Callable[[], NodeStatus]) -> None:
        self._node, self._get_status = node, get_status
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", _QUEUE_DEPTH)
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=self._publish_until_stopped, name="ros diagnostics", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Stop the thread, and publish the final status."""
        self._stopping.set()
        self._thread.join()
        if self._node.context.ok():
            self._publisher.publish(self._build_message())

    def _publish_until_stopped(self) -> None:
        published_levels, published_s = None, -math.inf
        while not self._stopping.wait(_POLL_INTERVAL_S) and self._node.context.ok():
            message, now_s = self._build_message(), time.monotonic()
            levels = [status.level for status in message.status]
            is_due = now_s + _POLL_INTERVAL_S - published_s > _REPEAT_INTERVAL_S
            if is_due or levels != published_levels:
                self._publisher.publish(message)
                published_levels, published_s = levels, now_s

    def _build_message(self) -> DiagnosticArray:
        status = self._get_status()
        snapshot, state = status.snapshot, status.snapshot["state"]
        flags = " ".join(snapshot["flags"])
        camera_values = {
            "state": state,
            "flags": flags,
            **{key: snapshot.get(key) for key in ("rate_hz", "latency_ms", "skew_ms")},
            **{f"dropped: {name}": count for name, count in snapshot.get("dropped", {}).items()},
            **status.error_by_topic,
        }
        topic_errors = (f"{topic}: {error}" for topic, error in status.error_by_topic.items())
        summary = (
            f"cameras {state}" if state is State.OK or not flags else f"cameras {state}: {flags}"
        )
        camera_text = "; ".join([summary, *topic_errors])
        # A separate status, so that an OK camera level is not mistaken for "no fire".
        no_fire_level = DiagnosticStatus.STALE if state is State.BLIND else DiagnosticStatus.OK
        fire_level = DiagnosticStatus.WARN if snapshot["fire"] else no_fire_level
        fire_values = {"fire_pixels": snapshot.get("fire_pixels")}
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        message.status = [
            self._build_status("cameras", _LEVEL_BY_STATE[state], camera_text, camera_values),
            self._build_status("fire", fire_level, snapshot["summary"], fire_values),
        ]
        if status.has_geolocation:
            failure = status.geolocation_failure
            level = DiagnosticStatus.WARN if failure else DiagnosticStatus.OK
            message.status.append(self._build_status("geolocation", level, failure or "ok", {}))
        return message

    def _build_status(
        self, name: str, level: bytes, text: str, values: Mapping[str, object]
    ) -> DiagnosticStatus:
        return DiagnosticStatus(
            level=level,
            name=f"{self._node.get_name()}: {name}",
            message=text,
            hardware_id=self._node.get_fully_qualified_name(),
            values=[
                KeyValue(key=key, value=f"{value:.1f}" if isinstance(value, float) else str(value))
                for key, value in values.items()
                if value is not None
            ],
        )
