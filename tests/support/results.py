"""Build segmentation results without running a network."""

import numpy as np

from wildfire_edge import Flag, Result, Rig, ThermalUnits
from wildfire_edge.imaging.geometry import build_geometry
from wildfire_edge.imaging.hot_spots import build_temperature_map
from wildfire_edge.imaging.thermal_frame import build_thermal_frame
from wildfire_edge.runtime.network_output import NetworkOutput


def make_result(celsius, mask, flags=(), grid_size=None):
    """Return a thermal-only Result with the given mask, or a blind one if `mask` is None."""
    frame_size = celsius.shape[::-1]
    geometry = build_geometry(grid_size or frame_size, None, frame_size, Rig())
    temperatures = None
    if Flag.TIR_LOST not in flags:
        temperatures = build_temperature_map(build_thermal_frame(celsius, ThermalUnits()))
    output = None if mask is None else NetworkOutput(mask, np.full(mask.shape, 64, np.uint8))
    coverage_mask = np.full(celsius.shape, mask is not None)
    return Result(output, coverage_mask, flags, geometry, None, temperatures)
