"""Train every row of a recipe's experiment table, and collect measured and published scores."""

import json
import logging
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.models.checkpoint import count_parameters_and_macs, read_checkpoint_manifest
from wildfire_edge.train.recipe import ExperimentTable, Recipe, parse_overrides
from wildfire_edge.train.run_directory import EVALUATION_JSON, METRICS_FILE, RunDirectory
from wildfire_edge.train.settings import TrainingSettings
from wildfire_edge.train.trainer import train_model

log = logging.getLogger(__name__)

TABLE_VERSION = 1
METRIC_NAMES = ("fire_iou", "f1", "miou")


@dataclass(frozen=True)
class Experiment:
    """One table row at one labelled fraction."""

    row: str
    settings: TrainingSettings
    published: object
    name: str
    """The directory name, derived from the overrides so that tables reuse runs of identical rows.
    """

    def prepare_run(
        self, output_directory: Path, seed: int
    ) -> tuple[TrainingSettings, RunDirectory]:
        """Return the settings and the run directory for one seed."""
        seeded = self.settings.model_copy(update={"seed": seed})
        return seeded, RunDirectory(output_directory / self.name / f"seed-{seed}")


def expand_experiments(recipe: Recipe, table: ExperimentTable) -> Iterator[Experiment]:
    """Yield an Experiment for each row and labelled fraction of `table`."""
    for row, (assignments, *published_values) in table.rows.items():
        for column, fraction in enumerate(table.shares or [None]):
            overrides = parse_overrides(assignments) | (
                {"labelled_share": fraction} if fraction else {}
            )
            published = published_values[0] if published_values else None
            if isinstance(published, list):
                published = published[column] if column < len(published) else None
            description = "+".join(f"{key}={value}" for key, value in sorted(overrides.items()))
            name = re.sub(r"[^\w.=+-]", "_", description) or "as-written"
            yield Experiment(
                row, recipe.apply_overrides(overrides).build_settings(), published, name
            )


def run_table(
    recipe: Recipe,
    name: str,
    output_directory: Path,
    seed_count: int = 1,
    track_progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Train each row with `seed_count` seeds, and return the results.

    Finished runs in `output_directory` are reused, and an interrupted run is resumed.
    """
    if name not in recipe.tables:
        known = ", ".join(recipe.tables) or "none; choose a `recipe` that has tables"
        raise WildfireError(f"There is no table '{name}'. This recipe's tables: {known}.")
    table, first_seed = recipe.tables[name], recipe.build_settings().seed
    planned, seeds = (
        list(expand_experiments(recipe, table)),
        range(first_seed, first_seed + seed_count),
    )
    for seed in seeds:
        for experiment in planned:
            settings, run_directory = experiment.prepare_run(output_directory, seed)
            if run_directory.is_finished:
                run_directory.validate_settings(settings)
            else:
                log.info("Table %s: %s, in %s.", name, experiment.row, run_directory.path)
                train_model(settings, run_directory.path, track_progress, require_held_out=True)
    rows = [
        row
        for experiment in planned
        for row in _build_result_rows(
            experiment,
            [experiment.prepare_run(output_directory, seed)[1] for seed in seeds],
            table.by,
        )
    ]
    return {"version": TABLE_VERSION, "table": name, "seeds": list(seeds), "rows": rows}


def _build_result_rows(
    experiment: Experiment, runs: Sequence[RunDirectory], grouping: str | None
) -> Iterator[dict[str, Any]]:
    reports = [json.loads((run.path / EVALUATION_JSON).read_bytes()) for run in runs]
    final_metrics = [
        json.loads((run.path / METRICS_FILE).read_text().splitlines()[-1]) for run in runs
    ]
    parameters, multiply_adds = count_parameters_and_macs(
        read_checkpoint_manifest(runs[0].checkpoints[0])
    )
    for group in reports[0]["by"][grouping] if grouping else ["all"]:
        scores = [
            report["by"][grouping][group] if grouping else report["all"] for report in reports
        ]
        published = experiment.published
        yield {
            "row": experiment.row,
            "labelled_share": experiment.settings.labelled_share,
            "group": group,
            **{
                metric: [seed_scores["model"][metric] for seed_scores in scores]
                for metric in METRIC_NAMES
            },
            "baseline": {metric: scores[0]["baseline"][metric] for metric in METRIC_NAMES},
            "published": published.get(group) if isinstance(published, dict) else published,
            "parameters": parameters,
            "multiply_adds": multiply_adds,
            "seconds_per_epoch": statistics.mean(
                metrics["seconds"] / metrics["epoch"] for metrics in final_metrics
            ),
        }
