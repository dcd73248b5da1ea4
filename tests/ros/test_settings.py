"""The node's parameters, CameraInfo handling and package files, none of which needs rclpy."""

import importlib.metadata
import re
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from wildfire_edge import Rig, WildfireError
from wildfire_edge.core.yaml_io import read_yaml
from wildfire_edge.ros.camera_info import apply_camera_info
from wildfire_edge.ros.parameters import NodeParameters

ROOT = Path(__file__).parents[2]


def create_camera_info(**overrides):
    fields = {
        "width": 640,
        "height": 512,
        "distortion_model": "plumb_bob",
        "d": [-0.2, 0.1, 0, 0, 0],
        "k": [320, 0, 320, 0, 320, 256, 0, 0, 1],
        "p": [300, 0, 320, 0, 0, 300, 256, 0, 0, 0, 1, 0],
        "roi": SimpleNamespace(width=0, height=0),
    }
    return SimpleNamespace(**fields | overrides)


@pytest.mark.parametrize(("is_rectified", "fx"), [(False, 320), (True, 300)])
def test_camera_info_gives_the_lens(is_rectified, fx):
    rig = apply_camera_info(Rig(), "tir", create_camera_info(), is_rectified=is_rectified)
    assert rig.tir.resolution == (640, 512)
    assert rig.tir.lens.fx == fx
    assert rig.tir.lens.has_distortion != is_rectified


def test_camera_info_gives_an_aligned_rig_only_the_field_of_view():
    camera = {"resolution": (640, 512)}
    aligned = Rig().replace_fields(rgb=camera, tir=camera, tir_to_rgb=np.eye(3).tolist())
    rig = apply_camera_info(aligned, "tir", create_camera_info(), is_rectified=False)
    assert rig == aligned.with_camera("tir", fov_deg=90)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"k": [0] * 9}, "uncalibrated"),
        ({"roi": SimpleNamespace(width=100, height=100)}, "cropped"),
        ({"distortion_model": "omni"}, "'omni' is unsupported"),
        ({"d": [0.1]}, "distortion coefficients"),
    ],
)
def test_unusable_camera_info_is_rejected(overrides, expected):
    with pytest.raises(WildfireError, match=expected):
        apply_camera_info(Rig(), "tir", create_camera_info(**overrides), is_rectified=False)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"rgb_topic": "", "tir_topic": "none"}, "set rgb_topic, tir_topic or both"),
        ({"position_topic": "fix", "attitude_topic": "imu"}, "height_topic or takeoff_altitude_m"),
        ({"dem": "tiles"}, "both dem and takeoff_elevation_m"),
        ({"backend": "gpu"}, "backend: Input should be"),
        ({"mount_deg": [0, -90]}, "mount_deg"),
        ({"mount_deg": [0, -120, 0]}, "Invalid mount_deg"),
    ],
)
def test_invalid_parameters_are_named(values, expected):
    with pytest.raises(WildfireError, match=expected):
        NodeParameters.parse(values).load_rig()


def test_parameter_file_and_docs_list_every_parameter():
    values = read_yaml(ROOT / "ros/config/wildfire.yaml", "file")["/**"]["ros__parameters"]
    assert set(values) == set(NodeParameters.model_fields)
    assert NodeParameters.parse(values) == NodeParameters()
    page = (ROOT / "docs/ros.md").read_text("utf-8")
    assert [name for name in values if f"`{name}`" not in page] == []


def test_package_declares_the_node_imports():
    package = ElementTree.parse(ROOT / "ros/package.xml").getroot()
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("wildfire_edge/ros/*.py"))
    imported = set(re.findall(r"^from (rcl\w+|\w+_msgs)", source, re.MULTILINE))
    assert "rclpy" in imported
    assert imported <= {element.text for element in package.iter("exec_depend")}
    assert package.findtext("version") == importlib.metadata.version("wildfire-edge")
    node = ElementTree.parse(ROOT / "ros/launch/wildfire.launch.xml").find("node")
    assert node.get("pkg") == package.findtext("name")
    assert (ROOT / "ros/scripts" / node.get("exec")).is_file()
