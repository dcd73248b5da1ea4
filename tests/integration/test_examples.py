"""Run each program in examples/ outside the checkout, against the installed wheel."""

import csv
import json
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.ros.environment import run_with_ros
from tests.sources.ros_bags import START_NS, create_image, write_bag

ROOT = Path(__file__).parents[2]
SAMPLE_DIRECTORY = ROOT / "tests/compatibility/fixtures"


@pytest.fixture(scope="module")
def installed_wheel(tmp_path_factory):
    """A directory into which the project's wheel is installed, without its dependencies."""
    directory = tmp_path_factory.mktemp("wheel")
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "build", "--wheel", "--out-dir", directory, ROOT], check=True)
    (wheel,) = directory.glob("*.whl")
    options = [
        "--python",
        sys.executable,
        "--no-deps",
        "--no-cache",
        "--target",
        directory / "site",
    ]
    subprocess.run([*uv, "pip", "install", *options, wheel], check=True)
    return directory / "site"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, installed_wheel):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(installed_wheel))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # PyTorch's idle threads would busy-wait.


def run_example(name, *arguments, python=sys.executable):
    command = [python, Path("examples", name), *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process.stdout


def read_feature_kinds(path):
    features = json.loads(Path(path).read_text())["features"]
    return {feature["properties"]["kind"] for feature in features}


def test_examples_import_the_installed_wheel(installed_wheel):
    Path("examples/locate.py").write_text("import wildfire_edge; print(wildfire_edge.__file__)")
    assert Path(run_example("locate.py")).is_relative_to(installed_wheel)


def test_import_model_matches_pytorch():
    output = run_example("import_model.py")
    assert "FIRE" in output
    assert float(output.rpartition("IoU with PyTorch:")[2]) >= 0.99
    assert Path("unet/imported.fp16.onnx").exists()


def test_other_tools_reproduces_segmenter_mask():
    output = run_example("other_tools.py")
    assert int(output.split()[2]) > 100
    assert "differs in 0 pixels" in output
    assert Path("deploy/triton/wildfire/config.pbtxt").exists()
    assert Path("deploy/tir.bin").stat().st_size == Path("deploy/rgb.bin").stat().st_size > 0


def test_every_example_has_a_test():
    for path in ROOT.glob("examples/*.py"):
        assert any(name.startswith(f"test_{path.stem}_") for name in globals()), path


@pytest.mark.parametrize("names", [[], ["rgb.png", "celsius.tiff"]], ids=["simulated", "files"])
def test_segment_images_writes_mask(names):
    paths = [SAMPLE_DIRECTORY / "frames" / name for name in names]
    assert run_example("segment_images.py", *paths).startswith("ok: FIRE")
    with Image.open("mask.png") as mask:
        assert 0 < np.mean(mask) < 0.5


def test_flight_pipeline_writes_every_output():
    videos = SAMPLE_DIRECTORY / "video/rgb.mkv", SAMPLE_DIRECTORY / "video/tir.mkv"
    with socket.socket(type=socket.SOCK_DGRAM) as autopilot:
        autopilot.bind(("127.0.0.1", 0))
        endpoint = "udpout:{}:{}".format(*autopilot.getsockname())
        output = run_example("flight_pipeline.py", *videos, SAMPLE_DIRECTORY / "rig.yaml", endpoint)
    assert "5 frames (5 ok" in output
    assert len(list(Path("out/masks").iterdir())) == 5
    assert {"fire", "hot_spot"} <= read_feature_kinds("fires.geojson")
    assert Path("flights/flight-0001.mcap").exists()


def test_custom_sink_writes_one_row_per_frame():
    run_example("custom_sink.py", SAMPLE_DIRECTORY / "recording")
    rows = list(csv.DictReader(Path("fires.csv").read_text().splitlines()))
    assert [row["index"] for row in rows] == ["0", "1", "2", "3", "4"]
    assert all(row["state"] == "ok" and int(row["fire_area"]) > 0 for row in rows)


@pytest.mark.alone
def test_push_frames_maps_fire():
    run_example("push_frames.py")
    assert {"fire", "hot_spot", "seen_thermal"} <= read_feature_kinds("fires.geojson")


def test_ros_bag_prints_each_result(scene):
    entries = [
        ("/camera/image_raw", START_NS, create_image(scene[0], "rgb8")),
        ("/thermal/image_raw", START_NS, create_image(scene[1], "32FC1")),
    ]
    output = run_example("ros_bag.py", write_bag(Path("flight"), entries))
    assert output.startswith("0.00 s, cameras ok: FIRE")


@pytest.mark.alone
def test_ros_node_publishes_masks(installed_wheel):
    python_path = [installed_wheel, sysconfig.get_path("purelib")]
    output = run_with_ros("examples/ros_node.py", python_path=python_path, cwd=Path.cwd())
    fire_counts = [int(line.split()[1]) for line in output.splitlines() if "px of fire" in line]
    assert len(fire_counts) == 10
    assert min(fire_counts) > 0
