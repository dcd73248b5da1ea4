"""Fine-tuning keeps the initial model's behavior."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.train.small_settings import SMALL_SETTINGS
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.models.checkpoint import load_checkpoint
from wildfire_edge.runtime.model_store import find_checkpoint
from wildfire_edge.train.replay import compute_replay_loss
from wildfire_edge.train.settings import TrainingSettings
from wildfire_edge.train.trainer import train_model


@pytest.mark.parametrize(
    ("logit", "initial_logit", "expected"),
    [(-2, -5, 3), (3, 1, 2), (-30, -12, 0), (20, 9, 0), (-5, -20, 3), (20, -20, 28)],
)
def test_replay_loss_ignores_only_differences_between_saturated_logits(
    logit, initial_logit, expected
):
    logits, initial = (torch.full((2, 1, 4, 4), float(value)) for value in (logit, initial_logit))
    assert compute_replay_loss(logits, initial).item() == pytest.approx(expected, abs=0.011)


def test_replay_keeps_cameras_statistics_and_other_scenes(dataset, tmp_path, scene):
    """The labels are stripes, which ruin a model that is fine-tuned without replay."""
    shutil.rmtree(dataset / "tir")
    for path in dataset.glob("masks/*"):
        write_image(path, np.broadcast_to(np.arange(128) % 48 < 16, (96, 128)).copy())
    initial, initial_manifest = load_checkpoint(find_checkpoint(Path("bundled")))
    rgb = torch.from_numpy(scene[0] / 255).float().permute(2, 0, 1)[None]

    def fine_tune(name, **replay):
        settings = TrainingSettings(
            data=dataset, init="bundled", hold_out=0, max_steps=100, replay=replay, **SMALL_SETTINGS
        )
        network, manifest = load_checkpoint(train_model(settings, tmp_path / name))
        logits = [model(rgb, 0 * rgb).fire for model in (network, initial)]
        return network, manifest, compute_replay_loss(*logits)

    network, manifest, drift = fine_tune("replay", frames=12)
    *_, plain_drift = fine_tune("plain", frames=12, weight=0, weight_decay=0)
    assert drift < plain_drift / 2
    assert set(manifest.cameras) == set(initial_manifest.cameras)
    assert manifest.thermal_kinds == initial_manifest.thermal_kinds
    assert all(map(torch.equal, network.buffers(), initial.buffers()))
    report = json.loads((tmp_path / "replay/fine-tuning.json").read_text())["simulated"]
    assert report["initial"]["frames"] == report["tuned"]["frames"] > 0
