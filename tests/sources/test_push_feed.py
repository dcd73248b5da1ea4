"""PushFeed: synchronization, fault detection and geolocation of pushed frames."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.live import TIMEOUT_S, wait_until
from tests.support.sinks import make_frames
from wildfire_edge import (
    Attitude,
    Flag,
    GeoJsonSink,
    Pipeline,
    Pose,
    PushFeed,
    Rig,
    Segmenter,
    WildfireError,
)
from wildfire_edge.core.frames import NS_PER_MS

CLOCKS = {
    "monotonic": time.monotonic_ns,
    "unix": time.time_ns,
    "other": lambda: time.monotonic_ns() + 10**15,
}
NADIR_POSE = Pose("mavlink", 44, -121, 100, 900, Attitude(0, -90, 0, "gimbal"))


def push_until(feed, push_frames, predicate):
    """Alternately push frames and take a pair, and return the first pair that matches."""
    pairs, deadline_s = iter(feed), time.monotonic() + TIMEOUT_S
    for index in range(10**6):
        push_frames(index)
        if predicate(pair := next(pairs)):
            return pair
        assert time.monotonic() < deadline_s, pair
        time.sleep(0.02)


@pytest.mark.parametrize("clock", CLOCKS)
def test_frames_are_paired_with_their_exact_skew_on_any_clock(clock):
    timestamps_ns = []

    def push_frames(index):
        rgb, celsius = make_frames(index)
        timestamps_ns.append(CLOCKS[clock]())
        feed.push_tir(celsius, timestamps_ns[-1])
        feed.push_rgb(rgb, timestamps_ns[-1] - 7 * NS_PER_MS)

    with PushFeed() as feed:
        pair = push_until(
            feed, push_frames, lambda pair: pair.has_frame("rgb") and pair.has_frame("tir")
        )
    assert pair.skew_ms == -7
    assert not pair.flags
    assert pair.timestamp_ns in timestamps_ns


@pytest.mark.parametrize(
    ("fault", "flag"),
    [
        ("silent", Flag.RGB_LOST),
        ("frozen", Flag.RGB_FROZEN),
        ("delayed beyond max_wait_ms", Flag.OUT_OF_SYNC),
    ],
)
def test_faulty_rgb_camera_is_flagged_and_thermal_continues(fault, flag):
    def push_frames(index):
        now_ns = time.monotonic_ns()
        feed.push_tir(make_frames(index)[1], now_ns)
        if fault == "frozen":
            feed.push_rgb(make_frames()[0], now_ns)
        elif fault == "delayed beyond max_wait_ms":
            feed.push_rgb(make_frames(index)[0], now_ns - 450 * NS_PER_MS)

    with PushFeed() as feed, ThreadPoolExecutor() as executor:
        pairs = []
        executor.submit(lambda: [pairs.append(pair) for pair in feed])
        indices = iter(range(10**6))

        def push_and_find_flagged_pair():
            push_frames(next(indices))
            return next(
                (pair for pair in pairs if flag in pair.flags and pair.has_frame("tir")), None
            )

        try:
            assert not wait_until(push_and_find_flagged_pair).has_frame("rgb")
        finally:
            feed.close()


def test_feed_yields_blind_pairs_when_pushing_stops():
    with PushFeed("tir") as feed:
        feed.push_tir(make_frames()[1], time.monotonic_ns())
        pair = next(pair for pair in feed if not pair.has_frame("tir"))
    assert pair.flags == {Flag.TIR_STALLED}


def test_pushed_frame_is_copied_and_cropped():
    def push_frames(index):
        buffer = np.full((32, 40), 20 + index, np.float32)
        feed.push_tir(buffer, time.monotonic_ns())
        buffer[:] = -1

    with PushFeed("tir", Rig().with_camera("tir", crop=(0, 0, 20, 16))) as feed:
        pair = push_until(feed, push_frames, lambda pair: pair.has_frame("tir"))
    assert pair.tir.shape == (16, 20)
    assert pair.tir.min() >= 20


def test_pushed_poses_geolocate_the_fire(tmp_path):
    rig, map_path = Rig().with_camera("tir", fov_deg=40), tmp_path / "fires.geojson"
    feed, indices = PushFeed("tir", rig), iter(range(10**6))

    def push_frame_between_poses():
        now_ns = time.time_ns()
        feed.push_pose(NADIR_POSE, now_ns - NS_PER_MS)
        feed.push_tir(make_frames(next(indices))[1], now_ns)
        feed.push_pose(NADIR_POSE, now_ns + NS_PER_MS)
        return run.done() or pipeline.stats.fire_frame_count >= 3

    with Segmenter(backend="cpu", rig=rig) as segmenter, ThreadPoolExecutor() as executor:
        pipeline = Pipeline(feed, segmenter, [GeoJsonSink(map_path)])
        run = executor.submit(pipeline.run)
        try:
            wait_until(push_frame_between_poses)
        finally:
            feed.finish()
        assert run.result().is_input_complete
    properties = [feature["properties"] for feature in json.loads(map_path.read_text())["features"]]
    (hot_spot,) = (entry for entry in properties if entry["kind"] == "hot_spot")
    assert (hot_spot["latitude"], hot_spot["longitude"]) == pytest.approx((44, -121), abs=1e-4)
    counts = feed.get_frame_counts()["tir"]
    assert counts.pop("received") == sum(counts.values()) == next(indices)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PushFeed("thermal"), "cameras must be"),
        (lambda: PushFeed(rate_hz=float("nan")), "rate_hz must be"),
        (lambda: PushFeed("tir").push_rgb(make_frames()[0], 0), "cameras='tir'"),
        (lambda: PushFeed().push_rgb(None, 0), "image must be"),
        (lambda: PushFeed().push_tir(np.zeros(8), 0), r"shape \(8,\)"),
        (lambda: PushFeed().push_tir(make_frames()[1], time.monotonic()), "integer number of nano"),
        (lambda: PushFeed().push_pose((44, -121), 0), "pose must be a Pose"),
        (lambda: PushFeed().push_pose(Pose("gps", 44, -121), 0), "pose.source must be"),
    ],
)
def test_invalid_argument_is_rejected(call, message):
    with pytest.raises(WildfireError, match=message):
        call()
