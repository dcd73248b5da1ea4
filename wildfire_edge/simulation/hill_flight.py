"""A pass over spot fires in hills, with an elevation model, for testing geolocation."""

from pathlib import Path

import cv2
import numpy as np

from wildfire_edge.simulation.camera import SimulatedCamera, SimulatedPose
from wildfire_edge.simulation.navigation import Site

RELIEF_M = 200.0
DURATION_S = 12.0
_AREA_RADIUS_M = 1000.0
_WAVELENGTHS_M = np.geomspace(2500, 250, 12)
_SPEED_M_PER_S = 10.0
_MIN_CLEARANCE_M = 40.0
_FIRE_RADIUS_M = 2.0
_BASE_ELEVATION_M = 900.0


class Hills:
    """Analytic terrain whose elevation spans RELIEF_M within 1 km of the origin."""

    def __init__(self, rng: np.random.Generator) -> None:
        bearings, self._phases = rng.uniform(0, 2 * np.pi, (2, len(_WAVELENGTHS_M)))
        self._wave_vectors = np.array([np.sin(bearings), np.cos(bearings)]) / _WAVELENGTHS_M
        self._amplitudes_m, self._offset_m = _WAVELENGTHS_M, 0.0
        axis_m = np.linspace(-_AREA_RADIUS_M, _AREA_RADIUS_M, 41)
        elevations_m = self.compute_elevations_m(np.dstack(np.meshgrid(axis_m, axis_m)))
        scale = RELIEF_M / np.ptp(elevations_m)
        self._amplitudes_m = scale * _WAVELENGTHS_M
        self._offset_m = _BASE_ELEVATION_M - scale * elevations_m.min()

    def compute_elevations_m(self, points_m: np.ndarray) -> np.ndarray:
        """Return the elevations above sea level of (..., 2) east and north positions."""
        waves = np.sin(2 * np.pi * points_m @ self._wave_vectors + self._phases)
        return waves @ self._amplitudes_m + self._offset_m

    def write_geotiff(self, path: Path, site: Site, crs: str, pixel_size: float) -> None:
        """Write 4 km of the terrain around `site`. `pixel_size` is in the units of `crs`."""
        import rasterio
        from pymap3d import enu2geodetic, geodetic2enu
        from rasterio import warp

        origin = site.latitude_deg, site.longitude_deg, 0
        corners_m = np.array([-2, 2]) * _AREA_RADIUS_M
        latitudes, longitudes, _ = enu2geodetic(corners_m, corners_m, np.zeros(2), *origin)
        (west, east), (south, north) = warp.transform("EPSG:4326", crs, longitudes, latitudes)
        x, y = np.meshgrid(np.arange(west, east, pixel_size), np.arange(north, south, -pixel_size))
        longitudes, latitudes = np.array(warp.transform(crs, "EPSG:4326", x.ravel(), y.ravel()))
        points_m = np.transpose(geodetic2enu(latitudes, longitudes, 0, *origin)[:2])
        left, top = west - pixel_size / 2, north + pixel_size / 2
        transform = rasterio.Affine(pixel_size, 0, left, 0, -pixel_size, top)
        with rasterio.open(
            path, "w", "GTiff", *x.shape[::-1], 1, crs, transform, "float32"
        ) as dataset:
            dataset.write(self.compute_elevations_m(points_m).reshape(x.shape), 1)


class HillFlight:
    """A level, straight pass whose view is centered on the fires at half duration.

    The take-off point is anywhere in the hills. A pose's height is relative to it.
    """

    def __init__(
        self, seed: int, pitch_deg: float, camera: SimulatedCamera, fire_count: int = 3
    ) -> None:
        rng = np.random.default_rng([seed, 3])
        self.hills, self.camera, self._pitch_deg, self._seed = Hills(rng), camera, pitch_deg, seed
        self.takeoff_m = rng.uniform(-_AREA_RADIUS_M, _AREA_RADIUS_M, 2)
        self.takeoff_elevation_m = float(self.hills.compute_elevations_m(self.takeoff_m))
        self._center_m = rng.uniform(-_AREA_RADIUS_M / 2, _AREA_RADIUS_M / 2, 2)
        self._heading_deg = rng.uniform(0, 360)
        bearings = rng.uniform(0, 2 * np.pi) + np.arange(fire_count) * 2 * np.pi / fire_count
        offsets_m = rng.uniform(12, 24, (fire_count, 1)) * np.c_[np.sin(bearings), np.cos(bearings)]
        self.fires_m = self._center_m + offsets_m
        """(fire_count, 2) east and north positions."""
        self._above_fire_m = rng.uniform(80, 150)
        while self._compute_min_clearance_m() < _MIN_CLEARANCE_M:
            self._above_fire_m += 10

    def _compute_min_clearance_m(self) -> float:
        poses = [self.get_pose(time_s) for time_s in np.linspace(0, DURATION_S, 7)]
        ground_m = self.hills.compute_elevations_m(np.array([(p.east_m, p.north_m) for p in poses]))
        return poses[0].height_m + self.takeoff_elevation_m - ground_m.max()

    def get_pose(self, time_s: float) -> SimulatedPose:
        """Return the aircraft's pose at `time_s`."""
        standoff_m = self._above_fire_m / np.tan(np.radians(-self._pitch_deg))
        along_track_m = _SPEED_M_PER_S * (time_s - DURATION_S / 2) - standoff_m
        heading = np.radians(self._heading_deg)
        position_m = self._center_m + along_track_m * np.array([np.sin(heading), np.cos(heading)])
        elevation_m = self.hills.compute_elevations_m(self._center_m) + self._above_fire_m
        attitude_offsets_deg = 2 * np.sin(time_s * np.array([0.7, 0.5, 0.9]) + self._seed)
        angles = np.add((self._heading_deg, self._pitch_deg, 0), attitude_offsets_deg).tolist()
        east_m, north_m = position_m.tolist()
        return SimulatedPose(
            east_m, north_m, float(elevation_m - self.takeoff_elevation_m), *angles
        )

    def render_fire_labels(self, time_s: float) -> np.ndarray:
        """Return a (height, width) uint8 image of 1 + the fire's index, or 0 for no fire.

        The fires are projected forward into the camera, independently of any ray intersection.
        """
        pose, camera = self.get_pose(time_s), self.camera
        camera_m = np.array([pose.east_m, pose.north_m, pose.height_m + self.takeoff_elevation_m])
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        labels = np.zeros(camera.size[::-1], np.uint8)
        for index, fire_m in enumerate(self.fires_m):
            outline_m = fire_m + _FIRE_RADIUS_M * np.c_[np.sin(angles), np.cos(angles)]
            outline_m = np.column_stack([outline_m, self.hills.compute_elevations_m(outline_m)])
            sight_line_m = np.linspace(camera_m, outline_m.mean(axis=0), 60, endpoint=False)
            if (self.hills.compute_elevations_m(sight_line_m[:, :2]) > sight_line_m[:, 2]).any():
                continue
            rays = (outline_m - camera_m) @ pose.rotation @ camera.mount
            tangents = rays[:, :2] / rays[:, 2:]
            if (rays[:, 2] <= 0).any() or np.abs(tangents).max() > 1:
                continue
            tangents *= 1 + camera.k1 * (tangents**2).sum(axis=1, keepdims=True)
            lens = camera.lens
            pixels = tangents * (lens.fx, lens.fy) + (lens.cx, lens.cy)
            cv2.fillPoly(labels, [np.rint(pixels * 16).astype(np.int32)], index + 1, shift=4)
        return labels
