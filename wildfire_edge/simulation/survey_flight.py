"""A straight pass over spot fires at known positions, for testing geolocation."""

import numpy as np

from wildfire_edge.simulation.camera import SimulatedCamera, SimulatedPose
from wildfire_edge.simulation.flight import NARROW_TIR, Flight

HEIGHT_M = 100.0
SPOT_RADIUS_M = 2.0
_SPEED_M_PER_S = 10.0


class SurveyFlight(Flight):
    """A flight over three unoccluded spot fires. The view is centered on them at half duration."""

    def __init__(
        self, seed: int, pitch_deg: float, duration_s: float, tir: SimulatedCamera = NARROW_TIR
    ) -> None:
        super().__init__(seed, tir=tir, light="day")
        self._pitch_deg, self.duration_s = pitch_deg, duration_s
        rng = np.random.default_rng([seed, 2])
        bearings = rng.uniform(0, 2 * np.pi) + np.arange(3) * 2 * np.pi / 3
        self.spots_m = rng.uniform(12, 24, (3, 1)) * np.c_[np.sin(bearings), np.cos(bearings)]
        """(3, 2) east and north positions of the fires."""
        self._scene.fire.replace_with_spot_fires(self.spots_m, SPOT_RADIUS_M)
        self._scene.terrain.height_m[:] = 0

    def get_pose(self, time_s: float) -> SimulatedPose:
        """Return the aircraft's pose at `time_s`."""
        standoff_m = HEIGHT_M / np.tan(np.radians(-self._pitch_deg))
        along_track_m = _SPEED_M_PER_S * (time_s - self.duration_s / 2) - standoff_m
        heading = np.radians(self._heading_deg)
        sway = 2 * np.sin(time_s * np.array([0.7, 0.5, 0.9]) + self.seed)
        angles = np.add((self._heading_deg, self._pitch_deg, 0), sway).tolist()
        east_m, north_m = (along_track_m * np.array([np.sin(heading), np.cos(heading)])).tolist()
        return SimulatedPose(east_m, north_m, HEIGHT_M, *angles)
