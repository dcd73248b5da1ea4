"""Run Python programs with real rclpy, each in a network namespace of its own."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.support.helpers import require_programs

ROOT = Path(__file__).parents[2]


def run_with_ros(*arguments, python_path=None, cwd=ROOT):
    """Run the Python of the environment WF_TEST_ROS, and return its standard output.

    `python_path` lists the directories that supply wildfire_edge and its dependencies.
    """
    if not os.environ.get("WF_TEST_ROS"):
        skip_or_fail = pytest.fail if os.environ.get("WF_TEST_ALL") else pytest.skip
        skip_or_fail("WF_TEST_ROS is not set to a virtual environment with rclpy")
    require_programs("unshare", "ip")
    bin_directory = Path(os.environ["WF_TEST_ROS"]) / "bin"
    # DDS discovers peers by multicast and shared memory, so both are private to the namespace.
    setup = 'ip link set lo up; mount -t tmpfs tmpfs /dev/shm; exec "$@"'
    namespace = ["unshare", "--net", "--mount", "sh", "-ec", setup, "sh"]
    environment = os.environ | {
        "PATH": f"{bin_directory}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(map(str, python_path or (ROOT, sysconfig.get_path("purelib")))),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_HOME": os.environ["WF_STORE"],
        "ROS_PYTHON_CHECK_FIELDS": "1",  # Humble always validates message fields.
    }
    process = subprocess.run(
        [*namespace, bin_directory / "python", *arguments],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout
