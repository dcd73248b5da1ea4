"""Send readiness, watchdog and status notifications to systemd. See sd_notify(3)."""

import logging
import os
import socket
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

_MAX_INTERVAL_S = 1.0
_NOTIFICATIONS_PER_TIMEOUT = 4


class SystemdNotifier:
    """An sd_notify client. It does nothing unless NOTIFY_SOCKET is set."""

    def __init__(self, get_status_text: Callable[[], str]) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        timeout_s = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 or float("inf")
        self._interval_s = min(_MAX_INTERVAL_S, timeout_s / _NOTIFICATIONS_PER_TIMEOUT)
        self._get_status_text = get_status_text
        self._notified_result_count = 0
        self._next_notification_s = 0.0
        self._has_logged_failure = False

    def notify_progress(self, result_count: int) -> None:
        """Send a rate-limited notification. Call this often, with the number of results so far.

        Only a new result resets the watchdog. Blind results count, because a restart cannot
        repair a camera and would interrupt the alert that reports it.
        """
        if not (self._address and result_count) or time.monotonic() < self._next_notification_s:
            return
        self._next_notification_s = time.monotonic() + self._interval_s
        ready = [] if self._notified_result_count else ["READY=1"]
        watchdog = ["WATCHDOG=1"] if result_count > self._notified_result_count else []
        if self._send(*ready, *watchdog, f"STATUS={self._get_status_text()}"):
            self._notified_result_count = result_count

    def notify_stopping(self) -> None:
        """Notify systemd that the service is shutting down."""
        if self._address:
            self._send("STOPPING=1")

    def _send(self, *lines: str) -> bool:
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
                client.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address)
        except OSError as error:
            if not self._has_logged_failure:
                log.warning("Cannot notify the service manager: %s.", error.strerror or error)
            self._has_logged_failure = True
            return False
        return True
