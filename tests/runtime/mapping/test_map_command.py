"""`wf-run --map` with poses from subtitles and photos, and the GeoJSON file that it writes."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.elevation_files import write_terrain
from tests.support.file_poses import (
    FIRE_POSITION_M,
    FRAME_SPACING_M,
    format_cue,
    render_celsius,
    write_photo,
)
from tests.support.helpers import run_cli, write_video
from tests.support.mapping import get_properties, location_to_meters, to_local_meters
from tests.support.sinks import open_sink
from wildfire_edge import Observation, Pairing, Rig, observe, open_feed
from wildfire_edge.core.frames import FramePair
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation.tir_render import to_centikelvin
from wildfire_edge.sinks.maps import base, geojson


@pytest.fixture
def video(tmp_path):
    frames = [to_centikelvin(render_celsius(index)) for index in range(3)]
    (tmp_path / "DJI_0001_T.SRT").write_text("".join(map(format_cue, range(3))))
    return write_video(tmp_path / "DJI_0001_T.mkv", frames, 10)


def run_map(path, *options):
    """Return the FeatureCollection and the console output."""
    output = run_cli("run", "--backend", "cpu", "--map", path, *options)
    return json.loads(path.read_text()), output


def compute_error_m(collection):
    (spot,) = get_properties(collection, "hot_spot")
    return np.linalg.norm(to_local_meters(spot["latitude"], spot["longitude"]) - FIRE_POSITION_M)


def test_map_uses_the_sidecar_subtitles_of_a_video(video, tmp_path):
    source = "--tir", video, "--tir-units", "centikelvin"
    collection, output = run_map(tmp_path / "a.geojson", *source)
    assert compute_error_m(collection) < 0.5
    (spot,) = get_properties(collection, "hot_spot")
    assert spot["pose_source"] == "srt"
    assert spot["last_time"] == "2026-08-01T12:00:00.200"
    assert "incidents: 1" in output


def test_map_options_supply_values_missing_from_the_subtitles(video, tmp_path):
    srt_path = tmp_path / "other.srt"
    srt_path.write_text("".join(format_cue(index, angles="") for index in range(3)))
    source = ("--tir", video, "--tir-units", "centikelvin", "--srt", srt_path)
    collection, output = run_map(tmp_path / "a.geojson", *source)
    assert {feature["geometry"] for feature in collection["features"]} == {None}
    assert "FIRE WAS SEEN BUT NOT PLACED in 3 of 3 frames" in output
    assert "--heading" in output
    options = ("--heading", 30, "--mount", "0,-85,0", "--ground-elevation", 812.5)
    collection, _ = run_map(tmp_path / "b.geojson", *source, *options)
    assert compute_error_m(collection) < 0.5
    properties = collection["features"][0]["properties"]
    assert properties["ground_height_m"] == 812.5
    assert properties["ground_source"] == "stated, above sea level"


def test_map_intersects_rays_with_the_elevation_model(video, tmp_path):
    # The video was rendered 100 m above the fire, on ground that slopes through it.
    dem = write_terrain(tmp_path / "dem/a.tif", lambda east_m, _: 700 + 0.3 * (east_m - 12))
    source = "--tir", video, "--tir-units", "centikelvin", "--dem", dem.parent
    collection, output = run_map(tmp_path / "a.geojson", *source, "--takeoff-elevation", 700)
    assert compute_error_m(collection) < 0.5
    assert get_properties(collection, "hot_spot")[0]["ground_source"] == "elevation model"
    assert "the elevation model dem" in output
    collection, output = run_map(tmp_path / "b.geojson", *source)  # abs_alt is 112 m too high.
    assert (
        2
        < compute_error_m(collection)
        < get_properties(collection, "hot_spot")[0]["error_radius_m"]
    )
    assert "Set --takeoff-elevation" in output


def test_thermal_tiffs_inherit_the_rgb_photos_pose_but_not_its_field_of_view(tmp_path):
    for index in range(2):
        write_photo(tmp_path / f"rgb/DJI_{index}_W.JPG", index)
        write_image(tmp_path / f"tir/DJI_{index}_T.tiff", render_celsius(index).astype(np.float32))
    source = ("--rgb", tmp_path / "rgb", "--tir", tmp_path / "tir")
    assert "--tir-fov" in run_map(tmp_path / "a.geojson", *source)[1]
    assert compute_error_m(run_map(tmp_path / "b.geojson", *source, "--tir-fov", 47.3)[0]) < 0.5


@pytest.mark.parametrize("paced", [False, True])
@pytest.mark.parametrize("kind", ["video", "photos"])
def test_file_poses_are_unaffected_by_pacing_and_time_offset(video, tmp_path, kind, paced):
    for index in range(3):
        write_photo(tmp_path / f"photos/{index}.jpg", index)
    rig = Rig().with_camera("tir", time_offset_ms=-70)
    source = video if kind == "video" else tmp_path / kind
    with open_feed(None, source, rig, Pairing(paced=paced)) as feed:
        poses = [feed.pose_provider(pair) for pair in feed if pair.has_frame("tir")]
    indices = [location_to_meters(pose)[0] / FRAME_SPACING_M for pose in poses]
    assert indices == pytest.approx(np.round(indices), abs=0.02)
    assert round(indices[-1]) == 2  # A paced feed may drop the earlier frames.
    assert len(set(np.round(indices))) == len(indices)


def test_invalid_subtitles_are_an_error_only_if_requested_explicitly(video, segment):
    srt_path = video.with_suffix(".SRT")
    srt_path.write_bytes(bytes(range(256)))
    assert "SRT" not in run_cli("run", "--backend", "cpu", "--tir", video)
    assert "holds no position" in next(observe(segment, open_feed(None, video))).pose.reason
    assert "has none" in run_cli("run", "--tir", video, "--srt", srt_path, exit_code=1)


def test_map_numbers_files_in_a_directory_and_does_not_overwrite_a_file(video, tmp_path):
    arguments = ("run", "--backend", "cpu", "--tir", video, "--max-frames", 1, "--map")
    for _ in range(2):
        run_cli(*arguments, tmp_path / "maps")
    first, second = sorted((tmp_path / "maps").iterdir())
    assert [first.name, second.name] == ["map-0001.geojson", "map-0002.geojson"]
    first.write_text("existing")
    assert "--overwrite" in run_cli(*arguments, first, exit_code=1)
    assert first.read_text() == "existing"
    run_cli(*arguments, first, "--overwrite")
    assert json.loads(first.read_text())["wildfire_edge"]["version"] == 1


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--mount", "down"), "three numbers"),
        (("--mount", "0,-120,0"), "pitch_deg"),
        (("--tir-fov", 0), "between 0 and 180"),
        (("--pose-error", "1,-1,1"), "0 or more"),
        (("--ground-height", "nan"), "--ground-height"),
        (("--ground-height", 1, "--ground-elevation", 1), "got both"),
        (("--map", "fires.kml"), ".geojson"),
    ],
)
def test_map_rejects_invalid_options(video, tmp_path, monkeypatch, options, expected_message):
    monkeypatch.chdir(tmp_path)
    arguments = ("run", "--backend", "cpu", "--tir", video, "--map", "a.geojson")
    assert expected_message in run_cli(*arguments, *options, exit_code=1)
    assert not (tmp_path / "a.geojson").exists()


def test_map_locates_the_demos_hot_spots(tmp_path):
    collection, _ = run_map(tmp_path / "a.geojson", "--demo", "--max-frames", 1)
    spots = get_properties(collection, "hot_spot")
    assert spots
    for spot in spots:
        assert np.abs(to_local_meters(spot["latitude"], spot["longitude"])).max() < 75


def test_geojson_sink_saves_periodically_and_recovers_from_write_errors(
    tmp_path, monkeypatch, segment
):
    clock, path = SimpleNamespace(now_s=0.0), tmp_path / "card/fires.geojson"
    fake_time = SimpleNamespace(monotonic=lambda: clock.now_s, thread_time=lambda: 0)
    monkeypatch.setattr(base, "time", fake_time)
    path.parent.write_text("not a directory")
    sink, result = open_sink(geojson.GeoJsonSink(path), is_live=True), segment()
    observations = (Observation(FramePair(""), result, 0, index=index) for index in range(5))
    for _ in range(2):
        with pytest.raises(NotADirectoryError):
            sink.write(next(observations))
    path.parent.unlink()
    frame_counts = []
    for now_s in (3, 4, 6):
        clock.now_s = now_s
        sink.write(next(observations))
        frame_counts.append(json.loads(path.read_text())["wildfire_edge"]["frames"])
    assert frame_counts == [3, 3, 5]
