"""MavlinkConnection over loopback sockets and a pseudo-terminal."""

import os
import pty
import socket
from contextlib import closing

import numpy as np

from tests.support.ground_station import build_autopilot_heartbeat, mavlink
from tests.support.live import find_free_port, wait_until
from wildfire_edge.ground_station.endpoints import parse_mavlink_endpoint
from wildfire_edge.ground_station.mavlink import connection as connection_module
from wildfire_edge.ground_station.mavlink.connection import MavlinkConnection, build_heartbeat

ONBOARD_TYPE = mavlink.MAV_TYPE_ONBOARD_CONTROLLER


def open_connection(endpoint):
    return closing(MavlinkConnection(parse_mavlink_endpoint(endpoint)))


def build_zeroed_message(message_class):
    message = mavlink.MAVLink_message(message_class.id, message_class.msgname)
    packet = message._pack(mavlink.MAVLink(None), message_class.crc_extra, b"\0")
    return mavlink.MAVLink(None).decode(bytearray(packet))


def wait_until_disconnected(connection):
    wait_until(
        lambda: not connection.receive(0.01) and not connection.send(build_autopilot_heartbeat(), 1)
    )


def exchange_heartbeats(connection, write_to_connection):
    def receive_heartbeat():
        write_to_connection(build_autopilot_heartbeat().pack(mavlink.MAVLink(None, 1, 1)))
        return any(message.get_type() == "HEARTBEAT" for message in connection.receive(0.01))

    wait_until(receive_heartbeat)
    assert connection.send(build_heartbeat(ONBOARD_TYPE, mavlink.MAV_STATE_ACTIVE), 1)


def test_connection_rejects_every_flight_command():
    messages = [build_zeroed_message(kind) for kind in mavlink.mavlink_map.values()]
    for command_id in mavlink.enums["MAV_CMD"]:
        messages.append(mavlink.MAVLink_command_long_message(1, 1, command_id, *[0] * 8))
        messages.append(mavlink.MAVLink_command_int_message(1, 1, 0, command_id, *[0] * 9))
    sent = []
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(60)
        with open_connection("udpout:{}:{}".format(*listener.getsockname())) as connection:
            connection.receive(0)
            for message in messages:
                try:
                    connection.send(message, 1)
                except ValueError:
                    continue
                sent.append(mavlink.MAVLink(None).decode(bytearray(listener.recv(300))))
    commands = [message.command for message in sent if message.get_type() == "COMMAND_LONG"]
    assert commands == [mavlink.MAV_CMD_SET_MESSAGE_INTERVAL]
    assert sorted(message.get_type() for message in sent) == [
        "CAMERA_INFORMATION",
        "CAMERA_TRACKING_GEO_STATUS",
        "COMMAND_ACK",
        "COMMAND_LONG",
        "HEARTBEAT",
        "PARAM_REQUEST_READ",
        "STATUSTEXT",
        "TIMESYNC",
        "VIDEO_STREAM_INFORMATION",
        "VIDEO_STREAM_STATUS",
    ]


def test_tcp_connection_retries_and_reconnects(monkeypatch, caplog):
    monkeypatch.setattr(connection_module, "_RETRY_INTERVAL_S", 0)
    port = find_free_port()
    with open_connection(f"tcp:127.0.0.1:{port}") as connection:
        for _ in range(2):
            wait_until_disconnected(connection)
            with socket.create_server(("127.0.0.1", port)) as server:
                connection.receive(0)
                with server.accept()[0] as autopilot:
                    exchange_heartbeats(connection, autopilot.sendall)
                    messages = mavlink.MAVLink(None).parse_buffer(autopilot.recv(99))
                    assert messages[0].type == ONBOARD_TYPE
    assert "refused. Retrying" in caplog.text


def test_serial_connection_recovers_from_noise_and_unplugging(tmp_path, monkeypatch):
    monkeypatch.setattr(connection_module, "_RETRY_INTERVAL_S", 0)
    device_path, noise = tmp_path / "autopilot", np.random.default_rng(0).bytes(2000)
    with open_connection(f"{device_path}:57600") as connection:
        for _ in range(2):
            wait_until_disconnected(connection)
            controller_fd, terminal_fd = pty.openpty()
            device_path.symlink_to(os.ttyname(terminal_fd))
            connection.receive(0)
            with os.fdopen(controller_fd, "r+b", 0) as autopilot:
                autopilot.write(noise)
                exchange_heartbeats(connection, autopilot.write)
                messages = mavlink.MAVLink(None).parse_buffer(autopilot.read(99))
                assert messages[0].type == ONBOARD_TYPE
            os.close(terminal_fd)
            device_path.unlink()
