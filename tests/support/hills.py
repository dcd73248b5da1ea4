"""Simulated flights over hills, and their geolocation errors."""

from dataclasses import replace

import numpy as np

from tests.support.mapping import (
    SITE,
    get_properties,
    get_thermal_observation,
    location_to_meters,
    perturb_pose,
    replace_mask,
    sample_pose_errors,
    to_local_meters,
)
from wildfire_edge import Rig, Tracker
from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.core.pose import GeolocationFailure
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.runtime.mapping.triangulator import FireTriangulator
from wildfire_edge.simulation import SimulatedPose
from wildfire_edge.simulation.flight import NARROW_TIR
from wildfire_edge.simulation.hill_flight import DURATION_S, HillFlight

HILL_RIG = Rig(mount=NARROW_TIR.rig_mount).with_camera(
    "tir", resolution=NARROW_TIR.size, lens=NARROW_TIR.lens
)
_TRACKER_RATE_HZ, _FRAMES_PER_OBSERVATION, _OBSERVATIONS_PER_PHOTO = 8, 4, 3


class HillSurvey:
    """A flight's true fire masks at 2 Hz, tracked at 8 Hz, with a 30 m UTM elevation model."""

    def __init__(self, seed, pitch_deg, directory, fire_count=3):
        self.flight = flight = HillFlight(seed, pitch_deg, NARROW_TIR, fire_count)
        self.dem = directory / f"hills-{seed}.tif"
        flight.hills.write_geotiff(self.dem, SITE, "EPSG:32610", 30)
        self.locator, self.dem_locator = Locator(HILL_RIG), Locator(HILL_RIG, dem=self.dem)
        self._observations, self._fires_by_region, tracker = [], {}, Tracker()
        for index in range(round(DURATION_S * _TRACKER_RATE_HZ)):
            time_s = index / _TRACKER_RATE_HZ
            labels = flight.render_fire_labels(time_s)
            observation = replace_mask(get_thermal_observation(), labels > 0)
            tracks = tracker.update(observation.result, time_s)
            if index % _FRAMES_PER_OBSERVATION:
                continue
            pair = replace(observation.pair, captured_ns=round(time_s * NS_PER_S))
            observation = replace(observation, pair=pair, index=len(self._observations))
            self._observations.append(observation.with_tracks(tracks))
            for region in observation.result.regions:
                x, y = region.pixels[0]
                self._fires_by_region[observation.index, region] = flight.fires_m[labels[y, x] - 1]

    def attach_poses(self, rng=None, *, as_photos=False):
        """Return observations with exact poses or, given `rng`, with the default errors."""
        flight, observations = self.flight, []
        takeoff = SITE.to_geodetic_pose(SimulatedPose(*flight.takeoff_m, 0, 0, 0), 0)
        site, errors = (
            replace(SITE, above_sea_m=flight.takeoff_elevation_m),
            sample_pose_errors(rng),
        )
        for observation in self._observations[:: _OBSERVATIONS_PER_PHOTO if as_photos else 1]:
            time_s = observation.pair.captured_ns / NS_PER_S
            pose = flight.get_pose(time_s)
            pose = replace(
                site.to_geodetic_pose(perturb_pose(pose, next(errors)) if rng else pose, time_s),
                takeoff_latitude_deg=takeoff.latitude_deg,
                takeoff_longitude_deg=takeoff.longitude_deg,
            )
            observation = observation.with_tracks(None) if as_photos else observation
            observations.append(observation.with_pose(pose))
        return observations

    def compute_detection_errors(self, locator, observations, *, triangulate=False):
        """Return (error, radius) in meters for each region, or NaN if it is not geolocated."""
        triangulator, errors = FireTriangulator(locator), []
        for observation in observations:
            frame_locator = triangulator.update(observation) if triangulate else locator
            for region in observation.result.regions:
                location = frame_locator.place(observation, region)
                if isinstance(location, GeolocationFailure):
                    errors.append((np.nan, np.nan))
                    continue
                fire_m = self._fires_by_region[observation.index, region]
                error_m = np.linalg.norm(location_to_meters(location) - fire_m)
                errors.append((error_m, location.error_radius_m))
        return errors

    def compute_map_errors(self, locator, observations):
        """Return (error, radius) in meters for each mapped feature of a flight with one fire."""
        (fire_m,), fire_map = self.flight.fires_m, FireMap(locator)
        for observation in observations:
            fire_map.add(observation)
        return [
            (
                np.linalg.norm(to_local_meters(item["latitude"], item["longitude"]) - fire_m),
                item["error_radius_m"],
            )
            for item in get_properties(fire_map.geojson(), "fire")
        ]
