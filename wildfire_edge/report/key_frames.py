"""Select and render a bounded set of representative frames."""

from dataclasses import dataclass
from typing import NamedTuple

from wildfire_edge.core.health import State
from wildfire_edge.imaging.image_io import encode_image
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.sinks.overlay import draw_overlay

MAX_TIME_BUCKETS = 10
_JPEG_QUALITY = 80


class KeyFrameScore(NamedTuple):
    """The sort key of a key frame candidate. Higher is better."""

    shows_fire: bool
    fire_pixels: int
    has_mask: bool


@dataclass(frozen=True)
class KeyFrame:
    """A rendered overlay and its caption."""

    time_s: float
    summary: str
    jpeg: bytes
    score: KeyFrameScore


class KeyFrameSelector:
    """The first frame with fire, the first degraded frame, and the best frame of each time bucket.

    Frames are rendered during the run, because shutdown has a short deadline.
    """

    def __init__(self) -> None:
        self._first_by_title: dict[str, KeyFrame] = {}
        self._bucket_width_s = 1.0
        self._bucket_frames: list[KeyFrame] = []
        self._candidate: tuple[Observation, float] | None = None

    def add(self, observation: Observation, time_s: float) -> None:
        """Consider an observation at `time_s` seconds from the first frame."""
        result, width_s = observation.result, self._bucket_width_s
        for title, is_match in (
            ("First fire", result.shows_fire),
            ("First degraded", result.state is State.DEGRADED),
        ):
            if is_match and title not in self._first_by_title:
                self._first_by_title[title] = _render_key_frame(observation, time_s)
        if self._candidate and self._candidate[1] // width_s != time_s // width_s:
            self._commit_candidate()
        if not self._candidate or _score_frame(observation) > _score_frame(self._candidate[0]):
            self._candidate = observation, time_s

    def get_titled_frames(self) -> list[tuple[str, KeyFrame]]:
        """Return (title, frame) in time order. Most titles are empty."""
        self._commit_candidate()
        titles: dict[KeyFrame, list[str]] = {frame: [] for frame in self._bucket_frames}
        best = max(self._bucket_frames, key=lambda frame: frame.score, default=None)
        if best and best.score.fire_pixels:
            titles[best].append("Most fire")
        for title, frame in self._first_by_title.items():
            titles.setdefault(frame, []).append(title)
        frames = sorted(titles, key=lambda frame: frame.time_s)
        return [(". ".join(titles[frame]), frame) for frame in frames]

    def _commit_candidate(self) -> None:
        """Render the candidate, and widen the buckets until at most MAX_TIME_BUCKETS remain."""
        if self._candidate:
            self._bucket_frames.append(_render_key_frame(*self._candidate))
        self._candidate = None
        while True:
            by_score = sorted(self._bucket_frames, key=lambda frame: frame.score)
            best_by_bucket = {frame.time_s // self._bucket_width_s: frame for frame in by_score}
            self._bucket_frames = list(best_by_bucket.values())
            if len(self._bucket_frames) <= MAX_TIME_BUCKETS:
                return
            self._bucket_width_s *= 2


def _score_frame(observation: Observation) -> KeyFrameScore:
    result = observation.result
    return KeyFrameScore(bool(result.shows_fire), result.fire_area or 0, result.mask is not None)


def _render_key_frame(observation: Observation, time_s: float) -> KeyFrame:
    pair, result = observation.pair, observation.result
    jpeg = encode_image(draw_overlay(pair, result), ".jpg", _JPEG_QUALITY)
    summary = f"{pair.name}: {result.summary()}. Cameras: {result.state}."
    return KeyFrame(time_s, summary, jpeg, _score_frame(observation))
