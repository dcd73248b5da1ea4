"""The wf-bench command."""

import logging
import shlex
from collections.abc import Set
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from wildfire_edge.bench import tables
from wildfire_edge.bench.compare import DEFAULT_TOLERANCE, compare_reports
from wildfire_edge.bench.html import render_html
from wildfire_edge.bench.latency_recorder import BenchmarkLimits
from wildfire_edge.bench.matrix import run_benchmarks
from wildfire_edge.bench.report import BenchmarkReport
from wildfire_edge.bench.workload import BenchmarkWorkload
from wildfire_edge.cli.console import (
    configure_cli_logging,
    console,
    parse_size,
    print_table,
    replace_control_characters,
    require_new_file,
    track_progress,
)
from wildfire_edge.cli.help_format import (
    ALLOW_EXTRA_ARGS,
    VerboseOption,
    VersionOption,
    create_app,
    get_explicit_flags,
    make_grouped_help_command,
    reject_extra_args,
)
from wildfire_edge.cli.options.groups import with_option_groups
from wildfire_edge.cli.options.model import (
    BackendChoice,
    BackendOption,
    TilesOption,
    log_model_info,
)
from wildfire_edge.cli.options.sources import SourceOptions
from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.redaction import redact
from wildfire_edge.core.sensitivity import parse_tile_limit
from wildfire_edge.sources.factory import open_feed

log = logging.getLogger(__name__)
app = create_app()

_LOAD_OPTIONS = {
    "saved_report",
    "baseline",
    "tolerance",
    "layers",
    "json_file",
    "html",
    "overwrite",
    "verbose",
}
_DEFAULT_LIMITS = BenchmarkLimits()


class RgbFormat(str, Enum):
    """The values of --rgb-format, named by their FourCC."""

    RGB3 = "rgb"
    YUYV = "yuyv"
    NV12 = "nv12"


def _create_file_option(name: str, help_text: str) -> typer.models.OptionInfo:
    return typer.Option(name, metavar="FILE", help=help_text)


def _create_size_option(help_text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="WxH", help=help_text)


@app.command(
    cls=make_grouped_help_command(
        model="Models", rgb="Frames", frames="Timing", layers="Report (docs/benchmarks.md)"
    ),
    context_settings=ALLOW_EXTRA_ARGS,
)
@with_option_groups
def main(
    context: typer.Context,
    *,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A model directory, ONNX file, engine or checkpoint, or bfcnet or limnet for "
            "random weights. May be repeated. "
            "[default: the bundled bfcnet-tiny]",
        ),
    ] = None,
    backend: BackendOption = BackendChoice.auto,
    tiles: TilesOption = "auto",
    all_variants: Annotated[
        bool,
        typer.Option(
            "--all",
            help="Time every available backend and precision. Without --model, time all three "
            "architectures.",
        ),
    ] = False,
    size: Annotated[
        str | None, _create_size_option("Export the models at this input size first.")
    ] = None,
    onnx: Annotated[
        list[Path] | None, _create_file_option("--onnx", "Also time a third-party ONNX file.")
    ] = None,
    sources: SourceOptions,
    rig: Annotated[
        Path | None, _create_file_option("--rig", "The rig file: cameras and their alignment.")
    ] = None,
    rgb_size: Annotated[str, _create_size_option("The simulated RGB frame size.")] = "1920x1080",
    tir_size: Annotated[str, _create_size_option("The simulated thermal frame size.")] = "640x512",
    rgb_format: Annotated[
        RgbFormat, typer.Option(help="The simulated RGB pixel format.")
    ] = RgbFormat.RGB3,
    frames: Annotated[
        int, typer.Option(min=1, help="Frames to time in each run.")
    ] = _DEFAULT_LIMITS.max_frames,
    max_seconds: Annotated[
        float, typer.Option(min=0, max=1e6, help="The time limit of each run.")
    ] = _DEFAULT_LIMITS.max_seconds,
    rate: Annotated[
        float,
        typer.Option(min=0.2, max=1e4, metavar="HZ", help="The frame rate that sets the deadline."),
    ] = _DEFAULT_LIMITS.rate_hz,
    sinks: Annotated[
        bool,
        typer.Option(
            "--sinks",
            help="Also run at --rate with tracking and the mask, log and video outputs, and time "
            "capture to alert.",
        ),
    ] = False,
    layers: Annotated[int, typer.Option(min=0, metavar="N", help="List the N slowest layers.")] = 0,
    json_file: Annotated[
        Path | None, _create_file_option("--json", "Write the report as JSON.")
    ] = None,
    html: Annotated[
        Path | None, _create_file_option("--html", "Write the report as HTML, with charts.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace existing --json and --html files.")
    ] = False,
    saved_report: Annotated[
        Path | None, _create_file_option("--load", "Load this JSON report instead of timing.")
    ] = None,
    baseline: Annotated[
        Path | None,
        _create_file_option("--baseline", "Exit with 1 if slower than this JSON report."),
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(
            min=0, metavar="PERCENT", help="The increase over --baseline that is allowed."
        ),
    ] = 100 * DEFAULT_TOLERANCE,
    version: VersionOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Measure the latency from frames to mask, on simulated frames or on --rgb and --tir."""
    with configure_cli_logging(verbose=verbose):
        reject_extra_args(context)
        require_new_file(json_file, "--json", overwrite=overwrite)
        require_new_file(html, "--html", overwrite=overwrite)
        if html and html.resolve() in (
            path.resolve() for path in (json_file, saved_report, baseline) if path
        ):
            raise WildfireError(
                f"--html is {html}, which is also a JSON report. Choose another file."
            )
        if json_file and baseline and json_file.resolve() == baseline.resolve():
            raise WildfireError("--json would replace the --baseline. Choose another file.")
        baseline_report = BenchmarkReport.load(baseline) if baseline else None
        if saved_report:
            _reject_options(context, context.params.keys() - _LOAD_OPTIONS, "--load")
            report = BenchmarkReport.load(saved_report)
        else:
            rgb, tir, camera_rig = sources.rgb, sources.tir, sources.load_rig(rig)
            has_sources = (
                rgb is not None or tir is not None or camera_rig.rgb.source or camera_rig.tir.source
            )
            if has_sources:
                _reject_options(context, {"rgb_size", "tir_size", "rgb_format"}, "your own frames")
            else:
                _reject_options(context, vars(sources).keys(), "simulated frames")
            sizes = parse_size(rgb_size, "--rgb-size"), parse_size(tir_size, "--tir-size")
            input_size = parse_size(size, "--size") if size else None
            limits = BenchmarkLimits(frames, max_seconds, rate, track_progress)
            open_sources = partial(open_feed, rgb, tir, camera_rig, sources.pairing)
            workload = BenchmarkWorkload(
                limits, sinks, (*sizes, rgb_format.name), open_sources if has_sources else None
            )
            report = run_benchmarks(
                workload,
                model or (),
                backend=backend.value,
                all_variants=all_variants,
                external_models=onnx or (),
                size=input_size,
                rig=camera_rig,
                tir_units=sources.tir_units,
                tiles=parse_tile_limit(tiles),
                command=_format_command_line(context),
                on_segmenter_open=log_model_info,
            )

        _print_report(report, layers)
        if json_file:
            write_atomically(json_file, report.model_dump_json().encode())
            log.info("Wrote %s", json_file)
        changes = (
            compare_reports(baseline_report, report, tolerance / 100) if baseline_report else []
        )
        if html:
            write_atomically(html, render_html(report, changes))
            log.info("Wrote %s", html)
        if baseline_report:
            print_table(tables.format_change_rows(changes))
            if baseline_report.machine != report.machine:
                log.warning(
                    "The baseline is from another machine configuration: %s.",
                    baseline_report.machine_summary,
                )
            if count := sum(change.is_regression for change in changes):
                raise WildfireError(f"Regressions against {baseline}: {count}.")


def _reject_options(context: typer.Context, names: Set[str], conflict: str) -> None:
    for name, flag in get_explicit_flags(context).items():
        if name in names:
            raise WildfireError(f"{flag} has no effect with {conflict}. Remove it.")


def _format_command_line(context: typer.Context) -> str:
    """Rebuild the command line from the options passed, with passwords redacted."""
    arguments = ["wf-bench"]
    for name, flag in get_explicit_flags(context).items():
        values = context.params[name]
        for value in values if isinstance(values, list | tuple) else [values]:
            text = str(value.value if isinstance(value, Enum) else value)
            arguments += [flag] if value is True else [flag, redact(text)]
    return shlex.join(arguments)


def _print_report(report: BenchmarkReport, max_layers: int) -> None:
    for run in report.runs:
        console.print(replace_control_characters(f"\n{run.name}"), style="bold")
        print_table(tables.format_stage_rows(run))
        if max_layers:
            print_table(tables.format_layer_rows(run, max_layers))
        console.print(replace_control_characters("\n".join(tables.format_run_notes(run))))
    console.print()
    print_table(tables.format_summary_rows(report))
    if power_rows := tables.format_power_rows(report):
        console.print()
        print_table(power_rows)
    for reason in report.skipped:
        console.print(replace_control_characters(f"Not run: {reason}"))
    console.print(replace_control_characters("\n".join(tables.format_report_notes(report))))
