"""CSI frame rate selection, with sensor modes as JetPack's drivers list them."""

import errno
import threading
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

import pytest

from tests.support.helpers import require_programs
from wildfire_edge import WildfireError
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.live import gstreamer, v4l2_devices
from wildfire_edge.sources.live.gstreamer import CsiSource, build_csi_pipeline
from wildfire_edge.sources.live.v4l2_devices import CaptureMode, V4l2Device

DEVICE_MODES = {
    "vi-output, imx219 9-0010": [(3280, 2464, 21), (1920, 1080, "29.999999"), (1280, 720, 60)],
    "vi-output, imx708 10-001a": [(4608, 2592, "14.35")],
    "vi-output, ar0234 30-0010": [(1920, 1200, 60)],
    "USB webcam": [(1920, 1080, 5)],
}
IMX219, IMX708, AR0234, WEBCAM = DEVICE_MODES


def install_fake_devices(monkeypatch, cards):
    def list_modes(path):
        return [
            CaptureMode("RG10", (width, height), Fraction(rate_hz))
            for width, height, rate_hz in DEVICE_MODES[path.name]
        ]

    devices = [V4l2Device(Path(card), card, "platform", "0") for card in cards]
    monkeypatch.setattr(v4l2_devices, "list_cameras", lambda: devices)
    monkeypatch.setattr(v4l2_devices, "open_device", nullcontext)
    monkeypatch.setattr(v4l2_devices, "list_modes", list_modes)


@pytest.mark.parametrize(
    ("cards", "size", "expected_hz"),
    [
        ([IMX219], None, 30),
        ([IMX219], (3280, 2464), 21),
        ([IMX219], (3840, 2160), 21),  # No mode is large enough, so Argus uses mode 0.
        ([IMX708], None, 14),
        ([AR0234], None, 30),
        ([WEBCAM, IMX219], None, 30),
        ([IMX219, IMX708], None, 14),
        ([], None, 30),
    ],
)
def test_csi_pipeline_requests_supported_rate(monkeypatch, cards, size, expected_hz):
    install_fake_devices(monkeypatch, cards)
    assert f"framerate={expected_hz}/1 " in build_csi_pipeline(0, size)


@pytest.mark.parametrize("error", [OSError(errno.EBUSY, "busy"), WildfireError("No permission")])
def test_csi_pipeline_defaults_to_30_hz_when_modes_are_unreadable(monkeypatch, error):
    def raise_error():
        raise error

    monkeypatch.setattr(v4l2_devices, "list_cameras", raise_error)
    assert "framerate=30/1 " in build_csi_pipeline(0, None)


def test_csi_source_rebuilds_pipeline_for_each_connection(monkeypatch):
    require_programs("gst-launch-1.0")
    widths = iter([32, 64])
    pipeline = "videotestsrc ! video/x-raw,format=BGRx,width={},height=16"
    monkeypatch.setattr(gstreamer, "build_csi_pipeline", lambda *_: pipeline.format(next(widths)))
    frames = CsiSource("csi0", 0, None, FrameLayout("rgb")).read_frames(threading.Event())
    assert next(frames).decode().shape == (16, 64, 3)
    frames.close()
