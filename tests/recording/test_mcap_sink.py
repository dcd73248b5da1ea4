"""What McapSink writes, and what survives SIGKILL, truncation, corruption and a full disk."""

import gc
import json
import os
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from mcap.reader import SeekingReader

from tests.support.helpers import limit_file_size, read_frame_log, run_cli
from tests.support.live import WfRunProcess, wait_until
from tests.support.recording import (
    PERIOD_NS,
    McapSinkDriver,
    make_observation,
    make_pose,
    read_states,
    write_image_pairs,
    write_recording,
)
from tests.support.sinks import open_sink
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.recording import mcap_sink
from wildfire_edge.recording.mcap_sink import BACKLOG_REASON, LOW_SPACE_REASON, WRITE_ERROR_REASON
from wildfire_edge.recording.reader import CORRUPT_SEGMENT_REASON, RecordedFlight
from wildfire_edge.runtime.observation import PoseLookup
from wildfire_edge.runtime.sink import QueuedSink
from wildfire_edge.sinks.mask_directory import MaskDirectorySink
from wildfire_edge.sinks.overlay_video import OverlayVideoSink


def read_indexed_messages(path):
    """Return messages by (topic, schema name), using only the file's index and its own schemas."""
    messages, message_types = {}, {}
    with path.open("rb") as file:
        for schema, channel, message in SeekingReader(file, validate_crcs=True).iter_messages():
            if channel.message_encoding == "json":
                content = json.loads(message.data)
                assert set(content) <= set(json.loads(schema.data)["properties"])
            else:
                if schema.name not in message_types:
                    descriptors = FileDescriptorSet.FromString(schema.data).file
                    message_types |= message_factory.GetMessages(descriptors)
                content = message_types[schema.name].FromString(message.data)
            messages.setdefault((channel.topic, schema.name), []).append(content)
    return messages


def test_recording_uses_foxglove_schemas_and_grays_out_blind_and_missing_frames(tmp_path):
    observations = [
        make_observation(0),
        make_observation(1, "blind"),
        make_observation(4, "no_fire"),
    ]
    McapSinkDriver(tmp_path / "a.mcap").write(observations).close()
    messages = read_indexed_messages(tmp_path / "a.mcap")
    thermal = messages["/thermal", "foxglove.RawImage"][0]
    assert thermal.encoding == "32FC1"
    assert thermal.step == 160
    assert thermal.height == 32
    assert thermal.data == observations[0].pair.tir.tobytes()
    assert [image.format for image in messages["/rgb", "foxglove.CompressedImage"]] == ["jpeg"] * 2
    assert messages["/pose", "foxglove.LocationFix"][-1].latitude == make_pose(4).latitude_deg
    assert messages["/flight", "wildfire_edge.Flight"][0]["model_sha256"] == "a" * 64
    health = messages["/health", "wildfire_edge.Health"]
    assert [entry["state"] for entry in health] == ["ok", "blind", "not_recorded", "ok", "ended"]
    assert ["shows_fire" in entry for entry in health] == [True, False, False, True, False]
    fire_mask, blind_mask, gap_mask, _ = (
        cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_UNCHANGED)
        for image in messages["/mask", "foxglove.CompressedImage"]
    )
    assert np.array_equal(fire_mask == 255, observations[0].result.mask)
    assert set(blind_mask.flat) == set(gap_mask.flat) == {128}


def test_truncation_at_any_offset_keeps_every_complete_frame(tmp_path):
    path, truncated_path = tmp_path / "complete.mcap", tmp_path / "truncated.mcap"
    driver, frame_ends = McapSinkDriver(path), []
    for index in range(6):
        driver.write([make_observation(index)])
        frame_ends.append(path.stat().st_size)
    driver.close()
    content, rng = path.read_bytes(), np.random.default_rng(0)
    expected = [messages for _, messages in RecordedFlight(path).read_frames()]
    header_offsets = [end + step for end in frame_ends[:2] for step in range(0, 60, 2)]
    for offset in [0, 8, *header_offsets, *rng.integers(0, len(content), 80).tolist()]:
        for trailer in (b"", bytes(20_000), rng.bytes(20_000)):
            truncated_path.write_bytes(content[:offset] + trailer)
            try:
                actual = [messages for _, messages in RecordedFlight(truncated_path).read_frames()]
            except WildfireError:
                actual = []
            assert actual == expected[: len(actual)]
            assert len(actual) >= sum(end <= offset for end in frame_ends)


def test_corrupt_chunk_or_missing_segment_loses_only_its_own_frames(tmp_path):
    write_recording(tmp_path, range(12), segment_bytes=30_000)
    first, second, *_ = paths = sorted(tmp_path.iterdir())
    segment_states = [read_states(shutil.copy(path, tmp_path / ".copy.mcap")) for path in paths]
    assert [index for states in segment_states for index in states] == list(range(12))
    content = bytearray(first.read_bytes())
    content[len(content) // 2] ^= 1
    first.write_bytes(content)
    second.unlink()
    states = read_states(tmp_path)
    lost_indices = {index for index, state in states.items() if state == CORRUPT_SEGMENT_REASON}
    assert lost_indices > set(segment_states[1])
    assert len(lost_indices - set(segment_states[1])) == 1
    assert list(read_states(first)) == list(range(12))


def test_file_and_directory_are_synced_without_further_writes(tmp_path, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.append(os.fstat(fd)), fsync(fd)))
    driver = McapSinkDriver(tmp_path / "a.mcap").write(map(make_observation, range(3)))
    wait_until(lambda: (tmp_path / "a.mcap").stat().st_size in [stat.st_size for stat in synced])
    assert tmp_path.stat().st_ino in [stat.st_ino for stat in synced]
    assert list(read_states(tmp_path)) == [0, 1, 2]
    driver.close()


@pytest.mark.alone
def test_sigkill_loses_under_one_second(tmp_path):
    source = write_image_pairs(tmp_path, 200)
    arguments = "--paced", "--view", "off", "--record", tmp_path / "rec", "--record-part-mb", 0.05
    with WfRunProcess(tmp_path, *source, *arguments, "--record-floor-gb", 0) as run:
        wait_until(lambda: len(run.read_records()) >= 20, lambda: run.console_output)
    flight = RecordedFlight(tmp_path / "rec")
    entries = [entry for entry, _ in flight.read_frames()]
    assert [entry.name for entry in entries[:3]] == [
        line["name"] for line in run.read_records()[:3]
    ]
    assert run.read_records()[-1]["time_s"] - entries[-1].captured_ns / 1e9 < 1
    assert abs(entries[-1].unix_ns - time.time_ns()) < 120e9
    assert "truncated" in flight.warnings[0]


def test_sigkill_after_the_last_write_loses_nothing_and_repair_adds_an_index(tmp_path):
    script = (
        "import os, pathlib, sys;"
        "from tests.support.recording import McapSinkDriver, make_observation;"
        "McapSinkDriver(pathlib.Path(sys.argv[1])).write(map(make_observation, range(3)));"
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == -9
    assert read_states(tmp_path) == dict.fromkeys(range(3), "ok")
    with pytest.raises(Exception):  # noqa: B017, PT011  Without an index, any error is possible.
        read_indexed_messages(tmp_path / "flight-0001.mcap")
    repaired_path = tmp_path / "repaired.mcap"
    assert "3 frames" in run_cli("run", "--replay", tmp_path, "--repair", repaired_path)
    assert len(read_indexed_messages(repaired_path)["/thermal", "foxglove.RawImage"]) == 3
    assert list(read_states(tmp_path)) == [0, 1, 2]  # The repaired copy adds no duplicates.


def test_frames_dropped_by_the_queue_are_marked_not_recorded(tmp_path):
    driver, started, released = McapSinkDriver(tmp_path), threading.Event(), threading.Event()

    def get_pose_blocking(pair):
        started.set()
        released.wait()
        return make_pose(0)

    queued_sink = QueuedSink(driver.sink, lossless=False)
    queued_sink.write(replace(make_observation(0), pose_lookup=PoseLookup(get_pose_blocking, None)))
    started.wait()
    for index in range(1, 8):
        queued_sink.write(make_observation(index))
    driver.stats.latest = make_observation(9)  # As if SIGTERM had discarded frames 8 and 9.
    released.set()
    queued_sink.request_close()
    assert queued_sink.join(60)
    expected = {index: "ok" if index in (0, 6, 7) else BACKLOG_REASON for index in range(10)}
    assert read_states(tmp_path) == expected
    times_ns = [entry.captured_ns for entry, _ in RecordedFlight(tmp_path).read_frames()]
    assert times_ns == [index * PERIOD_NS for index in range(10)]


def test_stale_live_frames_are_dropped_and_marked(tmp_path):
    driver, now_ns = McapSinkDriver(tmp_path, is_live=True), time.monotonic_ns()
    observations = [
        make_observation(index, time_ns=now_ns + offset_s * 10**9)
        for index, offset_s in enumerate((-2, 90, 91))
    ]
    driver.stats.latest = observations[-1]
    for queued in observations:
        driver.sink.write(queued)
    driver.close()
    assert read_states(tmp_path) == {0: BACKLOG_REASON, 1: "ok", 2: "ok"}


def test_low_free_space_pauses_recording_without_deleting_files(tmp_path, monkeypatch, caplog):
    disk_usage, driver = SimpleNamespace(), McapSinkDriver(tmp_path, min_free_gb=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage)
    sizes = []
    for index, free_gb in enumerate([2, 2, 0.99, 0.5, 1.01, 2, 0.9, 0.9]):
        disk_usage.free = free_gb * 1e9
        driver.write([make_observation(index)])
        sizes.append(sum(path.stat().st_size for path in tmp_path.iterdir()))
    with pytest.raises(WildfireError, match=LOW_SPACE_REASON):
        driver.close()
    assert sizes == sorted(sizes)
    assert sizes[2] == sizes[4]
    assert sizes[6] == sizes[7]
    assert caplog.text.count("NOT RECORDING") == 2
    assert list(read_states(tmp_path).values()) == ["ok", "ok", *[LOW_SPACE_REASON] * 3, "ok"]
    assert f"the run may have continued: {LOW_SPACE_REASON}" in caplog.text
    assert all(map(read_indexed_messages, tmp_path.iterdir()))


def test_low_free_space_does_not_stop_mask_output(tmp_path):
    arguments = "--record", tmp_path / "rec", "--record-floor-gb", 1e9, "--out", tmp_path / "out"
    assert "NOT RECORDING" in run_cli(
        "run", *write_image_pairs(tmp_path, 2), *arguments, exit_code=1
    )
    assert not list((tmp_path / "rec").iterdir())
    assert len(list(tmp_path.glob("out/masks/*"))) == 2


def test_write_error_is_retried_in_a_new_segment(tmp_path, monkeypatch):
    driver = McapSinkDriver(tmp_path).write([make_observation(0)])
    with monkeypatch.context() as patch, Path("/dev/full").open("wb") as full_device:
        patch.setattr(mcap_sink, "RETRY_INTERVAL_S", 0)
        os.dup2(full_device.fileno(), driver.sink._segment._file.fileno())
        with pytest.raises(OSError):  # noqa: PT011  Either write() or fsync() fails first.
            driver.write([make_observation(1)])
    driver.write([make_observation(2)]).close()
    assert read_states(tmp_path) == {0: "ok", 1: WRITE_ERROR_REASON, 2: "ok"}
    assert len(list(tmp_path.iterdir())) == 2


def test_file_sinks_stay_valid_on_a_full_disk_and_resume_afterward(tmp_path, monkeypatch):
    monkeypatch.setattr(mcap_sink, "RETRY_INTERVAL_S", 0)
    output_directory, driver = tmp_path / "out", McapSinkDriver(tmp_path / "rec")
    failure_counts = Counter()
    file_sinks = MaskDirectorySink(output_directory), OverlayVideoSink(output_directory)
    sinks = [*(open_sink(sink, rate_hz=1) for sink in file_sinks), driver.sink]
    paths = [output_directory / name for name in ("frames.jsonl", "overlay.mp4")]
    paths.append(tmp_path / "rec/flight-0001.mcap")
    for index in range(10):
        driver.stats.latest = latest = make_observation(index, time_ns=index * 10**9)
        for sink, path in zip(sinks, paths, strict=True):
            max_bytes = path.stat().st_size + 9 if index == 3 else 0
            try:
                with limit_file_size(max_bytes) if 3 <= index < 7 else nullcontext():
                    sink.write(latest)
            except (OSError, av.FFmpegError):
                failure_counts[sink.name] += 1
    for sink in sinks:
        sink.close()
    expected_indices, states = [0, 1, 2, 7, 8, 9], read_states(tmp_path / "rec")
    assert len(failure_counts) == 3
    assert [int(line["name"]) for line in read_frame_log(output_directory)] == expected_indices
    assert [index for index, state in states.items() if state == "ok"] == expected_indices
    assert len(list(tmp_path.glob("rec/*"))) == 2
    with av.open(output_directory / "overlay.part-0002.mp4") as video:
        assert sum(1 for _ in video.decode(video=0)) == 3
    video_sink = open_sink(OverlayVideoSink(output_directory, overwrite=True))
    video_sink.write(make_observation(0))
    video_sink.close()
    assert [path.name for path in output_directory.glob("*.mp4")] == ["overlay.mp4"]


@pytest.mark.parametrize(
    ("name", "expected_names"),
    [("rec", ["flight-0001.mcap", "flight-0002.mcap"]), ("rec/a.MCAP", ["a-0002.mcap", "a.MCAP"])],
)
def test_second_run_creates_a_separate_recording(tmp_path, monkeypatch, name, expected_names):
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    for frame_count in (1, 2):
        write_recording(tmp_path / name, range(frame_count))
    paths = sorted((tmp_path / "rec").iterdir())
    assert [path.name for path in paths] == expected_names
    assert sorted(len(read_states(path)) for path in paths) == [1, 2]
    output = run_cli("run", "--replay", tmp_path / "rec", exit_code=1)
    for expected in ("found 2", *expected_names):
        assert expected in output


def test_ambiguous_directory_error_counts_the_unlisted_flights(tmp_path):
    for _ in range(14):
        write_recording(tmp_path, [0])
    with pytest.raises(WildfireError, match=r"found 14.*flight-0014.mcap \(2 more not listed\)"):
        RecordedFlight(tmp_path)


def test_memory_use_is_constant_while_writing_and_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(mcap_sink, "_MAX_SEGMENT_CHUNKS", 20)
    driver, allocated_bytes = McapSinkDriver(tmp_path).write([make_observation(0)]), []
    tracemalloc.start()
    for start_index in (1, 101):
        driver.write(map(make_observation, range(start_index, start_index + 100)))
        gc.collect()
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    driver.close()
    tracemalloc.reset_peak()
    assert sum(1 for _ in RecordedFlight(tmp_path).read_frames()) == 201
    read_peak_bytes = tracemalloc.get_traced_memory()[1] - allocated_bytes[1]
    tracemalloc.stop()
    assert allocated_bytes[1] - allocated_bytes[0] < 20_000
    assert read_peak_bytes < 600_000


@pytest.mark.alone
def test_stalled_sink_does_not_block_shutdown_or_recording(tmp_path):
    script = (
        "import threading; from wildfire_edge import MaskDirectorySink;"
        "from wildfire_edge.runtime import sink; sink.STALL_TIMEOUT_S = 1;"
        "MaskDirectorySink.write = lambda *_: threading.Event().wait();"
        "from wildfire_edge.cli.run import app; app()"
    )
    arguments = (
        *write_image_pairs(tmp_path, 3),
        "--paced",
        "--view",
        "off",
        "--out",
        tmp_path / "out",
    )
    recording = "--record", tmp_path / "rec", "--record-floor-gb", "0"
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments, *recording], capture_output=True, timeout=60
    )
    assert process.returncode == 1, process.stderr
    assert b"masks: it is stalled" in process.stderr
    assert "ok" in read_states(tmp_path / "rec").values()
