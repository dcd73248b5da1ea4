"""Measure the RTP stream's bitrate and CPU time, and the alerts for a simulated fire front.

python -m benchmarks.ground_station
"""

import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from wildfire_edge import Segmenter, observe
from wildfire_edge.cli.options.ground_station import GroundStationOptions
from wildfire_edge.core.health import State
from wildfire_edge.core.manifest import Size
from wildfire_edge.ground_station.endpoints import Address
from wildfire_edge.ground_station.fire_alerts import AlertScheduler
from wildfire_edge.ground_station.h264_encoders import (
    RtpStreamConfig,
    SoftwareEncoder,
    convert_to_i420,
)
from wildfire_edge.ground_station.health_alerts import HealthSnapshot
from wildfire_edge.ground_station.rtp_sink import draw_screen
from wildfire_edge.runtime.mapping.fire_map import FireMap
from wildfire_edge.runtime.mapping.locator import Locator
from wildfire_edge.simulation.demo import open_demo_feed
from wildfire_edge.sources.feed import Pairing

SIZE, RATE_HZ, KBPS = (1280, 720), GroundStationOptions.video_fps, GroundStationOptions.video_kbps
IP_UDP_HEADER_BYTES = 28
RTP_MARKER_BIT = 0x80  # In the second header byte; set on a frame's last packet.


def capture_rtp_packets(
    frames: Iterable[np.ndarray], size: Size, rate_hz: int, kbps: int
) -> Iterator[list[bytes]]:
    """Stream RGB `frames` with x264 to a loopback socket, and yield each frame's RTP packets."""
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_000_000)
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(60)
        config = RtpStreamConfig(Address(*listener.getsockname()), size, rate_hz, kbps * 1000)
        with closing(SoftwareEncoder(config)) as encoder:
            for index, frame in enumerate(frames):
                encoder.send_frame(convert_to_i420(frame), index / rate_hz)
                packets = [listener.recv(2000)]
                while not packets[-1][1] & RTP_MARKER_BIT:
                    packets.append(listener.recv(2000))
                yield packets


def count_transmitted_bits(packets: Iterable[bytes]) -> int:
    """Return the size of `packets` in bits, including IP and UDP headers."""
    return sum(8 * (len(packet) + IP_UDP_HEADER_BYTES) for packet in packets)


def run_demo_flight() -> list[np.ndarray]:
    """Print the demo's alerts and per-frame CPU time, and return its video frames."""
    feed, rig = open_demo_feed(Pairing())
    fire_map, scheduler = FireMap(Locator(rig)), AlertScheduler()
    screens, confirmed_ids, cpu_times_ms = [], set(), []
    with Segmenter(backend="cpu", rig=rig) as segmenter:
        for observation in observe(segmenter, feed):
            tracks, time_s = observation.tracks, observation.pair.captured_ns / 1e9
            confirmed_ids |= {track.id for track in tracks if track.confirmed}
            started_s = time.thread_time()
            fire_map.add(observation)
            scheduler.update(fire_map.get_incidents(), time_s)
            scheduled_s = time.thread_time()
            screens.append(draw_screen(HealthSnapshot(State.OK, "", observation), SIZE))
            cpu_times_ms.append(1e3 * np.diff([started_s, scheduled_s, time.thread_time()]))
    print(f"{len(confirmed_ids)} confirmed tracks in {len(screens)} frames produce these alerts:")
    print(*(f"  {fire.format_text(time_s)}" for fire in scheduler.get_unsent_alerts()), sep="\n")
    alerts_ms, drawing_ms = np.median(cpu_times_ms, axis=0)
    print(f"CPU ms per frame: alerts {alerts_ms:.1f}, drawing {drawing_ms:.1f}")
    return screens


def main() -> None:
    """Run the benchmark and print its results."""
    screens, rng = run_demo_flight(), np.random.default_rng(0)
    noise = [rng.normal(0, 12, screens[0].shape).astype(np.int16) for _ in range(7)]
    videos = {
        "demo flight": screens,
        "with sensor noise": [
            (screen + noise[index % 7]).clip(0, 255).astype(np.uint8)
            for index, screen in enumerate(screens)
        ],
        "pure noise": [rng.integers(0, 256, screens[0].shape, np.uint8) for _ in range(7)] * 7,
    }
    for name, frames in videos.items():
        started_s = time.thread_time()
        packets_by_frame = capture_rtp_packets(frames * 2, SIZE, RATE_HZ, KBPS)
        frame_bits = list(map(count_transmitted_bits, packets_by_frame))
        cpu_ms = 1e3 * (time.thread_time() - started_s) / len(frame_bits)
        window_kbps = np.convolve(frame_bits, np.ones(RATE_HZ), "valid") / 1e3
        print(
            f"{name}: mean {window_kbps.mean():.0f} kbit/s, 1 s peak {window_kbps.max():.0f}, "
            f"limit {KBPS}; {cpu_ms:.1f} CPU ms per frame to encode"
        )


if __name__ == "__main__":
    main()
