from pathlib import Path

import numpy as np

from tests.support.calibration import (
    run_failing_calibrate,
    write_pair_directories,
)
from tests.support.helpers import run_cli


def test_check_accepts_correct_rig_and_rejects_shifted_rig(simulated_pairs, tmp_path):
    true_rig, pairs = simulated_pairs
    sources = write_pair_directories(tmp_path, pairs[:1])
    true_rig.save("rig.yaml")
    assert "fits these frames" in run_cli("calibrate", "check", *sources, "--out", "overlay.png")
    assert Path("overlay.png").exists()
    shifted = np.array([[1, 0, 5], [0, 1, 0], [0, 0, 1]]) @ true_rig.homography
    true_rig.replace_fields(tir_to_rgb=shifted.tolist()).save("rig.yaml")
    assert "does not fit" in run_failing_calibrate("check", *sources)
