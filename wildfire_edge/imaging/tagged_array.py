"""Attach the thermal units from a file's metadata to the array decoded from it."""

from typing import Any

import numpy as np

from wildfire_edge.core.thermal_units import ThermalUnits


class TaggedThermalArray(np.ndarray):
    """Thermal pixels with the units that their file declares.

    Slices and copies keep the units. Arithmetic and dtype conversion drop them, because the
    result may be on another scale.
    """

    embedded_units: ThermalUnits | None = None

    def __array_finalize__(self, source: np.ndarray | None) -> None:
        if source is not None and source.dtype == self.dtype:
            self.embedded_units = get_embedded_units(source)

    def __array_wrap__(self, result: np.ndarray, *_: Any, **__: Any) -> Any:
        if isinstance(result, TaggedThermalArray):  # An in-place operation
            result.embedded_units = None
        return result if result.ndim else result[()]


def attach_units(pixels: np.ndarray, units: ThermalUnits | None) -> np.ndarray:
    """Return a view of `pixels` tagged with `units`, or `pixels` itself if `units` is None."""
    if units is None:
        return pixels
    tagged = pixels.view(TaggedThermalArray)
    tagged.embedded_units = units
    return tagged


def get_embedded_units(pixels: np.ndarray) -> ThermalUnits | None:
    """Return the units that the array's file declares, or None."""
    return pixels.embedded_units if isinstance(pixels, TaggedThermalArray) else None
