"""Recipes: YAML files of training settings and experiment tables."""

import copy
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from wildfire_edge.core.errors import WildfireError, format_validation_error
from wildfire_edge.core.schema import Schema, check_format_version
from wildfire_edge.core.yaml_io import parse_yaml, read_yaml
from wildfire_edge.runtime.model_store import BUNDLED_NAMES
from wildfire_edge.train.settings import (
    PATH_SETTINGS,
    SETTINGS_VERSION,
    TrainingSettings,
    UnitInterval,
)

BUILT_IN_RECIPE_DIRECTORY = Path(__file__).parent / "recipes"

PublishedScore = float | str
Overrides = Mapping[str, Any]
"""Setting values by dotted name, such as `network.fusion`."""


class ExperimentTable(Schema):
    """A table of experiments. `by` is the grouping that scores are broken down by."""

    by: Literal["source", "lighting", "size"] | None = None
    shares: tuple[UnitInterval, ...] = ()
    """The labelled fractions to run each row with."""
    rows: dict[
        str,
        tuple[str] | tuple[str, PublishedScore | list[PublishedScore] | dict[str, PublishedScore]],
    ]
    """Each row's NAME=VALUE overrides, and its published score: one, or one per fraction or group.
    """


class _RecipeTables(Schema):
    tables: dict[int | str, ExperimentTable] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Recipe:
    """Unvalidated training settings and their experiment tables."""

    document: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, ExperimentTable] = field(default_factory=dict)

    @classmethod
    def load(cls, name: str) -> "Recipe":
        """Load `bfcnet`, `limnet` or a YAML file. Paths in a file are relative to its directory."""
        built_in = {path.stem: path for path in sorted(BUILT_IN_RECIPE_DIRECTORY.glob("*.yaml"))}
        path = built_in.get(name, Path(name))
        if not path.is_file():
            raise WildfireError(
                f"Expected `recipe` to be {', '.join(built_in)} or a file; found '{name}'."
            )
        document = read_yaml(path, "recipe")
        if not isinstance(document, dict):
            raise WildfireError(f"Expected {path} to contain settings, as in 'model: limnet'.")
        check_format_version(document, SETTINGS_VERSION, path)
        try:
            tables = _RecipeTables(tables=document.pop("tables", {})).tables
        except ValidationError as error:
            raise WildfireError(f"Recipe {path}: {format_validation_error(error)}.") from error
        for key in document.keys() & PATH_SETTINGS:
            document[key] = _resolve_paths(document[key], path.parent)
        return cls(document, {str(name): table for name, table in tables.items()})

    def apply_overrides(self, overrides: Overrides) -> "Recipe":
        """Return a copy with `overrides` applied."""
        document = copy.deepcopy(self.document)
        for dotted_name, value in overrides.items():
            *groups, name = dotted_name.split(".")
            section = document
            for group in groups:
                if not isinstance(section.get(group), dict):
                    section[group] = {}
                section = section[group]
            section[name] = value
        return Recipe(document, self.tables)

    def build_settings(self) -> TrainingSettings:
        """Validate the settings. Raise WildfireError naming any invalid one."""
        try:
            return TrainingSettings.model_validate(self.document)
        except ValidationError as error:
            raise WildfireError(
                f"Settings: {format_validation_error(error)}. See docs/training.md."
            ) from error


def _resolve_paths(value: object, directory: Path) -> object:
    if isinstance(value, list):
        return [_resolve_paths(item, directory) for item in value]
    return (
        directory / Path(value).expanduser()
        if isinstance(value, str) and value not in ("bundled", *BUNDLED_NAMES)
        else value
    )


def parse_overrides(assignments: Iterable[str] | str) -> dict[str, Any]:
    """Parse assignments such as `optimiser.name=sgd`, `crop=null` and `augment.zoom=[1,2]`."""
    try:
        items = shlex.split(assignments) if isinstance(assignments, str) else assignments
    except ValueError as error:
        raise WildfireError(f"Cannot parse the overrides {assignments}: {error}.") from error
    overrides = {}
    for assignment in items:
        name, has_value, text = (part.strip() for part in assignment.partition("="))
        if not has_value:
            raise WildfireError(f"Expected `set` as NAME=VALUE; found '{assignment}'.")
        # Keep scalars as strings until validation: YAML would parse "no" as false.
        is_scalar = text != "null" and not text.startswith(("[", "{"))
        overrides[name] = text if is_scalar else parse_yaml(text, f"`set` '{assignment}'")
    return overrides
