"""Argument handling of open_feed and Pairing."""

import math

import numpy as np
import pytest

from wildfire_edge import Pairing, Rig, WildfireError, open_feed
from wildfire_edge.imaging.image_io import write_image


@pytest.mark.parametrize("name", ["max_skew_ms", "max_wait_ms", "stills_hz", "folders_by"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -1, "50", None])
def test_pairing_rejects_an_invalid_value(name, value):
    with pytest.raises(WildfireError, match=f"{name}.* got {value!r}"):
        Pairing(**{name: value})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "got neither"),
        ({"rgb": ""}, "`rgb` is empty"),
        ({"rgb": 0}, "`rgb` must be a str"),
        ({"tir": np.zeros((4, 4))}, "use PushFeed"),
        ({"rgb": "cam0", "rig": {}}, "`rig` must be a Rig"),
        ({"rgb": "cam0", "pairing": 50}, "pairing must be a Pairing"),
        ({"rgb": "cam0", "srt": "a.srt"}, "`srt` requires a video"),
    ],
)
def test_open_feed_rejects_an_invalid_argument(arguments, message):
    with pytest.raises(WildfireError, match=message):
        open_feed(**arguments)


def test_open_feed_loads_a_rig_file(tmp_path):
    write_image(tmp_path / "a.png", np.zeros((32, 40, 3), np.uint8))
    Rig().with_camera("rgb", crop=(0, 0, 20, 16)).save(tmp_path / "rig.yaml")
    (pair,) = open_feed(tmp_path / "a.png", rig=str(tmp_path / "rig.yaml"))
    assert pair.rgb.shape == (16, 20, 3)


def test_paced_file_is_live_but_not_realtime_capture(tmp_path):
    write_image(tmp_path / "a.png", np.zeros((32, 40, 3), np.uint8))
    url = "rtsp://127.0.0.1/camera"  # Not connected to before iteration.
    paced_feed = open_feed(tmp_path / "a.png", url, pairing=Pairing(paced=True))
    assert paced_feed.is_live
    assert not paced_feed.is_realtime_capture
    assert open_feed(tir=url).is_realtime_capture
