"""Advertise the RTP stream through the MAVLink camera protocol, for ground station discovery."""

import math

from pymavlink.dialects.v20 import common as mavlink

from wildfire_edge.ground_station.h264_encoders import RtpStreamConfig
from wildfire_edge.ground_station.mavlink.connection import Message

# The last camera component ID, to avoid a collision with the aircraft's own cameras.
CAMERA_COMPONENT = mavlink.MAV_COMP_ID_CAMERA6
_CAMERA_NAME = b"wildfire-edge"
_MESSAGE_ID_BY_LEGACY_COMMAND = {
    mavlink.MAV_CMD_REQUEST_CAMERA_INFORMATION: mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION,
    mavlink.MAV_CMD_REQUEST_VIDEO_STREAM_INFORMATION: (
        mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION
    ),
    mavlink.MAV_CMD_REQUEST_VIDEO_STREAM_STATUS: mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS,
}


class CameraProtocolServer:
    """A responder to camera and video stream information requests."""

    def __init__(self, config: RtpStreamConfig) -> None:
        name, nan = _CAMERA_NAME.ljust(32, b"\0"), math.nan
        camera_information = mavlink.MAVLink_camera_information_message(
            *(0, name, name, 0, nan, nan, nan, *config.size, 0),
            flags=mavlink.CAMERA_CAP_FLAGS_HAS_VIDEO_STREAM,
            cam_definition_version=0,
            cam_definition_uri=b"",
        )
        flags = mavlink.VIDEO_STREAM_STATUS_FLAGS_RUNNING
        status_fields = (flags, config.rate_hz, *config.size, config.bits_per_s, 0, 0)
        uri = b"%d" % config.address.port
        self.stream_information = mavlink.MAVLink_video_stream_information_message(
            1, 1, mavlink.VIDEO_STREAM_TYPE_RTPUDP, *status_fields, _CAMERA_NAME, uri
        )
        stream_status = mavlink.MAVLink_video_stream_status_message(1, *status_fields)
        self._messages_by_id = {
            message.id: message
            for message in (camera_information, self.stream_information, stream_status)
        }

    def build_responses(self, message: Message, system_id: int) -> list[Message]:
        """Return the COMMAND_ACK and requested message for a command addressed to this camera."""
        if message.get_type() != "COMMAND_LONG" or message.target_system not in (0, system_id):
            return []
        requested_id = _MESSAGE_ID_BY_LEGACY_COMMAND.get(message.command)
        if message.command == mavlink.MAV_CMD_REQUEST_MESSAGE:
            requested_id = message.param1
        response = self._messages_by_id.get(requested_id)
        # Ignore an unsupported broadcast command: another component may acknowledge it.
        accepted_targets = (0, CAMERA_COMPONENT) if response else (CAMERA_COMPONENT,)
        if message.target_component not in accepted_targets:
            return []
        is_accepted = response or message.command == mavlink.MAV_CMD_VIDEO_START_STREAMING
        result = mavlink.MAV_RESULT_ACCEPTED if is_accepted else mavlink.MAV_RESULT_UNSUPPORTED
        ack = mavlink.MAVLink_command_ack_message(
            message.command, result, 0, 0, message.get_srcSystem(), message.get_srcComponent()
        )
        return [ack, response] if response else [ack]
