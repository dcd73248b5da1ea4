"""Responses to MAVLink camera protocol commands."""

import pytest

from tests.support.ground_station import mavlink, serialize_and_parse
from wildfire_edge.ground_station.endpoints import Address
from wildfire_edge.ground_station.h264_encoders import RtpStreamConfig
from wildfire_edge.ground_station.mavlink.camera_protocol import CameraProtocolServer

CAMERA, OTHER_CAMERA, BROADCAST = 105, 100, 0
ACCEPTED = ("COMMAND_ACK", mavlink.MAV_RESULT_ACCEPTED)
UNSUPPORTED = ("COMMAND_ACK", mavlink.MAV_RESULT_UNSUPPORTED)


@pytest.mark.parametrize(
    ("command_name", "param1", "target", "expected"),
    [
        ("REQUEST_MESSAGE", 259, CAMERA, [ACCEPTED, ("CAMERA_INFORMATION", None)]),
        ("REQUEST_CAMERA_INFORMATION", 1, CAMERA, [ACCEPTED, ("CAMERA_INFORMATION", None)]),
        (
            "REQUEST_VIDEO_STREAM_INFORMATION",
            0,
            BROADCAST,
            [ACCEPTED, ("VIDEO_STREAM_INFORMATION", None)],
        ),
        ("REQUEST_MESSAGE", 270, CAMERA, [ACCEPTED, ("VIDEO_STREAM_STATUS", None)]),
        ("IMAGE_START_CAPTURE", 0, CAMERA, [UNSUPPORTED]),
        ("REQUEST_MESSAGE", 259, OTHER_CAMERA, []),
        ("COMPONENT_ARM_DISARM", 1, BROADCAST, []),
    ],
)
def test_server_responds_only_to_its_own_commands(command_name, param1, target, expected):
    config = RtpStreamConfig(Address("127.0.0.1", 5600), (1280, 720), 15, 2_000_000)
    command_id = getattr(mavlink, f"MAV_CMD_{command_name}")
    request = mavlink.MAVLink_command_long_message(1, target, command_id, 0, param1, *[0] * 6)
    responses = CameraProtocolServer(config).build_responses(
        serialize_and_parse(request, 255, 190), 1
    )
    assert [
        (response.get_type(), getattr(response, "result", None))
        for response in map(serialize_and_parse, responses)
    ] == expected
