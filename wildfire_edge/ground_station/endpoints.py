"""Parse the video destination and the MAVLink connection string."""

import os
import re
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.sinks.web.server import LOOPBACK

DEFAULT_VIDEO_PORT = 5600
DEFAULT_BAUD = 921600
_HOST_PATTERN = r"\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<host>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)"
_ADDRESS_PATTERN = re.compile(rf"(?:{_HOST_PATTERN})(?::(?P<port>\d{{1,5}}))?", re.I | re.A)
_NETWORK_PATTERN = re.compile(
    r"(?P<scheme>udpin|udpout|udp|tcpout|tcp):(?://)?"
    rf"(?:(?:{_HOST_PATTERN})?:)?(?P<port>\d{{1,5}})",
    re.I | re.A,
)
_SERIAL_PATTERN = re.compile(r"(?:serial:(?://)?)?(?P<path>/.+?)(?:[:,](?P<baud>\d{1,7}))?")
_SCHEME_ALIASES = {"udp": "udpin", "tcpout": "tcp"}  # As in pymavlink and MAVSDK.
_VALID_PORTS = range(1, 2**16)


@dataclass(frozen=True)
class Address:
    """A host name or IP address, and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def open_udp_socket(self, attach: Callable[[socket.socket, Any], None]) -> socket.socket:
        """Resolve the host, preferring IPv4, and open a UDP socket.

        `attach` is `socket.socket.bind` or `socket.socket.connect`.
        """
        family, socket_type, _, _, socket_address = min(
            socket.getaddrinfo(self.host, self.port, type=socket.SOCK_DGRAM)
        )
        with ExitStack() as on_failure:
            udp_socket = on_failure.enter_context(socket.socket(family, socket_type))
            attach(udp_socket, socket_address)
            on_failure.pop_all()
        return udp_socket


@dataclass(frozen=True)
class NetworkEndpoint:
    """A MAVLink endpoint on UDP or TCP."""

    scheme: str
    """One of "udpin", "udpout" and "tcp"."""
    address: Address

    def __str__(self) -> str:
        return f"{self.scheme}:{self.address}"


@dataclass(frozen=True)
class SerialEndpoint:
    """A MAVLink endpoint on a serial port."""

    path: str
    baud: int

    def __str__(self) -> str:
        return f"{self.path}:{self.baud}"


def parse_address(text: str, default_port: int) -> Address | None:
    """Parse HOST or HOST:PORT. Return None if `text` is invalid."""
    match = _ADDRESS_PATTERN.fullmatch(text)
    if match is None or (host := match["ipv6"] or match["host"]).isdigit():
        return None
    port = int(match["port"] or default_port)
    return Address(host, port) if port in _VALID_PORTS else None


def parse_video_address(text: str) -> Address:
    """Parse HOST or HOST:PORT. Raise WildfireError if `text` is invalid."""
    without_scheme = re.sub(r"(?i)^(udp|rtp)://", "", text.strip())
    if address := parse_address(without_scheme, DEFAULT_VIDEO_PORT):
        return address
    raise WildfireError(
        "Expected `video` as the ground station's HOST or HOST:PORT, such as 192.168.1.20:5600; "
        f"got '{text}'."
    )


def parse_mavlink_endpoint(text: str) -> NetworkEndpoint | SerialEndpoint:
    """Parse a MAVLink connection string. Raise WildfireError if `text` is invalid."""
    if (match := _NETWORK_PATTERN.fullmatch(text.strip())) and int(match["port"]) in _VALID_PORTS:
        scheme, host = match["scheme"].lower(), match["ipv6"] or match["host"] or LOOPBACK
        address = Address(host, int(match["port"]))
        return NetworkEndpoint(_SCHEME_ALIASES.get(scheme, scheme), address)
    match = _SERIAL_PATTERN.fullmatch(text.strip())
    baud = int(match["baud"] or DEFAULT_BAUD) if match else 0
    if match and baud and not os.path.isfile(match["path"]):  # noqa: PTH113  Path.is_file can raise
        return SerialEndpoint(match["path"], baud)
    raise WildfireError(
        "Expected `mavlink` as /dev/PORT[:BAUD], udpin:HOST:PORT, udpout:HOST:PORT or "
        f"tcp:HOST:PORT; got '{text}'."
    )
