"""Time range, frame count and peak temperature of a map feature."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple


class FrameTimestamp(NamedTuple):
    """The position of one frame in a flight."""

    frame_index: int
    """The map's frame counter. It defines the order, because clocks can jump."""
    frame_name: str
    capture_time_s: float | None
    wall_time: datetime | None

    def format_time(self) -> str:
        """Return the date and time, or else the frame's name, which is user text."""
        if self.wall_time:
            return f"{self.wall_time:%Y-%m-%d %H:%M:%S %Z}".strip()
        return f"frame {self.frame_name}"

    def to_properties(self, prefix: str) -> dict[str, Any]:
        """Return GeoJSON properties whose keys start with `prefix`."""
        return {
            f"{prefix}_time": self.wall_time and self.wall_time.isoformat(timespec="milliseconds"),
            f"{prefix}_s": self.capture_time_s and round(self.capture_time_s, 3),
            f"{prefix}_frame": self.frame_name,
        }


@dataclass(frozen=True)
class DetectionStats:
    """Statistics of one map feature. `+` merges two of them."""

    first: FrameTimestamp
    last: FrameTimestamp
    frame_count: int = 1
    peak: tuple[float, bool] | None = None
    """The peak temperature in °C, and whether the sensor saturated there."""
    confirmed: bool | None = None
    """Whether its track is confirmed. None if it has no track."""

    @property
    def is_reportable(self) -> bool:
        """Whether it is confirmed, or comes from a photo, which needs no confirmation."""
        return self.confirmed is not False

    def __add__(self, other: "DetectionStats") -> "DetectionStats":
        return self.merge_all((self, other))

    @staticmethod
    def merge_all(stats: Sequence["DetectionStats"]) -> "DetectionStats":
        """Merge a non-empty sequence. Frame counts add up only if the time ranges are disjoint."""
        if len(stats) == 1:
            return stats[0]
        earliest, *others = sorted(stats, key=attrgetter("first.frame_index"))
        last, frame_count = earliest.last, earliest.frame_count
        peak, confirmed = earliest.peak, earliest.confirmed
        for other in others:
            if other.first.frame_index > last.frame_index:
                frame_count += other.frame_count
            frame_count = max(frame_count, other.frame_count)
            last = other.last if other.last.frame_index > last.frame_index else last
            if other.peak and (peak is None or other.peak > peak):
                peak = other.peak
            if confirmed is False or other.confirmed:
                confirmed = other.confirmed
        return DetectionStats(earliest.first, last, frame_count, peak, confirmed)

    def format_peak(self) -> str:
        """Return the peak temperature as text, or "-" without temperatures."""
        if self.peak is None:
            return "-"
        peak_c, clipped = self.peak
        return f"{'at least ' * clipped}{math.floor(peak_c)} °C"

    def describe(self) -> list[str]:
        """Return the peak temperature and the last detection as lines of plain text."""
        peak_lines = [f"Peak temperature: {self.format_peak()}"] if self.peak else []
        return [*peak_lines, f"Last seen: {self.last.format_time()}"]

    def get_time_properties(self) -> dict[str, Any]:
        """Return the GeoJSON properties for the frame count and the time range."""
        time_range = self.first.to_properties("first") | self.last.to_properties("last")
        return {"frames": self.frame_count, **time_range}

    def to_properties(self) -> dict[str, Any]:
        """Return the GeoJSON properties for the peak temperature and the time range."""
        peak_c, clipped = self.peak or (None, False)
        return {"peak_c": peak_c, "clipped": clipped, **self.get_time_properties()}
