"""A feed into which the application pushes timestamped frames and poses."""

import logging
import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_MS, NS_PER_S, Frame, FramePair
from wildfire_edge.core.manifest import Cameras
from wildfire_edge.core.pose import NoPose, Pose, is_valid_position
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.base import SourceError
from wildfire_edge.sources.feed import Pairing, resolve_feed_settings
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.pose_buffer import MAX_POSE_GAP_S, PoseBuffer
from wildfire_edge.sources.sync.live_synchronizer import FrameMatch
from wildfire_edge.sources.synchronized_feed import NOMINAL_RATE_HZ, SynchronizedFeed

log = logging.getLogger(__name__)

_KNOWN_CLOCK_TOLERANCE_NS = 10 * NS_PER_S
_POSE_SOURCES = get_args(get_type_hints(Pose)["source"])


@dataclass(frozen=True, eq=False)
class _PushedFrame(Frame):
    timestamp_ns: int = field(kw_only=True)
    metadata: object = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class PushedPair(FramePair):
    """A frame pair of a PushFeed."""

    timestamp_ns: int | None = field(kw_only=True)
    """The pushed timestamp of the thermal frame, or else the RGB frame. None without frames."""
    metadata: Mapping[CameraName, object] = field(kw_only=True)
    """For each camera that was matched, the value that was passed to `push_frame`."""


class PushFeed(SynchronizedFeed):
    """A live feed of frames and poses that the application pushes, from any thread.

    The frames get the same cropping, synchronization, and loss and freeze detection as a camera's.
    Pushing does not wait for inference: if inference is slower, older frames are dropped.

    All timestamps are integer nanoseconds on one clock: `time.monotonic_ns`, `time.time_ns` (as
    ROS time is), or any other that runs in real time.

    >>> feed = PushFeed("both", rig)
    >>> threading.Thread(target=Pipeline(feed, segmenter, sinks).run).start()
    >>> feed.push_rgb(rgb, timestamp_ns)
    >>> feed.push_tir(tir, timestamp_ns)
    >>> feed.push_pose(pose, timestamp_ns)
    >>> feed.finish()

    Args:
        cameras: The cameras to expect: "both", "rgb" or "tir". An expected camera that delivers no
            frames is flagged as lost.
        rig: A Rig, or the path of a rig file. Pass the same one to the Segmenter.
        pairing: The synchronization limits.
        rate_hz: The nominal frame rate, for the overlay video and the recording.
        is_realtime_capture: Pass False when the frames are played back, as from a bag. Alerts are
            then marked REPLAY.
    """

    def __init__(
        self,
        cameras: Cameras = "both",
        rig: Rig | str | Path | None = None,
        pairing: Pairing | None = None,
        *,
        rate_hz: float = NOMINAL_RATE_HZ,
        is_realtime_capture: bool = True,
    ) -> None:
        if cameras not in ("both", *CAMERA_NAMES):
            raise WildfireError(f"cameras must be 'both', 'rgb' or 'tir', got {cameras!r}.")
        if not 0 < rate_hz < math.inf:
            raise WildfireError(f"rate_hz must be finite and > 0, got {rate_hz}.")
        rig, pairing = resolve_feed_settings(rig, pairing)
        self.rig: Rig = rig
        self.is_realtime_capture, self.pose_provider = is_realtime_capture, self._get_pose
        self._layouts = {
            camera: FrameLayout.from_rig(camera, rig)
            for camera in CAMERA_NAMES
            if cameras in ("both", camera)
        }
        self._pose_buffer = PoseBuffer()
        self._host_offset_ns: int | None = None
        self._offset_lock = threading.Lock()
        names = {camera: f"The pushed {camera} stream" for camera in self._layouts}
        super().__init__(names, 1, rig, pairing, rate_hz)

    def push_rgb(self, image: np.ndarray, timestamp_ns: int, *, copy: bool = True) -> None:
        """Push a (height, width, 3) uint8 frame in R, G, B order, with its capture time.

        Pass `copy=False` only if the array is never modified afterwards.
        """
        self._push_array("rgb", image, timestamp_ns, copy=copy)

    def push_tir(self, image: np.ndarray, timestamp_ns: int, *, copy: bool = True) -> None:
        """Push a thermal frame, in any form that `Segmenter` accepts, with its capture time.

        Pass `copy=False` only if the array is never modified afterwards.
        """
        self._push_array("tir", image, timestamp_ns, copy=copy)

    def push_frame(self, camera: CameraName, frame: Frame, metadata: object = None) -> None:
        """Push a frame that is decoded only if it is paired, such as a compressed message.

        `metadata`, such as a message's header, is returned in `PushedPair.metadata`.
        """
        if camera not in self._layouts:
            raise WildfireError(
                f"Cannot push a {camera} frame to a PushFeed with cameras={self.cameras!r}."
            )
        _validate_timestamp(frame.captured_ns)
        if not self._is_active:
            return
        timestamp_ns, layouts = int(frame.captured_ns), [self._layouts[camera]]
        frame_fields = vars(replace(frame, captured_ns=self._to_host_ns(timestamp_ns)))
        pushed = _PushedFrame(**frame_fields, timestamp_ns=timestamp_ns, metadata=metadata)
        try:
            self._add_frame(pushed, layouts, reports_host_time=True)
        except SourceError as error:
            log.warning("The pushed %s stream: %s. Resetting its clock.", camera, error)
            self._disconnect(layouts, is_final=False)

    def push_pose(self, pose: Pose | NoPose, timestamp_ns: int) -> None:
        """Push the aircraft's pose. A frame needs poses around it, at most 0.6 s apart.

        Set the pose's `source` to "external", unless it is one of the other known sources.
        """
        _validate_timestamp(timestamp_ns)
        if not isinstance(pose, Pose | NoPose):
            raise WildfireError(f"pose must be a Pose or a NoPose, got {type(pose).__name__}.")
        if isinstance(pose, Pose):
            if pose.source not in _POSE_SOURCES:  # Replay would reject the recorded pose.
                raise WildfireError(
                    f"pose.source must be one of {_POSE_SOURCES}, got {pose.source!r}."
                )
            if not is_valid_position(pose.latitude_deg, pose.longitude_deg):
                pose = NoPose("the pushed pose has no valid position")
        self._pose_buffer.add_pose(pose, int(timestamp_ns))

    def finish(self) -> None:
        """End the feed, after waiting `max_wait_ms` for the last frames to be paired."""
        self._wait_for_last_match()
        self._disconnect(list(self._layouts.values()), is_final=True)

    def _push_array(
        self, camera: CameraName, image: np.ndarray, timestamp_ns: int, *, copy: bool
    ) -> None:
        if not (isinstance(image, np.ndarray) and image.ndim in (2, 3) and image.size):
            actual = f"shape {image.shape}" if isinstance(image, np.ndarray) else type(image)
            raise WildfireError(f"image must be a 2-D or 3-D NumPy array, got {actual}.")
        pixels = image.copy() if copy else image
        self.push_frame(camera, Frame(timestamp_ns, lambda: pixels))

    def _to_host_ns(self, timestamp_ns: int) -> int:
        """Convert to the monotonic clock, with one offset for both cameras to keep their skew."""
        with self._offset_lock:
            if self._host_offset_ns is None:
                self._host_offset_ns = _estimate_host_offset_ns(timestamp_ns)
            return timestamp_ns + self._host_offset_ns

    def _build_pair(self, name: str, match: FrameMatch) -> FramePair:
        frame = match.tir or match.rgb
        timestamp_ns = frame.timestamp_ns if isinstance(frame, _PushedFrame) else None
        metadata = {
            camera: matched.metadata
            for camera in CAMERA_NAMES
            if isinstance(matched := select_camera(match, camera), _PushedFrame)
        }
        pair = super()._build_pair(name, match)
        return PushedPair(**vars(pair), timestamp_ns=timestamp_ns, metadata=metadata)

    def _get_pose(self, pair: FramePair) -> Pose | NoPose:
        assert isinstance(pair, PushedPair)
        assert pair.captured_ns is not None
        if pair.timestamp_ns is not None:
            # The pushed timestamp is unaffected by later corrections of the camera's clock.
            camera = select_camera(self.rig, "tir" if pair.has_frame("tir") else "rgb")
            timestamp_ns = pair.timestamp_ns + round(camera.time_offset_ms * NS_PER_MS)
        elif self._host_offset_ns is not None:
            timestamp_ns = pair.captured_ns - self._host_offset_ns
        else:
            return NoPose("no frame has been pushed")
        age_s = max(0, time.monotonic_ns() - pair.captured_ns) / NS_PER_S
        return self._pose_buffer.get_pose(timestamp_ns, MAX_POSE_GAP_S - age_s)


def _validate_timestamp(timestamp_ns: object) -> None:
    if not isinstance(timestamp_ns, Integral):
        raise WildfireError(
            f"timestamp_ns must be an integer number of nanoseconds, got {timestamp_ns!r}."
        )


def _estimate_host_offset_ns(timestamp_ns: int) -> int:
    """Return the exact offset of the monotonic or Unix clock; for others, assume no delay."""
    now_ns = time.monotonic_ns()
    for offset_ns in (0, now_ns - time.time_ns()):
        if abs(timestamp_ns + offset_ns - now_ns) < _KNOWN_CLOCK_TOLERANCE_NS:
            return offset_ns
    return now_ns - timestamp_ns
