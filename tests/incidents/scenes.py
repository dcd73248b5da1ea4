"""Observations of drawn fires on level ground, and maps built from them."""

from dataclasses import replace
from functools import cache

import numpy as np

from tests.support.mapping import NADIR_POSE, PINHOLE_CAMERA, PINHOLE_RIG, SITE
from tests.support.results import make_result
from tests.support.sinks import create_context
from wildfire_edge import NoPose, Observation, ThermalUnits, Tracker
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.core.pose import Ground
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.mapping.locator import Locator

LOCATOR = Locator(PINHOLE_RIG, Ground(is_stated=True))
HIGH_POSE = replace(NADIR_POSE, height_m=300)  # The view is 248 m by 199 m.
NO_POSE = NoPose("the test has no pose")
MARKUP_NAME = '<img src=x onerror="alert(1)">&amp;]]>=1+1\x07\udcff'


@cache
def get_ground_points(pose):
    rays = PINHOLE_CAMERA.compute_rays(pose)
    range_m = pose.height_m / np.maximum(-rays[..., 2], 1e-6)
    return pose.east_m + rays[..., 0] * range_m, pose.north_m + rays[..., 1] * range_m


def draw_discs(discs, pose=HIGH_POSE):
    """Return the mask of discs given as (east_m, north_m, radius_m)."""
    east, north = get_ground_points(pose)
    mask = np.zeros(east.shape, bool)
    for east_m, north_m, radius_m in discs:
        mask |= (east - east_m) ** 2 + (north - north_m) ** 2 < radius_m**2
    return mask


def observe_mask(mask, pose=HIGH_POSE, *, hot_mask=None, name="frame", site=SITE):
    """Return a photo with the fire `mask`. Ground is at 20 °C, and `hot_mask` at up to 450 °C."""
    celsius = np.full(mask.shape, 20, np.float32)
    if hot_mask is not None and hot_mask.any():
        celsius[hot_mask] = np.linspace(450, 300, hot_mask.sum())
    result = replace(make_result(celsius, mask), tir_units=ThermalUnits())
    observation = Observation(FramePair(name, tir=celsius), result, 0)
    return observation.with_pose(site.to_geodetic_pose(pose, 0))


def play_video(observations, rate_hz=10):
    """Yield the observations as tracked frames of a video."""
    tracker = Tracker()
    for index, observation in enumerate(observations):
        pair = replace(observation.pair, captured_ns=round(index * NS_PER_S / rate_hz))
        tracks = tracker.update(observation.result, index / rate_hz)
        yield replace(observation, pair=pair, index=index).with_tracks(tracks)


def build_fire_map(observations):
    fire_map = FireMap(LOCATOR)
    for observation in observations:
        fire_map.add(observation)
    return fire_map


def observe_two_incidents(name="frame", site=SITE):
    """Return a fire of 10 m radius with a spot fire 30 m to its east, and a distant hot spot."""
    mask = draw_discs([(-60, 20, 10), (-30, 20, 2)])
    return observe_mask(mask, hot_mask=mask | draw_discs([(90, -60, 3)]), name=name, site=site)


def open_sinks(sinks, **feed_options):
    """Open the sinks with one context, and return that."""
    context = create_context(PINHOLE_RIG, **feed_options)
    context.sinks, context.locator = sinks, LOCATOR
    for sink in sinks:
        sink.open(context)
    return context


def run_sinks(sinks, observations):
    """Write the observations to each sink in turn, and close the sinks."""
    context = open_sinks(sinks)
    for index, observation in enumerate(observations):
        indexed = replace(observation, index=index)
        context.stats.add_observation(indexed)
        for sink in sinks:
            sink.write(indexed)
    context.stats.is_input_complete = True
    for sink in sinks:
        sink.close()
