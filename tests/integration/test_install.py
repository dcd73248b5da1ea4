"""A fresh installation outside the checkout, with no extras."""

import os
import pty
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.helpers import read_frame_log

ROOT = Path(__file__).parents[2]


def run_in_terminal(command, directory):
    """Run a shell command on a pseudoterminal. Return its exit code and output."""
    controller_fd, terminal_fd = pty.openpty()
    environment = {
        **os.environ,
        "TERM": "xterm-256color",
        "COLORTERM": "truecolor",
        "COLUMNS": "80",
    }
    process = subprocess.Popen(
        ["bash", "-ec", command],
        cwd=directory,
        stdout=terminal_fd,
        stderr=terminal_fd,
        env=environment,
    )
    os.close(terminal_fd)
    output = b""
    # On Linux, reading a pseudoterminal whose other end is closed raises EIO.
    with suppress(OSError), os.fdopen(controller_fd, "rb", 0) as controller:
        while chunk := controller.read(65536):
            output += chunk
    return process.wait(), output.decode(errors="replace")


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """The directory and output of the README's first command, run in a copy of the project."""
    directory = tmp_path_factory.mktemp("user") / "wildfire-edge"
    shutil.copytree(ROOT / "wildfire_edge", directory / "wildfire_edge")
    for name in ("pyproject.toml", "README.md", "LICENSE", "wildfire_edge_start.py"):
        shutil.copy(ROOT / name, directory)
    first_command = re.search(r"```sh\n(.+)\n", (ROOT / "README.md").read_text("utf-8"))[1]
    exit_code, output = run_in_terminal(first_command, directory)
    assert exit_code == 0, output[-3000:]
    shutil.rmtree(directory / "wildfire_edge")
    return directory, output


def test_readme_first_command_shows_demo_and_writes_masks(installation):
    directory, output = installation
    assert output.count("\N{UPPER HALF BLOCK}") > 500
    records = read_frame_log(directory / "demo")
    assert len(records) == len(list(directory.glob("demo/masks/*.png"))) > 40
    assert all(record["state"] == "ok" and record["fire_pixels"] > 100 for record in records)
    assert (directory / "demo/overlay.mp4").stat().st_size > 100_000


@pytest.mark.parametrize(
    ("command", "expected_code", "message"),
    [
        ("python -c 'import torch'", 1, "No module named 'torch'"),
        ("python -c 'import onnx'", 1, "No module named 'onnx'"),
        ("wf-bench --frames 3", 0, "frames to mask"),
        ("wf-doctor --help", 0, "Usage: wf-doctor"),
        ("wf-run --version", 0, "wildfire-edge 0."),
        ("wf-train --help", 0, "--data"),
        ("wf-train --simulate 9 --out m", 1, 'pip install ".[train]"'),
        ("wf-train --audit --data demo", 1, "to contain frames"),
        ("wf-calibrate --help", 0, "align"),
        ("wf-eval --help", 0, "--html"),
        ("wf-export", 1, 'pip install ".[export]"'),
        ("wf-export --engine fp16", 1, 'pip install ".[rtx]"'),
        ("wf-run --demo --backend cuda", 1, 'pip install ".[gpu]"'),
    ],
)
def test_command_runs_or_names_missing_extra(installation, command, expected_code, message):
    exit_code, output = run_in_terminal(f".venv/bin/{command}", installation[0])
    assert exit_code == expected_code, output
    assert message in output
    assert "Traceback" not in output or command.startswith("python")


def test_installed_doctor_names_broken_package(installation, tmp_path):
    directory, _ = installation
    _, output = run_in_terminal(".venv/bin/wf-doctor", directory)
    assert "gives a mask" in output
    assert 'pip install ".[flight]"' in output
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1 is missing')")
    exit_code, output = run_in_terminal(f"PYTHONPATH={tmp_path} .venv/bin/wf-doctor", directory)
    assert exit_code == 1, output
    assert "install opencv-python-headless" in output
