"""Matching recorded frame sequences by timestamp."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge import Flag, Rig
from wildfire_edge.core.frames import Frame
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence, pair_sequences

timestamp_lists = st.lists(st.integers(0, 3000), min_size=1, max_size=60, unique=True).map(sorted)


def build_sequence(times_ms, rate_hz):
    """Build a sequence in which each frame's only pixel is its timestamp in milliseconds."""
    frames = (
        Frame(time_ms * 1_000_000, lambda time_ms=time_ms: np.array([time_ms]))
        for time_ms in times_ms
    )
    return FrameSequence(frames, rate_hz)


@given(timestamp_lists, timestamp_lists)
def test_sequences_are_paired_by_nearest_timestamp_in_order(rgb_times_ms, tir_times_ms):
    rgb, tir = build_sequence(rgb_times_ms, 30), build_sequence(tir_times_ms, 9)
    pairs = list(pair_sequences(rgb, tir, Rig(), 50))
    assert [pair.tir[0] for pair in pairs if pair.tir is not None] == tir_times_ms
    assert [pair.captured_ns for pair in pairs] == sorted(pair.captured_ns for pair in pairs)
    for pair in (pair for pair in pairs if pair.tir is not None):
        min_skew_ms = min(abs(time_ms - pair.tir) for time_ms in rgb_times_ms)
        assert (pair.rgb is not None) == (min_skew_ms <= 50)
        assert pair.rgb is None or abs(pair.rgb - pair.tir) == abs(pair.skew_ms) == min_skew_ms
        assert (Flag.OUT_OF_SYNC in pair.flags) == (50 < min_skew_ms < 500)


def test_longer_sequence_continues_unpaired():
    rig = Rig(tir={"time_offset_ms": 1000})
    rgb, tir = build_sequence(range(0, 3000, 50), 20), build_sequence([0, 100], 10)
    pairs = list(pair_sequences(rgb, tir, rig, 50))
    assert [pair.rgb[0] for pair in pairs if pair.tir is not None] == [1000, 1100]
    assert pairs[0].rgb == 0
    assert pairs[-1].rgb == 2950


@given(timestamp_lists, timestamp_lists)
def test_parallel_decoding_gives_the_same_pairs(rgb_times_ms, tir_times_ms):
    def describe_pairs(in_parallel):
        rgb, tir = build_sequence(rgb_times_ms, 30), build_sequence(tir_times_ms, 9)
        pairs = pair_sequences(rgb, tir, Rig(), 50, in_parallel=in_parallel)
        return [(pair.name, pair.flags, str(pair.raw_rgb), str(pair.tir)) for pair in pairs]

    with mock.patch("wildfire_edge.sources.parallel_decode.count_usable_cores", return_value=5):
        assert describe_pairs(True) == describe_pairs(False)
