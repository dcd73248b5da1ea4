"""Measure how wf-run's CPU time and memory scale with the length of its input.

Usage: python benchmarks/scaling.py [FRAMES]

Runs FRAMES (default 200) and 10 * FRAMES simulated 640x512 pairs from image directories, videos
and a recording.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.tir_render import to_centikelvin

RATE_HZ = 10
DISTINCT_FRAME_COUNT = 20


def write_video(
    path: Path, frames: Iterable[np.ndarray], codec: str, input_format: str, encoded_format: str
) -> None:
    """Encode 640x512 frames of `input_format` as a video of `encoded_format`."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, RATE_HZ)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 640, 512, encoded_format
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, input_format)))
        container.mux(stream.encode())


def write_inputs(directory: Path, frame_count: int) -> None:
    """Write `frame_count` simulated pairs as image directories and as videos."""
    camera = SimulatedCamera((640, 512), 50)
    flight = Flight(2, camera, camera, light="day")
    times_s = np.arange(DISTINCT_FRAME_COUNT) / RATE_HZ
    rgb_frames = [flight.shoot_rgb(time_s).pixels for time_s in times_s]
    tir_frames = [to_centikelvin(flight.shoot_tir(time_s).celsius) for time_s in times_s]
    for name, suffix, frames in (("rgb", "jpg", rgb_frames), ("tir", "png", tir_frames)):
        for index in range(frame_count):
            path = directory / name / f"{index}.{suffix}"
            if index < DISTINCT_FRAME_COUNT:
                write_image(path, frames[index])
            else:
                path.hardlink_to(path.with_stem(str(index % DISTINCT_FRAME_COUNT)))
    indices = np.arange(frame_count) % DISTINCT_FRAME_COUNT
    write_video(
        directory / "rgb.mp4", (rgb_frames[i] for i in indices), "mpeg4", "rgb24", "yuv420p"
    )
    write_video(
        directory / "tir.nut", (tir_frames[i] for i in indices), "rawvideo", "gray16le", "gray16le"
    )


def measure_run(directory: Path, options: str) -> tuple[float, float]:
    """Run wf-run and return its CPU time in seconds and its peak resident memory in MiB."""
    command = f"wf-run --backend cpu --tir-units centikelvin {options}"
    with subprocess.Popen(command.split(), cwd=directory, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {command}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(base_frame_count: int = 200) -> None:
    """Print the cost of each input type at `base_frame_count` frames and at ten times that."""
    runs = {
        "directory": "--rgb rgb --tir tir --out a",
        "video": "--rgb rgb.mp4 --tir tir.nut --out b --record flight.mcap",
        "recording": "--replay flight.mcap --out c",
    }
    for frame_count in (base_frame_count, 10 * base_frame_count):
        with TemporaryDirectory() as temporary_directory:
            # Render in a subprocess, because wf-run would inherit this process's peak RSS.
            with ProcessPoolExecutor(1) as executor:
                executor.submit(write_inputs, Path(temporary_directory), frame_count).result()
            for name, options in runs.items():
                cpu_s, peak_mib = measure_run(Path(temporary_directory), options)
                print(
                    f"{name}, {frame_count} frames: {cpu_s:.1f} s, {peak_mib:.0f} MiB", flush=True
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
