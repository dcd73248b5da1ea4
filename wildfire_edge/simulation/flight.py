"""A simulated aircraft that orbits a scene with an RGB and a thermal camera."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from wildfire_edge.core.frames import Frame
from wildfire_edge.core.rig import Camera, Rig, ThermalCamera
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.simulation.camera import SimulatedCamera, SimulatedPose
from wildfire_edge.simulation.rgb_render import render_rgb
from wildfire_edge.simulation.scene import Light, Scene
from wildfire_edge.simulation.tir_render import render_celsius

WIDE_RGB = SimulatedCamera((960, 540), 66, rate_hz=30, k1=-0.06)
NARROW_TIR = SimulatedCamera(
    (640, 512), 45, 8.6, -0.1, mount_deg=(0.8, -1.1, 0.5), clock_offset_s=0.12, clock_drift_ppm=50
)


@dataclass(frozen=True)
class RenderedRgbFrame:
    """A rendered RGB frame with its ground truth."""

    pixels: np.ndarray
    """(height, width, 3) uint8."""
    fire: np.ndarray
    """(height, width) bool mask of fire, including fire occluded by smoke."""
    visible_fire: np.ndarray
    """(height, width) bool mask of the flame that is visible through the smoke."""
    pose: SimulatedPose


@dataclass(frozen=True)
class RenderedTirFrame:
    """A rendered thermal frame with its ground truth."""

    celsius: np.ndarray
    """(height, width) float32 temperatures in °C."""
    fire: np.ndarray
    """(height, width) bool mask of fire."""
    pose: SimulatedPose


class Flight:
    """A simulated flight. The rendered frames depend only on the arguments and the time.

    >>> frame = Flight(seed=1).shoot_tir(time_s=2.0)
    >>> frame.celsius.shape, frame.fire.dtype.name
    ((512, 640), 'bool')
    """

    def __init__(
        self,
        seed: int,
        rgb: SimulatedCamera = WIDE_RGB,
        tir: SimulatedCamera = NARROW_TIR,
        *,
        burning: bool = True,
        hot_decoys: bool = False,
        light: Light | None = None,
        background: np.ndarray | None = None,
    ) -> None:
        """Generate the scene and the orbit from `seed`.

        `background` is a uint8 RGB photo to use as the ground texture. `light` is sampled at random
        if None. `hot_decoys` adds distractors that are as hot as fire.
        """
        self.seed, self.rgb, self.tir = seed, rgb, tir
        rng = np.random.default_rng(seed)
        self._pitch_deg = -rng.uniform(12, 35) if rng.random() < 0.5 else -rng.uniform(35, 90)
        self._height_m = rng.uniform(45, 90 if self._pitch_deg > -25 else 150)
        self._heading_deg = rng.uniform(0, 360)
        self._yaw_rate_deg_per_s = rng.choice([-1, 1]) * rng.uniform(2, 5)
        self._scene = Scene(rng, light, background, burning=burning, hot_decoys=hot_decoys)

    def get_pose(self, time_s: float) -> SimulatedPose:
        """Return the aircraft's pose at `time_s`."""
        yaw_deg = self._heading_deg + self._yaw_rate_deg_per_s * time_s
        range_m = self._height_m / np.tan(np.radians(-self._pitch_deg))
        east_m, north_m = (
            -range_m * np.sin(np.radians(yaw_deg)),
            -range_m * np.cos(np.radians(yaw_deg)),
        )
        offsets_deg = np.sin(time_s * np.array([0.31, 0.23, 0.9]) + self.seed) * (7, 5, 1.5)
        angles = np.add((yaw_deg, self._pitch_deg, 0), offsets_deg).tolist()
        return SimulatedPose(float(east_m), float(north_m), self._height_m, *angles)

    def shoot_rgb(self, time_s: float, pose: SimulatedPose | None = None) -> RenderedRgbFrame:
        """Render the RGB frame at `time_s`, from `pose` or else from the flight path."""
        hits = self._scene.cast_rays(self.rgb, pose or self.get_pose(time_s), time_s)
        pixels, visible_fire = render_rgb(self._scene, hits, self._create_noise_rng(time_s))
        return RenderedRgbFrame(pixels, hits.flame > 0, visible_fire, hits.pose)

    def shoot_tir(self, time_s: float, pose: SimulatedPose | None = None) -> RenderedTirFrame:
        """Render the thermal frame at `time_s`, from `pose` or else from the flight path."""
        hits = self._scene.cast_rays(self.tir, pose or self.get_pose(time_s), time_s)
        celsius = render_celsius(self._scene, hits, self._create_noise_rng(time_s))
        return RenderedTirFrame(celsius, hits.flame > 0, hits.pose)

    def _create_noise_rng(self, time_s: float) -> np.random.Generator:
        return np.random.default_rng([self.seed, round(abs(time_s) * 1e6)])

    def iter_rgb_frames(self, duration_s: float) -> Iterator[Frame]:
        """Yield lazily rendered RGB frames, timestamped by the camera's clock."""
        return _iter_frames(self.rgb, duration_s, lambda time_s: self.shoot_rgb(time_s).pixels)

    def iter_tir_frames(self, duration_s: float) -> Iterator[Frame]:
        """Yield lazily rendered thermal frames in °C, timestamped by the camera's clock."""
        return _iter_frames(self.tir, duration_s, lambda time_s: self.shoot_tir(time_s).celsius)

    @property
    def rig(self) -> Rig:
        """The ground-truth calibration.

        The cameras share an optical center: there is no parallax.
        """
        rgb, tir = self.rgb, self.tir
        homography = rgb.lens.matrix @ rgb.mount.T @ tir.mount @ np.linalg.inv(tir.lens.matrix)
        return Rig(
            rgb=Camera(
                resolution=rgb.size, lens=rgb.lens, time_offset_ms=-1e3 * rgb.clock_offset_s
            ),
            tir=ThermalCamera(
                resolution=tir.size,
                lens=tir.lens,
                time_offset_ms=-1e3 * tir.clock_offset_s,
                units=ThermalUnits(),
            ),
            tir_to_rgb=homography.tolist(),
            mount=tir.rig_mount,
        )


def _iter_frames(
    camera: SimulatedCamera, duration_s: float, render: Callable[[float], np.ndarray]
) -> Iterator[Frame]:
    for time_s in np.arange(0, duration_s, 1 / camera.rate_hz).tolist():
        yield Frame(camera.to_timestamp_ns(time_s), partial(render, time_s))
