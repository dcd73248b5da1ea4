"""wf-run on image and video files."""

import av
import cv2
import numpy as np
import pytest

from tests.support.helpers import compute_iou, read_frame_log, run_cli, write_video
from wildfire_edge import read_rgb, read_tir
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation.tir_render import to_centikelvin
from wildfire_edge.sinks.overlay import FIRE_COLOR, STATE_COLORS


@pytest.fixture
def directory_arguments(tmp_path, scene):
    for name in ("f2", "f10", "[red] é"):
        write_image(tmp_path / "rgb" / f"{name}.jpg", scene[0])
        write_image(tmp_path / "tir" / f"{name}.tiff", scene[1])
    return "--rgb", tmp_path / "rgb", "--tir", tmp_path / "tir", "--out", tmp_path / "out"


def test_run_on_directories_writes_masks_overlays_and_a_log(directory_arguments, tmp_path, scene):
    output = run_cli("run", *directory_arguments)
    for expected in (
        "bfcnet-tiny",
        "Backend: ",
        "Thermal units: °C",
        "Uncalibrated",
        "[red] é: ok, FIRE",
    ):
        assert expected in output
    records = read_frame_log(tmp_path / "out")
    assert [record["name"] for record in records] == ["[red] é", "f2", "f10"]
    mask = read_tir(tmp_path / "out/masks/f2.png")
    assert np.unique(mask).tolist() == [0, 255]
    assert compute_iou(mask > 0, scene[2]) > 0.75
    assert records[1]["fire_pixels"] == np.count_nonzero(mask)
    assert records[1]["hot_spots"][0]["peak_c"] > 300
    assert not (tmp_path / "out/seen").exists()
    overlay = read_rgb(tmp_path / "out/overlays/f2.jpg")[-512:, :640]
    is_fire_color = np.linalg.norm(overlay - np.array(FIRE_COLOR), axis=2) < 90
    assert is_fire_color.sum() > 100
    assert cv2.dilate(mask, np.ones((25, 25)))[is_fire_color].all()


@pytest.mark.parametrize(
    ("rgb_size", "tir_size"),
    [((1920, 1080), (640, 512)), ((1920, 1080), (160, 120)), ((600, 800), (640, 512))],
)
def test_run_saves_masks_at_the_rgb_resolution(tmp_path, rgb_size, tir_size):
    rng = np.random.default_rng(0)
    celsius = rng.normal(20, 1, tir_size[::-1]).astype(np.float32)
    cv2.circle(celsius, (tir_size[0] // 4, tir_size[1] // 2), tir_size[0] // 32, 400, -1)
    write_image(tmp_path / "a.png", rng.integers(60, 120, (*rgb_size[::-1], 3), np.uint8))
    write_image(tmp_path / "b.tif", cv2.blur(celsius, (3, 3)))
    run_cli(
        "run", "--rgb", tmp_path / "a.png", "--tir", tmp_path / "b.tif", "--out", tmp_path / "out"
    )
    mask = read_tir(tmp_path / "out/masks/a.png")
    assert mask.shape == rgb_size[::-1]
    centroid = np.argwhere(mask).mean(axis=0)
    assert centroid == pytest.approx((rgb_size[1] / 2, rgb_size[0] / 4), abs=rgb_size[0] / 150)
    if rgb_size == (600, 800):
        assert read_tir(tmp_path / "out/seen/a.png").all()  # Tiles cover the rest of the frame.
        sources = "--rgb", tmp_path / "a.png", "--tir", tmp_path / "b.tif"
        run_cli("run", *sources, "--tiles", 0, "--out", tmp_path / "grid")
        assert not read_tir(tmp_path / "grid/seen/a.png").any()  # The overlap is only assumed.


def test_run_reports_unreadable_files_and_processes_the_rest(directory_arguments, tmp_path):
    (tmp_path / "tir/f2.tiff").write_bytes(b"junk")
    (tmp_path / "tir/f10.tiff").unlink()
    write_image(tmp_path / "rgb/f10.jpg", np.zeros((512, 640, 3), np.uint8))
    output = run_cli("run", *directory_arguments, exit_code=1)
    assert "f2.tiff" in output
    assert "no partner" in output
    intact, corrupt, blind = read_frame_log(tmp_path / "out")
    assert (intact["state"], corrupt["state"], blind["state"]) == ("ok", "degraded", "blind")
    assert "tir_unreadable" in corrupt["flags"]
    assert blind["fire_pixels"] is None
    assert blind["regions"] is None
    assert not (tmp_path / "out/masks/f10.png").exists()
    status_bar_color = read_rgb(tmp_path / "out/overlays/f10.jpg")[3, -3]
    assert status_bar_color == pytest.approx(STATE_COLORS["blind"], abs=6)


def test_run_replaces_earlier_results_only_with_overwrite_and_a_valid_input(
    directory_arguments, tmp_path
):
    run_cli("run", *directory_arguments)
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "--overwrite" in run_cli("run", *directory_arguments, exit_code=1)
    run_cli("run", *directory_arguments, "--overwrite", "--tir-units", "ironbow", exit_code=1)
    (tmp_path / "junk.jpg").write_bytes(b"junk")
    run_cli(
        "run", "--rgb", tmp_path / "junk.jpg", *directory_arguments[4:], "--overwrite", exit_code=1
    )
    assert len(read_frame_log(tmp_path / "out")) == 3
    run_cli("run", *directory_arguments, "--overwrite", "--max-frames", 1)
    assert len(list(tmp_path.glob("out/masks/*"))) == 1
    assert (tmp_path / "out/notes.txt").exists()


def test_run_never_overwrites_masks_that_it_did_not_write(directory_arguments, tmp_path, scene):
    write_image(tmp_path / "out/masks/f2.png", scene[2])
    assert "did not write it" in run_cli("run", *directory_arguments, "--overwrite", exit_code=1)


def test_run_pairs_videos_of_unequal_rate_and_length(tmp_path, scene):
    rgb = write_video(tmp_path / "rgb.mp4", [scene[0]] * 15, 30, codec="libx264")
    tir = write_video(tmp_path / "tir.mkv", [to_centikelvin(scene[1])] * 11, 9)
    run_cli(
        "run", "--rgb", rgb, "--tir", tir, "--tir-units", "centikelvin", "--out", tmp_path / "out"
    )
    records = read_frame_log(tmp_path / "out")
    assert [record["name"] for record in records] == [f"{index:06d}" for index in range(11)]
    assert [record["state"] for record in records] == ["ok"] * 5 + ["degraded"] * 6
    assert [round(record["skew_ms"]) for record in records[:4]] == [0, -11, 11, 0]
    assert all(record["fire_pixels"] > 500 and record["hot_spots"] for record in records)
    with av.open(tmp_path / "out/overlay.mp4") as video:
        assert [round(frame.time * 9) for frame in video.decode(video=0)] == list(range(11))


def test_run_on_images_with_overwrite_deletes_an_earlier_overlay_video(
    directory_arguments, tmp_path
):
    run_cli("run", "--demo", "--max-frames", 1, "--out", tmp_path / "out")
    assert (tmp_path / "out/overlay.mp4").exists()
    run_cli("run", *directory_arguments, "--overwrite", "--max-frames", 1)
    assert not (tmp_path / "out/overlay.mp4").exists()


def test_run_on_a_truncated_video_ends_blind_and_fails(tmp_path, scene):
    path = write_video(tmp_path / "tir.mkv", [to_centikelvin(scene[1])] * 8, 2)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "is damaged at" in run_cli("run", "--tir", path, "--out", tmp_path / "out", exit_code=1)
    assert read_frame_log(tmp_path / "out")[-1]["state"] == "blind"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Expected --rgb, --tir or both"),
        ("--rgb nowhere", "no file or directory at nowhere"),
        ("--rgb tir --tir rgb", "not swapped"),
        ("--rgb rgb --tir rgb", "are both rgb"),
        ("--rgb rgb --tir tir/f2.tiff", "directory and image"),
        ("--rgb .", "found only rgb, tir"),
        ("--demo --model bfcnet", "untrained"),
        ("--tir tir --rig nowhere.yaml", "nowhere.yaml"),
        ("--tir tir --out rgb/f2.jpg", "is a file"),
    ],
)
def test_run_prints_one_error_for_invalid_arguments(
    directory_arguments, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    output = run_cli("run", *arguments.split(), exit_code=1)
    assert message in output
    assert output.count("Error:") == 1
