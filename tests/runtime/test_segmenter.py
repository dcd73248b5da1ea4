"""Tests for Segmenter and its Result."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from tests.support.helpers import compute_iou, scale_weights, write_modified_model
from wildfire_edge import Flag, Segmenter, State, ThermalUnits, WildfireError, read_rgb, read_tir
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.export.validation_frames import convert_thermal_kind
from wildfire_edge.imaging.rgb_validation import check_rgb
from wildfire_edge.runtime.model_store import find_checkpoint
from wildfire_edge.simulation import Flight

BLACK = np.zeros((512, 640, 3), np.uint8)


def assert_blind(result, *flags):
    assert result.state is State.BLIND
    assert result.mask is None
    assert result.fire_pixels is None
    assert result.regions is None
    assert result.shows_fire is (True if result.hot_spots else None)
    assert not result.seen.any()
    assert set(flags) <= set(result.flags)
    assert "CANNOT SEE" in result.summary()


@pytest.mark.parametrize("kind", ThermalKind)
@pytest.mark.parametrize("with_rgb", [True, False])
def test_segmenter_finds_simulated_fire_with_every_thermal_kind(segment, scene, kind, with_rgb):
    rgb, celsius, ground_truth = scene
    result = segment(rgb if with_rgb else None, convert_thermal_kind(celsius, kind))
    assert result.state is State.OK
    assert compute_iou(result.mask, ground_truth) > (0.65 if kind is ThermalKind.PICTURE else 0.75)
    assert sum(region.area for region in result.regions) == result.fire_pixels


def test_segmenter_finds_visible_flame_with_rgb_only(segment, scene):
    result = segment(scene[0])
    assert result.state is State.OK
    assert result.flags == (Flag.RGB_ONLY,)
    assert compute_iou(result.mask, scene[2]) > 0.4


def test_mask_matches_hot_pixels_of_real_fires(segment, real_data):
    directory = real_data / "evaluate-only/flame3"
    paths = list((directory / "rgb").iterdir())
    assert len(paths) == 4
    for path in paths:
        celsius = read_tir(directory / "celsius" / f"{path.stem}.TIFF")
        mask = segment(read_rgb(path), celsius).mask
        near_warm_ground = cv2.dilate((celsius > 50).view(np.uint8), np.ones((5, 5))).view(bool)
        assert mask[celsius > 150].mean() > 0.9
        assert near_warm_ground[mask].mean() > 0.95


def test_mask_on_rgb_matches_fire_in_wider_rgb_frame():
    flight = Flight(2, light="day")
    rgb, tir = flight.shoot_rgb(1), flight.shoot_tir(1)
    result = Segmenter(backend="cpu", rig=flight.rig)(rgb.pixels, tir.celsius)
    in_thermal_view = result.geometry.rgb.to_camera(result.seen)
    assert compute_iou(result.mask_on("rgb") & in_thermal_view, rgb.fire & in_thermal_view) > 0.65
    assert 0.4 < in_thermal_view.mean() < 0.8
    assert result.seen_on("rgb").all()
    assert result.state is State.OK
    assert result.flags == (Flag.OUTSIDE_TIR_COVERAGE,)


def test_regions_include_fire_outside_rgb_view(segment, scene):
    celsius = np.minimum(scene[1], 30)
    celsius[20:30, 300:310] = 450
    result = segment(cv2.resize(scene[0], (1920, 1080)), celsius)
    region = next(region for region in result.regions if region.found_by == "grid")
    assert region.rgb_box is None
    assert region.cameras == ("tir",)
    assert region.tir_box == pytest.approx((300, 20, 310, 30), abs=2)


def test_lost_camera_degrades_result_and_keeps_grid(segment, scene):
    rgb, small = cv2.resize(scene[0], (1920, 1080)), cv2.resize(scene[1], (160, 120))
    with_both = segment(rgb, small)
    without_tir, without_rgb = segment(rgb, None), segment(None, small)
    assert without_tir.state is State.DEGRADED
    assert without_rgb.state is State.DEGRADED
    assert Flag.TIR_LOST in without_tir.flags
    assert Flag.RGB_LOST in without_rgb.flags
    assert with_both.geometry is without_tir.geometry is without_rgb.geometry
    assert without_tir.seen.sum() == 640 * 360
    assert without_rgb.seen.sum() == 640 * 480
    assert_blind(segment(None, None), Flag.RGB_LOST, Flag.TIR_LOST)


def test_blank_or_featureless_frames_give_blind_result(segment):
    noise = np.random.default_rng(0).normal(3, 4, BLACK.shape).clip(0).astype(np.uint8)
    assert_blind(segment(None, None))
    assert_blind(segment(BLACK), Flag.RGB_BLANK)
    assert_blind(segment(BLACK + 255), Flag.RGB_BLANK)
    assert_blind(segment(BLACK + np.uint8([0, 0, 255])), Flag.RGB_BLANK)
    assert_blind(segment(noise), Flag.RGB_DARK)
    assert_blind(segment(noise + 14), Flag.RGB_FEATURELESS)
    for blue in (200, 255):
        screen = BLACK + np.uint8([0, 0, blue])
        no_signal = cv2.putText(screen, "NO SIGNAL", (200, 260), 0, 1.5, (255,) * 3)
        assert_blind(segment(no_signal), Flag.RGB_FEATURELESS)
    assert_blind(segment(BLACK, 22 + noise[..., 0] / 100), Flag.TIR_BLANK)
    for dead in (np.zeros((512, 640), "u2"), np.full((512, 640), np.nan), BLACK + 128):
        assert_blind(segment(BLACK, dead), Flag.RGB_BLANK, Flag.TIR_BLANK)


def test_check_rgb_passes_real_daylight_frames(real_data):
    for pattern in ("open/aerial-no-fire/*", "evaluate-only/flame[13]/[ri]*/*"):
        assert {check_rgb(read_rgb(path)) for path in real_data.glob(pattern)} == {None}


def test_segmenter_uses_thermal_when_rgb_is_black(segment, scene):
    result = segment(BLACK, scene[1])
    assert result.state is State.DEGRADED
    assert Flag.RGB_BLANK in result.flags
    assert compute_iou(result.mask, scene[2]) > 0.75


def test_dark_frame_coverage_is_limited_to_detected_flame(segment):
    night = Flight(2, light="night").shoot_rgb(1)
    near_flame = cv2.dilate(night.fire.view(np.uint8), np.ones((15, 15)))
    result = segment(night.pixels * near_flame[..., None])
    assert result.state is State.DEGRADED
    assert Flag.RGB_DARK in result.flags
    assert result.fire_pixels > 200
    assert np.array_equal(result.seen, result.mask)


@pytest.mark.parametrize("no_reading", [np.nan, np.inf, -9999])
def test_coverage_excludes_missing_thermal_pixels(segment, scene, no_reading):
    celsius = scene[1].copy()
    celsius[:100] = no_reading
    result = segment(tir=celsius)
    assert result.state is State.DEGRADED
    assert Flag.TIR_GAPS in result.flags
    assert not result.seen[:100].any()
    assert result.seen[100:].all()
    assert compute_iou(result.mask, scene[2]) > 0.75


def test_nan_logits_give_blind_result_with_hot_spots(scene, tmp_path):
    broken = write_modified_model(
        tmp_path / "m.onnx", lambda g: scale_weights(g, "head/Conv", np.nan)
    )
    result = Segmenter(broken, backend="cpu")(*scene[:2])
    assert_blind(result, Flag.BACKEND_FAULT)
    assert result.hot_spots


def test_segmenter_rejects_inputs_that_model_was_not_trained_on(scene, tmp_path):
    rgb, celsius, _ = scene
    kinds = (ThermalKind.TEMPERATURE,)
    model = write_modified_model(tmp_path / "m.onnx", cameras=("both",), thermal_kinds=kinds)
    with pytest.raises(WildfireError, match="trained for both cameras; it was given RGB alone"):
        Segmenter(model).expect("rgb")
    segmenter = Segmenter(model)
    segmenter.expect("both")
    assert_blind(segmenter(rgb, None), Flag.MODEL_NEEDS_CAMERA)
    with pytest.raises(WildfireError, match="kind temperature; found raw counts"):
        segmenter(rgb, convert_thermal_kind(celsius, ThermalKind.COUNTS))
    with pytest.raises(WildfireError, match="untrained"):
        Segmenter(write_modified_model(tmp_path / "u.onnx", trained=False))


def test_result_is_independent_of_caller_buffers(segment, scene):
    celsius = scene[1].copy()
    expected, result = segment(scene[0], scene[1]), segment(scene[0], celsius)
    celsius[:] = np.minimum(celsius, 30)
    segment(scene[0], celsius)
    assert result.hot_spots == expected.hot_spots != ()
    assert np.array_equal(result.mask, expected.mask)


def test_segmenter_accepts_non_contiguous_arrays(segment, scene):
    rgb, celsius, _ = scene
    for large in (rgb, cv2.resize(rgb, (1280, 1024))):
        views = large[..., ::-1].copy()[..., ::-1], np.asfortranarray(celsius, np.float64)
        assert np.array_equal(segment(*views).mask, segment(large, celsius).mask)


@pytest.mark.parametrize(
    ("rgb", "tir"),
    [
        (BLACK.astype(float), None),
        (BLACK.transpose(2, 0, 1), None),
        (BLACK[..., 0], None),
        ("photo.jpg", None),
        (None, np.zeros((0, 0))),
        (None, np.zeros((512, 640, 3))),
        (None, np.zeros((8, 20000), "u2")),
    ],
)
def test_segmenter_rejects_invalid_arrays_without_changing_state(segment, scene, rgb, tir):
    with pytest.raises(WildfireError, match="Expected"):
        segment(rgb, tir)
    assert segment(tir=scene[1]).state is State.OK


def test_backend_falls_back_only_for_auto(monkeypatch):
    def raise_no_gpu():
        raise WildfireError("no NVIDIA driver was found")

    monkeypatch.setattr("wildfire_edge.runtime.backends.selection.get_gpu_name", raise_no_gpu)
    segmenter = Segmenter()
    assert segmenter.backend == "cpu"
    assert "no NVIDIA driver" in segmenter.backend_notes[1]
    for backend in ("cuda", "tensorrt"):
        with pytest.raises(WildfireError, match=f"The {backend} backend cannot run"):
            Segmenter(backend=backend)


def test_shows_fire_is_bool_when_result_is_not_blind(segment, scene):
    assert segment(*scene[:2]).shows_fire is True
    assert segment(tir=np.minimum(scene[1], 30)).shows_fire is False


def test_result_regions_are_shared_between_threads(segment, scene):
    result = segment(*scene[:2])
    with ThreadPoolExecutor(8) as pool:
        readings = list(pool.map(lambda _: (result.regions, result.hot_spots), range(8)))
    for regions, hot_spots in readings:
        assert regions is result.regions
        assert hot_spots is result.hot_spots


def test_tir_units_accepts_profile_name(scene):
    centikelvin = ((np.minimum(scene[1], 140) + 273.15) * 100).round().astype(np.uint16)
    result = Segmenter(backend="cpu", tir_units="Boson-High-Gain")(tir=centikelvin)
    assert result.tir_units == ThermalUnits.parse("centikelvin, ceiling=140")
    assert result.hot_spots[0].peak_c == 140


def test_model_accepts_checkpoint(segment, scene, store, tmp_path):
    pytest.importorskip("torch")
    checkpoint = shutil.copy(find_checkpoint("bundled"), tmp_path / "model.safetensors")
    with Segmenter(checkpoint, backend="cpu") as segmenter:
        assert compute_iou(segmenter(*scene[:2]).mask, segment(*scene[:2]).mask) > 0.99
    assert list(store.glob("*/*.onnx"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": 3}, "model must be a path or None, got int"),
        ({"model": "bfcnet"}, "bfcnet is untrained"),
        ({"backend": "gpu"}, "`backend` must be one of .*; got 'gpu'"),
        ({"rig": {"version": 1}}, "rig must be a Rig, a path or None, got dict"),
        ({"tir_units": 0.01}, "tir_units must be .*, got float"),
        ({"tir_units": "bosun"}, "expected celsius.*'bosun'.*Thermal profiles: .*boson"),
    ],
)
def test_constructor_rejects_invalid_arguments(arguments, message):
    with pytest.raises(WildfireError, match=message):
        Segmenter(**arguments)


def test_methods_reject_invalid_arguments(segment, scene):
    with pytest.raises(WildfireError, match="flags must be"):
        segment(scene[0], flags=["rgb_lsot"])
    with pytest.raises(WildfireError, match="source_units must be"):
        segment(tir=scene[1], source_units="celsius")
    with pytest.raises(WildfireError, match="runs must be an integer >= 1, got 0"):
        segment.profile(scene[0], runs=0)
    with pytest.raises(WildfireError, match=r"Cannot profile.*rgb_blank"):
        segment.profile(BLACK)
    with pytest.raises(WildfireError, match="camera must be 'rgb' or 'tir', got 'thermal'"):
        segment(scene[0]).mask_on("thermal")
