"""Pipeline: the public example, shutdown, failure reporting and argument validation."""

import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest

import wildfire_edge
from tests.support.ground_station import SimulatedAutopilot
from tests.support.helpers import read_frame_log, require_programs
from tests.support.live import TIMEOUT_S, find_free_port, wait_until
from tests.support.sinks import FakeSink, create_sequence_feed, make_frames
from wildfire_edge import (
    GeoJsonSink,
    IncompleteRunError,
    MaskDirectorySink,
    MavlinkSink,
    McapSink,
    Pipeline,
    Rig,
    Segmenter,
    WildfireError,
    open_feed,
    open_replay,
)
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.sources.feed import Feed

NADIR_RIG = Rig().replace_fields(
    mount={"pitch_deg": -90}, tir={"fov_deg": 50, "units": "centikelvin"}
)
TEST_SOURCE = (
    "videotestsrc is-live=true pattern=ball background-color=0xff747474 ! "
    "video/x-raw,format={},width=320,height=256,framerate=5/1"
)


@pytest.mark.alone
def test_pipeline_maps_alerts_and_records_from_two_cameras(tmp_path, monkeypatch):
    require_programs("gst-launch-1.0")
    monkeypatch.chdir(tmp_path)
    rig, address = NADIR_RIG, f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    rgb, tir = TEST_SOURCE.format("RGB"), TEST_SOURCE.format("GRAY16_LE")

    mavlink = MavlinkSink(f"udpout:{address}")
    with (
        SimulatedAutopilot(f"udpin:{address}") as aircraft,
        ThreadPoolExecutor() as executor,
        Segmenter(rig=rig) as segmenter,
        open_feed(rgb, tir, rig) as feed,
    ):
        sinks = [
            MaskDirectorySink("out"),
            GeoJsonSink("fires.geojson"),
            McapSink("flights"),
            mavlink,
        ]
        pipeline = Pipeline(feed, segmenter, sinks, pose_provider=mavlink.pose_provider)
        run = executor.submit(pipeline.run)
        try:
            wait_until(lambda: run.done() or any("+-" in text for text in aircraft.status_texts))
        finally:
            pipeline.stop()
        stats = run.result()
        wait_until(
            lambda: aircraft.status_texts[-1] == "CANNOT SEE fire: stopped",
            lambda: aircraft.status_texts,
        )

    assert len(read_frame_log(tmp_path / "out")) == stats.sinks[0].written_count >= 3
    features = json.loads((tmp_path / "fires.geojson").read_text())["features"]
    hot_spot = next(f["properties"] for f in features if f["properties"]["kind"] == "hot_spot")
    assert (hot_spot["latitude"], hot_spot["longitude"]) == pytest.approx((44.2, -121.9), abs=1e-3)
    replay = open_replay("flights")
    assert replay.rig == rig
    assert len(list(replay)) == stats.frame_count


def test_file_run_delivers_every_frame_in_order(segment):
    sink = FakeSink(1)
    pipeline = Pipeline(create_sequence_feed(4), segment, [sink])
    stats = pipeline.run()
    assert [observation.index for observation in sink.written] == [0, 1, 2, 3]
    assert str(stats) == "4 frames (4 ok, 0 degraded, 0 blind), 4 with fire"
    assert stats.is_input_complete
    assert sink.close_count == 1
    assert not pipeline.has_running_threads
    with pytest.raises(WildfireError, match="already run"):
        pipeline.run()


@pytest.mark.parametrize(("max_frames", "is_complete"), [(1, False), (2, True)])
def test_max_frames_ends_the_run(segment, max_frames, is_complete):
    stats = Pipeline(create_sequence_feed(2), segment, max_frames=max_frames).run()
    assert stats.frame_count == max_frames
    assert stats.is_input_complete == is_complete


def test_stop_sets_stopping_first_and_then_drains_the_queues(segment):
    sink = FakeSink(100, is_blocked=True)
    pipeline = Pipeline(create_sequence_feed(10**6, is_live=True), segment, [sink])
    with ThreadPoolExecutor() as executor:
        run = executor.submit(pipeline.run)
        wait_until(lambda: pipeline.stats.frame_count >= 2)
        pipeline.stop()
        assert sink.context.stopping.wait(TIMEOUT_S)
        sink.unblocked.set()
    assert len(sink.written) == run.result().frame_count
    assert not pipeline.stats.is_input_complete


def test_stop_with_timeout_returns_despite_a_hung_source_and_sink(segment):
    sink = FakeSink(is_blocked=True)

    def generate_pairs():
        yield from create_sequence_feed(1)
        sink.write_started.wait()
        pipeline.stop(timeout_s=0.1)
        sink.unblocked.wait()

    feed = Feed(generate_pairs(), "both", None, 10)
    feed.is_live = True
    pipeline = Pipeline(feed, segment, [sink])
    pipeline.run()
    assert pipeline.has_running_threads
    assert sink.close_count == 0
    sink.unblocked.set()


def test_keyboard_interrupt_closes_the_sinks_and_propagates(segment):
    class InterruptingSink(FakeSink):
        def write(self, observation):
            if observation.index == 0:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    sink = InterruptingSink()
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        Pipeline(create_sequence_feed(10**6), segment, [sink]).run()
    signal.signal(signal.SIGINT, previous_handler)
    assert sink.close_count == 1


def test_failed_live_sink_is_reported_with_its_cause_after_the_run(segment):
    class FailingSink(FakeSink):
        def write(self, observation):
            raise ZeroDivisionError("injected")

    healthy_sink = FakeSink()
    pipeline = Pipeline(
        create_sequence_feed(2, is_live=True), segment, [FailingSink(), healthy_sink]
    )
    with pytest.raises(IncompleteRunError, match="the fake: injected") as raised:
        pipeline.run()
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert len(healthy_sink.written) == 2


def test_failure_to_open_a_sink_closes_the_earlier_sinks_and_the_feed(segment):
    class UnopenableSink(FakeSink):
        def open(self, context):
            raise OSError("injected")

    feed, sinks = create_sequence_feed(1), [FakeSink(), UnopenableSink()]
    with pytest.raises(OSError, match="injected"):
        Pipeline(feed, segment, sinks).run()
    assert [sink.close_count for sink in sinks] == [1, 0]
    assert feed.is_closed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"feed": "cam0"}, "feed must be a Feed"),
        ({"sinks": ["out"]}, r"sinks\[0\] is not a Sink"),
        ({"sinks": [FakeSink(-1)]}, "queue_size must be an integer >= 0, got -1"),
        ({"max_frames": 0}, "max_frames"),
        ({"max_frames": float("nan")}, "max_frames"),
    ],
)
def test_invalid_argument_is_rejected(segment, arguments, message):
    with pytest.raises(WildfireError, match=message):
        Pipeline(**{"feed": create_sequence_feed(1), "segmenter": segment, **arguments})


def test_mount_that_geolocation_would_ignore_is_rejected(segment):
    feed = create_sequence_feed(1)
    feed.rig = NADIR_RIG
    with pytest.raises(WildfireError, match="feed's rig has mount"):
        Pipeline(feed, segment)
    with pytest.raises(WildfireError, match="locator's rig"):
        Pipeline(feed, segment, locator=Locator(Rig()))
    assert Pipeline(feed, segment, locator=Locator(NADIR_RIG)).run().frame_count == 1


def test_run_on_images_imports_neither_pyav_nor_the_flight_extra(tmp_path):
    write_image(tmp_path / "a.tiff", make_frames()[1])
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['av', 'shapely', 'mcap', 'pymavlink']));"
        "import wildfire_edge\n"
        "try: wildfire_edge.GeoJsonSink\n"
        "except wildfire_edge.WildfireError as error: print(error)\n"
        "from wildfire_edge.cli.run import app; app()"
    )
    arguments = "--tir", tmp_path / "a.tiff", "--out", tmp_path / "out"
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "GeoJsonSink needs the 'flight' extra" in process.stdout
    assert len(read_frame_log(tmp_path / "out")) == 1


def test_package_exports_every_public_name_and_its_version():
    for name in wildfire_edge.__all__:
        assert getattr(wildfire_edge, name).__name__ == name
    assert wildfire_edge.__version__ == metadata.version("wildfire-edge")
    assert not hasattr(wildfire_edge, "NoSuchSink")
