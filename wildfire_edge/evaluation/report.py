"""Format an evaluation as table rows, notes and a self-contained HTML page."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from wildfire_edge.core.html import render_jpeg_figure, render_page, render_paragraph, render_table
from wildfire_edge.evaluation.predictors import Predictor
from wildfire_edge.evaluation.scoring import REPORT_VERSION, Evaluation, FrameScore, predict_example
from wildfire_edge.evaluation.threshold_chart import render_threshold_chart
from wildfire_edge.evaluation.visualization import ERROR_COLORS, draw_comparison
from wildfire_edge.imaging.image_io import encode_image

WORST_FRAME_COUNT = 12
_METRIC_HEADERS = ("fire IoU", "F1", "mIoU", "fires found", "false/frame")
_STYLE = "mark { padding: 0 .4em; }"


def format_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage without the sign, or None as "-"."""
    return "-" if fraction is None else f"{100 * fraction:.1f}".replace("100.0", "100")


def _format_cells(scores: dict[str, Any]) -> list[str]:
    recall = scores["fires_found"] / scores["fires"] if scores["fires"] else None
    fractions = (scores["fire_iou"], scores["f1"], scores["miou"], recall)
    return [*map(format_percent, fractions), f"{scores['false_alarms_per_frame']:.2f}"]


def format_score_rows(report: dict[str, Any]) -> Iterator[list[str]]:
    """Yield the header, then one row per group with each score as "model (baseline)"."""
    yield ["", "frames", *_METRIC_HEADERS]
    groups = [("all", report["all"])]
    for scores_by_group in report["by"].values():
        groups += scores_by_group.items() if len(scores_by_group) > 1 else ()
    for name, scores in groups:
        pairs = zip(_format_cells(scores["model"]), _format_cells(scores["baseline"]), strict=True)
        yield [
            name,
            str(scores["model"]["frames"]),
            *(f"{model} ({baseline})" for model, baseline in pairs),
        ]


def format_comparison_rows(reports: Mapping[str, dict[str, Any]]) -> Iterator[list[str]]:
    """Yield the header, then one row of overall scores for each named report."""
    yield ["model", "frames", "blind", *_METRIC_HEADERS]
    for name, report in reports.items():
        scores = report["all"]["model"]
        yield [name, str(scores["frames"]), str(scores["blind_frames"]), *_format_cells(scores)]


def merge_reports(reports: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Return a single report unchanged, and several as one document with a "models" object."""
    if len(reports) == 1:
        return next(iter(reports.values()))
    return {"version": REPORT_VERSION, "models": dict(reports)}


def format_notes(report: dict[str, Any]) -> Iterator[str]:
    """Yield the sentences that explain the score table."""
    yield f"Scores are percentages. In brackets, the baseline: {'; '.join(report['baseline'])}."
    for grouping, scores_by_group in report["by"].items():
        if len(scores_by_group) == 1:
            yield f"{grouping.capitalize()} of every frame: {next(iter(scores_by_group))}."
    if blind_count := report["all"]["model"]["blind_frames"]:
        yield f"The model could not see in {blind_count} frames. Their fire counts as missed."
    if count := report["labelled_by_threshold"]:
        yield (
            f"{count} frames are labelled by a temperature threshold. Scores on them are "
            "agreement with that threshold, not accuracy."
        )


def _compute_error_rate(frame: FrameScore) -> float:
    """Return the frame's error rate for ranking.

    The denominator includes 0.2% of the true negatives, so that a few isolated pixels rank low.
    """
    counts = frame.model
    error_pixels = counts.false_positives + counts.false_negatives
    if not error_pixels + counts.true_positives + counts.true_negatives:
        errors = counts.fires - counts.fires_found + counts.false_alarms
        return errors / (errors + counts.fires_found + 1)
    return error_pixels / (error_pixels + counts.true_positives + counts.true_negatives / 500)


def render_html_report(results: Mapping[str, tuple[Evaluation, Predictor]]) -> bytes:
    """Render each named model's scores and worst frames, and a comparison if there are several.

    Each predictor runs again on its worst frames.
    """
    reports = {name: evaluation.build_report() for name, (evaluation, _) in results.items()}
    chart = render_threshold_chart(reports)
    chart_parts = ["<h2>Detection against false alarms</h2>", chart] if chart else []
    if len(results) == 1:
        ((name, report),) = reports.items()
        parts = [
            render_table(format_score_rows(report)),
            *chart_parts,
            *_render_worst_frames(*results[name]),
        ]
        return render_page(
            f"{report['model']}, {report['precision']}", _STYLE, format_notes(report), parts
        )
    parts = [render_table(format_comparison_rows(reports)), *chart_parts]
    for name, report in reports.items():
        parts += [
            f"<h2>{escape(name)}</h2>",
            render_paragraph([f"{report['model']}, {report['precision']}", *format_notes(report)]),
            render_table(format_score_rows(report)),
            *_render_worst_frames(*results[name]),
        ]
    return render_page("Model comparison", _STYLE, ["Scores are percentages."], parts)


def _render_worst_frames(evaluation: Evaluation, predictor: Predictor) -> list[str]:
    ranked_frames = sorted(filter(_compute_error_rate, evaluation.frames), key=_compute_error_rate)
    figures = []
    for frame in ranked_frames[::-1][:WORST_FRAME_COUNT]:
        example, counts = frame.example, frame.model
        image = draw_comparison(
            example, predict_example(predictor, example, evaluation.threshold_c)
        )
        caption = (
            f"{example.path}: fire IoU {format_percent(counts.compute_scores()['fire_iou'])}, "
            f"{counts.fires_found} of {counts.fires} fires found, {counts.false_alarms} false"
        )
        figures.append(render_jpeg_figure(encode_image(image, ".jpg"), caption))
    legend = " ".join(
        f'<mark style="background:rgb{rgb}">{name}</mark>' for name, rgb in ERROR_COLORS.items()
    )
    return [
        f"<h3>Worst frames</h3><p>Left to right: cameras, model, baseline. {legend}</p>",
        *(figures or ["<p>No frame has an error.</p>"]),
    ]
