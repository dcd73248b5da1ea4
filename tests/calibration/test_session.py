from pathlib import Path

import pytest

from tests.support.calibration import compute_rig_error_px, write_pair_directories
from wildfire_edge import Rig, WildfireError
from wildfire_edge.calibration.output import Calibration
from wildfire_edge.calibration.session import CalibrationSession

NAN = float("nan")


def test_session_aligns_saves_and_validates_without_cli(simulated_pairs, tmp_path):
    true_rig, pairs = simulated_pairs
    write_pair_directories(tmp_path, pairs[:1])
    calibration = CalibrationSession("rgb", "tir", tir_units="celsius").align()
    calibration.save("rig.yaml")
    assert Rig.load("rig.yaml") == calibration.rig
    assert Path("rig.overlay.png").exists()
    assert compute_rig_error_px(true_rig, calibration.rig) < 1
    validation = CalibrationSession("rgb", "tir", "rig.yaml").validate_rig()
    validation.require_valid()
    assert validation.residuals.median_px < 1


def test_calibration_save_replaces_files_only_with_overwrite():
    Path("rig.overlay.png").write_text("previous overlay")
    with pytest.raises(WildfireError, match="overwrite=True"):
        Calibration(Rig()).save("rig.yaml")
    assert not Path("rig.yaml").exists()
    Calibration(Rig()).save("rig.yaml", overwrite=True)
    assert Rig.load("rig.yaml") == Rig()
    assert not Path("rig.overlay.png").exists()


@pytest.mark.parametrize(
    ("call", "parameter"),
    [
        (lambda session: session.align(seconds=NAN), "seconds"),
        (lambda session: session.measure_time_offset(seconds=181), "seconds"),
        (lambda session: session.validate_rig(start=-1), "start"),
        (lambda session: session.calibrate_board((2, 4), 50), "size"),
        (lambda session: session.calibrate_board((6, 4), 0.05), "spacing_mm"),
        (lambda session: session.calibrate_board((6, 4), 50, pattern="charuco"), "pattern"),
        (lambda session: session.calibrate_board((6, 4), 50, fisheye=True), "fisheye"),
        (lambda session: session.import_files("a.yaml", distance_m=NAN), "distance_m"),
        (lambda session: session.import_files("a.yaml", unit_mm=0), "unit_mm"),
        (lambda session: session.import_files("a.yaml", lens_model="omni"), "lens_model"),
    ],
)
def test_session_rejects_invalid_argument_by_name(call, parameter):
    with pytest.raises(WildfireError, match=f"`{parameter}` must be"):
        call(CalibrationSession("rgb", "tir"))
