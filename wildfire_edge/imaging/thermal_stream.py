"""Read the frames of one thermal camera, and assess the reliability of each frame."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.health import Flag
from wildfire_edge.core.thermal_units import ThermalKind, ThermalUnits
from wildfire_edge.imaging.hot_spots import (
    HOT_SPOT_THRESHOLD_C,
    TemperatureMap,
    build_temperature_map,
)
from wildfire_edge.imaging.palette_decoder import PaletteDecoder
from wildfire_edge.imaging.thermal_agc import AgcEvidence, assess_agc_image
from wildfire_edge.imaging.thermal_frame import ThermalFrame, build_thermal_frame
from wildfire_edge.imaging.thermal_health import (
    contradicts_units,
    has_gaps,
    is_blank,
    is_terrain_uncertain,
)
from wildfire_edge.imaging.thermal_terrain import TerrainStatistics

_HOT_SPOT_RANGE_C = (30, 1500)
_MIN_LARGE_FIRE_FRACTION = 0.25


@dataclass(frozen=True)
class ThermalReading:
    """A thermal frame and its health."""

    frame: ThermalFrame
    flags: frozenset[Flag]
    is_blank: bool = False
    """Whether the frame contains no scene, in which case it must not be used."""
    can_overrule_rgb: bool = True
    """False if the units or palette are unreliable, so the frame must not be fused with RGB."""


class ThermalStream:
    """The state of one thermal camera across frames. Not thread-safe.

    Args:
        units: The declared units, which take precedence over a source's.
        hot_spot_c: The lowest temperature of a hot spot.
    """

    def __init__(
        self, units: ThermalUnits | None = None, hot_spot_c: float = HOT_SPOT_THRESHOLD_C
    ) -> None:
        check_hot_spot_c(hot_spot_c)
        self.units, self._hot_spot_c = units, float(hot_spot_c)
        self.reset()

    def reset(self) -> None:
        """Clear the palette and terrain state. Call this when the scene or camera changes."""
        self._palette_decoder = PaletteDecoder()
        self._terrain: TerrainStatistics | None = None
        self._large_fire_range: tuple[float, float] | None = None

    def read_frame(
        self, pixels: np.ndarray, source_units: ThermalUnits | None = None
    ) -> ThermalReading:
        """Convert and assess the next frame. Raises FrameError if it is invalid."""
        units = self.units or source_units
        frame = build_thermal_frame(pixels, units, self._palette_decoder, self._terrain)
        held_terrain = self._get_held_terrain(frame)
        if held_terrain:
            frame = replace(frame, terrain=held_terrain)
        elif is_blank(frame):
            return ThermalReading(frame, frozenset({Flag.TIR_BLANK}), is_blank=True)
        self._update_terrain_prior(frame)
        is_implausible = contradicts_units(frame)
        conditions = {
            Flag.TIR_GAPS: has_gaps(frame),
            Flag.TIR_IMPLAUSIBLE: is_implausible,
            Flag.TIR_TERRAIN_UNKNOWN: is_terrain_uncertain(frame),
            Flag.TIR_PALETTE_UNKNOWN: frame.is_palette_ambiguous,
            Flag.TIR_AGC_AMBIGUOUS: frame.units.kind is ThermalKind.PICTURE
            and assess_agc_image(frame) is AgcEvidence.AMBIGUOUS,
        }
        flags = frozenset(flag for flag, is_set in conditions.items() if is_set)
        can_overrule_rgb = not (is_implausible or frame.is_palette_ambiguous)
        return ThermalReading(frame, flags, can_overrule_rgb=can_overrule_rgb)

    def _get_held_terrain(self, frame: ThermalFrame) -> TerrainStatistics | None:
        """Return the previous terrain if the previous frame's large fire now fills the frame."""
        if not (frame.terrain and self._terrain and self._large_fire_range):
            return None
        min_counts, max_counts = self._large_fire_range
        if not min_counts <= frame.terrain.level <= max_counts:
            return None
        # With no terrain in view, a change of the camera's offset would go unnoticed.
        return self._terrain._replace(is_certain=False)

    def _update_terrain_prior(self, frame: ThermalFrame) -> None:
        self._terrain, self._large_fire_range = frame.terrain, None
        if frame.terrain:
            threshold = min(frame.terrain.hot_threshold, frame.max_value)
            if frame.get_quantile(1 - _MIN_LARGE_FIRE_FRACTION) >= threshold:
                self._large_fire_range = threshold, frame.max_value

    def find_hot_pixels(self, frame: ThermalFrame | None) -> TemperatureMap | None:
        """Return the hot pixels of a frame from `read_frame`, or None if `frame` is None."""
        return build_temperature_map(frame, self._hot_spot_c)


def check_hot_spot_c(hot_spot_c: object) -> None:
    """Raise WildfireError unless `hot_spot_c` is a valid hot-spot temperature."""
    min_c, max_c = _HOT_SPOT_RANGE_C
    if not (isinstance(hot_spot_c, Real) and min_c <= float(hot_spot_c) <= max_c):
        raise WildfireError(
            f"`hot_spot_c` must be a temperature from {min_c} to {max_c} °C; got {hot_spot_c!r}."
        )
