"""A sink that publishes the geolocated fires and the map."""

import json
import math
import time

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import NavSatFix, NavSatStatus
from std_msgs.msg import Header, String

from wildfire_edge.core.pose import GeolocationFailure, Ground
from wildfire_edge.core.rig import Rig
from wildfire_edge.ros.parameters import NodeParameters
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext

_PUBLISH_INTERVAL_S = 1.0
_FIRE_QUEUE_DEPTH = 256
_RADIUS_95_PER_SIGMA = math.sqrt(-2 * math.log(0.05))  # Of a circular Gaussian.


class FireTopicSink:
    """Maps every observation, and publishes ~/fires and ~/map once a second."""

    name = "fire topics"
    queue_size = 24  # A pose may arrive 0.6 s after its frame.

    def __init__(self, node: Node, settings: NodeParameters) -> None:
        self.failure_reason: str | None = "no frame has been received"
        """Why the latest frame could not be geolocated, or None if it could."""
        self._settings = settings
        self._clock = node.get_clock()
        self._fire_publisher = node.create_publisher(NavSatFix, "~/fires", _FIRE_QUEUE_DEPTH)
        self._map_publisher = node.create_publisher(String, "~/map", 1)
        self._published_s = -math.inf

    def create_locator(self, rig: Rig) -> Locator:
        """Return the locator for `rig` and the node's parameters, to pass to the Pipeline."""
        settings, height_m = self._settings, self._settings.ground_height_m
        ground = Ground() if height_m is None else Ground(height_m, is_stated=True)
        return Locator(
            rig, ground, dem=settings.dem, takeoff_elevation_m=settings.takeoff_elevation_m
        )

    def open(self, context: RunContext) -> None:
        """Get the run's locator and map."""
        self._locator = context.get_locator()
        self._fire_map = context.get_fire_map()

    def write(self, observation: Observation) -> None:
        """Add the observation to the map, and publish if the interval has elapsed."""
        self._fire_map.add_once(observation)
        if time.monotonic() - self._published_s < _PUBLISH_INTERVAL_S:
            return
        self._published_s = time.monotonic()
        projector = self._locator.build_projector(observation)
        self.failure_reason = (
            projector.reason if isinstance(projector, GeolocationFailure) else None
        )
        if self._fire_publisher.get_subscription_count():
            self._publish_fires()
        if self._map_publisher.get_subscription_count():
            self._map_publisher.publish(String(data=json.dumps(self._fire_map.geojson())))

    def close(self) -> None:
        """Do nothing: the node owns the publishers."""

    def _publish_fires(self) -> None:
        stamp = self._clock.now().to_msg()
        for incident in self._fire_map.get_incidents():
            if (marker := incident.marker) is None:
                continue
            variance = (marker.error_radius_m / _RADIUS_95_PER_SIGMA) ** 2
            self._fire_publisher.publish(
                NavSatFix(
                    header=Header(stamp=stamp, frame_id=f"fire_{incident.number}"),
                    status=NavSatStatus(status=NavSatStatus.STATUS_FIX),
                    latitude=float(marker.latitude_deg),
                    longitude=float(marker.longitude_deg),
                    altitude=math.nan,
                    position_covariance=np.diag([variance, variance, 0.0]).ravel(),
                    position_covariance_type=NavSatFix.COVARIANCE_TYPE_APPROXIMATED,
                )
            )
