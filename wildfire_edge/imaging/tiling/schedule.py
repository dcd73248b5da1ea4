"""Select a bounded subset of a plan's tiles for each frame of a stream."""

import math
from collections import deque
from collections.abc import Collection, Iterable
from itertools import cycle

from wildfire_edge.core.sensitivity import TileLimit
from wildfire_edge.imaging.tiling.plan import Tile, TilePlan

FOLLOW_FRAMES = 5
"""The number of consecutive searches of a tile with a small fire, for track confirmation."""


class TileScheduler:
    """A round-robin scheduler for one plan.

    A frame gets the overview, one of the detail tiles in which a small fire was last found, and the
    next detail tiles of the sweep.
    """

    def __init__(self, plan: TilePlan) -> None:
        self._plan = plan
        self._sweep = cycle(plan.details)
        self._followed: deque[Tile] = deque()
        self._follow_count = self._frame_count = 0

    def select_tiles(self, limit: TileLimit, sweep_frames: int | None) -> list[Tile]:
        """Return the next frame's tiles.

        With "auto", a sweep takes at most `sweep_frames` frames, or one frame if that is None.
        """
        if isinstance(limit, int):
            return self._select(limit)
        if limit == "all" or sweep_frames is None:
            return list(self._plan.tiles)
        sweep_count = math.ceil(len(self._plan.details) / sweep_frames)
        return self._select(bool(self._plan.overview) + bool(self._followed) + sweep_count)

    def _select(self, max_count: int) -> list[Tile]:
        plan = self._plan
        if max_count >= len(plan.tiles):
            return list(plan.tiles)
        if self._follow_count >= FOLLOW_FRAMES:
            self._followed.rotate(-1)
            self._follow_count = 0
        followed = self._followed[0] if self._followed else None
        fixed = [tile for tile in (plan.overview, followed) if tile]
        if max_count <= len(fixed):  # Round-robin over the overview, followed tile and sweep.
            slots = deque([*fixed, None])
            slots.rotate(-self._frame_count * max_count)
            fixed = [tile for tile in list(slots)[:max_count] if tile]
        self._frame_count += 1
        self._follow_count += followed in fixed
        swept = [next(self._sweep) for _ in range(max_count - len(fixed))]
        return list(dict.fromkeys([*fixed, *swept]))

    def record(self, searched: Iterable[Tile], with_small_fire: Collection[Tile]) -> None:
        """Follow the searched tiles that show a small fire, and stop following the others."""
        for tile in searched:
            if tile in with_small_fire and tile not in self._followed:
                self._followed.append(tile)
            elif tile not in with_small_fire and tile in self._followed:
                self._follow_count *= tile is not self._followed[0]
                self._followed.remove(tile)
