"""Run a frame's RGB-only tiles through a backend, at once or after the mask is delivered."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from wildfire_edge.core.errors import BackendError, WildfireError
from wildfire_edge.core.frames import RgbPixels
from wildfire_edge.core.health import INFORMATIONAL_FLAGS, Flag
from wildfire_edge.core.sensitivity import TileLimit
from wildfire_edge.core.stopwatch import Stopwatch
from wildfire_edge.imaging.geometry import find_set_pixels
from wildfire_edge.imaging.tiling.merging import MergedFire, TileFire, merge_tile_fires
from wildfire_edge.imaging.tiling.plan import ThermalView, Tile, plan_tiles
from wildfire_edge.imaging.tiling.schedule import TileScheduler
from wildfire_edge.runtime.backends.base import Backend, get_coverage_mask
from wildfire_edge.runtime.input_validation import BackendInputs, ValidatedInput
from wildfire_edge.runtime.network_output import NetworkOutput

_COLORLESS_RGB_FLAGS = {Flag.RGB_GREY, Flag.RGB_FALSE_COLOR}
IMPAIRED_RGB_FLAGS = {Flag.RGB_DARK, Flag.RGB_FEATURELESS, *_COLORLESS_RGB_FLAGS}
"""If any of these flags is set, an empty RGB mask does not imply the absence of fire."""
# If any of these is set, thermal never overrules RGB. TIR_GAPS is handled per pixel instead.
_IMPAIRED_THERMAL_FLAGS = (
    {flag for flag in Flag if flag.startswith("tir_")} - INFORMATIONAL_FLAGS - {Flag.TIR_GAPS}
)


@dataclass(frozen=True, eq=False)
class TileSearchResult:
    """The result of running the network on one frame's tiles."""

    searched: tuple[Tile, ...] = ()
    """The tiles that gave a valid output."""
    covering: tuple[Tile, ...] = ()
    """The searched tiles that extend the coverage of the grid. Empty if RGB is impaired."""
    fire: MergedFire = field(default_factory=MergedFire)
    has_invalid_output: bool = False
    """Whether a tile gave a logit that is not finite."""
    error: BackendError | None = None
    """The failure that ended a deferred search."""


NO_TILES = TileSearchResult()


class DeferredTileSearch:
    """A search that runs once, on the first thread that needs its result."""

    def __init__(self, search: Callable[[], TileSearchResult]) -> None:
        self._search: Callable[[], TileSearchResult] | None = search
        self._result, self._lock = NO_TILES, threading.Lock()

    def get_result(self) -> TileSearchResult:
        """Run the search if it has not run, and return its result."""
        with self._lock:
            if self._search:
                try:
                    self._result = self._search()
                except BackendError as error:  # The reader may be a sink; `observe` raises it.
                    self._result = TileSearchResult(error=error)
                self._search = None  # Releases the frame.
            return self._result

    def __reduce__(self) -> tuple[Callable[..., TileSearchResult], tuple[TileSearchResult]]:
        return replace, (self.get_result(),)


class TileSearcher:
    """Plans, schedules, runs and merges the tiles of one Segmenter's frames.

    Args:
        lock: Guards `backend`. A search acquires it, so the caller must not hold it.
    """

    def __init__(
        self, backend: Backend, lock: threading.Lock, limit: TileLimit, min_area: int
    ) -> None:
        self._backend, self._lock, self._limit, self._min_area = backend, lock, limit, min_area
        # One scheduler per plan, so that an intermittent camera does not restart the sweep.
        self._get_scheduler = lru_cache(maxsize=4)(TileScheduler)
        self._last_deferred: DeferredTileSearch | None = None
        self._has_deferred_failure = self._is_closed = False

    def reset_schedule(self) -> None:
        """Discard the tile schedulers, so that the next frame starts a new sweep."""
        self._get_scheduler.cache_clear()

    def pop_deferred_failure(self) -> bool:
        """Return whether a deferred search has given an invalid output since the last call."""
        has_invalid_output, self._has_deferred_failure = self._has_deferred_failure, False
        return has_invalid_output

    def defer_search(
        self,
        validated: ValidatedInput,
        output: NetworkOutput,
        flags: frozenset[Flag],
        sweep_frames: int | None,
    ) -> DeferredTileSearch:
        """Return an object that calls `search` with these arguments when it is first read."""

        def search() -> TileSearchResult:
            result = self.search(validated, output, flags, sweep_frames)
            self._has_deferred_failure |= result.has_invalid_output
            return result

        self._last_deferred = deferred = DeferredTileSearch(search)
        return deferred

    def search(
        self,
        validated: ValidatedInput,
        output: NetworkOutput,
        flags: frozenset[Flag],
        sweep_frames: int | None,
    ) -> TileSearchResult:
        """Run the next tiles on a frame whose pass on the grid gave `output` and `flags`."""
        inputs, geometry, view = validated.inputs, validated.geometry, None
        is_possible = "rgb" in self._backend.manifest.cameras and not flags & _COLORLESS_RGB_FLAGS
        if not (is_possible and inputs) or inputs.rgb is None:
            return NO_TILES
        if inputs.thermal and not flags & _IMPAIRED_THERMAL_FLAGS:
            view = ThermalView.from_geometry(geometry, inputs.thermal.missing)
        plan = plan_tiles(geometry, view, is_fused=inputs.thermal is not None)
        if not plan.tiles:
            return NO_TILES
        with self._lock:
            if self._is_closed:
                raise WildfireError("Cannot search this result's tiles: its Segmenter is closed.")
            scheduler = self._get_scheduler(plan)
            tiles = scheduler.select_tiles(self._limit, sweep_frames)
            searched, fires = self._run_tiles(inputs.rgb, tiles, output.logit_threshold)
            fire = merge_tile_fires(
                fires,
                geometry,
                view,
                output.mask,
                get_coverage_mask(inputs),
                output.logit_threshold,
                self._min_area,
            )
            scheduler.record(searched, fire.small_fire_tiles)
        covering = () if flags & IMPAIRED_RGB_FLAGS else plan.get_covering(searched)
        return TileSearchResult(
            searched, covering, fire, has_invalid_output=len(searched) < len(tiles)
        )

    def _run_tiles(
        self, rgb: RgbPixels, tiles: Sequence[Tile], logit_threshold: float
    ) -> tuple[tuple[Tile, ...], list[TileFire]]:
        """Return the tiles that gave a valid output, and the fire in them."""
        backend, stopwatch, searched, fires = self._backend, Stopwatch(), [], []
        backend.prepare_frames(None, None, stopwatch)  # Binds the GPU's context to this thread.
        if backend.name == "cpu":
            rgb = rgb[:]  # Convert a raw frame once, not for each tile.
        for tile in tiles:
            backend.submit(BackendInputs(rgb, None, tile.tables), stopwatch)
            if (output := backend.collect(stopwatch)) is None:
                continue
            searched.append(tile)
            if len(pixels := find_set_pixels(output.mask)):
                output = replace(output, logit_threshold=logit_threshold)
                fires.append(TileFire(tile, pixels, output.get_probabilities(*pixels.T)))
        return tuple(searched), fires

    def close(self) -> None:
        """Finish the last deferred search, so that its result stays readable, and run no more."""
        if self._last_deferred:
            self._last_deferred.get_result()
        with self._lock:
            self._is_closed = True
