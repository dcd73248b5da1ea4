"""Start one wf-run process, inject process-level faults, and record what it does."""

import json
import logging
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.endurance.environment import LoopbackEnvironment
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.recording.reader import RecordedFlight

_TIMEOUT_S = 60
_SAMPLE_INTERVAL_S = 0.25
FILE_OUTPUT_PATTERNS = {
    "masks": "out/frames.jsonl",
    "overlay video": "out/overlay*.mp4",
    "map": "map.geojson",
    "recording": "recording/*.mcap",
}
OUTPUTS = (*FILE_OUTPUT_PATTERNS, "live page", "ground station's video", "MAVLink alerts")


class ResultRecord(NamedTuple):
    """One result, as the process reported it."""

    result_s: float
    exposure_s: float
    """Decoded from the thermal frame. NaN without one."""
    state: str
    shows_fire: bool


class ResourceSample(NamedTuple):
    """The process's resource use after `result_count` results."""

    result_count: int
    resident_mb: float
    threads: int
    open_files: int


@dataclass
class RunRecord:
    """The measurements of one process. Times are on the monotonic clock."""

    results: list[ResultRecord] = field(default_factory=list)
    resource_samples: list[ResourceSample] = field(default_factory=list)
    progress_times_s: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """The times at which each output was observed to have advanced."""
    totals: dict = field(default_factory=dict)
    """wf-run's own frame counts. Empty if it was killed."""
    recorded_indices: set[int] = field(default_factory=set)
    """The indices of the results whose frames are in the recording."""
    corrupt_files: list[str] = field(default_factory=list)
    console_output: str = ""
    end_s: float = 0.0
    exit_code: int | None = None
    expected_exit_codes: tuple[int, ...] = ()
    """Empty if the process was not expected to exit."""
    cpu_s: float = 0.0


class RunProcess:
    """An instrumented wf-run process with every output enabled."""

    def __init__(
        self, environment: LoopbackEnvironment, name: str, segment_mb: float, *arguments: object
    ) -> None:
        self.record, self.directory = RunRecord(), environment.directory / name
        self._environment = environment
        options = environment.options | {
            "--out": self.directory / "out",
            "--map": self.directory / FILE_OUTPUT_PATTERNS["map"],
            "--record": self.directory / "recording",
            "--record-part-mb": segment_mb,
            "--report": self.directory / "report.html",
        }
        event_read_fd, event_write_fd = os.pipe()
        console_read_fd, self._console_write_fd = os.pipe()
        argv = [event_write_fd, *(token for pair in options.items() for token in pair), *arguments]
        self._process = psutil.Popen(
            [sys.executable, "-m", "benchmarks.endurance.instrumented_run", *map(str, argv)],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=self._console_write_fd,
            stderr=self._console_write_fd,
            pass_fds=[event_write_fd],
            bufsize=0,
        )
        environment.callback(self._signal_and_wait, signal.SIGKILL)
        os.close(event_write_fd)
        self._console_unblocked = threading.Event()
        self._console_unblocked.set()
        self._threads = [
            threading.Thread(target=target, args=args, name=target.__name__, daemon=True)
            for target, args in (
                (self._read_events, [event_read_fd]),
                (self._read_console, [console_read_fd]),
                (self._sample_process, []),
            )
        ]
        for thread in self._threads:
            thread.start()

    @property
    def is_alive(self) -> bool:
        """Whether the process is running."""
        return self._process.poll() is None

    def wait_for_state(self, state: str, timeout_s: float = _TIMEOUT_S) -> bool:
        """Wait for a new result in `state`, and return whether one came."""
        results, deadline_s = self.record.results, time.monotonic() + timeout_s
        start_index = len(results)
        while self.is_alive and time.monotonic() < deadline_s:
            if any(result.state == state for result in results[start_index:]):
                return True
            time.sleep(0.05)
        return False

    def wait_until_ready(self) -> None:
        """Wait for the first ok result. Raise RuntimeError if none comes."""
        if not self.wait_for_state("ok"):
            raise RuntimeError(f"wf-run produced no ok result:\n{self.record.console_output}")

    def set_fault(self, name: str = "") -> None:
        """Block the named sink, or inject the named model fault. An empty name clears the fault."""
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{name}\n".encode())

    def set_disk_full(self, *, is_full: bool) -> None:
        """Make every file write fail, through RLIMIT_FSIZE, which needs no privileges."""
        limit = 0 if is_full else resource.RLIM_INFINITY
        with suppress(psutil.NoSuchProcess):
            self._process.rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    def set_console_blocked(self, *, is_blocked: bool) -> None:
        """Fill the process's stdout pipe and stop reading it, or resume reading."""
        if not is_blocked:
            self._console_unblocked.set()
            return
        self._console_unblocked.clear()
        arguments = self._console_write_fd, bytes(2**18)
        threading.Thread(target=os.write, args=arguments, name="pipe filler", daemon=True).start()

    def drain_and_stop(self) -> tuple[RunRecord, dict[str, int]]:
        """Stop with no frame in transit. Return the record and each camera's sent frame count."""
        cameras = self._environment.cameras
        for camera in cameras.values():
            camera.fault = "silence"
        self.wait_for_state("blind")
        self.stop(signal.SIGTERM, 0)
        self.inspect_files()
        return self.record, {name: camera.sent_count for name, camera in cameras.items()}

    def stop(self, signal_number: signal.Signals | None, *expected_exit_codes: int) -> RunRecord:
        """Send the signal, if any, and wait for the process to exit."""
        record = self.record
        record.expected_exit_codes, record.end_s = expected_exit_codes, time.monotonic()
        self._signal_and_wait(signal_number)
        record.exit_code = self._process.returncode
        self._console_unblocked.set()
        os.close(self._console_write_fd)
        for thread in self._threads:
            thread.join()
        return record

    def inspect_files(self) -> None:
        """After the process has exited, list the recorded frames and the corrupt JSON files."""
        logging.disable(logging.WARNING)  # A truncated recording is expected after SIGKILL.
        with suppress(WildfireError):
            frames = RecordedFlight(self.directory / "recording").read_frames()
            self.record.recorded_indices = {entry.index for entry, _ in frames if entry.is_frame}
        logging.disable(logging.NOTSET)
        for pattern in (FILE_OUTPUT_PATTERNS["masks"], FILE_OUTPUT_PATTERNS["map"]):
            try:
                for path in self.directory.glob(pattern):
                    text = path.read_text()
                    for document in text.split("\n")[:-1] if path.suffix == ".jsonl" else [text]:
                        json.loads(document)
            except ValueError:
                self.record.corrupt_files.append(pattern)

    def _signal_and_wait(self, signal_number: signal.Signals | None) -> None:
        if self.is_alive and signal_number:
            self._process.send_signal(signal_number)
        try:
            self._process.wait(_TIMEOUT_S)
        except psutil.TimeoutExpired:
            self._signal_and_wait(signal.SIGKILL)
        self._process.stdin.close()

    def _read_events(self, fd: int) -> None:
        with os.fdopen(fd) as lines:
            for event in map(json.loads, lines):
                if "result" in event:
                    self.record.results.append(ResultRecord(*event["result"]))
                self.record.totals |= event.get("totals", {})

    def _read_console(self, fd: int) -> None:
        while self._console_unblocked.wait() and (content := os.read(fd, 2**16)):
            self.record.console_output += content.replace(b"\0", b"").decode(errors="replace")
        os.close(fd)

    def _sample_process(self) -> None:
        record, process, previous = self.record, self._process, self._get_progress_counters()
        while not record.end_s and self.is_alive:
            time.sleep(_SAMPLE_INTERVAL_S)
            with suppress(psutil.Error, FileNotFoundError):
                memory = process.memory_info()
                # Exclude shared library pages, which the kernel may evict at any time.
                resident_mb = (memory.rss - memory.shared) / 1e6
                record.resource_samples.append(
                    ResourceSample(
                        len(record.results), resident_mb, process.num_threads(), process.num_fds()
                    )
                )
                record.cpu_s = sum(process.cpu_times()[:2])
                current = self._get_progress_counters()
                for output, counter in current.items():
                    if counter > previous[output]:
                        record.progress_times_s[output].append(time.monotonic())
                previous = current

    def _get_progress_counters(self) -> dict[str, int]:
        file_stats = {
            output: [path.stat() for path in self.directory.glob(pattern)]
            for output, pattern in FILE_OUTPUT_PATTERNS.items()
        }
        counters = {
            output: sum(stat.st_size for stat in stats) for output, stats in file_stats.items()
        }
        counters["map"] = sum(stat.st_mtime_ns for stat in file_stats["map"])  # It is rewritten.
        return counters | self._environment.poll_network_outputs()
