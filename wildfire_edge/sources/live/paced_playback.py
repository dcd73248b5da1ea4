"""Play a recorded frame sequence in real time, as a live source."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import NS_PER_S, Frame
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence


class PacedSource:
    """A Source that yields each frame at its timestamp.

    `get_start_ns` returns the playback start time. Both cameras share it to stay synchronized.
    """

    reports_host_time = True

    def __init__(self, name: str, sequence: FrameSequence, get_start_ns: Callable[[], int]) -> None:
        self.name, self._get_start_ns = name, get_start_ns
        # Decode the first frame now. That imports the decoders, which during playback would delay
        # one camera and be mistaken for a clock offset.
        frames = iter(sequence.frames)
        first_frames = list(islice(frames, 1))
        for frame in first_frames:
            with suppress(FrameError):  # The error is reported when the frame is paired.
                frame.decode()
        self._frames = chain(first_frames, frames)

    def read_frames(self, stop: threading.Event) -> Generator[Frame, None, None]:
        """Yield frames with host-clock timestamps until the sequence ends or `stop` is set."""
        for frame in self._frames:
            scheduled_ns = self._get_start_ns() + frame.captured_ns
            if stop.wait(max(0, scheduled_ns - time.monotonic_ns()) / NS_PER_S):
                return
            yield replace(frame, captured_ns=scheduled_ns)
