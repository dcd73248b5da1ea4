"""The source options that wf-run, wf-bench and wf-calibrate share."""

import logging
import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from wildfire_edge.core.camera import CAMERA_NAMES, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.feed import Pairing
from wildfire_edge.sources.frame_layout import load_profiles

log = logging.getLogger(__name__)


class PairBy(str, Enum):
    """The values of --pair-by."""

    auto = "auto"
    name_ = "name"
    time = "time"


RgbOption = Annotated[
    str | None,
    typer.Option(
        metavar="SRC",
        help="The RGB source: camN, a device path, csiN, a URL, a GStreamer pipeline, a video, an "
        "image or a directory.",
    ),
]
TirOption = Annotated[
    str | None,
    typer.Option(metavar="SRC", help="The thermal source, in any form that --rgb takes."),
]
UnitsOption = Annotated[
    str | None,
    typer.Option(
        metavar="UNITS",
        help="The thermal pixels' units: celsius, kelvin, centikelvin, counts, white-hot, "
        "black-hot, ironbow, ... or scale=S,offset=O,ceiling=C. [default: float is Celsius, 16-bit "
        "is counts, 8-bit is an AGC image]",
    ),
]
ProfileOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"The thermal camera model: {', '.join(load_profiles())}."),
]
_CROP_HELP = "The {} camera's rectangle within its source's frame."
_RgbCropOption = Annotated[
    str | None, typer.Option(metavar="X,Y,W,H", help=_CROP_HELP.format("RGB"))
]
_TirCropOption = Annotated[
    str | None, typer.Option(metavar="X,Y,W,H", help=_CROP_HELP.format("thermal"))
]
PairByOption = Annotated[
    PairBy,
    typer.Option(
        help="How to pair images in directories. auto: by name, unless the names are Unix times."
    ),
]


@dataclass(frozen=True)
class SourceOptions:
    """The options that name the sources and describe their frames."""

    rgb: RgbOption = None
    tir: TirOption = None
    tir_units: UnitsOption = None
    tir_profile: ProfileOption = None
    rgb_crop: _RgbCropOption = None
    tir_crop: _TirCropOption = None
    pair_by: PairByOption = PairBy.auto

    def load_rig(self, path: Path | None) -> Rig:
        """Load the rig file, or the default rig, and apply the crop and profile options."""
        stored_rig = Rig.load(path) if path else Rig()
        rig = stored_rig.with_camera("rgb", crop=_parse_crop(self.rgb_crop))
        rig = rig.with_camera("tir", crop=_parse_crop(self.tir_crop), profile=self.tir_profile)
        for camera in CAMERA_NAMES:
            stored_camera = select_camera(stored_rig, camera)
            is_calibrated = stored_camera.lens or stored_rig.is_aligned
            if is_calibrated and stored_camera.crop != select_camera(rig, camera).crop:
                log.warning(
                    "The rig was not calibrated with this --%s-crop. The calibration is valid only "
                    "if the crop shows the same view; see 'wf-calibrate check'.",
                    camera,
                )
        return rig

    @property
    def pairing(self) -> Pairing:
        """The synchronization settings."""
        return Pairing(folders_by=self.pair_by.value)


def _parse_crop(text: str | None) -> list[str] | None:
    if text is not None and not re.fullmatch(r"\s*\d+(\s*,\s*\d+){3}\s*", text):
        raise WildfireError(f"Expected a crop as X,Y,W,H, such as 960,0,960,768; got '{text}'.")
    return text.split(",") if text else None
