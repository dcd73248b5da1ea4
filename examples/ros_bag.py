"""Print the result for each frame pair of a ROS 1 or ROS 2 bag. ROS need not be installed.

python examples/ros_bag.py BAG [RGB_TOPIC TIR_TOPIC]   # needs the extra "bag"
"""

import sys

from wildfire_edge import Segmenter, observe, open_bag


def main(bag: str, rgb_topic: str | None = None, tir_topic: str | None = None) -> None:
    """Run the example."""
    with open_bag(bag, rgb_topic=rgb_topic, tir_topic=tir_topic) as feed, Segmenter() as segmenter:
        for observation in observe(segmenter, feed, confirm_frames=None):
            result = observation.result
            print(f"{observation.time_ns / 1e9:.2f} s, cameras {result.state}: {result.summary()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
