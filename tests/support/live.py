"""Run wf-run as a subprocess, and serve it video streams on loopback."""

import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import numpy as np

from wildfire_edge import observe

WF_RUN_ARGV = [sys.executable, "-c", "from wildfire_edge.cli.run import app; app()"]
TIMEOUT_S = 60
NOISE_SOURCE_TEMPLATE = (
    "videotestsrc is-live=true pattern=snow background-color=0xff303030 ! "
    "video/x-raw,format={},width={},height={},framerate={}/1"
)
"""A GStreamer source of noise. Format it with the pixel format, width, height and frame rate."""
_X264_OPTIONS = {
    "preset": "ultrafast",
    "tune": "zerolatency",
    "g": "8",
    "x264-params": "repeat-headers=1",
}


def wait_until(condition, description=""):
    """Poll `condition` until it is truthy, and return its value. `description` may be callable."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, (
            f"timed out waiting for: {description() if callable(description) else description}"
        )
        time.sleep(0.05)
    return value


def wait_for_observation(segmenter, feed, predicate):
    """Return the feed's first observation that satisfies `predicate`."""
    deadline_s = time.monotonic() + TIMEOUT_S
    for observation in observe(segmenter, feed):
        if predicate(observation):
            return observation
        assert time.monotonic() < deadline_s, observation
    raise AssertionError("the feed ended")


def find_free_port(socket_type=socket.SOCK_STREAM):
    """Return a loopback port that is not in use."""
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class WfRunProcess:
    """A wf-run subprocess that writes to `directory`/out. Leaving the `with` block kills it."""

    def __init__(self, directory, *arguments):
        self.output_directory, self.console_path = directory / "out", directory / "console.txt"
        with self.console_path.open("w") as console_file:
            argv = [*WF_RUN_ARGV, *map(str, arguments), "--out", self.output_directory]
            self.process = subprocess.Popen(argv, stdout=console_file, stderr=console_file)
        self._next_record_index = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def console_output(self):
        """The process's stdout and stderr so far."""
        return self.console_path.read_text()

    def wait_for_page_url(self):
        """Return the live page's URL, once it has been printed."""
        return wait_until(
            lambda: re.search(r"Live page: (\S+)", self.console_output), lambda: self.console_output
        )[1]

    def read_records(self):
        """Return the complete records in frames.jsonl."""
        log_path = self.output_directory / "frames.jsonl"
        if not log_path.exists():
            return []
        return [json.loads(line) for line in log_path.read_text().split("\n")[:-1]]

    def wait_for_state(self, state, *flags):
        """Return the next record in frames.jsonl that has `state` and all of `flags`."""

        def find_next_record():
            for record in self.read_records()[self._next_record_index :]:
                self._next_record_index += 1
                if record["state"] == state and set(flags) <= set(record["flags"]):
                    return record

        return wait_until(find_next_record, lambda: f"{state} {flags}\n{self.console_output}")

    def stop(self, signal_number=signal.SIGTERM):
        """Send the signal, and return the exit code."""
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT_S)


@contextmanager
def stream_video(url, container_format, rate_hz=15, options=None, render_frame=None):
    """Stream 320x256 H.264 to a loopback URL, and reconnect after any error, as a camera does.

    `render_frame` returns each RGB frame. The default is random blocks.
    """
    import av

    stop_event, time_base = threading.Event(), Fraction(1, 1000)

    def send_stream():
        with av.open(url, "w", container_format, container_options=options, timeout=2) as output:
            stream = output.add_stream("libx264", rate_hz, dict(_X264_OPTIONS))
            stream.codec_context.width, stream.codec_context.height = 320, 256
            stream.codec_context.time_base = time_base
            start_s, rng = time.monotonic(), np.random.default_rng(0)
            while not stop_event.wait(1 / rate_hz):
                blocks = rng.integers(60, 120, (8, 10, 1), np.uint8) + np.uint8([0, 24, 0])
                pixels = (
                    render_frame() if render_frame else blocks.repeat(32, axis=0).repeat(32, axis=1)
                )
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame.pts, frame.time_base = int((time.monotonic() - start_s) * 1000), time_base
                output.mux(stream.encode(frame))

    def send_with_retries():
        while not stop_event.wait(0.2):
            with suppress(av.FFmpegError):
                send_stream()

    thread = threading.Thread(target=send_with_retries, name="test video stream", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(5)


@contextmanager
def run_silent_server():
    """Accept TCP connections and send nothing. Yield the port and the list of connections."""
    connections = []

    def accept_connections():
        with suppress(OSError):
            while True:
                connections.append(server.accept()[0])

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept_connections, name="silent server", daemon=True).start()
        yield server.getsockname()[1], connections
        server.shutdown(socket.SHUT_RDWR)
    for connection in connections:
        connection.close()
