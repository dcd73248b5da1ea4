import json

import pytest

from tests.support.helpers import run_cli
from wildfire_edge.train.experiments import expand_experiments
from wildfire_edge.train.optimizers import compute_learning_rate
from wildfire_edge.train.plan import build_plan
from wildfire_edge.train.recipe import Recipe


def test_built_in_recipes_match_paper_schedules_and_rows(dataset, tmp_path):
    recipe = Recipe.load("limnet").apply_overrides({"data": [dataset], "copies": 20})
    plan = build_plan(recipe.build_settings(), tmp_path)
    assert plan.epoch_steps == 10
    assert plan.steps == 1000
    assert plan.uses_pcc is True
    rates = [
        compute_learning_rate(step, recipe.build_settings(), plan) for step in (0, 99, 100, 999)
    ]
    assert rates == pytest.approx([1e-3, 1e-3, 0.95e-3, 1e-3 * 0.95**9])
    for name, counts in {"limnet": [8, 8, 12, 5, 2, 12], "bfcnet": [3, 1, 3, 8, 10, 1]}.items():
        recipe = Recipe.load(name)
        tables = [list(expand_experiments(recipe, table)) for table in recipe.tables.values()]
        assert [len({row.settings.model_dump_json() for row in rows}) for rows in tables] == counts
        assert all(row.published for rows in tables for row in rows)


def test_run_table_trains_each_row_once(dataset, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(
        "\ufeffdata: data\r\nvalidation: [data]\r\nsize: 64x64\r\nmax_steps: 1\r\n"
        "optimiser: {learning_rate: 1e-3}\r\ntables:\r\n"
        "  1: {rows: {Plain: ['', 12.5], '[b]SGD': [optimiser.name=sgd]}}\r\n"
        "  2: {by: size, rows: {Plain: ['']}}\r\n".encode()
    )
    arguments = ("--recipe", tmp_path / "mine.yaml", "--out", tmp_path / "runs", "--seeds", 2)
    output = run_cli("train", *arguments, "--table", 1)
    assert output.count("Training bfcnet-nano") == 4
    assert all(fragment in output for fragment in ("12.5", "[b]SGD", "±"))
    assert "Training" not in run_cli("train", *arguments, "--table", 2)
    assert "no fire" in [
        row["group"] for row in json.loads((tmp_path / "runs/table-2.json").read_text())["rows"]
    ]
    assert "different max_steps" in run_cli(
        "train", *arguments, "--table", 2, "--max-steps", 2, exit_code=1
    )
