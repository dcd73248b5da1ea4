"""Print evaluation and experiment results as console tables."""

import statistics
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from wildfire_edge.cli.console import console, print_table, replace_control_characters
from wildfire_edge.evaluation.report import (
    format_comparison_rows,
    format_notes,
    format_percent,
    format_score_rows,
)


def print_evaluation(report: dict[str, Any]) -> None:
    """Print an evaluation report's score table and notes."""
    print_table(format_score_rows(report))
    for note in format_notes(report):
        console.print(replace_control_characters(note))


def print_evaluations(reports: Mapping[str, dict[str, Any]]) -> None:
    """Print each named report, followed by a comparison table if there are several."""
    for name, report in reports.items():
        if len(reports) > 1:
            console.print(replace_control_characters(f"\n{name}"))
        print_evaluation(report)
    if len(reports) > 1:
        console.print()
        print_table(format_comparison_rows(reports))


def _format_mean_and_deviation(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return format_percent(known[0] if known else None)
    return f"{format_percent(statistics.mean(known))} ± {format_percent(statistics.stdev(known))}"


def print_experiment_table(results: dict[str, Any]) -> None:
    """Print an experiment table, omitting columns that have only their default value."""
    lines = [
        {
            "": row["row"],
            "labels": str(Fraction(row["labelled_share"]).limit_denominator(100)),
            "frames": row["group"],
            "fire IoU": _format_mean_and_deviation(row["fire_iou"]),
            "F1": _format_mean_and_deviation(row["f1"]),
            "mIoU": _format_mean_and_deviation(row["miou"]),
            "paper": str(row["published"] or "-"),
            "baseline IoU": format_percent(row["baseline"]["fire_iou"]),
            "M params": f"{row['parameters'] / 1e6:.2f}",
            "GMACs": f"{row['multiply_adds'] / 1e9:.2f}",
            "s/epoch": f"{row['seconds_per_epoch']:.0f}",
        }
        for row in results["rows"]
    ]
    columns = [
        key for key in lines[0] if {line[key] for line in lines} not in ({"-"}, {"all"}, {"1"})
    ]
    print_table([columns, *([line[key] for key in columns] for line in lines)])
    console.print(
        f"Percentages on held-out frames; mean ± standard deviation of seeds {results['seeds']}."
    )
