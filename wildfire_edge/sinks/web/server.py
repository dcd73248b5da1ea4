"""Serve the live page. Images are rendered on request, on the requesting connection's thread."""

import gzip
import ipaddress
import json
import logging
import socket
import socketserver
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.sinks.web.images import ImageRequest, ViewName, render_jpeg

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8640
_STATIC_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
}
_VIEW_BY_PATH: dict[str, ViewName] = {
    "/overlay.jpg": "overlay",
    "/rgb.jpg": "rgb",
    "/tir.jpg": "tir",
}
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_IDLE_TO_RENDER_RATIO = 4  # Rendering uses at most 20% of one core, for any number of clients.
_MAX_CONNECTIONS = 32
_POLL_INTERVAL_S = 0.05


class LivePageSink:
    """Serves a web page with the latest overlay, the camera images and the run's statistics.

    Args:
        bind_address: PORT or "HOST:PORT". The host defaults to loopback. With None, the port is
            8640, or any free port if that one is in use.
    """

    name = "live page"
    queue_size = 0

    def __init__(self, bind_address: str | int | None = None) -> None:
        self._bind_address = "" if bind_address is None else str(bind_address)
        self.url: str | None = None
        """The page's address, once the sink is open."""

    def open(self, context: RunContext) -> None:
        """Start the server and log its URL. Raise WildfireError if the address is unusable."""
        host, _, port = (self._bind_address or str(DEFAULT_PORT)).rpartition(":")
        try:
            self._server = _LivePageServer(host or LOOPBACK, int(port), context.stats)
        except (OSError, ValueError, OverflowError) as error:
            if self._bind_address:
                raise WildfireError(
                    f"Cannot serve the live page at '{self._bind_address}' ({error}). Set "
                    "`bind_address` to a free PORT, or to HOST:PORT with a local address."
                ) from error
            self._server = _LivePageServer(LOOPBACK, 0, context.stats)
        threading.Thread(
            target=self._server.serve_forever,
            args=(_POLL_INTERVAL_S,),
            name="live page server",
            daemon=True,
        ).start()
        bound_host, bound_port = self._server.socket.getsockname()
        self.url = f"http://{bound_host}:{bound_port}/"
        is_private = ipaddress.ip_address(bound_host).is_loopback
        notice = "" if is_private else " (open to anyone who can reach this machine)"
        log.info("Live page: %s%s", self.url, notice)

    def write(self, observation: Observation) -> None:
        """Do nothing: each request reads the latest observation from the run's statistics."""

    def close(self) -> None:
        """Disconnect the clients and join their threads."""
        self._server.stop()


class _LivePageServer(socketserver.ThreadingTCPServer):
    # Request threads call OpenCV, and the process aborts if it exits while a daemon thread is in
    # there. server_close() joins only threads that are not daemons.
    daemon_threads = False
    allow_reuse_address = True

    def __init__(self, host: str, port: int, stats: PipelineStats) -> None:
        self.stats = stats
        machine_name = socket.gethostname().lower()
        self._host_names = {"localhost", host.lower(), machine_name, f"{machine_name}.local"}
        self._connections: set[socket.socket] = set()
        self._stopping = threading.Event()
        self._render_lock = threading.Lock()
        self._jpeg_cache: dict[ViewName, tuple[ImageRequest, Observation, bytes | None]] = {}
        self._next_render_s = 0.0
        super().__init__((host, port), _LivePageRequestHandler)

    def is_allowed_host(self, host_header: str) -> bool:
        """Accept only this machine's names and IP addresses, which prevents DNS rebinding."""
        with suppress(ValueError):
            name = urlsplit(f"//{host_header}").hostname or ""
            return bool(name and (name in self._host_names or ipaddress.ip_address(name)))
        return False

    def get_jpeg(self, request: ImageRequest) -> bytes | None:
        with self._render_lock:
            if self._stopping.wait(max(0, self._next_render_s - time.monotonic())):
                return None
            if (latest := self.stats.latest) is None:
                return None
            cached = self._jpeg_cache.get(request.view)
            if cached is None or cached[0] != request or cached[1] is not latest:
                start_cpu_s = time.thread_time()
                cached = request, latest, render_jpeg(request, latest)
                self._jpeg_cache[request.view] = cached
                idle_s = _IDLE_TO_RENDER_RATIO * (time.thread_time() - start_cpu_s)
                self._next_render_s = time.monotonic() + idle_s
            return cached[2]

    def verify_request(self, request: Any, client_address: object) -> bool:
        if len(self._connections) >= _MAX_CONNECTIONS:
            return False
        self._connections.add(request)
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        threading.current_thread().name = "live page client"
        with suppress(OSError):  # The client disconnected.
            super().finish_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def stop(self) -> None:
        self._stopping.set()
        self.shutdown()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _LivePageRequestHandler(BaseHTTPRequestHandler):
    server: _LivePageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 5

    def do_GET(self) -> None:
        path, _, query_text = self.path.partition("?")
        query = dict(parse_qsl(query_text))
        if not self.server.is_allowed_host(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Open this page by the machine's address")
        elif path in _STATIC_FILES:
            file_name, content_type = _STATIC_FILES[path]
            file = resources.files(__package__).joinpath(f"static/{file_name}")
            self._send_content(file.read_bytes(), content_type)
        elif path == "/status.json":
            self._send_status(includes_history=query.get("history") != "0")
        elif path in _VIEW_BY_PATH:
            request = ImageRequest.from_query(_VIEW_BY_PATH[path], query)
            self._send_content(self.server.get_jpeg(request), "image/jpeg")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send_status(self, *, includes_history: bool) -> None:
        snapshot = self.server.stats.get_snapshot()
        if not includes_history:
            del snapshot["history"]
        content = json.dumps(snapshot).encode()
        if includes_history and "gzip" in self.headers.get("Accept-Encoding", ""):
            self._send_content(gzip.compress(content, 1), "application/json", "gzip")
        else:
            self._send_content(content, "application/json")

    def _send_content(
        self, content: bytes | None, content_type: str, encoding: str | None = None
    ) -> None:
        self.send_response(HTTPStatus.OK if content else HTTPStatus.NO_CONTENT)
        content_headers = {"Content-Type": content_type, "Content-Length": len(content or b"")}
        if encoding:
            content_headers["Content-Encoding"] = encoding
        for name, value in {**_RESPONSE_HEADERS, **content_headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, format: str, *arguments: object) -> None:
        log.debug(format, *arguments)
