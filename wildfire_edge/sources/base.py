"""The protocol, timeouts and error type shared by live sources."""

import threading
from collections.abc import Generator
from typing import Protocol

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import Frame

CONNECT_TIMEOUT_S = 6.0
"""Timeout for the first frame. A thermal core boots in 3 s; a stream must reach a keyframe."""
FRAME_TIMEOUT_S = 4.0
"""Timeout between frames. A Lepton's flat-field correction can pause the video for 3 s."""


class SourceError(WildfireError):
    """A connection failure or timeout that the caller should retry."""


class Source(Protocol):
    """A live camera or stream."""

    name: str
    """Display name, with credentials redacted."""
    reports_host_time: bool
    """Whether the frame timestamps are expected to be on the `time.monotonic_ns` clock."""

    def read_frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        """Connect and yield frames until `stop` is set.

        Raise SourceError to request a reconnection. Returning ends the source permanently.
        """
