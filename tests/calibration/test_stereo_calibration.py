from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.calibration import (
    LEPTON,
    compute_rig_error_px,
    run_failing_calibrate,
    write_pair_directories,
)
from tests.support.helpers import run_cli
from wildfire_edge import Rig, WildfireError
from wildfire_edge.calibration.result import UnreliableFitError
from wildfire_edge.calibration.stereo_calibration import collect_detections, fit_board
from wildfire_edge.core.calibration_target import CalibrationTarget, TargetPattern
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.core.lens import Lens
from wildfire_edge.simulation import SimulatedCamera
from wildfire_edge.simulation.calibration_scene import CalibrationScene

RGB = SimulatedCamera((640, 360), 78, k1=-0.08)
CHECKERBOARD = CalibrationScene(CalibrationTarget(6, 4, 0.05), RGB, LEPTON)
CIRCLES = CalibrationScene(
    CalibrationTarget(5, 4, 0.05, TargetPattern.CIRCLES), RGB, LEPTON, marks_are_hot=False
)


class FisheyeCamera(SimulatedCamera):
    lens = Lens(model="fisheye", fx=380, fy=381, cx=315, cy=183, distortion=(-0.02, 0.01, 0, 0))


def detect_views(board_scene, views):
    pairs = [FramePair(f"view {index}", *view) for index, view in enumerate(views)]
    return collect_detections(pairs, board_scene.board, None, require_stationary=False)


def test_board_calibration_aligns_for_working_distance_not_board_distance(tmp_path):
    sources = write_pair_directories(tmp_path, CHECKERBOARD.render_views(1, 14))
    output = run_cli("calibrate", "board", *sources, "--size", "6x4", "--spacing-mm", 50)
    rig, true_rig = Rig.load("rig.yaml"), CHECKERBOARD.rig
    assert compute_rig_error_px(true_rig, rig) < 0.3
    assert rig.residuals.median_px < 0.3
    assert rig.tir.lens.fx == pytest.approx(true_rig.tir.lens.fx, rel=0.01)
    assert rig.pose.translation_m == pytest.approx(true_rig.pose.translation_m, abs=0.002)
    assert "Baseline: 51 mm. Working distance: 100 m" in output
    text = Path("rig.yaml").read_text()
    Path("near.yaml").write_text(text.replace("distance_m: 100.0", "distance_m: 1"))
    assert compute_rig_error_px(true_rig, Rig.load("near.yaml")) > 5


@pytest.mark.parametrize(
    ("board_scene", "model"),
    [
        (replace(CIRCLES, rgb=FisheyeCamera((640, 360), 96)), "fisheye"),
        (
            CalibrationScene(
                CalibrationTarget(3, 7, 0.07, TargetPattern.STAGGERED_CIRCLES),
                RGB,
                replace(LEPTON, mount_deg=(0, 1, 178)),
            ),
            "pinhole",
        ),
    ],
    ids=["cold circles, fisheye", "hot staggered circles, upside down"],
)
def test_fit_board_calibrates_from_circle_grids(board_scene, model):
    detections = detect_views(board_scene, board_scene.render_views(2, 14))
    result = fit_board(detections, board_scene.board, Rig(), 100, (model, "pinhole"))
    assert compute_rig_error_px(board_scene.rig, result.rig) < 0.3
    assert np.median(result.compute_errors_px(result.overlay_rig)) < 0.3


def test_fit_board_excludes_outlier_view(caplog):
    views = list(CIRCLES.render_views(3, 14))
    views[5] = views[5][0], np.roll(views[5][1], 3, axis=0)
    result = fit_board(detect_views(CIRCLES, views), CIRCLES.board, Rig(), 100)
    assert "view 5 is excluded" in caplog.text
    assert compute_rig_error_px(CIRCLES.rig, result.rig) < 0.3


def test_fit_board_rejects_parallel_views():
    board_scene = replace(CIRCLES, max_tilt_deg=0)
    with pytest.raises(UnreliableFitError, match="tilt changes by only"):
        fit_board(
            detect_views(board_scene, board_scene.render_views(4, 10)),
            board_scene.board,
            Rig(),
            100,
        )


def test_collect_detections_skips_moving_board_in_video():
    views = list(CIRCLES.render_views(5, 6))
    sequence = [views[index] for index in (0, 0, 0, 1, 2, 3, 3, 4)]
    pairs = [
        FramePair("", *view, captured_ns=index * NS_PER_S // 3)
        for index, view in enumerate(sequence)
    ]
    with pytest.raises(UnreliableFitError, match="found 2; 5 moving; 1 similar to an earlier view"):
        collect_detections(pairs, CIRCLES.board, None, require_stationary=True)


def test_board_error_explains_that_size_counts_inner_corners(tmp_path):
    sources = write_pair_directories(tmp_path, CHECKERBOARD.render_views(1, 1))
    output = run_failing_calibrate("board", *sources, "--size", "7x5", "--spacing-mm", 50)
    assert "1 not found in thermal" in output
    assert "inner corners, not squares" in output


def test_collect_detections_rejects_mixed_frame_sizes():
    rgb, tir = next(iter(CIRCLES.render_views(1, 1)))
    with pytest.raises(WildfireError, match="one size, 640x360; view 1 is 640x300"):
        detect_views(CIRCLES, [(rgb, tir), (rgb[:300], tir)])
