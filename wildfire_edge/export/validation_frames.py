"""Generate the simulated frames on which each variant is compared with the FP32 model."""

from functools import cache

import numpy as np

from wildfire_edge.core.manifest import Manifest, Size
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.data.samples import Sample
from wildfire_edge.imaging.preprocess import InputTensors
from wildfire_edge.runtime.input_validation import build_unchecked_inputs
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.tir_render import apply_random_agc, to_centikelvin

RgbTirArrays = tuple[np.ndarray | None, np.ndarray | None]
"""An RGB and a thermal frame. A missing camera's frame is None."""

_WIDE_FRONT_SEED = 2
_EMBERS_UNDER_SMOKE_SEED = 11
_DISTRACTORS_SEED = 4


@cache
def _render_scene(seed: int, size: Size, time_s: float) -> tuple[np.ndarray, np.ndarray]:
    camera = SimulatedCamera(size, 50)
    flight = Flight(seed, camera, camera, burning=seed != _DISTRACTORS_SEED, light="day")
    return flight.shoot_rgb(time_s).pixels, flight.shoot_tir(time_s).celsius


def convert_thermal_kind(celsius: np.ndarray, kind: ThermalKind) -> np.ndarray:
    """Convert a temperature image in °C to the frame that a camera of `kind` would output."""
    if kind is ThermalKind.PICTURE:
        return apply_random_agc(celsius, np.random.default_rng(0))
    return to_centikelvin(celsius) if kind is ThermalKind.COUNTS else celsius


def generate_validation_frames(manifest: Manifest, time_s: float = 1.0) -> list[RgbTirArrays]:
    """Render fire in each thermal kind and camera combination of the model, then no fire."""

    def render(seed: int, kind: ThermalKind | None, *, with_rgb: bool = True) -> RgbTirArrays:
        rgb, celsius = _render_scene(seed, manifest.input_size, time_s)
        if kind is None:
            return rgb, None
        return rgb if with_rgb and "both" in manifest.cameras else None, convert_thermal_kind(
            celsius, kind
        )

    primary_kind, *other_kinds = manifest.thermal_kinds or (None,)
    frames = [
        render(_WIDE_FRONT_SEED, primary_kind),
        render(_EMBERS_UNDER_SMOKE_SEED, primary_kind, with_rgb="tir" not in manifest.cameras),
    ]
    frames += [render(_WIDE_FRONT_SEED, kind) for kind in other_kinds]
    if primary_kind and "rgb" in manifest.cameras:
        frames.append(render(_WIDE_FRONT_SEED, None))
    return [*frames, render(_DISTRACTORS_SEED, primary_kind)]


def preprocess_frames(manifest: Manifest, frames: RgbTirArrays) -> Sample:
    """Preprocess `frames` into an unlabelled sample of (3, height, width) float32 tensors."""
    inputs = build_unchecked_inputs(manifest, *frames)
    tensors = InputTensors.empty(manifest.input_size, manifest.normalisation)
    tensors.set_rgb(frames[0], inputs.tables.rgb)
    tensors.set_tir(inputs.thermal, inputs.tables.tir)
    empty_mask = np.zeros_like(tensors.rgb[0, :1])
    return Sample(tensors.rgb[0], tensors.tir[0], empty_mask, empty_mask)


def generate_validation_samples(manifest: Manifest, time_s: float = 1.0) -> list[Sample]:
    """Return `generate_validation_frames` preprocessed into network inputs."""
    return [
        preprocess_frames(manifest, frames)
        for frames in generate_validation_frames(manifest, time_s)
    ]
