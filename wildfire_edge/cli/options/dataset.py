"""Command-line options that control how labelled data is interpreted."""

from typing import Annotated

import typer

from wildfire_edge.data.options import DataOptions

ClassesOption = Annotated[
    str | None,
    typer.Option(
        metavar="MAP",
        help="The role of each label class, as in '255=fire,125=background' or "
        "'fire=fire,smoke=ignore'.",
    ),
]
LabelAboveOption = Annotated[
    float | None,
    typer.Option(
        metavar="CELSIUS",
        help="Label pixels at or above this temperature as fire, in frames without a mask.",
    ),
]


def build_data_options(
    tir_units: str | None, classes: str | None, label_above_c: float | None, stretch: bool = False
) -> DataOptions:
    """Validate the option values and return them as DataOptions."""
    fields = {"tir_units": tir_units, "label_above_c": label_above_c, "stretch": stretch}
    return DataOptions.model_validate({**fields, "classes": classes or {}})
