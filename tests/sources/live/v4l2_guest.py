"""Run capture scenarios inside the QEMU guest and write the results to results.json."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path

from wildfire_edge import Flag, Rig, WildfireError, open_feed
from wildfire_edge.sources.frame_layout import ThermalCameraProfile, load_profiles
from wildfire_edge.sources.live import v4l2, v4l2_devices
from wildfire_edge.sources.live.v4l2_devices import list_cameras, query_device


def wait_for_pair(pairs, condition):
    deadline_s = time.monotonic() + 120
    return next(pair for pair in pairs if condition(pair) or time.monotonic() > deadline_s)


def has_both_frames(pair):
    return pair.rgb is not None and pair.tir is not None


rgb_path, tir_path = (camera.path for camera in list_cameras())
results = {
    "node_count": len(list(Path("/dev").glob("video*"))),
    "camera_paths": [str(rgb_path), str(tir_path)],
}
Path("/dev/v4l/by-id").mkdir(parents=True)
Path("/dev/v4l/by-id/thermal").symlink_to(tir_path)
rig = Rig(rgb={"resolution": (320, 180)}, tir={"resolution": (320, 180)})
with open_feed(str(rgb_path), "/dev/v4l/by-id/thermal", rig) as feed:
    pair = wait_for_pair(iter(feed), has_both_frames)
results.update(
    frame_age_s=(time.monotonic_ns() - pair.captured_ns) / 1e9,
    skew_ms=pair.skew_ms,
    tir_dtype=pair.tir.dtype.name,
    tir_shape=pair.tir.shape,
    tir_max=int(pair.tir.max()),
    red_bar=pair.rgb[150, 220].tolist(),
    blue_bar=pair.rgb[150, 260].tolist(),
)

# The vivid devices are not on USB, so patch in a USB ID and a profile for it.
load_profiles()["fake"] = ThermalCameraProfile(
    usb_id="1:2", stacked={"320x180": 90}, units="kelvin"
)
v4l2.query_device = v4l2_devices.query_device = lambda path: replace(
    query_device(path), usb_id="1:2"
)
hotplug_path = Path("/dev/v4l/by-id/hotplugged")
with open_feed(None, str(hotplug_path), Rig(tir={"crop": (0, 0, 200, 90)})) as feed:
    pairs = iter(feed)
    results["is_lost_before_hotplug"] = Flag.TIR_LOST in next(pairs).flags
    hotplug_path.symlink_to(tir_path)
    pair = wait_for_pair(pairs, lambda pair: pair.tir is not None)
results.update(
    hotplugged_dtype=pair.tir.dtype.name,
    hotplugged_shape=pair.tir.shape,
    hotplugged_units_offset=pair.tir_units and pair.tir_units.offset,
)
try:
    open_feed(str(hotplug_path))
except WildfireError as error:
    results["swap_error"] = str(error)
v4l2.query_device = v4l2_devices.query_device = query_device

# Unplug the RGB camera, move the thermal camera to its path, and replug it at a new path.
feed = open_feed("cam0", None, rig)
rgb_path.rename("/dev/unplugged")
tir_path.rename(rgb_path)
with feed:
    pairs = iter(feed)
    results["is_lost_while_unplugged"] = [Flag.RGB_LOST in next(pairs).flags for _ in range(8)]
    Path("/dev/unplugged").rename("/dev/video9")
    pair = wait_for_pair(pairs, lambda pair: pair.rgb is not None)
    results["has_reconnected"] = pair.rgb is not None
Path("results.json").write_text(json.dumps(results))
os.sync()
