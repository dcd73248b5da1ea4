"""Behavior common to all commands."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.support.helpers import run_cli, write_pairs
from wildfire_edge import Segmenter
from wildfire_edge.imaging.image_io import write_image

COMMAND_NAMES = ["bench", "calibrate", "doctor", "evaluate", "export", "run", "train"]


def run_launcher(name, override_directory):
    """Run the installed command's entry point, with `override_directory` first on sys.path."""
    argv = [sys.executable, "-c", f"import wildfire_edge_start as s; exit(s.{name}())"]
    environment = {**os.environ, "PYTHONPATH": str(override_directory)}
    return subprocess.run(
        argv, env=environment, capture_output=True, text=True, start_new_session=True
    )


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_command_has_a_version_and_help_without_ranges(name):
    assert re.fullmatch(r"wildfire-edge \d+\.\d+\S*\n", run_cli(name, "--version"))
    help_text = run_cli(name, "-h")
    assert "--version" in help_text
    assert not re.search(r"range>|RANGE|x[<>]=", help_text)


@pytest.mark.parametrize(
    ("heading", "flag"),
    [
        ("Sources", "--paced"),
        ("Masks", "--model"),
        ("Ground station", "--mavlink"),
        ("Map", "--mount"),
        ("Recording", "--replay"),
    ],
)
def test_run_help_lists_each_flag_under_its_heading(heading, flag):
    (section,) = (text for text in run_cli("run", "-h").split("\n\n") if text.startswith(heading))
    assert f"\n  {flag} " in section


def test_user_error_has_a_traceback_only_with_verbose():
    assert "Traceback" not in run_cli("run", "--rgb", "nowhere", exit_code=1)
    output = run_cli("run", "--rgb", "nowhere", "--verbose", exit_code=1)
    assert "in open_feed" in output
    assert "Error: There is no file" in output


def test_unexpected_exception_keeps_its_traceback(monkeypatch):
    def fail_inference(*_, **__):
        raise ZeroDivisionError

    monkeypatch.setattr(Segmenter, "__call__", fail_inference)
    with pytest.raises(ZeroDivisionError) as raised:
        run_cli("run", "--demo")
    assert raised.traceback[-1].name == "fail_inference"


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_sigint_during_imports_exits_without_output(name, tmp_path):
    (tmp_path / "numpy.py").write_text("import os, signal; os.killpg(0, signal.SIGINT)")
    process = run_launcher(name, tmp_path)
    assert process.returncode == -signal.SIGINT
    assert process.stdout == process.stderr == ""


def test_import_error_suggests_wf_doctor(tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('libblas is missing')")
    process = run_launcher("run", tmp_path)
    assert process.returncode == 1
    assert process.stderr == (
        "Error: wildfire-edge does not load (libblas is missing). Run wf-doctor.\n"
    )


def test_export_accepts_the_classes_option_that_its_error_suggests(tmp_path):
    dataset = write_pairs(tmp_path, [9], labelled=True, size=(160, 128))
    for mask_path in dataset.glob("masks/*"):
        write_image(mask_path, np.resize(np.uint8([0, 128, 255]), (128, 160)))
    arguments = ("export", "--calibration-data", dataset)
    assert "--classes" in run_cli(*arguments, exit_code=1)
    output = run_cli(*arguments, "--classes", "128=ignore,255=background", exit_code=1)
    assert "Expected some frames with fire" in output
