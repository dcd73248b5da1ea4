import pytest

from tests.support.calibration import LEPTON, SMALL_RGB
from wildfire_edge.calibration import coarse_search
from wildfire_edge.simulation import Flight


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def reduced_search_space(monkeypatch, request):
    """Speed up the coarse search, which dominates test time, except in tests on real data."""
    if "real_data" in request.fixturenames:
        return
    monkeypatch.setattr(coarse_search, "_SCALE_STEP", 1.09)
    monkeypatch.setattr(coarse_search, "_ROTATIONS_DEG", (-4, 0, 4))
    monkeypatch.setattr(coarse_search, "_MAX_CANDIDATES", 1)


@pytest.fixture(scope="session")
def simulated_pairs():
    """The ground-truth rig and four simulated (RGB, thermal) pairs."""
    flight = Flight(21, SMALL_RGB, LEPTON, light="day")
    times_s = (0, 6, 12, 18)
    return flight.rig, [
        (flight.shoot_rgb(time_s).pixels, flight.shoot_tir(time_s).celsius) for time_s in times_s
    ]
