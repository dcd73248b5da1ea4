"""Drive the real LiveSynchronizer with simulated cameras and a consumer on a simulated clock."""

from dataclasses import dataclass, field

import numpy as np

from wildfire_edge.core.frames import Frame
from wildfire_edge.sources.sync.camera_queue import CameraQueue
from wildfire_edge.sources.sync.live_synchronizer import LiveSynchronizer
from wildfire_edge.sources.sync.pair_builder import build_timed_pair


@dataclass
class CameraTiming:
    """The timing behavior and failures of a simulated camera."""

    rate_hz: float
    jitter_ms: float = 0.0
    """Standard deviation of the capture times."""
    delay_ms: float = 5.0
    delay_jitter_ms: float = 0.0
    """Mean of an additional, exponentially distributed delivery delay."""
    delay_growth_rate: float = 0.0
    """Seconds of additional delay per second."""
    drop_probability: float = 0.0
    offset_s: float = 0.0
    drift_ppm: float = 0.0
    rig_offset_ms: float = 0.0
    copies_per_frame: int = 1
    stalled_interval_s: tuple[float, float] = (0, 0)
    frozen_interval_s: tuple[float, float] = (0, 0)
    clock_step: tuple[float, float] = (np.inf, 0)
    """Time and size of a clock step, in seconds."""

    def generate_frames(self, duration_s, rng):
        """Yield (arrival in ns, frame). A frame decodes to its true capture time in seconds."""
        period_s = 1 / self.rate_hz / self.copies_per_frame
        times_s = np.arange(rng.uniform(0, period_s), duration_s, period_s)
        jitter_s = rng.normal(0, self.jitter_ms / 1e3, len(times_s))
        times_s += jitter_s.clip(-period_s / 3, period_s / 3)
        arrived_s, content = 0.0, None
        for index, time_s in enumerate(times_s.tolist()):
            is_frozen = self.frozen_interval_s[0] < time_s < self.frozen_interval_s[1]
            is_stalled = self.stalled_interval_s[0] < time_s < self.stalled_interval_s[1]
            if content is None or not (index % self.copies_per_frame or is_frozen):
                content = np.array([time_s])
            if rng.random() < self.drop_probability or is_stalled:
                continue
            delay_ms = self.delay_ms + rng.exponential(self.delay_jitter_ms)
            arrived_s = max(arrived_s, time_s * (1 + self.delay_growth_rate) + delay_ms / 1e3)
            timestamp_s = time_s * (1 + self.drift_ppm / 1e6) + self.offset_s
            timestamp_s += self.clock_step[1] * (time_s > self.clock_step[0])
            frame = Frame(round(timestamp_s * 1e9), lambda content=content: content[0], content)
            yield round(arrived_s * 1e9), frame


@dataclass
class CaptureSimulation:
    """The inputs and outputs of `simulate_capture`."""

    arrivals_s: dict
    """Arrival time by camera and true capture time."""
    queues: dict = field(default_factory=dict)
    results: list = field(default_factory=list)
    """(emission time in seconds, pair, flags) for each match."""
    warnings: list = field(default_factory=list)
    max_queue_length: int = 0


def simulate_capture(
    rgb, tir, duration_s=20, seed=0, processing_ms=0.0, max_skew_ms=50, max_wait_ms=300
):
    """Run a discrete-event simulation in which the consumer takes `processing_ms` per match."""
    rng = np.random.default_rng(seed)
    timings = {"rgb": rgb, "tir": tir}
    events = [
        (arrived_ns, camera, frame)
        for camera, timing in timings.items()
        for arrived_ns, frame in timing.generate_frames(duration_s, rng)
    ]
    events.sort(key=lambda event: event[0], reverse=True)
    simulation = CaptureSimulation({camera: {} for camera in timings})
    for arrived_ns, camera, frame in events:
        simulation.arrivals_s[camera][frame.decode()] = arrived_ns / 1e9
    for camera, timing in timings.items():
        simulation.queues[camera] = CameraQueue(
            camera, timing.rig_offset_ms, simulation.warnings.append
        )
    queues = list(simulation.queues.values())
    synchronizer = LiveSynchronizer(queues, max_skew_ms, max_wait_ms, 0)

    now_ns = busy_until_ns = next_poll_ns = 0
    while now_ns < duration_s * 1e9:
        if events and events[-1][0] <= next_poll_ns:
            now_ns, camera, frame = events.pop()
            synchronizer.add(camera, frame, now_ns)
        else:
            now_ns = next_poll_ns
        simulation.max_queue_length = max(
            simulation.max_queue_length, *(len(queue.frames) for queue in queues)
        )
        if now_ns < busy_until_ns:
            continue
        if match := synchronizer.poll(now_ns):
            pair = build_timed_pair("", match.rgb, match.tir, max_skew_ms)
            simulation.results.append((now_ns / 1e9, pair, pair.flags | match.flags))
            busy_until_ns = next_poll_ns = now_ns + round(processing_ms * 1e6)
        else:
            next_poll_ns = int(np.ceil(synchronizer.compute_next_poll_ns(now_ns)))
            assert next_poll_ns > now_ns, "the consumer would busy-wait"
    return simulation


def compute_nearest_match_fraction(simulation, leader):
    """Return the fraction of leader frames that were paired with the truly nearest frame.

    Only frames that have a follower frame within 50 ms are counted.
    """
    follower = "rgb" if leader == "tir" else "tir"
    follower_times_s = np.array(sorted(simulation.arrivals_s[follower]))
    actual = {getattr(pair, leader): getattr(pair, follower) for _, pair, _ in simulation.results}
    expected = {
        time_s: follower_times_s[np.abs(follower_times_s - time_s).argmin()]
        for time_s in simulation.arrivals_s[leader]
        if 2 < time_s < follower_times_s[-1] - 0.5
    }
    return np.mean(
        [
            actual.get(time_s) == nearest_s
            for time_s, nearest_s in expected.items()
            if abs(nearest_s - time_s) <= 0.05
        ]
    )
