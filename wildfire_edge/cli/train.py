"""The wf-train command: train, evaluate and export a model."""

import json
import logging
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from wildfire_edge.cli.console import configure_cli_logging, console, track_progress
from wildfire_edge.cli.help_format import (
    VerboseOption,
    VersionOption,
    create_app,
    make_grouped_help_command,
)
from wildfire_edge.cli.metrics_tables import print_evaluation, print_experiment_table
from wildfire_edge.cli.options.dataset import ClassesOption, LabelAboveOption
from wildfire_edge.cli.options.sources import UnitsOption
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.export import export_model
from wildfire_edge.train.recipe import Recipe, parse_overrides
from wildfire_edge.train.run_directory import EVALUATION_HTML, EVALUATION_JSON
from wildfire_edge.train.workflow import (
    audit_training_data,
    ensure_checkpoint,
    is_rank_zero,
    train_table,
)

app = create_app()
log = logging.getLogger(__name__)


class ModelChoice(str, Enum):
    """The values of --model."""

    nano = "bfcnet-nano"
    tiny = "bfcnet-tiny"
    bfcnet = "bfcnet"
    limnet = "limnet"


def _make_option(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, show_default=False)


@app.command(
    cls=make_grouped_help_command(out="Data and model (docs/training.md)", max_steps="Settings")
)
def main(
    out: Annotated[
        Path | None,
        _make_option("DIR", "A new output directory. Repeat the command to resume a run."),
    ] = None,
    data: Annotated[
        list[Path] | None, _make_option("DIR", "A labelled dataset. May be repeated.")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None, _make_option("PATH", "Unlabelled frames or videos. May be repeated.")
    ] = None,
    validation: Annotated[
        list[Path] | None,
        _make_option("DIR", "A validation dataset. [default: 20% of --data, by scene]"),
    ] = None,
    model: Annotated[
        ModelChoice | None, typer.Option(help="The architecture. [default: bfcnet-nano]")
    ] = None,
    init: Annotated[
        str | None,
        _make_option("MODEL", "Fine-tune 'bundled', a checkpoint or a wf-train directory."),
    ] = None,
    teacher: Annotated[
        str | None, _make_option("MODEL", "Distill from this checkpoint or wf-train directory.")
    ] = None,
    recipe: Annotated[
        str | None,
        _make_option("NAME", "A paper's settings, 'bfcnet' or 'limnet', or a YAML file."),
    ] = None,
    table: Annotated[
        str | None, _make_option("N", "Train and score each row of the recipe's table.")
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=1, help="The number of seeds for each row of --table.")
    ] = 1,
    audit_only: Annotated[
        bool, typer.Option("--audit", help="Validate and summarize the data without training.")
    ] = False,
    classes: ClassesOption = None,
    label_above: LabelAboveOption = None,
    tir_units: UnitsOption = None,
    labelled_share: Annotated[
        str | None, _make_option("SHARE", "Use only this fraction of the labels, as in 1/8.")
    ] = None,
    simulate: Annotated[int | None, _make_option("N", "Also train on N simulated frames.")] = None,
    backgrounds: Annotated[
        Path | None, _make_option("DIR", "Background photos for simulated frames.")
    ] = None,
    max_steps: Annotated[
        int | None, _make_option("N", "The number of training steps. [default: 2000]")
    ] = None,
    batch_size: Annotated[
        int | None, _make_option("N", "The batch size, over all processes. [default: 8]")
    ] = None,
    learning_rate: Annotated[
        float | None,
        _make_option("RATE", "The learning rate. [default: nano 3e-3, tiny 1e-3, else 2e-4]"),
    ] = None,
    size: Annotated[
        str | None,
        _make_option(
            "WxH", "The input size. [default: bfcnet 512x512, limnet 256x256, else 640x512]"
        ),
    ] = None,
    crop: Annotated[
        int | None, _make_option("N", "The training crop size, in pixels. [default: 256]")
    ] = None,
    encoder: Annotated[
        str | None, _make_option("NAME", "The encoder's timm name. [default: ResNet-50]")
    ] = None,
    pretrained: Annotated[
        bool | None, typer.Option(help="Download the encoder's weights. [default: yes]")
    ] = None,
    separate_encoders: Annotated[
        bool | None, typer.Option("--separate-encoders", help="Give bfcnet one encoder per camera.")
    ] = None,
    seed: Annotated[int | None, _make_option("N", "The random seed. [default: 0]")] = None,
    workers: Annotated[
        int | None, _make_option("N", "Data loader processes. [default: up to 8 for each GPU]")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        _make_option("NAME=VALUE", "Override any setting in docs/training.md.", "--set"),
    ] = None,
    version: VersionOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Train a network on your frames, score it on held-out scenes, and export it for wf-run."""
    flag_values = {
        "data": data,
        "unlabelled": unlabelled,
        "validation": validation,
        "model": model and model.value,
        "init": init,
        "teacher": teacher,
        "classes": classes,
        "label_above_c": label_above,
        "tir_units": tir_units,
        "labelled_share": labelled_share,
        "simulate": simulate,
        "backgrounds": backgrounds,
        "max_steps": max_steps,
        "batch_size": batch_size,
        "optimiser.learning_rate": learning_rate,
        "size": size,
        "crop": crop,
        "network.encoder": encoder,
        "network.separate_encoders": separate_encoders,
        "pretrained": pretrained,
        "seed": seed,
        "workers": workers,
    }
    with configure_cli_logging(verbose=verbose) as logger:
        if not is_rank_zero():
            logger.setLevel(logging.ERROR)
        overrides = {name: value for name, value in flag_values.items() if value is not None}
        base_recipe = Recipe.load(recipe) if recipe else Recipe()
        resolved_recipe = base_recipe.apply_overrides(
            overrides | parse_overrides(assignments or ())
        )
        settings = resolved_recipe.build_settings()
        if not (settings.data or settings.simulate or (settings.teacher and settings.unlabelled)):
            raise WildfireError("Expected --data DIR, --simulate N or both. See wf-train --help.")
        if settings.backgrounds and not settings.simulate:
            raise WildfireError("--backgrounds requires --simulate N.")
        if seeds > 1 and not table:
            raise WildfireError(
                "--seeds requires --table. For one run with another seed, use --seed."
            )
        if audit_only:
            audit_training_data(settings, track_progress)
        elif out is None:
            raise WildfireError("Expected --out DIR, a new directory for the model.")
        elif table:
            results = train_table(resolved_recipe, table, out, seeds, track_progress)
            if is_rank_zero():
                print_experiment_table(results)
        else:
            checkpoint = ensure_checkpoint(settings, out, track_progress)
            if is_rank_zero():
                log.info("Wrote %s", checkpoint)
                _print_held_out_scores(out)
                with console.status("Exporting"):
                    export_model(checkpoint, out, clm="standard", require_fp16=False)
                log.info("To use the model, pass --model %s to wf-run, wf-eval or wf-bench.", out)


def _print_held_out_scores(run_directory: Path) -> None:
    if (report_path := run_directory / EVALUATION_JSON).exists():
        print_evaluation(json.loads(report_path.read_bytes()))
        log.info("The worst held-out frames are in %s", run_directory / EVALUATION_HTML)


if __name__ == "__main__":  # for torchrun -m
    app()
