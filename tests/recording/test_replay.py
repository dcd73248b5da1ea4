"""Round trips through `wf-run --record` and `wf-run --replay`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.helpers import read_frame_log, run_cli, write_modified_model
from tests.support.recording import (
    McapSinkDriver,
    make_frames,
    make_observation,
    make_pose,
    write_image_pairs,
    write_recording,
)
from wildfire_edge import Rig, observe, read_tir
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.health import Flag
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.imaging.palettes import get_palette_colors
from wildfire_edge.recording.reader import RecordedFlight
from wildfire_edge.recording.replay_feed import open_replay
from wildfire_edge.recording.schemas import HealthEntry
from wildfire_edge.sources.feed import Feed

RGB, CELSIUS = make_frames()
GRAY = (CELSIUS * 4).clip(0, 255).astype(np.uint8)
THERMAL_FRAME_BY_UNITS = {
    "centikelvin": ((CELSIUS.clip(0, 380) + 273.15) * 100).astype(np.uint16),
    "celsius": np.where(np.eye(32, 40), np.nan, CELSIUS).astype(np.float32),
    "scale=0.1": (CELSIUS * 10 - 300).astype(np.int16),
    "black-hot": ~GRAY,
    "ironbow": get_palette_colors("ironbow")[GRAY],
}
NO_MIN_FREE_SPACE = "--record-floor-gb", 0


def read_log_without_timings(output_directory):
    return [
        {key: value for key, value in entry.items() if not key.endswith("_ms")}
        for entry in read_frame_log(output_directory)
    ]


@pytest.mark.parametrize("units", THERMAL_FRAME_BY_UNITS)
def test_replay_reproduces_thermal_frames_and_units_exactly(tmp_path, units):
    image_path, mcap_path = tmp_path / "brûlé 1.tiff", tmp_path / "a.mcap"
    original, replayed = tmp_path / "original", tmp_path / "replayed"
    write_image(image_path, frame := THERMAL_FRAME_BY_UNITS[units])
    arguments = "--tir", image_path, "--tir-units", units, "--out", original
    run_cli("run", *arguments, "--record", mcap_path, *NO_MIN_FREE_SPACE)
    output = run_cli("run", "--replay", mcap_path, "--out", replayed)
    (pair,) = open_replay(mcap_path)
    assert pair.tir.dtype == frame.dtype
    assert pair.tir.tobytes() == frame.tobytes()
    assert read_log_without_timings(replayed) == read_log_without_timings(original)
    assert np.array_equal(*(read_tir(path / "masks/brûlé 1.png") for path in (original, replayed)))
    assert str(ThermalUnits.parse(units)) in output
    assert "Warning" not in output


def test_replay_restores_the_source_pair(tmp_path):
    units, flags = ThermalUnits.parse("kelvin"), frozenset({Flag.TIR_STILL, Flag.CLOCK_ESTIMATED})
    source = FramePair("not UTF-8 \udcff", RGB, CELSIUS.astype(">f8"), 7, -3.5, units, flags)
    source = replace(source, fov_deg=(70.0, 40.0))
    recorded = replace(make_observation(0), source_pair=source, unix_ns=12)
    McapSinkDriver(tmp_path).write([recorded]).close()
    feed = open_replay(tmp_path)
    (pair,) = feed
    assert pair.name == source.name
    assert pair.captured_ns == 7
    assert pair.unix_ns == 12
    assert pair.skew_ms == -3.5
    assert pair.tir_units == units
    assert pair.flags == flags
    assert pair.fov_deg == (70, 40)
    assert feed.pose_provider(pair) == make_pose(0)
    assert np.array_equal(pair.tir, CELSIUS)
    assert np.abs(pair.rgb.astype(int) - RGB).mean() < 10


def test_replay_uses_the_recorded_sensitivity_unless_overridden(tmp_path, scene):
    celsius = np.minimum(scene[1], 40)
    celsius[100:110, 100:110] = np.linspace(70, 80, 10)
    write_image(tmp_path / "embers.tiff", celsius)
    arguments = "--tir", tmp_path / "embers.tiff", "--hot-spot-c", 60, "--threshold", 0.9
    run_cli("run", *arguments, "--record", tmp_path / "a.mcap", *NO_MIN_FREE_SPACE)
    expected = {"threshold": 0.9, "min_area": 1, "hot_spot_c": 60, "tiles": "auto"}
    assert open_replay(tmp_path / "a.mcap").sensitivity == expected
    assert "1 hot spot" in run_cli("run", "--replay", tmp_path / "a.mcap")
    assert "hot spot" not in run_cli("run", "--replay", tmp_path / "a.mcap", "--hot-spot-c", 150)


def test_replay_can_override_wrong_thermal_units(tmp_path, segment):
    feed = Feed(iter([FramePair("0", RGB, CELSIUS + 273.15, 1)]), "both", None, 10)
    feed.is_live = True
    McapSinkDriver(tmp_path / "a.mcap").write(observe(segment, feed)).close()
    arguments = "run", "--replay", tmp_path / "a.mcap"
    assert "tir_unreadable" in run_cli(*arguments, exit_code=1)
    assert "1 hot spot" in run_cli(*arguments, "--tir-units", "kelvin")


@pytest.mark.parametrize("pacing", [(), ("--paced", "--view", "off")])
def test_replay_drives_all_outputs_and_reports_gaps_as_blind(tmp_path, pacing):
    observations = [make_observation(index, time_ns=index * 4 * 10**8) for index in (0, 2, 3)]
    McapSinkDriver(tmp_path / "rec", segment_bytes=1).write(observations).close()
    outputs = "--out", tmp_path / "out", "--map", tmp_path / "map.geojson"
    output = run_cli("run", "--replay", tmp_path / "rec", *outputs, *pacing)
    assert "The model differs: recorded with bfcnet-nano-640x512-aaaaaaaaaaaa" in output
    entries = {entry["name"]: entry for entry in read_frame_log(tmp_path / "out")}
    if not pacing or "000001" in entries:  # Paced playback may drop it on a slow machine.
        gap = entries["000001"]
        assert gap["state"] == "blind"
        assert gap["fire_pixels"] is None
        assert "not_recorded" in gap["flags"]
        assert not any(flag.endswith("lost") for flag in gap["flags"])
    elapsed_s = entries["000003"]["time_s"] - entries["000000"]["time_s"]
    assert elapsed_s == pytest.approx(1.2, abs=1e-5)
    features = json.loads((tmp_path / "map.geojson").read_text())["features"]
    spot = next(
        feature["properties"] for feature in features if feature["properties"]["kind"] == "hot_spot"
    )
    assert (spot["latitude"], spot["longitude"]) == pytest.approx((44, -121), abs=1e-4)


def test_header_has_the_rig_without_credentials_and_identifies_the_model(tmp_path):
    rig = Rig().replace_fields(
        rgb={"source": "rtsp://pilot:hunter2@127.0.0.1/a"}, mount={"pitch_deg": -90}
    )
    rig.save(tmp_path / "rig.yaml")
    arguments = *write_image_pairs(tmp_path, 1), "--rig", tmp_path / "rig.yaml", "--tir-fov", 32
    run_cli("run", *arguments, "--record", tmp_path / "rec", *NO_MIN_FREE_SPACE)
    flight = RecordedFlight(tmp_path / "rec")
    assert flight.rig.mount == rig.mount
    assert flight.rig.tir.fov_deg == 32
    assert "hunter2" not in flight.header.model_dump_json()
    other_model = write_modified_model(tmp_path / "other.onnx", source_sha256="b" * 64)
    assert "model differs" in run_cli("run", "--replay", tmp_path / "rec", "--model", other_model)


def test_replay_reads_format_version_1(tmp_path):
    """Never regenerate format-1.mcap: it represents users' existing recordings."""
    run_cli("run", "--replay", Path(__file__).with_name("format-1.mcap"), "--out", tmp_path)
    entries = read_frame_log(tmp_path)
    assert [entry["state"] for entry in entries] == ["ok", "degraded", "blind", "blind", "ok"]
    assert "not_recorded" in entries[2]["flags"]
    assert entries[4]["time_s"] == 0.4
    assert entries[0]["hot_spots"][0]["peak_c"] == pytest.approx(CELSIUS.max(), abs=0.1)


def test_invalid_arguments_and_files_give_specific_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_recording(tmp_path / "a.mcap", [0])
    Path("empty").mkdir()
    Path("notes.txt").write_text("no recording")
    Path("r.html").write_text("existing")
    newer = McapSinkDriver(tmp_path / "newer.mcap")
    newer.sink._header = newer.sink._header.model_copy(update={"version": 2})
    newer.write([make_observation(0)]).close()
    with monkeypatch.context() as patch:
        patch.setattr(HealthEntry, "serialize", lambda _: b'{"state":"ok","index":0,"name":"../x"}')
        write_recording(tmp_path / "edited.mcap", [0])
    for arguments, expected in {
        "--replay nowhere": "There is no recording at nowhere",
        "--replay empty": "there is none in empty",
        "--replay notes.txt": "notes.txt is not one",
        "--replay newer.mcap": "format version 2",
        "--replay edited.mcap --out out": "without a directory",
        "--replay a.mcap --rgb cam0 --max-skew-ms 9": "without --rgb or --max-skew-ms",
        "--replay a.mcap --report r.html": "--overwrite",
        "--replay a.mcap --report a.mcap --overwrite": "a .html file",
        "--replay a.mcap --repair a.mcap": "a new name",
        "--replay a.mcap --repair b.mcap --out out": "found --out",
        "--repair b.mcap": "no --replay",
        "--demo --record notes.txt": "is another file",
        "--demo --record rec --record-floor-gb inf": "--record-floor-gb must be finite",
    }.items():
        assert expected in run_cli("run", *arguments.split(), exit_code=1), arguments
    assert Path("r.html").read_text() == "existing"
    assert not Path("out").exists()
