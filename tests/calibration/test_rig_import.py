from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support.calibration import run_failing_calibrate, write_pair_directories
from tests.support.helpers import run_cli
from wildfire_edge import Rig
from wildfire_edge.calibration.warp import build_rig_transform
from wildfire_edge.core.yaml_io import dump_yaml

RGB_K = np.array([[700.0, 0, 482], [0, 702, 297], [0, 0, 1]])
TIR_K = np.array([[510.0, 0, 315], [0, 508, 260], [0, 0, 1]])
RGB_D, TIR_D = np.array([-0.14, 0.08, 0.001, 0.0005]), np.array([-0.03, 0.01, 0.002, -0.001])
ROTATION_VECTOR, TRANSLATION_M = np.array([0.01, -0.02, 0.015]), np.array([0.06, -0.004, 0.01])
"""Extrinsics from the RGB to the thermal camera frame."""
ROTATION = cv2.Rodrigues(ROTATION_VECTOR)[0]


def assert_rig_matches_opencv_projection(*, fisheye=False):
    """Compare on points only 2 m from the thermal camera, so that a wrong baseline sign fails."""
    points_m = np.c_[np.random.default_rng(0).uniform(-0.8, 0.8, (30, 2)), np.full(30, 2.0)][None]
    project, zero = (cv2.fisheye if fisheye else cv2).projectPoints, np.zeros(3)
    tir = project(points_m, zero, zero, TIR_K, TIR_D)[0].reshape(-1, 2)
    rgb = cv2.projectPoints((points_m - TRANSLATION_M) @ ROTATION, zero, zero, RGB_K, RGB_D)[0]
    actual = build_rig_transform(Rig.load("rig.yaml")).from_grid(tir)
    assert actual == pytest.approx(rgb.reshape(-1, 2), abs=0.01)


def make_kalibr_yaml(model="radtan", topic="/boson/image_raw"):
    def make_camera(matrix, distortion, model, size, topic):
        return {
            "camera_model": "pinhole",
            "intrinsics": matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
            "distortion_model": model,
            "distortion_coeffs": distortion.tolist(),
            "resolution": size,
            "rostopic": topic,
        }

    rgb_to_tir = np.vstack([np.c_[ROTATION, TRANSLATION_M], (0, 0, 0, 1)]).tolist()
    rgb = make_camera(RGB_K, RGB_D, "radtan", [960, 600], "/a") | {"timeshift_cam_imu": -0.02}
    tir = make_camera(TIR_K, TIR_D, model, [640, 512], topic) | {"T_cn_cnm1": rgb_to_tir}
    return dump_yaml({"cam0": rgb, "cam1": tir})


def write_opencv_storage(name, **values):
    storage = cv2.FileStorage(name, cv2.FILE_STORAGE_WRITE)
    for key, value in values.items():
        storage.write(key, value)
    storage.release()


def write_ros_camera_info(name, matrix, distortion, size, rectification, projection):
    fields = {
        "camera_matrix": matrix,
        "distortion_coefficients": np.r_[distortion, 0],
        "rectification_matrix": rectification,
        "projection_matrix": projection,
    }
    document = {key: {"data": value.ravel().tolist()} for key, value in fields.items()}
    document |= {"image_width": size[0], "image_height": size[1], "distortion_model": "plumb_bob"}
    Path(name).write_text(dump_yaml(document))


@pytest.mark.parametrize(
    ("model", "encoding"), [("radtan", "utf-8-sig"), ("equidistant", "utf-16")]
)
def test_import_reads_kalibr_chain(model, encoding):
    Path("chain.yaml").write_text(make_kalibr_yaml(model), encoding, newline="\r\n")
    assert "not validated" in run_cli("calibrate", "import", "chain.yaml", "--distance-m", 2)
    assert_rig_matches_opencv_projection(fisheye=model == "equidistant")
    assert Rig.load("rig.yaml").rgb.time_offset_ms == -20


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_import_of_opencv_stereo_names_each_missing_option(suffix):
    files = f"in.{suffix}", f"ex.{suffix}"
    write_opencv_storage(files[0], M1=RGB_K, D1=RGB_D, M2=TIR_K, D2=TIR_D)
    write_opencv_storage(files[1], R=ROTATION, T=TRANSLATION_M * 1e3)
    text = Path(files[0]).read_text()
    Path(files[0]).write_text(text, "utf-8-sig", newline="\r\n")
    arguments = ["import", *files, "--distance-m", 2]
    for option, value in [
        ("--lens-model", "pinhole"),
        ("--tir-camera", "2"),
        ("--tir-size", "640x512"),
        ("--rgb-size", "960x600"),
        ("--unit-mm", "1"),
    ]:
        assert option in run_failing_calibrate(*arguments)
        arguments += [option, value]
    run_cli("calibrate", *arguments)
    assert_rig_matches_opencv_projection()


def test_import_reads_extrinsics_from_ros_stereo_pair():
    rectified = cv2.stereoRectify(
        RGB_K, RGB_D, TIR_K, TIR_D, (960, 600), ROTATION, TRANSLATION_M[:, None]
    )
    write_ros_camera_info("left.yaml", RGB_K, RGB_D, (960, 600), rectified[0], rectified[2])
    write_ros_camera_info("right.yaml", TIR_K, TIR_D, (640, 512), rectified[1], rectified[3])
    run_cli(
        "calibrate", "import", "right.yaml", "left.yaml", "--tir-camera", "right", "--distance-m", 2
    )
    assert_rig_matches_opencv_projection()


def test_import_of_intrinsics_aligns_only_when_frames_are_given(simulated_pairs, tmp_path):
    true_rig, pairs = simulated_pairs
    for name in ("rgb", "tir"):
        camera = getattr(true_rig, name)
        matrix = camera.lens.matrix
        projection = np.c_[matrix, np.zeros(3)]
        write_ros_camera_info(
            f"{name}.yaml", matrix, camera.lens.distortion, camera.resolution, np.eye(3), projection
        )
    assert "not aligned yet" in run_cli("calibrate", "import", "tir.yaml", "rgb.yaml")
    sources = write_pair_directories(tmp_path, pairs[:1])
    assert "Uncalibrated" in run_cli("run", *sources, "--rig", "rig.yaml")
    run_cli("calibrate", "import", "tir.yaml", "rgb.yaml", *sources, "--overwrite")
    rig = Rig.load("rig.yaml")
    assert rig.tir.lens.fx == true_rig.tir.lens.fx
    assert rig.tir.bend is None
    assert rig.is_aligned
    center = np.array([80.0, 60])
    assert build_rig_transform(rig).from_grid(center) == pytest.approx(
        build_rig_transform(true_rig).from_grid(center), abs=1
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_kalibr_yaml(topic="/b"), "Cannot identify the thermal"),
        (make_kalibr_yaml("fov"), "found 'fov'"),
        (make_kalibr_yaml().replace("pinhole", "omni"), "found omni"),
        (make_kalibr_yaml().replace("T_cn_cnm1", "T"), "expected the key 'T_cn_cnm1'"),
        (make_kalibr_yaml().replace("0.06]", "60]"), "at most 2 m apart"),
        (make_kalibr_yaml().replace("[700.0,", "[-700,"), "fx: Input should be greater than 0"),
        (make_kalibr_yaml().replace("[960,", "[9600,"), "far from the center"),
        (make_kalibr_yaml().replace("[960,", "[0,"), "found 0x600"),
        ("version: 1", "found the keys version"),
        ("a: [", "Cannot read"),
        ("%YAML:1.0\nK: !!opencv-matrix\n  data: [", "Cannot read"),
        ("", "has no keys"),
    ],
    ids=range(12),
)
def test_import_reports_cause_of_invalid_file(text, message):
    Path("invalid.yaml").write_text(text)
    assert message in run_failing_calibrate("import", "invalid.yaml")


def test_import_reads_real_kalibr_and_ros_files(real_data):
    directory = real_data / "formats/calibration"
    run_cli("calibrate", "import", directory / "color_thermal_10x10_calib.yaml")
    run_cli(
        "calibrate",
        "import",
        directory / "thermal.yaml",
        directory / "color.yaml",
        "--out",
        "r.yaml",
    )
    chain, ros = Rig.load("rig.yaml"), Rig.load("r.yaml")
    assert np.linalg.norm(chain.pose.translation_m) == pytest.approx(0.025, abs=1e-3)
    assert ros.tir.resolution == (640, 512)
    assert ros.pose is None
    for name in ("rgb", "tir"):
        assert getattr(chain, name).lens.fx == pytest.approx(getattr(ros, name).lens.fx, rel=0.01)


def write_ros_monocular(name, matrix, distortion, size):
    Path(name).parent.mkdir(exist_ok=True)
    write_ros_camera_info(name, matrix, distortion, size, np.eye(3), np.c_[matrix, np.zeros(3)])


def test_import_of_separately_calibrated_cameras_has_no_pose():
    write_ros_monocular("thermal.yaml", TIR_K, TIR_D, (640, 512))
    write_ros_monocular("color.yaml", RGB_K, RGB_D, (960, 600))
    write_ros_camera_info(
        "right.yaml", RGB_K, RGB_D, (960, 600), ROTATION, np.c_[RGB_K, (-84, 0, 0)]
    )
    Path("chain.yaml").write_text(make_kalibr_yaml())
    for arguments in (["right.yaml", "thermal.yaml"], ["chain.yaml", "color.yaml"]):
        assert "not aligned yet" in run_cli("calibrate", "import", *arguments, "--overwrite")
        assert Rig.load("rig.yaml").pose is None


def test_import_rejects_extrinsics_with_ambiguous_direction():
    write_ros_monocular("thermal.yaml", TIR_K, TIR_D, (640, 512))
    write_ros_monocular("color.yaml", RGB_K, RGB_D, (960, 600))
    write_opencv_storage("ex.yml", R=ROTATION, T=TRANSLATION_M)
    assert "M1, D1, M2 and D2" in run_failing_calibrate(
        "import", "color.yaml", "thermal.yaml", "ex.yml"
    )


def test_import_names_cameras_by_path_when_file_names_collide():
    write_ros_monocular("a/ost.yaml", TIR_K, TIR_D, (640, 512))
    write_ros_monocular("b/ost.yaml", RGB_K, RGB_D, (960, 600))
    run_cli("calibrate", "import", "a/ost.yaml", "b/ost.yaml", "--tir-camera", "a/ost.yaml")
    assert Rig.load("rig.yaml").tir.resolution == (640, 512)


def test_import_size_option_overrides_only_implausible_resolution():
    Path("chain.yaml").write_text(make_kalibr_yaml())
    assert "calibrated at 640x512" in run_failing_calibrate(
        "import", "chain.yaml", "--tir-size", "480x384"
    )
    Path("chain.yaml").write_text(make_kalibr_yaml().replace("[640,", "[6400,"))
    run_cli("calibrate", "import", "chain.yaml", "--tir-size", "640x512")
    assert Rig.load("rig.yaml").tir.resolution == (640, 512)


def make_ost_text(name, matrix, distortion, size, rectification=None, projection=None):
    """Format one camera in the layout of the ROS camera_calibration package's ost.txt."""
    matrices = {
        "camera matrix": matrix,
        "distortion": [distortion],
        "rectification": np.eye(3) if rectification is None else rectification,
        "projection": np.c_[matrix, np.zeros(3)] if projection is None else projection,
    }
    paragraphs = ["# oST version 5.0 parameters\n", "[image]"]
    paragraphs += [f"width\n{size[0]}", f"height\n{size[1]}", f"[{name}]"]
    for key, rows in matrices.items():
        paragraphs.append("\n".join([key, *(" ".join(f"{x:f}" for x in row) for row in rows)]))
    return "\n\n".join(paragraphs) + "\n"


MONOCULAR_OST = make_ost_text("narrow_stereo", TIR_K, np.r_[TIR_D, 0], (640, 512))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_import_of_ros_ost_txt_equals_import_of_camera_info_yaml(encoding, newline):
    Path("ost.txt").write_text(MONOCULAR_OST, encoding, newline=newline)
    write_ros_monocular("ost.yaml", TIR_K, TIR_D, (640, 512))
    for suffix in ("txt", "yaml"):
        options = "--tir-camera", "ost", "--out", f"from_{suffix}.yaml"
        run_cli("calibrate", "import", f"ost.{suffix}", *options)
    rig = Rig.load("from_txt.yaml")
    assert np.array_equal(rig.tir.lens.matrix, TIR_K)
    assert rig == Rig.load("from_yaml.yaml")


@pytest.mark.parametrize(
    ("right_name", "options"), [("narrow_stereo/right", ["--tir-camera", "right"]), ("boson", [])]
)
def test_import_reads_extrinsics_from_stereo_ost_txt(right_name, options):
    rectified = cv2.stereoRectify(
        RGB_K, RGB_D, TIR_K, TIR_D, (960, 600), ROTATION, TRANSLATION_M[:, None]
    )
    left = make_ost_text("narrow_stereo/left", RGB_K, np.r_[RGB_D, 0], (960, 600), *rectified[:4:2])
    right = make_ost_text(right_name, TIR_K, np.r_[TIR_D, 0], (640, 512), *rectified[1:4:2])
    Path("ost.txt").write_text(left + right)
    run_cli("calibrate", "import", "ost.txt", *options, "--distance-m", 2)
    assert_rig_matches_opencv_projection()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MONOCULAR_OST.replace("510.000000", "510,000000"), "found '510,000000"),
        (MONOCULAR_OST.replace("510.000000 ", "", 1), "expected 9 numbers in the camera matrix"),
        (MONOCULAR_OST.partition("camera matrix")[0], "expected the key 'camera matrix'"),
        (MONOCULAR_OST.partition("distortion")[0], "distortion_coefficients"),
        (MONOCULAR_OST * 3, "expected one or two cameras; found 3"),
        (make_ost_text("fisheye", TIR_K, TIR_D, (640, 512)), "--lens-model"),
    ],
    ids=["decimal comma", "short matrix", "no matrix", "truncated", "three cameras", "no model"],
)
def test_import_reports_cause_of_invalid_ost_txt(text, message):
    Path("ost.txt").write_text(text)
    assert message in run_failing_calibrate("import", "ost.txt", "--tir-camera", "ost")
