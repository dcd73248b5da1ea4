"""Write small simulated pairs for training recipes/small-bfcnet.yaml on two CPU cores.

python -m benchmarks.small_pairs OUT

The pairs are 64x64 tiles of 320x256 frames. Thermal is an 8-bit AGC image, as in the paper, so no
fixed gray level indicates fire. Masks include fire occluded by smoke.
"""

import sys
from pathlib import Path

import numpy as np
from rich.progress import track

from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.tir_render import apply_random_agc

FLIGHT_COUNT, FRAMES_PER_FLIGHT, TILES_PER_FRAME, TILE_SIZE = 150, 2, 4, 64
CAMERA = SimulatedCamera((320, 256), 40)


def write_flight(output_directory: Path, seed: int) -> None:
    """Write the tiles of one simulated flight."""
    rng = np.random.default_rng(seed)
    flight = Flight(seed, CAMERA, CAMERA, burning=rng.random() < 0.8)
    for frame_index in range(FRAMES_PER_FLIGHT):
        time_s = rng.uniform(0, 40)
        rgb, tir = flight.shoot_rgb(time_s), flight.shoot_tir(time_s)
        agc_image = apply_random_agc(tir.celsius, rng)
        # Half of the tiles contain fire, or the hottest distractor if there is no fire.
        candidates = np.argwhere(tir.fire if tir.fire.any() else agc_image == agc_image.max())
        for tile in range(TILES_PER_FRAME):
            anchor = rng.choice(candidates) if tile % 2 else rng.integers(0, agc_image.shape)
            top, left = (anchor - rng.integers(0, TILE_SIZE, 2)).clip(
                0, np.subtract(agc_image.shape, TILE_SIZE)
            )
            for subdirectory, image in (
                ("rgb", rgb.pixels),
                ("tir", agc_image),
                ("masks", tir.fire),
            ):
                path = output_directory / subdirectory / f"flight{seed:03d}_{frame_index}{tile}.png"
                write_image(path, np.ascontiguousarray(image[top:, left:][:TILE_SIZE, :TILE_SIZE]))


if __name__ == "__main__":
    for seed in track(range(FLIGHT_COUNT)):
        write_flight(Path(sys.argv[1]), seed)
