"""The file paths, label and metadata of one dataset example."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np

from wildfire_edge.core.architectures import Cameras
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.manifest import Size, get_camera_combination
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.thermal_frame import ThermalFrame

Split = Literal["train", "held-out"]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, normalized to [0, 1]."""


class GroundTruth(NamedTuple):
    """Ground-truth masks, each (height, width) bool, in one camera's pixel coordinates."""

    fire: np.ndarray
    ignored: np.ndarray | None = None
    values: tuple[str, ...] = ()
    """The nonzero class values in the label file."""
    camera: CameraName | None = None
    """The labelled camera. If None, it is inferred from the mask size."""


class Label(Protocol):
    """A source of ground truth for one example."""

    @property
    def kind(self) -> str:
        """The label type, as shown in the dataset summary."""

    def load_truth(self, size: Size, thermal: ThermalFrame | None) -> GroundTruth:
        """Return the masks. `size` is that of the RGB frame, or else of the thermal frame."""


@dataclass(frozen=True)
class Example:
    """An RGB frame, a thermal frame or a pair, with an optional label."""

    rgb: Path | None
    tir: Path | None
    label: Label | None = None
    boxes: tuple[Box, ...] = ()
    """Fire bounding boxes, if there is no mask. Used for detection counts, not training or IoU."""
    rig: Rig = field(default_factory=Rig)
    units: ThermalUnits | None = None
    stretch_to: Size | None = None
    dataset_path: str = ""
    flight: str | None = None
    source: str | None = None
    lighting: str | None = None
    split: Split | None = None
    """The split that the dataset itself assigns."""

    @property
    def cameras(self) -> Cameras:
        """The cameras that have a frame."""
        return get_camera_combination(self.rgb, self.tir)

    @property
    def path(self) -> Path:
        """The RGB file, or the thermal file if there is no RGB frame."""
        path = self.rgb or self.tir
        assert path is not None
        return path
