"""The base class of the map file sinks: naming, locking and periodic saving."""

import logging
import math
import re
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.incidents.map_snapshot import (
    UNLOCATED_FIRE_WARNING,
    UNMAPPED_FRAMES_WARNING,
    MapSnapshot,
)
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext
from wildfire_edge.sinks.output_lock import OutputLock
from wildfire_edge.sinks.output_paths import validate_output_file

log = logging.getLogger(__name__)

SAVE_INTERVAL_S = 3.0
_MAX_SAVE_TIME_FRACTION = 0.2
_RESERVED_BYTES = 2**20


class MapFileSink(ABC):
    """A sink that saves the run's map, and replaces the file atomically every 3 s.

    Nothing is written before the first observation, so a run that fails to start leaves an earlier
    map intact.

    Args:
        path: A file, or a directory in which each run creates the next map-NNNN file.
        overwrite: Replace the file if it exists.
    """

    name = "map"
    queue_size = 24  # A live pose may arrive 0.6 s after its frame.
    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, path: str | Path, *, overwrite: bool = False) -> None:
        self.path = path = Path(path)
        """The file. In a directory, its number is final once the sink is open."""
        self._directory = path if is_map_directory(path) else None
        if self._directory:
            self.path = self._find_next_path(self._directory)
        elif path.suffix.lower() in self.suffixes:
            validate_output_file(path, "the map", overwrite=overwrite)
        else:
            raise WildfireError(
                f"Expected the map to be a {self.suffixes[0]} file or a directory; got {path}."
            )
        self._overwrite = overwrite and not self._directory
        self._output_lock: OutputLock | None = None
        self._next_save_s = -math.inf
        self._has_observations = self._has_saved = False
        self._save_error: OSError | None = None
        self._logged_warnings: set[tuple[str, str]] = set()

    @abstractmethod
    def encode_map(self, snapshot: MapSnapshot) -> bytes | None:
        """Return the content of the file, or None if there is nothing to write yet."""

    def open(self, context: RunContext) -> None:
        """Lock the file. Raise if it is in use or, unless the feed is a camera, unwritable."""
        self._fire_map = context.get_fire_map()
        map_sinks = (sink for sink in context.sinks if isinstance(sink, MapFileSink))
        self._logs_map_status = next(map_sinks, self) is self
        try:
            self._lock_output()
        except OSError as error:
            if not context.feed.is_realtime_capture:
                raise
            log.error("%s. Retrying.", error)  # A full disk must not prevent a flight's alerts.
        ground = self._fire_map.locator.describe_ground()
        log.info("Map: %s. The ground is taken as %s.", self.path, ground)
        if context.pose_provider is None and self._logs_map_status:
            log.warning(
                "There is no source of pose, so no fire can be geolocated. Use files that carry "
                "poses, or the autopilot's poses from MAVLink."
            )

    def _find_next_path(self, directory: Path, min_number: int = 1) -> Path:
        # Files are numbered, not dated, because the system clock may be wrong after boot.
        suffix = self.suffixes[0]
        matches = (re.fullmatch(r"map-(\d+)", file.stem) for file in directory.glob(f"*{suffix}"))
        number = max([min_number, *(int(match[1]) + 1 for match in matches if match)])
        return directory / f"map-{number:04d}{suffix}"

    def _lock_output(self) -> OutputLock:
        while self._output_lock is None:
            try:
                self._output_lock = OutputLock(
                    self.path, "the map", _RESERVED_BYTES, overwrite=self._overwrite
                )
            except WildfireError:
                if not self._directory:
                    raise
                next_number = int(self.path.stem.removeprefix("map-")) + 1
                self.path = self._find_next_path(self._directory, next_number)
        return self._output_lock

    def write(self, observation: Observation) -> None:
        """Add the observation to the map, and save the file if the interval has elapsed."""
        self._has_observations = True
        self._fire_map.add_once(observation)
        if self._logs_map_status:
            self._log_new_warnings()
        if time.monotonic() >= self._next_save_s:
            self._save_map()
        elif self._save_error:  # The file stays out of date until the next attempt.
            raise self._save_error.with_traceback(None)

    def _log_new_warnings(self) -> None:
        categories = UNLOCATED_FIRE_WARNING, UNMAPPED_FRAMES_WARNING
        for category, reasons in zip(categories, self._fire_map.get_failure_reasons(), strict=True):
            for reason in reasons:
                if (category, reason) not in self._logged_warnings:
                    log.warning("%s: %s.", category, reason)
                    self._logged_warnings.add((category, reason))

    def close(self) -> None:
        """Save the final map and log its summary, unless there was no observation."""
        try:
            if not self._has_observations:
                return
            snapshot = self._save_map()
        finally:
            if self._output_lock:
                self._output_lock.close()
        if self._has_saved:
            log.info("The map is in %s (%s).", self.path, snapshot.format_summary())
        for warning in snapshot.format_warnings() if self._logs_map_status else ():
            log.warning("%s", warning)

    def _save_map(self) -> MapSnapshot:
        self._save_error, start_s = None, time.thread_time()
        try:
            output_lock, snapshot = self._lock_output(), self._fire_map.take_snapshot()
            if content := self.encode_map(snapshot):
                output_lock.free_reserved_space()
                write_files_atomically({self.path: content})
                self._has_saved = True
        except OSError as error:
            self._save_error = error
            raise
        finally:
            min_interval_s = (time.thread_time() - start_s) / _MAX_SAVE_TIME_FRACTION
            self._next_save_s = time.monotonic() + max(SAVE_INTERVAL_S, min_interval_s)
        return snapshot


def is_map_directory(path: Path) -> bool:
    """Return whether `path` is a directory, or a new name without a suffix."""
    return path.is_dir() or not (path.suffix or path.exists())
