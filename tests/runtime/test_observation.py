"""observe() and Observation."""

import time
from dataclasses import replace

import pytest

from tests.support.sinks import create_sequence_feed, make_frames
from wildfire_edge import Flag, Rig, Segmenter, State, WildfireError, observe, open_feed
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.sinks.mask_directory import build_frame_record
from wildfire_edge.sources.feed import Feed


def test_live_result_of_a_stale_frame_is_degraded(segment):
    rgb, celsius = make_frames(has_fire=False)
    times_ns = [time.monotonic_ns() + offset_s * NS_PER_S for offset_s in (-3, 60)]
    feed = Feed(
        iter([FramePair("", rgb, celsius, time_ns) for time_ns in times_ns]), "both", None, 10
    )
    feed.is_live = True
    stale, fresh = (observation.result for observation in observe(segment, feed))
    assert stale.state is State.DEGRADED
    assert Flag.LATE in stale.flags
    assert fresh.state is State.OK


def test_each_fire_on_a_photo_is_a_new_confirmed_track(tmp_path):
    for index, has_fire in enumerate([True, False, True]):
        write_image(tmp_path / f"{index}.tiff", make_frames(has_fire=has_fire)[1])
    with Segmenter(backend="cpu") as segmenter, open_feed(tir=tmp_path) as feed:
        observations = list(observe(segmenter, feed))
    first, second, third = (
        {track.id for track in observation.tracks if track.confirmed and track.status == "found"}
        for observation in observations
    )
    assert first
    assert not second
    assert len(third) == len(first)
    assert third.isdisjoint(first)
    assert build_frame_record(observations[0], "tir")["tracks"] is None


def test_tracks_are_empty_with_tracking_off(segment):
    (observation,) = observe(segment, create_sequence_feed(1), confirm_frames=None)
    assert observation.tracks == ()
    assert not observation.is_tracked


def test_tracks_match_recomputed_regions(segment):
    """On Python 3.12 and later, two threads can each compute a cached property."""
    (observation,) = observe(segment, create_sequence_feed(1))
    expected = build_frame_record(observation, "rgb")
    recomputed = replace(observation, result=replace(observation.result))
    assert recomputed.result.hot_spots[0] is not observation.result.hot_spots[0]
    assert expected["hot_spots"][0]["track"] is not None
    assert build_frame_record(recomputed, "rgb") == expected


def test_pose_is_requested_once_and_only_when_read(segment):
    requests = []
    (observation,) = observe(
        segment, create_sequence_feed(1), pose_provider=lambda pair: requests.append(pair) or "pose"
    )
    assert not requests
    assert [observation.pose, observation.pose] == ["pose", "pose"]
    assert requests == [observation.pair]


def test_observe_rejects_a_crop_that_the_feed_would_not_apply(tmp_path):
    write_image(tmp_path / "a.tiff", make_frames()[1])
    rig = Rig().with_camera("tir", crop=(0, 0, 20, 16))
    with Segmenter(backend="cpu", rig=rig) as segmenter:
        with pytest.raises(WildfireError, match=r"tir\.crop=.*same rig"):
            next(observe(segmenter, open_feed(tir=tmp_path)))
        assert next(observe(segmenter, open_feed(None, tmp_path, rig))).pair.tir.shape == (16, 20)
