"""The files of a training run: settings, data split, metrics and resumable state."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.schema import check_format_version
from wildfire_edge.data.discovery import (
    RUN_MARKER,
    RUN_SCRATCH,
    RUN_SETTINGS,
    RUN_SPLIT,
    find_examples,
)
from wildfire_edge.data.example import Example
from wildfire_edge.data.options import DataOptions
from wildfire_edge.runtime.model_store import CHECKPOINT_SUFFIX
from wildfire_edge.train.plan import SIMULATED_DIRECTORY, TrainingPlan
from wildfire_edge.train.settings import SETTINGS_VERSION, TrainingSettings

METRICS_FILE = "metrics.jsonl"
EVALUATION_JSON, EVALUATION_HTML = "evaluation.json", "evaluation.html"
FINE_TUNING_JSON = "fine-tuning.json"
SPLIT_VERSION = 1
TENSORBOARD_DIRECTORY = "tensorboard"
_RUN_SUBDIRECTORIES = (RUN_SCRATCH, SIMULATED_DIRECTORY, TENSORBOARD_DIRECTORY)
_RESERVED_NAMES = (
    RUN_SETTINGS,
    METRICS_FILE,
    EVALUATION_JSON,
    EVALUATION_HTML,
    FINE_TUNING_JSON,
    RUN_SPLIT,
    *_RUN_SUBDIRECTORIES,
)


@dataclass(frozen=True)
class RunDirectory:
    """The output directory of one training run."""

    path: Path

    @property
    def scratch_directory(self) -> Path:
        """The directory of temporary files, which is deleted when the run finishes."""
        return self.path / RUN_SCRATCH

    @property
    def state_path(self) -> Path:
        """The file that an interrupted run resumes from."""
        return self.scratch_directory / "state"

    @property
    def checkpoints(self) -> list[Path]:
        """The checkpoint files, sorted by name."""
        return sorted(self.path.glob(f"[!.]*{CHECKPOINT_SUFFIX}"))

    @property
    def is_finished(self) -> bool:
        """Whether the directory has a model and no resumable state."""
        return (
            bool(self.checkpoints or any(self.path.glob("*.onnx"))) and not self.state_path.exists()
        )

    @property
    def needs_export(self) -> bool:
        """Whether training has finished but no ONNX file exists."""
        is_training_run = (self.path / RUN_SPLIT).exists() and bool(self.checkpoints)
        return is_training_run and self.is_finished and not any(self.path.glob("*.onnx"))

    def read_settings(self) -> TrainingSettings:
        """Read the settings that the run was started with."""
        document = self._read_json(RUN_SETTINGS)
        check_format_version(document, SETTINGS_VERSION, self.path / RUN_SETTINGS)
        return TrainingSettings.model_validate(document)

    @contextmanager
    def claim(self, settings: TrainingSettings) -> Iterator[None]:
        """Prepare the directory for a new or resumed run, without overwriting other files.

        If the body raises WildfireError, a directory that this call created is removed.
        """
        is_new = not self.path.exists()
        if self.is_finished:
            raise WildfireError(
                f"{self.path} already contains a model. Choose another `output_directory`."
            )
        if self.state_path.exists():
            self.validate_settings(settings)
        elif (self.path / RUN_MARKER).exists():
            for name in _RUN_SUBDIRECTORIES:  # left by a run that stopped before its first save
                shutil.rmtree(self.path / name, ignore_errors=True)
        elif conflicts := [name for name in _RESERVED_NAMES if (self.path / name).exists()]:
            raise WildfireError(
                f"{self.path} already contains {conflicts[0]}. Choose another `output_directory`."
            )
        self.scratch_directory.mkdir(parents=True, exist_ok=True)
        (self.path / RUN_MARKER).touch()
        write_files_atomically(
            {self.path / RUN_SETTINGS: settings.model_dump_json(indent=2).encode()}
        )
        try:
            yield
        except WildfireError:
            if is_new:
                shutil.rmtree(self.path)
            raise

    def validate_settings(self, settings: TrainingSettings) -> None:
        """Raise WildfireError if the stored run was started with different settings."""
        if changed := settings.list_differences(self.read_settings()):
            raise WildfireError(
                f"{self.path} contains a run with different {', '.join(changed)}. To resume it, "
                f"use the settings in its {RUN_SETTINGS}. Otherwise choose another "
                "`output_directory`."
            )

    def write_split(self, plan: TrainingPlan) -> None:
        """Write split.json. Raise WildfireError if a resumed run's split has changed."""
        subsets = {
            "labelled": plan.labelled,
            "unlabelled": plan.unlabelled,
            "held_out": plan.held_out,
        }
        split = {
            "version": SPLIT_VERSION,
            **{name: _group_by_dataset(examples) for name, examples in subsets.items()},
        }
        if self.state_path.exists() and split != self._read_json(RUN_SPLIT):
            raise WildfireError(
                f"The data has changed since the run in {self.path} started. Restore the frames "
                f"listed in its {RUN_SPLIT}, or choose another `output_directory`."
            )
        write_files_atomically({self.path / RUN_SPLIT: json.dumps(split, indent=1).encode()})

    def load_held_out(self, input_size: Size) -> list[Example]:
        """Return the run's held-out examples, with the data options that the run used."""
        settings, split = self.read_settings(), self._read_json(RUN_SPLIT)
        check_format_version(split, SPLIT_VERSION, self.path / RUN_SPLIT)
        examples = []
        for directory, names in split["held_out"].items():
            is_simulated = Path(directory).is_relative_to(self.path.resolve())
            options = DataOptions(stretch=settings.stretch) if is_simulated else settings
            dataset_examples = find_examples(Path(directory), options, input_size).examples
            by_name = {_get_relative_name(example): example for example in dataset_examples}
            if missing := [name for name in names if name not in by_name]:
                raise WildfireError(
                    f"{len(missing)} held-out frames are missing from {directory}: {missing[0]}"
                )
            examples += [by_name[name] for name in names]
        return examples

    def _read_json(self, name: str) -> dict:
        try:
            return json.loads((self.path / name).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise WildfireError(
                f"Expected a directory from wf-train, with {name}: {error}"
            ) from error


def _get_relative_name(example: Example) -> str:
    return str(example.path.relative_to(example.dataset_path))


def _group_by_dataset(examples: list[Example]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for example in examples:
        names.setdefault(example.dataset_path, []).append(_get_relative_name(example))
    return names
