"""The simulated flight of `wf-run --demo`."""

from functools import partial

from wildfire_edge.core.rig import Rig
from wildfire_edge.simulation.flight import Flight
from wildfire_edge.simulation.navigation import Site
from wildfire_edge.sources.feed import Feed, Pairing, create_sequence_pair_feed
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence

DEMO_SEED = 11
DEMO_SECONDS = 6.0


def open_demo_feed(pairing: Pairing) -> tuple[Feed, Rig]:
    """Return a feed of the demo flight, with poses, and its ground-truth rig."""
    flight = Flight(DEMO_SEED, light="day")
    rgb = FrameSequence(flight.iter_rgb_frames(DEMO_SECONDS), flight.rgb.rate_hz)
    frame_count = round(DEMO_SECONDS * flight.tir.rate_hz)
    tir = FrameSequence(flight.iter_tir_frames(DEMO_SECONDS), flight.tir.rate_hz, frame_count)
    feed = create_sequence_pair_feed(rgb, tir, flight.rig, pairing, decodes_in_parallel=True)
    feed.pose_provider = partial(Site().get_pair_pose, flight)
    return feed, flight.rig
