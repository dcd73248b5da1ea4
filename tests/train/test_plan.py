import shutil

import pytest

from wildfire_edge.runtime.model_store import BUNDLED_DIRECTORY
from wildfire_edge.train.plan import build_plan
from wildfire_edge.train.settings import TrainingSettings


def test_plan_excludes_held_out_frames_from_unlabelled(dataset, tmp_path):
    (dataset / "frames.csv").write_text("name,split\n0,test")
    shutil.copytree(dataset, tmp_path / "raw")
    plan = build_plan(
        TrainingSettings(data=dataset, unlabelled=[dataset, tmp_path / "raw"]), tmp_path
    )
    assert [example.path.stem for example in plan.held_out + plan.unlabelled] == list("0123")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"init": "bundled"}, "bfcnet-tiny"),
        ({"init": "bfcnet-nano"}, "bfcnet-nano"),
        ({"init": "bundled", "model": "bfcnet-nano"}, "bfcnet-nano"),
    ],
)
def test_init_accepts_the_names_of_packaged_checkpoints(values, expected):
    assert TrainingSettings(**values).init == BUNDLED_DIRECTORY / f"{expected}.safetensors"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, (False, True)),
        ({"pcc": {"alpha": 0.8}}, (True, False)),
        ({"pcc": {"enabled": True}}, (True, False)),
        ({"pcc": {"enabled": False}}, (False, False)),
        ({"weak_to_strong": {"enabled": False}}, (False, False)),
        ({"teacher": "bundled"}, (False, False)),
    ],
)
def test_unlabelled_frames_select_one_consistency_loss(values, expected):
    assert TrainingSettings(**values).select_consistency_losses(True) == expected
