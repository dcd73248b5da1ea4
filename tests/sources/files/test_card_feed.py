"""Opening a memory card: listing, pairing, and the isolation of its photos and videos."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.file_poses import FIRE_POSITION_M, render_celsius
from tests.support.flir_files import write_flir_rjpeg
from tests.support.helpers import read_frame_log, run_cli, write_video
from tests.support.mapping import to_local_meters
from tests.support.memory_cards import (
    PARROT_XMP,
    format_skydio_xmp,
    render_palette,
    render_rgb,
    write_dji_pair,
    write_tagged_image,
    write_thermal_video,
)
from wildfire_edge import Rig, Segmenter, WildfireError, observe, open_card, open_feed
from wildfire_edge.core.pose import NoPose
from wildfire_edge.sources.files.card_pairing import pair_files
from wildfire_edge.sources.files.media_file import PhotoFile

CARD = Path("card")
DJI = CARD / "DCIM/DJI_001"


def list_pairs(feed):
    return [(pair.name, pair.stream.cameras) for pair in feed]


def get_skipped_names(feed):
    return {file.path.name for file in feed.skipped_files}


def write_autel_capture(directory, number, index):
    write_tagged_image(directory / f"MAX_{number:04d}.JPG", render_rgb(), index, make="Autel")
    palette_path = directory / f"IRX_{number:04d}.jpg"
    write_tagged_image(palette_path, render_palette(index), index, make="Autel")
    decikelvin = ((render_celsius(index) + 273.15) * 10).astype(np.uint16)
    Image.fromarray(decikelvin).save(palette_path.with_suffix(".TIFF"))
    palette_path.with_suffix(".irg").write_bytes(bytes(64))


def write_skydio_capture(directory, number, index):
    for offset, source, suffix, pixels in [
        (0, "COLOR", ".JPG", render_rgb()),
        (1, "INFRARED", ".JPG", render_palette(index)),
        (2, "INFRARED", "_R.TIFF", render_celsius(index).astype(np.float32)),
    ]:
        path = directory / f"S{1000000 + number + offset}{suffix}"
        write_tagged_image(path, pixels, index, format_skydio_xmp(source), "Skydio")


def write_mixed_card():
    write_dji_pair(DJI, 1, 0)
    write_thermal_video(DJI / "DJI_0002_T.MP4", range(4))
    write_thermal_video(DJI / "DJI_0003_T.MP4", range(4))
    write_tagged_image(DJI / "DJI_0004_Z.JPG", render_rgb((240, 136)), 1)
    write_autel_capture(CARD / "DCIM/100MEDIA", 1, 2)
    write_skydio_capture(CARD / "DCIM/100SKYDO", 1, 3)
    celsius = render_celsius(4).astype(np.float32)
    write_tagged_image(CARD / "DCIM/101MEDIA/P0010001.TIFF", celsius, 4, PARROT_XMP, "Parrot")


def read_features(path, *kinds):
    features = json.loads(Path(path).read_text())["features"]
    return [feature["properties"] for feature in features if feature["properties"]["kind"] in kinds]


def test_wf_run_maps_one_fire_from_a_card_of_four_manufacturers():
    write_mixed_card()
    output = run_cli("run", CARD, "--map", "map.geojson", "--report", "flight.html")
    (hot_spot,) = read_features("map.geojson", "hot_spot")
    position_m = to_local_meters(hot_spot["latitude"], hot_spot["longitude"])
    assert position_m == pytest.approx(FIRE_POSITION_M, abs=1.5)
    assert hot_spot["peak_c"] == pytest.approx(300, abs=0.2)
    assert hot_spot["frames"] == 12  # Four photos, and two videos of four frames.
    assert not read_features("map.geojson", "unplaced_fire", "unmapped_frames")
    assert "Skipped 2: The same capture has a radiometric file." in output
    assert "IRX_0001.jpg" in output
    assert Path("flight.html").is_file()


def test_card_results_equal_those_of_each_capture_alone():
    write_mixed_card()

    def summarize_observation(observation):
        result = observation.result
        ages = [(track.frames, track.confirmed) for track in observation.tracks]
        mask = result.mask.tobytes()
        return result.flags, result.tir_units, mask, observation.is_tracked, ages, observation.pose

    with Segmenter() as segmenter:
        observations = list(observe(segmenter, open_card(CARD)))
    actual = [
        summarize_observation(observation)
        for observation in observations
        if observation.pair.name.startswith("DJI")
    ]
    expected = []
    for rgb, tir in [
        ("1_W.JPG", "1_T.TIFF"),
        (None, "2_T.MP4"),
        (None, "3_T.MP4"),
        ("4_Z.JPG", None),
    ]:
        feed = open_feed(*(name and DJI / f"DJI_000{name}" for name in (rgb, tir)))
        with Segmenter() as segmenter:
            expected += map(summarize_observation, observe(segmenter, feed))
    assert actual == expected
    times_ns = [observation.time_ns for observation in observations]
    assert times_ns == sorted(set(times_ns))
    assert len(observations) == open_card(CARD).length


def test_card_from_real_files_gives_one_map_with_one_command(real_data):
    for source, destination in {
        "formats/failing/autel-card": "DCIM/100MEDIA",
        "formats/failing/embedded-subtitles": "DCIM/DJI_001",
        "formats/failing/digital-zoom": "DCIM/DJI_002",
        "formats/radiometric-jpeg": "DCIM/101MEDIA",
        "evaluate-only/flame3": "flame3",
    }.items():
        shutil.copytree(real_data / source, CARD / destination)
    output = run_cli("run", CARD, "--map", "map.geojson", "--report", "a.html", "--out", "out")
    records = {record["name"]: record for record in read_frame_log(Path("out"))}
    assert "photos: 10, videos: 2, of which with both cameras: 6" in output
    assert "Skipped 6: The same capture has a radiometric file." in output
    assert records["100MEDIA-MAX_0001"]["hot_spots"][0]["peak_c"] > 300
    assert records["flame3-willamette_1"]["hot_spots"]
    fires = read_features("map.geojson", "fire", "hot_spot")
    assert fires
    for fire in fires:  # Only the video with a subtitle track and no zoom can be geolocated.
        assert fire["first_frame"][:8] == fire["last_frame"][:8] == "DJI_001-"
        assert (fire["latitude"], fire["longitude"]) == pytest.approx((45, -120), abs=1e-3)
    assert "FIRE WAS SEEN BUT NOT PLACED" in output


@pytest.mark.parametrize("open_directory", [open_card, lambda path: open_feed(path, path)])
def test_autel_directory_gives_pairs_from_its_tiffs(open_directory):
    for number in (1, 2):
        write_autel_capture(CARD, number, number)
    with Segmenter() as segmenter:
        observations = list(observe(segmenter, open_directory(CARD)))
    assert [observation.pair.name for observation in observations] == ["MAX_0001", "MAX_0002"]
    for observation in observations:
        assert observation.pair.has_frame("rgb")
        assert observation.result.hot_spots[0].peak_c == pytest.approx(300, abs=0.2)


def test_flir_card_prefers_radiometric_files_and_pairs_by_stem():
    CARD.mkdir()
    for stem in ("20260801_120000", "20260801_120005"):
        Image.fromarray(render_rgb()).save(CARD / f"{stem}.JPG")
        Image.fromarray(render_palette(0)).save(CARD / f"{stem}_8b.JPG")
    write_flir_rjpeg(CARD / "20260801_120005_R.JPG", render_celsius(0))
    feed = open_card(CARD)
    assert [(pair.stream.cameras, pair.tir.dtype) for pair in feed] == [
        ("both", np.uint8),
        ("both", np.float32),
    ]
    assert get_skipped_names(feed) == {"20260801_120005_8b.JPG"}


def test_equal_file_numbers_are_not_paired_if_their_capture_times_differ():
    write_autel_capture(CARD, 1, 4)
    (CARD / "MAX_0001.JPG").rename(CARD / "MAX_0002.JPG")
    write_tagged_image(CARD / "MAX_0001.JPG", render_rgb(), 0, make="Autel")
    unpaired, paired = open_card(CARD)
    assert list_pairs([unpaired, paired]) == [("MAX_0001", "rgb"), ("MAX_0002", "both")]
    assert paired.fov_deg == pytest.approx((46.8, 46.8), abs=0.1)  # The TIFF itself has no EXIF.


def test_directory_name_determines_the_camera_of_a_file_named_after_a_drone_model():
    write_tagged_image(CARD / "rgb/m30t.jpg", render_rgb(), 0)
    write_tagged_image(CARD / "thermal/m30t.jpg", render_palette(0), 0)
    assert list_pairs(open_card(CARD)) == [("m30t", "both")]


def test_videos_are_paired_by_name_and_classified_by_size():
    write_thermal_video(DJI / "DJI_0001_T.MP4", range(2))
    write_video(DJI / "DJI_0001_V.MP4", [render_rgb()] * 2, 10, codec="libx264")
    write_video(DJI / "S1000007.MP4", [render_rgb((320, 180))], 10, codec="libx264")
    write_video(DJI / "S1000008.MP4", [render_rgb((320, 256)) * 0], 10, codec="libx264")
    cameras = [cameras for _, cameras in list_pairs(open_card(CARD))]
    assert cameras == ["both", "both", "rgb", "tir"]


def test_radiometric_video_supersedes_the_palette_video_and_uses_its_subtitles():
    write_thermal_video(CARD / "flight_ir.MP4", range(2))
    counts = [(render_celsius(index) * 50 + 5000).astype(np.uint16) for index in range(2)]
    write_video(CARD / "flight_thermal.mkv", counts, 10)
    feed = open_card(CARD)
    actual = [(pair.tir.dtype, feed.pose_provider(pair).above_takeoff_m) for pair in feed]
    assert actual == [(np.uint16, 100)] * 2
    assert get_skipped_names(feed) == {"flight_ir.MP4"}


def test_videos_of_different_durations_are_not_paired():
    write_thermal_video(CARD / "IRX_0001.MP4", [0])
    write_video(CARD / "MAX_0001.MP4", [render_rgb()] * 3, 1, codec="libx264")
    assert {cameras for _, cameras in list_pairs(open_card(CARD))} == {"rgb", "tir"}


@settings(max_examples=50, deadline=None)
@given(st.sets(st.tuples(st.sampled_from("ab"), st.integers(0, 4), st.sampled_from("WZT"))))
def test_pair_files_uses_each_file_once_and_pairs_equal_numbers(keys):
    key_by_path = {Path(f"{key[0]}/DJI_{key[1]:04d}_{key[2]}.JPG"): key for key in keys}
    captures = pair_files([PhotoFile(path) for path in key_by_path])
    groups = [[key_by_path[file.path] for file in (c.rgb, c.tir) if file] for c in captures]
    assert sorted(key for group in groups for key in group) == sorted(keys)
    assert {tuple(group) for group in groups if len(group) == 2} == {
        (key, (*key[:2], "T")) for key in keys if key[2] == "W" and (*key[:2], "T") in keys
    }


def test_card_lists_every_skipped_file_and_names_results_uniquely():
    for parent in ("first", "second"):
        write_dji_pair(CARD / parent / "DJI_001", 1, 0)
    skipped_names = {"a.DNG", "a.LRF", "a.SRT", "log.csv", "._a.JPG", "DJI_0001_S.JPG", "mask.png"}
    for name in skipped_names:
        (CARD / name).write_text("time,height\n")
    (CARD / "first/loop").symlink_to(CARD.resolve())
    run_cli("run", CARD, "--out", CARD / "results")
    feed = open_card(CARD)
    assert get_skipped_names(feed) == {*skipped_names, "loop", "results"}
    assert [name for name, _ in list_pairs(feed)] == ["DJI_001-DJI_0001_W", "DJI_001-DJI_0001_W~2"]


def test_unreadable_files_are_blind_and_do_not_stop_the_card():
    write_dji_pair(DJI, 5, 0)
    (DJI / "DJI_0001_T.MP4").write_bytes(bytes(100))
    (DJI / "DJI_0002_W.JPG").write_bytes(b"\xff\xd8")
    Image.fromarray(render_rgb((4, 4))[:2]).save(DJI / "DJI_0003_W.PNG")
    os.mkfifo(DJI / "DJI_0004_W.JPG")
    output = run_cli("run", CARD, "--out", "out", exit_code=1)
    is_blind = {
        record["name"][-3:]: record["state"] == "blind" for record in read_frame_log(Path("out"))
    }
    assert is_blind == {"1_T": True, "2_W": True, "3_W": True, "4_W": True, "5_W": False}
    assert "moov" in output


def test_tir_units_apply_only_to_compatible_files_without_embedded_units():
    write_dji_pair(CARD, 1, 0)
    write_autel_capture(CARD, 2, 0)
    Image.fromarray(((render_celsius(0) + 273.15) * 100).astype(np.uint16)).save(CARD / "x.tiff")
    Image.fromarray(render_palette(0)).save(CARD / "y_ir.png")
    run_cli("run", CARD, "--tir-units", "centikelvin", "--out", "out")
    *radiometric, palette = read_frame_log(Path("out"))
    peaks_c = [record["hot_spots"][0]["peak_c"] for record in radiometric]
    assert peaks_c == pytest.approx([300] * 3, abs=0.2)
    assert palette["state"] != "blind"


def test_zoom_camera_is_not_geolocated_with_the_wide_cameras_field_of_view():
    for view in "WZ":
        write_tagged_image(CARD / f"DJI_0001_{view}.JPG", render_rgb(), 0)
    feed = open_card(CARD, Rig().with_camera("rgb", fov_deg=70))
    assert [isinstance(feed.pose_provider(pair), NoPose) for pair in feed] == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "no file or directory"),
        (["empty"], "convert it to JPEG"),
        ([CARD, "--rgb", "cam0"], "with --rgb"),
        ([CARD, "--paced"], "--paced"),
        ([CARD, "--record", "flights"], "Omit --record"),
    ],
)
def test_wf_run_rejects_invalid_card_arguments(arguments, message):
    write_dji_pair(CARD, 1, 0)
    Path("empty").mkdir()
    Path("empty/a.dng").touch()
    assert message in run_cli("run", *arguments, exit_code=1)


def test_open_card_rejects_an_empty_path():
    with pytest.raises(WildfireError, match="non-empty"):
        open_card("")


@pytest.mark.parametrize("separator", ["\n", "\r", "\u2028", "\x85"])
def test_line_break_in_a_file_name_cannot_forge_an_output_line(separator):
    CARD.mkdir()
    Image.fromarray(render_rgb()).save(CARD / f"a{separator}forged: ok.jpg")
    (CARD / f"b{separator}forged: ok.jpg").write_bytes(b"damaged")
    (CARD / f"c{separator}forged: ok.txt").touch()
    for arguments in ([CARD], ["--rgb", CARD]):
        lines = run_cli("run", *arguments, exit_code=1).splitlines()
        assert any("forged" in line for line in lines)
        assert not any(line.strip().startswith("forged") for line in lines)
