"""Convert simulated poses to the geodetic poses that an autopilot would report."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from wildfire_edge.core.errors import require_extra
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.core.pose import Attitude, Pose
from wildfire_edge.simulation import camera
from wildfire_edge.simulation.flight import Flight

START_TIME = datetime(2026, 8, 1, 20, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Site:
    """Geodetic position of the center of the fire area. The takeoff point has the same altitude."""

    latitude_deg: float = 44.2
    longitude_deg: float = -121.9
    above_sea_m: float = 0.0

    def to_geodetic_pose(self, pose: camera.SimulatedPose, time_s: float) -> Pose:
        """Convert a local pose to a geodetic one. Requires the 'flight' extra."""
        with require_extra("flight", "A simulated position"):
            from pymap3d import enu2geodetic

        origin = self.latitude_deg, self.longitude_deg, 0
        latitude_deg, longitude_deg, _ = enu2geodetic(pose.east_m, pose.north_m, 0, *origin)
        return Pose(
            "simulator",
            float(latitude_deg),
            float(longitude_deg),
            above_takeoff_m=pose.height_m,
            above_sea_m=pose.height_m + self.above_sea_m,
            attitude=Attitude(pose.yaw_deg % 360, pose.pitch_deg, pose.roll_deg, "gimbal"),
            time=START_TIME + timedelta(seconds=time_s),
        )

    def get_pair_pose(self, flight: Flight, pair: FramePair) -> Pose:
        """Return the ground-truth pose of a pair that was synchronized with `flight.rig`."""
        time_s = (pair.captured_ns or 0) / NS_PER_S
        return self.to_geodetic_pose(flight.get_pose(time_s), time_s)
