"""Capture from real GStreamer pipelines."""

import cv2
import numpy as np
import pytest

from tests.support.helpers import require_programs
from tests.support.live import NOISE_SOURCE_TEMPLATE, wait_for_observation
from wildfire_edge import Flag, Rig, State, open_feed

pytestmark = pytest.mark.alone


@pytest.fixture(autouse=True)
def gstreamer_installation():
    require_programs("gst-launch-1.0")


def is_ok(observation):
    return observation.result.state is State.OK


def test_infiray_profile_decodes_temperatures_from_yuyv(tmp_path, scene, segment):
    celsius = np.minimum(cv2.resize(scene[1], (256, 192)), 150)
    stacked = np.vstack([np.full((192, 256), 0x8040), (celsius + 273.15) * 64]).round()
    np.stack([stacked, stacked + 1] * 30).astype("<u2").tofile(tmp_path / "raw")
    pipeline = f"filesrc location={tmp_path}/raw ! rawvideoparse format=yuy2 width=256 height=384"
    with open_feed(tir=pipeline, rig=Rig(tir={"profile": "infiray"})) as feed:
        observation = wait_for_observation(segment, feed, is_ok)
    assert np.abs(observation.pair.tir / 64 - 273.15 - celsius).max() < 0.03
    assert "at least 150 °C" in observation.result.summary()


def test_gstreamer_source_preserves_channel_order_bit_depth_and_timestamps(segment):
    rgb_pipeline = (
        "videotestsrc is-live=true pattern=pinwheel horizontal-speed=1 "
        "foreground-color=0xffc81e1e ! video/x-raw,format=NV12,width=322,height=242 ! appsink"
    )
    with open_feed(rgb_pipeline, NOISE_SOURCE_TEMPLATE.format("GRAY16_BE", 161, 120, 9)) as feed:
        observation = wait_for_observation(segment, feed, is_ok)
    pair = observation.pair
    assert np.percentile(pair.rgb, 75, axis=(0, 1)) == pytest.approx((200, 30, 30), abs=8)
    assert pair.tir.shape == (120, 161)
    assert pair.tir.dtype == np.uint16
    assert pair.tir.max() > 60000
    assert Flag.CLOCK_ESTIMATED not in observation.result.flags


def test_side_by_side_stream_is_opened_once_and_split(segment):
    pipeline = NOISE_SOURCE_TEMPLATE.format("RGB", 640, 240, 10).replace(
        "snow", "snow foreground-color=0xffd0ffd0"
    )
    rig = Rig(rgb={"crop": (0, 0, 320, 240)}, tir={"crop": (320, 0, 300, 240)})

    def has_both_frames(observation):
        return observation.pair.has_frame("rgb") and observation.pair.has_frame("tir")

    with open_feed(pipeline, pipeline, rig) as feed:
        observation = wait_for_observation(segment, feed, has_both_frames)
    pair = observation.pair
    assert Flag.TIR_BLANK in observation.result.flags  # Pure noise shows no scene.
    assert pair.rgb.shape[1] == 320
    assert pair.tir.shape[1] == 300
    assert pair.skew_ms == 0


def test_frozen_camera_produces_blind_result(segment):
    def is_frozen(observation):
        return Flag.RGB_FROZEN in observation.result.flags

    with open_feed("gst:videotestsrc is-live=true pattern=colors") as feed:
        result = wait_for_observation(segment, feed, is_frozen).result
    assert result.state is State.BLIND
    assert result.mask is None
