"""The top-level training operations. Importing this module does not import torch."""

import json
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.errors import require_extra
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.train.plan import build_plan
from wildfire_edge.train.recipe import Recipe
from wildfire_edge.train.run_directory import RunDirectory
from wildfire_edge.train.settings import TrainingSettings

log = logging.getLogger(__name__)


def is_rank_zero() -> bool:
    """Return whether this is the only process, or the first that torchrun started."""
    return os.environ.get("RANK", "0") == "0"


def audit_training_data(
    settings: TrainingSettings, track_progress: ProgressCallback = ignore_progress
) -> None:
    """Validate the data and log how a run would split it, without training."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        plan = build_plan(settings, Path(scratch_directory), track_progress=track_progress)
    counts = map(len, (plan.labelled, plan.unlabelled, plan.held_out))
    log.info("A run would use %d labelled and %d unlabelled frames, and hold out %d.", *counts)


def ensure_checkpoint(
    settings: TrainingSettings,
    output_directory: Path,
    track_progress: ProgressCallback = ignore_progress,
) -> Path:
    """Train or resume a run, and return the checkpoint to pass to `export.export_model`.

    A run that was interrupted between training and export is not trained again.
    """
    with require_extra("train", "Training"):
        from wildfire_edge.train.trainer import train_model
    run_directory = RunDirectory(output_directory)
    if run_directory.needs_export:
        run_directory.validate_settings(settings)
    else:
        train_model(settings, output_directory, track_progress)
    return run_directory.checkpoints[0]


def train_table(
    recipe: Recipe,
    name: str,
    output_directory: Path,
    seed_count: int = 1,
    track_progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Train every row of a recipe's table, write table-NAME.json on rank 0, and return it."""
    with require_extra("train", "Training"):
        from wildfire_edge.train.experiments import run_table
    results = run_table(recipe, name, output_directory, seed_count, track_progress)
    if is_rank_zero():
        path = output_directory / f"table-{name}.json"
        write_atomically(path, json.dumps(results, indent=1).encode())
        log.info("Wrote %s", path)
    return results
