"""The records of frames.jsonl."""

import numpy as np

from wildfire_edge import observe
from wildfire_edge.core.frames import FramePair
from wildfire_edge.sinks.mask_directory import build_frame_record
from wildfire_edge.sources.feed import Feed


def test_frame_record_lists_the_tracked_hot_spots_and_counts_all(segment):
    celsius = np.random.default_rng(0).normal(20, 1, (128, 160)).astype(np.float32)
    celsius[2:62:3, 2:47:3] = celsius[120, 150] = 400
    feed = Feed(iter([FramePair("0", None, celsius, 1)]), "both", 1, 10, iter(()))
    (observation,) = observe(segment, feed)
    record = build_frame_record(observation, "tir")
    track_ids = {track["id"] for track in record["tracks"] if track["kind"] == "hot_spot"}
    assert record["hot_spot_count"] == 301
    assert len(record["hot_spots"]) == 200
    assert {hot_spot["track"] for hot_spot in record["hot_spots"]} == track_ids
