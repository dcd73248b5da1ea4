"""Train bfcnet-tiny on composed samples."""

import logging
from pathlib import Path

import torch
from torch import Tensor, nn

from scripts.bundled.composer import STUDENT_MIX
from scripts.bundled.distillation import FeatureDistillation
from scripts.bundled.highlight_filters import HighlightFilters
from scripts.bundled.replay_buffer import DEVICE, Batch, ReplayBuffer
from scripts.bundled.source_images import SourceImages
from scripts.bundled.training import run_step, set_learning_rates
from scripts.bundled.validation import ValidationSet, choose_threshold
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.models.checkpoint import load_checkpoint
from wildfire_edge.models.tiny import BFCNetTiny
from wildfire_edge.runtime.model_store import find_checkpoint
from wildfire_edge.train.muon import Muon
from wildfire_edge.train.training_state import load_state, save_state

log = logging.getLogger(__name__)

BATCH_SIZE = 128
_MUON_RATE, _BIAS_RATE, _ENCODER_RATE = 3e-3, 5e-3, 1e-3
"""Peak learning rates. The second is also that of batch norms and the head."""
_BUFFER_CAPACITY, _INITIAL_SAMPLE_COUNT, _NEW_SAMPLES_PER_STEP = 16384, 2048, 48
_SAVE_INTERVAL = 500
# A negative margin raises sensitivity. On the validation split, temperatures and counts have under
# 1% false alarms at these margins.
_THERMAL_MARGINS = {ThermalKind.TEMPERATURE: -1.5, ThermalKind.COUNTS: -1.0}


def build_student() -> BFCNetTiny:
    """Build the network with ImageNet's and bfcnet-nano's weights."""
    network = BFCNetTiny(pretrained=True)
    nano_weights = load_checkpoint(find_checkpoint(Path("bfcnet-nano")))[0].state_dict()
    # The thermal threshold is the only layer that is tied to bfcnet-nano's input encoding.
    network.load_state_dict(
        {name: value for name, value in nano_weights.items() if not name.startswith("heat.")},
        strict=False,
    )
    # Its gains are in the hundreds, so BF16 would move the threshold by several kelvin.
    full_precision = torch.autocast(DEVICE.type, enabled=False)
    network.heat.forward = full_precision(network.heat.forward)  # type: ignore[method-assign]
    return network


def compute_logit_margins(tir: Tensor) -> Tensor:
    """Return (batch, 1, 1, 1) offsets for the logits during training, by thermal kind.

    The network learns to subtract them, so that one threshold suits every kind of input.
    """
    has_plane = tir.amax((2, 3), keepdim=True) > 0
    margins = [has_plane[:, kind.channel_index] * value for kind, value in _THERMAL_MARGINS.items()]
    return torch.stack(margins, 1).sum(1, keepdim=True)


def train_student(
    images: SourceImages, validation: ValidationSet, step_count: int, state_path: Path
) -> BFCNetTiny:
    """Train a new student, or resume from `state_path`.

    Return the network in eval mode, with its threshold chosen on `validation`.
    """
    network = build_student()
    highlight_filters = HighlightFilters(network)
    distillation = FeatureDistillation(network.encoder)
    distillation.to(DEVICE, memory_format=torch.channels_last)
    trained = nn.ModuleDict({"student": network, "head": distillation.head})
    trained.to(DEVICE, memory_format=torch.channels_last)
    encoder = set(network.encoder.parameters())
    optimizer = Muon([weight for weight in trained.parameters() if weight not in encoder], 0.05)
    for group, rate in zip(optimizer.param_groups, (_MUON_RATE, _BIAS_RATE), strict=True):
        group["peak_lr"] = rate
    optimizer.add_param_group({"params": network.encoder.parameters(), "peak_lr": _ENCODER_RATE})

    def predict(batch: Batch) -> tuple[Tensor, Tensor]:
        logits = network(batch.rgb, batch.tir).fire
        return logits + compute_logit_margins(batch.tir), distillation(batch.features)

    first_step = load_state(state_path, trained, optimizer)["step"] if state_path.exists() else 0
    torch.manual_seed(first_step)
    torch.backends.cudnn.benchmark = True
    buffer = ReplayBuffer(images, STUDENT_MIX, _BUFFER_CAPACITY, distillation.compute_targets)
    losses = []
    for step in range(first_step + 1, step_count + 1):
        buffer.fill(_INITIAL_SAMPLE_COUNT + (step - first_step) * _NEW_SAMPLES_PER_STEP)
        set_learning_rates(optimizer, step - 1, step_count)
        losses.append(run_step(predict, optimizer, buffer, BATCH_SIZE))
        if step % _SAVE_INTERVAL == 0 or step == step_count:
            save_state(state_path, trained, optimizer, {"step": step})
            log.info("Step %d of %d: loss %.3f", step, step_count, torch.stack(losses).mean())
            losses.clear()
    torch.backends.cudnn.benchmark = False
    highlight_filters.fold_into_stem()
    threshold = choose_threshold(validation.score(network.eval()))
    log.info("Moving the logit threshold of %g to 0", threshold)
    network.head.get_parameter("bias").data -= threshold
    return network
