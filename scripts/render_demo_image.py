"""Render the README's image: one simulated frame of `wf-run --demo`."""

from itertools import islice
from pathlib import Path

from PIL import Image

from wildfire_edge import Pairing, Segmenter, observe
from wildfire_edge.simulation.demo import open_demo_feed
from wildfire_edge.sinks.overlay import draw_overlay

FRAME_INDEX = 2
OUTPUT_PATH = Path(__file__).parents[1] / "docs/demo.jpg"

feed, rig = open_demo_feed(Pairing())
with Segmenter(rig=rig, backend="cpu") as segmenter, feed:
    observation = next(islice(observe(segmenter, feed), FRAME_INDEX, None))
    overlay = Image.fromarray(draw_overlay(observation.pair, observation.result))
overlay.save(OUTPUT_PATH, quality=70, subsampling=0, optimize=True)
print(f"Wrote {OUTPUT_PATH} ({OUTPUT_PATH.stat().st_size / 1e3:.0f} kB)")
