"""Convert timeline offsets to wall-clock times."""

import bisect
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from wildfire_edge.core.frames import NS_PER_S, MediaStream
from wildfire_edge.core.pose import Pose
from wildfire_edge.report.timeline import is_photo
from wildfire_edge.runtime.observation import Observation


class _Segment(NamedTuple):
    """One photo or video, within which the timeline advances at the wall-clock rate."""

    start_s: float
    start_time: datetime | None
    name: str | None
    """The file that it comes from, if the run has several."""
    is_photo: bool


class FlightClock:
    """The wall time at each position on the timeline, from the poses or the computer's clock."""

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._stream: MediaStream | None = None
        self.has_pose_time = False

    def add(self, observation: Observation, time_s: float) -> None:
        """Add the next observation, which is at `time_s` on the timeline."""
        pair, pose = observation.pair, observation.pose
        if is_photo(observation):
            self._segments.append(_Segment(time_s, None, pair.name, is_photo=True))
        elif not self._segments or pair.stream is not self._stream:
            start_s, name = (time_s, pair.stream.name) if pair.stream else (0, None)
            self._segments.append(_Segment(start_s, None, name, is_photo=False))
        self._stream = pair.stream
        if isinstance(pose, Pose) and pose.time:
            wall_time, self.has_pose_time = pose.time, True
        elif observation.unix_ns is not None and not self.has_pose_time:
            wall_time = datetime.fromtimestamp(observation.unix_ns / NS_PER_S, timezone.utc)
        else:
            return
        # Extrapolate back from the latest time, because a drone's clock is set after it boots.
        segment = self._segments[-1]
        start_time = wall_time - timedelta(seconds=time_s - segment.start_s)
        self._segments[-1] = segment._replace(start_time=start_time)

    def format_time(self, time_s: float) -> str:
        """Return the wall-clock time, or else the photo's name or the video's elapsed time."""
        index = bisect.bisect_right(self._segments, time_s + 1e-6, key=lambda item: item.start_s)
        segment = self._segments[max(index - 1, 0)]
        elapsed_s = 0 if segment.is_photo else time_s - segment.start_s
        if segment.start_time:
            return f"{segment.start_time + timedelta(seconds=elapsed_s):%H:%M:%S}"
        if segment.is_photo:
            return str(segment.name)
        minutes, tenths = divmod(round(elapsed_s * 10), 600)
        return f"{segment.name or ''} +{minutes}:{tenths / 10:04.1f}".strip()

    def describe(self) -> str:
        """Return a sentence with the date, and the clock that the report's times refer to."""
        start_times = [segment.start_time for segment in self._segments if segment.start_time]
        if not start_times:
            return "The input has no clock, so times are elapsed times or image names."
        first, last = start_times[0], start_times[-1]
        until = "" if last.date() == first.date() else f", and continued on {last:%Y-%m-%d}"
        zone = first.tzname() or "the camera's local time"
        source = "" if self.has_pose_time else ", by the computer's clock"
        return f"Started {first:%Y-%m-%d %H:%M:%S}{until}. Times are in {zone}{source}."
