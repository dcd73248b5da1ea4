"""Estimating the autopilot's clock offset."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge.ground_station.mavlink.timesync import BootClock

HOST_BOOT_S = 5000.0


@given(st.integers(0, 1000), st.floats(-100e-6, 100e-6), st.floats(0, 0.1))
def test_boot_clock_converges_despite_latency_jitter_drift_and_queueing(seed, drift, latency_s):
    rng, clock = np.random.default_rng(seed), BootClock()
    for index in range(1200):
        sent_s, queueing_s = HOST_BOOT_S + index / 20, max(0, index - 1000) / 100
        timestamp_s = (sent_s - HOST_BOOT_S) * (1 + drift)
        request_delay_s, response_delay_s = latency_s + rng.exponential(0.01, 2)
        arrived_s = sent_s + response_delay_s + queueing_s
        clock.add_timestamp(timestamp_s, arrived_s)
        if index % 20 == 0:
            clock.add_timesync(sent_s - request_delay_s, timestamp_s, arrived_s)
    assert clock.convert_to_device(sent_s) == pytest.approx(timestamp_s, abs=0.005)
