"""ROS 1 and ROS 2 bags as feeds, in the library and through the commands."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.sources.ros_bags import (
    START_NS,
    STORAGE_FORMATS,
    create_compressed_image,
    create_fix,
    create_image,
    create_imu,
    create_message,
    write_bag,
)
from tests.support.helpers import read_frame_log, run_cli
from tests.support.sinks import make_frames
from wildfire_edge import Flag, Pairing, Rig, WildfireError, open_bag
from wildfire_edge.imaging.geometry import build_rgb_to_thermal_transform, get_pixel_centers
from wildfire_edge.imaging.image_io import encode_image
from wildfire_edge.simulation import Flight, SimulatedCamera

PERIOD_NS = 10**8
RGB_TOPIC, TIR_TOPIC = "/camera/image_raw", "/thermal/image_raw"


def create_entries(frame_count=6, get_rgb_stamp=lambda ns: ns, get_tir_stamp=lambda ns: ns):
    """Return entries of both cameras. RGB frames arrive more than a period after capture."""
    entries = []
    for index in range(frame_count):
        (rgb, celsius), time_ns = make_frames(index), START_NS + index * PERIOD_NS
        rgb_message = create_image(rgb[..., ::-1], "bgr8", get_rgb_stamp(time_ns))
        entries.append((RGB_TOPIC, time_ns + PERIOD_NS + 10**6, rgb_message))
        entries.append((TIR_TOPIC, time_ns, create_image(celsius, "32FC1", get_tir_stamp(time_ns))))
    return entries


def assert_pairs_are_original(path, frame_count=6):
    with open_bag(path) as feed:
        pairs = list(feed)
    assert len(pairs) == feed.length == frame_count
    for index, pair in enumerate(pairs):
        np.testing.assert_array_equal(pair.rgb, make_frames(index)[0])
        np.testing.assert_array_equal(pair.tir, make_frames(index)[1])
        assert pair.unix_ns == START_NS + index * PERIOD_NS
    assert feed.rate_hz == pytest.approx(10)
    assert not feed.is_realtime_capture


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_frames_are_paired_by_header_timestamp(tmp_path, storage):
    assert_pairs_are_original(write_bag(tmp_path / "flight", create_entries(), storage))


@pytest.mark.parametrize(("storage", "suffix"), [("mcap", ".mcap"), ("sqlite3", ".db3")])
def test_bag_opens_without_its_metadata_file(tmp_path, storage, suffix):
    path = write_bag(tmp_path / "flight", create_entries(), storage)
    assert_pairs_are_original(path / "metadata.yaml")
    (path / "metadata.yaml").unlink()
    assert_pairs_are_original(path)
    assert_pairs_are_original(path / f"flight{suffix}")


def test_sqlite_bag_without_message_definitions_opens(tmp_path):
    path = write_bag(tmp_path / "flight", create_entries(), "sqlite3")
    with closing(sqlite3.connect(path / "flight.db3")) as database:
        database.executescript(
            "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;"
            "ALTER TABLE topics DROP COLUMN type_description_hash;"
        )
    assert_pairs_are_original(path)


def test_directory_of_split_ros1_files_is_one_bag(tmp_path):
    entries = create_entries()
    write_bag(tmp_path / "flight_0", entries[:6], "ros1")
    write_bag(tmp_path / "flight_1", entries[6:], "ros1")
    assert_pairs_are_original(tmp_path)


@pytest.mark.parametrize("get_stamp", [lambda ns: ns - START_NS + 10**9, lambda ns: 0])
def test_headers_on_different_clocks_are_paired_by_receive_time(tmp_path, get_stamp, caplog):
    with open_bag(write_bag(tmp_path / "flight", create_entries(get_tir_stamp=get_stamp))) as feed:
        pairs = list(feed)
    assert sum(pair.has_frame("rgb") and pair.has_frame("tir") for pair in pairs) == 5
    assert all(Flag.CLOCK_ESTIMATED in pair.flags for pair in pairs)
    assert "different clocks" in caplog.text


def test_clock_reset_keeps_frames_in_order(tmp_path):
    def get_stamp(time_ns):
        return time_ns - 3600 * 10**9 * (time_ns >= START_NS + 3 * PERIOD_NS)

    with open_bag(write_bag(tmp_path / "flight", create_entries(6, get_stamp, get_stamp))) as feed:
        pairs = list(feed)
    assert [pair.captured_ns for pair in pairs] == [index * PERIOD_NS for index in range(6)]
    assert {pair.skew_ms for pair in pairs} == {0}


def write_topic_bag(tmp_path, encoding_by_topic):
    rgb, celsius = make_frames()
    messages = {
        "rgb8": create_image(rgb, "rgb8"),
        "jpeg": create_compressed_image(encode_image(rgb, ".jpg"), "jpeg"),
        "mono8": create_image(rgb[..., 0], "mono8"),
        "mono16": create_image(celsius.astype(np.uint16), "mono16"),
    }
    entries = [(topic, START_NS, messages[key]) for topic, key in encoding_by_topic.items()]
    return write_bag(tmp_path / "flight", [*entries, ("/fix", START_NS, create_fix(START_NS))])


@pytest.mark.parametrize(
    ("encoding_by_topic", "options", "expected"),
    [
        ({"/cam0": "rgb8", "/cam1": "mono16"}, {}, ["/cam0", "/cam1"]),
        ({"/a/compressed": "jpeg", "/ir/palette": "rgb8"}, {}, ["/a/compressed", "/ir/palette"]),
        ({"/a": "rgb8", "/a/compressed": "jpeg", "/depth/raw": "mono16"}, {}, ["/a"]),
        ({"/first": "rgb8", "/boson": "mono8"}, {}, ["/first", "/boson"]),
        ({"/l": "rgb8", "/r": "rgb8", "/tir": "mono8"}, {"rgb_topic": "r"}, ["/r", "/tir"]),
        ({"/cam0": "rgb8", "/cam1": "mono16"}, {"rgb_topic": "none"}, ["/cam1"]),
    ],
)
def test_topics_are_selected(tmp_path, caplog, encoding_by_topic, options, expected):
    caplog.set_level("INFO", "wildfire_edge")
    open_bag(write_topic_bag(tmp_path, encoding_by_topic), **options)
    assert [line.split()[3] for line in caplog.messages if " topic: " in line] == expected


@pytest.mark.parametrize(
    ("encoding_by_topic", "arguments", "expected"),
    [
        ({"/left": "rgb8", "/right": "jpeg"}, [], "ambiguous. Set --rgb-topic"),
        ({"/cam0": "rgb8", "/cam1": "mono8"}, [], "ambiguous. Set --tir-topic"),
        ({"/cam0": "rgb8"}, ["--tir-topic", "/cam1"], "--tir-topic is '/cam1', which is not found"),
        ({"/cam0": "rgb8"}, ["--rgb-topic", "none"], "to be a topic"),
        ({"/cam0": "rgb8"}, ["--rgb-topic", "/cam0", "--tir-topic", "/cam0"], "are both"),
        ({}, [], "no Image or CompressedImage messages"),
    ],
)
def test_topic_error_lists_the_topics(tmp_path, encoding_by_topic, arguments, expected):
    path = write_topic_bag(tmp_path, encoding_by_topic)
    output = run_cli("run", "--bag", path, *arguments, exit_code=1)
    assert expected in output
    assert all(topic in output for topic in encoding_by_topic)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "--rgb-topic", "/camera"], "--rgb-topic and --tir-topic need --bag"),
        (["run", "--bag", "a.bag", "--rgb", "cam0"], "Expected --bag without"),
        (["run", "--bag", "missing.bag"], "no file or directory at missing.bag"),
        (["run", "--bag", __file__], "a .bag, .mcap or .db3 file"),
        (["calibrate", "align", "--bag", "a.bag", "--rgb", "cam0"], "Expected --bag without"),
        (["calibrate", "align", "--tir-topic", "/thermal"], "need --bag"),
    ],
)
def test_conflicting_options_are_rejected(arguments, expected):
    assert expected in run_cli(*arguments, exit_code=1)


@pytest.mark.parametrize(
    ("storage", "command"), [("ros1", "rosbag reindex"), ("mcap", "mcap recover")]
)
def test_truncated_bag_names_the_repair_command(tmp_path, storage, command):
    path = write_bag(tmp_path / "flight", create_entries(), storage)
    file = path if path.is_file() else path / "flight.mcap"
    file.write_bytes(file.read_bytes()[:20_000])
    with pytest.raises(WildfireError, match=command):
        open_bag(path)


def test_corrupt_message_makes_the_run_incomplete(tmp_path):
    path = write_bag(tmp_path / "flight", create_entries(12), "sqlite3")
    with closing(sqlite3.connect(path / "flight.db3")) as database, database:
        database.execute("UPDATE messages SET data = substr(data, 1, 50) WHERE id = 24")
    output = run_cli("run", "--bag", path, "--out", tmp_path / "out", exit_code=1)
    assert "Cannot read the bag" in output
    assert "rgb_unreadable" in read_frame_log(tmp_path / "out")[-1]["flags"]


@pytest.mark.alone
def test_paced_bag_is_live_but_not_realtime_capture(tmp_path):
    with open_bag(
        write_bag(tmp_path / "flight", create_entries()), None, Pairing(paced=True)
    ) as feed:
        assert any(pair.has_frame("rgb") and pair.has_frame("tir") for pair in feed)
    assert feed.is_live
    assert not feed.is_realtime_capture


def test_run_maps_fire_with_mavros_poses(tmp_path):
    entries = create_entries()
    for time_ns in range(START_NS - 3 * PERIOD_NS // 2, START_NS + 8 * PERIOD_NS, PERIOD_NS):
        entries += [
            ("/uav/global_position/global", time_ns, create_fix(time_ns)),
            (
                "/uav/global_position/rel_alt",
                time_ns,
                create_message("std_msgs/Float64", data=100.0),
            ),
            ("/uav/imu/data", time_ns, create_imu(time_ns, yaw_deg=90)),
        ]
    path, map_path = write_bag(tmp_path / "flight", entries), tmp_path / "fires.geojson"
    run_cli("run", "--bag", path, "--map", map_path, "--mount", "0,-45,0", "--tir-fov", 40)
    features = [feature["properties"] for feature in json.loads(map_path.read_text())["features"]]
    (hot_spot,) = (feature for feature in features if feature["kind"] == "hot_spot")
    # Facing east and 45 degrees down from 100 m, the image's center is 100 m to the east.
    assert (hot_spot["longitude"] + 121.9) * 79_900 == pytest.approx(103, abs=4)
    assert (hot_spot["latitude"] - 44.2) * 111_100 == pytest.approx(2, abs=3)


def test_calibrate_aligns_a_bag(tmp_path):
    rgb_camera = SimulatedCamera((480, 360), 60)
    tir_camera = SimulatedCamera((320, 256), 45, mount_deg=(1.0, -1.5, 0.5))
    flight, entries = Flight(3, rgb_camera, tir_camera, light="day"), []
    for time_s in range(0, 24, 4):
        time_ns = START_NS + time_s * 10**9
        entries += [
            ("/rgb", time_ns, create_image(flight.shoot_rgb(time_s).pixels, "rgb8", time_ns)),
            ("/tir", time_ns, create_image(flight.shoot_tir(time_s).celsius, "32FC1", time_ns)),
        ]
    path = write_bag(tmp_path / "flight", entries, "ros1")
    run_cli("calibrate", "align", "--bag", path, "--out", tmp_path / "rig.yaml")
    points = get_pixel_centers(tir_camera.size)[::32, ::32]
    actual, expected = (
        build_rgb_to_thermal_transform(rig, rgb_camera.size, tir_camera.size).from_grid(points)
        for rig in (Rig.load(tmp_path / "rig.yaml"), flight.rig)
    )
    assert np.median(np.linalg.norm(actual - expected, axis=-1)) < 1
