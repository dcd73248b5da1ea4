"""Push frames and poses from your own capture code into a pipeline that writes fires.geojson.

python examples/push_frames.py   # uses simulated frames and a constant pose
"""

import time
from concurrent.futures import ThreadPoolExecutor

from wildfire_edge import Attitude, GeoJsonSink, Pipeline, Pose, PushFeed, Segmenter
from wildfire_edge.simulation import Flight, SimulatedCamera

FRAME_COUNT = 15
FRAME_PERIOD_S = 0.1
HOVER_POSE = Pose(
    "external",
    latitude_deg=44.2,
    longitude_deg=-121.9,
    above_takeoff_m=100.0,
    attitude=Attitude(yaw_deg=0.0, pitch_deg=-90.0, roll_deg=0.0, of="gimbal"),
)


def main() -> None:
    """Run the example."""
    camera = SimulatedCamera((320, 256), 50)
    flight = Flight(2, camera, camera, light="day")
    times_s = [index * FRAME_PERIOD_S for index in range(FRAME_COUNT)]
    frames = [(flight.shoot_rgb(t).pixels, flight.shoot_tir(t).celsius) for t in times_s]

    feed = PushFeed("both", flight.rig, is_realtime_capture=False)
    with Segmenter(rig=flight.rig) as segmenter, ThreadPoolExecutor() as executor:
        run = executor.submit(Pipeline(feed, segmenter, [GeoJsonSink("fires.geojson")]).run)
        try:
            for rgb, tir in frames:
                timestamp_ns = time.monotonic_ns()
                feed.push_pose(HOVER_POSE, timestamp_ns)
                feed.push_rgb(rgb, timestamp_ns)
                feed.push_tir(tir, timestamp_ns)
                time.sleep(FRAME_PERIOD_S)
        finally:
            feed.finish()
        print(run.result())


if __name__ == "__main__":
    main()
