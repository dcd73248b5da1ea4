"""Select a benchmark's input frames and the runs to time on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from wildfire_edge.bench import frames
from wildfire_edge.bench.latency_recorder import BenchmarkLimits
from wildfire_edge.bench.report import BenchmarkResult
from wildfire_edge.bench.timing import segment_stream_pair, time_feed, time_pairs
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.manifest import Size
from wildfire_edge.runtime.segmenter import Segmenter
from wildfire_edge.sources.feed import Feed


@dataclass
class BenchmarkWorkload:
    """The frames that every model is timed on: live cameras, files or simulated frames."""

    limits: BenchmarkLimits
    with_sinks: bool
    simulated_format: tuple[Size, Size, str]
    """The RGB size, thermal size and RGB FourCC, used if `open_feed` is None."""
    open_feed: Callable[[], Feed] | None

    def __post_init__(self) -> None:
        # Open the sources now, so that an invalid one is rejected before any slow export.
        self._file_pairs: list[FramePair] = []
        self.description = "live cameras"
        if self.open_feed and not (feed := self.open_feed()).is_live:
            self._file_pairs = frames.read_first_pairs(feed)
            self.description = f"from files, {frames.describe_pair(self._file_pairs[0])}"

    def time_segmenter(self, segmenter: Segmenter) -> Iterator[BenchmarkResult]:
        """Yield one result for each way of passing these frames to `segmenter`."""
        if self.open_feed and not self._file_pairs:
            label = "live, with sinks" if self.with_sinks else "live"
            feed = self.open_feed()
            yield time_feed(segmenter, feed, label, self.limits, with_sinks=self.with_sinks)
            return
        pairs = self._file_pairs
        if not pairs:
            pairs = frames.simulate_model_inputs(segmenter.manifest, *self.simulated_format)
            self.description = f"simulated, {frames.describe_pair(pairs[0])}"
        yield time_pairs(segmenter, pairs, "arrays", self.limits)
        if segmenter.backend != "cpu":
            pairs = frames.copy_to_frame_pool(pairs)
            yield time_pairs(segmenter, pairs, "pinned buffers", self.limits)
        if segment_stream_pair(segmenter, pairs[0]).tiles.searched:
            yield time_pairs(segmenter, pairs, "with tiles", self.limits, with_tiles=True)
        if self.with_sinks:
            feed = frames.LoopedFeed(pairs, self.limits.rate_hz)
            yield time_feed(segmenter, feed, "paced, with sinks", self.limits, with_sinks=True)
