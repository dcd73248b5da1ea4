"""The Typer setup that all commands share: grouped --help, --version and --verbose."""

import re
from collections import defaultdict
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import wildfire_edge
from wildfire_edge.cli.console import console
from wildfire_edge.core.errors import WildfireError

_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
# The help omits numeric types and ranges. The error for an invalid value states its range.
_NUMERIC_METAVAR_PATTERN = re.compile(r"<(int|float)( range)?>|(INTEGER|FLOAT)( RANGE)?")
_RANGE_PATTERN = re.compile(r"; \S*x[<>][^\]]*|  \[\S*x[<>][^\]]*\]")

ALLOW_EXTRA_ARGS = {**_CONTEXT_SETTINGS, "allow_extra_args": True}
"""Context settings for `reject_extra_args`. Click's own error would print a URL's password."""


def create_app(**typer_options: Any) -> typer.Typer:
    """Create a Typer application with plain-text help and standard tracebacks."""
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings=_CONTEXT_SETTINGS,
        **typer_options,
    )


def make_grouped_help_command(**heading_by_parameter: str) -> type[TyperCommand]:
    """Return a command class whose help starts a new section at each named parameter.

    Typer's own `rich_help_panel` needs its boxed help, which in an 80-column terminal leaves 24
    columns for the descriptions and truncates longer words.
    """
    heading_by_parameter.setdefault("version", "About")

    class GroupedHelpCommand(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            heading, rows_by_heading = "Options", defaultdict(list)
            for parameter in self.get_params(ctx):
                heading = heading_by_parameter.get(parameter.name or "", heading)
                usage, description = parameter.get_help_record(ctx) or ("", "")
                rows_by_heading[heading].append(
                    (_NUMERIC_METAVAR_PATTERN.sub("N", usage), _RANGE_PATTERN.sub("", description))
                )
            for heading, rows in rows_by_heading.items():
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=26)

    return GroupedHelpCommand


def reject_extra_args(context: typer.Context) -> None:
    """Raise WildfireError if the command line has positional arguments."""
    if context.args:
        raise WildfireError(
            f"Unexpected '{' '.join(context.args)}'. A source must follow --rgb or --tir, and a "
            "GStreamer pipeline must be quoted."
        )


def get_explicit_flags(context: typer.Context) -> dict[str, str]:
    """Return the flag of each option that the user set, keyed by parameter name."""
    return {
        parameter.name: parameter.opts[0]
        for parameter in context.command.params
        if parameter.name
        and (source := context.get_parameter_source(parameter.name))
        and source.name != "DEFAULT"
    }


def _print_version(is_requested: bool) -> None:
    if is_requested:
        console.print(f"wildfire-edge {wildfire_edge.__version__}")
        raise typer.Exit


VersionOption = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
]
VerboseOption = Annotated[
    bool, typer.Option("--verbose", help="Print the traceback of each error.")
]
