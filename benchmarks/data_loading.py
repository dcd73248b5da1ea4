"""Measure the training crops per second of one loader process, on simulated files.

python -m benchmarks.data_loading
"""

import tempfile
import time
from pathlib import Path

import cv2
import torch

from wildfire_edge.data.samples import build_sample, load_example
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.train.batches import BatchDataset, BatchSource
from wildfire_edge.train.cache import fill_cache
from wildfire_edge.train.plan import build_plan
from wildfire_edge.train.recipe import Recipe

FRAME_COUNT, STEP_COUNT = 8, 60
CASES = {
    "limnet's recipe, 3840x2160 JPEG": (Recipe.load("limnet"), (3840, 2160), False),
    "BFCNet's recipe, 1920x1080 JPEG + 640x512 °C": (Recipe.load("bfcnet"), (1920, 1080), True),
    "bfcnet-nano defaults, same pairs": (Recipe(), (1920, 1080), True),
}


def write_dataset(directory: Path, rgb_size: tuple[int, int], has_thermal: bool) -> None:
    """Write a simulated, labelled dataset."""
    flight = Flight(2, SimulatedCamera((960, 540), 50), SimulatedCamera((640, 512), 50))
    for second in range(FRAME_COUNT):
        rgb, tir = flight.shoot_rgb(second), flight.shoot_tir(second)
        write_image(directory / f"rgb/{second}.jpg", cv2.resize(rgb.pixels, rgb_size))
        fire = tir.fire if has_thermal else cv2.resize(rgb.fire.view("u1"), rgb_size) > 0
        write_image(directory / f"masks/{second}.png", fire)
        if has_thermal:
            write_image(directory / f"tir/{second}.tiff", tir.celsius)


def main() -> None:
    """Print the throughput of each case with and without the frame cache."""
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    for name, (recipe, rgb_size, has_thermal) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            data, cache = Path(scratch, "data"), Path(scratch, "cache")
            write_dataset(data, rgb_size, has_thermal)
            settings = recipe.apply_overrides({"data": data, "hold_out": 0}).build_settings()
            plan = build_plan(settings, cache)
            start_time = time.perf_counter()
            for example in plan.labelled:
                build_sample(example, load_example(example), plan.manifest)
            uncached_rate = FRAME_COUNT / (time.perf_counter() - start_time)

            fill_cache(cache, plan.labelled, slice(None), plan.manifest, None)
            sources = (BatchSource(FRAME_COUNT, settings.batch_size),)
            loader = iter(
                BatchDataset(cache, sources, plan.manifest, settings).create_loader(
                    range(STEP_COUNT + 1), 1
                )
            )
            next(loader)  # exclude worker start-up from the timing
            start_time = time.perf_counter()
            cached_rate = sum(len(batch[0]) for batch in loader) / (
                time.perf_counter() - start_time
            )
            print(f"{name}: {cached_rate:.0f} crops/s; without the cache: {uncached_rate:.1f}")


if __name__ == "__main__":
    main()
