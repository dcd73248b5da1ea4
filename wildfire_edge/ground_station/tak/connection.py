"""A connection to a TAK server or client over TCP, TLS or UDP."""

import re
import select
import socket
import ssl
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.ground_station.endpoints import Address, parse_address
from wildfire_edge.ground_station.tak.cot import PING_REPLY_TYPE, encode_ping

_DEFAULT_PORTS = {"tcp": 8087, "tls": 8089, "udp": 4242}
_SCHEME_PATTERN = re.compile(r"(?:(?P<scheme>tcp|tls|ssl|udp)://)?(?P<address>.*)", re.I | re.S)
_IO_TIMEOUT_S = 3.0
_UNACKNOWLEDGED_TIMEOUT_MS = 15_000  # Without it, TCP retransmits into a dead link for 15 minutes.
_CLOSE_TIMEOUT_S = 1.0
_MAX_READ_BYTES = 65536


@dataclass(frozen=True)
class TakEndpoint:
    """The destination of Cursor-on-Target events."""

    scheme: str
    """One of "tcp", "tls" and "udp"."""
    address: Address
    tls_context: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"


def parse_tak_endpoint(
    text: str, tak_cert: str | Path | None = None, tak_ca: str | Path | None = None
) -> TakEndpoint:
    """Parse [tcp|tls|udp://]HOST[:PORT], and load the PEM files for TLS."""
    match = _SCHEME_PATTERN.fullmatch(text.strip())
    assert match
    scheme = (match["scheme"] or "tcp").lower().replace("ssl", "tls")
    if (address := parse_address(match["address"], _DEFAULT_PORTS[scheme])) is None:
        raise WildfireError(
            f"Expected `tak` as HOST[:PORT], tls://HOST[:PORT] or udp://HOST[:PORT]; got '{text}'."
        )
    if scheme == "tls":
        return TakEndpoint(scheme, address, _create_tls_context(tak_cert, tak_ca))
    if tak_cert or tak_ca:
        raise WildfireError(f"`tak_cert` and `tak_ca` need a tls:// address; got '{text}'.")
    return TakEndpoint(scheme, address)


def _create_tls_context(tak_cert: str | Path | None, tak_ca: str | Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tak_ca)
    except OSError as error:
        raise WildfireError(f"Expected `tak_ca` as a PEM file; {tak_ca}: {error}") from error
    try:
        if tak_cert:
            context.load_cert_chain(tak_cert, password="")  # The default would prompt for one.
    except OSError as error:
        raise WildfireError(
            f"Expected `tak_cert` as a PEM file with a certificate and an unencrypted key; "
            f"{tak_cert}: {error}. Convert a .p12 file with: openssl pkcs12 -nodes -in FILE"
        ) from error
    return context


class TakConnection:
    """An open socket. Every failure raises OSError."""

    def __init__(self, endpoint: TakEndpoint) -> None:
        address, self._is_stream = endpoint.address, endpoint.scheme != "udp"
        if not self._is_stream:
            self._socket = address.open_udp_socket(socket.socket.connect)
            return
        with ExitStack() as on_failure:
            self._socket = socket.create_connection((address.host, address.port), _IO_TIMEOUT_S)
            on_failure.enter_context(self._socket)
            self._socket.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_TIMEOUT_MS
            )
            if context := endpoint.tls_context:
                self._socket = context.wrap_socket(self._socket, server_hostname=address.host)
            on_failure.pop_all()

    def send(self, event: bytes) -> None:
        """Send one event."""
        self._socket.settimeout(_IO_TIMEOUT_S)
        self._socket.sendall(event)

    def receive(self) -> bytes:
        """Return the pending bytes. Raise ConnectionError if the server closed the stream."""
        chunks = []
        self._socket.setblocking(False)
        with suppress(BlockingIOError, ssl.SSLWantReadError):
            while chunk := self._socket.recv(_MAX_READ_BYTES):
                chunks.append(chunk)
            if self._is_stream:
                raise ConnectionError("the server closed the connection")
        return b"".join(chunks)

    def flush(self) -> None:
        """Ping the server and wait briefly for its reply, which follows all earlier events.

        Closing a socket that has unread input resets it, which discards the events still queued.
        """
        if not self._is_stream:
            return
        self.send(encode_ping(datetime.now(timezone.utc)))
        deadline_s, received = time.monotonic() + _CLOSE_TIMEOUT_S, b""
        while PING_REPLY_TYPE not in received and (timeout_s := deadline_s - time.monotonic()) > 0:
            select.select([self._socket], [], [], timeout_s)
            received += self.receive()

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()
