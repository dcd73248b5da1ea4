"""Every Python name, attribute and keyword in the user docs of release 2e4d981 still works."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from wildfire_edge import (
    FramePool,
    RawFrame,
    Region,
    Result,
    Rig,
    Segmenter,
    Tracker,
    WildfireError,
    observe,
    open_feed,
    read_rgb,
    read_tir,
)
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.simulation import Flight, SimulatedCamera

pytestmark = pytest.mark.usefixtures("released_files")

RELEASED_FLAGS = {
    *(
        f"{camera}_{condition}"
        for camera in ("rgb", "tir")
        for condition in ("lost", "stalled", "frozen", "still", "unreadable", "blank", "only")
    ),
    *("rgb_dark", "rgb_featureless", "rgb_grey", "tir_gaps", "tir_clipped", "out_of_sync"),
    *("model_needs_camera", "backend_fault", "late", "not_recorded", "uncalibrated"),
    *("outside_tir_coverage", "clock_estimated"),
}


@pytest.fixture
def frames(released_files):
    return read_rgb("frames/rgb.png"), read_tir("frames/celsius.tiff")


@pytest.fixture
def segmenter(released_files):
    with Segmenter("model", backend="cpu", rig=Rig.load("rig.yaml")) as segmenter:
        yield segmenter


@pytest.fixture
def result(frames):
    with Segmenter(model="model", backend="cpu", rig="rig.yaml", tir_units="celsius") as segmenter:
        return segmenter(*frames)


def open_video_feed():
    return open_feed("video/rgb.mkv", "video/tir.mkv", Rig.load("rig.yaml"))


def test_default_segmenter_finds_fire(frames):
    result = Segmenter()(*frames)
    assert result.state == "ok"
    assert "uncalibrated" in result.flags
    assert "FIRE" in result.summary()


def test_result_masks_have_documented_shapes(result, frames):
    rgb, tir = frames
    assert isinstance(result, Result)
    assert result.mask.shape == result.seen.shape == (512, 640)
    assert result.mask.dtype == result.seen.dtype == bool
    assert result.mask_on("rgb").shape == rgb.shape[:2]
    assert result.seen_on("tir").shape == tir.shape
    assert result.fire_pixels == np.count_nonzero(result.mask)
    assert result.shows_fire is True
    assert result.latency_ms == pytest.approx(sum(result.timings_ms.values()))


@pytest.mark.parametrize("camera", ["rgb", "tir"])
def test_result_geometry_round_trips_points(result, camera):
    transform = {"rgb": result.geometry.rgb, "tir": result.geometry.tir}[camera]
    points = np.array([[100.0, 60.0]])
    assert transform.from_grid(transform.to_grid(points)) == pytest.approx(points, abs=0.1)


def test_regions_have_documented_attributes(result):
    region, hot_spot = result.regions[0], result.hot_spots[0]
    assert isinstance(region, Region)
    assert region.area > 0
    assert len(region.box) == len(region.rgb_box) == len(region.tir_box) == 4
    assert np.shape(region.outline)[1] == 2
    assert 0.5 <= region.confidence <= 1
    assert hot_spot.confidence is None
    assert hot_spot.peak_c >= 150
    assert hot_spot.clipped is False


def test_blind_result_has_no_mask(segmenter):
    result = segmenter(np.zeros((136, 240, 3), np.uint8))
    assert result.state == "blind"
    assert result.mask is None
    assert result.mask_on("rgb") is None
    assert result.fire_pixels is None
    assert result.regions is None


def test_expect_degrades_result_with_missing_camera(segmenter, frames):
    segmenter.expect("both")
    result = segmenter(frames[0])
    assert result.state == "degraded"
    assert "tir_lost" in result.flags


def test_invalid_input_raises_wildfire_error(segmenter):
    with pytest.raises(WildfireError):
        segmenter(np.zeros(5))


def test_flag_and_state_values_are_kept():
    from wildfire_edge import Flag, State

    assert not RELEASED_FLAGS - {flag.value for flag in Flag}
    assert {state.value for state in State} == {"ok", "degraded", "blind"}


def test_observe_yields_documented_attributes(segmenter):
    with open_video_feed() as feed:
        observations = list(observe(segmenter, feed, confirm_frames=2))
    last = observations[-1]
    assert len(observations) == 5
    assert last.result.state == "ok"
    assert last.pair.skew_ms == pytest.approx(0, abs=1)
    assert last.dropped == 0
    track = next(track for track in last.tracks if track.confirmed and track.status == "found")
    assert isinstance(track.id, int)
    assert isinstance(track.region, Region)
    assert track.kind in ("region", "hot_spot")
    assert len(track.centre) == 2
    assert track.frames >= 2
    assert track.first_s < track.last_s
    assert track.merged_into is None
    assert track.split_from is None


def test_observe_without_confirm_frames_does_not_track(segmenter):
    with open_video_feed() as feed:
        assert not any(seen.tracks for seen in observe(segmenter, feed, confirm_frames=None))


def test_tracker_update_accepts_documented_keywords(result, frames):
    rgb, tir = frames
    tracks = Tracker().update(result, time_s=0.0, rgb=rgb, tir=tir)
    assert {track.status for track in tracks} == {"found"}


def test_fire_map_and_locator_geolocate_regions(segmenter):
    locator = Locator(Rig.load("rig.yaml"))
    fire_map = FireMap(locator)
    with open_video_feed() as feed:
        for seen in observe(segmenter, feed):
            fire_map.add(seen)
            location = locator.place(seen, seen.result.regions[0])
    assert location.latitude_deg == pytest.approx(44.2, abs=0.002)
    assert location.longitude_deg == pytest.approx(-121.9, abs=0.002)
    assert location.error_radius_m > 0
    assert "fire" in {feature["properties"]["kind"] for feature in fire_map.geojson()["features"]}


def test_locator_without_pose_gives_reason(segmenter):
    rig = Rig.load("rig.yaml")
    with open_feed("frames/rgb.png", "frames/centikelvin.png", rig) as feed:
        (seen,) = observe(segmenter, feed)
        assert Locator(rig).place(seen, seen.result.regions[0]).reason


@pytest.mark.parametrize("pixel_format", ["YUYV", "UYVY"])
def test_segmenter_accepts_pooled_raw_frame(frames, pixel_format):
    rgb, tir = frames
    content = FramePool().empty((136, 240, 2))
    luma_index = pixel_format.index("Y") % 2
    content[..., luma_index] = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    content[..., 1 - luma_index] = 100
    with Segmenter("model", backend="cpu") as segmenter:
        assert segmenter(RawFrame(content, pixel_format, (240, 136)), tir).fire_pixels > 0


def test_simulator_has_documented_attributes():
    flight = Flight(seed=11, light="day", hot_decoys=True)
    rgb, tir = flight.shoot_rgb(time_s=2.0), flight.shoot_tir(time_s=2.0)
    assert rgb.pixels.shape[:2] == rgb.fire.shape == rgb.visible_fire.shape
    assert tir.celsius.shape == tir.fire.shape
    assert tir.pose is not None
    assert isinstance(flight.rig, Rig)
    assert isinstance(SimulatedCamera, type)


def test_train_module_runs_as_script():
    """torchrun starts it with `-m wildfire_edge.cli.train`."""
    command = [sys.executable, "-m", "wildfire_edge.cli.train", "--help"]
    assert "--data" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
