import numpy as np
import pytest

from wildfire_edge.simulation import Flight, SimulatedCamera

CAMERA = SimulatedCamera((320, 256), 50)


def test_flight_is_deterministic_for_a_seed():
    first, same_seed, other_seed = (Flight(seed, CAMERA, CAMERA) for seed in (5, 5, 6))
    same_seed.shoot_rgb(9)
    assert np.array_equal(first.shoot_rgb(1).pixels, same_seed.shoot_rgb(1).pixels)
    assert np.array_equal(first.shoot_tir(1).celsius, same_seed.shoot_tir(1).celsius)
    assert not np.array_equal(first.shoot_rgb(1).pixels, other_seed.shoot_rgb(1).pixels)


def test_smoke_occludes_flame_in_rgb_but_not_in_thermal():
    flight = Flight(15, CAMERA, CAMERA, light="day")
    rgb, tir = flight.shoot_rgb(1), flight.shoot_tir(1)
    assert np.array_equal(rgb.fire, tir.fire)
    occluded = rgb.fire & ~rgb.visible_fire
    assert occluded.sum() > rgb.fire.sum() / 2
    assert np.median(tir.celsius[occluded]) > 150
    assert tir.fire[tir.celsius > 250].all()


def test_distractors_are_warm_or_red_but_not_labelled_as_fire():
    flights = [Flight(seed, CAMERA, CAMERA, burning=False, light="day") for seed in range(4)]
    rgb_frames, tir_frames = (
        [flight.shoot_rgb(0) for flight in flights],
        [flight.shoot_tir(0) for flight in flights],
    )
    assert not any(frame.fire.any() for frame in rgb_frames + tir_frames)
    assert 45 < max(frame.celsius.max() for frame in tir_frames) < 150
    assert any(
        (frame.pixels[..., 0] > 2.5 * frame.pixels[..., 1]).sum() > 50 for frame in rgb_frames
    )


def test_night_lighting_darkens_rgb_only():
    day, night = (Flight(2, CAMERA, CAMERA, light=light) for light in ("day", "night"))
    assert np.median(night.shoot_rgb(0).pixels) < 25 < 80 < np.median(day.shoot_rgb(0).pixels)
    assert np.array_equal(night.shoot_tir(0).fire, day.shoot_tir(0).fire)


def test_flight_renders_fire_on_background_photo():
    photo = np.full((300, 400, 3), (20, 40, 220), np.uint8)
    frame = Flight(2, CAMERA, CAMERA, light="day", background=photo).shoot_rgb(0)
    red, _, blue = np.median(frame.pixels, axis=(0, 1))
    assert blue > 3 * red
    assert frame.visible_fire.any()


def test_frame_timestamps_include_clock_offset_and_drift():
    timestamps_ns = [frame.captured_ns for frame in Flight(0).iter_tir_frames(1)]
    assert timestamps_ns[0] == 120_000_000
    assert np.diff(timestamps_ns) == pytest.approx(1.00005e9 / 8.6, abs=2)


def test_hot_distractors_reach_fire_temperature_without_adding_fire():
    baseline, hot = (
        [
            Flight(seed, CAMERA, CAMERA, light="day", hot_decoys=enabled).shoot_tir(0)
            for seed in (2, 3)
        ]
        for enabled in (False, True)
    )
    assert (
        max(
            ((after.celsius > 150) & (before.celsius < 70)).sum()
            for before, after in zip(baseline, hot, strict=True)
        )
        > 4
    )
    assert all(
        (after.fire <= before.fire).all() for before, after in zip(baseline, hot, strict=True)
    )
