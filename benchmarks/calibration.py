"""Measure the error of wf-calibrate and of OpenCV baselines against ground truth.

    python -m benchmarks.calibration [road] [ignite] [board] [video] [--json FILE] [--tuning]

road and ignite require WF_TEST_DATA. --tuning selects the tuning split of pairs and seeds; report
results without it. Errors are means over the shared field of view, in thermal pixels.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks import calibration_peers as peers
from tests.support.calibration import (
    LEPTON,
    compute_rig_error_px,
    load_road_pairs,
    sample_warp,
    warp_thermal_images,
    write_flight_videos,
)
from wildfire_edge import Rig, open_feed, read_rgb, read_tir
from wildfire_edge.bench.system_info import describe_machine
from wildfire_edge.calibration.align import align
from wildfire_edge.calibration.capture import TimeWindow, VideoClip, make_sample
from wildfire_edge.calibration.frame_set import FrameSet
from wildfire_edge.calibration.result import UnreliableFitError
from wildfire_edge.calibration.stereo_calibration import collect_detections, fit_board
from wildfire_edge.calibration.time_offset import align_clip
from wildfire_edge.calibration.warp import build_rig_transform, compute_disagreement_px
from wildfire_edge.core.calibration_target import CalibrationTarget, TargetPattern
from wildfire_edge.core.frames import FramePair, get_image_size
from wildfire_edge.imaging.geometry import GridTransform
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.calibration_scene import CalibrationScene
from wildfire_edge.simulation.flight import NARROW_TIR, WIDE_RGB
from wildfire_edge.simulation.panning_flight import PanningFlight


def align_with_wildfire_edge(pairs: peers.ImagePairs) -> Rig | None:
    """Return the rig from targetless alignment, or None if the fit is rejected."""
    samples = [make_sample(FramePair("", *pair), None) for pair in pairs]
    try:
        return align(FrameSet(samples, *map(get_image_size, pairs[0])), Rig()).rig
    except UnreliableFitError:
        return None


METHODS: dict[str, Callable] = {
    "wf-calibrate": align_with_wildfire_edge,
    "ECC": peers.align_ecc,
    "ECC after a search": peers.align_ecc_after_search,
    "SIFT": peers.align_sift,
}


def convert_to_transform(
    estimate: Rig | np.ndarray | None, size: tuple[int, int]
) -> GridTransform | None:
    """Convert a rig or a 3x3 thermal-to-RGB matrix to a transform. Return None if singular."""
    if isinstance(estimate, np.ndarray):
        if np.linalg.matrix_rank(estimate) < 3:
            return None
        camera = {"resolution": size}
        estimate = Rig(rgb=camera, tir=camera, tir_to_rgb=estimate.tolist())
    return estimate and build_rig_transform(estimate)


class WarpedTransform:
    """A method's estimate for the unwarped pairs, composed with the known warp."""

    def __init__(self, unwarped: GridTransform, warp: np.ndarray) -> None:
        self._unwarped, self._warp = unwarped, warp

    def to_grid(self, points: np.ndarray) -> np.ndarray:
        """Map (n, 2) RGB points to the warped thermal frame."""
        return self._unwarped.to_grid(points) @ self._warp[:2, :2].T + self._warp[:2, 2]


def benchmark_real_pairs(
    name: str, load_pairs: Callable, first_seed: int, case_count: int
) -> Iterator[dict]:
    """Yield a result row per method, for real pairs with a known warp of the thermal image.

    The pairs have an unknown residual misregistration, so "own_px" also compares each method with
    its own estimate for the unwarped pairs.
    """
    rows: dict[str, list] = {method: [] for method in METHODS}
    for seed in range(first_seed, first_seed + case_count):
        rng = np.random.default_rng(seed)
        pairs = load_pairs(rng)
        size = get_image_size(pairs[0][0])
        warp = sample_warp(rng, size)
        expected, warped_pairs = (
            convert_to_transform(np.linalg.inv(warp), size),
            warp_thermal_images(pairs, warp),
        )
        for method, solve in METHODS.items():
            start_times = time.perf_counter(), time.process_time()
            estimate = convert_to_transform(solve(warped_pairs), size)
            elapsed = time.perf_counter() - start_times[0], time.process_time() - start_times[1]
            unwarped, error, consistency = convert_to_transform(solve(pairs), size), np.inf, np.inf
            if estimate:
                error = compute_disagreement_px(expected, estimate).mean()
                consistency = (
                    compute_disagreement_px(estimate, WarpedTransform(unwarped, warp)).mean()
                    if unwarped
                    else np.inf
                )
            rows[method].append((error, consistency, *elapsed))
    for method, table in rows.items():
        errors, consistency, wall_s, cpu_s = np.transpose(table)
        yield {
            "data": f"real: {name}",
            "method": method,
            "cases": case_count,
            "median_px": np.median(errors),
            "worst_px": errors.max(),
            "over_5_px": int((errors > 5).sum()),
            "own_px": np.median(consistency),
            "wall_s": np.median(wall_s),
            "cpu_s": np.median(cpu_s),
        }


def benchmark_road(first_seed: int) -> Iterator[dict]:
    """Benchmark targetless alignment on ten real road pairs per case."""
    load_pairs = partial(load_road_pairs, Path(os.environ["WF_TEST_DATA"]), tuning=not first_seed)
    return benchmark_real_pairs("road-no-fire", load_pairs, first_seed, 12)


def benchmark_ignite(first_seed: int) -> Iterator[dict]:
    """Benchmark targetless alignment on one real pair of a fire."""
    directory = Path(os.environ["WF_TEST_DATA"], "open/ignite")
    pair = read_rgb(directory / "rgb.png"), read_tir(directory / "thermal.tiff")
    return benchmark_real_pairs("ignite", lambda _: [pair], first_seed, 12)


def benchmark_board(first_seed: int) -> Iterator[dict]:
    """Benchmark board calibration on simulated views of each target pattern."""
    rgb = SimulatedCamera((1280, 720), 75, k1=-0.08)
    targets = (
        CalibrationTarget(6, 4, 0.05),
        CalibrationTarget(5, 4, 0.05, TargetPattern.CIRCLES),
        CalibrationTarget(4, 7, 0.07, TargetPattern.STAGGERED_CIRCLES),
    )
    cases = [(target, tir) for tir in (LEPTON, NARROW_TIR) for target in targets]
    for seed, (target, tir) in enumerate(cases, first_seed):
        board_scene = CalibrationScene(target, rgb, tir, marks_are_hot=seed % 2 == 0)
        pairs = [
            FramePair(str(index), *view)
            for index, view in enumerate(board_scene.render_views(seed, 20))
        ]
        start_times = time.perf_counter(), time.process_time()
        rig = fit_board(
            collect_detections(pairs, target, None, require_stationary=False), target, Rig(), 100
        ).rig
        yield {
            "data": f"simulated: {target.pattern.value}, thermal {tir.size}",
            "error_px": compute_rig_error_px(board_scene.rig, rig),
            "held_out_px": rig.residuals.median_px,
            "wall_s": time.perf_counter() - start_times[0],
            "cpu_s": time.process_time() - start_times[1],
        }


def benchmark_video(first_seed: int) -> Iterator[dict]:
    """Benchmark alignment and time offset on 6 s simulated videos with different start times."""
    cases = (
        (PanningFlight, NARROW_TIR, "day", 0.35),
        (PanningFlight, LEPTON, "sunset", -0.08),
        (Flight, NARROW_TIR, "day", 0.12),
        (Flight, LEPTON, "day", -0.04),
    )
    for seed, (flight_class, tir, light, offset_s) in enumerate(cases, 2 * first_seed):
        data = f"simulated: {flight_class.__name__}, {light}, thermal {tir.size}"
        flight = flight_class(seed, WIDE_RGB, replace(tir, rate_hz=9), light=light)
        with tempfile.TemporaryDirectory() as directory:
            videos = write_flight_videos(Path(directory), flight, 6, offset_s)
            start_times = time.perf_counter(), time.process_time()
            try:
                with open_feed(*videos) as feed:
                    result = align_clip(VideoClip(feed, TimeWindow(), None), Rig())
            except UnreliableFitError as error:
                yield {"data": data, "error": str(error)}
                continue
        yield {
            "data": data,
            "error_px": compute_rig_error_px(flight.rig, result.rig),
            "time_error_ms": 1e3 * abs(result.offset_s - offset_s),
            "stated_ms": 1e3 * result.offset_error_s,
            "wall_s": time.perf_counter() - start_times[0],
            "cpu_s": time.process_time() - start_times[1],
        }


def main() -> None:
    """Run the selected benchmarks and print one JSON row per result."""
    benchmarks = {
        "road": benchmark_road,
        "ignite": benchmark_ignite,
        "board": benchmark_board,
        "video": benchmark_video,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks), help=", ".join(benchmarks))
    parser.add_argument("--json", type=Path)
    parser.add_argument("--tuning", action="store_true")
    arguments, rows = parser.parse_args(), []
    for name in arguments.parts:
        for row in benchmarks[name](0 if arguments.tuning else 100):
            rows.append(
                {
                    key: round(value, 2) if isinstance(value, float) else value
                    for key, value in row.items()
                }
            )
            print(json.dumps(rows[-1]), flush=True)
    if arguments.json:
        report = {"machine": describe_machine(), "threads": cv2.getNumThreads(), "rows": rows}
        arguments.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
