"""Hyperparameters of each architecture. They are stored in the manifest and do not need PyTorch."""

from typing import Final, Literal

from pydantic import Field

from wildfire_edge.core.schema import Schema

Cameras = Literal["both", "rgb", "tir"]
Architecture = Literal["bfcnet", "bfcnet-nano", "bfcnet-tiny", "limnet"]
IMPORTED: Final = "imported"
"""The architecture of a third-party model, which has no checkpoint and cannot be trained."""

BemVariant = Literal["full", "add", "no-sum", "no-mul", "no-msfe"]
FamVariant = Literal["full", "add", "no-mul", "no-ca", "no-gc"]
ClmVariant = Literal["full", "add", "no-linear", "one-way", "no-residual"]
Fusion = Literal["lim", "add", "se", "cbam", "eca", "none"]


class NanoOptions(Schema):
    """Options of bfcnet-nano and bfcnet-tiny, which have none."""


class BFCNetOptions(Schema):
    """Options of BFCNet.

    The variants are the ablations in the paper's tables 6 and 7. "add" replaces a module with
    addition.
    """

    encoder: str = "resnet50.a1_in1k"
    separate_encoders: bool = False
    camera: Cameras = "both"
    """A single camera gives the paper's UNet-RGB or UNet-T: the same network without fusion."""
    bem: BemVariant = "full"
    fam: FamVariant = "full"
    clm: ClmVariant = "full"


class LimNetOptions(Schema):
    """Options of LimNet."""

    encoder: str = "resnet50.a1_in1k"
    fusion: Fusion = "lim"
    """The paper's baseline (tables 3 and 4) is "add". "none" removes the skip connections."""
    width: int = Field(default=400, ge=32, le=1024, multiple_of=16)
    """Decoder channel count at stride 8. It halves at stride 4 and again at stride 2."""


OPTIONS_BY_ARCHITECTURE: dict[str, type[NanoOptions | BFCNetOptions | LimNetOptions]] = {
    "bfcnet": BFCNetOptions,
    "bfcnet-nano": NanoOptions,
    "bfcnet-tiny": NanoOptions,
    "limnet": LimNetOptions,
}
DEFAULT_INPUT_SIZES: dict[Architecture, tuple[int, int]] = {
    "bfcnet": (512, 512),
    "bfcnet-nano": (640, 512),
    "bfcnet-tiny": (640, 512),
    "limnet": (256, 256),
}
