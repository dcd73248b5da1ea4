"""Run a whole flight: write masks, a map and a recording, and send alerts over MAVLink.

    python examples/flight_pipeline.py cam0 cam1 rig.yaml /dev/ttyTHS1:921600

Two videos work too; their poses then come from the DJI subtitles next to them. Stop with Ctrl-C.
"""

import argparse
import signal

from wildfire_edge import (
    GeoJsonSink,
    MaskDirectorySink,
    MavlinkSink,
    McapSink,
    Pipeline,
    Rig,
    Segmenter,
    open_feed,
)


def main() -> None:
    """Run the example."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("rgb", "tir", "rig", "mavlink"):
        parser.add_argument(name)
    arguments = parser.parse_args()

    rig = Rig.load(arguments.rig)
    mavlink = MavlinkSink(arguments.mavlink)
    sinks = [MaskDirectorySink("out"), GeoJsonSink("fires.geojson"), McapSink("flights"), mavlink]
    with Segmenter(rig=rig) as segmenter, open_feed(arguments.rgb, arguments.tir, rig) as feed:
        # The autopilot's current pose applies only to frames that are being captured now.
        pose_provider = mavlink.pose_provider if feed.is_realtime_capture else None
        pipeline = Pipeline(feed, segmenter, sinks, pose_provider=pose_provider)
        signal.signal(signal.SIGINT, lambda *_: pipeline.stop())
        print(pipeline.run())


if __name__ == "__main__":
    main()
