"""wf-run with a Pipeline subclass that reports each result and injects sink and model faults.

    python -m benchmarks.endurance.instrumented_run EVENT_FD OPTION...

Each line on stdin names the sink to block, or the model fault to inject, from then on. An empty
line clears the fault. Events are written to the file descriptor EVENT_FD as JSON lines.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TextIO

from benchmarks.endurance.exposure_time import decode_exposure_time
from benchmarks.endurance.nan_trigger import apply_nan_trigger
from wildfire_edge import (
    Observation,
    OverlayVideoSink,
    Pipeline,
    Result,
    RunContext,
    Segmenter,
    Sink,
)
from wildfire_edge.cli.run import app
from wildfire_edge.core.errors import BackendError
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.sources.feed import Feed

_PANEL_HEIGHT = 64  # The frames' own height. At the default, drawing would take all the CPU time.


class FaultSwitch:
    """The fault that stdin last named."""

    def __init__(self) -> None:
        self.active_fault = ""
        threading.Thread(target=self._read_stdin, name="fault switch", daemon=True).start()

    def block_while_active(self, fault: str) -> None:
        """Return once `fault` is not the active one."""
        while self.active_fault == fault:
            time.sleep(0.02)

    def _read_stdin(self) -> None:
        # A daemon thread that holds sys.stdin's lock would abort the interpreter at exit.
        with os.fdopen(0, closefd=False) as lines:
            for line in lines:
                self.active_fault = line.strip()


class EventSink:
    """Reports each result to the parent process, from the inference thread."""

    name = "benchmark events"
    queue_size = 0

    def __init__(self, event_file: TextIO) -> None:
        self._event_file = event_file

    def send_event(self, **fields: Any) -> None:
        """Write `fields` as one JSON line."""
        self._event_file.write(json.dumps(fields) + "\n")

    def open(self, context: RunContext) -> None:
        """Do nothing."""

    def write(self, observation: Observation) -> None:
        """Send the fields of a `ResultRecord`."""
        now_s, result = time.monotonic(), observation.result
        exposure_s = decode_exposure_time(observation.pair.tir, now_s)
        self.send_event(result=(now_s, exposure_s, result.state, bool(result.shows_fire)))

    def close(self) -> None:
        """Do nothing."""


class BlockableSink:
    """Wraps a sink, and blocks its `write` while the active fault is the sink's name."""

    def __init__(self, sink: Sink, all_sinks: Sequence[Sink], switch: FaultSwitch) -> None:
        self.name, self.queue_size, self.close = sink.name, sink.queue_size, sink.close
        self._sink, self._all_sinks, self._switch = sink, all_sinks, switch

    def open(self, context: RunContext) -> None:
        """Open the sink with the unwrapped sinks, which it may look up by type."""
        self._sink.open(replace(context, sinks=self._all_sinks))
        self.queue_size = self._sink.queue_size

    def write(self, observation: Observation) -> None:
        """Write to the sink once it is not blocked."""
        self._switch.block_while_active(self.name)
        self._sink.write(observation)


class FaultySegmenter:
    """Wraps a Segmenter, and makes inference hang, fail or output NaN on request."""

    def __init__(self, segmenter: Segmenter, switch: FaultSwitch) -> None:
        self._segmenter, self._switch = segmenter, switch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._segmenter, name)

    def __call__(self, rgb: Any = None, tir: Any = None, **options: Any) -> Result:
        """Segment the frames, under the active fault."""
        if rgb is not None or tir is not None:
            self._switch.block_while_active("network hangs")
            if self._switch.active_fault == "network fails":
                raise BackendError("Injected inference failure.")
        if rgb is not None and self._switch.active_fault == "network outputs NaN":
            rgb = apply_nan_trigger(rgb[:])
        return self._segmenter(rgb, tir, **options)


class InstrumentedPipeline(Pipeline):
    """A Pipeline with an EventSink, whose other sinks and segmenter accept injected faults."""

    def __init__(
        self, events: EventSink, feed: Feed, segmenter: Segmenter, sinks: list[Sink], **options: Any
    ) -> None:
        self._events, self._feed, switch = events, feed, FaultSwitch()
        sinks = [
            OverlayVideoSink(sink.output_directory, panel_height=_PANEL_HEIGHT)
            if isinstance(sink, OverlayVideoSink)
            else sink
            for sink in sinks
        ]
        blockable_sinks = [BlockableSink(sink, sinks, switch) for sink in sinks]
        faulty_segmenter: Any = FaultySegmenter(segmenter, switch)
        super().__init__(feed, faulty_segmenter, [events, *blockable_sinks], **options)

    def run(self) -> PipelineStats:
        """Run, and then send the cameras' and the sinks' frame counts."""
        try:
            return super().run()
        finally:
            outputs = {
                sink.name: (sink.written_count, sink.dropped_count) for sink in self.stats.sinks
            }
            self._events.send_event(
                totals={"cameras": self._feed.get_frame_counts(), "outputs": outputs}
            )


if __name__ == "__main__":
    event_sink = EventSink(os.fdopen(int(sys.argv[1]), "w", buffering=1))
    app(sys.argv[2:], obj=partial(InstrumentedPipeline, event_sink))
