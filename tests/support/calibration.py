"""Helpers for calibration tests and benchmarks."""

from pathlib import Path

import cv2
import numpy as np

from tests.support.helpers import run_cli, write_video
from wildfire_edge import read_rgb, read_tir
from wildfire_edge.calibration.edges import equalize_histogram
from wildfire_edge.calibration.frame_set import FrameSet, StereoSample
from wildfire_edge.calibration.warp import build_rig_transform, compute_disagreement_px
from wildfire_edge.core.frames import get_image_size
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation import SimulatedCamera
from wildfire_edge.simulation.tir_render import to_centikelvin

ROAD_SIZE = (512, 320)
SMALL_RGB = SimulatedCamera((384, 216), 75, 15, -0.06)
LEPTON = SimulatedCamera((160, 120), 50, 9, -0.15, mount_deg=(1.5, -1, 2))


def compute_rig_error_px(expected, actual):
    """Return the mean disagreement of two rigs over the shared field of view, in thermal pixels."""
    return float(
        compute_disagreement_px(build_rig_transform(expected), build_rig_transform(actual)).mean()
    )


def run_failing_calibrate(*arguments):
    """Run wf-calibrate, assert that it fails without changing any file, and return its output."""
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    output = run_cli("calibrate", *arguments, exit_code=1)
    assert output.count("Error:") == 1
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    return output


def write_pair_directories(directory, pairs):
    """Write the pairs to rgb/ and tir/, and return the matching command-line options."""
    for index, (rgb, tir) in enumerate(pairs):
        write_image(directory / f"rgb/{index}.png", rgb)
        write_image(directory / f"tir/{index}.tiff", tir)
    return ["--rgb", directory / "rgb", "--tir", directory / "tir"]


def write_flight_videos(directory, flight, duration_s, offset_s):
    """Write an RGB video and a thermal video that starts `offset_s` later. Return their paths."""

    def get_times_s(camera):
        return (1 + np.arange(0, duration_s, 1 / camera.rate_hz)).tolist()

    rgb = [flight.shoot_rgb(time_s).pixels for time_s in get_times_s(flight.rgb)]
    tir = [
        to_centikelvin(flight.shoot_tir(time_s + offset_s).celsius)
        for time_s in get_times_s(flight.tir)
    ]
    return (
        write_video(directory / "rgb.mp4", rgb, flight.rgb.rate_hz, codec="libx264"),
        write_video(directory / "tir.mkv", tir, flight.tir.rate_hz),
    )


def load_road_pairs(data_directory, rng, *, tuning):
    """Load ten resized pairs from the tuning split (even indices) or the test split (odd)."""
    directory = data_directory / "evaluate-only/road-no-fire"
    files = sorted((directory / "rgb").iterdir())[0 if tuning else 1 :: 2]
    return [
        tuple(
            cv2.resize(image, ROAD_SIZE, interpolation=cv2.INTER_CUBIC)
            for image in (read_rgb(path), read_tir(directory / "tir" / path.name))
        )
        for path in rng.permutation(files)[:10]
    ]


def sample_warp(rng, size):
    """Sample a 3x3 similarity: scale 0.6 to 1.6, rotation up to 5°, translation up to 10%."""
    scale = np.exp(rng.uniform(*np.log([0.6, 1.6])))
    matrix = cv2.getRotationMatrix2D(np.divide(size, 2), rng.uniform(-5, 5), scale)
    matrix[:, 2] += rng.uniform(-0.1, 0.1, 2) * size
    return np.vstack([matrix, (0, 0, 1)])


def warp_thermal_images(pairs, warp):
    return [(rgb, cv2.warpAffine(tir, warp[:2], get_image_size(tir))) for rgb, tir in pairs]


def make_frame_set(pairs):
    """Build a FrameSet from (RGB, thermal) pairs of SMALL_RGB and LEPTON."""
    return FrameSet(
        [StereoSample(rgb, equalize_histogram(tir)) for rgb, tir in pairs],
        SMALL_RGB.size,
        LEPTON.size,
    )
