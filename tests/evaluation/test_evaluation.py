import json
import shutil

import numpy as np
import pytest

from tests.evaluation.masks import make_square_mask
from tests.support.helpers import (
    BUNDLED_ONNX,
    compute_iou,
    run_cli,
    write_modified_model,
    write_pairs,
)
from wildfire_edge import Segmenter, read_rgb, read_tir
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.labels import read_mask
from wildfire_edge.evaluation.predictors import NetworkPredictor
from wildfire_edge.evaluation.scoring import evaluate_model
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.models.checkpoint import load_checkpoint, save_checkpoint
from wildfire_edge.runtime.model_store import BUNDLED_DIRECTORY


@pytest.fixture(scope="module")
def flight_directories(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flights")
    write_pairs(directory / "<b>ridge", [2], labelled=True)
    write_pairs(directory / "lake", [11], labelled=True, light="night")
    return directory / "<b>ridge", directory / "lake"


def run_evaluation(tmp_path, *arguments):
    output = run_cli("evaluate", *arguments, "--json", tmp_path / "r.json", "--overwrite")
    return json.loads((tmp_path / "r.json").read_text()), output


def test_evaluate_matches_segmenter_for_each_model_format(flight_directories, tmp_path):
    ridge, data_arguments = (
        flight_directories[0],
        ("--data", flight_directories[0], "--data", flight_directories[1]),
    )
    files = zip(*(sorted(ridge.glob(f"{role}/*")) for role in ("rgb", "tir", "masks")), strict=True)
    frames = [
        (read_rgb(rgb_path), read_tir(tir_path), read_mask(mask_path).fire)
        for rgb_path, tir_path, mask_path in files
    ]
    with Segmenter(backend="cpu") as segment:
        predicted = np.stack([segment(rgb, celsius).mask for rgb, celsius, _ in frames])
    _, celsius, fire = map(np.stack, zip(*frames, strict=True))

    for model in (BUNDLED_DIRECTORY, BUNDLED_ONNX, BUNDLED_DIRECTORY / "bfcnet-tiny.safetensors"):
        report, output = run_evaluation(tmp_path, "--model", model, *data_arguments)
        scores = report["by"]["source"]["<b>ridge"]
        assert scores["model"]["fire_iou"] == pytest.approx(compute_iou(predicted, fire), abs=1e-3)
        assert scores["baseline"]["fire_iou"] == pytest.approx(compute_iou(celsius >= 150, fire))
        assert [group["model"]["frames"] for group in report["by"]["lighting"].values()] == [2, 2]
        assert (
            f"{100 * compute_iou(predicted, fire):.1f} "
            f"({100 * compute_iou(celsius >= 150, fire):.1f})" in output
        )
    assert "exists" in run_cli(
        "evaluate", *data_arguments, "--json", tmp_path / "r.json", exit_code=1
    )


def test_evaluate_counts_blind_frame_as_missed(tmp_path):
    write_image(tmp_path / "data/rgb/1.png", np.zeros((40, 40, 3), np.uint8))
    write_image(tmp_path / "data/masks/1.png", make_square_mask((5, 5, 9)))
    report, output = run_evaluation(
        tmp_path, "--data", tmp_path / "data", "--html", tmp_path / "r.html"
    )
    assert report["all"]["model"]["blind_frames"] == 1
    assert report["all"]["model"]["fire_iou"] == 0
    assert "could not see in 1 frames" in output
    two_camera_model = write_modified_model(tmp_path / "both.onnx", cameras=("both",))
    error_output = run_cli(
        "evaluate", "--model", two_camera_model, "--data", tmp_path / "data", exit_code=1
    )
    assert "lack a camera" in error_output


def test_evaluate_reports_threshold_labels_as_agreement(flight_directories, tmp_path):
    shutil.copytree(flight_directories[0] / "tir", tmp_path / "data/tir")
    assert "--label-above" in run_cli("evaluate", "--data", tmp_path / "data", exit_code=1)
    report, output = run_evaluation(tmp_path, "--data", tmp_path / "data", "--label-above", 150)
    assert report["all"]["baseline"]["fire_iou"] == 1
    assert "agreement with that threshold" in output


def test_html_report_lists_worst_frame_first(flight_directories, tmp_path, browser):
    data = shutil.copytree(flight_directories[0], tmp_path / "<b>ridge")
    flipped_mask = sorted(data.glob("masks/*"))[-1]
    write_image(flipped_mask, read_mask(flipped_mask).fire[::-1].copy())
    run_cli(
        "evaluate", "--data", data, "--data", flight_directories[1], "--html", tmp_path / "r.html"
    )
    page = browser.new_page()
    page.goto((tmp_path / "r.html").as_uri())
    assert (
        f"<b>ridge/rgb/{flipped_mask.stem}" in page.locator("img + figcaption").first.inner_text()
    )
    assert page.evaluate("[...document.images].map(image => image.naturalHeight)") == [240] * 4
    assert page.get_by_role("cell", name="<b>ridge").count() == 1


def test_evaluate_compares_several_models(flight_directories, tmp_path, browser):
    checkpoint = BUNDLED_DIRECTORY / "bfcnet-tiny.safetensors"
    network, manifest = load_checkpoint(checkpoint)
    network.head.bias.data -= 1000
    no_fire_checkpoint = tmp_path / "<i>never.safetensors"
    save_checkpoint(no_fire_checkpoint, network, manifest)
    single, _ = run_evaluation(tmp_path, "--data", flight_directories[0])

    arguments = (
        "--model",
        BUNDLED_DIRECTORY,
        "--model",
        no_fire_checkpoint,
        "--html",
        tmp_path / "r.html",
    )
    document, output = run_evaluation(tmp_path, "--data", flight_directories[0], *arguments)
    assert list(document["models"]) == [str(BUNDLED_DIRECTORY), str(no_fire_checkpoint)]
    assert document["models"][str(BUNDLED_DIRECTORY)] == single
    assert single["all"]["model"]["fire_iou"] > 0
    assert document["models"][str(no_fire_checkpoint)]["all"]["model"]["fire_iou"] == 0
    assert [line.split()[0] for line in output.splitlines()[-4:-2]] == list(document["models"])

    page = browser.new_page()
    page.goto((tmp_path / "r.html").as_uri())
    assert page.locator("svg polyline").count() == 2
    assert page.get_by_role("cell", name="<i>never").count() == 1
    assert page.locator("i").count() == 0


def test_threshold_curve_counts_regions_above_each_threshold(tmp_path):
    logits, fire = np.full((64, 64), -9, np.float32), np.zeros((64, 64), bool)
    blobs = (
        (2, 0.65, True),
        (14, 0.97, True),
        (26, 0.85, False),
        (38, 0.25, True),
        (50, 0.07, False),
    )
    for left, probability, is_fire in blobs:
        logits[8:16, left : left + 8] = np.log(probability / (1 - probability))
        fire[8:16, left : left + 8] = is_fire
    write_image(tmp_path / "rgb/1.png", np.zeros((64, 64, 3), np.uint8))
    write_image(tmp_path / "masks/1.png", fire)
    manifest = Manifest(architecture="bfcnet-nano", input_size=(64, 64), trained=True)
    predictor = NetworkPredictor(lambda rgb, tir: logits, manifest)
    evaluation = evaluate_model(predictor, find_examples(tmp_path).examples, sweep_thresholds=True)
    curve = evaluation.build_report()["threshold_curve"]
    below, curve = curve[:5], curve[5:]
    assert [point["threshold"] for point in below] == [0.05, 0.1, 0.2, 0.3, 0.4]
    assert [point["fires_found"] for point in below] == [3, 3, 3, 2, 2]
    assert [point["false_alarms_per_frame"] for point in below] == [2, 1, 1, 1, 1]
    assert [point["threshold"] for point in curve] == [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999]
    assert [point["fires_found"] for point in curve] == [2, 2, 1, 1, 1, 1, 0, 0]
    assert [point["false_alarms_per_frame"] for point in curve] == [1, 1, 1, 1, 0, 0, 0, 0]


def test_threshold_curve_of_onnx_model_matches_checkpoint(flight_directories, tmp_path):
    checkpoint = BUNDLED_DIRECTORY / "bfcnet-tiny.safetensors"
    arguments = ("--data", flight_directories[0], "--model", BUNDLED_ONNX, "--model", checkpoint)
    reports = run_evaluation(tmp_path, *arguments)[0]["models"].values()
    onnx_ious, torch_ious = (
        [point["fire_iou"] for point in report["threshold_curve"]] for report in reports
    )
    assert onnx_ious == pytest.approx(torch_ious, abs=0.02)
    assert onnx_ious[-1] < onnx_ious[5]
