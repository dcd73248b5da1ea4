"""Short runs of benchmarks/endurance, and tests that each of its checks can fail."""

import json
import re
import signal
from dataclasses import replace
from math import nan

import numpy as np
import pytest

from benchmarks.endurance.__main__ import run_fault_trial
from benchmarks.endurance.checks import check_fault_runs, check_long_run
from benchmarks.endurance.environment import LoopbackEnvironment
from benchmarks.endurance.faults import TARGETS_BY_KIND, Fault, generate_faults
from benchmarks.endurance.nan_trigger import apply_nan_trigger
from benchmarks.endurance.run_process import (
    OUTPUTS,
    ResourceSample,
    ResultRecord,
    RunProcess,
    RunRecord,
)
from benchmarks.endurance.scene import FlatScene, write_small_model
from tests.support.helpers import require_programs, run_cli
from tests.support.live import wait_until
from tests.support.mapping import get_features, to_local_meters
from wildfire_edge import Flag, Segmenter
from wildfire_edge.simulation import SimulatedCamera
from wildfire_edge.simulation.survey_flight import SurveyFlight

pytestmark = pytest.mark.once

FALSE_ALL_CLEAR_CHECK = "never ok without fire while blind"


class SurveyScene:
    """An oblique view of the simulator's three fires, played forward and backward every 2 s."""

    rate_hz = 5

    def __init__(self):
        camera = SimulatedCamera((160, 128), 50, k1=-0.1, mount_deg=(2, -3, 1))
        self.flight = flight = SurveyFlight(2, -65, 1, camera)
        flight.rgb = camera
        self.rig, times_s = flight.rig, np.arange(self.rate_hz + 1) / self.rate_hz
        self._frames = {
            "rgb": [flight.shoot_rgb(time_s).pixels for time_s in times_s],
            "tir": [flight.shoot_tir(time_s).celsius for time_s in times_s],
        }

    def _to_flight_time_s(self, time_s):
        return abs(time_s % 2 - 1)

    def get_pose(self, time_s):
        return self.flight.get_pose(self._to_flight_time_s(time_s))

    def render_frame(self, camera, time_s):
        return self._frames[camera][round(self._to_flight_time_s(time_s) * self.rate_hz)].copy()


@pytest.mark.alone
def test_alert_live_map_and_replay_map_match_the_ground_truth(tmp_path):
    require_programs("gst-launch-1.0")
    scene = SurveyScene()
    with LoopbackEnvironment(tmp_path, scene, scene.rate_hz, (160, 128)) as environment:
        map_options = "--ground-elevation", 1000, "--ground-error", 1, "--pose-error", "1,0.5,1"
        process = RunProcess(environment, "live", 0.2, *map_options)
        process.wait_until_ready()
        alert = wait_until(
            lambda: re.search(
                r"(\S+),(\S+) \+-(\d+)m", " ".join(environment.autopilot.status_texts)
            ),
            lambda: process.record.console_output,
        )
        wait_until(lambda: sum(result.state == "ok" for result in process.record.results) >= 10)
        record, sent_counts = process.drain_and_stop()
    failures = check_long_run(record, sent_counts, 0)
    assert failures["every frame counted"] == [], record.console_output
    assert failures["no crash"] == []
    replay_options = "--replay", process.directory / "recording"
    model_options = "--model", environment.options["--model"]
    run_cli("run", *replay_options, *model_options, "--map", tmp_path / "map.geojson")

    true_positions_m, error_radii_m = scene.flight.spots_m, []
    latitude, longitude, radius_m = map(float, alert.groups())
    alert_error_m = np.linalg.norm(
        true_positions_m - to_local_meters(latitude, longitude), axis=1
    ).min()
    assert alert_error_m < radius_m < 10
    for directory in (process.directory, tmp_path):
        features = get_features(json.loads((directory / "map.geojson").read_text()), "hot_spot")
        spots = [feature["properties"] for feature in features]
        positions_m = np.array(
            [to_local_meters(spot["latitude"], spot["longitude"]) for spot in spots]
        )
        distances_m = np.linalg.norm(true_positions_m[:, None] - positions_m, axis=2)
        assert max(distances_m.min(axis=0).max(), distances_m.min(axis=1).max()) < 2.5
        assert {spot["ground_source"] for spot in spots} == {"stated, above sea level"}
        error_radii_m.append([spots[index]["error_radius_m"] for index in distances_m.argmin(1)])
    assert error_radii_m[0] == pytest.approx(error_radii_m[1], rel=0.2)


@pytest.mark.alone
def test_run_recovers_from_one_fault_of_each_kind(tmp_path):
    """The timing checks are left to the full benchmark, on an idle machine."""
    require_programs("gst-launch-1.0")
    faults = [
        replace(fault, duration_s=0.4) for fault in generate_faults(len(TARGETS_BY_KIND), seed=0)
    ]
    records = run_fault_trial(tmp_path, faults, 30)
    failures = check_fault_runs(records, faults)
    assert failures["no crash"] == []
    assert failures[FALSE_ALL_CLEAR_CHECK] == []
    assert len(records) == 2
    assert all(fault.has_recovered for fault in faults)
    states = {result.state for record in records for result in record.results}
    assert states == {"ok", "degraded", "blind"}
    assert all(record.recorded_indices for record in records)


@pytest.mark.alone
def test_blocked_stdout_delays_neither_masks_nor_alerts_nor_exit(tmp_path):
    require_programs("gst-launch-1.0")
    with LoopbackEnvironment(tmp_path, FlatScene(fires_per_tile=0), 30) as environment:
        process = RunProcess(environment, "live", 1)
        process.wait_until_ready()
        process.set_console_blocked(is_blocked=True)
        environment.cameras["rgb"].clock_error_s = -9
        environment.scene.fire_interval_s = (0, 1e9)
        wait_until(lambda: any(text.endswith("0C") for text in environment.autopilot.status_texts))
        assert process.wait_for_state("ok")
        assert process.stop(signal.SIGTERM).exit_code == 128 + signal.SIGTERM
        wait_until(lambda: "CANNOT SEE fire: stopped" in environment.autopilot.status_texts)


def test_nan_trigger_causes_a_backend_fault_only_for_the_tinted_frame(tmp_path):
    scene = FlatScene(fires_per_tile=0)
    rgb, celsius = scene.render_frame("rgb", 0), scene.render_frame("tir", 0)
    with Segmenter(write_small_model(tmp_path / "small.onnx"), backend="cpu") as segmenter:
        assert segmenter(rgb, celsius).state == "ok"
        assert Flag.BACKEND_FAULT in segmenter(apply_nan_trigger(rgb), celsius).flags


DURATION_S, SENT_COUNTS = 100, {"tir": 1000}
FREEZE_FAULT = Fault("freeze", "tir", 5, 0, 50, 55, has_recovered=True)
TIMES_S = (np.arange(1, 1001) / 10).tolist()
PASSING_RECORD = RunRecord(
    results=[ResultRecord(t, t - 0.01, "ok", 50 <= t - 0.01 < 55) for t in TIMES_S],
    resource_samples=[ResourceSample(i, 110 if i < 50 else 200, 30, 12) for i in range(1000)],
    progress_times_s=dict.fromkeys(OUTPUTS, TIMES_S),
    totals={
        "cameras": {"tir": {"received": 1000, "used": 990, "dropped": 10}},
        "outputs": {"map": (900, 100)},
    },
    recorded_indices=set(range(992)),
    end_s=DURATION_S,
    exit_code=0,
    expected_exit_codes=(0,),
)


def change_result(index, **changes):
    results = PASSING_RECORD.results.copy()
    results[index] = results[index]._replace(**changes)
    return {"results": results}


def change_all_results(change):
    return {"results": [result._replace(**change(result)) for result in PASSING_RECORD.results]}


def add_growth(field, growth_per_result):
    samples = [
        sample._replace(**{field: getattr(sample, field) + growth_per_result * sample.result_count})
        for sample in PASSING_RECORD.resource_samples
    ]
    return {"resource_samples": samples}


def change_totals(**changes):
    return {"totals": PASSING_RECORD.totals | changes}


STALLED_RECORDING = {"recording": [*range(50), *range(55, 101)]}
REUSED_EXPOSURE_S = PASSING_RECORD.results[498].exposure_s


@pytest.mark.parametrize(
    ("expected_failures", "changes"),
    [
        (set(), {}),
        ({"memory"}, add_growth("resident_mb", 0.014)),
        ({"threads"}, add_growth("threads", 0.002)),
        ({"open files"}, add_growth("open_files", 0.002)),
        ({"latency"}, change_all_results(lambda result: {"result_s": result.result_s * 1.0002})),
        ({"completed"}, change_all_results(lambda _: {"state": "degraded"})),
        ({"every frame counted"}, change_totals(cameras={"tir": {"received": 999, "used": 999}})),
        ({"every frame counted"}, change_totals(cameras={"tir": {"received": 1000, "used": 999}})),
        ({"every frame counted"}, change_totals(outputs={"map": (900, 99)})),
        ({FALSE_ALL_CLEAR_CHECK}, change_result(520, shows_fire=False)),
        ({FALSE_ALL_CLEAR_CHECK}, change_result(530, shows_fire=False, exposure_s=49.95)),
        (
            {FALSE_ALL_CLEAR_CHECK},
            change_result(508, shows_fire=False, exposure_s=REUSED_EXPOSURE_S),
        ),
        ({FALSE_ALL_CLEAR_CHECK}, change_result(700, exposure_s=nan)),
        ({"no hang"}, {"end_s": DURATION_S + 4}),
        ({"no hang"}, {"progress_times_s": PASSING_RECORD.progress_times_s | STALLED_RECORDING}),
        ({"no crash"}, {"exit_code": -11}),
        ({"no crash"}, {"console_output": "Traceback (most recent call last):"}),
        ({"no crash"}, {"corrupt_files": ["map.geojson"]}),
        ({"no lost recording"}, {"recorded_indices": set(range(985))}),
        ({"no lost recording"}, {"recorded_indices": set(range(1000)) - set(range(500, 520))}),
    ],
)
def test_each_check_fails_on_its_defect(expected_failures, changes):
    record = replace(PASSING_RECORD, **changes)
    reports = check_long_run(record, SENT_COUNTS, 1000), check_fault_runs([record], [FREEZE_FAULT])
    failed = {check for report in reports for check, failures in report.items() if failures}
    assert failed == expected_failures
