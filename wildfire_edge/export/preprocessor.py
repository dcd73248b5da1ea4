"""Compute a model's input tensors, for running its files in other inference tools."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.health import Flag, sort_flags
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.preprocess import InputTensors
from wildfire_edge.runtime.backends.base import INPUT_NAMES, as_host_array, as_host_rgb
from wildfire_edge.runtime.input_validation import InputValidator
from wildfire_edge.runtime.model_store import find_model
from wildfire_edge.runtime.segmenter import parse_tir_units


@dataclass(frozen=True)
class NetworkInputs:
    """The network's input tensors for one frame pair, and where its output is meaningful."""

    tensors: dict[str, np.ndarray]
    """The "rgb" and "tir" inputs, each (1, 3, height, width)."""
    seen: np.ndarray
    """The (height, width) bool coverage mask. Elsewhere, a negative logit does not mean no fire."""
    flags: tuple[Flag, ...]
    """The health flags from input validation."""


class Preprocessor:
    """The validation and preprocessing of `Segmenter` for one stream, without the network.

    Args:
        model: An ONNX file or an engine, whose input dtype the tensors get. A directory, or None
            for the bundled model, gives float32.
        rig: A Rig, or the path of a rig file.
        tir_units: Thermal units or a profile name, as for `Segmenter`.

    Raises:
        WildfireError: If an argument is invalid.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        rig: Rig | str | Path | None = None,
        tir_units: ThermalUnits | str | None = None,
    ) -> None:
        rig = Rig.load(rig) if isinstance(rig, str | Path) else rig or Rig()
        units = parse_tir_units(tir_units) if isinstance(tir_units, str) else tir_units
        self._manifest = find_model(model).manifest
        self._validator = InputValidator(self._manifest, rig, units or rig.tir.units)
        is_file = model is not None and Path(model).is_file()
        is_fp16 = is_file and self._manifest.precision in ("fp16", "int8")
        self._dtype = np.float16 if is_fp16 else np.float32

    def __call__(self, rgb: Any = None, tir: Any = None) -> NetworkInputs:
        """Return new tensors for the next frame pair, in any format that `Segmenter` accepts.

        Raises:
            WildfireError: If a frame is invalid, or no frame is usable. The network would return
                an empty mask for such a pair.
        """
        validated = self._validator.validate(as_host_rgb(rgb), as_host_array("tir", tir))
        inputs, flags = validated.inputs, sort_flags(validated.flags)
        if inputs is None:
            raise WildfireError(
                f"This model can use neither rgb nor tir (flags: {', '.join(flags) or 'none'})."
            )
        size = self._manifest.input_size
        tensors = InputTensors.empty(size, self._manifest.normalisation)
        tensors.set_rgb(None if inputs.rgb is None else inputs.rgb[:], inputs.tables.rgb)
        tensors.set_tir(inputs.thermal, inputs.tables.tir)
        arrays = (array.astype(self._dtype, copy=False) for array in (tensors.rgb, tensors.tir))
        coverage = validated.coverage
        seen = np.zeros(size[::-1], bool) if coverage is None else coverage.copy()
        return NetworkInputs(dict(zip(INPUT_NAMES, arrays, strict=True)), seen, flags)


def preprocess_pair(
    rgb: Any = None,
    tir: Any = None,
    *,
    model: str | Path | None = None,
    rig: Rig | str | Path | None = None,
    tir_units: ThermalUnits | str | None = None,
) -> NetworkInputs:
    """Return the tensors that a new `Segmenter` gives its network for one frame pair.

    >>> logits = session.run(["logits"], preprocess_pair(rgb, tir).tensors)[0]

    The arguments and errors are those of `Preprocessor`, which keeps a stream's state.
    """
    return Preprocessor(model, rig=rig, tir_units=tir_units)(rgb, tir)
