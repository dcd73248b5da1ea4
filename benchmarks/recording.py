"""Measure the CPU time and size of a recording, and how much replayed masks differ.

python benchmarks/recording.py DIRECTORY    DIRECTORY contains rgb/ and celsius/, paired by name
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from wildfire_edge import RunContext, Segmenter, observe, open_feed
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.recording.mcap_sink import McapSink
from wildfire_edge.recording.reader import RecordedFlight
from wildfire_edge.recording.replay_feed import ReplayFeed
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.sources.feed import Feed, Pairing

REPETITIONS = 25
UNITS = ThermalUnits(scale=0.04, offset=-273.15)


def convert_to_camera_format(pair: FramePair) -> FramePair:
    """Convert a pair to 1080p RGB and 16-bit thermal."""
    rgb = cv2.resize(pair.rgb, (1920, 1080), interpolation=cv2.INTER_CUBIC)
    counts = ((pair.tir - UNITS.offset) / UNITS.scale).round().astype(np.uint16)
    return FramePair(pair.name, rgb, counts, tir_units=UNITS)


def main(data_directory: Path) -> None:
    """Record the pairs in `data_directory`, replay them, and print the measurements."""
    cv2.setNumThreads(1)
    source = open_feed(data_directory / "rgb", data_directory / "celsius")
    pairs = list(map(convert_to_camera_format, source))
    with Segmenter(backend="cpu") as segmenter, TemporaryDirectory() as output_directory:
        feed = Feed(iter(pairs), "both", None, None)
        originals, stats = list(observe(segmenter, feed)), PipelineStats(feed)
        sink = McapSink(output_directory, segment_mb=1000, min_free_gb=0)
        sink.open(RunContext(feed, segmenter, stats))
        start_s, frame_count = time.thread_time(), REPETITIONS * len(originals)
        for index, original in enumerate(originals * REPETITIONS):
            stats.add_observation(observation := replace(original, index=index))
            sink.write(observation)
        sink.close()
        cpu_ms = (time.thread_time() - start_s) / frame_count * 1e3
        recorded = RecordedFlight(Path(output_directory))
        size_mb = recorded.segment_paths[0].stat().st_size / frame_count / 1e6
        print(f"{cpu_ms:.1f} ms of CPU time and {size_mb:.2f} MB per frame")
        replays = observe(segmenter, ReplayFeed(recorded, Pairing()))
        for original, replay in zip(originals, replays, strict=False):
            changed_count = np.count_nonzero(original.result.mask != replay.result.mask)
            print(
                f"{original.pair.name}: {changed_count} pixels differ; "
                f"the original has {original.result.fire_pixels} fire pixels"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
