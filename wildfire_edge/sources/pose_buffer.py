"""Store recent timestamped poses, and interpolate between them."""

import math
import threading
from bisect import bisect_left, insort
from collections import deque
from dataclasses import replace
from operator import itemgetter

import cv2

from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.pose import Attitude, NoPose, Pose, compute_rotation_matrix

MAX_POSE_GAP_S = 0.6
"""Poses that are further apart than this are not interpolated."""
_MAX_SAMPLES = 4096
_CLOCK_RESET_NS = 5 * NS_PER_S
_get_timestamp = itemgetter(0)


class PoseBuffer:
    """A thread-safe, bounded history of poses. It never extrapolates."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, Pose | NoPose]] = deque()
        self._condition = threading.Condition()

    def add_pose(self, pose: Pose | NoPose, timestamp_ns: int) -> None:
        """Insert a sample. One that is over 5 s older than the newest clears the history."""
        with self._condition:
            if self._samples and timestamp_ns < self._samples[-1][0] - _CLOCK_RESET_NS:
                self._samples.clear()
            insort(self._samples, (timestamp_ns, pose), key=_get_timestamp)
            if len(self._samples) > _MAX_SAMPLES:
                self._samples.popleft()
            self._condition.notify_all()

    def get_pose(self, timestamp_ns: int, timeout_s: float) -> Pose | NoPose:
        """Return the pose at `timestamp_ns`, waiting up to `timeout_s` for the following sample."""
        with self._condition:
            if not self._samples:
                return NoPose("no pose has been pushed")
            self._condition.wait_for(lambda: self._samples[-1][0] >= timestamp_ns, timeout_s)
            index = bisect_left(self._samples, timestamp_ns, key=_get_timestamp)
            if index == len(self._samples):
                return NoPose("the latest pushed pose is older than the frame")
            end_ns, end = self._samples[index]
            if end_ns == timestamp_ns:
                return end
            if index == 0:
                return NoPose("the earliest pushed pose is newer than the frame")
            start_ns, start = self._samples[index - 1]
        if end_ns - start_ns > MAX_POSE_GAP_S * NS_PER_S:
            return NoPose("the pushed poses are too far apart in time")
        if isinstance(start, NoPose):
            return start
        if isinstance(end, NoPose):
            return end
        return _interpolate_pose(start, end, (timestamp_ns - start_ns) / (end_ns - start_ns))


def _interpolate_pose(start: Pose, end: Pose, fraction: float) -> Pose:
    def interpolate(first: float | None, last: float | None) -> float | None:
        return None if first is None or last is None else first + fraction * (last - first)

    eastward_deg = math.remainder(end.longitude_deg - start.longitude_deg, 360)
    return replace(
        end,
        latitude_deg=start.latitude_deg + fraction * (end.latitude_deg - start.latitude_deg),
        longitude_deg=math.remainder(start.longitude_deg + fraction * eastward_deg, 360),
        above_takeoff_m=interpolate(start.above_takeoff_m, end.above_takeoff_m),
        above_sea_m=interpolate(start.above_sea_m, end.above_sea_m),
        attitude=_interpolate_attitude(start.attitude, end.attitude, fraction),
        time=start.time + fraction * (end.time - start.time) if start.time and end.time else None,
    )


def _interpolate_attitude(
    start: Attitude | None, end: Attitude | None, fraction: float
) -> Attitude | None:
    """Interpolate along the shortest rotation. Euler angles jump when a camera points down."""
    if start is None or end is None or start.of != end.of:
        return None
    start_rotation = compute_rotation_matrix(start)
    rotation_vector, _ = cv2.Rodrigues(start_rotation.T @ compute_rotation_matrix(end))
    matrix = start_rotation @ cv2.Rodrigues(fraction * rotation_vector)[0]
    pitch = math.atan2(-matrix[2, 0], math.hypot(matrix[0, 0], matrix[1, 0]))
    yaw = math.atan2(matrix[1, 0], matrix[0, 0])
    # Roll is derived from yaw, so the result is exact even in gimbal lock, where yaw is arbitrary.
    _, cos_roll, minus_sin_roll = math.cos(yaw) * matrix[1] - math.sin(yaw) * matrix[0]
    roll = math.atan2(-minus_sin_roll, cos_roll)
    return Attitude(math.degrees(yaw), math.degrees(pitch), math.degrees(roll), end.of)
