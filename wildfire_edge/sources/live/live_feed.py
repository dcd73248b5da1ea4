"""A feed of live sources, each read by its own thread and reconnected after any failure."""

import atexit
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import closing

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.base import CONNECT_TIMEOUT_S, Source
from wildfire_edge.sources.feed import Pairing
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.synchronized_feed import SynchronizedFeed

log = logging.getLogger(__name__)

_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 0.25, 4.0
_STABLE_CONNECTION_S = 5.0  # A connection that lasts this long resets the backoff.
_CLOSE_TIMEOUT_S = 0.3


class LiveFeed(SynchronizedFeed):
    """Reads cameras, streams and paced files. A side-by-side source has two layouts."""

    def __init__(
        self, sources: Sequence[tuple[Source, Sequence[FrameLayout]]], rig: Rig, pairing: Pairing
    ) -> None:
        self._sources = sources
        self._threads: list[threading.Thread] = []
        names = {layout.camera: source.name for source, layouts in sources for layout in layouts}
        super().__init__(names, len(sources), rig, pairing)

    def _start_sources(self) -> None:
        atexit.register(self._join_threads_at_exit)
        for source, layouts in self._sources:
            name = "source " + "+".join(layout.camera for layout in layouts)
            thread = threading.Thread(
                target=self._read_source, args=(source, layouts), name=name, daemon=True
            )
            thread.start()
            self._threads.append(thread)

    def _stop_sources(self) -> bool:
        if have_stopped := self._join_threads(_CLOSE_TIMEOUT_S):
            atexit.unregister(self._join_threads_at_exit)
        return have_stopped

    def _join_threads(self, timeout_s: float) -> bool:
        deadline_s = time.monotonic() + timeout_s
        for thread in self._threads:
            thread.join(max(0, deadline_s - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def _join_threads_at_exit(self) -> None:
        """Prevent a crash: a blocked FFmpeg read calls into Python, even after finalization."""
        self._stop_event.set()
        self._join_threads(2 * CONNECT_TIMEOUT_S)

    def _read_source(self, source: Source, layouts: Sequence[FrameLayout]) -> None:
        retry_delay_s, last_failure = _MIN_RETRY_DELAY_S, None
        while not self._stop_event.is_set():
            connected_s = None
            try:
                with closing(source.read_frames(self._stop_event)) as frames:
                    for frame in frames:
                        if connected_s is None and last_failure:
                            log.info("%s is back.", source.name)
                        connected_s, last_failure = connected_s or time.monotonic(), None
                        self._add_frame(frame, layouts, source.reports_host_time)
                self._wait_for_last_match()
                self._disconnect(layouts, is_final=True)
                return
            except Exception as error:  # No failure of one camera may stop the other.
                self._disconnect(layouts, is_final=False)
                failure = str(error) if isinstance(error, WildfireError) else repr(error)
                if failure != last_failure and not self._stop_event.is_set():
                    log.warning(
                        "%s: %s. Trying again until it works.",
                        source.name,
                        failure.rstrip("."),
                        exc_info=True,
                    )
            if connected_s and time.monotonic() - connected_s > _STABLE_CONNECTION_S:
                retry_delay_s = _MIN_RETRY_DELAY_S
            self._stop_event.wait(retry_delay_s)
            retry_delay_s, last_failure = min(2 * retry_delay_s, _MAX_RETRY_DELAY_S), failure
