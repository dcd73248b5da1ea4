"""A fake sink, and helpers that open a sink without running a Pipeline."""

import threading
import time
from types import SimpleNamespace

import numpy as np

from wildfire_edge import Rig, RunContext
from wildfire_edge.core.frames import FramePair
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.sources.feed import Feed


def create_empty_feed(*, is_live=False, rate_hz=10):
    """Return a frame sequence with no frames. A live one counts as real-time capture."""
    feed = Feed(iter(()), "both", None, rate_hz, unpaired_frames=iter(()))
    feed.is_live = feed.is_realtime_capture = is_live
    return feed


def create_context(rig=None, **feed_options):
    """Return a RunContext whose segmenter has only the attributes that sinks read."""
    manifest = SimpleNamespace(
        model_id="bfcnet-nano-640x512-aaaaaaaaaaaa", source_sha256="a" * 64, precision="fp16"
    )
    segmenter = SimpleNamespace(
        rig=rig or Rig(), manifest=manifest, backend="tensorrt", tir_units=None
    )
    vars(segmenter).update(threshold=0.5, min_area=1, hot_spot_c=150.0, tiles="auto")
    feed = create_empty_feed(**feed_options)
    return RunContext(feed, segmenter, PipelineStats(feed))


def open_sink(sink, rig=None, **feed_options):
    """Open `sink` with a new context, and return it."""
    sink.open(create_context(rig, **feed_options))
    return sink


class FakeSink:
    """Collects each item, or raises it if it is an exception. Blocks until `unblocked` is set."""

    name = "fake"

    def __init__(self, queue_size=4, *, is_blocked=False):
        self.queue_size, self.written, self.close_count = queue_size, [], 0
        self.write_started, self.unblocked = threading.Event(), threading.Event()
        if not is_blocked:
            self.unblocked.set()

    def open(self, context):
        self.context = context

    def write(self, observation):
        self.write_started.set()
        self.unblocked.wait()
        if isinstance(observation, Exception):
            raise observation
        self.written.append(observation)

    def close(self):
        self.close_count += 1


def make_frames(seed=0, *, has_fire=True):
    """Return a small RGB frame and a thermal frame in °C. The fire is a hot spot."""
    rng = np.random.default_rng(seed)
    celsius = rng.normal(20, 1, (32, 40)).astype(np.float32)
    if has_fire:
        celsius[12:18, 16:22] += 400
    return rng.integers(40, 160, (6, 8, 3), np.uint8).repeat(6, 0).repeat(6, 1), celsius


def create_sequence_feed(frame_count, *, is_live=False):
    """Return a 10 Hz sequence with one fire, whose frames are all available at once."""
    start_ns = time.monotonic_ns()
    pairs = (
        FramePair(f"{index:06d}", *make_frames(), start_ns + index * 10**8)
        for index in range(frame_count)
    )
    feed = Feed(pairs, "both", frame_count, 10, unpaired_frames=iter(()))
    feed.is_live = is_live
    return feed
