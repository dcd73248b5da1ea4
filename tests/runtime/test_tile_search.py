"""Tests for the search of the whole RGB frame, and for the sensitivity settings."""

from copy import deepcopy

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.support.color_model import (
    GRID,
    make_cold_thermal,
    make_ground,
    write_color_model,
)
from tests.support.helpers import compute_iou, read_frame_log, run_cli, write_video
from wildfire_edge import (
    Flag,
    Pipeline,
    Rig,
    Segmenter,
    State,
    WildfireError,
    observe,
    open_feed,
    read_rgb,
)
from wildfire_edge.core.errors import BackendError
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.lens import Lens
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.runtime.backends.cpu import CpuBackend
from wildfire_edge.runtime.tile_search import TileSearcher
from wildfire_edge.sinks.overlay import FIRE_COLOR, draw_panel
from wildfire_edge.sources.feed import Feed

RGB_SIZE = (640, 480)
FOV_DEG = (90, 53.13)  # The thermal view is RGB pixels 160 to 480 by 112 to 368.
RIG = Rig(
    rgb={"resolution": RGB_SIZE},
    tir={"resolution": GRID},
    tir_to_rgb=((2, 0, 160.5), (0, 2, 112.5), (0, 0, 1)),
)
OUTSIDE_BOX, INSIDE_BOX, SMALL_BOX = (40, 40, 80, 80), (300, 220, 340, 260), (560, 400, 568, 408)
COLD = make_cold_thermal()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_color_model(tmp_path_factory.mktemp("model") / "color.onnx")


@pytest.fixture(scope="module")
def calibrated_segmenter(model):
    with Segmenter(model, backend="cpu", rig=RIG) as segmenter:
        yield segmenter


@pytest.fixture
def submit_count(monkeypatch):
    """A list whose length is the number of inferences so far."""
    calls, submit = [], CpuBackend.submit
    monkeypatch.setattr(CpuBackend, "submit", lambda *args: calls.append(submit(*args)))
    return calls


def make_stream(rgb_frames, tir=COLD):
    pairs = (
        FramePair(f"{index:06d}", rgb, tir, captured_ns=index * 10**8)
        for index, rgb in enumerate(rgb_frames)
    )
    return Feed(pairs, "both", None, 30, iter(()))


def read_mask(path):
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 0


def test_flame_outside_thermal_view_is_in_every_output(calibrated_segmenter):
    rgb = make_ground(RGB_SIZE, OUTSIDE_BOX)
    result = calibrated_segmenter(rgb, COLD)
    (region,) = result.regions
    assert result.state is State.OK
    assert result.shows_fire
    assert not result.mask.any()
    assert result.fire_area == region.area == pytest.approx(20 * 20, rel=0.15)
    assert region.rgb_box == pytest.approx(OUTSIDE_BOX, abs=2)
    assert region.box == pytest.approx((-60, -36, -40, -16), abs=1)
    assert (region.cameras, region.found_by) == (("rgb",), "overview")
    assert region.tir_box is None
    assert region.peak_c is None
    assert compute_iou(result.mask_on("rgb"), rgb[..., 0] == 255) > 0.9
    assert not result.mask_on("tir").any()
    assert result.seen_on("rgb").all()
    assert result.summary().endswith("in 1 region, 1 by RGB alone")
    panel = draw_panel("rgb", FramePair("a", rgb, COLD), result, RGB_SIZE[1])
    assert (panel[35:85, 35:85] == FIRE_COLOR).all(axis=2).any()
    assert np.array_equal(panel[400:], rgb[400:])  # Not hatched.


@settings(max_examples=25)
@given(st.integers(0, 632), st.integers(0, 472), st.integers(8, 60))
def test_flame_is_found_anywhere_unless_thermal_view_overrules_it(
    calibrated_segmenter, left, top, side
):
    rgb = make_ground(RGB_SIZE, (left, top, left + side, top + side))
    flame, in_view = rgb[..., 0] == 255, np.zeros(rgb.shape[:2], bool)
    in_view[112:368, 160:480] = True
    result = calibrated_segmenter(rgb, COLD)
    mask = result.mask_on("rgb")
    assert not mask[116:364, 164:476].any()
    core = cv2.erode(flame.view(np.uint8), np.ones((5, 5))).view(bool)
    assert mask[core & ~in_view].all()
    assert result.shows_fire == mask.any()
    assert sum(region.area for region in result.regions) == result.fire_area


def test_fire_across_edge_of_thermal_view_is_one_region(calibrated_segmenter):
    celsius = COLD.copy()
    celsius[44:64, :20] = 450
    (region,) = calibrated_segmenter(make_ground(RGB_SIZE, (100, 200, 200, 240)), celsius).regions
    assert region.rgb_box == pytest.approx((100, 200, 200, 240), abs=2)
    assert region.cameras == ("rgb", "tir")
    assert region.peak_c == 450


def test_impaired_thermal_camera_overrules_nothing(calibrated_segmenter):
    rgb, with_hole = make_ground(RGB_SIZE, INSIDE_BOX), COLD.copy()
    with_hole[44:84, 60:100] = np.nan
    assert calibrated_segmenter(rgb, COLD).shows_fire is False
    assert calibrated_segmenter(rgb, COLD, flags=[Flag.TIR_STILL]).shows_fire
    assert calibrated_segmenter(rgb, with_hole).mask_on("rgb")[225:255, 305:335].all()


def test_flame_outside_distorted_thermal_view_keeps_its_position(model):
    lens = Lens(fx=200, fy=200, cx=80, cy=64, distortion=(-0.3, 0, 0, 0))
    rig = Rig(
        rgb={"resolution": RGB_SIZE, "lens": Lens.from_fov(RGB_SIZE, 100)},
        tir={"resolution": GRID, "lens": lens},
    )
    result = Segmenter(model, backend="cpu", rig=rig)(make_ground(RGB_SIZE, OUTSIDE_BOX), COLD)
    assert [region.rgb_box for region in result.regions] == [pytest.approx(OUTSIDE_BOX, abs=3)]


def test_unknown_overlap_is_neither_overruled_nor_covered(model):
    rgb = make_ground(RGB_SIZE, INSIDE_BOX)
    assert Segmenter(model, backend="cpu")(rgb, COLD).shows_fire
    assert not Segmenter(model, backend="cpu")(rgb, COLD, fov_deg=FOV_DEG).shows_fire
    without_tiles = Segmenter(model, backend="cpu", tiles=0)(rgb, COLD)
    assert not without_tiles.seen_on("rgb").any()
    assert without_tiles.seen_on("tir").all()


@pytest.mark.parametrize("source", ["options", "exif"])
def test_run_uses_fields_of_view_without_rig(model, tmp_path, source):
    rgb, tir = make_ground(RGB_SIZE, OUTSIDE_BOX, INSIDE_BOX), COLD
    for name, pixels, focal_length_mm in ("a_W.tiff", rgb, 17), ("a_T.tiff", tir, 34):
        tags = {ExifTags.Base.FocalLengthIn35mmFilm: focal_length_mm}
        tiff_tags = {ExifTags.IFD.Exif: tags} if source == "exif" else {}
        Image.fromarray(pixels).save(tmp_path / name, tiffinfo=tiff_tags)
    options = ("--rgb-fov", FOV_DEG[0], "--tir-fov", FOV_DEG[1]) if source == "options" else ()
    sources = ("--rgb", tmp_path / "a_W.tiff", "--tir", tmp_path / "a_T.tiff")
    run_cli("run", *sources, *options, "--model", model, "--out", tmp_path / "out")
    (record,) = read_frame_log(tmp_path / "out")
    (region,) = record["regions"]
    assert region["rgb_box"] == pytest.approx(OUTSIDE_BOX, abs=3)
    assert region["cameras"] == ["rgb"]
    assert "outside_tir_coverage" in record["flags"]
    assert read_mask(tmp_path / "out/masks/a_W.png")[45:75, 45:75].all()
    assert record["fire_pixels"] == region["area"]
    assert read_mask(tmp_path / "out/seen/a_W.png").all()


def test_small_flame_needs_detail_tiles(model):
    rgb = make_ground(RGB_SIZE, SMALL_BOX)
    assert Segmenter(model, backend="cpu", tiles=0)(rgb).shows_fire is False
    (region,) = Segmenter(model, backend="cpu")(rgb).regions
    assert region.found_by == "detail"
    assert region.rgb_box == pytest.approx(SMALL_BOX, abs=4)


@pytest.mark.parametrize(("red", "region_count"), [(145, 0), (175, 1)])
def test_fire_in_detail_tiles_alone_needs_peak_one_logit_above_threshold(model, red, region_count):
    rgb = make_ground(RGB_SIZE)
    rgb[400:408, 560:568] = (red, 0, 0)  # Logits of 0.55 and 1.49.
    assert len(Segmenter(model, backend="cpu")(rgb).regions) == region_count


def test_intermittent_thermal_camera_does_not_restart_sweep(calibrated_segmenter):
    frames = [(make_ground(RGB_SIZE, SMALL_BOX), tir) for tir in (COLD, None)] * 30
    assert any(calibrated_segmenter(*frame, sweep_frames=60).shows_fire for frame in frames)


def test_small_flame_in_dark_frame_ends_blindness(model):
    rgb = make_ground(RGB_SIZE) // 12
    segmenter = Segmenter(model, backend="cpu", tiles="all")
    assert segmenter(rgb, sweep_frames=60).state is State.BLIND
    rgb[400:408, 560:568] = (255, 0, 0)
    result = segmenter(rgb, sweep_frames=60)
    assert result.state is State.DEGRADED
    assert result.shows_fire
    assert result.seen_on("rgb").mean() < 0.001


def test_tiles_do_not_repeat_fire_that_grid_shows(model):
    result = Segmenter(model, backend="cpu")(make_ground(RGB_SIZE, (201, 150, 403, 301)))
    assert len(result.regions) == 1
    assert result.fire_area == result.mask.sum()


@pytest.mark.parametrize("width", [16, 64])
def test_real_flame_is_found_in_4k_photo(segment, real_data, width):
    directory = real_data / "open/ground-flames"
    path = sorted((directory / "images").iterdir())[0]
    label = read_mask(next((directory / "masks").glob(f"{path.stem}.*"))).view(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(label)
    index = stats[1:, cv2.CC_STAT_AREA].argmax() + 1
    left, top, source_width, source_height = stats[index, :4]
    crop = np.s_[top : top + source_height, left : left + source_width]
    size = width, round(source_height * width / source_width)
    flame, alpha = (
        cv2.resize(image[crop].astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for image in (read_rgb(path), labels == index)
    )
    rgb = cv2.resize(read_rgb(real_data / "open/aerial-no-fire/forest_01.jpg"), (3840, 2160))
    window = np.s_[1500 : 1500 + size[1], 2900 : 2900 + size[0]]
    rgb[window] = flame * alpha[..., None] + rgb[window] * (1 - alpha[..., None])
    assert segment(rgb).mask_on("rgb")[window].any()


def test_fire_outside_rgb_frame_gets_thermal_mask_file(model, tmp_path):
    celsius = COLD.copy()
    celsius[4:10, 70:80] = 450
    write_image(tmp_path / "rgb/a.png", make_ground((480, 270)))
    write_image(tmp_path / "tir/a.tiff", celsius)
    arguments = ("--rgb", tmp_path / "rgb", "--tir", tmp_path / "tir", "--model", model)
    output = run_cli("run", *arguments, "--out", tmp_path / "out")
    assert "60 px outside the RGB frame" in output
    assert "tir_masks" in output
    assert read_frame_log(tmp_path / "out")[0]["fire_pixels_outside_mask"] == 60
    assert np.array_equal(read_mask(tmp_path / "out/tir_masks/a.png"), celsius > 100)
    write_image(tmp_path / "tir/a.tiff", COLD)
    run_cli("run", *arguments, "--out", tmp_path / "out", "--overwrite")
    assert not list((tmp_path / "out/tir_masks").iterdir())


def test_stream_delivers_mask_before_a_bounded_number_of_tiles(calibrated_segmenter, submit_count):
    feed = make_stream([make_ground(RGB_SIZE)] * 30)
    searched, previous_count = set(), 0
    for observation in observe(calibrated_segmenter, feed, confirm_frames=None):
        assert observation.result.mask is not None
        assert len(submit_count) == previous_count + 1
        searched.update(observation.result.tiles.searched)
        previous_count += 3
        assert len(submit_count) == previous_count
    assert searched == set(calibrated_segmenter(make_ground(RGB_SIZE), COLD).tiles.searched)


def test_pipeline_writes_to_sinks_before_tiles_run(calibrated_segmenter, submit_count):
    class CountingSink:
        name, queue_size = "counts", 0

        def open(self, context):
            self.counts = []

        def write(self, observation):
            self.counts.append(len(submit_count))

        def close(self):
            pass

    sink, feed = CountingSink(), make_stream([make_ground(RGB_SIZE, OUTSIDE_BOX)] * 2)
    stats = Pipeline(feed, calibrated_segmenter, [sink], confirm_frames=None).run()
    assert sink.counts == [1, 4]
    assert stats.fire_frame_count == 2


@pytest.mark.parametrize("tiles", ["auto", 1, 2])
def test_stream_confirms_small_flame_and_ends_track_only_after_searching(model, tiles):
    segmenter = Segmenter(model, backend="cpu", rig=RIG, tiles=tiles)
    frames = [make_ground(RGB_SIZE, SMALL_BOX)] * 70 + [make_ground(RGB_SIZE)] * 5
    observations = list(observe(segmenter, make_stream(frames)))
    burning = [track for observation in observations[:70] for track in observation.tracks]
    assert {track.id for track in burning} == {1}
    assert burning[-1].confirmed
    assert {track.status for track in burning} <= {"found", "unseen"}
    assert "missing" in [observation.tracks[0].status for observation in observations[70:]]


def test_short_video_is_searched_completely(model, tmp_path):
    write_video(tmp_path / "a.mkv", [make_ground(RGB_SIZE, SMALL_BOX)] * 3, 30)
    with Segmenter(model, backend="cpu") as segmenter, open_feed(tmp_path / "a.mkv") as feed:
        assert any(observation.result.shows_fire for observation in observe(segmenter, feed))


def test_deferred_result_survives_close_and_copy(model):
    with Segmenter(model, backend="cpu", rig=RIG) as segmenter:
        result = segmenter(make_ground(RGB_SIZE, OUTSIDE_BOX), COLD, sweep_frames=60)
    assert len(deepcopy(result).regions) == 1


@pytest.mark.parametrize("sweep_frames", [None, 60])
def test_non_finite_tile_is_excluded_from_coverage_and_degrades_state(
    model, monkeypatch, sweep_frames
):
    segmenter, collect = Segmenter(model, backend="cpu", rig=RIG), CpuBackend.collect

    def fail_without_thermal(backend, stopwatch):
        return collect(backend, stopwatch) if backend._tensors.tir.any() else None

    monkeypatch.setattr(CpuBackend, "collect", fail_without_thermal)
    for _ in range(2):
        result = segmenter(make_ground(RGB_SIZE), COLD, sweep_frames=sweep_frames)
        assert result.seen_on("rgb").sum() == 320 * 256
    assert Flag.BACKEND_FAULT in result.flags


def test_backend_error_in_deferred_tile_ends_stream_with_blind_observation(model, monkeypatch):
    def raise_error(*_):
        raise BackendError("lost")

    monkeypatch.setattr(TileSearcher, "_run_tiles", raise_error)
    segmenter = Segmenter(model, backend="cpu", rig=RIG)
    observations = observe(segmenter, make_stream([make_ground(RGB_SIZE)] * 3))
    assert next(observations).result.mask is not None
    assert next(observations).result.state is State.BLIND
    with pytest.raises(BackendError, match="lost"):
        next(observations)


def test_model_without_rgb_alone_degrades_when_rgb_view_is_wider(tmp_path):
    model = write_color_model(tmp_path / "both.onnx", cameras=("both",))
    result = Segmenter(model, backend="cpu", rig=RIG)(make_ground(RGB_SIZE, OUTSIDE_BOX), COLD)
    assert Flag.MODEL_NEEDS_CAMERA in result.flags
    assert not result.seen_on("rgb")[:100].any()


@pytest.mark.parametrize("box", [INSIDE_BOX, OUTSIDE_BOX])
@pytest.mark.parametrize("probability", [0.2, 0.7])
def test_threshold_applies_to_grid_and_tiles(model, box, probability):
    rgb = make_ground(RGB_SIZE)
    rgb[box[1] : box[3], box[0] : box[2]] = (
        round((np.log(probability / (1 - probability)) + 4) / 8 * 255),
        0,
        0,
    )
    segmenter = Segmenter(model, backend="cpu", rig=RIG, threshold=probability + 0.03)
    segmenter.expect("both")
    assert segmenter(rgb).regions == ()
    segmenter.threshold = probability - 0.03
    (region,) = segmenter(rgb).regions
    assert region.confidence == pytest.approx(probability, abs=0.01)


def test_min_area_removes_regions_from_every_output_but_not_hot_spots(model):
    rgb, celsius = make_ground(RGB_SIZE, OUTSIDE_BOX, SMALL_BOX), COLD.copy()
    celsius[20:23, 20:23], celsius[60:70, 60:70] = 450, 450
    assert len(Segmenter(model, backend="cpu", rig=RIG)(rgb, celsius).regions) == 4
    result = Segmenter(model, backend="cpu", rig=RIG, min_area=100)(rgb, celsius)
    assert [region.found_by for region in result.regions] == ["grid", "overview"]
    assert result.mask.sum() == 100
    assert not result.mask_on("rgb")[390:, 550:].any()
    assert len(result.hot_spots) == 2


@pytest.mark.parametrize(
    ("options", "region_count"),
    [((), 2), (("--tiles", 0), 1), (("--min-area", 20), 1), (("--threshold", 0.999), 0)],
)
def test_run_applies_sensitivity_options(model, tmp_path, options, region_count):
    write_image(tmp_path / "a.png", make_ground(RGB_SIZE, OUTSIDE_BOX, SMALL_BOX))
    arguments = ("--rgb", tmp_path / "a.png", "--model", model, "--out", tmp_path / "out")
    run_cli("run", *arguments, *options)
    assert read_frame_log(tmp_path / "out")[0]["region_count"] == region_count


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("threshold", value) for value in (0, 1, float("nan"), "0.5")),
        *(("min_area", value) for value in (0, 1.5)),
        *(("tiles", value) for value in (-1, "some", 1.5, None, True)),
    ],
)
def test_invalid_setting_is_rejected_by_name(name, value):
    with pytest.raises(WildfireError, match=f"`{name}` must be"):
        Segmenter(**{name: value})
