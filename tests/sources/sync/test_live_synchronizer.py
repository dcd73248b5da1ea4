"""Live synchronization of simulated cameras. Each frame's pixel value is its true capture time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.simulated_cameras import (
    CameraTiming,
    compute_nearest_match_fraction,
    simulate_capture,
)
from wildfire_edge import Flag, State
from wildfire_edge.core.health import compute_state

NOISY_TIMING = {"jitter_ms": 2, "delay_jitter_ms": 2, "drop_probability": 0.03}
CLOCKS = {"host": {}, "device": {"offset_s": 29, "drift_ppm": 50}}


def select_results(simulation, start_s, end_s):
    """Return the (pair, flags) results emitted in the interval, which must not be empty."""
    results = [
        (pair, flags) for time_s, pair, flags in simulation.results if start_s < time_s < end_s
    ]
    assert results
    return results


@pytest.mark.parametrize("tir_hz", [9, 30, 60])
@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("seed", range(2))
def test_synchronizer_matches_nearest_frames(tir_hz, clock, seed):
    # At 30.02 Hz, the phase between the cameras sweeps through every value.
    rig_offset_ms = -5 if clock == "device" else 0
    rgb = CameraTiming(30.02, **NOISY_TIMING, **CLOCKS[clock], rig_offset_ms=rig_offset_ms)
    tir = CameraTiming(tir_hz, **NOISY_TIMING)
    simulation = simulate_capture(rgb, tir, duration_s=60, seed=seed)
    assert compute_nearest_match_fraction(simulation, "rgb" if tir_hz == 60 else "tir") >= 0.99
    for _, pair, flags in simulation.results:
        if compute_state(flags, has_mask=True) is State.OK:
            assert abs(pair.skew_ms) <= 50
            assert abs(pair.rgb - pair.tir) <= 0.050 + (0.001 if clock == "device" else 0)


camera_timings = st.builds(
    CameraTiming,
    rate_hz=st.floats(4, 60),
    jitter_ms=st.floats(0, 4),
    delay_ms=st.floats(0, 200),
    delay_jitter_ms=st.floats(0, 20),
    drop_probability=st.floats(0, 0.4),
    offset_s=st.sampled_from([0, 29, -1e4]),
    copies_per_frame=st.sampled_from([1, 3]),
    stalled_interval_s=st.sampled_from([(0, 0), (0, 4), (2, 3), (3, 9)]),
    frozen_interval_s=st.sampled_from([(0, 0), (1, 2.5)]),
)


@given(camera_timings, camera_timings, st.sampled_from([0, 15, 400]))
def test_synchronizer_invariants_hold_for_arbitrary_timing(rgb, tir, processing_ms):
    simulation = simulate_capture(rgb, tir, duration_s=6, processing_ms=processing_ms)
    for queue in simulation.queues.values():
        pending_count = sum(frame not in queue._used_frames for frame in queue.frames)
        final_count = sum(queue.counts[key] for key in ("used", "repeated", "unpaired", "dropped"))
        assert queue.counts["received"] == final_count + pending_count
    assert simulation.max_queue_length <= 40
    times_s = [3, *(time_s for time_s, _, _ in simulation.results if time_s > 3), 6]
    assert np.diff(times_s).max() < 2.4
    for _, pair, flags in simulation.results:
        if pair.rgb is None or pair.tir is None:
            assert compute_state(flags, has_mask=True) is State.DEGRADED
        else:
            assert abs(pair.skew_ms) <= 50


@pytest.mark.parametrize(("rgb_delay_ms", "tir_delay_ms"), [(5, 5), (180, 5), (5, 180)])
def test_synchronizer_emits_match_when_its_last_frame_arrives(rgb_delay_ms, tir_delay_ms):
    simulation = simulate_capture(
        CameraTiming(30, delay_ms=rgb_delay_ms), CameraTiming(9, delay_ms=tir_delay_ms)
    )
    assert compute_nearest_match_fraction(simulation, "tir") == 1
    arrivals_s = simulation.arrivals_s
    for time_s, pair, _ in simulation.results[10:-3]:
        expected_s = max(arrivals_s["rgb"][pair.rgb], arrivals_s["tir"][pair.tir])
        assert time_s == pytest.approx(expected_s)


def test_synchronizer_waits_at_most_max_wait_ms():
    simulation = simulate_capture(CameraTiming(30, delay_ms=450), CameraTiming(9), max_wait_ms=100)
    for time_s, pair, flags in simulation.results[5:]:
        assert time_s - simulation.arrivals_s["tir"][pair.tir] <= 0.1001
        assert Flag.OUT_OF_SYNC in flags
        assert pair.rgb is None


def test_rig_time_offset_corrects_constant_latency():
    delayed = {"delay_ms": 120, "offset_s": 500}
    uncorrected = simulate_capture(CameraTiming(30, **delayed), CameraTiming(9))
    corrected = simulate_capture(CameraTiming(30, **delayed, rig_offset_ms=-120), CameraTiming(9))
    assert compute_nearest_match_fraction(uncorrected, "tir") < 0.1
    assert compute_nearest_match_fraction(corrected, "tir") == 1


def test_slow_consumer_gets_newest_frames_and_drops_are_counted():
    simulation = simulate_capture(CameraTiming(60), CameraTiming(30), processing_ms=500)
    assert max(time_s - pair.tir for time_s, pair, _ in simulation.results) < 0.06
    assert simulation.max_queue_length <= 6
    counts = simulation.queues["tir"].counts
    assert counts["dropped"] == pytest.approx(counts["received"] - len(simulation.results), abs=4)


def test_camera_that_sends_each_frame_three_times_is_not_frozen():
    simulation = simulate_capture(CameraTiming(30), CameraTiming(9, copies_per_frame=3))
    assert {flags for _, flags in select_results(simulation, 1, 20)} == {frozenset()}
    assert len(select_results(simulation, 5, 15)) == pytest.approx(90, abs=1)


@pytest.mark.parametrize("camera", ["rgb", "tir"])
@pytest.mark.parametrize("failure", ["frozen", "stalled"])
def test_failed_camera_is_flagged_and_other_camera_continues(camera, failure):
    timings = {"rgb": CameraTiming(30), "tir": CameraTiming(9)}
    setattr(timings[camera], f"{failure}_interval_s", (5, 7))
    simulation = simulate_capture(**timings)
    other_camera = "rgb" if camera == "tir" else "tir"
    for pair, flags in select_results(simulation, 5.4, 7):
        assert flags == {Flag(f"{camera}_{failure}")}
        assert getattr(pair, camera) is None
        assert getattr(pair, other_camera) > 5.2
    assert {flags for _, flags in select_results(simulation, 7.3, 20)} == {frozenset()}


def test_synchronizer_emits_empty_matches_while_both_cameras_are_down():
    rgb = CameraTiming(30, stalled_interval_s=(4, 99))
    tir = CameraTiming(9, stalled_interval_s=(0, 99))
    results = select_results(simulate_capture(rgb, tir, duration_s=10), 4.5, 9.5)
    assert len(results) == pytest.approx(25, abs=1)
    for pair, flags in results:
        assert pair.rgb is None
        assert pair.tir is None
        assert flags == {Flag.RGB_STALLED, Flag.TIR_LOST}


@pytest.mark.parametrize(
    ("clock", "expected_warning"),
    [
        ({"offset_s": 29}, "is +28.995 s off"),
        ({"offset_s": 500, "clock_step": (8, -508)}, "restarted"),
        ({"offset_s": 500, "clock_step": (8, 3600)}, "jumped by +3600.000 s"),
        ({"clock_step": (8, 3600)}, "s off"),
        ({"offset_s": 500, "drift_ppm": 1500}, "has drifted +20 ms in 13 s"),
    ],
)
def test_clock_errors_are_corrected_and_logged(clock, expected_warning):
    simulation = simulate_capture(CameraTiming(30, **clock), CameraTiming(9))
    assert any(expected_warning in warning for warning in simulation.warnings), simulation.warnings
    assert len(simulation.warnings) <= 2
    for pair, flags in select_results(simulation, 9, 19.5):
        assert abs(pair.rgb - pair.tir) < 0.023
        assert flags == {Flag.CLOCK_ESTIMATED}


@pytest.mark.parametrize("offset_s", [0, 500])
def test_growing_latency_is_not_treated_as_clock_drift(offset_s):
    congested = CameraTiming(30, offset_s=offset_s, delay_growth_rate=0.1)
    simulation = simulate_capture(congested, CameraTiming(9))
    for _, pair, flags in simulation.results:
        assert flags - {Flag.CLOCK_ESTIMATED} or abs(pair.rgb - pair.tir) <= 0.06
    assert all(Flag.RGB_STALLED in flags for _, flags in select_results(simulation, 13, 20))
    assert simulation.queues["rgb"].is_falling_behind(20e9)
