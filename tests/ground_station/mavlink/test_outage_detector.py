"""Radio outages, detected from ground stations' heartbeats."""

import math

from tests.support.ground_station import build_autopilot_heartbeat, mavlink, serialize_and_parse
from wildfire_edge.ground_station.mavlink.connection import build_heartbeat
from wildfire_edge.ground_station.mavlink.outage_detector import OutageDetector


def test_outage_is_detected_despite_the_autopilot_and_an_onboard_ground_station():
    heartbeat = build_heartbeat(mavlink.MAV_TYPE_GCS, mavlink.MAV_STATE_ACTIVE)
    onboard_messages = [
        serialize_and_parse(build_autopilot_heartbeat()),
        serialize_and_parse(heartbeat, 245, 190),
    ]
    detector, outages = OutageDetector(), []
    for now_s in range(60):
        is_radio_up = not 3 < now_s < 41 and now_s != 50  # One lost packet is not an outage.
        for message in onboard_messages + [serialize_and_parse(heartbeat, 255, 190)] * is_radio_up:
            if (start_s := detector.detect_outage(message, now_s)) is not None:
                outages.append((start_s, now_s))
    assert outages == [(-math.inf, 0), (-math.inf, 0), (2, 41)]
