"""Accumulate the data for a flight report."""

from wildfire_edge.report.clock import FlightClock
from wildfire_edge.report.key_frames import KeyFrameSelector
from wildfire_edge.report.map_chart import FlightPath
from wildfire_edge.report.timeline import IntervalList, Timeline, get_health
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.sources.feed import Feed


class FlightSummary:
    """The timeline, map, flight path and key frames of one run."""

    def __init__(self, feed: Feed, fire_map: FireMap) -> None:
        self.timeline = Timeline(is_video=feed.is_frame_sequence, rate_hz=feed.rate_hz)
        self.fire_map, self.path, self.key_frames = fire_map, FlightPath(), KeyFrameSelector()
        self.clock, self.feed = FlightClock(), feed
        self.recording_gaps = IntervalList()
        """The gaps in the recording that this run wrote."""

    def add(self, observation: Observation) -> None:
        """Add the next observation of the run."""
        self.timeline.add(observation)
        self.clock.add(observation, self.timeline.end_s)
        self.key_frames.add(observation, self.timeline.end_s)
        self.path.add(observation.pose, get_health(observation)[0])
        self.fire_map.add_once(observation)
