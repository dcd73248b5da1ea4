"""Write a run's HTML report."""

import logging
from contextlib import closing
from pathlib import Path

from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.recording.mcap_sink import FILE_QUEUE_SIZE, LIVE_QUEUE_SIZE, McapSink
from wildfire_edge.recording.replay_feed import ReplayFeed
from wildfire_edge.report.html import ReportRenderer
from wildfire_edge.report.summary import FlightSummary
from wildfire_edge.report.timeline import HealthLevel, Interval
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext
from wildfire_edge.sinks.output_lock import OutputLock
from wildfire_edge.sinks.output_paths import validate_output_file

log = logging.getLogger(__name__)

_RESERVED_BYTES = 4 * 2**20  # A report with all its key frames is smaller.


class ReportSink:
    """A sink that writes one self-contained HTML page when the run ends.

    Args:
        path: An .html file.
        overwrite: Replace the file if it exists.
    """

    name = "report"
    queue_size = LIVE_QUEUE_SIZE

    def __init__(self, path: str | Path, *, overwrite: bool = False) -> None:
        self._path, self._overwrite = Path(path), overwrite
        if self._path.suffix.lower() not in (".html", ".htm"):
            raise WildfireError(f"Expected the report to be a .html file; got {path}.")
        validate_output_file(self._path, "the report", overwrite=overwrite)

    def open(self, context: RunContext) -> None:
        """Reserve the file's name and disk space, so that a failure is known before the flight."""
        feed, locator, manifest = context.feed, context.get_locator(), context.segmenter.manifest
        self._feed, self._stats, self._mcap_sink = feed, context.stats, context.find_sink(McapSink)
        self._summary = FlightSummary(feed, context.get_fire_map())
        model_change = feed.describe_model_change(manifest) or ""
        self._detail_lines = [
            f"Source: {feed.description}.",
            f"Model: {manifest.model_id}, {manifest.precision}. {model_change}",
            f"The ground is taken as {locator.describe_ground()}.",
        ]
        self.queue_size = LIVE_QUEUE_SIZE if feed.is_live else FILE_QUEUE_SIZE
        self._output_lock = OutputLock(
            self._path, "the report", _RESERVED_BYTES, overwrite=self._overwrite
        )

    def write(self, observation: Observation) -> None:
        """Add an observation to the report."""
        self._summary.add(observation)

    def close(self) -> None:
        """Write the report. A run with no observation leaves an existing file intact."""
        with closing(self._output_lock):
            if latest := self._stats.latest:
                self._write_report(latest)

    def _write_report(self, latest: Observation) -> None:
        summary, timeline = self._summary, self._summary.timeline
        timeline.finish(latest)
        for gap in self._mcap_sink.get_gaps() if self._mcap_sink else ():
            start_s = timeline.to_seconds(gap.start_ns)
            end_s = timeline.end_s if gap.end_ns is None else timeline.to_seconds(gap.end_ns)
            photo_count = round(end_s - start_s) if latest.pair.captured_ns is None else 0
            interval = Interval(HealthLevel.NOT_RECORDED, gap.reason, start_s, end_s, photo_count)
            summary.recording_gaps.add(interval)
        html = ReportRenderer(summary).render(self._detail_lines, self._collect_warnings())
        self._output_lock.free_reserved_space()
        write_files_atomically({self._path: html})
        log.info("The report is in %s", self._path)

    def _collect_warnings(self) -> list[str]:
        feed, timeline = self._feed, self._summary.timeline
        warnings = list(feed.recorded.warnings) if isinstance(feed, ReplayFeed) else []
        if not self._stats.is_input_complete and (feed.is_replay or not feed.is_live):
            warnings.append(
                "The run was stopped before the end of its input. This report omits the rest."
            )
        if self._mcap_sink and (gap_count := self._mcap_sink.discarded_gap_count):
            warnings.append(f"This report omits the first {gap_count} gaps of the recording.")
        totals_s = timeline.health.totals_s
        if not totals_s[HealthLevel.OK] + totals_s[HealthLevel.DEGRADED]:
            warnings.append("The cameras could not see at any time, so fire is not ruled out.")
        recorded_count, count = timeline.recorded_fire_frame_count, timeline.fire_frame_count
        if feed.is_replay and recorded_count != count:
            warnings.append(
                f"Frames with fire: {recorded_count} as recorded, and {count} in this replay."
            )
        return warnings
