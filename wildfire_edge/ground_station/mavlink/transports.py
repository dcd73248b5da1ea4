"""Serial, UDP and TCP byte transports for MAVLink. Every failure raises OSError.

pymavlink's connection classes suppress errors and set the protocol version process-wide.
"""

import errno
import socket
from typing import Any, Protocol

import serial

from wildfire_edge.ground_station.endpoints import NetworkEndpoint, SerialEndpoint

_CONNECT_TIMEOUT_S, _WRITE_TIMEOUT_S = 2.0, 0.25
_MAX_READ_BYTES = 65535
_MAX_PEERS = 4


class Transport(Protocol):
    """A bidirectional byte channel that supports `select`."""

    def fileno(self) -> int:
        """Return the file descriptor."""

    def read(self) -> bytes:
        """Return the available bytes. Call this only when `select` reports it readable."""

    def write(self, data: bytes) -> object:
        """Send `data`."""

    def close(self) -> None:
        """Release the file descriptor."""


def open_transport(endpoint: NetworkEndpoint | SerialEndpoint) -> Transport:
    """Open the transport for `endpoint`. Raise OSError on failure."""
    if isinstance(endpoint, SerialEndpoint):
        return _SerialTransport(endpoint)
    address = endpoint.address
    if endpoint.scheme == "udpin":
        return _UdpServerTransport(address.open_udp_socket(socket.socket.bind))
    if endpoint.scheme == "udpout":
        return _SocketTransport(address.open_udp_socket(socket.socket.connect))
    connection = socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT_S)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return _SocketTransport(connection)


class _SocketTransport:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_WRITE_TIMEOUT_S)
        self._socket, self.fileno, self.close = connection, connection.fileno, connection.close

    def read(self) -> bytes:
        data = self._socket.recv(_MAX_READ_BYTES)
        if not data and self._socket.type == socket.SOCK_STREAM:
            raise ConnectionError("the peer closed the connection")
        return data

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)


class _UdpServerTransport(_SocketTransport):
    """A bound UDP socket that writes to the _MAX_PEERS most recent senders."""

    _peers: tuple[Any, ...] = ()

    def read(self) -> bytes:
        data, sender = self._socket.recvfrom(_MAX_READ_BYTES)
        self._peers = (sender, *(peer for peer in self._peers if peer != sender))[:_MAX_PEERS]
        return data

    def write(self, data: bytes) -> None:
        for peer in self._peers:
            self._socket.sendto(data, peer)


class _SerialTransport:
    def __init__(self, endpoint: SerialEndpoint) -> None:
        try:
            self._port = serial.Serial(
                endpoint.path,
                endpoint.baud,
                timeout=0,
                write_timeout=_WRITE_TIMEOUT_S,
                exclusive=True,
            )
        except OSError as error:
            if error.errno == errno.EACCES:
                raise OSError("permission denied; add this user to the dialout group") from error
            raise
        self.fileno, self.write, self.close = self._port.fileno, self._port.write, self._port.close

    def read(self) -> bytes:
        return self._port.read(_MAX_READ_BYTES)
