"""The schema of training settings. A recipe sets any subset; each run saves all of them."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from wildfire_edge.core.architectures import OPTIONS_BY_ARCHITECTURE, Architecture
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Manifest, Size
from wildfire_edge.core.schema import Schema
from wildfire_edge.data.options import DataOptions
from wildfire_edge.runtime.model_store import BUNDLED_NAMES, find_checkpoint

SETTINGS_VERSION = 1
PATH_SETTINGS = frozenset({"init", "teacher", "data", "unlabelled", "validation", "backgrounds"})

DEFAULT_LEARNING_RATES = {"bfcnet": 2e-4, "bfcnet-nano": 3e-3, "bfcnet-tiny": 1e-3, "limnet": 2e-4}


def _parse_fraction(value: object) -> object:
    is_fraction = isinstance(value, str) and "/" in value and not value.rstrip("0 ").endswith("/")
    return float(Fraction(str(value).replace(" ", ""))) if is_fraction else value


def _parse_size(value: object) -> object:
    if isinstance(value, int | str):
        sides = str(value).lower().replace("\u00d7", "x").split("x")
        return sides * 2 if len(sides) == 1 else sides
    return value


def _wrap_single_path(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


_ResolvedPath = Annotated[Path, AfterValidator(Path.resolve)]
_ResolvedPaths = Annotated[tuple[_ResolvedPath, ...], BeforeValidator(_wrap_single_path)]
_CheckpointPath = Annotated[Path, AfterValidator(find_checkpoint)]
UnitInterval = Annotated[float, BeforeValidator(_parse_fraction), Field(ge=0, le=1)]


class OptimizerSettings(Schema):
    """The optimizer and its learning rate schedule."""

    name: Literal["adamw", "muon", "sgd", "ranger"] = "adamw"
    learning_rate: PositiveFloat | None = None
    """Default: DEFAULT_LEARNING_RATES[model], divided by 5 when fine-tuning."""
    weight_decay: NonNegativeFloat = 0.02
    momentum: UnitInterval = 0.9
    """Used only by SGD."""
    clip_norm: PositiveFloat | None = 2.0
    schedule: Literal["cosine", "exponential"] = "cosine"
    decay: UnitInterval = 0.95
    decay_epochs: PositiveInt = 1
    """The exponential schedule multiplies the learning rate by `decay` at this interval."""


class AugmentationSettings(Schema):
    """The data augmentation parameters."""

    zoom: tuple[PositiveFloat, PositiveFloat] = (0.6, 1.25)
    """The scale range. Frames with thermal are never downscaled, which would lose small fires."""
    rotate_deg: NonNegativeFloat = 0.0
    colour: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """The maximum relative change of RGB brightness, contrast and saturation."""
    degrade: UnitInterval = 0.0
    """The probability of each of blur, JPEG, and haze (RGB) or a gain and palette change (thermal).
    """
    crops_on_fire: UnitInterval = 0.6
    crops_on_mistakes: UnitInterval = 0.0
    """The probability of a crop on an error of the `init` model, or else of the baseline.

    It takes precedence over `crops_on_fire`.
    """
    thermal_kinds: bool = True
    """Randomly clip temperatures, and convert them to raw counts and AGC images."""
    drop_rgb: Annotated[UnitInterval, Field(le=0.5)] = 0.2
    drop_tir: Annotated[UnitInterval, Field(le=0.5)] = 0.1
    """The probabilities of dropping each camera from a pair, for robustness to camera loss."""
    misalign_px: NonNegativeFloat = 8.0
    """The maximum shift of the unlabelled camera, applied to half of the pairs."""


class LossSettings(Schema):
    """The weights of the loss terms."""

    fire_weight: PositiveFloat = 2.0
    edge_weight: PositiveFloat = 5.0
    lovasz: NonNegativeFloat = 1.0
    jaccard: NonNegativeFloat = 0.0
    false_regions: NonNegativeFloat = 0.0
    teacher: NonNegativeFloat = 1.0


class PccSettings(Schema):
    """The Pixel Contrast Consistency parameters."""

    enabled: bool | None = None
    """Default: replaces weak-to-strong consistency if another PCC parameter is changed."""
    alpha: UnitInterval = 0.85
    epsilon: UnitInterval = 0.35
    similarity: NonNegativeFloat = 0.1
    outliers: NonNegativeFloat = 0.1
    agreement: NonNegativeFloat = 1.0
    """The weights of equations 8, 11 and 12."""
    temperature: PositiveFloat = 0.5
    """The divisor of the Flip view's logits. A value below 1 sharpens its prediction."""
    ramp: UnitInterval = 0.3
    """The fraction of the run over which the weights ramp up from zero."""


class WeakToStrongSettings(Schema):
    """The weak-to-strong consistency parameters."""

    enabled: bool | None = None
    """Default: enabled if there are unlabelled frames, no teacher and no PCC setting."""
    weight: NonNegativeFloat = 1.0
    confidence: UnitInterval = 0.95
    """The minimum probability of a pseudo-label's class."""


class ReplaySettings(Schema):
    """The parameters that keep the behavior of the `init` model. Unused without one."""

    enabled: bool = True
    frames: int = Field(default=36, ge=12)
    """The number of simulated frames. A fifth are held out to measure forgetting."""
    batch_size: int = Field(default=4, ge=1)
    """The number of simulated crops in each process's batch."""
    weight: NonNegativeFloat | None = None
    """Default: 1 for bfcnet-tiny, and 0.05 for the others."""
    weight_decay: NonNegativeFloat = 100.0
    """The decoupled decay toward the initial weights."""

    def get_weight(self, architecture: str) -> float:
        """Return the replay loss's weight. At 1, bfcnet-nano gains nothing on a small dataset."""
        default = 1.0 if architecture == "bfcnet-tiny" else 0.05
        return default if self.weight is None else self.weight


class TrainingSettings(DataOptions):
    """All settings of a training run. Field names are the keys of recipes and settings.json."""

    version: Literal[1] = 1
    model: Architecture = "bfcnet-nano"
    network: dict[str, Any] = Field(default_factory=dict, validate_default=True)
    pretrained: bool = True
    init: _CheckpointPath | None = None
    """A checkpoint to fine-tune. Its architecture determines `model` and `network`."""
    teacher: _CheckpointPath | None = None

    data: _ResolvedPaths = ()
    unlabelled: _ResolvedPaths = ()
    validation: _ResolvedPaths = ()
    simulate: NonNegativeInt = 0
    backgrounds: _ResolvedPath | None = None
    hold_out: Annotated[UnitInterval, Field(le=0.5)] = 0.2
    split_seed: NonNegativeInt = 0
    labelled_share: Annotated[UnitInterval, Field(gt=0)] = 1.0
    video_every_s: PositiveFloat = 1.0
    most_unlabelled: PositiveInt = 10_000

    size: Annotated[Size, BeforeValidator(_parse_size)] | None = None
    crop: PositiveInt | None = 256
    """None trains on whole frames."""
    max_steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    """If neither is set, the run has 2000 steps. `max_steps` takes precedence."""
    copies: PositiveInt = 1
    """The number of crops per epoch for each training frame, labelled or not."""
    batch_size: int = Field(default=8, ge=2)
    unlabelled_batch_size: int = Field(default=8, ge=2)
    """Both batch sizes are totals over all processes."""
    optimiser: OptimizerSettings = OptimizerSettings()
    augment: AugmentationSettings = AugmentationSettings()
    loss: LossSettings = LossSettings()
    pcc: PccSettings = PccSettings()
    weak_to_strong: WeakToStrongSettings = WeakToStrongSettings()
    replay: ReplaySettings = ReplaySettings()
    seed: NonNegativeInt = 0

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    workers: NonNegativeInt | None = None
    """The number of data loader processes. Default: up to 8 with a GPU, and 0 without."""
    save_every_s: NonNegativeFloat = 120.0

    @model_validator(mode="before")
    @classmethod
    def _select_bundled_checkpoint(cls, values: Any) -> Any:
        """With an explicit `model`, "bundled" is the bundled checkpoint of that architecture."""
        is_bundled = isinstance(values, dict) and str(values.get("init")) == "bundled"
        if is_bundled and values.get("model") in BUNDLED_NAMES:
            return values | {"init": values["model"]}
        return values

    @field_validator("network")
    @classmethod
    def _validate_network_options(
        cls, value: dict[str, Any], info: ValidationInfo
    ) -> dict[str, Any]:
        model = info.data.get("model")  # absent if it failed validation
        return OPTIONS_BY_ARCHITECTURE[model].model_validate(value).model_dump() if model else value

    def adopt_architecture(self, manifest: Manifest) -> "TrainingSettings":
        """Return a copy with the architecture of `manifest`, that of the `init` checkpoint.

        Raise WildfireError if an explicit `model` or `network` conflicts with it.
        """
        architecture = {
            "model": manifest.architecture,
            "network": OPTIONS_BY_ARCHITECTURE[manifest.architecture]
            .model_validate(manifest.options)
            .model_dump(),
        }
        if any(
            getattr(self, name) != architecture[name]
            for name in self.model_fields_set & architecture.keys()
        ):
            raise WildfireError(
                f"{self.init} is a {manifest.architecture} with its own network options. To "
                "fine-tune it, omit `model`, `encoder` and the network settings."
            )
        return self.model_copy(update=architecture)

    def select_consistency_losses(self, has_unlabelled: bool) -> tuple[bool, bool]:
        """Return whether to use PCC, and whether to use weak-to-strong consistency."""
        pcc, weak_to_strong = self.pcc.enabled, self.weak_to_strong.enabled
        if pcc is None and weak_to_strong is None and has_unlabelled and not self.teacher:
            has_pcc_settings = self.pcc != PccSettings()
            return has_pcc_settings, not has_pcc_settings
        return bool(pcc), bool(weak_to_strong)

    def list_differences(self, other: "TrainingSettings") -> list[str]:
        """Return the names of the settings that differ and affect the trained weights."""
        ignored = {"workers", "save_every_s"}
        ignored |= {"model", "network"} if self.init else set()
        return [
            name for name, value in self if name not in ignored and value != getattr(other, name)
        ]
