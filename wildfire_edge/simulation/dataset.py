"""Write simulated frames as a training dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.imaging.image_io import read_rgb, write_image
from wildfire_edge.simulation.camera import SimulatedCamera
from wildfire_edge.simulation.flight import Flight

FRAMES_PER_FLIGHT = 6
_RGB_ONLY_FRACTION = 0.25
_TIR_SIZES = ((640, 512), (640, 512), (640, 512), (640, 480), (320, 256), (160, 120))
_RGB_SIZES = ((640, 512), (800, 450), (720, 540))


def write_dataset(
    output_directory: Path,
    frame_count: int,
    seed: int = 0,
    backgrounds: Sequence[Path] = (),
    track_progress: ProgressCallback = ignore_progress,
) -> list[Path]:
    """Write frames to the subdirectories pairs/ and rgb-only/, and return those that were created.

    About a quarter of the frames are RGB-only. A pair's mask is in thermal coordinates and includes
    fire under smoke. An RGB-only mask includes visible flame only, so that the network is not
    trained to predict fire that it cannot observe.
    """
    directories = set()
    for index in track_progress(range(frame_count), "Simulating", frame_count):
        if index % FRAMES_PER_FLIGHT == 0:
            rng = np.random.default_rng([seed, index])
            flight = _sample_flight(rng, backgrounds)
        time_s = rng.uniform(0, 40)
        pose = flight.get_pose(time_s)
        offset_m = rng.normal(0, pose.height_m / 6, 2)
        pose = replace(pose, east_m=pose.east_m + offset_m[0], north_m=pose.north_m + offset_m[1])
        name = f"flight{index // FRAMES_PER_FLIGHT:05d}_{index % FRAMES_PER_FLIGHT}"

        rgb = flight.shoot_rgb(time_s, pose)
        if index and rng.random() < _RGB_ONLY_FRACTION:
            directory, mask = output_directory / "rgb-only", rgb.visible_fire
        else:
            tir = flight.shoot_tir(time_s + rng.uniform(-0.02, 0.02), pose)
            directory, mask = output_directory / "pairs", tir.fire
            write_image(directory / "tir" / f"{name}.tiff", tir.celsius)
        write_image(directory / "rgb" / f"{name}.jpg", rgb.pixels, int(rng.integers(70, 96)))
        write_image(directory / "masks" / f"{name}.png", mask)
        directories.add(directory)
    return sorted(directories)


def _sample_flight(rng: np.random.Generator, backgrounds: Sequence[Path]) -> Flight:
    """Sample a flight whose cameras are misregistered by up to about 15 px, as if uncalibrated."""
    fov_deg = rng.uniform(32, 62)
    tir = SimulatedCamera(_TIR_SIZES[rng.integers(len(_TIR_SIZES))], fov_deg)
    rgb = SimulatedCamera(
        _RGB_SIZES[rng.integers(len(_RGB_SIZES))],
        fov_deg * rng.uniform(0.98, 1.03),
        mount_deg=tuple(rng.normal(0, fov_deg / 140, 3).tolist()),
    )
    photo = None
    if backgrounds and rng.random() < 0.35:
        photo = read_rgb(backgrounds[int(rng.integers(len(backgrounds)))])
    seed, burning = int(rng.integers(2**32)), rng.random() < 0.82
    return Flight(seed, rgb, tir, burning=burning, hot_decoys=True, background=photo)
