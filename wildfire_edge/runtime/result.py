"""The segmentation result for one frame pair."""

from dataclasses import dataclass, field

import numpy as np

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.core.camera import CAMERA_NAMES, CameraName, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.health import Flag, State, compute_state
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.geometry import Geometry, GridTransform
from wildfire_edge.imaging.hot_spots import TemperatureMap
from wildfire_edge.imaging.remap_tables import build_remap_tables
from wildfire_edge.runtime.network_output import NetworkOutput
from wildfire_edge.runtime.regions import Region, find_hot_spots, find_regions
from wildfire_edge.runtime.tile_search import NO_TILES, DeferredTileSearch, TileSearchResult


@dataclass(frozen=True, eq=False)
class Result:
    """The fire mask, regions, hot spots and health of one frame pair.

    Check `state` first: the mask and everything derived from it are None, never zero, on a blind
    result. Lazy attributes are computed once, and may be read from any thread.

    `mask`, `seen` and `fire_pixels` cover only the grid. Other results include the RGB-only tiles:
    on a stream, reading them blocks until the tile search completes.
    """

    network_output: NetworkOutput | None = field(repr=False)
    seen: np.ndarray = field(repr=False)
    """(height, width) read-only bool coverage mask: where an empty fire mask means "no fire"."""
    flags: tuple[Flag, ...]
    geometry: Geometry = field(repr=False)
    """`.rgb` and `.tir` transform points between the grid and each camera."""
    tir_units: ThermalUnits | None = None
    temperatures: TemperatureMap | None = field(default=None, repr=False)
    timings_ms: dict[str, float] = field(default_factory=dict, repr=False)
    cameras: tuple[CameraName, ...] = CAMERA_NAMES
    """The cameras that contributed to `mask`."""
    tile_search: TileSearchResult | DeferredTileSearch = field(default=NO_TILES, repr=False)

    @property
    def tiles(self) -> TileSearchResult:
        """The RGB-only tiles that were searched on this frame, and the fire that they add."""
        search = self.tile_search
        return search if isinstance(search, TileSearchResult) else search.get_result()

    @property
    def mask(self) -> np.ndarray | None:
        """(height, width) bool fire mask on the network's grid. None if blind."""
        return self.network_output.mask if self.network_output else None

    @property
    def state(self) -> State:
        """OK, DEGRADED or BLIND."""
        return compute_state(self.flags, has_mask=self.mask is not None)

    @property
    def latency_ms(self) -> float:
        """The time from the call to the Segmenter until it returned."""
        return sum(self.timings_ms.values())

    @locked_cached_property
    def fire_pixels(self) -> int | None:
        """The number of set pixels in `mask`, which excludes the tiles' fire. None if blind."""
        return None if self.mask is None else int(np.count_nonzero(self.mask))

    @property
    def fire_area(self) -> int | None:
        """The total area of `regions` in grid pixels, without labelling them. None if blind."""
        return None if self.fire_pixels is None else self.fire_pixels + len(self.tiles.fire.cells)

    @locked_cached_property
    def fire_pixels_outside_rgb(self) -> int:
        """The part of `fire_pixels` that `mask_on("rgb")` cannot show."""
        table = build_remap_tables(self.geometry).rgb
        if self.mask is None or table is None or self.geometry.tir is None:
            return 0
        return int(np.count_nonzero(self.mask > table.covered))

    @property
    def rgb_outline_searched(self) -> np.ndarray | None:
        """(N, 2) border of the RGB frame in grid coordinates, if a tile covers the whole frame."""
        rgb = self.geometry.rgb
        is_searched = any(tile.is_overview for tile in self.tiles.covering)
        return rgb.outline if rgb and is_searched else None

    @property
    def is_rgb_overlap_assumed(self) -> bool:
        """Whether `mask` fuses frames of unknown overlap, so that `seen` covers no RGB pixel."""
        return self.geometry.alignment == "assumed" and "tir" in self.cameras

    @locked_cached_property
    def regions(self) -> tuple[Region, ...] | None:
        """Connected components of the mask and the tiles' fire. None if blind.

        Those in `mask` precede those that only tiles show. Each group is sorted largest first.
        """
        if self.network_output is None:
            return None
        if not self.fire_area:
            return ()
        return find_regions(
            self.network_output, self.temperatures, self.geometry, self.cameras, self.tiles.fire
        )

    @locked_cached_property
    def hot_spots(self) -> tuple[Region, ...] | None:
        """Regions at `hot_spot_c` or more, saturated, or in counts far above the terrain.

        If there are no hot spots: empty for a frame with temperatures, and otherwise None.
        """
        temperatures = self.temperatures
        if temperatures is None:
            return None
        if temperatures.hot_threshold is None:
            return None if temperatures.peak_c is None else ()
        return find_hot_spots(temperatures, self.geometry)

    @property
    def shows_fire(self) -> bool | None:
        """Whether there is a fire pixel or a hot spot. None if blind with no hot spot.

        This is cheaper than `regions` and `hot_spots`, because it does not label components.
        """
        if self.temperatures and self.temperatures.hot_threshold is not None:
            return True
        return None if self.fire_area is None else self.fire_area > 0

    def mask_on(self, camera: CameraName) -> np.ndarray | None:
        """Return the fire mask at the resolution of `camera`, or None if blind."""
        if self.mask is None:
            return None
        transform, tile_fire = self._get_transform(camera), self.tiles.fire
        if camera == "tir":
            return transform.to_camera_conservative(tile_fire.add_to_grid(self.mask))
        mask = transform.to_camera_conservative(self.mask)
        tile_fire.draw_on_rgb(mask)
        return mask

    def seen_on(self, camera: CameraName) -> np.ndarray:
        """Return the coverage mask at the resolution of `camera`."""
        transform = self._get_transform(camera)
        if camera == "tir":
            return transform.to_camera(self.seen)
        if self.is_rgb_overlap_assumed or self.rgb_outline_searched is not None:
            coverage = np.zeros(transform.size[::-1], bool)
        else:
            coverage = transform.to_camera(self.seen)
        for tile in self.tiles.covering:
            coverage[tile.window] = True
        self.tiles.fire.draw_on_rgb(coverage)
        return coverage

    def _get_transform(self, camera: CameraName) -> GridTransform:
        if camera not in CAMERA_NAMES:
            raise WildfireError(f"camera must be 'rgb' or 'tir', got {camera!r}.")
        transform = select_camera(self.geometry, camera)
        if transform is None:
            raise WildfireError(f"The {camera} frame size is unknown: no frame has been received.")
        return transform

    def summary(self) -> str:
        """Return a one-line, human-readable summary."""
        if self.regions is None:
            parts = ["CANNOT SEE"]
        elif self.regions:
            parts = [f"FIRE {self.fire_area} px in {_format_count(self.regions, 'region')}"]
            rgb_only_count = sum("tir" not in region.cameras for region in self.regions)
            if rgb_only_count and "tir" in self.cameras:
                parts.append(f"{rgb_only_count} by RGB alone")
            if self.fire_pixels_outside_rgb:
                parts.append(f"{self.fire_pixels_outside_rgb} px outside the RGB frame")
        else:
            parts = [] if self.hot_spots else ["no fire seen"]
        if self.hot_spots and self.temperatures:
            peak = self.temperatures.format_peak()
            parts.append(f"{_format_count(self.hot_spots, 'hot spot')}, {peak}")
        return ", ".join(parts)


def _format_count(items: tuple[Region, ...], noun: str) -> str:
    return f"{len(items)} {noun}{'' if len(items) == 1 else 's'}"
