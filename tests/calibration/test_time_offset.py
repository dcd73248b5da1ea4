import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.support.calibration import (
    LEPTON,
    SMALL_RGB,
    compute_rig_error_px,
    run_failing_calibrate,
    write_flight_videos,
    write_pair_directories,
)
from tests.support.helpers import run_cli, write_video
from wildfire_edge import Rig, open_feed
from wildfire_edge.calibration import rig_update, time_offset
from wildfire_edge.simulation.panning_flight import PanningFlight
from wildfire_edge.simulation.tir_render import to_centikelvin
from wildfire_edge.sources import factory
from wildfire_edge.sources.files.video_file import open_video
from wildfire_edge.sources.live.paced_playback import PacedSource

OFFSET_S = 0.237


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    flight = PanningFlight(22, SMALL_RGB, LEPTON, light="day")
    return flight.rig, *write_flight_videos(tmp_path_factory.mktemp("videos"), flight, 3, OFFSET_S)


@pytest.fixture(autouse=True)
def reduced_sample_count(monkeypatch):
    monkeypatch.setattr(time_offset, "MAX_SAMPLES", 8)


def test_align_on_videos_stores_offset_for_videos_only(videos):
    true_rig, rgb, tir = videos
    Path("old.yaml").write_text("version: 1\nrgb: {time_offset_ms: -40}")
    run_cli("calibrate", "align", "--rgb", rgb, "--tir", tir, "--rig", "old.yaml")
    rig = Rig.load("rig.yaml")
    assert compute_rig_error_px(true_rig, rig) < 0.5
    assert rig.video_offset_ms == pytest.approx(1e3 * OFFSET_S, abs=5)
    assert rig.rgb.time_offset_ms == -40
    assert rig.tir.time_offset_ms == 0
    with open_feed(rgb, tir, rig) as feed:
        first = next(pair for pair in feed if pair.tir is not None)
    assert first.captured_ns == pytest.approx(OFFSET_S * 1e9, abs=5e6)


@pytest.mark.alone
def test_time_on_live_cameras_stores_offset_and_stable_paths(videos, monkeypatch):
    true_rig, rgb, tir = videos
    true_rig.with_camera("tir", units="centikelvin", time_offset_ms=100).save("rig.yaml")
    started_ns = cache(time.monotonic_ns)
    monkeypatch.setattr(
        factory,
        "_create_live_source",
        lambda text, layout, _: PacedSource(
            text, open_video(rgb if layout.camera == "rgb" else tir, layout), started_ns
        ),
    )
    monkeypatch.setattr(rig_update, "_find_stable_path", lambda _: Path("/dev/v4l/by-id/boson"))
    sources = "--rgb", "rtsp://me:secret-password@127.0.0.1/a", "--tir", "cam1"
    output = run_cli("calibrate", "time", *sources, "--overwrite")
    rig = Rig.load("rig.yaml")
    assert rig.rgb.time_offset_ms == pytest.approx(100 - 1e3 * OFFSET_S, abs=5)
    assert rig.tir.time_offset_ms == 100
    assert rig.video_offset_ms is None
    assert rig.tir_to_rgb == true_rig.tir_to_rgb
    assert rig.tir.name == "cam1"
    assert rig.tir.source == "/dev/v4l/by-id/boson"
    assert rig.rgb.source is None
    assert "secret-password" not in output + Path("rig.yaml").read_text()
    assert Path("rig.overlay.png").exists()


def write_panning_videos(pair, pixels_per_frame):
    """Write videos of a window that slides over one aligned pair. Return the source options."""
    rng = np.random.default_rng(0)
    windows = [np.s_[160:280, 99 + index * pixels_per_frame :][:2] for index in range(24)]
    rgb = [np.ascontiguousarray(pair[0][window][:, :160]) for window in windows]
    tir = [
        to_centikelvin(pair[1][window][:, :160] + rng.normal(0, 0.1, (120, 160)))
        for window in windows
    ]
    return (
        "--rgb",
        write_video(Path("a.mkv"), rgb, 12),
        "--tir",
        write_video(Path("b.mkv"), tir, 12),
    )


def test_time_rejects_stationary_video(scene):
    assert "does not determine the time offset" in run_failing_calibrate(
        "time", *write_panning_videos(scene, 0)
    )


def test_align_rejects_constant_velocity_pan(scene):
    assert "cannot be distinguished from a translation" in run_failing_calibrate(
        "align", *write_panning_videos(scene, 3)
    )


def test_time_rejects_still_images(simulated_pairs, tmp_path):
    assert "still images" in run_failing_calibrate(
        "time", *write_pair_directories(tmp_path, simulated_pairs[1][:1])
    )


def test_time_warns_when_offset_is_from_motion_alone(videos, monkeypatch):
    def fail_alignment(*_):
        raise time_offset.UnreliableFitError

    monkeypatch.setattr(time_offset, "align_clip", fail_alignment)
    sources = "--rgb", videos[1], "--tir", videos[2]
    assert "for 10 s or more" in run_failing_calibrate("time", *sources)
    monkeypatch.setattr(time_offset, "MIN_MOTION_ONLY_DURATION_S", 1)
    assert "motion alone" in run_cli("calibrate", "time", *sources)
    assert Rig.load("rig.yaml").video_offset_ms == pytest.approx(1e3 * OFFSET_S, abs=10)


def test_run_logs_applied_video_offset(videos):
    Rig(video_offset_ms=237).save("rig.yaml")
    sources = "--rgb", videos[1], "--tir", videos[2]
    output = run_cli("run", *sources, "--rig", "rig.yaml", "--max-frames", 1)
    assert "video_offset_ms (+237)" in output
