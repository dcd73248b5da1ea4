"""Small synthetic observations, and helpers that record and read them."""

from functools import cache

import numpy as np

from tests.support.sinks import create_context
from wildfire_edge import Rig, Segmenter
from wildfire_edge.core.frames import NS_PER_S, FramePair
from wildfire_edge.core.pose import Attitude, Pose
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.recording.mcap_sink import McapSink
from wildfire_edge.recording.reader import RecordedFlight
from wildfire_edge.runtime.observation import Observation

PERIOD_NS = NS_PER_S // 10
RIG = Rig().with_camera("tir", fov_deg=40)


def make_frames(seed=0, *, has_fire=True):
    """Return RGB and °C frames. The fire is a hot spot, so detection needs no trained model."""
    rng = np.random.default_rng(seed)
    celsius = rng.normal(20, 1, (32, 40)).astype(np.float32)
    if has_fire:
        celsius[12:18, 16:22] += 400
    return rng.integers(40, 160, (6, 8, 3), np.uint8).repeat(6, 0).repeat(6, 1), celsius


@cache
def _segment_scene(kind):
    rgb, tir = make_frames(has_fire=kind == "fire")
    frames = {"degraded": (None, tir), "blind": (None, None)}.get(kind, (rgb, tir))
    with Segmenter(backend="cpu", rig=RIG) as segmenter:
        segmenter.expect("both")
        return frames, segmenter(*frames)


def make_pose(index):
    return Pose("mavlink", 44 + index * 1e-5, -121, 100, 900, Attitude(0, -90, 0, "gimbal"))


def make_observation(index, kind="fire", *, time_ns=None):
    """Return frame `index` of a 10 Hz flight. `kind` is fire, no_fire, degraded or blind."""
    frames, result = _segment_scene(kind)
    time_ns = index * PERIOD_NS if time_ns is None else time_ns
    pair = FramePair(f"{index:06d}", *frames, time_ns)
    return Observation(pair, result, 5.0, index=index).with_pose(make_pose(index))


class McapSinkDriver:
    """An open McapSink that is driven synchronously, without a Pipeline."""

    def __init__(self, path, *, segment_bytes=10**9, min_free_gb=0, is_live=False):
        context = create_context(RIG, is_live=is_live)
        self.stats = context.stats
        self.sink = McapSink(path, segment_mb=segment_bytes / 1e6, min_free_gb=min_free_gb)
        self.sink.open(context)

    def write(self, observations):
        for latest in observations:
            self.stats.latest = latest
            self.sink.write(latest)
        return self

    def close(self):
        self.sink.close()


def write_recording(path, indices, **limits):
    McapSinkDriver(path, **limits).write(map(make_observation, indices)).close()
    return path


def read_states(path):
    """Return each frame's state by index, or the gap's reason if it was not recorded."""
    return {
        entry.index: entry.reason or entry.state for entry, _ in RecordedFlight(path).read_frames()
    }


def write_image_pairs(directory, pair_count):
    """Write image pairs, and return the wf-run arguments that read them."""
    for index in range(pair_count):
        rgb, celsius = make_frames(index)
        write_image(directory / f"rgb/{index}.png", rgb)
        write_image(directory / f"tir/{index}.tiff", celsius)
    return "--rgb", directory / "rgb", "--tir", directory / "tir"
