"""The bundled weights against the model card's claims, and the scripts that train them."""

import cv2
import numpy as np
import pytest

from scripts.bundled.composer import STUDENT_MIX, Composer
from scripts.bundled.open_data import OpenData, read_boxes
from scripts.bundled.source_images import SourceImages
from scripts.evaluate_bundled_model import ModelRunner, equalize_histogram, match_image_paths
from tests.support.helpers import compute_iou
from wildfire_edge import Segmenter, read_rgb, read_tir
from wildfire_edge.evaluation.metrics import MetricCounts, score_against_boxes
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.dataset import write_dataset

DATASET_NAMES = ["ground_flames", "aerial", "forests", "wildfires", "thermal_no_fire"]


@pytest.fixture(scope="module")
def fire_free_pair():
    camera = SimulatedCamera((640, 512), 50)
    flight = Flight(4, camera, camera, burning=False, light="day")
    return flight.shoot_rgb(1).pixels, flight.shoot_tir(1).celsius


@pytest.mark.parametrize("size", [(160, 120), (320, 256), (640, 512)])
@pytest.mark.parametrize("kind", ["celsius", "counts"])
def test_network_mask_includes_2x2_hot_spots(size, kind, fire_free_pair, segment):
    """Counts run without RGB: with a flame-free RGB frame, some are missed (see the model card)."""
    rgb, celsius = cv2.resize(fire_free_pair[0], size), cv2.resize(fire_free_pair[1], size)
    positions = [(size[1] * (n + 1) // 9 + n, size[0] * (n + 1) // 9 + n // 2) for n in range(8)]
    for y, x in positions:
        celsius[y : y + 2, x : x + 2] = 300
    counts = ((celsius + 273.15) * 25).astype(np.uint16)
    mask = (segment(rgb, celsius) if kind == "celsius" else segment(None, counts)).mask_on("tir")
    assert [mask[y : y + 2, x : x + 2].any() for y, x in positions] == [True] * len(positions)


def test_real_agc_images_meet_recall_and_false_alarm_limits(real_data):
    model, held_out = ModelRunner(None), OpenData(real_data / "open", is_validation=True)
    metric_counts = MetricCounts()
    for path in held_out.thermal_fire:
        metric_counts += score_against_boxes(
            model.predict_tir_mask(None, read_tir(path)), read_boxes(path)
        )
    assert metric_counts.fires_found >= 0.95 * metric_counts.fires > 90
    alarms = [model.has_detection(None, read_tir(path)) for path in held_out.thermal_no_fire]
    assert np.mean(alarms) <= 0.02


def test_real_fires_are_marked_through_an_equalizing_agc(real_data):
    model, directory = ModelRunner(None), real_data / "evaluate-only/flame3"
    pairs = match_image_paths(directory / "rgb", directory / "celsius")
    frames = [(read_rgb(rgb_path), read_tir(tir_path)) for rgb_path, tir_path in pairs]
    is_marked = [
        model.predict_tir_mask(rgb, equalize_histogram(celsius))[celsius > 150].any()
        for rgb, celsius in frames
    ]
    assert is_marked == [True] * 4


def test_saturated_front_in_real_palette_image_is_marked(real_data, segment):
    result = segment(tir=read_tir(real_data / "evaluate-only/flame-palette/palette/m30t.JPG"))
    is_saturated = result.temperatures.hot_mask
    assert is_saturated.sum() > 30_000
    assert result.mask_on("tir")[is_saturated].mean() > 0.5


@pytest.mark.parametrize("name", DATASET_NAMES)
def test_held_out_frames_have_no_near_duplicate_in_training(name, real_data):
    def load_thumbnails(held_out):
        paths = getattr(OpenData(real_data / "open", held_out), name)
        thumbnails = [
            cv2.resize(cv2.imread(str(path), 0), (24, 24), None, 0, 0, cv2.INTER_AREA)
            for path in paths
        ]
        return [thumbnail.ravel() for thumbnail in thumbnails]

    training, held_out = load_thumbnails(False), load_thumbnails(True)
    assert np.corrcoef(training, held_out)[: len(training), len(training) :].max() < 0.97


def test_composer_returns_valid_labels_for_each_sample_kind(real_data, tmp_path):
    images = SourceImages(OpenData(real_data / "open", is_validation=True))
    images.wildfires = images.ground_flames
    write_dataset(tmp_path / "3", 6, seed=2)
    images.add_simulated(tmp_path)
    images.simulated_rgb = [image for image, _ in images.simulated_pairs]
    composer = Composer(images, np.random.default_rng(0))
    for compose in STUDENT_MIX:
        samples = [compose(composer) for _ in range(12)]
        for rgb, tir, label in samples:
            assert rgb is None or rgb.shape == (*label.shape, 3)
            assert tir is None or (tir.values.shape == label.shape and tir.values.min() >= 0)
            assert set(np.unique(label)) <= {0, 128, 255}
        fire_count = sum((sample.label == 255).any() for sample in samples)
        if any(word in compose.__name__ for word in ("fire", "flames", "sparks")):
            assert fire_count >= 6, compose.__name__
        elif "simulated" not in compose.__name__:
            assert fire_count == 0, compose.__name__


def test_nano_opens_by_name_and_finds_fire(scene):
    with Segmenter("bfcnet-nano", backend="cpu") as segmenter:
        assert segmenter.manifest.model_id == "bfcnet-nano-640x512-bd6502af39fc"
        assert compute_iou(segmenter(*scene[:2]).mask_on("tir"), scene[2]) > 0.75
