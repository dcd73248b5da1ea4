"""wf-run's options for recording, replaying and reporting a flight."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.runtime.sink import Sink

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordingOptions:
    """The options for MCAP recordings and the HTML report."""

    record: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Record the flight as MCAP, in a directory or as FILE.mcap. Never overwrites.",
        ),
    ] = None
    record_part_mb: Annotated[
        float, typer.Option(metavar="MB", min=0.001, help="Start a new MCAP file at this size.")
    ] = 500
    record_floor_gb: Annotated[
        float, typer.Option(metavar="GB", min=0, help="Pause recording below this free disk space.")
    ] = 1
    replay: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Run on a recording: a file, or one flight's directory."),
    ] = None
    repair: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Copy the --replay recording to one indexed file, for Foxglove, and exit.",
        ),
    ] = None
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the flight report as one HTML page."),
    ] = None

    def create_sinks(self, *, overwrite: bool) -> list[Sink]:
        """Return the sinks for --record and --report."""
        sinks: list[Sink] = []
        if self.record:
            with require_extra("flight", "--record"):
                from wildfire_edge.recording.mcap_sink import McapSink

            sinks.append(
                McapSink(
                    self.record, segment_mb=self.record_part_mb, min_free_gb=self.record_floor_gb
                )
            )
        if self.report:
            with require_extra("flight", "--report"):
                from wildfire_edge.report.sink import ReportSink

            sinks.append(ReportSink(self.report, overwrite=overwrite))
        return sinks

    def repair_recording(self, explicit_flags: set[str]) -> None:
        """Carry out --repair. `explicit_flags` are those on the command line."""
        assert self.repair
        other_flags = sorted(explicit_flags - {"--replay", "--repair", "--verbose"})
        if not self.replay or other_flags:
            actual = ", ".join(other_flags) if self.replay else "no --replay"
            raise WildfireError(f"Expected --repair with --replay alone; found {actual}.")
        if self.repair.exists():
            raise WildfireError(f"{self.repair} exists. Give --repair a new name.")
        with require_extra("flight", "--replay"):
            from wildfire_edge.recording.reader import RecordedFlight

        frame_count = RecordedFlight(self.replay).write_indexed_copy(self.repair)
        log.info("Copied %d frames to %s", frame_count, self.repair)
