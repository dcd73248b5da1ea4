"""Parsing and validating the ground station's addresses and options."""

import numpy as np
import pytest

from tests.support.helpers import run_cli
from wildfire_edge.ground_station.endpoints import parse_mavlink_endpoint, parse_video_address
from wildfire_edge.imaging.image_io import write_image


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_video_address, "gcs.local", "gcs.local:5600"),
        (parse_video_address, " udp://[::1]:5601", "[::1]:5601"),
        (parse_mavlink_endpoint, "udp:14550", "udpin:127.0.0.1:14550"),
        (parse_mavlink_endpoint, "udpin://:14540", "udpin:127.0.0.1:14540"),
        (parse_mavlink_endpoint, "TCP:localhost:5760", "tcp:localhost:5760"),
        (parse_mavlink_endpoint, "/dev/ttyTHS1", "/dev/ttyTHS1:921600"),
        (parse_mavlink_endpoint, "/dev/ttyUSB0,57600", "/dev/ttyUSB0:57600"),
        (parse_mavlink_endpoint, "/dev/by-path/usb-0:2:1.0", "/dev/by-path/usb-0:2:1.0:921600"),
    ],
)
def test_endpoint_parsers_accept_common_syntaxes(parse, text, expected):
    assert str(parse(text)) == expected


@pytest.mark.parametrize(
    "options",
    [
        ["--video", "5600"],
        ["--video", ""],
        ["--video", "127.0.0.1:70000"],
        ["--video", "127.0.0.1", "--video-size", "641x480"],
        ["--video", "127.0.0.1", "--video-kbps", "300"],
        ["--mavlink", "14550"],
        ["--mavlink", __file__],
        ["--mavlink", "udpin:127.0.0.1:0"],
        ["--mavlink", "udpin:127.0.0.1:1", "--gimbal", "yes"],
    ],
)
def test_wf_run_names_invalid_option(options, tmp_path):
    write_image(tmp_path / "a.png", np.zeros((32, 32, 3), np.uint8))
    output = run_cli("run", "--rgb", tmp_path / "a.png", *options, exit_code=1)
    assert f"Error: Expected {options[-2]}" in output
