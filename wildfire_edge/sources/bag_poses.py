"""Read the aircraft's poses from the MAVROS topics of a bag."""

import math
import threading
from collections.abc import Collection
from contextlib import suppress

from wildfire_edge.core.pose import NoPose, Pose
from wildfire_edge.sources.bag_reader import Bag, BagReadError
from wildfire_edge.sources.pose_buffer import PoseBuffer
from wildfire_edge.sources.ros_poses import PoseAssembler

_POSITION, _HEIGHT, _ATTITUDE = "global_position/global", "global_position/rel_alt", "imu/data"


def find_mavros_namespace(topics: Collection[str]) -> str | None:
    """Return the only namespace that has MAVROS's position, height and attitude topics.

    Other topics of those types are not used: a camera's IMU, for example, has an arbitrary yaw.
    """
    namespaces = [
        namespace
        for namespace in (name.removesuffix(_POSITION) for name in topics)
        if all(namespace + suffix in topics for suffix in (_POSITION, _HEIGHT, _ATTITUDE))
    ]
    return namespaces[0] if len(namespaces) == 1 else None


class BagPoseReader:
    """Reads poses only as far as they are requested, in constant memory. Thread-safe."""

    def __init__(self, bag: Bag, namespace: str) -> None:
        self._messages = bag.read_messages(
            [namespace + suffix for suffix in (_POSITION, _HEIGHT, _ATTITUDE)]
        )
        self._poses, self._assembler = PoseBuffer(), PoseAssembler(self._add_pose)
        self._last_pose_ns = -math.inf
        self._lock = threading.Lock()

    def get_pose(self, timestamp_ns: int) -> Pose | NoPose:
        """Return the pose at a header timestamp. Request timestamps in ascending order."""
        with self._lock:
            with suppress(BagReadError):  # The image topics report a corrupt bag.
                self._read_until(timestamp_ns)
            return self._poses.get_pose(timestamp_ns, 0)

    def _read_until(self, timestamp_ns: int) -> None:
        while self._last_pose_ns < timestamp_ns and (entry := next(self._messages, None)):
            if entry.topic.endswith(_POSITION):
                self._assembler.add_position(entry.message, entry.received_ns)
            elif entry.topic.endswith(_HEIGHT):
                self._assembler.add_height(entry.message, entry.received_ns)
            else:
                self._assembler.add_attitude(entry.message)

    def _add_pose(self, pose: Pose | NoPose, timestamp_ns: int) -> None:
        self._poses.add_pose(pose, timestamp_ns)
        self._last_pose_ns = timestamp_ns
