"""Segment one RGB and thermal image pair, print its fire regions and write mask.png.

python examples/segment_images.py                         # a simulated pair
python examples/segment_images.py photo.jpg celsius.tiff
"""

import sys
from pathlib import Path

from PIL import Image

from wildfire_edge import Segmenter, read_rgb, read_tir
from wildfire_edge.simulation import Flight


def main() -> None:
    """Run the example."""
    if len(sys.argv) == 3:
        rgb, tir, rig = read_rgb(sys.argv[1]), read_tir(sys.argv[2]), None
    else:
        flight = Flight(seed=11, light="day")
        rgb, tir, rig = flight.shoot_rgb(2.0).pixels, flight.shoot_tir(2.0).celsius, flight.rig

    with Segmenter(rig=rig) as segmenter:
        result = segmenter(rgb, tir)

    print(f"{result.state}: {result.summary()}")
    if result.state == "blind":
        sys.exit(f"No mask. Flags: {', '.join(result.flags)}")
    for region in result.regions[:5]:
        print(f"{region.area} px at {region.rgb_box}, confidence {region.confidence:.2f}")
    with Path("mask.png").open("xb") as file:
        Image.fromarray(result.mask_on("rgb")).save(file, "PNG")


if __name__ == "__main__":
    main()
