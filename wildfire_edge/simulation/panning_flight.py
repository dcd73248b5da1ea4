"""A flight with an oscillating gimbal, for time offset calibration."""

from dataclasses import replace

import numpy as np

from wildfire_edge.simulation.camera import SimulatedPose
from wildfire_edge.simulation.flight import Flight

_AMPLITUDES_DEG = (2.5, 1.5, 0.7)


class PanningFlight(Flight):
    """A flight whose yaw, pitch and roll each oscillate at three random frequencies."""

    def get_pose(self, time_s: float) -> SimulatedPose:
        """Return the orbit pose at `time_s` with the oscillation added."""
        rng = np.random.default_rng([self.seed, 1])
        frequencies_hz, phases = rng.uniform(0.3, 1.2, (3, 3)), rng.random((3, 3))
        yaw, pitch, roll = (
            np.sin(2 * np.pi * (frequencies_hz * time_s + phases)).mean(axis=1) * _AMPLITUDES_DEG
        )
        orbit_pose = super().get_pose(time_s)
        return replace(
            orbit_pose,
            yaw_deg=orbit_pose.yaw_deg + yaw,
            pitch_deg=orbit_pose.pitch_deg + pitch,
            roll_deg=orbit_pose.roll_deg + roll,
        )
