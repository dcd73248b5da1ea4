import cv2

from tests.support.calibration import (
    compute_rig_error_px,
    write_pair_directories,
)
from tests.support.helpers import run_cli
from wildfire_edge import Rig


def test_align_rescales_other_sizes_and_excludes_other_aspect_ratios(simulated_pairs, tmp_path):
    true_rig, pairs = simulated_pairs
    larger = cv2.resize(pairs[0][0], (768, 432)), cv2.resize(pairs[0][1], (320, 240))
    mixed = [(pairs[1][0][:100], pairs[1][1]), larger, *pairs[1:]]
    output = run_cli("calibrate", "align", *write_pair_directories(tmp_path, mixed))
    assert "384x216 RGB with 160x120 thermal, which matches 4 of 5 pairs" in output
    assert "are excluded" in output
    assert compute_rig_error_px(true_rig, Rig.load("rig.yaml")) < 0.4


def test_align_uses_all_pairs_when_each_is_cropped_differently(simulated_pairs, tmp_path):
    true_rig, pairs = simulated_pairs
    crops = zip(pairs, (0, 20, 40, 60), strict=True)
    cropped = [(rgb[:, : 384 - crop_px], tir) for (rgb, tir), crop_px in crops]
    output = run_cli("calibrate", "align", *write_pair_directories(tmp_path, cropped))
    assert "as cropped from the top left" in output
    assert "held-out frames" in output
    assert compute_rig_error_px(true_rig, Rig.load("rig.yaml")) < 0.4
