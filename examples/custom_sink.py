"""Replay a recording into a custom sink that writes one row per frame to fires.csv.

wf-run --demo --record flights
python examples/custom_sink.py flights/flight-0001.mcap
"""

import csv
import sys
from pathlib import Path

from wildfire_edge import Observation, Pipeline, RunContext, Segmenter, open_replay


class CsvSink:
    """Writes each frame's state and fire pixel count to a new CSV file."""

    name = "CSV file"
    queue_size = 8

    def __init__(self, path: Path) -> None:
        self._path = path

    def open(self, context: RunContext) -> None:
        """Create the file and write its header."""
        self._file = self._path.open("x", newline="")
        self._writer = csv.writer(self._file)
        self._writer.writerow(["index", "state", "fire_area"])

    def write(self, observation: Observation) -> None:
        """Write one row. `fire_area` is None for a blind frame, which leaves its cell empty."""
        result = observation.result
        self._writer.writerow([observation.index, result.state.value, result.fire_area])

    def close(self) -> None:
        """Close the file."""
        self._file.close()


def main() -> None:
    """Run the example."""
    with (
        open_replay(sys.argv[1]) as feed,
        Segmenter(rig=feed.rig, tir_units=feed.tir_units) as segmenter,
    ):
        print(Pipeline(feed, segmenter, [CsvSink(Path("fires.csv"))]).run())


if __name__ == "__main__":
    main()
