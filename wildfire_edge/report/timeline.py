"""Account for a flight's time by health state and by fire detection."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.health import INFORMATIONAL_FLAGS, State, sort_flags
from wildfire_edge.recording.schemas import ReplayedPair
from wildfire_edge.report.flag_sentences import explain_flags
from wildfire_edge.runtime.observation import MAX_RESULT_AGE_S, Observation

BIN_COUNT = 1024
MAX_LISTED_INTERVALS = 30
_NO_RESULT_REASON = "no result arrived"
_DROPPED_REASON = "the report fell behind"


class HealthLevel(IntEnum):
    """A health state, ordered from best to worst."""

    OK = 1
    DEGRADED = 2
    NOT_RECORDED = 3
    BLIND = 4

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


def is_photo(observation: Observation) -> bool:
    """Return whether an observation is a still image, which counts as 1 s on the timeline."""
    pair = observation.pair
    return pair.stream.rate_hz is None if pair.stream else pair.captured_ns is None


def get_health(observation: Observation) -> tuple[HealthLevel, str]:
    """Return an observation's health level and the reason for it.

    For a replay, return the worse of the recorded and the recomputed state: either can hide a fire.
    """
    pair, result = observation.pair, observation.result
    states, flags = [result.state.value], set(result.flags)
    if isinstance(pair, ReplayedPair):
        recorded = pair.recorded_entry
        if not recorded.is_frame:
            return HealthLevel.NOT_RECORDED, str(recorded.reason)
        states, flags = [*states, recorded.state], flags | set(recorded.flags)
    level = max(HealthLevel[State(state).name] for state in states)
    return level, explain_flags(sort_flags(flags - INFORMATIONAL_FLAGS))


@dataclass
class Interval:
    """A time range with one health level and reason, in seconds from the first frame."""

    level: HealthLevel
    reason: str
    start_s: float
    end_s: float
    photo_count: int = 0
    """The number of still images in it, each of which accounts for 1 s."""

    @property
    def duration_s(self) -> float:
        """The length of the interval."""
        return self.end_s - self.start_s


class TimelineBins:
    """The maximum level in each of BIN_COUNT time bins, whose width doubles as needed."""

    def __init__(self) -> None:
        self.levels, self.bin_width_s = np.zeros(BIN_COUNT, np.uint8), 1 / BIN_COUNT

    def mark_range(self, start_s: float, end_s: float, level: int) -> None:
        """Raise the bins from `start_s` to `end_s`, and at least one bin, to `level`."""
        while end_s > BIN_COUNT * self.bin_width_s:
            self.levels = np.pad(self.levels.reshape(-1, 2).max(axis=1), (0, BIN_COUNT // 2))
            self.bin_width_s *= 2
        first_index = min(int(start_s / self.bin_width_s), BIN_COUNT - 1)
        bins = self.levels[first_index : max(first_index + 1, int(end_s / self.bin_width_s))]
        np.maximum(bins, int(level), out=bins)


class IntervalList:
    """The exact total duration of each health level, and the longest intervals that are not OK."""

    def __init__(self) -> None:
        self.bins, self.totals_s = TimelineBins(), dict.fromkeys(HealthLevel, 0.0)
        self.photo_counts, self.unhealthy_count = dict.fromkeys(HealthLevel, 0), 0
        self._longest_intervals: list[Interval] = []
        self._last: Interval | None = None

    def add(self, interval: Interval) -> None:
        """Append an interval, extending the previous one if it is contiguous and equivalent."""
        self.bins.mark_range(interval.start_s, interval.end_s, interval.level)
        self.totals_s[interval.level] += interval.duration_s
        self.photo_counts[interval.level] += interval.photo_count
        last = self._last
        if (
            last
            and (last.level, last.reason) == (interval.level, interval.reason)
            and interval.start_s <= last.end_s
        ):
            last.end_s = interval.end_s
            last.photo_count += interval.photo_count
            return
        self._last = interval
        if interval.level is not HealthLevel.OK:
            self._longest_intervals = [*self.get_longest_intervals(), interval]
            self.unhealthy_count += 1

    def get_longest_intervals(self) -> list[Interval]:
        """Return up to MAX_LISTED_INTERVALS of the longest non-OK intervals, in time order."""
        by_duration = sorted(self._longest_intervals, key=lambda interval: -interval.duration_s)
        return sorted(by_duration[:MAX_LISTED_INTERVALS], key=lambda interval: interval.start_s)


class Timeline:
    """Health and fire over time, in seconds from the first frame. A still image counts as 1 s."""

    def __init__(self, *, is_video: bool, rate_hz: float | None) -> None:
        self.health = IntervalList()
        self.fire_bins, self.recorded_fire_bins = TimelineBins(), TimelineBins()
        self.frame_count = self.fire_frame_count = self.recorded_fire_frame_count = 0
        self.end_s = 0.0
        self._period_s = 1 / (rate_hz or 1)
        self._max_frame_duration_s = (
            max(MAX_RESULT_AGE_S, 3 * self._period_s) if is_video else np.inf
        )
        self._origin_ns: int | None = None
        self._previous: Observation | None = None

    def to_seconds(self, time_ns: float) -> float:
        """Convert an `Observation.time_ns` to seconds from the first frame."""
        return max(0, time_ns - (self._origin_ns or 0)) / NS_PER_S

    def add(self, observation: Observation) -> None:
        """Append an observation. Its duration is accounted for when the next one arrives."""
        if self._origin_ns is None:  # Include any earlier frames that the sink's queue dropped.
            dropped_ns = round(observation.index * self._period_s * NS_PER_S)
            self._origin_ns = observation.time_ns - dropped_ns
        self._advance_to(observation.index, self.to_seconds(observation.time_ns))
        self._previous = observation

    def finish(self, latest: Observation) -> None:
        """End the timeline after `latest`, the run's last observation, even if it was dropped."""
        stream = latest.pair.stream
        period_s = 1 / (stream.rate_hz or 1) if stream else self._period_s
        self._advance_to(latest.index + 1, self.to_seconds(latest.time_ns) + period_s)
        self._previous = None

    def _advance_to(self, next_index: int, next_s: float) -> None:
        """Account for the time up to `next_s`. Time that no frame covers is never counted as OK."""
        previous, start_s = self._previous, self.end_s
        self.end_s = next_s = max(start_s, next_s)
        dropped_count = next_index - (previous.index + 1 if previous else 0)
        if previous:
            duration_s = (next_s - start_s) / (dropped_count + 1)
            if duration_s > self._max_frame_duration_s:
                duration_s = self._period_s
            is_contiguous = not dropped_count and next_s - start_s <= self._max_frame_duration_s
            frame_end_s = next_s if is_contiguous else start_s + duration_s
            self._count_frame(previous, start_s, frame_end_s)
            start_s = frame_end_s
        if dropped_count:
            self.health.add(Interval(HealthLevel.NOT_RECORDED, _DROPPED_REASON, start_s, next_s))
        elif start_s < next_s:
            self.health.add(Interval(HealthLevel.BLIND, _NO_RESULT_REASON, start_s, next_s))

    def _count_frame(self, observation: Observation, start_s: float, end_s: float) -> None:
        self.frame_count += 1
        self.health.add(
            Interval(*get_health(observation), start_s, end_s, int(is_photo(observation)))
        )
        if observation.result.shows_fire:
            self.fire_frame_count += 1
            self.fire_bins.mark_range(start_s, end_s, 1)
        pair = observation.pair
        if isinstance(pair, ReplayedPair) and pair.recorded_entry.shows_fire:
            self.recorded_fire_frame_count += 1
            self.recorded_fire_bins.mark_range(start_s, end_s, 1)
