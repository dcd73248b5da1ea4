"""Tests that a fire outside the thermal view is geolocated, mapped and alerted."""

import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests.support.color_model import GRID, make_cold_thermal, make_ground, write_color_model
from tests.support.ground_station import SimulatedAutopilot, find_free_loopback_address
from tests.support.live import wait_until
from tests.support.mapping import (
    SITE,
    build_map,
    get_properties,
    location_to_meters,
    to_local_meters,
)
from tests.support.sinks import open_sink
from wildfire_edge import Rig, Segmenter, observe
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.lens import Lens
from wildfire_edge.core.pose import Ground
from wildfire_edge.ground_station.mavlink.sink import MavlinkSink
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.simulation import SimulatedPose
from wildfire_edge.sources.feed import Feed

RGB_SIZE = (640, 480)
RGB_LENS = Lens.from_fov(RGB_SIZE, 90)
FLAME_BOX = (40, 400, 70, 430)
RIGS = {
    "fields of view": Rig(rgb={"fov_deg": 90}, tir={"fov_deg": 40}),
    "distorted lens": Rig(
        rgb={"resolution": RGB_SIZE, "lens": RGB_LENS},
        tir={
            "resolution": GRID,
            "lens": Lens(fx=220, fy=220, cx=79.5, cy=63.5, distortion=(-0.3, 0, 0, 0)),
        },
        pose={"rotation": np.eye(3).tolist(), "translation_m": (0, 0, 0)},
    ),
}


def observe_flame(model_path, rig, pose):
    """Return six observations of a hovering aircraft, and the flame's east and north in meters."""
    pair = FramePair("frame", make_ground(RGB_SIZE, FLAME_BOX), make_cold_thermal())
    pairs = (replace(pair, captured_ns=index * 10**8) for index in range(6))
    with Segmenter(write_color_model(model_path), backend="cpu", rig=rig) as segmenter:
        observations = list(
            observe(
                segmenter,
                Feed(pairs, "both", None, 10, iter(())),
                pose_provider=lambda _: SITE.to_geodetic_pose(pose, 0),
            )
        )
    center = np.reshape(FLAME_BOX, (2, 2)).mean(axis=0) - 0.5
    ray = pose.rotation @ np.linalg.inv(RGB_LENS.matrix) @ [*center, 1]
    return observations, ray[:2] * pose.height_m / -ray[2]


@pytest.mark.parametrize("pitch_deg", [-90, -20])
@pytest.mark.parametrize("rig_name", RIGS)
def test_flame_outside_thermal_view_is_geolocated_and_mapped(tmp_path, rig_name, pitch_deg):
    rig, pose = RIGS[rig_name], SimulatedPose(0, 0, 100, 30, pitch_deg)
    observations, expected_m = observe_flame(tmp_path / "model.onnx", rig, pose)
    (track,) = observations[-1].tracks
    assert track.confirmed
    location = Locator(rig, Ground(is_stated=True)).place(observations[-1], track.region)
    assert location_to_meters(location) == pytest.approx(expected_m, abs=1.5)
    collection = build_map(observations, rig)
    (fire,) = get_properties(collection, "fire")
    assert to_local_meters(fire["latitude"], fire["longitude"]) == pytest.approx(
        expected_m, abs=1.5
    )
    assert get_properties(collection, "seen_rgb_only")


def test_flame_outside_thermal_view_is_alerted_with_its_location(tmp_path):
    rig, address = RIGS["fields of view"], find_free_loopback_address()
    pose = SimulatedPose(0, 0, 100, 30, -90)
    observations, expected_m = observe_flame(tmp_path / "model.onnx", rig, pose)
    with (
        SimulatedAutopilot(f"udpin:{address}") as autopilot,
        closing(open_sink(MavlinkSink(f"udpout:{address}"), rig, is_live=True)) as sink,
    ):
        wait_until(lambda: autopilot.get_messages("TIMESYNC"), "a connection to the autopilot")
        sink.write(observations[-1])
        alert = autopilot.wait_for_text("FIRE 1")
    latitude, longitude = map(float, re.search(r"(\S+),(\S+) \+-", alert.text).groups())
    assert to_local_meters(latitude, longitude) == pytest.approx(expected_m, abs=2.5)
