"""Log training metrics to the console, metrics.jsonl and TensorBoard."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.progress import ProgressCallback
from wildfire_edge.core.sampling import sample_evenly
from wildfire_edge.data.example import Example
from wildfire_edge.evaluation.predictors import Predictor
from wildfire_edge.evaluation.report import render_html_report
from wildfire_edge.evaluation.scoring import evaluate_model, predict_example
from wildfire_edge.evaluation.visualization import draw_comparison
from wildfire_edge.imaging.hot_spots import HOT_SPOT_THRESHOLD_C
from wildfire_edge.train.replay import compare_with_initial
from wildfire_edge.train.run_directory import (
    EVALUATION_HTML,
    EVALUATION_JSON,
    FINE_TUNING_JSON,
    METRICS_FILE,
    TENSORBOARD_DIRECTORY,
)

log = logging.getLogger(__name__)

_MAX_VALIDATION_FRAMES = 100
_OVERLAY_COUNT = 4
_CONSOLE_METRICS = ("loss", "fire_iou", "miou")


class MetricsLogger:
    """The writer of a run's metrics and final evaluation."""

    def __init__(self, output_directory: Path, first_step: int) -> None:
        """Open the logs, discarding entries after `first_step` from an interrupted run."""
        self._output_directory, self._metrics_path = (
            output_directory,
            output_directory / METRICS_FILE,
        )
        lines = (
            self._metrics_path.read_text().split("\n")[:-1]
            if first_step and self._metrics_path.exists()
            else []
        )
        retained_lines = (f"{line}\n" for line in lines if json.loads(line)["step"] <= first_step)
        write_atomically(self._metrics_path, "".join(retained_lines).encode())
        self._tensorboard = SummaryWriter(
            str(output_directory / TENSORBOARD_DIRECTORY), purge_step=first_step + 1, flush_secs=10
        )

    def log_metrics(self, step: int, values: dict[str, float | None]) -> None:
        """Write one step's metrics to every log."""
        with self._metrics_path.open("a") as file:
            print(json.dumps({"step": step, **values}), file=file)
        defined = {name: value for name, value in values.items() if value is not None}
        for name, value in defined.items():
            self._tensorboard.add_scalar(name, value, step)
        log.info(
            "Step %d: %s",
            step,
            ", ".join(
                f"{name} {defined[name]:.4f}" for name in _CONSOLE_METRICS if name in defined
            ),
        )

    def run_validation(
        self,
        step: int,
        predictor: Predictor,
        held_out: Sequence[Example],
        training: Sequence[Example],
    ) -> dict[str, float | None]:
        """Log overlays, and return the IoU and mIoU on a fixed subset of the held-out frames."""
        for index, example in enumerate(sample_evenly(held_out or training, _OVERLAY_COUNT)):
            image = draw_comparison(
                example, predict_example(predictor, example, HOT_SPOT_THRESHOLD_C)
            )
            name = f"{'held-out' if held_out else 'training'}/{index}"
            self._tensorboard.add_image(name, image, step, dataformats="HWC")
        if not held_out:
            return {}
        scores = evaluate_model(
            predictor, sample_evenly(held_out, _MAX_VALIDATION_FRAMES)
        ).build_report()["all"]["model"]
        return {name: scores[name] for name in ("fire_iou", "miou")}

    def write_evaluation(
        self, predictor: Predictor, held_out: Sequence[Example], track_progress: ProgressCallback
    ) -> None:
        """Evaluate on all held-out frames, and write the JSON and HTML reports."""
        evaluation = evaluate_model(predictor, held_out, track_progress=track_progress)
        write_atomically(
            self._output_directory / EVALUATION_JSON,
            json.dumps(evaluation.build_report(), indent=1).encode(),
        )
        write_atomically(
            self._output_directory / EVALUATION_HTML,
            render_html_report({predictor.manifest.model_id: (evaluation, predictor)}),
        )

    def write_comparison(
        self, initial: Predictor, tuned: Predictor, examples_by_name: dict[str, list[Example]]
    ) -> None:
        """Log and write the scores of a fine-tuned model and its initial model on each set."""
        report = json.dumps(compare_with_initial(initial, tuned, examples_by_name), indent=1)
        write_atomically(self._output_directory / FINE_TUNING_JSON, report.encode())

    def close(self) -> None:
        """Flush and close the TensorBoard writer."""
        self._tensorboard.close()
