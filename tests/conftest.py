"""Fixtures and settings shared by all tests."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.helpers import require_programs
from wildfire_edge import Segmenter
from wildfire_edge.simulation import Flight, SimulatedCamera

pytest_plugins = ["tests.support.scheduling"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# tests/runtime/gpu needs a process of its own; test_gpu_path.py starts it.
collect_ignore = [] if os.environ.get("WF_TEST_GPU") else ["runtime/gpu"]


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    """An empty per-user model store."""
    directory = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("WF_STORE", str(directory))
    return directory


@pytest.fixture(scope="session")
def real_data():
    """The directory of real images that WF_TEST_DATA names."""
    if not os.environ.get("WF_TEST_DATA"):
        pytest.skip("WF_TEST_DATA is not set to a directory of real data")
    return Path(os.environ["WF_TEST_DATA"])


@pytest.fixture(scope="session")
def scene():
    """A simulated fire front: aligned 640x512 RGB pixels, temperatures in °C and ground truth."""
    camera = SimulatedCamera((640, 512), 50)
    flight = Flight(2, camera, camera, light="day")
    thermal = flight.shoot_tir(1)
    return flight.shoot_rgb(1).pixels, thermal.celsius, thermal.fire


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium browser."""
    require_programs("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def segment():
    """A Segmenter with the bundled model on the CPU backend."""
    with Segmenter(backend="cpu") as segmenter:
        yield segmenter
