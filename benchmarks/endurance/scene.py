"""An unbounded flat scene that is cheap to render, and a small model to run on it."""

import math
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx

from benchmarks.endurance.nan_trigger import add_nan_trigger
from tests.support.helpers import write_modified_model
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import Rig
from wildfire_edge.runtime.model_store import find_model
from wildfire_edge.simulation import SimulatedPose
from wildfire_edge.simulation.textures import generate_fractal_noise

FRAME_WIDTH, FRAME_HEIGHT = 80, 64
MODEL_INPUT_SIZE = (96, 64)
FIRE_SLICE = np.s_[29:35, 37:43]
_TILE_SIZE = 512  # One pixel is one meter.
_ALTITUDE_M, _SPEED_M_PER_S = 100.0, 20.0
_FIRE_C, _FIRE_RGB = 450, (255, 140, 20)


class CameraScene(Protocol):
    """What the simulated cameras and autopilot need from a scene."""

    rig: Rig

    def get_pose(self, time_s: float) -> SimulatedPose:
        """Return the airframe's pose, to which the rig's mount is relative."""

    def render_frame(self, camera: CameraName, time_s: float) -> np.ndarray:
        """Return a new uint8 RGB array, or a float32 array in °C."""


class FlatScene:
    """A flight that weaves eastward over tiled ground with `fires_per_tile` spot fires."""

    def __init__(self, fires_per_tile: int) -> None:
        fov_deg = math.degrees(2 * math.atan(FRAME_WIDTH / 2 / _ALTITUDE_M))
        cameras = {"rgb": {"fov_deg": fov_deg}, "tir": {"fov_deg": fov_deg}}
        self.rig = Rig().replace_fields(**cameras, mount={"pitch_deg": -90})
        self.fire_interval_s = (0.0, 0.0)
        """The start and end of the time during which a fire burns at the center of the frame."""
        self._rng = rng = np.random.default_rng(0)
        texture = generate_fractal_noise(rng, _TILE_SIZE, 64, 0.7)
        celsius = (22 + 3 * texture).astype(np.float32)
        rgb = (np.array([70, 100, 60]) + 20 * texture[..., None]).clip(0, 255).astype(np.uint8)
        for x, y in rng.integers(0, _TILE_SIZE - 4, (fires_per_tile, 2)):
            celsius[y : y + 4, x : x + 4], rgb[y : y + 4, x : x + 4] = _FIRE_C, _FIRE_RGB
        self._tiles = {"tir": np.tile(celsius, (2, 2)), "rgb": np.tile(rgb, (2, 2, 1))}

    def get_pose(self, time_s: float) -> SimulatedPose:
        """Return the airframe's pose."""
        return SimulatedPose(
            _SPEED_M_PER_S * time_s, 200 * math.sin(time_s / 20), _ALTITUDE_M, 0, 0
        )

    def render_frame(self, camera: CameraName, time_s: float) -> np.ndarray:
        """Return the crop of the ground below the aircraft."""
        pose = self.get_pose(time_s)
        left, top = round(pose.east_m) % _TILE_SIZE, round(-pose.north_m) % _TILE_SIZE
        frame = self._tiles[camera][top : top + FRAME_HEIGHT, left : left + FRAME_WIDTH].copy()
        if self.fire_interval_s[0] <= time_s < self.fire_interval_s[1]:
            frame[FIRE_SLICE] = _FIRE_C if camera == "tir" else _FIRE_RGB
        # Add noise, so that no frame is detected as a repeat.
        frame[-1] += self._rng.integers(0, 8, frame[-1].shape, np.uint8)
        return frame


def write_small_model(path: Path, input_size: Size = MODEL_INPUT_SIZE) -> Path:
    """Save bfcnet-nano with a small input size and the NaN trigger."""

    def edit_graph(graph: onnx.GraphProto) -> None:
        for tensor in (*graph.input, *graph.output):
            dimensions = tensor.type.tensor_type.shape.dim
            dimensions[3].dim_value, dimensions[2].dim_value = input_size
        del graph.value_info[:]
        shape_names = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
        for tensor in graph.initializer:
            if tensor.name in shape_names:
                batch, channels, *spatial = onnx.numpy_helper.to_array(tensor)
                spatial = [input_size[1] // 32, input_size[0] // 32] if spatial[1:] else [-1]
                shape = np.array([batch, channels, *spatial])
                tensor.CopyFrom(onnx.numpy_helper.from_array(shape, tensor.name))
        add_nan_trigger(graph)

    return write_modified_model(
        path, edit_graph, find_model("bfcnet-nano").onnx["fp32"], input_size=input_size
    )
