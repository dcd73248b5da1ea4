"""The wf-doctor command. wildfire_edge_start.py runs it after checking that the package imports."""

from typing import Annotated

import typer

from wildfire_edge.cli.console import configure_cli_logging, console, replace_control_characters
from wildfire_edge.cli.help_format import (
    VerboseOption,
    VersionOption,
    create_app,
    make_grouped_help_command,
)
from wildfire_edge.doctor.runner import run_checks
from wildfire_edge.runtime.model_store import find_model

app = create_app()

_STYLE_BY_SEVERITY = {"ok": "", "note": "yellow", "PROBLEM": "bold red"}
_INDENTED_NEWLINE = "\n" + 20 * " "


@app.command(cls=make_grouped_help_command())
def main(
    model: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="The model to check: a directory, an ONNX file or an engine. "
            "[default: the bundled bfcnet-tiny]",
        ),
    ] = None,
    version: VersionOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Check the hardware and installation, and print a fix for each problem. Exits 1 if any."""
    with configure_cli_logging(verbose=verbose):
        if model:
            find_model(model)  # Report a mistyped path as a usage error, not as a failed check.
        problem_count = 0
        for topic, result in run_checks(model):
            fix = f"\nRemedy: {result.fix}" if result.fix else ""
            text = replace_control_characters(result.message + fix).replace("\n", _INDENTED_NEWLINE)
            style = _STYLE_BY_SEVERITY[result.severity]
            console.print(f"{result.severity:<9}{topic:<11}{text}", style=style)
            problem_count += result.severity == "PROBLEM"
        console.print(f"Problems: {problem_count or 'none'}.")
        raise typer.Exit(1 if problem_count else 0)
