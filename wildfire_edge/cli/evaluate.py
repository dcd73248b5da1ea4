"""The wf-eval command: score models against labelled data."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from wildfire_edge.cli.console import configure_cli_logging, require_new_file, track_progress
from wildfire_edge.cli.help_format import (
    VerboseOption,
    VersionOption,
    create_app,
    make_grouped_help_command,
)
from wildfire_edge.cli.metrics_tables import print_evaluations
from wildfire_edge.cli.options.dataset import ClassesOption, LabelAboveOption, build_data_options
from wildfire_edge.cli.options.model import BackendChoice, BackendOption, log_model_info
from wildfire_edge.cli.options.sources import UnitsOption
from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.data.discovery import find_evaluation_examples
from wildfire_edge.evaluation.predictors import SegmenterPredictor
from wildfire_edge.evaluation.report import merge_reports, render_html_report
from wildfire_edge.evaluation.scoring import evaluate_model
from wildfire_edge.imaging.hot_spots import HOT_SPOT_THRESHOLD_C
from wildfire_edge.train.predictor_factory import open_predictor
from wildfire_edge.train.run_directory import RunDirectory

app = create_app()
log = logging.getLogger(__name__)


@app.command(cls=make_grouped_help_command())
def main(
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A directory from wf-train or wf-export, an ONNX file, an engine or a checkpoint. "
            "Repeat it to compare models. [default: the bundled bfcnet-tiny]",
        ),
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A labelled dataset. May be repeated."),
    ] = None,
    held_out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Score on the held-out frames of this wf-train run."),
    ] = None,
    backend: BackendOption = BackendChoice.auto,
    classes: ClassesOption = None,
    label_above: LabelAboveOption = None,
    tir_units: UnitsOption = None,
    stretch: Annotated[
        bool, typer.Option("--stretch", help="Resize frames and labels to the model's input.")
    ] = False,
    baseline_above: Annotated[
        float, typer.Option(metavar="CELSIUS", help="The baseline's temperature threshold.")
    ] = HOT_SPOT_THRESHOLD_C,
    json_file: Annotated[
        Path | None,
        typer.Option("--json", metavar="FILE", help="Write all scores, including per-frame ones."),
    ] = None,
    html_file: Annotated[
        Path | None,
        typer.Option(
            "--html",
            metavar="FILE",
            help="Write a report with the threshold curve and the worst frames.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace existing --json and --html files.")
    ] = False,
    version: VersionOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Score checkpoints, ONNX files or engines against labels and a rule-based baseline."""
    with configure_cli_logging(verbose=verbose), ExitStack() as stack:
        if not (data or held_out):
            raise WildfireError("Expected --data DIR or --held-out DIR. See wf-eval --help.")
        require_new_file(json_file, "--json", overwrite=overwrite)
        require_new_file(html_file, "--html", overwrite=overwrite)
        options = build_data_options(tir_units, classes, label_above, stretch=stretch)
        # Open every model first, so that an invalid one fails before any scoring.
        predictors = {}
        for path in dict.fromkeys(model) if model else [None]:
            predictor = stack.enter_context(open_predictor(path, backend.value))
            if isinstance(predictor, SegmenterPredictor):
                log_model_info(predictor.segmenter)
            predictors[path or predictor.manifest.model_id] = predictor

        results = {}
        for name, predictor in predictors.items():
            input_size = predictor.manifest.input_size
            examples = RunDirectory(held_out).load_held_out(input_size) if held_out else []
            examples += find_evaluation_examples(data or (), options, input_size)
            evaluation = evaluate_model(
                predictor,
                examples,
                baseline_above,
                track_progress,
                sweep_thresholds=bool(json_file or html_file),
            )
            results[name] = evaluation, predictor

        reports = {name: evaluation.build_report() for name, (evaluation, _) in results.items()}
        print_evaluations(reports)
        if json_file:
            write_atomically(json_file, json.dumps(merge_reports(reports), indent=1).encode())
            log.info("Wrote %s", json_file)
        if html_file:
            write_atomically(html_file, render_html_report(results))
            log.info("Wrote %s", html_file)
