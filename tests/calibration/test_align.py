from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support.calibration import (
    compute_rig_error_px,
    load_road_pairs,
    run_failing_calibrate,
    sample_warp,
    warp_thermal_images,
    write_pair_directories,
)
from tests.support.helpers import run_cli, write_video
from wildfire_edge import Rig, read_rgb
from wildfire_edge.calibration.edges import equalize_histogram
from wildfire_edge.calibration.warp import (
    build_rig_transform,
    make_point_grid,
)
from wildfire_edge.imaging.geometry import is_inside_frame


def test_align_writes_usable_rig_and_overlay_from_images(simulated_pairs, tmp_path):
    true_rig, pairs = simulated_pairs
    sources = write_pair_directories(tmp_path, pairs)
    Path("old.yaml").write_text("version: 1\nmount: {pitch_deg: -90}\ntir: {time_offset_ms: -30}")
    output = run_cli("calibrate", "align", *sources, "--rig", "old.yaml", "--tir-units", "celsius")
    rig = Rig.load("rig.yaml")
    assert compute_rig_error_px(true_rig, rig) < 0.4
    assert f"held-out frames, in thermal pixels: median {rig.residuals.median_px:.2f}" in output
    assert rig.mount.pitch_deg == -90
    assert rig.tir.time_offset_ms == -30
    assert rig.rgb.source is None
    assert "units: celsius" in Path("rig.yaml").read_text()
    assert "Uncalibrated" not in run_cli("run", *sources, "--rig", "rig.yaml", "--max-frames", 1)
    before, after = np.hsplit(read_rgb("rig.overlay.png"), 2)
    edge_masks = [(panel == (0, 255, 255)).all(axis=2) for panel in (before, after)]
    assert edge_masks[0].any()
    assert np.array_equal(*edge_masks)
    assert (before != after).mean() > 0.5
    assert "--overwrite" in run_failing_calibrate("align", *sources)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda pairs: [(0 * pairs[0][0] + 90, pairs[0][1])], "RGB frames are blank"),
        (lambda pairs: [(pairs[0][0], 0 * pairs[0][1] + 20)], "thermal frames are blank"),
        (
            lambda pairs: [(pairs[0][0], pairs[3][1][:, ::-1] + pairs[1][1][::-1])],
            "wf-calibrate points",
        ),
    ],
    ids=["blank rgb", "blank thermal", "unrelated"],
)
def test_align_rejects_blank_or_unrelated_frames(simulated_pairs, tmp_path, corrupt, message):
    assert message in run_failing_calibrate(
        "align", *write_pair_directories(tmp_path, corrupt(simulated_pairs[1]))
    )


def test_align_requires_both_sources(simulated_pairs, tmp_path):
    assert "both --rgb and --tir" in run_failing_calibrate(
        "align", *write_pair_directories(tmp_path, simulated_pairs[1][:1])[:2]
    )


def test_align_recovers_known_warp_on_real_road_pairs(real_data, tmp_path):
    rng = np.random.default_rng(1)
    pairs, warp = load_road_pairs(real_data, rng, tuning=True)[:4], sample_warp(rng, (512, 320))
    run_cli(
        "calibrate", "align", *write_pair_directories(tmp_path, warp_thermal_images(pairs, warp))
    )
    rig = Rig.load("rig.yaml")
    true_rig = rig.replace_fields(tir={"bend": None}, tir_to_rgb=np.linalg.inv(warp).tolist())
    assert compute_rig_error_px(true_rig, rig) < 2


def test_align_on_real_pair_generalizes_to_next_pair(real_data):
    directory = real_data / "evaluate-only/flame3"
    first, second = (
        ["--rgb", directory / f"rgb/{name}.JPG", "--tir", directory / f"celsius/{name}.TIFF"]
        for name in ("willamette_1", "willamette_2")
    )
    run_cli("calibrate", "align", *first)
    transform, points = build_rig_transform(Rig.load("rig.yaml")), make_point_grid((640, 512), 0.8)
    assert is_inside_frame(transform.from_grid(points), (640, 512)).all()
    assert np.linalg.norm(transform.from_grid(points) - points, axis=1).mean() > 5
    assert "fits these frames" in run_cli("calibrate", "check", *second)


def test_align_rejects_unwritable_output_before_opening_sources():
    Path("notes").write_text("a file")
    assert "writable directory" in run_failing_calibrate("align", "--out", "notes/new/rig.yaml")


def test_align_rejects_swapped_images_and_videos(simulated_pairs, tmp_path):
    rgb, tir = simulated_pairs[1][0]
    desaturated = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None] * (1, 0.97, 0.9)).astype(
        np.uint8
    )
    gray = np.dstack([equalize_histogram(tir).astype(np.uint8)] * 3)
    assert "Swap them" in run_failing_calibrate(
        "align", *write_pair_directories(tmp_path, [(gray, desaturated)])
    )
    first, second = (
        write_video(Path("a.mkv"), [gray], 9),
        write_video(Path("b.mkv"), [desaturated], 9),
    )
    assert "Swap them" in run_failing_calibrate("align", "--rgb", first, "--tir", second)
