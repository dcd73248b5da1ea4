from pathlib import Path

import numpy as np
import pytest

from tests.support.calibration import (
    compute_rig_error_px,
    run_failing_calibrate,
    write_pair_directories,
)
from tests.support.helpers import run_cli
from wildfire_edge import Rig
from wildfire_edge.calibration.points import read_points
from wildfire_edge.calibration.warp import build_rig_transform

GRID_POINTS = np.array([(x, y) for x in (12, 80, 148) for y in (12, 60, 108)], float)


def write_points_inputs(simulated_pairs, tir, outlier_px=0):
    true_rig, pairs = simulated_pairs
    rgb = build_rig_transform(true_rig).from_grid(tir) + np.random.default_rng(0).normal(
        0, 0.3, tir.shape
    )
    rgb[-1] -= outlier_px
    np.savetxt(
        "points.csv", np.c_[rgb, tir], "%.1f", ",", header="rgb_x,rgb_y,tir_x,tir_y", comments=""
    )
    return "points", "points.csv", *write_pair_directories(Path(), pairs[:1])


@pytest.mark.parametrize(("rows", "max_error_px"), [(slice(None), 0.4), ([0, 2, 6, 8], 1.5)])
def test_points_command_writes_accurate_rig(simulated_pairs, rows, max_error_px):
    assert "held-out points" in run_cli(
        "calibrate", *write_points_inputs(simulated_pairs, GRID_POINTS[rows])
    )
    assert compute_rig_error_px(simulated_pairs[0], Rig.load("rig.yaml")) < max_error_px


def test_points_command_reports_and_tolerates_one_outlier(simulated_pairs):
    assert "Line 10 is" in run_cli(
        "calibrate", *write_points_inputs(simulated_pairs, GRID_POINTS, outlier_px=25)
    )
    assert compute_rig_error_px(simulated_pairs[0], Rig.load("rig.yaml")) < 0.8


@pytest.mark.parametrize(
    ("tir", "outlier_px", "message"),
    [
        (GRID_POINTS[:3], 0, "4 or more points"),
        (GRID_POINTS / 6 + 40, 0, "enclose only"),
        (np.linspace((10, 10), (150, 110), 6), 0, "enclose only 0%"),
        (GRID_POINTS[[0, 2, 4, 6, 8]], 25, "line 6 is"),
        (GRID_POINTS * 1.1, 0, "outside the 160x120 thermal frame"),
    ],
)
def test_points_command_rejects_insufficient_or_inconsistent_points(
    simulated_pairs, tir, outlier_px, message
):
    assert message in run_failing_calibrate(*write_points_inputs(simulated_pairs, tir, outlier_px))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffrgb_x,rgb_y,tir_x,tir_y\r\n1.5,2,3,4\r\n\r\n",
        'sep=;\nFlight 3\nName;"RGB X";RGB y (px);Thermal X;Thermal Y\ntree;1,5;2;3;4\n;;;;',
        "tir_x\ttir_y\trgb_x\trgb_y\n3\t4\t1.5\t2",
        "# rgb_x rgb_y tir_x tir_y weight\n1.5 2 3 4 1",
        "rgb_x  rgb_y tir_x tir_y\n# roof\n  1.5   2 3 4",
        'rgb_x, rgb_y, tir_x, tir_y\n"1,5", 2, 3, 4',
    ],
)
def test_read_points_accepts_common_csv_dialects(text):
    Path("points.csv").write_bytes(text.encode())
    assert list(read_points(Path("points.csv")).values()) == [[1.5, 2, 3, 4]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2,3,4", "Expected a header line"),
        (b"rgb_x,rgb_y,tir_x,tir_y,tir_x\n1,2,3,4,5", "two columns named tir_x"),
        (b"rgb_x,rgb_y,tir_x,tir_y\n1,5,2,3,4", "line 2"),
        (b'rgb_x,rgb_y,tir_x,tir_y\n"1,234",2,3,4', "line 2"),
        (b'rgb_x,rgb_y,tir_x,tir_y,note\n1,2,3,4,"roof\n5,6,7,8', "quotes"),
        (b"rgb_x,rgb_y,tir_x,tir_y\n\n1,2,three,4", "line 3"),
        (b"rgb_x,rgb_y,tir_x,tir_y\n#N/A,2,3,4", "line 2"),
    ],
)
def test_points_command_rejects_ambiguous_csv(content, message):
    Path("points.csv").write_bytes(content)
    assert message in run_failing_calibrate("points", "points.csv", "--rgb", "a", "--tir", "b")


def test_points_command_ignores_duplicate_rows(simulated_pairs):
    arguments = write_points_inputs(simulated_pairs, GRID_POINTS[[0, 2, 8]])
    header, *rows = Path("points.csv").read_text().splitlines()
    Path("points.csv").write_text("\n".join([header, *rows, *rows]))
    assert "found 3" in run_failing_calibrate(*arguments)


def test_points_command_warns_about_swapped_x_and_y_columns(simulated_pairs):
    arguments = write_points_inputs(
        simulated_pairs, np.array([(12, 12), (108, 12), (12, 108), (108, 108)], float)
    )
    Path("points.csv").write_text(
        Path("points.csv").read_text().replace("tir_x,tir_y", "tir_y,tir_x")
    )
    assert "mirrored" in run_cli("calibrate", *arguments)
