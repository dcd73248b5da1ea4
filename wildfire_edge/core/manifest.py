"""The model metadata that is stored in every checkpoint, ONNX file and engine."""

import json
from typing import Literal

from pydantic import Field

from wildfire_edge.core.architectures import IMPORTED, Architecture, Cameras
from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.schema import Schema, check_format_version
from wildfire_edge.core.thermal_units import ThermalKind

MANIFEST_KEY = "wildfire_edge.manifest"
MANIFEST_VERSION = 1
INPUT_SIZE_MULTIPLE = 32
MAX_INPUT_SIDE = 2048

Size = tuple[int, int]
"""(width, height) in pixels."""
Precision = Literal["fp32", "fp16", "int8", "int8-cpu"]


def get_camera_combination(rgb: object, tir: object) -> Cameras:
    """Return the camera combination for which `rgb` and `tir` are truthy."""
    return "both" if rgb and tir else "rgb" if rgb else "tir"


def check_input_size(size: Size, architecture: str = "") -> None:
    """Raise WildfireError unless `size` is a valid input size for `architecture`."""
    if architecture == IMPORTED:  # Imported models need no multiple of 32.
        if all(INPUT_SIZE_MULTIPLE <= side <= MAX_INPUT_SIDE for side in size):
            return
        raise WildfireError(
            f"The input width and height must be from {INPUT_SIZE_MULTIPLE} to {MAX_INPUT_SIDE}; "
            f"got {size[0]}x{size[1]}."
        )
    nearest = [
        min(max(round(side / INPUT_SIZE_MULTIPLE), 1) * INPUT_SIZE_MULTIPLE, MAX_INPUT_SIDE)
        for side in size
    ]
    if nearest != list(size):
        raise WildfireError(
            f"The input width and height must be multiples of {INPUT_SIZE_MULTIPLE}, up to "
            f"{MAX_INPUT_SIDE}; got {size[0]}x{size[1]}. "
            f"The nearest valid size is {nearest[0]}x{nearest[1]}."
        )


class Normalization(Schema):
    """Constants that convert frames to input tensors. docs/formats.md gives the formulas."""

    rgb_scale: float = 1 / 255
    coldest_c: float = -50.0
    hottest_c: float = 600.0
    counts_background_c: float = 20.0
    picture_floor: float = 0.04
    """The value of black in an AGC image. Above zero, because zero means no thermal data."""
    picture_backdrop: float = -0.45
    """The counts channel's value for an all-white AGC image. Negative, unlike real counts."""
    thermal_encoding: Literal["median", "terrain"] = "median"
    """The encoding of counts and AGC images. "terrain" uses none of the three fields above."""


def get_default_normalization(architecture: Architecture) -> Normalization:
    """Return the normalization that a new model of `architecture` is trained with."""
    return Normalization(thermal_encoding="terrain" if architecture == "bfcnet-tiny" else "median")


class EngineBuild(Schema):
    """Build metadata of a TensorRT engine."""

    library: str
    version: str
    gpu: str | None
    """None if the engine was built on a machine without a GPU."""
    plan_sha256: str
    method: str = "strongly typed"
    """The build strategy: "strongly typed", or the fallback that succeeded."""
    proven: bool
    """Whether the engine passed validation against its reference frame at build time."""


class Manifest(Schema):
    """A model's architecture, input format and provenance."""

    version: Literal[1] = 1
    architecture: Architecture | Literal["imported"]
    options: dict[str, str | bool | int] = Field(default_factory=dict)
    input_size: Size
    classes: tuple[str, ...] = ("fire",)
    normalisation: Normalization = Normalization()
    thermal_kinds: tuple[ThermalKind, ...] = tuple(ThermalKind)
    cameras: tuple[Cameras, ...] = ("both", "rgb", "tir")
    """The camera combinations that the model was trained on."""
    trained: bool
    precision: Precision = "fp32"
    clm: Literal["standard", "plugin"] = "standard"
    source_sha256: str = Field(default="0" * 64, pattern="^[0-9a-f]{64}$")
    """SHA-256 of the checkpoint's weights. All files exported from them share it."""
    engine: EngineBuild | None = None

    @property
    def model_id(self) -> str:
        """An identifier made of the architecture, the input size and the weights' hash."""
        width, height = self.input_size
        return f"{self.architecture}-{width}x{height}-{self.source_sha256[:12]}"

    @property
    def supports_clm_plugin(self) -> bool:
        """Whether the network has the full CLM attention, which the TensorRT plugin implements."""
        has_full_attention = self.options.get("clm", "full") in ("full", "no-residual")
        is_fused = self.architecture != "limnet" and self.options.get("camera", "both") == "both"
        return self.architecture != IMPORTED and is_fused and has_full_attention

    def replace(self, **changes: object) -> "Manifest":
        """Return a copy with fields changed. The new values are not validated."""
        return self.model_copy(update=changes)

    @classmethod
    def parse(cls, text: str | bytes | None, source: object) -> "Manifest":
        """Parse manifest JSON. `source` names the file in the WildfireError raised on failure."""
        if not text:
            raise WildfireError(
                f"{source} has no wildfire-edge manifest. Use a file from wf-train or wf-export."
            )
        try:
            document = json.loads(text)
            check_format_version(document, MANIFEST_VERSION, source)
            manifest = cls.model_validate(document)
            check_input_size(manifest.input_size, manifest.architecture)
        except (ValueError, RecursionError) as error:
            raise WildfireError(
                f"{source} has a damaged manifest ({format_validation_error(error)}). "
                "Export the model again."
            ) from error
        if "picture_backdrop" in manifest.normalisation.model_fields_set:
            return manifest
        # A model whose manifest lacks the key was trained with zeros in that channel.
        normalization = manifest.normalisation.model_copy(update={"picture_backdrop": 0.0})
        return manifest.replace(normalisation=normalization)
