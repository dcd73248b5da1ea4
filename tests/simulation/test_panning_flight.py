import numpy as np

from tests.support.calibration import (
    LEPTON,
)
from wildfire_edge.simulation.panning_flight import PanningFlight


def test_flight_accepts_numpy_float_time():
    flight = PanningFlight(22, LEPTON, LEPTON)
    assert np.array_equal(flight.shoot_rgb(np.float64(1)).pixels, flight.shoot_rgb(1.0).pixels)
    assert np.array_equal(flight.shoot_tir(np.float64(1)).celsius, flight.shoot_tir(1.0).celsius)
