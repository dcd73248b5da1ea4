"""Measure the map's geolocation error and CPU time on simulated flights.

python -m benchmarks.map_accuracy [--flights 12] [--draws 25] [--hill-flights 20]
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from tests.support.hills import HillSurvey
from tests.support.mapping import Survey, compute_location_errors, generate_dense_flight
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.simulation.flight import NARROW_TIR

FEATURE_KINDS = ("fire", "hot_spot")
FIRST_HILL_SEED = 1000  # Tests use lower seeds, and no constant was chosen on these.


def measure_accuracy(pitch_deg: float, flight_count: int, draw_count: int) -> None:
    """Print the error with exact poses, and over `draw_count` samples of pose noise per flight."""
    exact: dict[str, list] = {kind: [] for kind in FEATURE_KINDS}
    noisy: dict[str, list] = {kind: [] for kind in FEATURE_KINDS}
    for seed in range(flight_count):
        survey, rng = Survey(seed, pitch_deg, NARROW_TIR), np.random.default_rng(seed)
        exact_map = survey.build_map()
        noisy_maps = [survey.build_map(rng) for _ in range(draw_count)]
        for kind in FEATURE_KINDS:
            exact[kind] += compute_location_errors(exact_map, survey, kind)
            for noisy_map in noisy_maps:
                noisy[kind] += compute_location_errors(noisy_map, survey, kind)
    for kind in FEATURE_KINDS:
        exact_m, (noisy_m, radii_m) = np.array(exact[kind])[:, 0], np.transpose(noisy[kind])
        print(
            f"pitch {pitch_deg:g}, {kind}: exact pose median {np.median(exact_m):.2f} m, max "
            f"{exact_m.max():.2f} m of {len(exact_m)}; noisy pose median {np.median(noisy_m):.1f}"
            f" m, radius {np.median(radii_m):.1f} m, inside {np.mean(noisy_m <= radii_m):.1%} of "
            f"{len(noisy_m)}"
        )


def measure_hill_accuracy(pitch_deg: float, flight_count: int, draw_count: int) -> None:
    """Print the error over one fire in hills with 200 m of relief, for each source of height."""
    errors_by_case: dict[str, list] = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(FIRST_HILL_SEED, FIRST_HILL_SEED + flight_count):
            survey, rng = (
                HillSurvey(seed, pitch_deg, Path(directory), 1),
                np.random.default_rng(seed),
            )
            cases = [
                ("elevation model, exact pose, map", survey.dem_locator, survey.attach_poses())
            ]
            for _ in range(draw_count):
                video, photos = survey.attach_poses(rng), survey.attach_poses(rng, as_photos=True)
                cases += [
                    ("elevation model, map of photos", survey.dem_locator, photos),
                    ("no model, map of video", survey.locator, video),
                    ("no model, map of photos", survey.locator, photos),
                ]
                for name, locator in (
                    ("elevation model", survey.dem_locator),
                    ("no model", survey.locator),
                ):
                    errors_by_case[f"{name}, one view"] += survey.compute_detection_errors(
                        locator, video[rng.integers(8) :: 8]
                    )
            for name, locator, observations in cases:
                errors = survey.compute_map_errors(locator, observations)
                is_detected = any(observation.result.regions for observation in observations)
                errors_by_case[name] += errors or [(np.nan, np.nan)] * is_detected
    for name, errors in sorted(errors_by_case.items()):
        is_located = np.isfinite(errors).all(axis=1)
        errors_m, radii_m = np.array(errors)[is_located].T
        print(
            f"hills, pitch {pitch_deg:g}, {name}: median {np.median(errors_m):.1f} m, max "
            f"{errors_m.max():.1f} m, radius {np.median(radii_m):.0f} m, inside "
            f"{np.mean(errors_m <= radii_m):.1%} of {len(errors_m)}, "
            f"{np.sum(~is_located)} not located"
        )


def measure_cpu_time(frame_count: int) -> None:
    """Print the update time, serialization time and file size on a flight with many regions."""
    survey = Survey(0, -90)
    fire_map, times_ms = FireMap(Locator(survey.flight.rig)), []
    for index, observation in enumerate(generate_dense_flight(survey, frame_count)):
        _ = observation.result.regions  # Exclude connected-component labeling from the timing.
        start_s = time.thread_time()
        fire_map.add(observation)
        end_s = time.thread_time()
        times_ms.append(1e3 * (end_s - start_s))
        if index % 30 == 29:
            size_bytes = len(json.dumps(fire_map.geojson()))
        if index % 600 == 599:
            print(
                f"frame {index + 1}: CPU {np.mean(times_ms[-600:]):.0f} ms per frame, "
                f"{time.thread_time() - end_s:.2f} s per save, {size_bytes / 1e6:.1f} MB"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=12)
    parser.add_argument("--draws", type=int, default=25)
    parser.add_argument("--hill-flights", type=int, default=20)
    parser.add_argument("--hill-draws", type=int, default=2)
    parser.add_argument("--dense-frames", type=int, default=3000)
    options = parser.parse_args()
    for pitch in (-90, -45, -25) if options.flights else ():
        measure_accuracy(pitch, options.flights, options.draws)
    for pitch in (-90, -45, -25) if options.hill_flights else ():
        measure_hill_accuracy(pitch, options.hill_flights, options.hill_draws)
    if options.dense_frames:
        measure_cpu_time(options.dense_frames)
