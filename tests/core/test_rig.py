"""Tests for the rig file, and for the options that use it."""

from pathlib import Path

import pytest

from tests.support.helpers import run_cli
from wildfire_edge import Rig, ThermalUnits, WildfireError
from wildfire_edge.cli.options.sources import SourceOptions
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation import Flight
from wildfire_edge.sources.factory import resolve_sources
from wildfire_edge.sources.live.v4l2_devices import find_persistent_path

RIG_V1_YAML = """\
version: 1
rgb:
  resolution: [1920, 1080]
  lens: {fx: 1480, fy: 1480, cx: 959.5, cy: 539.5, distortion: [-0.06, 0, 0, 0]}
tir:  # a Boson, up to 140 °C
  resolution: [640, 512]
  time_offset_ms: -35
  units: centikelvin, ceiling=140
tir_to_rgb: [[1.9, 0, 350], [0, 1.9, 52], [1e-6, 0, 1]]
"""
POSE_YAML = "pose: {rotation: [[1, 0, 0], [0, 1, 0], [0, 0, 1]], translation_m: [0.05, 0, 0]}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_load_accepts_editor_encodings_and_newlines(tmp_path, encoding, newline):
    (tmp_path / "rig.yaml").write_text(RIG_V1_YAML, encoding, newline=newline)
    rig = Rig.load(tmp_path / "rig.yaml")
    assert rig.tir.units == ThermalUnits(scale=0.01, offset=-273.15, ceiling=140)
    assert rig.tir.time_offset_ms == -35
    assert rig.rgb.lens.fx == 1480
    assert rig.tir_to_rgb[2][0] == 1e-6


def test_load_converts_quoted_numbers(tmp_path):
    (tmp_path / "rig.yaml").write_text('version: "1"\nrgb: {time_offset_ms: "-35"}')
    assert Rig.load(tmp_path / "rig.yaml").rgb.time_offset_ms == -35


def test_load_accepts_documented_example(tmp_path):
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text("utf-8")
    (tmp_path / "rig.yaml").write_text(page.partition("```yaml")[2].partition("```")[0])
    assert Rig.load(tmp_path / "rig.yaml").tir.profile == "boson"


def test_camera_names_resolve_to_rig_sources():
    rig = Rig(rgb={"source": "/dev/a", "name": "cam0"}, tir={"source": "/dev/b", "name": "cam1"})
    assert (
        resolve_sources(None, None, rig)
        == resolve_sources("cam0", "cam1", rig)
        == ("/dev/a", "/dev/b")
    )
    assert resolve_sources("cam2", None, rig) == ("cam2", None)
    with pytest.raises(WildfireError, match="Swap `rgb` and `tir`"):
        resolve_sources("cam1", "cam0", rig)


def test_run_command_uses_rig_sources(tmp_path, scene):
    write_image(tmp_path / "hot.tiff", scene[1])
    Rig(tir={"source": str(tmp_path / "hot.tiff")}).save(tmp_path / "rig.yaml")
    assert "1 with fire" in run_cli("run", "--rig", tmp_path / "rig.yaml")


def test_find_persistent_path_prefers_serial_number_to_port(tmp_path):
    for link, node in [("by-id/boson", "video2"), ("by-path/1", "video2"), ("by-path/2", "video4")]:
        (tmp_path / link).parent.mkdir(exist_ok=True)
        (tmp_path / link).symlink_to(f"../{node}")
    paths = [find_persistent_path(tmp_path / f"video{number}", tmp_path) for number in (2, 4, 6)]
    assert paths == [tmp_path / "by-id/boson", tmp_path / "by-path/2", None]


def test_save_and_load_round_trip(tmp_path):
    rig = Flight(0).rig
    rig.save(tmp_path / "rig.yaml")
    assert Rig.load(tmp_path / "rig.yaml") == rig


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("time_offset_ms", "time_offset", "tir.time_offset: unknown key"),
        ("fx: 1480", "fx: -1", "rgb.lens.fx: Input should be greater than 0"),
        ("-35", ".nan", "tir.time_offset_ms: Input should be a finite"),
        ("[-0.06, 0, 0, 0]", "[0.1]", "found 1"),
        ("[0, 1.9, 52]", "[1.9, 0, 350]", "cannot be inverted"),
        ("  resolution: [640, 512]\n", "", "tir.resolution: required"),
        ("version: 1", "version: 2", "Upgrade wildfire-edge"),
        ("version: 1", "", "needs the line 'version: 1'"),
        ("rgb:\n", "tir:\n", "line 5: .*duplicate key .tir."),
        ("  units", "\tunits", "line 8"),
        ("version: 1", "#" * 300_000, "too large"),
        ("rgb:\n", "rgb:\n  name: cam0\n", "rgb: the name cam0 needs a source"),
        ("rgb:\n", "rgb:\n  bend: [0.1, 0]\n", "rgb: set lens or bend"),
        ("rgb:\n", "mount: {pitch_deg: -120}\nrgb:\n", "mount.pitch_deg: Input should be"),
        ("rgb:\n", f"{POSE_YAML}rgb:\n", "tir_to_rgb or pose, not both"),
        ("tir_to_rgb", f"{POSE_YAML}#", "tir.lens: required when pose"),
        ("tir_to_rgb", POSE_YAML.replace("[1,", "[2,") + "#", "pose.rotation: expected a rotation"),
    ],
    ids=range(17),
)
def test_load_error_names_invalid_field(tmp_path, old, new, message):
    (tmp_path / "rig.yaml").write_text(RIG_V1_YAML.replace(old, new, 1), "utf-8")
    with pytest.raises(WildfireError, match=message):
        Rig.load(tmp_path / "rig.yaml")


def test_source_options_warn_when_crop_differs_from_calibration(tmp_path, caplog):
    Flight(0).rig.with_camera("tir", crop=(0, 0, 640, 512)).save(tmp_path / "rig.yaml")
    SourceOptions(rgb_crop="240,135,480,270", tir_crop="0,0,640,512").load_rig(
        tmp_path / "rig.yaml"
    )
    assert "--rgb-crop" in caplog.text
    assert "--tir-crop" not in caplog.text
