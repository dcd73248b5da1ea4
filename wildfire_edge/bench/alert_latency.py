"""Measure the time from the capture of a new fire to the point where its alert can be raised."""

import time
from collections import deque

from wildfire_edge.core.frames import NS_PER_MS
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext
from wildfire_edge.runtime.tracking.tracker import CONFIRM_FRAMES


class AlertLatencySink:
    """A sink that waits for each frame's tracks, as the MAVLink sink does, and records the delay.

    An alert needs a track confirmed by `CONFIRM_FRAMES` results. Each sample is therefore the time
    from one result's capture until the tracks of the confirming result reach this sink.
    Geolocation, the alert rate limit and the radio link are not included.
    """

    name = "alert latency"
    queue_size = 64

    def __init__(self) -> None:
        self.latencies_ms: dict[int, float] = {}
        """Keyed by the index of the confirming observation."""
        self._capture_times_ns: deque[int] = deque(maxlen=CONFIRM_FRAMES)

    def open(self, context: RunContext) -> None:
        """Do nothing: the sink has no resources."""

    def write(self, observation: Observation) -> None:
        """Record the latency of a fire that `observation` would confirm."""
        if observation.result.mask is None:
            return
        _ = observation.tracks  # Blocks until the tracker has processed the frame.
        self._capture_times_ns.append(observation.time_ns)
        if len(self._capture_times_ns) == CONFIRM_FRAMES:
            age_ns = time.monotonic_ns() - self._capture_times_ns[0]
            self.latencies_ms[observation.index] = age_ns / NS_PER_MS

    def close(self) -> None:
        """Do nothing: the sink has no resources."""
