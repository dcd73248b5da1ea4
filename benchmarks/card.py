"""Compare one wf-run on a simulated memory card with separate runs on its parts.

python -m benchmarks.card [PAIR_COUNT [VIDEO_FRAME_COUNT]]

The card has 160x128 photo pairs in two directories, and two thermal videos. Every run writes a
map and a report. The parts' time is also given with one start-up instead of four. The exit code is
1 if the card takes over 1.25 times that CPU time, or if its memory grows by over 10%.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.memory_cards import write_dji_pair, write_thermal_video

MAX_TIME_RATIO = 1.25
MAX_MEMORY_GROWTH = 1.1
POSE_COUNT = 5  # The aircraft repeats these poses, each of which shows the fire.


class Measurement(NamedTuple):
    """The cost of one process."""

    cpu_s: float
    wall_s: float
    rss_samples_mb: list[float]


def measure_run(output_directory: Path, *arguments: object) -> Measurement:
    """Run wf-run on the CPU, and sample its resident memory."""
    command = [sys.executable, "-c", "from wildfire_edge.cli.run import app; app()"]
    command += [*map(str, arguments), "--backend", "cpu", "--overwrite"]
    command += [
        "--map",
        f"{output_directory}/map.geojson",
        "--report",
        f"{output_directory}/a.html",
    ]
    start_times, start_s, samples_mb = psutil.Process().cpu_times(), time.monotonic(), []
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            samples_mb.append(process.memory_info().rss / 1e6)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"wf-run exited with code {process.returncode}: {command}")
    end_times = psutil.Process().cpu_times()
    cpu_s = sum(
        getattr(end_times, name) - getattr(start_times, name)
        for name in ("children_user", "children_system")
    )
    return Measurement(cpu_s, time.monotonic() - start_s, samples_mb)


def compare_card_with_parts(root: Path, pair_count: int, video_frame_count: int) -> bool:
    """Print the measurements, and return whether they are within the limits."""
    directories = [root / "card/DCIM" / name for name in ("DJI_001", "DJI_002")]
    for number in range(pair_count):
        write_dji_pair(directories[2 * number // pair_count], number, number % POSE_COUNT)
    # Flying back and forth keeps consecutive frames adjacent.
    period = 2 * (POSE_COUNT - 1)
    indices = [abs(index % period - POSE_COUNT + 1) for index in range(video_frame_count)]
    videos = [directory / "DJI_9999_T.MP4" for directory in directories]
    for video in videos:
        write_thermal_video(video, indices)
    write_dji_pair(root / "single", 0, 0)

    startup = measure_run(root, "--rgb", root / "single", "--tir", root / "single")
    parts = [measure_run(root, "--rgb", path, "--tir", path) for path in directories]
    parts += [measure_run(root, "--tir", video) for video in videos]
    card = measure_run(root, root / "card")

    ratios = {}
    for field, label in (("cpu_s", "CPU"), ("wall_s", "Wall")):
        card_s, parts_s = getattr(card, field), sum(getattr(part, field) for part in parts)
        net_s = parts_s - (len(parts) - 1) * getattr(startup, field)
        ratios[field] = card_s / net_s
        print(
            f"{label} time: card {card_s:.1f} s, parts {parts_s:.1f} s ({card_s / parts_s:.2f}x), "
            f"parts with one start-up {net_s:.1f} s ({ratios[field]:.2f}x)"
        )
    # The first half has photos and a video, as the second does, so their peaks are comparable.
    middle = len(card.rss_samples_mb) // 2
    first_mb, second_mb = max(card.rss_samples_mb[:middle]), max(card.rss_samples_mb[middle:])
    parts_mb = max(max(part.rss_samples_mb) for part in parts)
    print(
        f"Peak RSS: card {first_mb:.0f} MB in its first half and {second_mb:.0f} MB in its second, "
        f"largest part {parts_mb:.0f} MB"
    )
    is_memory_flat = second_mb <= MAX_MEMORY_GROWTH * max(first_mb, parts_mb)
    return ratios["cpu_s"] <= MAX_TIME_RATIO and is_memory_flat


if __name__ == "__main__":
    counts = [*map(int, sys.argv[1:]), *(1000, 300)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(not compare_card_with_parts(Path(directory), *counts))
